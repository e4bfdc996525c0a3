"""What a study does unasked: its method, its resampling, its intervals and its checks."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import jaxcount as jc
from jaxcount.studies._attempt import ReturnError

RNG = np.random.default_rng(1)
PILOT = pd.DataFrame({"t": np.arange(20) % 2, "row": np.arange(20)})
PILOT["y"] = RNG.poisson(np.exp(2 + 0.5 * PILOT.t + 0.6 * RNG.normal(size=20)))


@pytest.mark.parametrize(
    "options",
    [{"estimator": "reml"}, {"estimator": "firth", "family": "poisson"}, {"cov": "sandwich"}],
)
def test_default_method_of_a_scenario_from_a_fit_is_that_fits_analysis(options):
    scenario = jc.Scenario.from_fit(jc.fit("y ~ t", PILOT, **options))
    result = jc.study(scenario, replicates=2, seed=1)
    expected = jc.fit("y ~ t", result.sample(0), **options).table()[["estimate", "se"]]
    assert_allclose(result.estimates().query("replicate == 0")[expected.columns], expected, 1e-4)


def test_resampled_copies_of_a_row_get_effects_of_their_own():
    pilot = jc.fit("y ~ t + (1 | row)", PILOT, family="poisson")
    scenario = jc.Scenario.from_fit(pilot, n=200, resample="cases")
    assert jc.study(scenario, replicates=1, seed=1).sample(0)["row"].is_unique


@pytest.mark.parametrize("seed", range(4))
def test_power_interval_at_the_chosen_sample_size_reaches_the_target(seed):
    def generate_arms(rng, size):
        return {"t": np.resize([0, 1], size)}

    truth = {"Intercept": 1.0, "t": 0.5}
    trial = jc.Scenario("y ~ t", n=30, mean=truth, covariates=generate_arms, family="poisson")
    assert jc.sample_size(trial, "t", replicates=1000, seed=seed).power_interval[1] >= 0.8


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"estimate": 1, "se": -1}, "se"), ({"estimate": 1, "lower": 2, "upper": 0}, "lower")],
)
def test_impossible_result_of_a_method_is_an_error(fields, message):
    method = jc.Method.from_function(lambda data: {"Intercept": fields})
    scenario = jc.Scenario("y ~ 1", n=5, mean={"Intercept": 1.0}, family="poisson")
    with pytest.raises(ReturnError, match=message):
        jc.study(scenario, methods={"own": method}, replicates=2, seed=1)


def test_checkpoint_keeps_the_chi_square_interval_of_a_variance(tmp_path):
    scenario = jc.Scenario("y ~ 1", n=6, mean={"Intercept": 1.0}, alpha=2, family="gaussian")
    result = jc.study(scenario, replicates=3, seed=1, checkpoint=tmp_path)
    estimates = jc.Study.open(tmp_path).estimates(level=0.9)
    assert_frame_equal(estimates, result.estimates(level=0.9))
    rows = estimates.query("part == 'dispersion'")
    assert_allclose(rows.upper, rows.estimate + np.log(6 / stats.chi2(5).ppf(0.05)), atol=1e-4)


def test_scenario_from_an_all_zero_pilot_with_the_identity_link_draws_zeros():
    for x in np.random.default_rng(0).normal(size=(8, 7)):
        data = {"y": np.zeros(7), "x": x, "arm": np.arange(7) % 2}
        with warnings.catch_warnings(action="ignore"):
            pilot = jc.fit("y ~ x + arm", data, family="poisson", link="identity")
        assert not jc.Scenario.from_fit(pilot).sample(seed=1).y.any()
