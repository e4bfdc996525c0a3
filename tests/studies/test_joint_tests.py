"""Tests of a whole factor in studies and power, against statsmodels and noncentral chi-square."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import optimize, stats

import jaxcount as jc

LOG_MEANS = np.array([3.0, 3.1, 3.15])


def doses(n=30):
    def groups(rng, size):
        return {"g": np.array(list("abc"))[np.arange(size[0]) % 3]}

    mean = dict(zip(["Intercept", "g[T.b]", "g[T.c]"], LOG_MEANS - [0, 3, 3]))
    return jc.Scenario("y ~ g", n=n, family="poisson", mean=mean, covariates=groups)


def analytic(n):
    information = n / 3 * np.exp(LOG_MEANS)
    shift = information @ (LOG_MEANS - np.average(LOG_MEANS, weights=information)) ** 2
    return stats.ncx2.sf(stats.chi2.isf(0.05, 2), 2, shift)


def test_quasi_families_get_f_tests():
    quasi = {"family": "quasipoisson"}
    methods = {
        "wald": jc.Method("y ~ g", wald="g", **quasi),
        "deviance": jc.Method("y ~ g", null=jc.Method("y ~ 1", **quasi), **quasi),
    }
    result = jc.study(doses(), methods=methods, replicates=3, seed=1)
    actual = result.estimates().query("part == 'test'").set_index(["method", "replicate"]).p_value
    for i in range(3):
        large, small = (
            smf.glm(formula, result.sample(i), family=sm.families.Poisson()).fit(
                scale="X2", tol=1e-12
            )
            for formula in ("y ~ g", "y ~ 1")
        )
        fall = (small.deviance - large.deviance) / 2 / large.scale
        assert actual["deviance", i] == pytest.approx(stats.f.sf(fall, 2, 27), rel=1e-5)
        assert actual["wald", i] == pytest.approx(large.f_test(np.eye(3)[1:]).pvalue, rel=1e-5)


def test_the_power_of_a_whole_factor():
    full_result, listed = (
        jc.power(doses(), term, replicates=1500, seed=2).power.item()
        for term in ("g", ["g[T.b] = 0", "g[T.c] = 0"])
    )
    assert full_result == listed == pytest.approx(analytic(30), abs=0.04)


def test_the_sample_size_of_a_whole_factor():
    actual = jc.sample_size(doses(90), "g", step=3, replicates=1000, seed=3)
    assert actual.n == pytest.approx(optimize.brentq(lambda n: analytic(n) - 0.8, 9, 999), rel=0.1)
    assert actual.type_i_error == pytest.approx(0.05, abs=0.025)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": "g", "alternative": "less"}, "one coefficient"),
        ({"term": "G"}, "Did you mean 'g'"),
        ({"method": jc.Method("y ~ g", wald="h")}, "Unknown term 'h'"),
    ],
)
def test_a_bad_joint_test_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jc.power(doses(), replicates=2, **options)
