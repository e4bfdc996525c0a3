"""AR(1) effects against the multivariate normal, for which Laplace's approximation is exact."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxcount as jc
from jaxcount.model import Chain

FORMULA = "y ~ x + ar1(0 + t | g)"
GAUSSIAN = {"family": "gaussian", "small_sample": False}


def compute_correlation(rho, left, right):
    """Between each row of two tables."""
    lags = np.abs(np.subtract.outer(left.t.to_numpy(), right.t.to_numpy()))
    return rho**lags * np.equal.outer(left.g.to_numpy(), right.g.to_numpy())


def generate_panel(series_count=4, time_count=25, rho=0.7, sd=0.7, seed=0):
    """Shuffled, and with a fifth of the times missing."""
    rng = np.random.default_rng(seed)
    g, t = np.divmod(np.arange(series_count * time_count), time_count)
    data = pd.DataFrame({"g": g, "t": t, "x": rng.normal(size=len(g))})
    effects = rng.multivariate_normal(0 * data.x, sd**2 * compute_correlation(rho, data, data))
    data["y"] = 1.5 + 0.3 * data.x + effects + 0.5 * rng.normal(size=len(g))
    data["count"] = rng.poisson(np.exp(1.5 + 0.3 * data.x + effects))
    return data.sample(frac=0.8, random_state=seed)


DATA = generate_panel()


@pytest.fixture(scope="module")
def fit():
    return jc.fit(FORMULA, DATA, **GAUSSIAN)


def compute_moments(params, data):
    intercept, slope, log_alpha, log_sd, atanh_rho = params
    covariance = np.exp(2 * log_sd) * compute_correlation(np.tanh(atanh_rho), data, data)
    return intercept + slope * data.x, covariance + np.exp(log_alpha) * np.eye(len(data))


def compute_loglik(params, data):
    return stats.multivariate_normal(*compute_moments(params, data)).logpdf(data.y)


@pytest.mark.parametrize(
    ("shape", "rho", "scale"), [((1, 90), -0.6, 1e-7), ((4, 25), 0.7, 1e6), ((60, 3), 0.5, 1)]
)
def test_gaussian_fit_maximises_the_multivariate_normal_density(shape, rho, scale):
    data = generate_panel(*shape, rho, seed=2)
    fit = jc.fit(FORMULA, data.assign(y=scale * data.y), **GAUSSIAN)
    expected = optimize.minimize(lambda x: -compute_loglik(x, data), [1, 0, -1, 0, rho])
    assert fit.loglik + len(data) * np.log(scale) == pytest.approx(-expected.fun, abs=1e-6)
    assert fit.params.iloc[-1] == pytest.approx(expected.x[-1], abs=1e-3)


@settings(max_examples=12, derandomize=True, deadline=None)
@given(
    st.sampled_from([(1, 40), (5, 20), (25, 3)]),
    st.sampled_from(["", "+ (1 | g)", "+ (x | g)", "+ (1 | t)", "+ ar1(0 + t | 1)"]),
    st.sampled_from(["ml", "reml"]),
    st.integers(0, 1000),
)
def test_score_and_information_are_the_derivatives(shape, other_terms, estimator, seed):
    formula = "count ~ x + ar1(0 + t | g)" + other_terms * (shape[0] > 1)
    model = jc.fit(formula, generate_panel(*shape), family="poisson", estimator=estimator)._results
    width = len(model.labels)
    steps = 1e-5 * np.concatenate([np.zeros((1, width)), np.eye(width), -np.eye(width)])
    problem = model.regression.problem(np.tile(model.response, (len(steps), 1)))
    params = np.random.default_rng(seed).uniform(0.1, 0.7, width)
    value, score, information = problem.objective.evaluate(params + steps)
    assert_allclose(score[0], np.subtract(*np.split(value[1:], 2)) / 2e-5, atol=1e-4, rtol=1e-6)
    assert_allclose(-information[0], np.subtract(*np.split(score[1:], 2)) / 2e-5, 1e-5, 1e-3)


def test_long_series_stores_a_band_and_recovers_its_parameters():
    scenario = jc.Scenario(
        "y ~ ar1(0 + t | 1)",
        mean={"Intercept": 2.0},
        random={"ar1(t | 1)": {"Intercept": 0.5, "cor(lag 1)": 0.9}},
        covariates={"t": np.arange(20_000)},
        family="poisson",
    )
    fit = jc.fit("y ~ ar1(0 + t | 1)", scenario.sample(seed=1), family="poisson")
    pattern = fit._results.regression.latent.pattern
    assert isinstance(pattern, Chain) and pattern.size == 3 * 20_000
    assert (abs(fit.params - [2, np.log(0.5), np.arctanh(0.9)]) < 4 * fit.se).all()


def test_draws_have_the_fitted_covariance(fit):
    draws = fit.simulate(20_000, seed=1)
    assert_allclose(np.cov(draws.T), compute_moments(fit.params, DATA)[1], atol=0.04)


def test_predictions_at_any_time_are_the_conditional_normal(fit, tmp_path):
    new = pd.DataFrame({"g": [1] * 33 + [9], "t": [*range(-3, 30), 5], "x": 0.0})
    mean, covariance = compute_moments(fit.params, DATA)
    sd, rho = np.exp(fit.params.iloc[-2]), np.tanh(fit.params.iloc[-1])
    crossed = sd**2 * compute_correlation(rho, new, DATA)
    expected = fit.params.iloc[0] + crossed @ np.linalg.solve(covariance, DATA.y - mean)
    assert_allclose(fit.predict(new), expected, atol=1e-5)
    variance = covariance[0, 0] - np.diag(crossed @ np.linalg.solve(covariance, crossed.T))
    ratios = fit.interval(new, kind="prediction")["se"] ** 2 / variance
    # The parameters' errors add to it, most of all at fitted times.
    assert ratios.min() > 1 and ratios[~new.t.between(0, 24)].max() < 1.1
    jc.save_fit(fit, tmp_path / "fit.json")
    assert_allclose(jc.load_fit(tmp_path / "fit.json").interval(new), fit.interval(new))


@pytest.mark.parametrize("index", [3, 4])
def test_profile_bounds_are_where_the_density_falls(fit, index):
    for bound in fit.confint(method="profile").iloc[index]:
        maximum = optimize.minimize(
            lambda x, bound=bound: -compute_loglik(np.insert(x, index, bound), DATA),
            np.delete(fit.params, index),
        )
        assert 2 * (fit.loglik + maximum.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=5e-3)


def test_profile_of_a_residual_variance_that_may_vanish_is_unbounded(fit):
    assert fit.confint(method="profile").loc["dispersion", "lower"].item() == -np.inf


def test_limits_are_boundaries_that_equal_the_simpler_fits():
    data = pd.DataFrame({"g": np.arange(40) // 4, "t": np.arange(40) % 4})
    for y, terms, rho in [(5 + data.g**2, "(1 | g)", np.inf), (5 + 0 * data.g, "1", np.nan)]:
        fit = jc.fit("y ~ ar1(0 + t | g)", data.assign(y=y), family="poisson")
        expected = jc.fit(f"y ~ {terms}", data.assign(y=y), family="poisson")
        assert fit.status == "boundary"
        assert fit.loglik == pytest.approx(expected.loglik, abs=2e-3)
        assert_allclose(fit.params.iloc[-1], rho)


@pytest.mark.parametrize(
    "convert",
    [
        lambda t: 1990 + 5 * t,
        lambda t: t.map(lambda k: pd.Timestamp("2020-01-31") + pd.DateOffset(months=k)),
        lambda t: (pd.Timestamp("2020-03-20") + pd.to_timedelta(7 * t, "D")).dt.tz_localize("CET"),
        lambda t: t.map(lambda k: pd.Period("2020Q1") + k),
        lambda t: pd.Categorical("w" + t.astype(str), [f"w{k}" for k in range(25)], ordered=True),
    ],
)
def test_gaps_count_in_every_kind_of_time(convert, tmp_path):
    data = DATA[DATA.t != 7]
    expected, data = jc.fit(FORMULA, data, **GAUSSIAN), data.assign(t=convert(data.t))
    jc.save_fit(jc.fit(FORMULA, data, **GAUSSIAN), tmp_path / "fit.json")
    assert_allclose(jc.load_fit(tmp_path / "fit.json").predict(data), expected.predict())


def test_refits_equal_single_fits():
    fit = jc.fit("count ~ x + ar1(0 + t | g)", DATA, family="poisson")
    for resample in ("parametric", "clusters"):
        refits = jc.bootstrap(fit, 12, seed=1, resample=resample)
        data = refits[5]._results.data
        [term] = refits[5]._results.regression.groupings
        table = data.frame.assign(count=data.response, g=term.independent_term.codes)
        expected = jc.fit(fit.formula, table, family="poisson")
        assert table.g.nunique() == 4
        assert_allclose(refits.params.iloc[5], expected.params, atol=1e-5)
        assert (refits.status == "converged").all()


def test_study_of_more_series_estimates_the_pilot(fit):
    scenario = jc.Scenario.from_fit(fit, n=2000, resample="clusters")
    performance = jc.study(scenario, replicates=20, seed=1).performance()
    assert (performance["bias"].abs() < 0.1).all()


def test_lrtest_simulates_where_the_correlation_is_not_identified():
    fit = jc.fit("count ~ x + ar1(0 + t | g)", DATA, family="poisson")
    independent = jc.fit("count ~ x + (1 | g:t)", DATA, family="poisson", nodes=1)
    test = jc.lrtest(independent, fit)
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1))
    null = fit.update(". ~ . - ar1(0 + t | g)")
    assert len(jc.resampling._nesting.find_nesting(null._results, fit._results).vanished) == 2


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ ar1(0 + t + x | g)", "one column of times"),
        ("y ~ ar1(0 + x | g)", "must be integers"),
        ("y ~ ar1(0 + text | g)", "order is unknown"),
        ("y ~ ar1(0 + t | x)", "at least two times"),
        ("y ~ x * ar1(0 + t | g)", "on its own"),
    ],
)
def test_invalid_term_is_refused(formula, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jc.fit(formula, DATA.assign(text="w" + DATA.t.astype(str)), **GAUSSIAN)
