"""A factor with too many levels for dummies, as an operator."""

from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jaxtyping import Float, Int

from ._batch import PerRow
from ._data import FAR
from ._terms import LatentTerm

PerLevel = Float[np.ndarray, "... levels"]


def sum_by_code(codes: Int[np.ndarray, "... rows"], count: int, values: PerRow) -> PerLevel:
    """Return the sum of the `values` with each code. Any leading axes broadcast."""
    *batch_shape, row_count = shape = np.broadcast_shapes(codes.shape, values.shape)
    batch_size = int(np.prod(batch_shape))
    if batch_size > 1:
        codes = codes + np.arange(0, batch_size * count, count).reshape(*batch_shape, 1)
    flat = np.broadcast_to(values, shape).reshape(batch_size * row_count)
    return np.bincount(codes.ravel(), flat, batch_size * count).reshape(*batch_shape, count)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LargeFactor:
    """A design of indicators, stored as each row's level."""

    codes: Int[np.ndarray, "... rows"]
    size: int = field(metadata={"static": True})

    @property
    def factor_count(self) -> int:
        return 1

    def build_term(self) -> LatentTerm:
        return LatentTerm(self.codes, self.size, np.ones((1, 1)))

    def select_rows(self, rows: slice | np.ndarray) -> LargeFactor:
        return replace(self, codes=self.codes[..., rows])

    def gather(self, rows: Int[np.ndarray, "batch _"]) -> LargeFactor:
        """Return the factor of each batch element's own `rows`."""
        return replace(self, codes=np.take_along_axis(np.atleast_2d(self.codes), rows, axis=-1))

    def apply(self, effects: PerLevel) -> PerRow:
        if self.codes.ndim == 1:
            return effects.take(self.codes, axis=-1)
        return np.take_along_axis(np.atleast_2d(effects), self.codes, axis=-1)

    def transpose(self, values: PerRow) -> PerLevel:
        return sum_by_code(self.codes, self.size, values)

    def average(self, values: PerRow, weights: PerRow) -> PerLevel:
        totals = np.maximum(self.transpose(weights), 1e-300)
        return self.transpose(values * weights) / totals

    def project(self, values: PerRow, weights: PerRow) -> PerLevel:
        """Return the effects that fit `values` by weighted least squares."""
        return self.average(values, weights)

    def find_estimated(self, weights: PerRow) -> np.ndarray:
        """Return whether each level has rows, and is not redundant."""
        return self.transpose(weights) > 0

    def within(self, matrix: np.ndarray, weights: PerRow) -> np.ndarray:
        """Return the (..., rows, p) `matrix` minus its projection on the levels."""
        batch_shape = self.transpose(weights).shape[:-1]
        shape = np.broadcast_shapes(matrix.shape[:-1], (*batch_shape, 1))
        centred = np.empty((*shape, matrix.shape[-1]))
        for j, column in enumerate(np.moveaxis(matrix, -1, 0)):
            centred[..., j] = column - self.apply(self.project(column, weights))
        return centred

    def lies_within(self, groups: Int[np.ndarray, "... rows"], weights: PerRow) -> np.ndarray:
        """Return whether all the rows of each level are in one group."""
        deviations = np.abs(groups - self.apply(self.average(groups, weights)))
        return self.average(deviations, weights) < 1e-6

    def add_effects(self, predictor: PerRow, effects: PerLevel) -> PerRow:
        """An infinite effect overrides any other limit, and a NaN adds nothing."""
        shift = self.apply(np.nan_to_num(effects, posinf=FAR, neginf=-FAR))
        return np.where(np.abs(shift) == FAR, shift, predictor + shift)
