"""Formulas and columns that could silently give another model."""

import re
import subprocess
import sys
import tracemalloc
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import jaxcount as jc
from jaxcount.design import from_arrays, from_formulas, from_replicates

NAN = np.nan
DATA = pd.DataFrame(
    {
        "y": [1, 2, 4, 8, 16, 32],
        "x": [3.0, 1, 4, 9, 5, 7],
        "m": [2, NAN, 6, NAN, 1, 3],
        "b": [False, True] * 3,
        "g": list("aabbcc"),
        "date": pd.date_range("2020-02-27", periods=6),
    }
)
TABLES = {
    "dict": dict,
    "objects": lambda columns: pd.DataFrame(columns, dtype=object),
    "polars": pl.DataFrame,
    "pyarrow": pa.table,
    "arrow dtypes": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars in a dict": lambda columns: pl.DataFrame(columns).to_dict(),
    "pyarrow in a dict": lambda columns: {
        name: pa.array(column) for name, column in columns.items()
    },
}
every_table = pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)


def build(formula, data=DATA, **options):
    return from_formulas({"mean": formula}, data, **options)


def design(formula, data=DATA):
    return build(formula, data).designs["mean"]


def test_a_logical_without_an_intercept_has_two_means():
    fit = jc.fit(
        "y ~ 0 + b", {"y": [4, 6, 9, 11], "b": [False, False, True, True]}, family="poisson"
    )
    assert_allclose(fit.predict(), [5, 5, 10, 10])
    assert_allclose(fit.predict({"b": [1, 0]}), [10, 5])


@pytest.mark.parametrize(
    ("right_side", "terms"),
    [
        ("x * b", ("Intercept", "x", "b", "x:b")),
        ("0 + b", ("b[False]", "b[True]")),
        ("x:I(x > 4)", ("Intercept", "x:I(x > 4)[False]", "x:I(x > 4)[True]")),
        ("C(b)", ("Intercept", "C(b)[T.True]")),
        ("x %in% g", ("Intercept", "x:g[a]", "x:g[b]", "x:g[c]")),
        ("I((x > 3) & (x < 6))", ("Intercept", "I((x > 3) & (x < 6))")),
        (
            "0 + cut(y, seq(0, 32, 16))",
            tuple(f"cut(y, seq(0, 32, 16))[{i}]" for i in ("(0,16]", "(16,32]")),
        ),
        (
            "factor(b, c(1, 0), c('on', 'off'))",
            ("Intercept", "factor(b, c(1, 0), c('on', 'off'))[T.off]"),
        ),
        ("cut(x, 2)", ("Intercept", "cut(x, 2)[T.(5,9.01]]")),
        ("relevel(factor(y % 2), ref='1')", ("Intercept", "relevel(factor(y % 2), ref='1')[T.0]")),
    ],
)
def test_names_of_coefficients(right_side, terms):
    assert design(f"y ~ {right_side}").terms == terms


def test_a_logical_response_of_a_study_is_0_or_1():
    values = np.array([[0.0, 2, 3], [1, 0, 0]])
    batch = from_replicates({"mean": "I(y > 0) ~ 1"}, {"y": values}, (2, 3), has_response=True)
    assert_array_equal(batch.response, values > 0)


