"""Truncation at any bounds, against SciPy."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_hess

import jaxcount as jc


def build_distribution(params, x):
    mean = np.exp(params[0] + params[1] * x)
    size = np.exp(-params[2]) if len(params) > 2 else None
    return stats.poisson(mean) if size is None else stats.nbinom(size, size / (size + mean))


@pytest.mark.parametrize(
    ("family", "truth", "lower", "upper"),
    [("poisson", [1.5, 0.5], 2, 7), ("nb2", [2, 0.5, -1], 4, None), ("poisson", [6, 0.1], 0, 420)],
)
def test_fit_and_draws_match_scipy(family, truth, lower, upper, tmp_path):
    x, top = np.random.default_rng(1).normal(size=500), upper or 2000
    data = pd.DataFrame({"x": x, "y": build_distribution(truth, x).rvs(random_state=1)})
    data = data[data.y.between(lower, top)]

    def compute_loss(params):
        rows = build_distribution(params, data.x)
        return -(rows.logpmf(data.y) - np.log(rows.cdf(top) - rows.cdf(lower - 1))).sum()

    fit = jc.fit("y ~ x", data, family=family, truncation=(lower, upper), small_sample=False)
    expected = optimize.minimize(compute_loss, truth, method="Nelder-Mead", tol=1e-10)
    assert fit.loglik == pytest.approx(-expected.fun, abs=1e-7)
    assert_allclose(np.linalg.inv(fit.cov), approx_hess(expected.x, compute_loss), rtol=2e-3)

    counts = np.arange(lower, top + 1)[:, None]
    pmf = build_distribution(fit.params.to_numpy(), data.x.to_numpy()).pmf(counts)
    pmf /= pmf.sum(axis=0)
    assert_allclose(fit.fitted, (pmf * counts).sum(axis=0))
    assert_allclose(fit.distribution().cdf(counts[::5]), pmf.cumsum(axis=0)[::5], atol=1e-10)
    draws = fit.simulate(20, seed=1).astype(int) - lower
    below, mass = (np.take_along_axis(a, draws, axis=0) for a in (pmf.cumsum(axis=0), pmf))
    uniform = below - mass * np.random.default_rng(1).random(draws.shape)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-3
    jc.save_fit(fit, tmp_path / "fit")
    assert_allclose(jc.load_fit(tmp_path / "fit").predict(data), fit.fitted)


@pytest.mark.parametrize(
    ("family", "truncation", "message"),
    [
        ("poisson", 3, "lower, upper"),
        ("poisson", (3, 3), "below the upper"),
        ("poisson", (0, 2.5), "2.5"),
        ("poisson", (0, 5), "from 0 to 5"),
        ("gamma", (1, 5), "count families"),
        ("zi_nb2", (1, 50), "no zeros"),
    ],
)
def test_bad_truncation_is_refused(family, truncation, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jc.fit("slugs ~ field", jc.datasets.slugs(), family=family, truncation=truncation)


@pytest.mark.parametrize("seed", [8, 10])
def test_truncated_nb2_finds_the_maximum_near_the_poisson_boundary(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=300)
    data = pd.DataFrame({"x": x, "y": rng.poisson(np.exp(1 + 0.3 * x))}).query("y >= 3")

    def compute_loss(params):
        rows = build_distribution(params, data.x)
        return -(rows.logpmf(data.y) - rows.logsf(2)).sum()

    bounds = [(None, None), (None, None), (-12, 2)]
    expected = optimize.minimize(compute_loss, [1, 0.3, -3], method="Nelder-Mead", bounds=bounds)
    fit = jc.fit("y ~ x", data, truncation=(3, None))
    assert fit.loglik == pytest.approx(-expected.fun, abs=1e-3)
