"""A model with the user's own matrices, for the fitted rows or for new ones."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..model import (
    NO_LATENT_EFFECTS,
    Constant,
    Dense,
    Design,
    LargeFactor,
    LatentEffects,
    LatentTerm,
    Model,
    ModelData,
    compute_slices,
    set_shared_ndims,
)
from ..solver import Estimator, Problem, build_problem


@set_shared_ndims(matrices=2, smooths=2)
class Regression(NamedTuple):
    """A leading axis runs over the responses of a batch."""

    model: Model
    matrices: tuple[np.ndarray, ...]  # for each part, (n, p) or (B, n, p)
    offsets: tuple[np.ndarray, ...]  # for each part, (n,) or (B, n)
    weights: np.ndarray  # (n,) or (B, n)
    trials: np.ndarray  # (n,) or (B, n); ones if the family has none
    estimator: Estimator = Estimator.ml
    groupings: tuple[LatentTerm, ...] = ()  # of the random effects
    nodes: int | None = None
    #: With one, the mean's columns are centred within its levels.
    factor: LargeFactor | None = None
    smooths: np.ndarray | None = None  # as in `Problem`

    @property
    def latent(self) -> LatentEffects:
        if not (self.groupings or self.factor):
            return NO_LATENT_EFFECTS
        return LatentEffects.build(self.groupings, self.factor, self.weights, self.nodes)

    def problem(self, response: np.ndarray) -> Problem:
        """Return the problem of fitting each of the (batch, rows) responses."""
        data = ModelData(response, self.designs, self.offsets, self.weights, self.trials)
        return build_problem(self.model, data, self.latent, self.estimator)._replace(
            smooths=self.smooths
        )

    def find_boundary_rows(self, finite: np.ndarray) -> np.ndarray:
        """Return the rows to which (k,) coefficients give an impossible value, such as a mean below
        0.
        """
        is_outside = np.zeros(self.weights.shape[-1], bool)
        for part, sign in self.model.get_boundary_signs().items():
            matrix, values = self.matrices[part], finite[self.slices[part]]
            tolerance = 1e-8 * (np.abs(values).max(initial=0) + np.abs(matrix) @ np.abs(values))
            is_outside |= sign * (matrix @ values + self.offsets[part]) < -tolerance
        return is_outside

    @property
    def designs(self) -> tuple[Design, ...]:
        return tuple(Dense(m.mT) if m.shape[-1] else Constant(0) for m in self.matrices)

    @property
    def slices(self) -> list[slice]:
        return compute_slices([matrix.shape[-1] for matrix in self.matrices])

    def get_slice(self, part: str) -> slice:
        """Return the indices of a part's coefficients, which are none if the family lacks it."""
        return dict(zip(self.model.family.parts, self.slices)).get(part, slice(0, 0))

    def rows(self, indices: slice | np.ndarray) -> Regression:
        return Regression(
            self.model,
            tuple(matrix[..., indices, :] for matrix in self.matrices),
            tuple(offset[..., indices] for offset in self.offsets),
            self.weights[..., indices],
            self.trials[..., indices],
            factor=self.factor and self.factor.select_rows(indices),
        )

    def gather(self, rows: np.ndarray) -> Regression:
        """Return, for each batch element, the rows at its (batch, m) indices `rows`."""
        batch_indices = np.arange(len(rows))[:, None]

        def select(values: np.ndarray, shared_ndim: int = 1) -> np.ndarray:
            return values[rows] if values.ndim == shared_ndim else values[batch_indices, rows]

        return self._replace(
            matrices=tuple(select(matrix, 2) for matrix in self.matrices),
            offsets=tuple(map(select, self.offsets)),
            weights=select(self.weights),
            trials=select(self.trials),
            groupings=tuple(
                replace(g, codes=select(g.codes), columns=select(g.columns, 2))
                for g in self.groupings
            ),
            factor=self.factor and self.factor.gather(rows),
        )
