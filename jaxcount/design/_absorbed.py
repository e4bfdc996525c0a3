"""A factor of the mean with so many levels that it is kept as codes, and gets no dummies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..runtime._plan import get_plan  # not through the package, which imports JAX
from ._factors import Coded
from ._formula import Term
from ._limits import is_design_allowed

# With more levels than this for each row, a column identifies the rows and does not group them.
MAX_LEVELS_PER_ROW = 0.9
# A column with this little of its size within the levels is constant in each, but for rounding.
_CONSTANT_COLUMN_RTOL = 1e-13


@dataclass(frozen=True)
class AbsorbedFactor:
    """A factor whose effects replace any intercept, and within whose levels columns are centred.

    Where replicates have their own rows, each array has a leading axis of replicates.
    """

    name: str
    columns: tuple[str, ...]  # of the table, which it is made from
    levels: Sequence[Any]
    codes: np.ndarray  # (row_count,)
    #: (level_count, column_count): what has been subtracted from the design's other columns.
    centres: np.ndarray
    #: Whether each of those columns is constant within the levels of the fitted rows.
    is_between: np.ndarray
    position: int  # how many of them come first in the formula
    has_intercept: bool
    #: The level that the intercept is for. As with dummies, the last if the first has no weight.
    reference: np.ndarray

    @classmethod
    def build(cls, name: str, coded: Coded, widths: dict[Term, int]) -> Self:
        """Build the factor beside uncentred columns, of which each term has `widths[term]`."""
        index = [[expression.name for expression in term] for term in widths].index([name])
        column_count = sum(widths.values())
        return cls(
            name,
            columns=list(widths)[index][0].columns,
            levels=coded.levels,
            codes=coded.codes,
            centres=np.zeros((len(coded.levels), column_count)),
            is_between=np.zeros(column_count, bool),
            position=sum(list(widths.values())[:index]),
            has_intercept=() in widths,
            reference=np.zeros((), int),
        )

    @property
    def terms(self) -> list[str]:
        """The names that its dummies would have, after any intercept."""
        if self.has_intercept:
            return [f"{self.name}[T.{level}]" for level in self.levels[1:]]
        return [f"{self.name}[{level}]" for level in self.levels]

    @property
    def coefficient_indices(self) -> np.ndarray:
        """The column that each level would have with dummies, where the first is any intercept."""
        indices = self.position + np.arange(len(self.levels))
        indices[0] *= not self.has_intercept
        return indices

    def merge(self, column_values: np.ndarray, level_values: np.ndarray) -> np.ndarray:
        """Join the other columns' values and the levels' on the last axis, in dummies' order."""
        first, position = int(self.has_intercept), self.position
        before, after = column_values[..., :position], column_values[..., position:]
        return np.concatenate(
            [level_values[..., :first], before, level_values[..., first:], after], axis=-1
        )

    def with_codes(self, codes: np.ndarray) -> Self:
        return replace(self, codes=codes)

    def with_blank_codes(self, row_count: int) -> Self:
        return self.with_codes(np.zeros(row_count, int))

    @property
    def is_determined(self) -> np.ndarray:
        """Whether the fitted rows determine each of these rows' effects, if they have its level."""
        return np.ones((), bool)

    def select_replicates(self, indices: int | np.ndarray) -> Self:
        codes = self.codes[indices] if self.codes.ndim == 2 else self.codes
        if self.centres.ndim == 2:
            return self.with_codes(codes)
        return replace(
            self,
            codes=codes,
            centres=self.centres[indices],
            is_between=self.is_between[indices],
            reference=self.reference[indices],
        )

    def select_columns(self, mask: np.ndarray) -> Self:
        """Return the factor beside only the other columns in `mask`."""
        centres, is_between = self.centres[..., mask], self.is_between[..., mask]
        position = int(mask[: self.position].sum())
        return replace(self, centres=centres, is_between=is_between, position=position)

    def compute_centres(self, matrix: np.ndarray, present: np.ndarray) -> Self:
        """Return the factor with the level means of uncentred `matrix` over the `present` rows."""
        batch_shape = np.broadcast_shapes(matrix.shape[:-1], self.codes.shape, present.shape)[:-1]
        matrix = np.broadcast_to(matrix, (*batch_shape, *matrix.shape[-2:]))
        codes, present = (np.broadcast_to(x, matrix.shape[:-1]) for x in (self.codes, present))
        centres = np.zeros((*batch_shape, *self.centres.shape))
        is_between = np.zeros((*batch_shape, matrix.shape[-1]), bool)
        reference = np.zeros(batch_shape, int)
        for i in np.ndindex(batch_shape):
            if present[i].any():
                rows = slice(None) if present[i].all() else present[i]
                used = codes[i][rows]
                centres[i], is_between[i] = _average_columns(
                    matrix[i][rows], used, len(self.levels)
                )
                reference[i] = used.max() if self.has_intercept and used.min() > 0 else 0
        return replace(self, centres=centres, is_between=is_between, reference=reference)

    def centre(self, matrix: np.ndarray) -> np.ndarray:
        """Return the uncentred `matrix` of these rows less the centres of their levels."""
        centres = self.gather_centres()
        centred = np.subtract(matrix, centres, order="F" if centres.ndim == 2 else "C")
        if self.is_between.any():
            scale = np.abs(self.centres).max(axis=-2, keepdims=True)
            is_rounding_error = np.abs(centred) <= 2 * _CONSTANT_COLUMN_RTOL * scale
            centred[is_rounding_error & self.is_between[..., None, :]] = 0
        return centred

    def gather_centres(self) -> np.ndarray:
        """Return the centres of each row's level."""
        if self.centres.ndim == 2 or self.codes.ndim == 1:
            return self.centres[..., self.codes, :]
        return np.take_along_axis(self.centres, self.codes[..., None], axis=-2)


