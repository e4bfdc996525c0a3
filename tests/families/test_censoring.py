"""Censored counts, against SciPy's survival functions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxcount as jc


def generate_censored(limits, log_mean=1.2, size=3.0, row_count=200):
    rng = np.random.default_rng(0)
    x = rng.normal(size=row_count)
    counts = rng.negative_binomial(size, size / (size + np.exp(log_mean + 0.5 * x)))
    limits = np.resize(limits, row_count)
    return pd.DataFrame({"x": x, "y": np.minimum(counts, limits), "c": counts >= limits})


def build_distribution(params, x):
    mean = np.exp(params[0] + params[1] * x)
    if len(params) == 2:
        return stats.poisson(mean)
    return stats.nbinom(np.exp(-params[2]), 1 / (1 + mean * np.exp(params[2])))


def compute_loglik(params, data):
    distribution = build_distribution(params, data.x)
    return np.where(data.c, distribution.logsf(data.y - 1), distribution.logpmf(data.y)).sum()


DATA = generate_censored(6)


@pytest.fixture(scope="module")
def fit():
    return jc.fit("y ~ x", DATA, censored="c")


@pytest.mark.parametrize("family", ["poisson", "nb2"])
@pytest.mark.parametrize(("limits", "log_mean"), [(6, 1.2), ([0, 3, 9], 1.2), ([150, 400], 5.0)])
def test_fit_maximises_the_censored_likelihood(family, limits, log_mean):
    data = generate_censored(limits, log_mean)
    fit = jc.fit("y ~ x", data, censored="c", family=family)
    start = [log_mean, 0.5, -1][: len(fit.params)]
    expected = optimize.minimize(lambda x: -compute_loglik(x, data), start, method="Nelder-Mead")
    assert fit.loglik == pytest.approx(compute_loglik(fit.params.to_numpy(), data), abs=1e-8)
    assert_allclose(fit.params, expected.x, atol=1e-3)


def test_small_tail_of_a_wide_distribution_is_summed_whole():
    data = generate_censored(900_000, log_mean=10.0, size=0.5)
    data.loc[data.x.idxmin(), ["y", "c"]] = 900_000, True
    fit = jc.fit("y ~ x", data, censored="c")
    assert fit.loglik == pytest.approx(compute_loglik(fit.params.to_numpy(), data), abs=1e-8)
    with pytest.raises(ValueError, match="count of 1,800,000, and the limit is 1,000,000"):
        jc.fit("y ~ x", data.assign(y=2 * data.y), censored="c")


def test_underdispersed_counts_reach_the_poisson_boundary():
    data = pd.DataFrame({"y": [2, 3, 4, 5] * 10, "c": [0, 0, 0, 1] * 10})
    fit = jc.fit("y ~ 1", data, censored="c")
    assert fit.status == "boundary"
    assert fit.loglik == pytest.approx(jc.fit("y ~ 1", data, censored="c", family="poisson").loglik)


def test_predictions_are_of_the_uncensored_count(fit, tmp_path):
    expected = build_distribution(fit.params.to_numpy(), DATA.x).mean()
    jc.save_fit(fit, tmp_path / "fit.json")
    assert_allclose(fit.predict(), expected)
    assert_allclose(jc.load_fit(tmp_path / "fit.json").predict(DATA[["x"]]), expected)
    slope = jc.effects(fit, "x")["estimate"].item()
    assert slope == pytest.approx(fit.params.iloc[1] * expected.mean(), rel=1e-5)


def test_draws_and_residuals_are_of_the_top_coded_count(fit):
    counts = np.arange(200)[:, None]
    pmf = build_distribution(fit.params.to_numpy(), DATA.x).pmf(counts)
    mean, square = ((pmf * np.minimum(counts, 6) ** power).sum(axis=0) for power in (1, 2))
    assert_allclose(fit.simulate(4000, seed=1).mean(axis=0), mean, atol=0.15)
    assert_allclose(fit.residuals("pearson"), (DATA.y - mean) / np.sqrt(square - mean**2))


def test_study_of_a_censored_pilot_is_biased_only_if_censoring_is_ignored(fit):
    scenario = jc.Scenario.from_fit(fit).replace(mean={"x": 0.5})
    sample = scenario.sample(seed=1)
    assert sample["censored"].tolist() == (sample["y"] == 6).tolist() and sample["y"].max() == 6
    methods = {"censored": scenario.method, "naive": jc.Method("y ~ x")}
    table = jc.study(scenario, methods=methods, replicates=30, seed=1).performance()
    bias = table.query("term == 'x'").set_index("method")["bias"]
    assert abs(bias["censored"]) < 0.04 and bias["naive"] < -0.1


def test_different_limits_are_resampled_and_not_simulated():
    fit = jc.fit("y ~ x", generate_censored([3, 9]), censored="c")
    refits = jc.bootstrap(fit, 100, seed=1, resample="cases")
    assert_allclose(refits.params.std(), fit.se, rtol=0.3)
    with pytest.raises(ValueError, match="censored at different counts"):
        fit.simulate(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"censored": "y"}, "must be 0 or 1"),
        ({"censored": "c", "family": "gamma"}, "count families"),
    ],
)
def test_invalid_censoring_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jc.fit("y ~ x", DATA, **options)
