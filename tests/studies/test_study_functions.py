"""Scenarios and methods from functions, against plain loops."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import jaxcount as jc
from jaxcount.studies import _attempt, _run

WALD = ["estimate", "se", "statistic", "p_value", "lower", "upper"]
from_function = jc.Method.from_function


def messy(rng):
    n = rng.integers(30, 48)
    x, site = rng.normal(size=n), rng.integers(rng.integers(6, 10), size=n)
    y = rng.poisson(np.exp(1 + 0.5 * x + 0.4 * rng.normal(size=n)))
    return {
        "y": np.where(rng.random(n) < 0.1, np.nan, y),
        "x": np.where(rng.random(n) < 0.1, np.nan, x),
        "g": pd.Categorical.from_codes(rng.integers(-1, 3, n), ["none", "low", "high"]),
        "w": rng.integers(4, size=n),
        "t": rng.uniform(1, 2, n),
        "site": [f"site {item}" for item in site],
    }


def arms(n=20, effect=0.0):
    def generate(rng):
        t = np.arange(n) % 2
        return {"t": t, "y": rng.poisson(np.exp(1 + effect * t + 0.6 * rng.normal(size=n)))}

    return jc.Scenario.from_function(generate, truth={"t": effect})


def means(batch):
    control, treated = batch["y"][:, ::2], batch["y"][:, 1::2]
    se = np.hypot(stats.sem(control, axis=1), stats.sem(treated, axis=1))
    return {"t": {"estimate": treated.mean(axis=1) - control.mean(axis=1), "se": se}}


def medians(data):
    control, treated = data.y[data.t == 0], data.y[data.t == 1]
    difference, p_value = (
        treated.median() - control.median(),
        stats.ttest_ind(control, treated).pvalue,
    )
    return {
        "t": {
            "estimate": difference,
            "lower": difference - 2,
            "upper": difference + 2,
            "p_value": p_value,
        }
    }


MESSY = jc.Scenario.from_function(messy, truth={"x": 0.5})
CUSTOM_METHODS = {"means": from_function(means, batched=True), "medians": from_function(medians)}


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g", {}),
        ("y ~ 1", {"family": "poisson", "weights": "w", "exposure": "t"}),
        ("y ~ x", {"family": "poisson", "cluster": "site"}),
        ("y ~ x", {"family": "poisson", "cov": "sandwich"}),
        ("y ~ scale(x) + I(t - t.mean())", {"family": "quasipoisson"}),
        ("y ~ x.fillna(0) + t.shift(1)", {"family": "poisson"}),
        ("log1p(y) ~ x", {"family": "gaussian"}),
    ],
)
def test_each_uneven_replicate_is_the_single_fit_of_its_data(formula, options, monkeypatch):
    monkeypatch.delattr(_attempt.Attempt, "_stop_if_all_failed")  # so that it must be one batch
    result = jc.study(MESSY, methods=jc.Method(formula, **options), replicates=4, seed=1)
    assert len({len(result.sample(i)) for i in range(4)}) > 1
    for i, rows in result.estimates().groupby("replicate"):
        alone = jc.fit(formula, result.sample(i), **options)
        assert list(zip(rows.part, rows.term)) == list(alone.labels)
        assert_allclose(rows[WALD], alone.table()[WALD], rtol=1e-4, atol=1e-6)


def test_a_likelihood_ratio_uses_the_rows_that_both_models_have():
    options = {"family": "poisson"}
    method = jc.Method("y ~ x", null=jc.Method("y ~ 1", **options), **options)
    result = jc.study(MESSY, methods=method, replicates=3, seed=2)
    for i, actual in enumerate(result.estimates().query("part == 'test'").statistic):
        data = result.sample(i).dropna(subset="x")
        large, small = (jc.fit(item, data, **options).loglik for item in ("y ~ x", "y ~ 1"))
        assert actual == pytest.approx(2 * (large - small))


def test_a_batch_holds_each_replicate_with_nan_as_padding():
    def look(batch):
        seen.append((batch["w"], batch["site"], batch.present))
        batch["y"][:] = 0
        fits = batch.fit("y ~ x", family="poisson", offset=np.log(batch["t"]))
        return {"x": {"estimate": fits.params["mean", "x"]}}

    seen, built_in = [], jc.Method("y ~ x", family="poisson", exposure="t")
    methods = {"own": from_function(look, batched=True), "built in": built_in}
    result = jc.study(MESSY, methods=methods, replicates=5, seed=3)
    [(w, site, present)] = seen
    for i in range(5):
        assert_array_equal(w[i, present[i]], result.sample(i).w)
        assert_array_equal(site[i, present[i]], result.sample(i).site)
    assert np.isnan(w[~present]).all() and pd.isna(site[~present]).all()
    custom, expected = result.estimates().query("term == 'x'").estimate.to_numpy().reshape(2, 5)
    assert_allclose(custom, expected)
    assert result.performance().query("term == 'x'").truth_from.tolist() == ["declared"] * 2


def test_a_target_may_be_a_prediction():
    new = {"x": [1.0], "g": ["high"], "t": [2.0]}
    options = {"formula": "y ~ I(x^2) + g", "family": "poisson", "exposure": "t"}

    def predict(batch):
        with pytest.raises(ValueError, match="learns from each replicate"):
            batch.fit("y ~ scale(x)", family="poisson").predict(new)
        return {"mean": {"estimate": np.ravel(batch.fit(**options).predict(new))}}

    result = jc.study(MESSY, methods=from_function(predict, batched=True), replicates=3, seed=5)
    expected = [jc.fit(data=result.sample(i), **options).predict(new).item() for i in range(3)]
    assert_allclose(result.estimates().estimate, expected, rtol=1e-6)


def test_a_target_may_be_an_effect_on_fixed_covariates():
    def effect(batch):
        actual = jc.effects(batch.fit("y ~ t", family="poisson"), "t")
        return {"t": {"estimate": actual.estimate}}

    methods = {"effect": from_function(effect, batched=True), "means": CUSTOM_METHODS["means"]}
    actual = jc.study(arms(), methods=methods, replicates=3, seed=5).estimates().estimate
    assert_allclose(actual[:3], actual[3:], atol=1e-6)


@settings(deadline=None, max_examples=3, derandomize=True)
@given(size=st.integers(1, 4), seed=st.integers(0, 2**70))
def test_chunks_and_executors_change_nothing(size, seed):
    def sometimes(data):
        noise = np.random.default_rng(data.attrs["seed"]).normal()
        return {"x" if len(data) % 2 else ("other", "z"): {"estimate": noise}}

    methods = {
        "sometimes": from_function(sometimes),
        "gof": jc.Method("y ~ g", family="poisson", gof="pearson", draws=9),
    }
    options = {"methods": methods, "replicates": 5, "seed": seed}
    full_result = jc.study(MESSY, **options)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(2) as pool:
        patch.setattr(_run, "_choose_chunk_size", lambda *_: size)
        chunked = jc.study(MESSY, **options, executor=pool)
    assert_frame_equal(chunked.estimates(), full_result.estimates(), rtol=1e-5, atol=1e-7)


def test_a_generator_may_refill_one_table():
    def refill(rng):
        table["y"][:] = rng.normal(size=3)
        return table

    table, method = {"y": np.zeros(3)}, from_function(lambda data: {"y": {"estimate": data.y[0]}})
    result = jc.study(jc.Scenario.from_function(refill), methods=method, replicates=200, seed=1)
    assert result.estimates().estimate.nunique() == 200


def test_a_function_may_return_a_fits_table_on_a_scenario_with_a_formula():
    scenario = jc.Scenario("y ~ 1", n=20, family="poisson", mean={"Intercept": 1})
    custom = from_function(lambda data: jc.fit("y ~ 1", data, family="poisson").table())
    actual, expected = (
        jc.study(scenario, methods=method, replicates=3, seed=1).performance()
        for method in (custom, scenario.method)
    )
    assert_frame_equal(actual.drop(columns="truth_from"), expected.drop(columns="truth_from"))


@pytest.mark.parametrize("batched", [False, True])
def test_a_function_that_raises_gives_a_counted_failure(batched, tmp_path):
    def fussy(data):
        if (np.asarray(data["y"])[..., 0] == 0).any():
            raise ZeroDivisionError("no count")
        return {"t": {"p_value": np.zeros(len(data)) if batched else 0}}

    options = {"methods": from_function(fussy, batched=batched), "replicates": 60, "seed": 1}
    with pytest.warns(jc.ConvergenceWarning, match="ZeroDivisionError: no count"):
        result = jc.study(arms(), checkpoint=tmp_path, **options)
    bad = [i for i in range(60) if result.sample(i).y[0] == 0]
    assert jc.Study.open(tmp_path).errors().replicate.tolist() == bad
    [row] = result.performance().itertuples()
    assert (row.failed, row.rejection) == (len(bad), pytest.approx(1 - len(bad) / 60))
    with pytest.raises(ZeroDivisionError, match="no count"):
        result.replay(bad[0])
    assert result.replay(min({*range(60)} - {*bad})).p_value.tolist() == [0]


@pytest.mark.parametrize("batched", [False, True])
def test_a_function_that_always_raises_stops_the_study(batched):
    def broken(data):
        calls.append(None)
        return data["missing"]

    calls = []
    with pytest.raises((KeyError, ValueError), match="each of the first 32 replicates"):
        jc.study(arms(), methods=from_function(broken, batched=batched), replicates=64)
    assert len(calls) == 33


def test_a_replicate_without_rows_fails_alone():
    def generate(rng):
        return {"y": rng.poisson(9, rng.choice([0, 5, 6]))}

    scenario, method = jc.Scenario.from_function(generate), jc.Method("y ~ 1", family="poisson")
    with pytest.warns(jc.ConvergenceWarning, match="[Nn]o rows"):
        result = jc.study(scenario, methods=method, replicates=9, seed=1)
    expected = [np.log(result.sample(i).y.mean()) for i in range(9)]
    assert_allclose(result.estimates().estimate, expected, rtol=1e-6)


def test_paired_comparisons_follow_morris_white_and_crowther():
    result = jc.study(arms(effect=0.3), methods=CUSTOM_METHODS, replicates=50, seed=4)
    a, b = (rows.reset_index() for _, rows in result.estimates().groupby("method"))
    table = result.performance(truth={"t": 1.0}, versus="medians").set_index("method")
    row, ratio = table.loc["means"], b.estimate.var() / a.estimate.var()
    item = {
        "bias": lambda rows: rows.estimate,
        "mse": lambda rows: (rows.estimate - 1) ** 2,
        "coverage": lambda rows: 1.0 * ((rows.lower <= 1) & (rows.upper >= 1)),
        "width": lambda rows: rows.upper - rows.lower,
        "rejection": lambda rows: 1.0 * (rows.p_value <= 0.05),
    }
    for name, of in item.items():
        actual = row[f"{name}_difference"], row[f"{name}_difference_mcse"]
        assert actual == pytest.approx(((of(a) - of(b)).mean(), stats.sem(of(a) - of(b))))
    error = 200 * ratio * np.sqrt((1 - a.estimate.corr(b.estimate) ** 2) / 49)
    actual = row.relative_precision, row.relative_precision_mcse
    assert actual == pytest.approx((100 * (ratio - 1), error))
    assert table.loc["medians", ["width", "bias_difference"]].tolist() == [4, 0]
    assert (row.truth, row.truth_from) == (1, "given")


def test_the_error_of_the_median_is_that_of_theory():
    normal = jc.Scenario.from_function(lambda rng: {"y": rng.normal(size=1)}, truth={"y": 0})
    method = from_function(lambda batch: {"y": {"estimate": batch["y"][:, 0]}}, batched=True)
    [row] = jc.study(normal, methods=method, replicates=5000, seed=1).performance().itertuples()
    assert row.median_bias_mcse == pytest.approx(np.sqrt(np.pi / 2 / 5000), rel=0.25)
    assert np.isnan([row.coverage, row.rejection, row.model_se]).all()


def test_truths_may_follow_the_grid():
    result = jc.study(
        arms, grid={"effect": [0, 1]}, methods=CUSTOM_METHODS["means"], replicates=2, seed=1
    )
    assert result.performance(truth=lambda effect: {"t": 2 * effect}).truth.tolist() == [0, 2]
    with pytest.raises(ValueError, match="Did you mean 't'"):
        result.performance(truth={"T": 0})
    with pytest.raises(ValueError, match="Unknown method"):
        result.performance(versus="other")


def test_power_and_sample_size_of_a_z_test():
    def shifted(n, shift=0.3):
        return jc.Scenario.from_function(lambda rng: {"y": rng.normal(shift, size=n)})

    def z_test(batch):
        y = batch["y"]
        return {"y": {"estimate": y.mean(axis=1), "se": np.full(len(y), y.shape[1] ** -0.5)}}

    options = {"method": from_function(z_test, batched=True), "replicates": 1500, "seed": 1}
    [row] = jc.power(shifted(50), alternative="greater", **options).itertuples()
    assert (row.n, row.power) == (
        50,
        pytest.approx(stats.norm.cdf(0.3 * 50**0.5 - 1.645), abs=0.04),
    )
    actual = jc.sample_size(shifted, "y", null=lambda n: shifted(n, 0), **options)
    assert actual.n == pytest.approx((2.8016 / 0.3) ** 2, rel=0.1)
    assert actual.type_i_error == pytest.approx(0.05, abs=0.02)
    with pytest.raises(ValueError, match="Did you mean 'y'"):
        jc.power(shifted(50), "Y", **options)


@pytest.mark.parametrize(
    ("returned", "batched", "message"),
    [
        (0.5, False, "a dict for each target"),
        ({"t": 0.5}, False, "a dict for each target"),
        ({"t": {"pvalue": 0.5}}, False, "Did you mean 'p_value'"),
        ({"t": {"p_value": 2}}, False, "between 0 and 1"),
        ({"t": {"se": [1, 2]}}, False, "one number"),
        ({"t": {"se": 1}}, True, "a value for each replicate"),
        ({3: {"se": 1}}, False, "must be text"),
    ],
)
def test_a_bad_return_stops_the_study(returned, batched, message):
    with pytest.raises(TypeError, match=message):
        jc.study(arms(), methods=from_function(lambda _: returned, batched=batched), replicates=3)


@pytest.mark.parametrize(
    ("generate", "options", "message"),
    [
        (lambda _: messy(np.random.default_rng()), {}, "Draw from its argument"),
        (lambda rng: rng.normal(size=3), {}, "dict of arrays"),
        (lambda rng: {"y": np.ones(3), "x": np.ones(4)}, {}, "one length"),
        (lambda rng: {str(rng.integers(9)): [1]}, {}, "same columns"),
        (messy, {"methods": None}, "no true model"),
        (messy, {"methods": jc.Method("count ~ x")}, "column 'count'"),
        (messy, {"grid": {"n": [5]}}, "Give a function of"),
    ],
)
def test_a_bad_scenario_is_refused(generate, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jc.study(jc.Scenario.from_function(generate), **{"methods": CUSTOM_METHODS} | options)