def _average_columns(
    matrix: np.ndarray, codes: np.ndarray, level_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each level's column means, and whether each column is constant within the levels."""
    sizes, example_rows = np.bincount(codes, minlength=level_count), np.zeros(level_count, int)
    example_rows[codes] = np.arange(len(codes))
    means, is_constant = np.empty((level_count, matrix.shape[1])), np.empty(matrix.shape[1], bool)
    for j, column in enumerate(matrix.T):
        # About one of the level's own values, so that a constant's mean is exact.
        origins = column[example_rows]
        differences = column - origins[codes]
        means[:, j] = origins + np.bincount(codes, differences, level_count) / sizes.clip(1)
        is_constant[j] = np.abs(differences).max() <= _CONSTANT_COLUMN_RTOL * np.abs(column).max()
    return means, is_constant


def choose_absorbed_factor(
    terms: list[list[str]], values: dict[str, Any], shape: tuple[int, int], column_count: int
) -> str | None:
    """Return the largest factor, if it is in no interaction and dummies are slow or too large.

    `values` stack the rows of `shape`, which is (replicate_count, row_count).
    """
    factors = [name for term in terms for name in term if isinstance(values[name], Coded)]
    if not factors:
        return None
    name = max(factors, key=lambda name: len(values[name].levels))
    factor, row_count, plan = values[name], shape[1], get_plan()
    is_main_effect_only = factors.count(name) == 1 and [name] in terms
    # Without an intercept, the first factor is the one that keeps all its levels.
    spans_intercept = [] in terms or ([name] == next(t for t in terms if set(t) & set(factors)))
    is_slow = (
        len(factor.levels) >= plan.min_absorbed_level_count
        and row_count * len(factor.levels) ** 2 >= plan.min_absorbed_dummy_cost
    )
    can_absorb = factor.contrasts is None and is_main_effect_only and spans_intercept
    if not can_absorb or (is_design_allowed(row_count, column_count) and not is_slow):
        return None
    occurring_count = min(np.count_nonzero(np.bincount(row)) for row in factor.codes.reshape(shape))
    return name if occurring_count <= MAX_LEVELS_PER_ROW * row_count else None


def allows_dummies(row_count: int, level_count: int, other_column_count: int) -> bool:
    """Whether an absorbed factor may fall back to dummies."""
    is_within_limits = is_design_allowed(row_count, level_count + other_column_count)
    return is_within_limits and level_count <= get_plan().max_dummy_level_count
