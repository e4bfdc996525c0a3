"""Array-like input to numbers, refusing text."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ._frames import as_column, as_floats, as_frame, is_numeric_column, is_table

_REAL_KINDS = "biuf"
# With any sign, bound, currency, accountant's brackets or footnote mark.
_WRITTEN_NUMBER = re.compile(
    r"[-+\u2212\u2013<>=≤≥~≈(\s'$€£¥₹]*[.,]?\d[\d\s.,'\u2019_]*([eE][-+]?\d+)?[-\s%$€£¥₹)*†]*"
)
_BOUND = re.compile(r"\s*[<>≤≥]")
_UNIT = re.compile(r"(?<=\d)\s*[^\d\s.,][^\d]*$")
# A few values with a unit, such as doses, are a factor's levels. More are measurements.
MAX_CLASS_COUNT = 10
#: What people type where they have no value, in lower case and without a final dot.
MISSING_MARKS = frozenset(
    ("", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "n.a", "nan", "null", "#n/a", "<na>")
)
_HOW_TO_CONVERT = (
    "Convert it with pd.to_numeric, or read the file with decimal=, thousands= or na_values="
)


def as_numbers(description: str, values: Any) -> np.ndarray:
    """`values` as real numbers, NaN where missing. It may be a view of the caller's memory."""
    if is_table(values):
        return _convert_table(description, as_frame(values))
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(as_column(values) if hasattr(values, "to_pandas") else values)
    except ValueError as error:
        raise ValueError(f"The rows of {description} must all have the same length.") from error
    if array.dtype.kind in _REAL_KINDS:
        return array
    if array.ndim == 0 and not (values is None or np.isscalar(values)):
        raise TypeError(f"Expected {description} to be a dense array, not {type(values).__name__}.")
    flat = pd.Series(array.ravel())
    if is_numeric_column(flat):
        return as_floats(flat).to_numpy().reshape(array.shape)
    labels = flat.dropna().tolist()
    example, hint = choose_example(labels), explain_text(labels)
    raise TypeError(f"Expected numbers in {description}, but found {example!r}. {hint}.")


def _convert_table(description: str, frame: pd.DataFrame) -> np.ndarray:
    if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
        return frame.to_numpy()
    numbers = np.empty(frame.shape)
    for position, (name, column) in enumerate(frame.items()):
        numbers[:, position] = as_numbers(f"column {name!r} of {description}", column)
    return numbers


def looks_numeric(labels: Sequence[Any]) -> bool:
    """Whether at least half of these distinct labels are numbers, however they are written."""
    texts = [str(label) for label in labels]
    texts = [text for text in texts if text.strip(" .").casefold() not in MISSING_MARKS]
    units = Counter(match[0] for text in texts if (match := _UNIT.search(text)))
    for unit, count in units.most_common(1):
        texts = [text.removesuffix(unit) for text in texts] if count > MAX_CLASS_COUNT else texts
    numbers = [text for text in texts if _WRITTEN_NUMBER.fullmatch(text)]
    # Beside ranges such as "25-29", bounds such as "<25" are the outer classes.
    are_classes = len(numbers) < len(texts) and all(_BOUND.match(text) for text in numbers)
    return 2 * len(numbers) >= len(texts) and not are_classes and bool(texts)


def choose_example(values: Sequence[Any]) -> Any:
    """The value most likely to have kept a column from being read as numbers."""
    for value in values:
        try:
            float(value)
        except TypeError, ValueError:
            return value
    return next(iter(values), None)


def explain_text(values: Sequence[Any]) -> str:
    """Say how to read `values`, in the order of their rows, as numbers."""
    numbers = pd.to_numeric(pd.Series(values, dtype=object), errors="coerce")
    is_unit = len(values) > 1 and not looks_numeric(values[:1]) and numbers[1:].notna().all()
    if is_unit and str(values[0]).strip(" .").casefold() not in MISSING_MARKS:
        return "If the first row holds units or a second header, read the file with skiprows=[1]"
    return _HOW_TO_CONVERT


def copy_rows(values: np.ndarray, kept: np.ndarray, axis: int = -1) -> np.ndarray:
    """A private float64 copy of the kept rows, which lie along `axis`."""
    if kept.all():
        return np.array(values, dtype=float, order="C")
    selection: list[Any] = [slice(None)] * values.ndim
    selection[axis] = kept
    return np.ascontiguousarray(values[tuple(selection)], dtype=float)
