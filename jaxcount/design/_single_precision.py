"""Undo what rounding to float32, as in Stata's files, does to values and to their relations."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

# 10^22 is the largest power of ten that float64 holds exactly.
_MAX_EXACT_EXPONENT = 22
# A sum of a few float32 values, each rounded, is within this fraction of their magnitudes.
_RELATIVE_ERROR = 4 * float(np.finfo(np.float32).eps)


def is_single_precision(dtype: object) -> bool:
    """Whether a NumPy, pandas or Arrow dtype is a float narrower than float64."""
    dtype = getattr(dtype, "numpy_dtype", dtype)
    return isinstance(dtype, np.dtype) and dtype.kind == "f" and dtype.itemsize < 8


def widen_to_decimals(values: np.ndarray) -> np.ndarray:
    """Return the shortest decimal that rounds to each narrow float: 0.1, not 0.10000000149."""
    exact = values.astype(float)
    result, is_pending = exact.copy(), exact != np.round(exact)
    with np.errstate(all="ignore"):
        leading_digit = np.floor(np.log10(np.abs(exact)))
        for digit_count in range(np.finfo(values.dtype).precision, 10):
            scale = 10.0 ** np.minimum(digit_count - 1 - leading_digit, _MAX_EXACT_EXPONENT)
            decimal = np.round(exact * scale) / scale
            is_match = is_pending & (decimal.astype(values.dtype) == values)
            result[is_match], is_pending = decimal[is_match], is_pending & ~is_match
    return result


@dataclass
class LinearRelations:
    """Columns that are linear in earlier ones up to float32 rounding, as a total is in its parts.

    Such a column is replaced by that exact combination, so that it is aliased as in float64.
    """

    #: The names of the columns that arrived as float32.
    rounded_names: set[str] = field(default_factory=set)
    #: For each such relation, the names of the earlier columns, and an intercept and their slopes.
    relations: dict[str, tuple[list[str], np.ndarray]] | None = None

    def restore(self, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the columns that have a relation, made exact. The first call learns them."""
        if self.relations is None:
            self.relations = self._find_relations(columns) if self.rounded_names else {}
        restored: dict[str, np.ndarray] = {}
        for name, (names, coefficients) in self.relations.items():
            if columns.keys() >= {name, *names}:
                combination, tolerance = _combine(columns, names, coefficients)
                is_close = np.abs(combination - columns[name]) <= tolerance
                restored[name] = np.where(is_close, combination, columns[name])
        return restored

    def _find_relations(
        self, columns: Mapping[str, np.ndarray]
    ) -> dict[str, tuple[list[str], np.ndarray]]:
        # Integers are exact in float32, so their near relations, as among powers, are real.
        inexact = {
            name for name in self.rounded_names & columns.keys() if (columns[name] % 1).any()
        }
        if not inexact:
            return {}
        relations, all_names = {}, list(columns)
        triangle = np.linalg.qr(_stack(columns, all_names), mode="r")
        kept = [0]
        for index, name in enumerate(all_names, start=1):
            names, earlier = [all_names[i - 1] for i in kept[1:]], triangle[:, kept]
            norms = np.linalg.norm(earlier, axis=0)
            coefficients = np.linalg.lstsq(earlier / norms, triangle[:, index])[0] / norms
            combination, tolerance = _combine(columns, names, coefficients)
            if (np.abs(combination - columns[name]) > tolerance).any():
                kept.append(index)
            elif inexact & {name, *names}:
                relations[name] = names, coefficients
        return relations


def _stack(columns: Mapping[str, np.ndarray], names: list[str]) -> np.ndarray:
    row_count = len(next(iter(columns.values())))
    return np.column_stack([np.ones(row_count), *(columns[name] for name in names)])


def _combine(
    columns: Mapping[str, np.ndarray], names: list[str], coefficients: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return a linear combination of the columns, and the largest error that rounding can cause."""
    matrix = _stack(columns, names)
    magnitude = np.nanmax(np.abs(matrix) @ np.abs(coefficients), initial=0)
    return matrix @ coefficients, _RELATIVE_ERROR * magnitude
