"""The options that give each row a number: offset, exposure, weights, trials and censoring."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from ._alignment import check_response_labels, check_row_labels, check_sample_labels
from ._frames import as_column, get_column
from ._numbers import as_numbers
from ._rows import reject_rows

_PER_RESPONSE = ("offset", "exposure", "censored")
# The moments of a censored count are sums over all the smaller counts.
_MAX_CENSORED_COUNT = 1_000_000
#: The options that place each row in a time series.
SERIES_OPTIONS = ("time", "group")
_RULES: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "offset": ("finite", np.isfinite),
    "exposure": ("positive and finite", lambda x: x > 0),
    "weights": ("finite and not negative", lambda x: x >= 0),
    "censored": ("0 or 1", lambda x: (x == 0) | (x == 1)),
    "trials": ("a whole number, not negative", lambda x: (x >= 0) & (x == np.floor(x))),
}


def given(**options: Any) -> dict[str, Any]:
    return {name: spec for name, spec in options.items() if spec is not None}


def look_up(option: str, spec: Any, frame: pd.DataFrame | None) -> Any:
    """The column that `spec` names, or else `spec` itself."""
    if not isinstance(spec, str):
        return spec
    if frame is None:
        raise TypeError(f"{option}={spec!r} names a column, but there is no frame. Give an array.")
    try:
        return get_column(frame, spec)
    except ValueError as error:
        raise ValueError(
            f"{option}={spec!r} must name a column, or else give an array. {error}"
        ) from None


def read_option(
    option: str,
    spec: Any,
    frame: pd.DataFrame | None,
    index: pd.Index,
    labels: pd.Index | None = None,
) -> np.ndarray:
    """Read a column name, number or array as shape (n,), or (B, n) for responses with `labels`."""
    values = look_up(option, spec, frame)
    numbers = as_numbers(describe(option, spec), values)
    rows = len(index)
    shapes: list[tuple[int, ...]] = [(rows,)]
    if labels is not None and option in _PER_RESPONSE:
        shapes.append((len(labels), rows))
    if labels is not None and numbers.shape in shapes[1:]:
        check_response_labels(option, values, labels)
        check_sample_labels(option, values, index, frame)
        return numbers
    if numbers.shape not in ((), (rows,), (rows, 1)):
        expected = " or ".join(map(str, shapes))
        raise ValueError(f"Expected {option} to have shape {expected}, not {numbers.shape}.")
    check_row_labels(option, values, index)
    return np.broadcast_to(numbers.ravel(), rows)


def read_labels(option: str, spec: Any, frame: pd.DataFrame | None, index: pd.Index) -> pd.Series:
    """A column name or array of any type as a Series on `index`."""
    values = as_column(look_up(option, spec, frame))
    if np.shape(values) != (len(index),):
        raise ValueError(
            f"Expected {option} to have shape {(len(index),)}, not {np.shape(values)}."
        )
    check_row_labels(option, values, index)
    return pd.Series(values).set_axis(index)


def check_option(
    option: str, spec: Any, values: np.ndarray, index: pd.Index, labels: pd.Index | None = None
) -> None:
    """Refuse values that are present but impossible."""
    rule, holds = _RULES[option]
    broken = ~np.isnan(values) & ~(np.isfinite(values) & holds(values))
    problem = f"Each value of {describe(option, spec)} must be {rule}, but is not"
    reject_rows(problem, index, broken, "Correct or drop them.", labels)


def compute_total_offset(options: dict[str, np.ndarray]) -> np.ndarray:
    return np.asarray(options.get("offset", 0.0) + np.log(options.get("exposure", 1.0)))


def compute_limits(response: np.ndarray, is_censored: np.ndarray) -> np.ndarray:
    """Return the count at which each row is censored, which is infinite if it is unknown.

    If a response's censored rows are exactly those at its largest count, all rows have that limit.
    """
    if (limit := (response * is_censored).max()) > _MAX_CENSORED_COUNT:
        raise ValueError(
            f"censored= marks a count of {limit:,.0f}, and the limit is {_MAX_CENSORED_COUNT:,}."
        )
    largest = response.max(axis=-1, keepdims=True)
    is_top_coded = ((response == largest) == is_censored).all(axis=-1, keepdims=True)
    return np.where(is_top_coded, largest, np.where(is_censored, response, np.inf))


def describe(option: str, spec: Any) -> str:
    return f"{option} {spec!r}" if isinstance(spec, str) else option