def test_natural_spline_is_rs():
    # predict(splines::ns(c(3, 1, 4, 9, 5, 7), df = 3), c(3, 11))
    expected = [
        [-0.1176310875, 0.5147693989, -0.3167811686],
        [-0.8875968992, 0.507751938, 1.3798449612],
    ]
    new = build("y ~ ns(x, df=3)").encode_new_rows({"x": [3, 11]})
    assert_allclose(new.designs["mean"].matrix[:, 1:], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("formula", "spelling"),
    [
        ("cbind(y, x - y) ~ g", "write 'y ~ g' with trials='x'"),
        ("cbind(y, x) ~ g", "trials=data['y'] + data['x']"),
        ("y ~ I(x %% 2)", "(a % b)"),
        ("y ~ cut(x, 0:9)", "c(1, 2, 3)"),
        ("y ~ x.rolling(3).mean()", "I(x.rolling(3).mean())"),
        ("y ~ offset(log(T))", "no column 'T'"),
        ("y ~ 1/x", "I(1 / x)"),
        ("y ~ m * (x - 1)", "outside any brackets"),
        ("y ~ splines::ns(x, 3)", "Leave out the package"),
        ("y ~ max(x, 4)", "pmax(a, b)"),
        ("y ~ poly(x, m)", "poly(x, 2) * poly(z, 2)"),
        ("y ~ I(x == '3')", "Drop the quotes"),
        ("y ~ x:y + x:g", "Add '+ x'"),
        ("y ~ relevel(g, ref='A')", "Did you mean 'a'"),
        ("y ~ I(log(x - 2) > 0)", "has no value in row 1"),
        ("y ~ log(x.shift(1) - 2)", "not finite in row 2"),
        ("y ~ as.numeric(date)", "I((date - date.min()).dt.days)"),
    ],
)
def test_refusal_gives_the_spelling_that_works(formula, spelling):
    with pytest.raises(ValueError, match=re.escape(spelling)):
        build(formula)


@pytest.mark.parametrize("dtype", [object, "str", "category"])
def test_a_yes_or_no_response_is_told_how_to_count(dtype):
    data = DATA.assign(**{"was ill": pd.Series(["yes", "no"] * 3, dtype=dtype)})
    with pytest.raises(TypeError, match=re.escape("I(`was ill` == 'yes') ~")):
        build("`was ill` ~ x", data)
    assert_array_equal(build("I(`was ill` == 'yes') ~ x", data).response, [1, 0] * 3)
    with pytest.raises(TypeError, match="y == 'yes'"):
        from_arrays(data["was ill"], {"mean": None})


@every_table
@pytest.mark.parametrize("gaps", [0, 1])
def test_long_labels_stay_distinct(table, gaps):
    labels = [10**17 + i for i in range(4)]
    data = table({"y": [1] * (4 + gaps), "v": labels + [None] * gaps})
    dataset = build("y ~ C(v) + log(v) + I(v == 100000000000000001)", data, cluster="v")
    assert dataset.designs["mean"].terms[1:4] == tuple(f"C(v)[T.{item}]" for item in labels[1:])
    assert_allclose(dataset.designs["mean"].matrix[1], [1, 1, 0, 0, 17 * np.log(10), 1])
    assert_array_equal(
        dataset.encode_new_rows({"v": labels[3:]}).designs["mean"].matrix[0, :4], [1, 0, 0, 1]
    )
    assert (dataset.cluster.tolist(), dataset.levels("v")) == ([0, 1, 2, 3], labels)
    assert design("y ~ v", data).terms == ("Intercept", "v")


def test_labels_that_floats_have_already_rounded_are_refused():
    with pytest.raises(ValueError, match="Int64"):
        build("y ~ C(v)", {"y": [1, 2], "v": [123456789012345678.0, 123456789012345679.0]})


def test_numbered_columns_are_all_used():
    actual = design("y ~ . + `1`:g", DATA[["y", "g"]].join(pd.DataFrame(np.eye(6)[:, :3])))
    assert actual.terms[3:6] == ("0", "1", "2")
    assert_array_equal(actual.matrix[:, 3:6], np.eye(6)[:, :3])


@every_table
def test_dates_and_times_are_the_same_in_every_table(table):
    hours = [datetime(2020, 1, 1, hour, tzinfo=ZoneInfo("Asia/Tokyo")) for hour in (3, 9, 20)]
    data = table({"y": [1, 2, 3], "day": [date(2020, 1, day) for day in (5, 1, 9)], "at": hours})
    with pytest.raises(TypeError, match=re.escape("I((day - day.min()).dt.days)")):
        build("y ~ day", data)
    actual = design("y ~ 0 + I((day - day.min()).dt.days) + I(at.dt.hour)", data)
    assert_array_equal(actual.matrix, [[4, 3], [0, 9], [8, 20]])


