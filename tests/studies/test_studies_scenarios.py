"""What a scenario draws, and what its truth is under other models."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy import inf, log, nan
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import special, stats

import jaxcount as jc
from jaxcount.studies._generating import build_generators
from jaxcount.studies._run import plan

MEAN = {"Intercept": 1.0, "x": 0.5}


def covariates(rng, size):
    return {
        "x": rng.normal(size=size),
        "b": rng.normal(size=size),
        "arm": rng.permutation(np.arange(size[0]) % 2),
        "t": rng.uniform(0.5, 2, size),
        "k": rng.integers(5, 20, size),
    }


def scenario(formula="y ~ x", **options):
    return jc.Scenario(formula, **{"n": 48, "mean": MEAN, "covariates": covariates} | options)


def truth(scenario, formula, **options):
    [cell] = plan(scenario, None, jc.Method(formula, **options), 1)
    return [item.value for item in cell.analyses[0].truth.values()]


def assert_drawn_from(cdf, y):
    uniform = np.random.default_rng(0).uniform(cdf(y - 1), cdf(y))
    assert stats.kstest(uniform, "uniform").pvalue > 0.001


def test_every_part_and_the_exposure_reach_the_response():
    data = scenario(
        n=20_000,
        family="zi_nb2",
        dispersion=("~ arm", {"Intercept": -1, "arm": 1}),
        zero=("~ b", {"Intercept": -1, "b": 0.7}),
        exposure="t",
    ).sample(seed=1)
    mu, theta = data.t * np.exp(1 + 0.5 * data.x), np.exp(1 - data.arm)
    counts, zero = stats.nbinom(theta, theta / (theta + mu)), special.expit(0.7 * data.b - 1)
    assert_drawn_from(lambda y: zero * (y >= 0) + (1 - zero) * counts.cdf(y), data.y)
    assert data.arm.sum() == 10_000


def test_trials_may_be_redrawn():
    data = scenario(n=20_000, family="binomial", trials="k").sample(seed=2)
    assert_drawn_from(stats.binom(data.k, special.expit(1 + 0.5 * data.x)).cdf, data.y)
    result = jc.study(scenario(family="binomial", trials="k"), replicates=3, seed=2)
    alone = jc.fit("y ~ x", result.sample(2), family="binomial", trials="k")
    assert_allclose(result.estimates().query("replicate == 2").estimate, alone.params, rtol=1e-6)


def test_published_variance_without_covariates():
    y = jc.Scenario("y ~ 1", n=20_000, mean={"Intercept": log(15)}, alpha=0.2).sample(seed=3).y
    assert (y.mean(), y.var()) == pytest.approx((15, 60), rel=0.04)


@pytest.mark.parametrize("table", [dict, pd.DataFrame, pl.DataFrame])
def test_a_table_is_held_fixed(table):
    x = np.linspace(-1, 1, 48)
    fixed = jc.Scenario("y ~ x", mean=MEAN, alpha=0.5, covariates=table({"x": x, "y": x}))
    first, second = (fixed.sample(seed=1, replicate=i) for i in range(2))
    assert fixed.n == 48 and list(first) == ["y", "x"] and not first.y.equals(second.y)
    assert_array_equal(first.x, x)
    assert_array_equal(second.x, x)


def test_categoricals_keep_their_reference_and_rare_levels_their_column():
    def arms(rng, size):
        codes = rng.choice(3, size, p=[0.6, 0.35, 0.05])
        return pd.DataFrame({"g": pd.Categorical.from_codes(codes, ["placebo", "low", "high"])})

    mean = {"Intercept": 3, "g[T.low]": -0.2, "g[T.high]": -0.4}
    trial = scenario("y ~ g", n=16, family="poisson", mean=mean, covariates=arms)
    result = jc.study(trial, replicates=12, seed=4)
    has_level = [(result.sample(i).g == "high").any() for i in range(12)]
    assert result.estimates().query("term == 'g[T.high]'").estimate.notna().tolist() == has_level
    assert result.performance().truth.tolist() == list(mean.values())
    assert 0 < sum(has_level) < 12


NB = {"alpha": 0.5}
ARMS = {"formula": "y ~ arm", "mean": {"Intercept": log(2), "arm": log(3)}, "family": "poisson"}
ZIP = {"family": "zi_poisson", "zero": {"Intercept": special.logit(0.2)}}


@pytest.mark.parametrize(
    ("true", "formula", "options", "expected"),
    [
        (NB, "y ~ x + b", {"dispersion": "~ b"}, [1, 0.5, 0, log(0.5), 0]),
        (NB, "y ~ x", {"family": "quasipoisson"}, [1, 0.5]),
        (NB, "y ~ x", {"family": "nb1"}, [1, 0.5, nan]),
        (NB, "y ~ x", {"dispersion_link": "inverse"}, [1, 0.5, 2]),
        (NB, "y ~ I(2 * x)", {"alpha": 1}, [1, 0.25]),
        (NB, "y ~ center(x)", {"alpha": 1}, [nan, 0.5]),
        (NB, "y ~ b", {"alpha": 1}, [nan, nan]),
        (NB, "y ~ x", {"family": "poisson", "link": "identity"}, [nan, nan]),
        (NB, "y ~ x", {"family": "zi_nb2"}, [1, 0.5, log(0.5), -inf]),
        (NB, "log1p(y) ~ x", {"family": "gaussian"}, [nan, nan, nan]),
        ({"alpha": 0}, "y ~ x", {"family": "nb1"}, [1, 0.5, -inf]),
        (ARMS, "y ~ arm", {"dispersion": "~ arm"}, [log(2), log(3), -inf, nan]),
        (ARMS, "y ~ arm", {"dispersion_link": "identity"}, [log(2), log(3), 0]),
        (ARMS, "y ~ arm", {"family": "gaussian"}, [2, 4, nan]),
        (ARMS, "y ~ C(arm, Sum)", {"family": "poisson"}, [log(12) / 2, -log(3) / 2]),
        (ARMS | ZIP, "y ~ arm", {}, [log(1.6), log(3), nan]),
        (ARMS | ZIP, "y ~ arm", {"family": "zi_nb2"}, [log(2), log(3), -inf, log(0.25)]),
        (ARMS, "y ~ arm", {"family": "hurdle_poisson"}, [log(2), log(3), nan]),
    ],
)
def test_truth_under_another_model(true, formula, options, expected):
    assert_allclose(truth(scenario(**true), formula, **options), expected, rtol=1e-9)


INTERACTION = {"formula": "y ~ arm * t + x", "mean": MEAN | {"arm": 0, "t": 0.1, "arm:t": 0.4}}


@pytest.mark.parametrize(
    ("family", "formula", "expected"),
    [
        ("poisson", "y ~ arm", ["none", "none", "none"]),
        ("poisson", "y ~ arm + t + x", ["none", "none", "none", "name", "none"]),
        ("poisson", "y ~ arm * t", ["none", "name", "name", "name", "none"]),
        ("poisson", "y ~ x + I(x^2)", ["none"] * 4),
        ("poisson", "y ~ arm * t + x", ["model"] * 6),
        ("binomial", "y ~ arm * t", ["none"] * 4),
    ],
)
def test_a_name_gives_the_truth_only_where_it_means_the_same(family, formula, expected):
    true = scenario(family=family, **INTERACTION)
    method = jc.Method(formula, family="nb2" if family == "poisson" else family)
    table = jc.study(true, methods=method, replicates=1, seed=1).performance()
    assert table.truth_from.tolist() == expected
    assert table.truth.isna().equals(table.truth_from == "none")
    named = table.query("truth_from == 'name'")
    assert named.truth.tolist() == [INTERACTION["mean"][term] for term in named.term]


def test_a_function_may_refill_one_array():
    def refill(rng, size):
        x[:] = rng.normal(size=size)
        return {"x": x}

    x, first = np.empty(48), jc.Method.from_function(lambda data: {"x": {"estimate": data.x[0]}})
    result = jc.study(scenario(**NB, covariates=refill), methods=first, replicates=9, seed=1)
    assert result.estimates().estimate.tolist() == [result.sample(i).x[0] for i in range(9)]


@settings(derandomize=True, max_examples=30)
@given(st.integers(0, 2**64), st.integers(0, 2**33))
def test_each_replicate_has_numpys_generator(seed, number):
    [rng] = build_generators(seed, range(number, number + 1))
    assert rng.random() == np.random.default_rng([seed, number]).random()


def test_a_seed_gives_the_data_of_the_first_release():
    redrawn = scenario(**NB, exposure="t").sample(seed=7, replicate=3)
    assert redrawn.y[:12].tolist() == [3, 1, 3, 7, 0, 0, 1, 6, 4, 0, 3, 0]
    assert redrawn.x[0] == -1.1689411364921836


@settings(deadline=None, max_examples=20, derandomize=True)
@given(st.floats(-3, 3), st.floats(-1, 1), st.integers(8, 60))
def test_a_model_that_nests_the_truth_has_its_coefficients_and_zeros(intercept, slope, n):
    true = scenario(n=n, family="poisson", mean={"Intercept": intercept, "x": slope})
    assert truth(true, "y ~ b * x", family="poisson") == [intercept, 0, slope, 0]


def test_from_fit_holds_the_pilot_rows_or_resamples_them():
    slugs, days = jc.datasets.slugs(), np.linspace(1, 2, 80)
    fit = jc.fit("slugs ~ field", slugs, dispersion="~ field", exposure=days)
    pilot = jc.Scenario.from_fit(fit)
    assert_allclose(
        truth(pilot, "slugs ~ field", dispersion="~ field", exposure="exposure"), fit.params
    )
    assert_array_equal(pilot.sample(seed=1).field, slugs.field)
    larger = jc.Scenario.from_fit(fit, n=300, mean={"field[T.Rookery]": 0.1})
    data = larger.sample(seed=1)
    assert len(data) == 300 and larger.coefficients["mean"]["field[T.Rookery]"] == 0.1
    assert set(zip(data.field, data.exposure)) <= set(zip(slugs.field, days))


def test_a_larger_trial_from_a_mixed_pilot_has_more_groups_or_larger_ones():
    rng = np.random.default_rng(5)
    clinic = np.repeat(np.arange(8), [4, 6] * 4)
    data = {"clinic": clinic, "t": clinic % 2, "ward": np.arange(40) % 2}
    data["y"] = rng.poisson(np.exp(2 + rng.normal(0, 0.5, 8)[clinic]))
    pilot = jc.fit("y ~ t + (1 | clinic)", data, family="poisson")
    assert jc.Scenario.from_fit(pilot, n=200, resample="cases").sample(seed=1).clinic.nunique() == 8

    planned = jc.Scenario.from_fit(pilot, n=200, resample="clusters")
    groups = planned.sample(seed=1).groupby("clinic").t
    assert groups.size().sum() == 200
    assert (groups.size() == 4 + 2 * groups.mean()).iloc[:-1].all()
    result = jc.study(planned, replicates=4, seed=1)
    alone = pilot.update(data=result.sample(3)).table()[["estimate", "se"]]
    actual = result.estimates().query("replicate == 3")[["estimate", "se"]]
    np.testing.assert_allclose(actual, alone, rtol=1e-4)

    nested = pilot.update("y ~ t + (1 | clinic / ward)")
    drawn = jc.Scenario.from_fit(nested, n=200, resample="clusters").sample(seed=1)
    assert (drawn.groupby("clinic").ward.nunique().iloc[:-1] == 2).all()
    with pytest.raises(ValueError, match="resample='clusters' for more groups"):
        jc.Scenario.from_fit(pilot, n=200)
    with pytest.raises(ValueError, match="nested groups"):
        jc.Scenario.from_fit(pilot.update("~ . + (1 | ward)"), n=200, resample="clusters")


def test_from_fit_at_the_boundary_is_poisson():
    fit = jc.fit("y ~ 1", {"y": [2, 3, 2, 3, 2, 3]})
    y = jc.Scenario.from_fit(fit, n=2000).sample(seed=1).y
    assert_drawn_from(stats.poisson(2.5).cdf, y)


def test_from_fit_refuses_what_it_cannot_keep():
    data = scenario(**NB).sample(seed=1)
    with pytest.raises(ValueError, match="learns from its data"):
        jc.Scenario.from_fit(jc.fit("y ~ poly(x, 2)", data), n=100)
    with pytest.raises(TypeError, match="formula and a table"):
        jc.Scenario.from_fit(jc.fit_arrays(data.y, np.ones(48)))


def test_replace_equals_building_afresh():
    changed = scenario(**NB).replace(n=40, mean={"x": 0}, dispersion={"Intercept": 0})
    afresh = scenario(n=40, mean=MEAN | {"x": 0}, alpha=1)
    assert_frame_equal(changed.sample(seed=1), afresh.sample(seed=1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": None}, "needs alpha= or dispersion="),
        ({"dispersion": {"Intercept": 0}}, "not both"),
        ({"alpha": None, "dispersion": "~ x"}, "needs a coefficient for each term"),
        ({"zero": {"Intercept": 0}}, "has no zero part"),
        ({"alpha": None, "family": "quasipoisson"}, "no likelihood"),
        ({"mean": {"Intercept": 1}}, r"no coefficient for \['x'\]"),
        ({"mean": MEAN | {"intercept": 1}}, "Did you mean 'Intercept'"),
        ({"mean": MEAN | {"x": nan}}, "'x' must be finite"),
        ({"mean": MEAN | {"Intercept": 60}}, "scale of the link"),
        ({"link": "identity"}, "impossible mean"),
        ({"formula": "log(y) ~ x"}, "plain name"),
        ({"exposure": "x"}, "must be positive"),
        ({"n": None}, "Give n="),
        ({"n": 10**9}, "Too large"),
        ({"covariates": {"x": [1, 2, 3]}}, "have 3 rows"),
        ({"covariates": lambda rng, size: {"x": rng.normal(size=3)}}, r"shape \(3,\)"),
        ({"covariates": lambda rng, size: {"x": np.full(size, nan)}}, "'x' is missing"),
        ({"covariates": lambda rng, size: rng.normal(size=size)}, "dict of arrays"),
        ({"covariates": lambda _, size: covariates(np.random.default_rng(), size)}, "Draw from"),
    ],
)
def test_a_bad_scenario_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        scenario(**NB | options).sample(seed=1)
