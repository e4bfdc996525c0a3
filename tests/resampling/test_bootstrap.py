"""The parametric bootstrap: its replicates, and the intervals made from them."""

import numpy as np
import pandas as pd
import pytest
from hard_cases import assert_at_maximum, design, nb2, nb2_maximum, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxcount as jc
from jaxcount.inference import order_limits

DATA = sample()
DRAWS = 19_999  # several chunks


@pytest.fixture(scope="module")
def fit():
    return jc.fit("y ~ x", DATA)


@pytest.fixture(scope="module")
def refits(fit):
    return jc.bootstrap(fit, DRAWS, seed=3)


def test_refit_i_is_the_fit_of_simulation_i(fit, refits):
    Y = fit.simulate(DRAWS, seed=3)
    for i in (0, 8191, 8192, DRAWS - 1):
        expected = nb2_maximum(Y[i], design("x", DATA))
        assert_allclose(refits.params.loc[i], expected.params, atol=1e-6)
        assert_allclose(refits.se.loc[i], expected.se, rtol=1e-4)
        assert refits.loglik[i] == pytest.approx(expected.loglik, abs=1e-8)
        assert_at_maximum(refits[i], expected)


@pytest.mark.parametrize("draws", [1, 2, 50, 8193])
def test_a_replicate_does_not_depend_on_the_number_of_draws(fit, refits, draws):
    assert_array_equal(fit.simulate(draws, seed=3), fit.simulate(DRAWS, seed=3)[:draws])
    assert_allclose(jc.bootstrap(fit, draws, seed=3).params, refits.params[:draws], atol=1e-6)


def test_a_fresh_seed_is_kept_and_repeats_the_result(fit):
    first, second = jc.bootstrap(fit, 20), jc.bootstrap(fit, 20)
    assert first.seed != second.seed
    pd.testing.assert_frame_equal(jc.bootstrap(fit, 20, seed=first.seed).params, first.params)


def test_the_three_intervals_are_those_of_davison_and_hinkley(fit, refits):
    ordered = np.sort(refits.params, axis=0)[[499, -500]]
    pivots = np.sort((refits.params - fit.params) / refits.se, axis=0)[[-500, 499]]
    estimate, se = fit.params.to_numpy(), fit.se.to_numpy()
    assert (refits.status == "converged").all()
    assert_allclose(refits.confint(method="percentile").T, ordered)
    assert_allclose(refits.confint(method="basic").T, 2 * estimate - ordered[::-1])
    assert_allclose(refits.confint(method="studentized").T, estimate - se * pivots)
    assert_allclose(refits.confint().loc["mean"].T, (estimate - se * pivots)[:, :2])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.floats(allow_nan=False), min_size=2, max_size=60), st.floats(0.5, 0.99))
def test_losing_a_replicate_never_narrows_an_interval(values, level):
    lower, upper = order_limits(np.array(values), level)
    wider = order_limits(np.array([np.nan, *values[1:]]), level)
    assert wider[0] <= lower <= upper <= wider[1]
    assert np.mean((lower <= np.array(values)) & (np.array(values) <= upper)) >= level


def test_intervals_for_the_mean(fit, refits):
    new = pd.DataFrame({"x": [0.0, 2.0]}, index=["a", "b"])
    X, at = design("x", new).to_numpy(), slice(2)
    predictor = X @ fit.params["mean"].to_numpy()
    se = np.sqrt(np.diag(X @ fit.cov.to_numpy()[at, at] @ X.T))
    bounds = np.exp(predictor[:, None] + stats.norm.ppf([0.05, 0.95]) * se[:, None])
    expected = np.column_stack([np.exp(predictor), np.exp(predictor) * se, bounds])
    assert_allclose(fit.interval(new, level=0.9), expected)
    assert_allclose(refits.interval(new, level=0.9), expected, rtol=0.04)
    assert list(refits.interval(new).index) == ["a", "b"]


@pytest.mark.parametrize("family", ["poisson", "nb2"])
def test_prediction_intervals_allow_for_the_uncertain_mean(family):
    fit, rng = jc.fit("y ~ x", DATA, family=family), np.random.default_rng(1)
    new = pd.DataFrame({"x": [0.0, 7.0]})
    betas = rng.multivariate_normal(fit.params["mean"], fit.cov.iloc[:2, :2], 400_000)
    mu = np.exp(betas @ design("x", new).to_numpy().T)
    y = rng.poisson(mu) if family == "poisson" else nb2(mu, fit.alpha).rvs(random_state=rng)
    expected = np.quantile(y, [0.05, 0.95], axis=0, method="inverted_cdf").T
    bounds = ["lower", "upper"]
    assert_allclose(fit.interval(new, "prediction", 0.9)[bounds], expected, rtol=0.07)
    simulated = jc.bootstrap(fit, 999, seed=1).interval(new, "prediction", 0.9)
    assert_allclose(simulated[bounds], expected, rtol=0.15, atol=1)


@pytest.mark.parametrize("cov", ["expected"])
def test_refits_have_the_parents_kind_of_covariance(cov):
    fit = jc.fit("y ~ x", DATA, cov=cov)
    single = jc.fit("y ~ x", DATA.assign(y=fit.simulate(8, seed=1)[7]), cov=cov)
    assert_allclose(jc.bootstrap(fit, 3000, seed=1).se.loc[7], single.se, rtol=1e-4)


def test_repeated_design_rows_give_the_same_refits():
    arm = np.arange(1000) % 2
    fit = jc.fit("y ~ arm", {"y": np.resize(DATA["y"], 1000), "arm": arm})
    Y, refits = fit.simulate(1500, seed=1), jc.bootstrap(fit, 1500, seed=1)
    for i in (0, 1499):
        expected = nb2_maximum(Y[i], np.column_stack([np.ones(1000), arm]))
        assert_allclose(refits.params.loc[i], expected.params, atol=1e-6)
        assert refits.loglik[i] == pytest.approx(expected.loglik, abs=1e-7)


@pytest.mark.parametrize(
    ("options", "call", "error", "words"),
    [
        ({}, {"draws": 0}, ValueError, "draws"),
        ({}, {"draws": 1e3}, TypeError, "integer"),
        ({}, {"seed": -1}, ValueError, "seed"),
        ({}, {"sead": 1}, TypeError, "'seed'"),
        ({}, {"executor": 4}, TypeError, "executor"),
        ({"family": "quasipoisson"}, {"resample": "parametric"}, ValueError, "likelihood"),
        ({"cluster": "g"}, {"resample": "parametric"}, ValueError, "independent"),
        ({"cluster": "g"}, {"resample": "cases"}, ValueError, "independent"),
        ({}, {"resample": "clusters"}, ValueError, "cluster="),
        ({}, {"resample": "case"}, ValueError, "'cases'"),
        ({"cov": "sandwich"}, {"resample": "parametric"}, ValueError, "sandwich"),
    ],
)
def test_refusals(options, call, error, words):
    with pytest.raises(error, match=words):
        jc.bootstrap(jc.fit("y ~ x", DATA, **options), **call)


def test_calibrated_percentile_interval_approaches_the_exact_one():
    y = np.random.default_rng(2).normal(size=15)
    refits = jc.bootstrap(jc.fit("y ~ 1", {"y": y}, family="gaussian"), 3999, seed=1)
    expected = np.log(15 * y.var() / stats.chi2.ppf([0.9, 0.1], 14))
    plain, calibrated = (
        refits.confint(0.8, "percentile", calibrate=flag).iloc[1].to_numpy()
        for flag in (False, True)
    )
    assert np.abs(calibrated - expected).max() < 0.1 < np.abs(plain - expected).min()