def test_polars_types():
    dose = pl.Series(["low", "high", "mid"], dtype=pl.Enum(["low", "mid", "high"]))
    wide = pl.Series([1, 2, 10**30], dtype=pl.Int128)
    columns = {"y": [1, 2, 3], "dose": dose, "wide": wide, "nested": pl.Series([[1], [2, 3], []])}
    for data in (columns, pl.DataFrame(columns)):
        assert design("y ~ dose", data).terms[1:] == ("dose[T.mid]", "dose[T.high]")
        assert_allclose(design("y ~ wide", data).matrix[:, 1], [1, 2, 1e30])


def test_a_study_keeps_the_order_of_an_enum():
    def covariates(rng, size):
        return {
            "dose": pl.Series(rng.choice(["low", "high"], size), dtype=pl.Enum(["low", "high"]))
        }

    with pytest.raises(ValueError, match=re.escape("Did you mean 'dose[T.high]'")):
        jc.Scenario(
            "y ~ dose", mean={"dose[T.low]": 1}, covariates=covariates, n=30, family="poisson"
        )


@every_table
def test_decimals_are_numbers_to_every_function(table):
    dataset = build("y ~ x", table({"y": [1, 2, 3], "x": [Decimal(i) / 4 for i in range(3)]}))
    assert dataset.levels("x") == []
    assert_array_equal(dataset.column("x", "x"), [0, 0.25, 0.5], strict=True)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (["(2)", "(1)", "1", "2"], "numbers as text"),
        (["<1", ">5", "<1", "3"], "numbers as text"),
        (["≤ 0.5", "2*", "$(3.00)", "4-"], "numbers as text"),
        (["1", "n/a", "?", "-"], "numbers as text"),
        (["2020-01-05", "2020-01-06", "2020-02-01", "2020-02-01"], "dates as text"),
        (["5/1/20", "6/1/20", "1 Feb 2020", "Feb 2, 2020"], "dates as text"),
        ([f"{mass / 4} kg" for mass in range(12)], "numbers as text"),
        (["north", "north\0", "south", "south"], "invisible"),
        (["north", "\u200bnorth", "south", "south"], "invisible"),
        (["north", "?", "south", "south"], "look like missing"),
    ],
)
def test_text_that_is_no_factor(x, message):
    with pytest.raises(ValueError, match=message):
        build("y ~ x", {"y": 1, "x": x})


@pytest.mark.parametrize(
    "labels", [["<18", "18-40", "41-65", "66-80", ">80"], ["+", "-"], ["5 mg", "10 mg"]]
)
def test_bands_and_signs_are_factors(labels):
    assert len(design("y ~ x", {"y": 1, "x": labels}).terms) == len(labels)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("m.fillna(0)", [2, 0, 6, 0, 1, 3]),
        ("ifelse(is.na(m), x, m)", [2, 1, 6, 9, 1, 3]),
        ("np.where(np.isnan(m), 0, m)", [2, 0, 6, 0, 1, 3]),
        ("m.isna()", [0, 1, 0, 1, 0, 0]),
        ("I(m > 2)", [0, NAN, 1, NAN, 0, 1]),
        ("x.shift(1)", [NAN, 3, 1, 4, 9, 5]),
        ("m.shift(1)", [NAN, 2, NAN, 6, NAN, 1]),
        ("I((m > 2).shift(1))", [NAN, 0, NAN, 1, NAN, 0]),
        ("I(x.shift(1) > 3)", [NAN, 0, 0, 1, 1, 1]),
        ("center(x.diff())", np.array([NAN, -2, 3, 5, -4, 2]) - 0.8),
        ("I(m + x.shift(1))", [NAN, NAN, 7, NAN, 10, 8]),
        ("I(x.rolling(2).mean())", [NAN, 2, 2.5, 6.5, 7, 6]),
        ("I(x.groupby(g).shift(1))", [NAN, 3, NAN, 4, NAN, 5]),
        ("cut(x, c(2, 4, 8))", [0, NAN, 0, NAN, 1, 1]),
    ],
)
def test_rows_are_dropped_where_the_term_is_missing(term, expected):
    dataset, expected = build(f"y ~ {term}"), pd.Series(expected).dropna()
    assert_array_equal(dataset.index, expected.index)
    assert_allclose(dataset.designs["mean"].matrix[:, 1], expected)


