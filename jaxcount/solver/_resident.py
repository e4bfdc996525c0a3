"""Batches padded to the shapes of traced executables, and responses that stay on their device."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import numpy as np

from ..model import Dense, ModelData
from ..numerics import allocate_aligned
from ..objectives import Likelihood
from ..runtime import choose_tile_size, is_on_cpu, round_up_batch_size, round_up_size, run_compiled
from ._problem import Estimator, Problem

#: The responses in one row loop. XLA keeps a loop on the calling thread only if none of its
#: buffers is larger than 512 bytes.
LANE_COUNT = 64


@dataclass(frozen=True)
class Resident:
    """Responses that stand in for a NumPy array. Only the indexed ones leave the device."""

    padded: jax.Array
    shape: tuple[int, int]
    ndim: ClassVar[int] = 2

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.padded, dtype)[: self.shape[0], : self.shape[1]]

    def __getitem__(self, indices: np.ndarray | slice) -> np.ndarray:
        if is_on_cpu() or isinstance(indices, slice):
            return np.asarray(self)[indices]
        rows = run_compiled(
            _gather, self.padded, np.resize(indices, round_up_batch_size(len(indices)))
        )
        return np.asarray(rows)[: len(indices), : self.shape[1]]

    def __matmul__(self, weights: np.ndarray) -> np.ndarray:
        if is_on_cpu():
            return np.asarray(self) @ weights
        weights = np.pad(weights, (0, self.padded.shape[1] - len(weights)))
        return np.asarray(run_compiled(_sum_rows, self.padded, weights))[: len(self)]

    def max(self) -> float:
        return np.asarray(self).max()


def _gather(responses: jax.Array, indices: jax.Array) -> jax.Array:
    return responses[indices]


def _sum_rows(responses: jax.Array, weights: jax.Array) -> jax.Array:
    return responses @ weights


@dataclass(frozen=True)
class Padding:
    """Pads to `batch_size`, and to `round_up_size(row_count)`, by repeating the last value."""

    batch_size: int
    row_count: int

    @property
    def tile_size(self) -> int:
        return choose_tile_size(round_up_size(self.row_count), self.batch_size)

    def pad_batch(self, array: np.ndarray, width: int | None = None) -> np.ndarray:
        """Elements past the last tile in use are never read, so they are left uninitialised."""
        count, *middle, row_count = array.shape
        shape = (self.batch_size, *middle, row_count if width is None else width)
        padded = allocate_aligned(int(np.prod(shape)), array.dtype).reshape(shape)
        padded[:count, ..., :row_count], padded[:count, ..., row_count:] = array, array[..., -1:]
        padded[count : count + max(self.tile_size, LANE_COUNT)] = padded[count - 1]
        return padded

    def pad_rows(self, array: np.ndarray, shared_ndim: int = 1) -> np.ndarray:
        if isinstance(array, Resident):
            return array.padded
        width = round_up_size(self.row_count) if array.shape[-1] == self.row_count else 1
        if array.ndim > shared_ndim:
            return self.pad_batch(array, width)
        return array[..., np.minimum(np.arange(width), array.shape[-1] - 1)]

    def pad_problem(self, problem: Problem) -> Problem:
        """The added rows have weight 0. Only REML reads the basis, so others get an empty one."""
        model, data = problem.likelihood
        designs = [
            Dense(self.pad_rows(design.columns, 2)) if isinstance(design, Dense) else design
            for design in data.designs
        ]
        response, weights, trials, *offsets = map(
            self.pad_rows, (data.response, data.weights, data.trials, *data.offsets)
        )
        weights[..., self.row_count :] = 0
        data = ModelData(response, tuple(designs), tuple(offsets), weights, trials)
        model, fixed = jax.tree.map(
            lambda leaf: self.pad_batch(leaf) if leaf.ndim == 2 else leaf,
            (model, problem.fixed),
        )
        terms = [
            replace(
                term, codes=self.pad_rows(term.codes), columns=self.pad_rows(term.columns.T, 2).T
            )
            for term in problem.latent.terms
        ]
        basis = problem.basis if problem.estimator is Estimator.reml else np.zeros((0, 0))
        return Problem(
            Likelihood(model, data),
            self.pad_batch(basis) if basis.ndim == 3 else basis,
            fixed,
            replace(problem.latent, terms=tuple(terms)),
            problem.estimator,
        )
