"""Tables as other software saves them give the right result, or an error that names the cause."""

import copy
import io
import pickle
from datetime import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxcount as jc
from jaxcount.design._single_precision import widen_to_decimals

SAMPLES = ["c1", "c2", "t1", "t2"]
Y = pd.DataFrame([[10, 12, 40, 44], [30, 28, 31, 29]], index=["g1", "g2"], columns=SAMPLES)
ORDERED = pd.DataFrame({"sample": SAMPLES, "arm": list("cctt")})
SHUFFLED = ORDERED.iloc[[2, 0, 3, 1]].reset_index(drop=True)
CLINIC_COUNTS = [0, 1, 2, 5, 9, 7, 2, 3, 4, 14, 12, 16]


def fit_poisson(formula, data):
    return jc.fit(formula, data, family="poisson")


def fit_genes(responses=Y, data=ORDERED, **options):
    return jc.fit_many(responses, "~ arm", data=data, **{"family": "poisson"} | options)


DECORATIONS = {
    "none": lambda name: name,
    "suffix": "{}.bam".format,
    "path": "/data/run_2/{}_sorted.bam".format,
    "upper case": str.upper,
    "separator": lambda name: f"{name[0]}-{name[1]}",
    "typo": lambda name: name.replace("t2", "tt"),
}


@pytest.mark.parametrize("decoration", DECORATIONS)
@pytest.mark.parametrize("arrange", [lambda data: data, lambda data: data.set_index("sample")])
def test_shuffled_sample_sheet_is_refused_and_ordered_one_is_not(decoration, arrange):
    responses = Y.rename(columns=DECORATIONS[decoration])
    with pytest.raises(ValueError, match="not the data's rows in the same order"):
        fit_genes(responses, arrange(SHUFFLED))
    slope = fit_genes(responses, arrange(ORDERED)).params.iloc[0, 1]
    assert slope == pytest.approx(np.log(84 / 22))


def test_sample_sheet_of_any_library_or_with_numeric_ids_is_checked():
    with pytest.raises(ValueError, match="column 'sample'"):
        fit_genes(data=pl.from_pandas(SHUFFLED.astype({"sample": "category"})))
    with pytest.raises(ValueError, match="column 'id'"):
        fit_genes(
            Y.set_axis(["101", "102", "103", "104"], axis=1),
            SHUFFLED.assign(id=[103, 101, 104, 102]),
        )


def test_unrelated_names_are_refused_but_unlabelled_rows_match_by_position():
    with pytest.raises(ValueError, match="'c1' is not in the data's index"):
        fit_genes(data=ORDERED[["arm"]].set_axis(list("wxyz")))
    assert len(fit_genes(data=ORDERED[["arm"]].assign(run=[2, 1, 4, 3]))) == 2
    assert len(fit_genes(Y.set_axis([1, 2, 3, 4], axis=1))) == 2
    assert len(fit_genes(Y.set_axis(range(4), axis=1), ORDERED.set_axis([0, 2, 3, 5]))) == 2


def test_option_for_each_response_must_have_their_order():
    exposure = pd.DataFrame([[1, 1, 1, 1], [1, 1, 4, 4]], index=["g2", "g1"], columns=SAMPLES)
    with pytest.raises(ValueError, match="index of exposure differs"):
        fit_genes(exposure=exposure)
    slopes = fit_genes(exposure=exposure.loc[Y.index]).params.iloc[:, 1]
    assert_allclose(slopes, np.log([84 / 88, 60 / 58]))
    with pytest.raises(ValueError, match="index of alpha differs"):
        fit_genes(Y.reset_index(drop=True), family="nb2", alpha=pd.Series([0.1, 2.0], [1, 0]))


def test_integer_that_is_both_label_and_position_is_refused():
    fits = fit_genes(Y.set_axis([1, 2]))
    with pytest.raises(ValueError, match=r"fits.loc\[1\] or fits.iloc\[1\]"):
        fits[1]
    for fit, label in ((fits.loc[1], 1), (fits.iloc[1], 2), (fits[2], 2), (fits[0], 1)):
        assert_array_equal(fit.params, fits.params.loc[label])
    assert len(list(fits)) == 2


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.floats(2**-30, 2**23, width=32), st.sampled_from([-1, 1]))
def test_float32_widens_to_its_shortest_decimal(value, sign):
    narrow = np.float32([sign * value])
    widened = widen_to_decimals(narrow)
    assert widened.astype(np.float32) == narrow
    assert len(repr(widened.item())) <= len(repr(float(str(narrow[0]))))


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float[pyarrow]", "float16"])
def test_narrow_floats_compare_as_they_were_typed(dtype):
    dose = pd.Series(np.float32([0.1, 0.1, 0.2, 0.2, 0.3, 0.3])).astype(dtype)
    data = pd.DataFrame({"dose": dose, "y": [2, 4, 3, 3, 11, 13]})
    for term in ("I(dose > 0.2)", "cut(dose, c(0, 0.2, 1))"):
        assert fit_poisson(f"y ~ {term}", data).params.iloc[1] == pytest.approx(np.log(4))
    assert fit_poisson("y ~ C(dose)", data).predict({"dose": [0.1]}).item() == pytest.approx(3)


