"""Matrices, batches of responses and redrawn covariates."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxcount.design import from_arrays, from_formulas, from_replicates

RNG = np.random.default_rng(0)
Y = RNG.poisson(3, size=(4, 10)).astype(float)
X = RNG.normal(size=(10, 2))


def test_columns_are_numbered_unless_named():
    dataset = from_arrays(Y[0, :, None], {"mean": X, "dispersion": None, "zero": X[:, 0]})
    terms = [design.terms for design in dataset.designs.values()]
    assert terms == [("x0", "x1"), ("Intercept",), ("w0",)]
    assert_array_equal(dataset.response, Y[0])


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_named_columns_are_matched_by_name(table):
    dataset = from_arrays(Y[0], {"mean": table({"a": X[:, 0], "b": X[:, 1]}), "dispersion": None})
    new = dataset.encode_new_rows(table({"b": [2.0], "a": [1.0]}))
    assert [design.matrix.tolist() for design in new.designs.values()] == [[[1, 2]], [[1]]]


def test_new_rows_need_every_matrix():
    dataset = from_arrays(Y[0], {"mean": X, "dispersion": X[:, 0]})
    for new in ((X[:2], X[:2, 0]), {"dispersion": X[:2, 0], "mean": X[:2]}):
        assert_array_equal(dataset.encode_new_rows(new).designs["dispersion"].matrix, X[:2, :1])
    with pytest.raises(ValueError, match="dispersion part was given as a matrix"):
        dataset.encode_new_rows(X)


@pytest.mark.parametrize("gaps", [0, 1])
def test_a_matrix_is_copied_exactly_once(gaps):
    matrix, y = np.ones((20_000, 40)), np.ones(20_000)
    y[:gaps] = np.nan
    tracemalloc.start()
    dataset = from_arrays(y, {"mean": matrix})
    maximum = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert maximum < 1.3 * matrix.nbytes
    assert dataset.dropped == gaps
    assert not np.shares_memory(dataset.designs["mean"].matrix, matrix)


@pytest.mark.parametrize(
    ("y", "matrix", "message"),
    [
        (Y, X, "fit_many"),
        (Y[0], {"a": X[:, 0]}, "dense array, not dict"),
        (Y[0], X.T, r"shape \(10, p\)"),
        (Y[0], np.where(X[3, 0] == X, np.inf, X), "infinite in row 3"),
        (pd.Series(Y[0]), pd.DataFrame(X)[::-1], "index of the mean matrix"),
        (Y[0], pd.DataFrame({"g": list("ab") * 5}), "column 'g' of the mean matrix"),
        (Y[0], pd.DataFrame(X, columns=["a", "a"]), "named 'a'"),
        (Y[0], np.broadcast_to(1.0, (10**7, 100)), "250,000,000 cells"),
    ],
)
def test_bad_arrays_are_explained(y, matrix, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_arrays(y, {"mean": matrix})


def test_member_of_a_batch():
    matrices = RNG.normal(size=(4, 10, 2))
    single = from_arrays(Y, {"mean": matrices}, many=True, exposure=Y + 1).select_fits(2)
    assert_array_equal(single.response, Y[2])
    assert_array_equal(single.designs["mean"].matrix, matrices[2])
    assert_allclose(single.designs["mean"].offset, np.log(Y[2] + 1))


def test_a_gap_in_one_response_is_an_error():
    responses = pd.DataFrame(Y, index=list("abcd"), copy=True)
    responses.loc["c", 7] = np.nan
    with pytest.raises(ValueError, match="missing for response 'c' in row 7"):
        from_arrays(responses, {"mean": X}, many=True)


def test_batch_with_a_formula_and_a_matrix():
    data = pd.DataFrame({"x": [np.nan, *X[1:, 0]]})
    dataset = from_formulas({"mean": "~ x", "dispersion": X}, data, response=Y, offset=Y)
    assert_array_equal(dataset.response, Y[:, 1:])
    changed = dataset.select_fits(1).with_values("x", 0)
    assert_array_equal(changed.designs["mean"].offset, Y[1, 1:])
    assert_array_equal(changed.designs["dispersion"].matrix, X[1:])
    with pytest.raises(ValueError, match="in the same order"):
        from_formulas({"mean": "~ x"}, data[::-1], response=pd.DataFrame(Y))


@pytest.mark.parametrize(
    "right_side",
    [
        "1",
        "x * g + log(t)",
        "scale(x) + bs(t, df=3)",
        "I(x - x.mean()) + offset(t / max(t))",
        "I(x.rank())",
    ],
)
def test_each_replicate_gets_its_own_design(right_side):
    columns = {"x": Y + X[:, 0], "t": Y + X[:, 1] ** 2, "g": np.tile(["a", "b"], (4, 5))}
    formulas = {"mean": f"count ~ {right_side}"}
    batch = from_replicates(formulas, columns, Y.shape, exposure="t")
    assert batch.response_name == "count"
    for i in range(4):
        data = {"count": Y[i]} | {name: values[i] for name, values in columns.items()}
        alone = from_formulas(formulas, data, exposure="t").designs["mean"]
        single = batch.select_fits(i).designs["mean"]
        assert single.terms == alone.terms
        assert_allclose(single.matrix, alone.matrix)
        assert_allclose(single.offset, alone.offset)


def test_a_level_missing_from_a_replicate_is_a_zero_column():
    columns = {"g": [list("aab"), list("aaa")]}
    design = from_replicates({"mean": "g"}, columns, (2, 3)).designs["mean"]
    assert_array_equal(design.matrix[:, :, 1], [[0, 0, 1], [0, 0, 0]])
