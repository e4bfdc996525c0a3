"""Small-sample corrections, against least squares, clubSandwich and simulation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxcount as jc
from benchmarks.calibration.size import Cell, cluster_sizes, sizes

DATA = pd.read_csv(Path(__file__).parents[1] / "r/sandwiches_data.csv")
R = pd.read_csv(Path(__file__).parents[1] / "r/sandwiches.csv")


@settings(derandomize=True, max_examples=5, deadline=None)
@given(rows=st.integers(5, 400), seed=st.integers(0, 99))
def test_gaussian_is_least_squares(rows, seed):
    data = pd.DataFrame(np.random.default_rng(seed).normal(size=(rows, 3)), columns=[*"yxz"])
    fit, ols = jc.fit("y ~ x + z", data, family="gaussian"), smf.ols("y ~ x + z", data).fit()
    assert_allclose(fit.table().loc["mean", "p_value"], ols.pvalues, 1e-5)
    assert_allclose(fit.cov.loc["mean", "mean"], ols.cov_params(), 1e-5)
    assert_allclose(fit.confint(method="profile").loc["mean"], ols.conf_int(), atol=1e-5)
    for test in (jc.wald(fit, "x, z"), jc.lrtest(fit.update("y ~ 1"), fit)):
        assert_allclose([test.statistic, test.p_value], [ols.fvalue, ols.f_pvalue], 1e-5)
    far = 30 * data[:2]
    expected = ols.get_prediction(far).conf_int(obs=True)
    assert_allclose(fit.interval(far, "prediction")[["lower", "upper"]], expected, 1e-5)


@pytest.mark.parametrize("family", ["nb2", "hurdle_nb2", "gamma"])
@pytest.mark.parametrize("options", [{}, {"cluster": "a"}])
def test_errors_and_tests_agree_alone_and_in_a_batch(family, options):
    y = np.array([DATA.y**2, DATA.y[::-1] ** 2]) + (family == "gamma")
    fits = jc.fit_many(y, "~ arm + x", data=DATA, family=family, **options)
    fit = jc.fit("y ~ arm + x", DATA.assign(y=y[1]), family=family, **options)
    uncorrected = fit.update(small_sample=False)
    assert_allclose(fit.params, uncorrected.params)
    assert fit.se["mean", "x"] != uncorrected.se["mean", "x"]
    assert_allclose(np.diag(fit.cov), fit.se**2)
    assert_allclose(jc.wald(fit, "x").p_value, fit.table().p_value["mean", "x"])
    assert_allclose(fits.table().loc[1, "p_value"], fit.table().p_value, 1e-4)
    assert jc.wald(fit, "x").method.split("with ")[1] in str(fit.summary())


def test_a_profile_ends_where_the_likelihood_ratio_test_rejects():
    data = DATA[:14].assign(y=DATA.y**2)
    fit = jc.fit("y ~ x", data)
    for end in fit.confint(method="profile").loc["mean", "x"]:
        null = jc.fit("y ~ 1", data, offset=end * data.x)
        assert jc.lrtest(null, fit).p_value == pytest.approx(0.05, abs=1e-4)


@pytest.mark.parametrize(
    ("case", "formula", "options"),
    [
        ("gaussian_clusters", "y ~ arm + x", {"cluster": "a"}),
        ("poisson_clusters", "y ~ arm + dose", {"cluster": "a"}),
        ("poisson_rows", "y ~ arm + x", {"cov": "sandwich"}),
    ],
)
def test_cr2_matches_club_sandwich(case, formula, options):
    fit = jc.fit(formula, DATA, family=case.split("_")[0], **options)
    table, joint = fit.table().loc["mean"], jc.wald(fit, formula[4:].split(" + "))
    actual = [*table.se, *table.p_value, joint.statistic, joint.df[1], joint.p_value]
    assert_allclose(actual, R[case], 1e-5)


def test_cr2_is_close_where_variances_differ_within_clusters():
    # clubSandwich takes another square root of the same matrix.
    fit = jc.fit("y ~ arm + x", DATA, family="poisson", cluster="a")
    assert_allclose(fit.se, R.poisson_within[:3], 0.02)


def test_cr2_counts_a_frequency_as_rows():
    options = {"family": "poisson", "cov": "sandwich", "small_sample": True}
    counted = jc.fit("y ~ x", DATA, weights="b", weight_kind="frequency", **options)
    repeated = jc.fit("y ~ x", DATA.loc[DATA.index.repeat(DATA.b)], **options)
    assert_allclose(counted.table(), repeated.table(), 1e-6)


@pytest.mark.parametrize(
    ("case", "options"),
    [
        ("hac", {"cov": "hac", "lags": 3}),
        ("two_way", {"cluster": ["a", "b"]}),
        ("two_way", {"cluster": [DATA.a, DATA.b.to_numpy()]}),
    ],
)
def test_other_sandwiches_match_r(case, options):
    fit = jc.fit("y ~ arm + x", DATA, family="poisson", **options)
    assert_allclose(fit.se, R[case][:3], 1e-6)
    assert "t on" in str(fit.summary())
    with pytest.raises(ValueError, match="No resampling"):
        jc.bootstrap(fit, 9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "hac"}, "go together"),
        ({"lags": 2}, "go together"),
        ({"cov": "hac", "lags": -1}, "lags"),
        ({"cov": "hac", "lags": 1, "cluster": "a"}, "as group="),
        ({"cluster": ["a", "b", "arm"]}, "one or two"),
        ({"small_sample": "yes"}, "None, True or False"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.fit("y ~ x", DATA, **options)


def test_summary_has_no_theta_for_nb1_and_no_p_value_of_0():
    text = str(jc.fit("y ~ x", DATA.assign(y=DATA.y + 10_000), family="nb1").summary())
    assert "theta" not in text
    assert "<1e-300" in text


def test_default_tests_hold_their_level():
    cell = Cell("nb2", 12, 4, 50, 0.3)
    assert all(3 < size < 7 for size in sizes(cell, 3, 2000).values())
    assert min(sizes(cell, 3, 500, small_sample=False).values()) > 10
    assert 3 < cluster_sizes("poisson", 8, 3, 2000)["arms"] < 7