def test_gaps_in_the_response_and_the_offset():
    assert_array_equal(build("m.fillna(0) ~ x").response, [2, 0, 6, 0, 1, 3])
    dataset = build("y.diff() ~ offset(log(y.shift(1)))")
    assert_array_equal(dataset.response, [1, 2, 4, 8, 16])
    assert_allclose(dataset.designs["mean"].offset, np.log([1, 2, 4, 8, 16]))


def test_a_first_date_is_remembered():
    fit = jc.fit("y ~ I((date - date.min()).dt.days)", DATA, family="poisson")
    assert_allclose(fit.predict(DATA[-2:]), [16, 32])


SUMMARISED = [
    "I(x - x.iloc[4])",
    "I(x / x.sum())",
    "cut(x, 3)",
    "cut(x, quantile(x, c(0, 0.5, 1)), include.lowest=TRUE)",
    "as.numeric(factor(g))",
    "g.map(x.groupby(g).mean())",
    "m.fillna(m.mean()) + I(m.fillna(m.mean())^2)",
    "I(x > median(x))",
    "offset(log(x / max(x)))",
    "ns(scale(x), 2)",
]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(SUMMARISED), st.lists(st.integers(0, 5), min_size=1, max_size=4))
def test_a_new_row_does_not_depend_on_its_company(right_side, rows):
    dataset = build(f"y ~ {right_side}")
    new, fitted = dataset.encode_new_rows(DATA.iloc[rows]).designs["mean"], dataset.designs["mean"]
    assert_allclose(new.matrix, fitted.matrix[rows])
    assert_allclose(new.offset, fitted.offset[rows])


@pytest.mark.parametrize(
    "term",
    [
        "x.rank()",
        "x.shift(1)",
        "np.cumsum(x)",
        "np.roll(x, 1)",
        "I(x / x.size)",
        "I(x > x.groupby(g).transform('mean'))",
        "C(x.rank() > 3)",
        "poly(x.rank(), 2)",
        "offset(x.rank())",
    ],
)
def test_a_term_that_depends_on_other_rows_is_fitted_but_not_predicted(term):
    dataset = build(f"y ~ b + {term}")
    for change in (lambda: dataset.encode_new_rows(DATA[:1]), lambda: dataset.with_values("x", 1)):
        with pytest.raises(ValueError, match="depends on the other rows"):
            change()
    varied = dataset.with_values("b", True).designs["mean"]
    assert_array_equal(varied.matrix[:, 2:], dataset.designs["mean"].matrix[:, 2:])


def test_new_rows_have_the_fitted_order_of_levels():
    dose = pd.Categorical(["low", "mid", "high"] * 2, ["low", "mid", "high"], ordered=True)
    dataset = build("y ~ 0 + I(1 * (dose > 'low')) + I(dose.cat.codes)", DATA.assign(dose=dose))
    for new in (["high", "low"], pd.Categorical(["high", "low"])):
        assert_array_equal(
            dataset.encode_new_rows({"dose": new}).designs["mean"].matrix, [[1, 2], [0, 0]]
        )


