"""Whether an expression gives each row a value that does not depend on the other rows."""

from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd

from ._evaluation import State
from ._expressions import Expression
from ._factors import Factor
from ._frames import Columns, as_floats, is_numeric_column, take_rows

# Vectorised code may round a value differently at another position in an array.
_REORDERING_RTOL = 1e-12


def is_row_by_row(expression: Expression, columns: Columns, state: State) -> bool:
    """Whether parts of these rows, in another order and alone, get the values that all do."""
    rows = max((len(columns[name]) for name in expression.columns), default=0)
    if expression.code is None or rows < 2:
        return True
    expected = _split_vectors(expression.evaluate(columns, deepcopy(state)), rows)
    inputs = {name: columns[name] for name in expression.columns}
    halves = np.array_split(np.random.default_rng(0).permutation(rows), 2)
    codes = pd.factorize(expected[0])[0]
    alone = {0, rows - 1, int((codes != codes[0]).argmax())}
    for part in (*halves, *(np.array([row]) for row in alone)):
        try:
            values = expression.evaluate(take_rows(inputs, part), deepcopy(state))
            actual = _split_vectors(values, len(part))
        except ValueError:
            return False
        if len(actual) != len(expected) or not all(
            _are_equal(a, b, part) for a, b in zip(actual, expected)
        ):
            return False
    return True


def _split_vectors(value: Any, rows: int) -> list[np.ndarray]:
    if isinstance(value, dict):
        return [np.asarray(vector) for vector in value.values()]
    if isinstance(value, Factor):
        return [np.asarray(value.values, dtype=object)]
    if np.ndim(value) == 2:
        return list(np.asarray(value).T)
    column = pd.Series(value)
    column = as_floats(column) if is_numeric_column(column) else column
    return [np.broadcast_to(column.to_numpy(), rows)]


def _are_equal(actual: np.ndarray, expected: np.ndarray, part: np.ndarray) -> bool:
    if actual.dtype.kind == expected.dtype.kind == "f":
        slack = _REORDERING_RTOL * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        return np.allclose(actual, expected[part], rtol=0, atol=slack, equal_nan=True)
    return pd.Series(actual, dtype=object).equals(pd.Series(expected[part], dtype=object))
