"""The design Z of latent effects as an operator, with the batch as the last axis."""

from collections.abc import Iterable
from functools import cached_property, reduce
from itertools import product
from operator import add

import jax
import numpy as np
import scipy
from jaxtyping import Float

from ..numerics import namespace
from ._arrowhead import Arrowhead, Packed, Vectors, concatenate, merge_axes
from ._batch import Array
from ._designs import Dense

ByRow = Float[Array, "#rows #batch"]


def add_all(arrays: Iterable[Array]) -> Array:
    """Return `sum(arrays)`, without its pass over the first."""
    return reduce(add, arrays)


class Indexed:
    """A sparse design whose `indices` and `values` are (rows, batch or 1, entries in a row)."""

    def __init__(self, indices: Array, values: Array, column_count: int) -> None:
        xp = namespace(indices, values)
        self.indices, self.values = xp.broadcast_arrays(indices, values)
        self.column_count, self.batch_size = column_count, self.indices.shape[1]

    def apply(self, coefficients: Vectors) -> ByRow:
        if namespace(coefficients, self.indices) is np:
            return self._multiply(self.matrices[0], coefficients)
        return add_all(coefficients[indices] * values for indices, values in self._list_entries())

    def transpose(self, weights: ByRow) -> Vectors:
        if namespace(weights, self.indices) is np:
            return self._multiply(self.matrices[1], weights)
        sums = jax.numpy.zeros((self.column_count, weights.shape[-1]))
        for indices, values in self._list_entries():
            sums = sums.at[indices].add(weights * values, mode="promise_in_bounds")
        return sums

    def _list_entries(self) -> list[tuple[Array, Array]]:
        """A trace takes only designs that the batch shares."""
        return [(self.indices[:, 0, j], self.values[..., j]) for j in range(self.values.shape[2])]

    @cached_property
    def matrices(self) -> tuple[scipy.sparse.sparray, scipy.sparse.sparray]:
        """The designs of a batch are interleaved, as its values are in memory."""
        row_count, batch_size, entry_count = self.indices.shape
        indices = self.indices * batch_size + np.arange(batch_size)[:, None]
        shape = row_count * batch_size, self.column_count * batch_size
        dtype = scipy.sparse.get_index_dtype(maxval=max(indices.size, shape[1]))
        row_starts = np.arange(0, indices.size + 1, entry_count, dtype=dtype)
        arrays = self.values.ravel(), indices.astype(dtype, order="C").ravel(), row_starts
        matrix = scipy.sparse.csr_array(arrays, shape)
        return matrix, matrix.T

    def _multiply(self, matrix: scipy.sparse.sparray, dense: np.ndarray) -> np.ndarray:
        if self.batch_size == 1:
            return matrix @ dense
        return (matrix @ dense.ravel()).reshape(-1, self.batch_size)


class LatentDesign:
    """A matrix Z_a for each part a that has latent effects. The mean's may end in dense columns."""

    def __init__(self, pattern: Arrowhead, sparse: dict[int, Indexed], dense: Dense | None) -> None:
        self.pattern, self.sparse, self.dense = pattern, sparse, dense
        self.parts = tuple(sorted({*sparse, *[0] * bool(dense)}))
        self.part_pairs = tuple(product(self.parts, self.parts))
        self._dense_start = pattern.effect_count - (dense.column_count if dense else 0)

    def apply(self, effects: Vectors) -> dict[int, ByRow]:
        """Return Z_a b for each part."""
        shifts = {part: design.apply(effects) for part, design in self.sparse.items()}
        if self.dense:
            shifts[0] = self.dense.apply(effects[self._dense_start :].T).T + shifts.get(0, 0)
        return shifts

    def transpose(self, values: dict[int, ByRow]) -> Vectors:
        """Return the sum of Z_a' v_a."""
        dense = [self.dense.transpose(values[0].T).T] if self.dense else []
        return concatenate(self._transpose_sparse(values) + dense)

    def compute_gram(self, weights: dict[tuple[int, int], ByRow]) -> Packed:
        """Return the sum of Z_a' diag(w_ab) Z_b."""
        terms = [pairs.transpose(weights[parts]) for parts, pairs in self._pairs.items()]
        if dense := self.dense:
            rows = dense.gram(weights[0, 0].T, dense).T / 2
            xp = namespace(rows)
            if self.sparse:
                crossed = [
                    self._transpose_sparse({a: weights[a, 0] * x for a in self.sparse})[0]
                    for x in self._dense_columns
                ]
                rows = concatenate([xp.stack(crossed), rows])
            half = xp.pad(
                merge_axes(rows, 0), ((self.pattern.locate_row(self._dense_start), 0), (0, 0))
            )
            terms.append(half + self.pattern.transpose(half))
        return add_all(terms)

    def compute_variances(self, covariance: Packed) -> dict[tuple[int, int], ByRow]:
        """Return the diagonal of Z_a C Z_b' for each two parts."""
        variances = {parts: pairs.apply(covariance) for parts, pairs in self._pairs.items()}
        if dense := self.dense:
            rows = covariance[self.pattern.locate_row(self._dense_start) :]
            rows = rows.reshape(dense.column_count, -1, rows.shape[-1])
            products = rows[:, self._dense_start :].T @ dense.columns * dense.columns
            variances[0, 0] = products.sum(axis=1).T + variances.get((0, 0), 0)
            for a, design in self.sparse.items():
                crossed = add_all(
                    design.apply(row) * x for row, x in zip(rows, self._dense_columns)
                )
                for parts in ((a, 0), (0, a)):
                    variances[parts] = crossed + variances.get(parts, 0)
        return variances

    def _transpose_sparse(self, values: dict[int, ByRow]) -> list[Vectors]:
        sums = [design.transpose(values[part]) for part, design in self.sparse.items()]
        return [add_all(sums)[: self._dense_start]] if sums else []

    @property
    def _dense_columns(self) -> list[ByRow]:
        assert self.dense
        columns = self.dense.columns
        return list(columns.reshape(-1, *columns.shape[-2:]).transpose(1, 2, 0))

    @cached_property
    def _pairs(self) -> dict[tuple[int, int], Indexed]:
        """Designs whose columns are the entries of a packed matrix."""
        pairs = {}
        for (a, left), (b, right) in product(self.sparse.items(), repeat=2):
            indices = self.pattern.locate(left.indices[..., None], right.indices[..., None, :])
            values = left.values[..., None] * right.values[..., None, :]
            flat = [array.reshape(*array.shape[:2], -1) for array in (indices, values)]
            pairs[a, b] = Indexed(flat[0], flat[1], self.pattern.size)
        return pairs
