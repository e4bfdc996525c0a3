"""One-sided and two-sided alternatives of the tests that need no simulation."""

import numpy as np
import pytest
from hard_cases import N, design, poisson_glm, sample
from scipy import stats

import jaxcount as jc

DATA = sample()


def test_one_sided_wald_test_is_the_normal_tail():
    fit, glm = jc.fit("y ~ z", DATA, family="poisson"), poisson_glm(DATA["y"], design("z", DATA))
    z = (glm.params[1] - 0.1) / glm.bse[1]
    assert jc.wald(fit, "z = 0.1", alternative="greater").p_value == pytest.approx(stats.norm.sf(z))
    assert jc.wald(fit, "z = 0.1", alternative="less").p_value == pytest.approx(stats.norm.cdf(z))
    with pytest.raises(ValueError, match="single hypothesis"):
        jc.wald(fit, "z = 0, Intercept = 0", alternative="less")


@pytest.mark.parametrize("alternative", ["two-sided", "greater", "less"])
def test_gaussian_wald_test_is_students(alternative):
    fit = jc.fit("x ~ g", DATA, family="gaussian")
    a, b = np.split(DATA["x"].to_numpy(), 2)
    expected = stats.ttest_ind(b, a, alternative=alternative).pvalue
    assert jc.wald(fit, "g", alternative=alternative).p_value == pytest.approx(expected)


@pytest.mark.parametrize("method", ["score", "pearson"])
def test_dispersion_test_of_one_mean_is_fishers_index_in_each_tail(method):
    y = np.random.default_rng(1).binomial(30, 0.2, N)
    fit = jc.fit("y ~ 1", {"y": y}, family="poisson")
    lower = stats.chi2.cdf(N * y.var() / y.mean(), N - 1)
    for alternative, expected in {"less": lower, "two-sided": 2 * lower}.items():
        test = jc.dispersion_test(fit, method=method, alternative=alternative)
        assert test.p_value == pytest.approx(expected, rel=1e-5)