def test_float32_total_is_aliased_with_its_parts():
    a = np.float32([1.1, 2.3, 0.7, 4.9, 3.3, 2.2, 5.1, 0.4])
    b = np.float32([0.3, 1.7, 2.9, 0.6, 4.1, 3.8, 1.2, 2.6])
    data = pd.DataFrame({"a": a, "b": b, "total": a + b, "y": [2, 5, 4, 6, 12, 7, 9, 3]})
    X = np.column_stack([np.ones(8, np.float32), a, b, a + b])
    by_formula = fit_poisson("y ~ a + b + total", data)
    for fit, new in ((by_formula, data), (jc.fit_arrays(data.y, X, family="poisson"), X)):
        assert_allclose(fit.params.iloc[1:], [0.293941, 0.290057, np.nan], atol=1e-6)
        assert_allclose(fit.predict(new), fit.fitted)
    assert by_formula.predict(data.assign(total=0)).isna().all()


def test_powers_of_float32_years_are_not_aliased():
    year = np.arange(1990, 2020, dtype=np.float32)
    fit = fit_poisson("y ~ year + I(year^2) + I(year^3)", {"year": year, "y": np.arange(30) % 7})
    assert not fit.aliased


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["", "", "drug", "drug", "placebo", "placebo"], "blank labels"),
        (["n/a", "n/a", "drug", "drug", "placebo", "placebo"], "missing values"),
        (["drug ", "drug", "drug", "drug", "placebo", "placebo"], "differ only by"),
        ([20, 30, 40, 50, 60, "89 or older"], "numbers as text"),
        ([*map(str, range(20, 31)), "unknown"], "numbers as text"),
    ],
)
@pytest.mark.parametrize("dtype", [object, "category"])
def test_labels_are_checked_whatever_dtype_holds_them(values, message, dtype):
    data = pd.DataFrame({"g": pd.Series(values * 2, dtype=dtype), "y": range(2 * len(values))})
    with pytest.raises(ValueError, match=f"'g' .*{message}"):
        fit_poisson("y ~ g", data)
    assert fit_poisson("y ~ C(g)", data).rank == len(set(values))


@pytest.mark.parametrize("values", [[1, 2, 3], ["1", "2", "3+"], ["AA", "Aa", "aa"]])
def test_declared_categories_are_a_factor(values):
    assert fit_poisson("y ~ g", {"g": pd.Categorical(values * 2), "y": range(6)}).rank == 3


def test_blank_category_is_not_a_group_or_a_cluster():
    data = {"g": pd.Categorical(["", "a", "b"] * 3), "y": range(9)}
    for formula, options in (("y ~ (1 | g)", {}), ("y ~ 1", {"cluster": "g"})):
        with pytest.raises(ValueError, match="blank labels"):
            jc.fit(formula, data, family="poisson", **options)


@pytest.mark.parametrize("dtype", [None, object])
def test_periods_are_dates(dtype):
    months = pd.Series(pd.period_range("2020-01", periods=6, freq="M"), dtype=dtype)
    data = pd.DataFrame({"month": months, "y": 2 ** np.arange(6)})
    with pytest.raises(TypeError, match=r"I\(month.astype\('int64'\)\)"):
        fit_poisson("y ~ month", data)
    slope = fit_poisson("y ~ I(month.astype('int64'))", data).params.iloc[1]
    assert slope == pytest.approx(np.log(2))


def test_labels_of_mixed_types_are_fitted_or_named():
    labels = np.repeat(np.array([1, 2, datetime(2020, 1, 2), "4a"], object), 3)
    data = pd.DataFrame({"plot": labels, "y": CLINIC_COUNTS})
    with pytest.raises(ValueError, match="'plot'"):
        fit_poisson("y ~ plot", data)
    assert_allclose(fit_poisson("y ~ C(plot)", data).fitted, np.repeat([1, 7, 3, 14], 3))
    assert len(fit_poisson("y ~ (1 | plot)", data).random_effects()) == 4


DAYS = pd.date_range("2020-01-01", periods=4)


@pytest.mark.parametrize(
    ("labels", "retyped"),
    [
        (["001", "002", "003", "004"], [1, 4]),
        ([1, 2, 3, 4], ["01", "04"]),
        (np.float32([0.1, 0.2, 0.3, 0.4]).astype(float), [0.1, 0.4]),
        (DAYS.tz_localize("Europe/Paris"), DAYS[[0, 3]]),
        (DAYS.strftime("%Y-%m-%d"), DAYS[[0, 3]]),
    ],
)
def test_group_typed_otherwise_is_not_a_new_group(labels, retyped):
    data = pd.DataFrame({"clinic": pd.Index(labels).repeat(3), "y": CLINIC_COUNTS})
    fit = fit_poisson("y ~ (1 | clinic)", data)
    assert_allclose(fit.predict(data.iloc[[0, -1]]), [1.447084, 13.541037], rtol=1e-5)  # glmmTMB
    with pytest.raises(ValueError, match="where the fit has"):
        fit.predict({"clinic": retyped})


