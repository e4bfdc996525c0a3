"""James Steiger's overdispersed proportions, and published simulations of overdispersed counts."""

import numpy as np
import pandas as pd
import pytest
from published import assert_printed
from scipy import stats

import jaxcount as jc

PROPORTIONS = pd.DataFrame({"successes": [57, 113, 56, 121, 153], "trials": 200})


def test_pearson_test_of_proportions():
    fit = jc.fit("successes ~ 1", PROPORTIONS, family="binomial", trials="trials")
    test = jc.dispersion_test(fit, method="pearson")
    assert_printed([test.statistic, test.ratio], "144.08 36.02")
    assert test.df == 4
    np.testing.assert_allclose(test.p_value, stats.chi2.sf(144.08, 4), rtol=1e-4)


def test_quasibinomial_scale_is_the_variance_ratio():
    fit = jc.fit("successes ~ 1", PROPORTIONS, family="quasibinomial", trials="trials")
    assert_printed(fit.scale, "36.02")


def test_mean_15_and_alpha_one_fifth_give_variance_60():
    fit = jc.fit("y ~ 1", {"y": np.tile([10, 20], 250)}, alpha=0.2)
    np.testing.assert_allclose(fit.predict(what="variance"), 60, rtol=1e-6)
    draws = fit.simulate(1000, seed=1)
    assert draws.mean() == pytest.approx(15, abs=0.05)
    assert draws.var() == pytest.approx(60, abs=0.6)


def test_gamma_mixture_of_poissons_is_nb2():
    rng = np.random.default_rng(1)
    mixture = rng.poisson(rng.gamma(5, 3, 500_000))
    counts = np.arange(500)
    fit = jc.fit("y ~ 1", {"y": counts}, weights=np.bincount(mixture, minlength=len(counts)))
    assert fit.alpha == pytest.approx(0.2, abs=0.003)
    np.testing.assert_allclose(fit.predict(what="variance"), 60, atol=0.6)


@pytest.fixture(scope="module")
def burglaries():
    rng = np.random.default_rng(1)
    income = rng.uniform(30, 100, 500)
    counts = rng.negative_binomial(5, 5 / (5 + np.exp(5.5 - 0.06 * income)))
    return pd.DataFrame({"burglaries": counts, "income": income})


def test_nb2_recovers_the_burglary_model(burglaries):
    fit = jc.fit("burglaries ~ income", burglaries)
    assert (np.abs(fit.params - [5.5, -0.06, -np.log(5)]) < 3 * fit.se).all()
    variance = fit.predict({"income": [30.0]}, what="variance").item()
    assert variance == pytest.approx(367.64, rel=0.35)


def test_quasipoisson_understates_the_variance_of_many_burglaries(burglaries):
    fit = jc.fit("burglaries ~ income", burglaries, family="quasipoisson")
    assert 2.3 < fit.scale < 3.7
    poor = {"income": [30.0]}
    variance = fit.predict(poor, what="variance").item()
    assert variance == pytest.approx(fit.scale * fit.predict(poor).item())
    assert variance < 367.64 / 2