@pytest.mark.parametrize(("term", "n"), [("x.rank()", 50), ("x.shift(1)", None)])
def test_such_a_term_is_no_truth_for_other_rows(term, n):
    with pytest.raises(ValueError, match="Make those terms columns"):
        jc.Scenario.from_fit(jc.fit(f"y ~ {term}", DATA, family="poisson"), n=n)


def test_effect_plot_of_decimals_beside_a_filled_column():
    data = DATA.assign(x=[Decimal(x) for x in DATA["x"]])
    fit = jc.fit("y ~ x + m.fillna(0)", data, family="poisson")
    x, mean = jc.plot.effect(fit, "x", ax=Figure().subplots()).lines[0].get_data()
    assert len(x) == 100
    assert_allclose(mean, np.exp(fit.params.to_numpy() @ [x**0, x, 2 * x**0]))


def test_filling_from_other_rows_is_refused_once_it_matters():
    with pytest.raises(ValueError, match="depends on the other rows"):
        build("y ~ x.ffill()").encode_new_rows({"x": [1, NAN]})


def test_aliased_columns_may_outnumber_the_rows():
    data = DATA.assign(y=[2, 4, 5, 7, 8, 10], g2=DATA["g"], g3=DATA["g"])
    fit = jc.fit("y ~ g + g2 + g3", data, family="poisson")
    assert len(fit.aliased) == 4
    assert_allclose(fit.loglik, -11.25004, atol=1e-5)
    assert_allclose(fit.predict(), [3, 3, 6, 6, 9, 9])


@pytest.mark.parametrize("size", [[50, 900, 300, 120, 700, 80], [500, 502, 501, 503, 500, 504]])
def test_an_offset_that_was_not_logged_is_refused(size):
    data = DATA.assign(size=size)
    for attempt in (
        lambda: jc.fit("y ~ x", data, offset="size"),
        lambda: jc.fit("y ~ x + offset(size)", data, family="zi_poisson"),
        lambda: jc.fit_many([data["y"]] * 2, np.ones((6, 1)), offset=[np.log(size), size]),
    ):
        with pytest.raises(ValueError, match="exposure="):
            attempt()


def test_large_offsets_that_make_sense():
    data = DATA.assign(year=2000 + DATA["x"], size=[50, 900, 300, 120, 700, 80])
    plain = jc.fit("y ~ year", data, family="poisson")
    fixed = jc.fit("y ~ year + offset(0.1 * year)", data, family="poisson")
    assert_allclose(fixed.predict(), plain.predict())
    shifted = jc.fit("y ~ offset(size)", data, family="gaussian")
    assert_allclose(shifted.params.iloc[0], np.mean(data["y"] - data["size"]))


@pytest.mark.parametrize(
    "term",
    [
        "poly(x, 20000)",
        "poly(x, 20000, raw=True)",
        "bs(x, df=20000)",
        "bs(x, degree=20000)",
        "bs(x, knots=np.linspace(0, 1, 20000))",
        "ns(x, 20000)",
        "cr(x, df=20000)",
        "cc(x, 20000)",
        "cut(x, 10^9)",
        "bs(x, df=40):ns(x, 40)",
    ],
)
def test_huge_bases_are_refused_before_allocating(term):
    data = pd.DataFrame({"y": 1, "x": np.linspace(0, 1, 100_000)})
    design("y ~ poly(x, 2)")  # so that no import is measured
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit is 1,000"):
            build(f"y ~ {term}", data)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_a_sum_of_main_effects_loads_no_heavy_library():
    script = (
        "import sys, jaxcount.design as design;"
        "data = {'y': [1, 2, 3], 'x': [1, 2, 4], 'g': list('aba')};"
        "design.from_formulas({'mean': 'y ~ x + g + C(x) + offset(log(x))', 'zero': '~ 1'}, data);"
        "heavy = {'formulaic', 'narwhals', 'scipy.sparse', 'scipy.stats', 'scipy.special'};"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
