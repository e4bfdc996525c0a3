"""check_fit: its statistics against closed forms, its verdict, and its advice."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hard_cases import N, design, draw_nb2, nb2_maximum, poisson_glm, sample
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.diagnostic import normal_ad

import jaxcount as jc

DATA = sample().assign(day=np.random.default_rng(2).permutation(N), site=np.arange(N) % 10)
X = design("x", DATA)
BASIC_CHECKS = [
    "frequencies",
    "uniformity",
    "zeros",
    "maximum",
    "dispersion",
    "mean",
    "dispersion_trend",
]


def normalize(values):
    return stats.zscore(values) / np.sqrt(len(values))


def get_observed(test, variable):
    return test.compute_envelope().loc[variable, "observed"]


@cache
def check_poisson():
    fit = jc.fit("y ~ x", DATA, family="poisson")
    return fit, jc.check_fit(fit, 99, time="day", group="site", seed=1)


def compute_poisson_statistics(y):
    mu = poisson_glm(y, X).mu
    pearson, order = (y - mu) / np.sqrt(mu), np.argsort(DATA["x"].to_numpy())
    series = pd.Series(pearson).groupby([DATA["site"], DATA["day"]]).sum()
    return {
        "dispersion": np.mean(pearson**2),
        "mean": normalize(y - mu)[order].cumsum()[4:-1:5],
        "dispersion_trend": normalize(pearson**2)[order].cumsum()[4:-1:5],
        "autocorrelation": (series * series.groupby("site").shift()).sum() / (series @ series),
        "random_effects": np.sum(np.bincount(DATA["site"], normalize(y - mu)) ** 2),
    }


def test_statistics_of_the_data_and_of_a_replicate_match_closed_forms():
    fit, result = check_poisson()
    observed = compute_poisson_statistics(DATA["y"].to_numpy())
    replicate = compute_poisson_statistics(fit.simulate(99, seed=1)[-1])
    for name in ("dispersion", "autocorrelation", "random_effects"):
        assert result[name].statistic == pytest.approx(observed[name], rel=1e-6)
        assert result[name].replicates[-1] == pytest.approx(replicate[name], rel=1e-6)
    for name in ("mean", "dispersion_trend"):
        assert_allclose(get_observed(result[name], "x"), observed[name], atol=1e-4)
        assert_allclose(result[name].replicates[-1, -15:], replicate[name], atol=1e-4)


def test_dispersion_trend_of_nb2_sums_the_score_for_alpha():
    expected, y = nb2_maximum(DATA["y"], X), DATA["y"].to_numpy()
    low, high = (
        stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * expected.mu))
        for alpha in (expected.alpha * 0.9999, expected.alpha * 1.0001)
    )
    test = jc.gof(jc.fit("y ~ x", DATA), 9, statistic="dispersion_trend", seed=1)
    sums = normalize(high - low)[np.argsort(DATA["x"].to_numpy())].cumsum()[4:-1:5]
    assert_allclose(get_observed(test, "x"), sums, atol=1e-4)


def test_each_check_has_the_p_value_that_gof_gives_it_alone():
    fit, result = check_poisson()
    table = result.table()
    assert list(table.index) == [*BASIC_CHECKS, "autocorrelation", "random_effects"]
    assert list(table) == ["statistic", "direction", "p_value", "adjusted_p_value"]
    for name in BASIC_CHECKS:
        assert table.loc[name, "p_value"] == jc.gof(fit, 99, statistic=name, seed=1).p_value
    assert (table["adjusted_p_value"] >= table["p_value"]).all()
    assert result.p_value == table["adjusted_p_value"].min() == 0.01


def test_a_check_fails_exactly_if_it_leaves_its_simultaneous_envelope():
    result = check_poisson()[1]
    for level in (0.5, 0.95):
        for name, table in result.compute_envelopes(level).items():
            is_outside = table.eval("observed < lower or observed > upper").any()
            assert is_outside == (result.table().loc[name, "adjusted_p_value"] <= 1 - level + 1e-9)


def test_result_survives_pickling():
    result = check_poisson()[1]
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


def draw_misfit(name):
    rng, x = np.random.default_rng(3), DATA["x"].to_numpy()
    mu = np.exp(2 + 0.3 * x)
    match name:
        case "overdispersed":
            return draw_nb2(rng, mu, 0.5)
        case "underdispersed":
            return rng.binomial(6, 0.7, N)
        case "quadratic":
            return draw_nb2(rng, np.exp(1.5 + 0.6 * x**2), 0.05)
        case "zero-inflated":
            return rng.poisson(mu) * (rng.random(N) > 0.25)
        case "heteroscedastic":
            return draw_nb2(rng, np.full(N, 50.0), np.exp(-2.5 + 1.5 * x))
        case "periodic":
            return draw_nb2(rng, mu * np.exp(0.8 * np.sin(DATA["day"] / 4)), 0.05)
    return draw_nb2(rng, mu * np.exp(rng.normal(0, 0.7, 10))[DATA["site"]], 0.05)


@pytest.mark.parametrize(
    ("misfit", "family", "options", "check", "direction", "advice"),
    [
        ("overdispersed", "poisson", {}, "dispersion", "too much variance", "family='nb2'"),
        ("underdispersed", "poisson", {}, "dispersion", "too little variance", "com_poisson"),
        ("underdispersed", "nb2", {}, "dispersion", "too little variance", "com_poisson"),
        ("quadratic", "nb2", {}, "mean", "along", "nonlinear term"),
        ("zero-inflated", "nb2", {}, "zeros", "too many", "family='zi_nb2'"),
        ("heteroscedastic", "nb2", {}, "dispersion_trend", "rises with x", "dispersion='~ x'"),
        ("periodic", "nb2", {"time": "day"}, "autocorrelation", "positive", "time='day'"),
        ("grouped", "nb2", {"group": "site"}, "random_effects", "groups differ", "(1 | site)"),
    ],
)
def test_misfit_fails_its_check_with_advice(misfit, family, options, check, direction, advice):
    fit = jc.fit("y ~ x", DATA.assign(y=draw_misfit(misfit)), family=family)
    result = jc.check_fit(fit, 199, seed=1, **options)
    assert result.table().loc[check, "adjusted_p_value"] <= 0.05
    assert result.table().loc[check, "direction"].startswith(direction)
    assert advice in " ".join(str(result).split()).split(" - ")[1]


def test_true_models_have_uniform_overall_p_values():
    responses = np.random.default_rng(4).poisson(np.exp(1 + 0.3 * DATA["x"]), (150, N))
    fits = jc.fit_many(responses, "~ x", data=DATA, family="poisson")
    result = jc.check_fit(fits, 39, time="day", group="site", seed=1)
    assert stats.kstest(result.p_value, "uniform").pvalue > 0.01
    assert result.table().index.names == ["response", "check"]
    assert f"{(result.p_value <= 0.05).sum()} of 150 responses fail" in str(result)
    alone = jc.fit_many(pd.DataFrame(responses)[7:8], "~ x", data=DATA, family="poisson")
    alone_table = jc.check_fit(alone, 39, time="day", group="site", seed=1).table()
    pd.testing.assert_frame_equal(alone_table.loc[7], result.table().loc[7], rtol=1e-5)


def test_frequency_weights_are_repeated_rows():
    weights = np.resize([2, 0, 1, 1], N)
    fits = (
        jc.fit("y ~ x", DATA, weights=weights),
        jc.fit("y ~ x", DATA.loc[DATA.index.repeat(weights)]),
    )
    weighted, repeated = (jc.check_fit(fit, 39, group="site", seed=1).table() for fit in fits)
    pd.testing.assert_frame_equal(weighted, repeated, rtol=1e-5)


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ g"])
def test_a_saturated_mean_has_nothing_to_fail(formula):
    result = jc.check_fit(jc.fit(formula, DATA, family="poisson"), 39, seed=1)
    assert result["mean"].p_value == 1


def test_shifted_groups_fail_the_check_of_normal_effects():
    rng, site = np.random.default_rng(5), np.arange(N) % 20
    effects = rng.normal(0, 0.2, 20) + 2.5 * (np.arange(20) < 3)
    data = DATA.assign(y=rng.poisson(np.exp(2 + effects[site])), site=site)
    fit = jc.fit("y ~ x + (1 | site)", data, family="poisson", nodes=1)
    result = jc.check_fit(fit, 99, group="g", seed=1)
    assert list(result) == [*BASIC_CHECKS, "random_effects", "grouping"]
    assert result.table().loc["random_effects", "adjusted_p_value"] <= 0.05
    expected = normal_ad(fit.random_effects()["estimate"].to_numpy())[0]
    assert result["random_effects"].statistic == pytest.approx(expected, rel=1e-3)


def test_too_few_draws_are_inconclusive():
    assert "inconclusive" in str(jc.check_fit(check_poisson()[0], 9, seed=1))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"time": "g"}, TypeError, "time= must be numbers"),
        ({"time": "dya"}, ValueError, "Did you mean 'day'"),
        ({"time": "site", "group": "site"}, ValueError, "one value in each group"),
        ({"group": "day"}, ValueError, "80 levels in 80 rows"),
        ({"calibrate": "yes"}, TypeError, "calibrate must be"),
    ],
)
def test_bad_options_are_rejected(options, error, message):
    with pytest.raises(error, match=message):
        jc.check_fit(check_poisson()[0], 9, **options)


def test_a_quasi_family_is_rejected():
    with pytest.raises(ValueError, match="no likelihood, which check_fit needs"):
        jc.check_fit(jc.fit("y ~ x", DATA, family="quasipoisson"))
