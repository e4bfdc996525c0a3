"""Default tests and intervals, on inputs for which the textbook's are wrong."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxcount as jc
from benchmarks.calibration.coverage import Setting, compute_coverage
from benchmarks.calibration.size import Cell, sizes

POISSON = {"family": "poisson"}
CLINICS = pd.DataFrame(
    {"clinic": np.repeat([*"abcd"], 3), "y": [0, 1, 2, 5, 9, 7, 2, 3, 4, 14, 12, 16]}
)


@pytest.mark.parametrize(
    ("family", "peer"),
    [("gamma", sm.families.Gamma), ("inverse_gaussian", sm.families.InverseGaussian)],
)
def test_errors_of_a_skewed_response_use_pearsons_dispersion(family, peer):
    y, x = np.exp(np.random.default_rng(1).normal(0, 1.2, 2000)), np.arange(2000) % 2
    fit = jc.fit("y ~ x", {"y": y, "x": x}, family=family, link="log")
    expected = sm.GLM(y, sm.add_constant(x), peer(sm.families.links.Log())).fit(use_t=True)
    assert_allclose(fit.se["mean"], expected.bse, rtol=1e-4)
    p_values = [
        fit.table().p_value.iloc[1],
        jc.lrtest(fit.update("~ 1"), fit).p_value,
        jc.anova(fit).p_value.item(),
    ]
    assert_allclose(p_values, expected.pvalues[1], rtol=0.01)


def test_gamma_interval_covers_for_a_lognormal_response():
    arm = np.arange(12) % 2
    responses = np.random.default_rng(2).lognormal(0, 1.2, (10_000, len(arm)))
    fits = jc.fit_many(responses, "~ arm", data={"arm": arm}, family="gamma")
    slopes = fits.table().xs("arm", level="term")
    assert ((slopes.lower < 0) & (slopes.upper > 0)).mean() > 0.93
    assert_allclose(jc.anova(fits).df_resid, slopes.df)


@pytest.mark.parametrize("row_count", [6, 15])
def test_interval_for_a_gaussian_variance_is_the_exact_one(row_count):
    y, x = np.random.default_rng(row_count).normal(size=(2, row_count))
    fit = jc.fit("y ~ x", {"y": y, "x": x}, family="gaussian")
    exact = np.log(
        sm.OLS(y, sm.add_constant(x)).fit().ssr / stats.chi2(row_count - 2).isf([0.025, 0.975])
    )
    assert_allclose(jc.bootstrap(fit, 20_000, seed=1).confint().iloc[-1], exact, atol=0.08)
    for method in ("wald", "profile"):
        lower, upper = fit.confint(method=method).iloc[-1]
        assert lower <= exact[0] + 1e-3
        assert upper == pytest.approx(exact[1], abs=1e-3)


def test_default_bootstrap_intervals_cover_at_ten_rows():
    setting, count = Setting("plain", "nb2", 20, 0.5, 10, 2), 300
    fit, truths, new, future = setting.fit(np.random.default_rng(1), count)
    refits = jc.bootstrap(fit(count), 199, seed=1)
    intervals = refits.confint()
    coverages = [
        compute_coverage(intervals.xs(label, level=["part", "term"]), truth)[0]
        for label, truth in truths.values()
    ]
    coverages += [compute_coverage(refits.interval(new, "prediction"), future)[0]]
    assert_allclose(coverages, 95, atol=3)  # the standard error is 1.3


def test_default_bootstrap_interval_bounds_a_dispersion_that_is_estimated_at_0():
    fit = jc.fit("y ~ 1", {"y": [4, 5, 6, 5, 4, 6, 5, 5]})
    assert fit.status == "boundary"
    interval = jc.bootstrap(fit, 199, seed=1).confint().iloc[-1]
    assert_allclose(interval, fit.confint(method="profile").iloc[-1])
    assert np.isfinite(interval["upper"])


@pytest.mark.parametrize("shape", [(12, 4), (30, 10)])
def test_tests_hold_their_level_on_sparse_counts_in_a_wide_design(shape):
    rejection_percentages = sizes(Cell("nb1", *shape, 0.5, 2), seed=1, replicates=600)
    assert max(rejection_percentages.values()) < 7


def test_counts_without_replicates_have_no_test():
    fit = jc.fit("y ~ arm", {"y": [100, 160], "arm": ["c", "t"]})
    assert_allclose(fit.params["mean"], np.log([100, 1.6]))
    assert fit.table().p_value.isna().all()
    assert np.isnan(jc.lrtest(fit.update("~ 1"), fit).p_value)


def test_binary_pairs_are_integrated_accurately():
    rng, pair = np.random.default_rng(1), np.arange(300).repeat(2)
    y = rng.binomial(1, special.expit(2 * rng.normal(size=300)[pair]))
    fit = jc.fit("y ~ (1 | pair)", {"y": y, "pair": pair}, family="binomial")
    intercept, log_sd = fit.params
    nodes, weights = special.roots_hermitenorm(200)
    probabilities = special.expit(intercept + np.exp(log_sd) * nodes)
    joint = stats.bernoulli.pmf(y.reshape(-1, 2, 1), probabilities).prod(axis=1)
    assert fit.loglik == pytest.approx(np.log(joint @ weights / weights.sum()).sum(), abs=1e-3)
    assert np.exp(log_sd) > 1.15 * np.exp(fit.update(nodes=1).params.iloc[-1])


def test_dispersion_test_allows_for_the_fitted_coefficients():
    data = {"y": np.tile([15, 25], 20), "pair": np.arange(20).repeat(2)}
    test = jc.dispersion_test(jc.fit("y ~ C(pair)", data, **POISSON))
    assert test.p_value == pytest.approx(stats.chi2(20).sf(50), rel=0.5)


def test_dispersion_test_of_pairs_has_the_size_and_power_of_pearsons():
    rng, pair = np.random.default_rng(1), np.arange(100).repeat(2)
    for responses in (rng.poisson(10, (300, 200)), rng.negative_binomial(20, 2 / 3, (300, 200))):
        fits = jc.fit_many(responses, "~ C(pair)", data={"pair": pair}, **POISSON)
        pairs = responses.reshape(300, 100, 2)
        pearson = (np.diff(pairs)[..., 0] ** 2 / pairs.sum(axis=2)).sum(axis=1)
        rate = (jc.dispersion_test(fits).p_value < 0.05).mean()
        assert rate == pytest.approx((pearson > stats.chi2(100).isf(0.05)).mean(), abs=0.05)


def test_dispersion_test_of_a_mixed_model_has_no_ratio_and_repeats():
    fit = jc.fit("y ~ (1 | clinic)", CLINICS, **POISSON)
    test = jc.dispersion_test(fit)
    assert test.ratio is None
    assert test.p_value == jc.dispersion_test(fit).p_value


@pytest.mark.parametrize("formula", ["y ~ (1 | clinic / plot)", "y ~ t + (t | clinic)"])
def test_variances_that_the_data_cannot_separate_are_refused(formula):
    data = CLINICS.assign(plot=1, t=np.repeat([0, 1], 6))
    with pytest.raises(ValueError, match="clinic"):
        jc.fit(formula, data, **POISSON)


def test_shifted_random_slope_keeps_its_t_test():
    rng, group = np.random.default_rng(1), np.arange(10).repeat(6)
    x, effects = rng.normal(size=60), rng.normal(size=(2, 10))[:, group]
    y = effects[0] + effects[1] * x + rng.normal(size=60)
    original, shifted = (
        jc.fit("y ~ x + (1 + x | g)", {"y": y, "x": x + shift, "g": group}, family="gaussian")
        for shift in (0, 1e5)
    )
    assert original.table().df.iloc[1] < 15
    assert_allclose(shifted.table().iloc[1], original.table().iloc[1], rtol=5e-3)


def test_newey_west_errors_of_a_panel_do_not_depend_on_the_order_of_its_rows():
    rng, (firm, year) = np.random.default_rng(1), np.divmod(np.arange(120), 20)
    data = pd.DataFrame({"firm": firm, "year": year, "x": rng.normal(size=120)})
    data["y"] = rng.poisson(np.exp(1 + 0.3 * data.x + 0.5 * np.sin(year / 3 + firm)))
    peer = sm.GLM(data.y, sm.add_constant(data.x), sm.families.Poisson())
    settings = {"groups": firm, "maxlags": 3, "use_correction": False}
    expected = peer.fit(cov_type="hac-panel", cov_kwds=settings).bse
    options = {"cov": "hac", "lags": 3, "time": "year", "group": "firm"}
    for rows in (data, data.sample(frac=1, random_state=1)):
        assert_allclose(jc.fit("y ~ x", rows, **POISSON, **options).se, expected, rtol=1e-6)


def test_newey_west_errors_in_a_study_with_missing_rows_are_those_of_fit():
    def generate(rng):
        x = np.where(rng.random(40) < 0.2, np.nan, rng.normal(size=40))
        return pd.DataFrame({"x": x, "y": rng.poisson(3, 40)})

    scenario, options = jc.Scenario.from_function(generate), {"cov": "hac", "lags": 3, **POISSON}
    result = jc.study(
        scenario, methods={"hac": jc.Method("y ~ x", **options)}, replicates=3, seed=1
    )
    for replicate, rows in result.estimates().groupby("replicate"):
        expected = jc.fit("y ~ x", result.sample(replicate), **options).se
        assert_allclose(rows["se"], expected, rtol=1e-5)
