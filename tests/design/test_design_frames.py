"""Tables as people have them give the plain table's arrays, or an error that names the cause."""

import io
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from jaxcount.design import check_size, describe_rows, from_formulas

COLUMNS = {
    "y": [0, 1, 2, 3, 4, 5, 6],
    "x": [0.5, 1.5, 2.0, None, 4.0, 8.0, 9.0],
    "b": [True, False, True, True, None, False, True],
    "g": ["b", "a", "b", "a", "a", None, "a"],
}
DATA = pd.DataFrame(COLUMNS)
MODEL = {"mean": "y ~ x + b + g"}


@pytest.mark.parametrize(
    "table",
    [
        COLUMNS,
        DATA,
        DATA.set_axis([0] * 7),
        DATA.convert_dtypes(),
        DATA.convert_dtypes(dtype_backend="pyarrow"),
        DATA.astype(object),
        DATA.astype({"x": "float32", "y": "uint8"}),
        DATA.assign(y=[Decimal(y) for y in COLUMNS["y"]]),
        DATA.astype({"g": pd.CategoricalDtype(["unused", "a", "b"], ordered=True)}),
        pl.DataFrame(COLUMNS),
        pl.LazyFrame(COLUMNS).cast({"g": pl.Categorical}),
        pl.DataFrame(COLUMNS).cast({"g": pl.Enum(["a", "unused", "b"])}),
        pa.table(COLUMNS),
        pa.table(COLUMNS).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_every_kind_of_table_gives_the_same_arrays(table):
    dataset = from_formulas(MODEL, table)
    expected = [[1, 0.5, 1, 1], [1, 1.5, 0, 0], [1, 2, 1, 1], [1, 9, 1, 0]]
    assert dataset.designs["mean"].terms == ("Intercept", "x", "b", "g[T.b]")
    assert_array_equal(dataset.designs["mean"].matrix, expected)
    assert_array_equal(dataset.response, [0.0, 1, 2, 6], strict=True)
    assert dataset.dropped == 3
    assert_array_equal(
        dataset.encode_new_rows(table).designs["mean"].matrix[[0, 1, 2, 6]], expected
    )


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.dictionaries(st.sampled_from("yxzewc"), st.integers(0, 11)))
def test_one_mask_covers_every_input(gaps):
    values = np.arange(1.0, 13)
    columns = {name: np.where(values - 1 == gaps.get(name), np.nan, values) for name in "yxzewc"}
    dataset = from_formulas(
        {"mean": "y ~ x", "dispersion": "~ z"},
        pd.DataFrame(columns, index=[0, 1] * 6),
        exposure="e",
        weights=columns["w"],
        cluster="c",
    )
    kept = np.delete(values, list(gaps.values()))
    assert dataset.dropped == 12 - len(kept)
    assert_array_equal(dataset.designs["mean"].offset, np.log(kept))
    assert_array_equal(dataset.cluster, np.arange(len(kept)))
    for item in (dataset.response, dataset.weights, dataset.designs["dispersion"].matrix[:, 1]):
        assert_array_equal(item, kept)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (["1,5", "2,5", "3", "4"], "'x' holds numbers as text, such as '1,5'"),
        (["12 ", "13", "14", "15"], "such as '12 '"),
        ([1, 2, "n/a", 4], "such as 'n/a'"),
        (["north", "North", "south", "south"], "'north' and 'North'"),
        (["north", "north ", "south", "south"], "'north' and 'north '"),
        (["north", "north.", "south", "south"], "'north' and 'north.'"),
        (["côte", "co\u0302te", "south", "south"], "encoding"),
        (["north", " ", "south", "south"], "blank"),
    ],
)
def test_accidental_factors_are_refused_unless_declared(x, message):
    data = pd.DataFrame({"y": 1, "x": x})
    with pytest.raises(ValueError, match=message):
        from_formulas({"mean": "y ~ x"}, data)
    assert len(from_formulas({"mean": "y ~ C(x)"}, data).designs["mean"].terms) == len(set(x))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pd.read_csv(io.StringIO("y;x\n1;2\n")), "sep=';'"),
        ({"y": [1, 2], " X": [1, 2]}, "Did you mean ' X'"),
        (pd.DataFrame([[1, 2, 3]], columns=list("yxx")), "Several columns are named 'x'"),
        ({"y": [1, 2], "x": [1, np.inf]}, "'x' is infinite in row 1"),
        ({"y": ["1", "n/a"], "x": [1, 2]}, "numbers in 'y', but found 'n/a'"),
        ({"y": [1, 2], "x": pd.date_range("2020", periods=2)}, "'x' has dtype datetime"),
        ({"y": [1, 2], "x": [None, None]}, "'x' lacks 2"),
        ({"y": [], "x": []}, "no rows"),
        ({"y": [1, 2], "x": [1]}, "one length"),
        (np.ones((3, 2)), "not ndarray"),
    ],
)
def test_bad_tables_are_explained(table, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_formulas({"mean": "y ~ x"}, table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exposure": "y"}, "exposure 'y' must be positive.* row 0"),
        ({"weights": np.arange(7) - 2}, "not negative.* rows 0 and 1"),
        ({"trials": "x"}, "whole number"),
        ({"offset": [1, 2]}, r"shape \(7,\)"),
        ({"offset": DATA.y[::-1]}, "index of offset differs"),
        ({"cluster": list("aAbbccc")}, "'a' and 'A'"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        from_formulas({"mean": "y ~ 1"}, DATA, **options)


def test_later_changes_to_the_frame_do_not_reach_the_dataset():
    values = np.arange(1.0, 9).reshape(4, 2)
    frame = pd.DataFrame(values, columns=["y", "x"], copy=False)
    dataset = from_formulas({"mean": "y ~ x"}, frame, weights="x")
    values[:] = 0
    assert_array_equal(dataset.response, [1, 3, 5, 7])
    for item in (dataset.weights, dataset.frame.x, dataset.designs["mean"].matrix[:, 1]):
        assert_array_equal(item, [2, 4, 6, 8])


def test_column_is_aligned_to_the_kept_rows():
    dataset = from_formulas({"mean": "y ~ x"}, DATA)
    for spec in ("y", DATA.y, COLUMNS["y"], [0, 1, 2, 4, 5, 6]):
        assert dataset.column(spec, "by").to_dict() == {y: y for y in (0, 1, 2, 4, 5, 6)}
    with pytest.raises(ValueError, match="by is missing in row 5"):
        dataset.column("g", "by")


@pytest.mark.parametrize("right_side", ["name", "C(row)", "C(row % 499):C(row % 491)"])
def test_huge_designs_are_refused_before_allocating(right_side):
    rows = np.arange(50_000)
    data = pd.DataFrame({"y": 1, "row": rows, "name": [f"id{row}" for row in rows]})
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="limit is 1,000"):
            from_formulas({"mean": f"y ~ {right_side}"}, data)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_check_size():
    check_size("the simulation", 500_000_000)
    with pytest.raises(ValueError, match="the simulation would hold 500,000,001"):
        check_size("the simulation", 500_000_001)


def test_describe_rows():
    index = pd.Index(np.arange(3, 18))
    assert describe_rows(index, index > 0) == "rows 3, 4, 5 and 12 more"
    assert describe_rows(index, index == 7) == "row 7"
