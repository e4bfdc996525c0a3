"""The arrays of a model, for one response or for a batch."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ..numerics import namespace
from ._batch import BatchIndices, Params, PerRow
from ._designs import Design
from ._tolerances import ZERO_MOVE_RTOL

#: Stands in for an infinite predictor. Links treat it as their limit, and 0 times it is still 0.
FAR = 1e30


def compute_slices(widths: Sequence[int]) -> list[slice]:
    """Return consecutive slices of these `widths`."""
    return [
        slice(stop - column_count, stop) for column_count, stop in zip(widths, accumulate(widths))
    ]


class ModelData(NamedTuple):
    """A design and an offset for each of the family's parts. A row of weight 0 is absent."""

    response: PerRow
    designs: tuple[Design, ...]
    offsets: tuple[PerRow, ...]
    weights: PerRow
    trials: PerRow

    @property
    def row_count(self) -> int:
        return self.weights.shape[-1]

    @property
    def batch_size(self) -> int:
        """In a frequency table, the batch elements differ by their weights alone."""
        return len(self.response if self.response.ndim == 2 else self.weights)

    @property
    def slices(self) -> list[slice]:
        return compute_slices([design.column_count for design in self.designs])

    def select_rows(self, rows: BatchIndices) -> ModelData:
        def select(values: PerRow) -> PerRow:
            return values if values.shape[-1] == 1 else values[..., rows]

        return ModelData(
            select(self.response),
            tuple(design.select_rows(rows) for design in self.designs),
            tuple(map(select, self.offsets)),
            self.weights[..., rows],
            select(self.trials),
        )

    def predictors(self, params: Params) -> list[PerRow]:
        def add_offset(predictor: PerRow, offset: PerRow) -> PerRow:
            is_zero = namespace(offset) is np and offset.size == 1 and not offset.any()
            return predictor if is_zero else predictor + offset

        return [
            add_offset(design.apply(params[:, columns]), offset)
            for design, offset, columns in zip(self.designs, self.offsets, self.slices)
        ]

    def at_limit(self, direction: Params) -> ModelData:
        """Return these data with each predictor that `direction` moves at infinity."""
        xp, offsets = namespace(direction), []
        for design, offset, columns in zip(self.designs, self.offsets, self.slices):
            if design.column_count and (xp is not np or direction[:, columns].any()):
                speed = design.apply(direction[:, columns])
                rounding = ZERO_MOVE_RTOL * xp.linalg.norm(
                    direction[:, columns], axis=1, keepdims=True
                )
                offset = xp.where(xp.abs(speed) > rounding, xp.sign(speed) * FAR, offset)
            offsets.append(offset)
        return self._replace(offsets=tuple(offsets))

    def average(self, values: PerRow, weights: PerRow | None = None) -> PerRow:
        """Return each batch element's weighted mean over the rows."""
        weights = self.weights if weights is None else weights
        xp = namespace(values, weights)
        if values.shape[-1] == 1:
            return values
        total = values @ weights if weights.ndim == 1 else xp.vecdot(values, weights)
        return (total / xp.maximum(weights.sum(axis=-1), 1e-30))[..., None]
