"""Draws have the fitted distribution, whichever sampler produces them."""

import numpy as np
import pytest
from scipy import special, stats

import jaxcount as jc


def test_draws_have_the_fitted_means_when_one_group_has_no_alias_table():
    data = {"y": [4, 5, 6, 1499, 1500, 1501], "g": list("aaabbb")}
    draws = jc.fit("y ~ g", data, family="poisson").simulate(4000, seed=1)
    expected = np.repeat([5, 1500], 3)
    assert (np.abs(draws.mean(axis=0) - expected) < 4 * np.sqrt(expected / 4000)).all()
    np.testing.assert_allclose(draws.var(axis=0), expected, rtol=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_bootstrap_and_gof_run_on_means_near_150(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=100)
    fit = jc.fit("y ~ x", {"y": rng.poisson(np.exp(5 + x)), "x": x}, family="poisson")
    refits = jc.bootstrap(fit, 400, seed=1)
    np.testing.assert_allclose(refits.params.std(), fit.se, rtol=0.15)
    assert jc.gof(fit, 99, seed=1).failed == 0


@pytest.mark.parametrize("wrapper", ["zi", "hurdle", "truncated"])
@pytest.mark.parametrize("alpha", [1e-4, 8.0])
def test_wide_draws_of_zero_modified_families_match_scipy(wrapper, alpha):
    base = stats.nbinom(1 / alpha, 1 / (1 + alpha * 3e5))
    y = base.ppf(np.linspace(base.cdf(0) + 0.01, 0.99, 20))
    y[:6] *= wrapper == "truncated"
    fit = jc.fit("y ~ 1", {"y": y}, family=f"{wrapper}_nb2", alpha=alpha)
    base = stats.nbinom(1 / alpha, 1 / (1 + alpha * np.exp(fit.params["mean"].item())))
    zero = 0 if wrapper == "truncated" else special.expit(fit.params["zero"].item())
    scale = (1 - zero) / (1 if wrapper == "zi" else base.sf(0))
    draws = fit.simulate(1000, seed=1).ravel()
    counts = np.r_[0, base.ppf(np.linspace(0.05, 0.95, 10))]
    observed = (draws[:, None] > counts).mean(axis=0)
    np.testing.assert_allclose(observed, scale * base.sf(counts), atol=4 * 0.5 / draws.size**0.5)
