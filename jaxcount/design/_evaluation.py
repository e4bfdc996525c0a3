"""What the operators and summaries in a formula's code mean."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from ._factors import Factor
from ._frames import Columns, as_floats, is_numeric_column
from ._functions import FUNCTION_NAMES, look_up

State = dict[Any, Any]

_COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "Eq": operator.eq,
    "NotEq": operator.ne,
    "Lt": operator.lt,
    "LtE": operator.le,
    "Gt": operator.gt,
    "GtE": operator.ge,
    "In": lambda values, allowed: pd.Series(values).isin(np.atleast_1d(allowed).tolist()),
    "NotIn": lambda values, allowed: ~_COMPARISONS["In"](values, allowed),
}


@dataclass(frozen=True)
class Evaluation:
    """One run of an expression's code on `rows` rows, which calls these methods as `_run`."""

    rows: int
    state: State

    def run(self, code: str, inputs: Columns) -> Any:
        functions = {
            name: look_up(name) for name in re.findall(r"\w+", code) if name in FUNCTION_NAMES
        }
        value = eval(code, {**functions, **inputs, "_run": self})
        for key in [
            key for key, entry in self.state.items() if isinstance(entry, dict) and not entry
        ]:
            del self.state[key]  # so that an empty state means that nothing was learned
        return value

    def get_state(self, key: int) -> State:
        return self.state.setdefault(key, {})

    def remember(self, key: int, compute: Callable[[], Any]) -> Any:
        """A summary, such as a mean, a first date or some quantiles, keeps its fitted value."""
        if key in self.state:
            return self.state[key]
        value = compute()
        if isinstance(value, np.ndarray | pd.Series | list):
            is_summary = np.shape(value)[:1] != (self.rows,)
        else:
            is_summary = np.isscalar(value) or isinstance(value, date | timedelta)
        if is_summary:
            self.state[key] = value
        return value

    def number(self, values: Any) -> Any:
        """Logicals take part in arithmetic as 0 and 1."""
        return values.astype(float) if pd.api.types.is_bool_dtype(values) else values

    def real(self, values: Any) -> Any:
        """Integers that were kept exact, as the floats that a mathematical function needs."""
        exact = (
            isinstance(values, pd.Series) and values.dtype == object and is_numeric_column(values)
        )
        return as_floats(values) if exact else values

    def compare(self, operator_name: str, left: Any, right: Any) -> Any:
        """As in R, a comparison with a missing value is missing."""
        left, right = (
            operand.values if isinstance(operand, Factor) else operand for operand in (left, right)
        )
        for column, other in ((left, right), (right, left)):
            if isinstance(other, str) and np.ndim(column) and is_numeric_column(pd.Series(column)):
                raise TypeError(f"it compares numbers with the text {other!r}. Drop the quotes.")
        result = _COMPARISONS[operator_name](left, right)
        missing = pd.isna(left) | (operator_name not in ("In", "NotIn") and pd.isna(right))
        if np.ndim(result) == 1 and np.any(missing):
            return pd.Series(result, dtype="boolean").mask(np.broadcast_to(missing, len(result)))
        return result

    def both(self, left: Any, right: Any) -> Any:
        return self._convert_to_logical(left) & self._convert_to_logical(right)

    def either(self, left: Any, right: Any) -> Any:
        return self._convert_to_logical(left) | self._convert_to_logical(right)

    def negate(self, values: Any) -> Any:
        return self._convert_to_logical(values) ^ True

    def _convert_to_logical(self, values: Any) -> Any:
        return values if pd.api.types.is_bool_dtype(values) else self.compare("NotEq", values, 0)
