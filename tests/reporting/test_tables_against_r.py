"""Tests of terms against car, and marginal means against emmeans."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import jaxcount as jc
from jaxcount.reporting._adjust import adjust_comparisons

R_DIRECTORY = Path(__file__).parents[1] / "r"
DATA = pd.read_csv(R_DIRECTORY / "reporting_data.csv")
R = json.loads((R_DIRECTORY / "reporting_results.json").read_text())
RIGHT_SIDE = "~ a * b + c + x + flag"
UNCORRECTED = {"small_sample": False}
MODELS = {
    "poisson": ("y", {"family": "poisson", "exposure": "time"}),
    "quasipoisson": ("y", {"family": "quasipoisson"}),
    "binomial": ("s", {"family": "binomial", "trials": "trials"}),
    "gamma": ("size", {"family": "gamma", "link": "log"}),
    "gaussian": ("size", {"family": "gaussian"}),
    "robust": ("y", {"family": "poisson", "cov": "sandwich", **UNCORRECTED}),
    "zi_nb2": ("z", {"family": "zi_nb2", "zero": "~ b", **UNCORRECTED}),
}
COMPARED = ["estimate", "se", "lower", "upper", "p_value"]


@cache
def fitted(name):
    left, options = MODELS[name]
    return jc.fit(f"{left} {RIGHT_SIDE}", DATA, **options)


def tolerance(name):
    """glmmTMB stops its search sooner than glm does."""
    return 2e-3 if name in ("zi_nb2", "mixed") else 1e-5


@pytest.mark.parametrize("name", MODELS)
def test_anova_is_cars(name):
    actual = jc.anova(fitted(name), test="wald" if name == "zi_nb2" else None).loc["mean"]
    assert actual.df.to_dict() == {"a": 2, "b": 1, "c": 2, "x": 1, "flag": 1, "a:b": 2}
    for column in ("statistic", "p_value"):
        assert_allclose(actual[column], R[name][column], tolerance(name))


# R's errors for a gamma are from Pearson's dispersion and the expected information.
@pytest.mark.parametrize("name", [name for name in MODELS if name != "gamma"])
def test_means_and_their_contrasts_are_emmeans(name):
    actual = jc.means(fitted(name), "a", by="b", part="mean" if name == "zi_nb2" else None)
    assert_allclose(actual.table()[COMPARED[:4]], R[name]["means"], tolerance(name))
    # R finds the studentized range's quantiles to four digits, and its tail to an absolute error.
    pairs = actual.contrasts()[COMPARED]
    assert_allclose(pairs, R[name]["pairwise"], max(tolerance(name), 1e-4), atol=1e-10)
    # It finds Dunnett's quantile to 5e-4.
    against = actual.contrasts("reference")[COMPARED]
    assert_allclose(against, R[name]["reference"], max(tolerance(name), 1e-3), atol=1e-10)


@pytest.mark.parametrize("adjust", ["sidak", "bonferroni", "holm", "fdr", "none"])
def test_adjustments_are_emmeans(adjust):
    actual = jc.means(fitted("quasipoisson"), ["a", "c"], at={"x": 1, "b": "v"})
    table = actual.contrasts("reference", adjust=adjust)
    assert table.index[0] == "p l / p k"
    assert_allclose(table[COMPARED], R["quasipoisson"][adjust], 1e-5)


def test_dunnetts_adjustment_at_the_mean_correlation_errs_on_the_safe_side():
    """Eight contrasts with very unequal correlations, against the multivariate t."""
    means = jc.means(fitted("quasipoisson"), ["a", "c"], at={"x": 1, "b": "v"})
    table, expected = means.contrasts("reference")[COMPARED], np.array(R["quasipoisson"]["dunnett"])
    assert_allclose(table.iloc[:, :4], expected[:, :4], 0.03)
    assert (table.p_value > expected[:, 4] - 1e-3).all()


def test_the_mean_of_a_zero_inflated_model_includes_its_zeros():
    fit, row = fitted("zi_nb2"), {"b": "v", "c": "k", "x": 0.5, "flag": 1}
    assert_allclose(jc.means(fit, "b", part="zero").table(), R["zi_nb2"]["zero"], 2e-3)
    actual, expected = (
        jc.means(fit, "a", at=row),
        fit.interval(pd.DataFrame({"a": [*"pqr"], **row})),
    )
    assert_allclose(actual.table(), expected)
    assert_allclose(actual.contrasts(), jc.means(fit, "a", at=row, part="mean").contrasts())


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(3, 30), st.floats(0.1, 6), st.sampled_from([1, 2.5, 10, 300, np.inf]))
def test_tukeys_adjustment_is_the_studentized_range(count, t, df):
    pairs = np.ones(count * (count - 1) // 2)
    actual = adjust_comparisons(t * pairs, pairs, df * pairs, 0.9, "tukey")
    expected = stats.studentized_range.sf(
        np.sqrt(2) * np.array([t, actual["upper"][0] - t]), count, df
    )
    assert_allclose([actual["p_value"][0], 0.1], expected, rtol=1e-5, atol=1e-10)


@pytest.mark.parametrize(
    "options",
    [{"family": "quasipoisson"}, {"cluster": "site"}, {"zero": "~ b", "family": "zi_poisson"}],
)
def test_a_batch_has_its_members_tables(options):
    fits = jc.fit_many(DATA[["y", "z"]].T, "~ a * b + x", data=DATA, exposure=DATA.time, **options)
    for report in (
        lambda fit: jc.anova(fit).select_dtypes("number"),
        lambda fit: jc.means(fit, "a", at={"exposure": 1}).table(),
        lambda fit: jc.means(fit, "a", by="b").contrasts(),
        lambda fit: jc.effects(fit, "x", by="b", at={"a": ["p", "q"]}),
    ):
        assert_allclose(report(fits).loc["z"], report(fits["z"]), 1e-5)
    assert_allclose(jc.tabulate({"m": fits}).loc["z"] == jc.tabulate({"m": fits["z"]}), True)


def test_a_mixed_models_tables_are_those_of_glmmtmb():
    fit = jc.fit(f"y {RIGHT_SIDE} + (1 | site)", DATA, family="poisson", **UNCORRECTED)
    expected, close = R["mixed"], tolerance("mixed")
    assert_allclose(jc.anova(fit, test="wald").statistic, expected["statistic"], close)
    assert_allclose(jc.anova(fit).statistic.iloc[2:], expected["lr"], close)
    actual = jc.means(fit, "a", by="b")
    assert_allclose(actual.table(), expected["means"], close)
    assert_allclose(actual.contrasts()[COMPARED], expected["pairwise"], close, atol=1e-5)
    assert fit.update("~ . - c").formula.endswith("(1 | site) - c")


@pytest.mark.parametrize("resample", ["parametric", "cases"])
def test_a_refits_tables_are_those_of_its_own_data(resample):
    refits = jc.bootstrap(jc.fit("y ~ a + x", DATA, family="poisson"), 3, resample=resample, seed=1)
    assert_allclose(jc.anova(refits).statistic.loc[2], jc.anova(refits[2]).statistic, 1e-5)
    assert_allclose(
        jc.effects(refits, "x", by="b").loc[2], jc.effects(refits[2], "x", by="b"), 1e-5
    )
    batch, one = (jc.means(item, "a", at={"x": 1}).table() for item in (refits, refits[2]))
    assert_allclose(batch.loc[2], one, 1e-5)


def test_a_table_has_one_kind_of_reference():
    assert jc.anova(jc.fit("y ~ a * b + x", DATA)).df_resid.notna().all()


def test_anova_tests_every_part_as_lrtest_does():
    fit = jc.fit("z ~ a", DATA, family="zi_nb2", zero="~ b", dispersion="~ x")
    smaller = [fit.update("~ 1"), fit.update(dispersion=None), fit.update(zero=None)]
    actual = jc.anova(fit)
    assert list(actual.index) == [("mean", "a"), ("dispersion", "x"), ("zero", "b")]
    assert_allclose(actual.p_value, [jc.lrtest(item, fit).p_value for item in smaller], 1e-5)


def test_anova_simulates_as_lrtest_does():
    fit = jc.fit("y ~ c", DATA, family="poisson")
    expected = jc.lrtest(fit.update("~ 1"), fit, draws=49, seed=1)
    assert jc.anova(fit, draws=49, seed=1).p_value.item() == expected.p_value


def test_an_aliased_term_has_no_test_and_leaves_the_means():
    fit = jc.fit("y ~ a + x + I(2 * x)", DATA, family="poisson")
    actual = jc.anova(fit).loc["mean"]
    assert actual.df.tolist() == [2, 0, 0] and actual.p_value.isna().tolist() == [False, True, True]
    assert_allclose(jc.means(fit, "a").table(), jc.means(fit.update("~ a + x"), "a").table())


def test_an_empty_cell_hides_only_the_means_that_need_it():
    fit = jc.fit("y ~ a * b", DATA.query("a != 'r' or b != 'v'"), family="poisson")
    actual = jc.means(fit, "a")
    assert actual.table().se.isna().tolist() == [False, False, True]
    assert actual.contrasts().p_value.isna().tolist() == [False, True, True]


@pytest.mark.filterwarnings("ignore::jaxcount.SeparationWarning")
def test_a_contrast_keeps_its_error_beside_an_infinite_coefficient():
    fit = jc.fit("y ~ a + c", DATA.assign(y=DATA.y * (DATA.c != "k")), family="poisson")
    rest = fit.update(data=DATA[DATA.c != "k"])
    assert (jc.means(fit, "a").table().estimate == 0).all()
    assert_allclose(jc.means(fit, "a").contrasts(), jc.means(rest, "a").contrasts(), 1e-5)
    assert_allclose(jc.means(fit, "c").table()[1:], jc.means(rest, "c").table(), 1e-5)


def test_many_factors_need_no_full_grid():
    codes = np.random.default_rng(1).integers(2, size=(150, 40))
    data = pd.DataFrame(codes).add_prefix("f")
    fit = jc.fit("y ~ .", data.assign(y=DATA.y), family="poisson")
    expected = fit.predict(pd.DataFrame(0.5, [0, 1], data.columns).assign(f0=[0, 1]))
    assert_allclose(jc.means(fit, "f0").table().estimate, expected)


def test_effects_within_groups_and_at_values():
    fit = fitted("poisson")
    moved = DATA.assign(x=1)
    gaps = fit.predict(moved.assign(b="v")) - fit.predict(moved.assign(b="u"))
    assert_allclose(jc.effects(fit, "b", by="a", at={"x": 1}).estimate, gaps.groupby(DATA.a).mean())
    slopes = [fit.params["x"] * fit.predict(DATA.assign(x=x)).mean() for x in (0, 5)]
    assert_allclose(jc.effects(fit, "x", at={"x": [0, 5]}).estimate, slopes, 1e-6)
    ratios = jc.effects(fit, "b", at={"a": ["p", "q", "r"]}, kind="ratio")
    assert_allclose(ratios, jc.means(fit, "b", by="a").contrasts("reference"), 1e-6)


@pytest.mark.parametrize("term", ["C(a, Treatment('q'))", "relevel(a, 'q')"])
def test_comparisons_follow_the_fits_reference(term):
    fit = jc.fit(f"y ~ {term}", DATA, family="poisson")
    assert list(jc.effects(fit, "a").index) == ["a: p - q", "a: r - q"]
    assert list(jc.means(fit, "a").contrasts("reference").index) == ["p / q", "r / q"]


def test_ratios_stand_beside_standard_deviations_and_correlations():
    fit = jc.fit("y ~ x + (1 + flag | site)", DATA, family="poisson")
    actual = jc.tabulate({"m": fit}, exponentiate=True, cell="{estimate:.6f}")["m"]["random"]
    expected = fit.variance_components()
    assert [name.partition("(")[0] for name in actual.index] == ["sd", "sd", "cor"]
    assert_allclose(actual.astype(float), expected.sd.fillna(expected.correlation), atol=1e-6)


def test_cells_have_plain_numbers():
    fits = {str(y): jc.fit("y ~ 1", {"y": [y, y]}, **UNCORRECTED) for y in (2, 400, 20_000)}
    table = jc.tabulate(fits, exponentiate=True, cell="{estimate} ({se})")
    assert table.iloc[0].tolist() == ["2.00 (1.00)", "400 (14.1)", "20000 (100)"]
    assert table.iloc[1].tolist() == ["0.00 (n/a)"] * 3


def test_models_side_by_side():
    small = jc.fit("y ~ 1", DATA, family="quasipoisson")
    table = jc.tabulate(
        {"a": small, "b": fitted("zi_nb2")}, exponentiate=True, cell="{estimate:.2f}"
    )
    assert table["a"][table["a"] != ""].tolist() == [f"{DATA.y.mean():.2f}", "150"]
    assert table.loc[("fit", "aic"), "b"] == f"{fitted('zi_nb2').aic:.2f}"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: jc.means(fit, "A"), "Did you mean 'a'"),
        (lambda fit: jc.means(fit, "a", at={"b": "w"}), "level of 'b'"),
        (lambda fit: jc.means(fit, "x").contrasts(), "two or more"),
        (lambda fit: jc.means(fit, "a").contrasts(adjust="dunnett"), "reference"),
        (lambda fit: jc.effects(fit, "a", at={"x": []}), "one or more"),
        (lambda fit: jc.anova(fit, draws=99), "no likelihood"),
        (lambda fit: jc.anova(fit.update("~ 1")), "no terms"),
        (lambda fit: jc.tabulate({"a": fit}, cell="{p}"), "p_value"),
    ],
)
def test_refusals_name_the_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call(fitted("quasipoisson"))
