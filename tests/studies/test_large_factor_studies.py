"""A study with an absorbed factor gives what dummies give, and what `fit` gives on a replicate."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxcount as jc
from jaxcount.runtime import SolverPlan, use_plan

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.SeparationWarning")
ABSORBING = SolverPlan(
    min_absorbed_level_count=5, min_absorbed_dummy_cost=0, max_dummy_level_count=0
)
FORMULA = "y ~ x + C(firm) + z"
COLUMNS = ["estimate", "se", "lower", "upper"]


def draw_covariates(rng, size, level_count=12):
    firm = rng.integers(level_count, size=size)
    return {"firm": firm, "x": rng.normal(2, 1, size), "z": rng.integers(2, size=size)}


def draw_in_fixed_firms(rng, size):
    return draw_covariates(rng, size) | {"firm": np.arange(size[0]) % 12}


def build_coefficients(level_count=12):
    effects = {f"C(firm)[T.{i}]": 0.4 * np.sin(i) for i in range(1, level_count)}
    return {"Intercept": 1.5, "x": 0.3, **effects, "z": -0.2}


def build_scenario(covariates, formula=FORMULA, mean=None, **options):
    options = {"family": "poisson", "n": 96} | options
    return jc.Scenario(formula, mean=mean or build_coefficients(), covariates=covariates, **options)


def assert_same_as_dummies(build, methods, replicates=9):
    """Compare every estimate and truth of a study, which is returned, under the two plans."""
    expected = jc.study(build(), methods=methods, replicates=replicates, seed=1)
    with use_plan(ABSORBING):
        actual = jc.study(build(), methods=methods, replicates=replicates, seed=1)
        pd.testing.assert_frame_equal(actual.sample(3), expected.sample(3), check_exact=True)
    assert actual.errors().empty
    pd.testing.assert_frame_equal(actual.estimates(), expected.estimates(), rtol=1e-5, atol=1e-6)
    truths = (s.performance()[["term", "truth", "truth_from"]] for s in (actual, expected))
    pd.testing.assert_frame_equal(*truths)
    return actual


def assert_same_as_fit(study, replicate, formula, **options):
    expected = jc.fit(formula, study.sample(replicate), **options).table()
    actual = study.estimates().query("replicate == @replicate").set_index(["part", "term"])
    assert_allclose(actual.loc[expected.index, COLUMNS], expected[COLUMNS], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "covariates",
    [draw_covariates(np.random.default_rng(0), (96,)), draw_in_fixed_firms, draw_covariates],
    ids=["fixed", "fixed levels", "redrawn"],
)
def test_estimates_tests_and_truths_match_dummies(covariates):
    null = jc.Method("y ~ x + C(firm)", family="poisson")
    methods = {
        "nb2": jc.Method(FORMULA, wald="x"),
        "lrtest": jc.Method(FORMULA, family="poisson", null=null),
        "levels": jc.Method(
            FORMULA, family="poisson", null=jc.Method("y ~ x + z", family="poisson")
        ),
        "no intercept": jc.Method("y ~ 0 + C(firm) + center(x) + z", family="poisson"),
        "omitted": jc.Method("y ~ x + C(firm)", family="quasipoisson"),
        "between": jc.Method(f"{FORMULA} + I(firm % 2)", family="poisson"),
    }
    assert_same_as_dummies(lambda: build_scenario(covariates, family="nb2", alpha=0.2), methods)


def test_continuous_draws_are_bitwise_those_of_dummies():
    expected = build_scenario(draw_covariates, family="gaussian", alpha=1).sample(seed=1)
    with use_plan(ABSORBING):
        actual = build_scenario(draw_covariates, family="gaussian", alpha=1).sample(seed=1)
    assert_array_equal(actual["y"], expected["y"])


def test_simulated_tests_match_dummies():
    null = jc.Method("y ~ x + C(firm)", family="poisson")
    methods = {
        "lrtest": jc.Method(FORMULA, family="poisson", null=null, draws=9),
        "gof": jc.Method(FORMULA, family="poisson", gof="pearson", draws=9),
    }
    assert_same_as_dummies(lambda: build_scenario(draw_covariates), methods, replicates=4)


def test_uneven_replicates_that_lack_the_reference_level_match_dummies():
    def generate(rng):
        data = pd.DataFrame(draw_covariates(rng, (rng.integers(80, 97),)))
        data["y"] = rng.poisson(np.exp(1.5 + 0.3 * data["x"]))
        data.loc[rng.integers(80), "x"] = np.nan
        return data[data["firm"] != rng.integers(3)]

    def analyse(batch):
        fits = batch.fit(FORMULA, family="poisson")
        new = {"firm": [5], "x": [1.0], "z": [0]}
        estimates = np.ravel(fits.predict(new)), [fit.predict(new).item() for fit in fits]
        return {name: {"estimate": values} for name, values in zip(["batch", "single"], estimates)}

    methods = {
        "built in": jc.Method(FORMULA, family="poisson"),
        "function": jc.Method.from_function(analyse, batched=True),
    }
    study = assert_same_as_dummies(lambda: jc.Scenario.from_function(generate), methods)
    assert 0 < sum(0 in study.sample(i)["firm"].to_numpy() for i in range(9)) < 9


@pytest.mark.parametrize(
    ("terms", "options"),
    [("", {"estimator": "reml"}), ("+ (1 | site)", {"family": "poisson"})],
    ids=["reml", "random effects"],
)
def test_latent_terms_beside_redrawn_levels_match_fit(terms, options):
    def draw_sites(rng, size):
        return draw_covariates(rng, size) | {"site": rng.integers(8, size=size)}

    random = {"site": {"Intercept": 0.7}}
    with use_plan(ABSORBING):
        scenario = build_scenario(draw_sites, f"{FORMULA} + (1 | site)", random=random)
        method = jc.Method(FORMULA + terms, **options)
        study = jc.study(scenario, methods=method, replicates=4, seed=1)
        assert study.errors().empty
        assert_same_as_fit(study, 2, FORMULA + terms, **options)


def test_operations_that_need_dummies_get_them_within_the_limits():
    methods = {
        "wald": jc.Method(FORMULA, family="poisson", wald="C(firm)"),
        "sandwich": jc.Method(FORMULA, family="poisson", cov="sandwich"),
    }
    expected = jc.study(build_scenario(draw_covariates), methods=methods, replicates=4, seed=1)
    with use_plan(SolverPlan(min_absorbed_level_count=5, min_absorbed_dummy_cost=0)):
        actual = jc.study(build_scenario(draw_covariates), methods=methods, replicates=4, seed=1)
    pd.testing.assert_frame_equal(actual.estimates(), expected.estimates(), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("n", [None, 96])
def test_from_fit_matches_dummies(n):
    pilot = build_scenario(draw_covariates).sample(seed=2)
    assert_same_as_dummies(
        lambda: jc.Scenario.from_fit(jc.fit(FORMULA, pilot, family="poisson"), n=n), None
    )


def test_thousands_of_resampled_levels_match_fit_without_dummies(tmp_path):
    level_count, row_count = 1500, 4500
    covariates = draw_covariates(np.random.default_rng(0), (row_count,))
    covariates["firm"] = np.arange(row_count) % level_count
    truth = build_coefficients(level_count)
    data = build_scenario(covariates, mean=truth, n=None).sample(seed=1)
    pilot = jc.fit(FORMULA, data, family="poisson")
    scenario = jc.Scenario.from_fit(pilot, n=row_count).replace(mean={"z": -0.02})
    method = jc.Method(FORMULA, family="poisson", cluster="firm")

    tracemalloc.start()
    try:
        with use_plan(SolverPlan(max_chunk_size=4)):  # two chunks, which are joined
            study = jc.study(scenario, methods=method, replicates=4, seed=1, checkpoint=tmp_path)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()

    assert peak_bytes < 8 * row_count * level_count  # the dummies of one replicate
    assert study.sample(2)["firm"].nunique() < level_count
    assert_same_as_fit(study, 2, FORMULA, family="poisson", cluster="firm")
    expected_truth = pilot.params["mean"].to_dict() | {"z": -0.02}
    table = jc.Study.open(tmp_path).performance().set_index("term")
    assert table["truth"].to_dict() == pytest.approx(expected_truth)
    options = {"method": method, "replicates": 4, "seed": 1, "significance": 0.3}
    p_values = study.estimates().query("term == 'z'")["p_value"]
    assert jc.power(scenario, "z", **options)["rejected"].item() == (p_values <= 0.3).sum()


def test_redrawn_levels_that_two_replicates_lack_are_learned_from_more():
    def draw_small_firms(rng, size):
        return draw_covariates(rng, size, level_count=7000)

    truth = build_coefficients(7000)
    scenario = build_scenario(draw_small_firms, mean=truth, n=21_000)
    assert list(scenario.coefficients["mean"].items()) == list(truth.items())
    data = scenario.sample(seed=1)
    effects = np.r_[0, 0.4 * np.sin(np.arange(1, 7000))]
    mean = np.exp(1.5 + 0.3 * data["x"] + effects[data["firm"]] - 0.2 * data["z"])
    assert ((data["y"] - mean) ** 2 / mean).mean() == pytest.approx(1, abs=0.04)


def test_missing_coefficients_of_a_large_factor_are_listed_briefly():
    covariates = {"firm": np.arange(4000) % 2000}
    with pytest.raises(ValueError, match=r"\[T\.10\]'\] and 1,989 more terms"):
        jc.Scenario("y ~ C(firm)", mean={"Intercept": 0}, covariates=covariates, family="poisson")