@pytest.mark.parametrize(
    ("code", "evaluate"),
    [
        ("w * k %in% c(1, 2)", lambda w, k: w * np.isin(k, [1, 2])),
        ("w + k %in% c(1, 2)", lambda w, k: w + np.isin(k, [1, 2])),
        ("k %in% c(1, 2) * w", lambda w, k: w * np.isin(k, [1, 2])),
        ("(w * k) %in% c(1, 2)", lambda w, k: np.isin(w * k, [1, 2])),
        ("w * k^2 %in% c(1, 4)", lambda w, k: w * np.isin(k, [1, 2])),
        ("!k %in% c(1, 2)", lambda w, k: ~np.isin(k, [1, 2])),
    ],
)
def test_membership_binds_as_in_r(code, evaluate):
    w, k = np.array([1, 2, 3] * 4), np.repeat([1, 2, 3, 4], 3)
    fit = fit_poisson(f"y ~ I({code})", {"w": w, "k": k, "y": CLINIC_COUNTS})
    expected = sm.GLM(CLINIC_COUNTS, sm.add_constant(1.0 * evaluate(w, k)), sm.families.Poisson())
    assert_allclose(fit.params, expected.fit().params, atol=1e-7)


@pytest.mark.parametrize("has_missing_row", [False, True])
def test_pickle_holds_only_the_columns_that_the_model_uses(has_missing_row):
    data = jc.datasets.slugs().assign(name="Jane Doe", area=1.0, z=np.arange(80))
    data.loc[0, "area"] = np.nan if has_missing_row else 1
    fit = jc.fit("slugs ~ field", data, family="poisson", exposure="area")
    for result in (fit, jc.bootstrap(fit, 3, seed=1), jc.means(fit, "field")):
        assert b"Jane Doe" not in pickle.dumps(result)
    loaded, expected = pickle.loads(pickle.dumps(fit)), copy.deepcopy(fit).update("~ . + z")
    assert_allclose(loaded.update().params, fit.params)
    assert_allclose(loaded.update("~ . + z", data=data).params, expected.params)


def test_latex_escapes_the_users_text():
    data = {"y": [1, 2, 5, 7], "a_b": ["x", "x", "5% & $1", "5% & $1"]}
    table = jc.tabulate({"model_#1": fit_poisson("y ~ C(a_b, levels=['x', '5% & $1'])", data)})
    for latex in (table.to_latex(), table.iloc[:2].to_latex()):
        assert r"5\% \& \$1" in latex and r"a\_b" in latex and r"model\_\#1" in latex


def test_hints_name_the_cause():
    with pytest.raises(ValueError, match="Round estimated counts"):
        fit_genes(Y + 0.37)
    with pytest.raises(ValueError, match=r"Y.drop\(columns=\['Length'\]\)"):
        fit_genes(Y.assign(Length=[900, 2000]))
    table = pd.read_csv(io.StringIO("y,dose\ncount,mg\n1,0.5\n4,1.5\n3,2.5\n"))
    for data in (table, table.assign(y=[0, 1, 4, 3])):
        with pytest.raises((TypeError, ValueError), match=r"skiprows=\[1\]"):
            fit_poisson("y ~ dose", data)


@pytest.mark.parametrize("term", ["cc(day, df=4, lower_bound=0, upper_bound=365)", "cr(day, df=4)"])
def test_cubic_spline_has_full_rank_with_or_without_an_intercept(term):
    day = np.arange(1, 365, 7)
    data = {"day": day, "y": np.random.default_rng(1).poisson(5 + 3 * np.sin(day / 58))}
    fits = [fit_poisson(f"y ~ {intercept} + {term}", data) for intercept in (0, 1)]
    assert [fit.params.count() for fit in fits] == [len(fit.params) for fit in fits] == [4, 4]
    assert_allclose(fits[0].predict({"day": [3, 200]}), fits[1].predict({"day": [3, 200]}))


def test_shared_dispersions_do_not_depend_on_the_order_of_the_genes():
    rng = np.random.default_rng(1)
    counts = pd.DataFrame(
        rng.negative_binomial(3, 3 / (3 + rng.lognormal(2, 1, (300, 1))), (300, 6))
    )
    options = {"data": {"arm": [0, 0, 0, 1, 1, 1]}, "share_dispersion": True}
    alphas = [jc.fit_many(y, "~ arm", **options).alpha for y in (counts, counts.sample(frac=1))]
    assert_allclose(alphas[1].sort_index(), alphas[0], rtol=1e-5)


def test_age_classes_with_open_bounds_are_a_factor():
    data = pd.DataFrame({"age": ["<25", "25-29", "30-35", ">35"] * 2, "y": range(8)})
    assert fit_poisson("y ~ age", data).rank == 4
