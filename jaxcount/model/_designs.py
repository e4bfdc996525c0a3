"""A part's design as an operator: the three products that a likelihood needs of it."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ..numerics import namespace
from ._batch import Array, BatchIndices, PerRow, set_shared_ndims

Coefficients = Float[Array, "batch p"]
#: A matrix over the columns of one part and of another, for each batch element or shared.
Gram = Float[Array, "_ _ _"]

_MAX_FUSED_WIDTH = 12
# BLAS is slower over many tiny matrix products than over their dot products.
_MAX_VECDOT_WIDTH = 5
_MAX_PRODUCT_COUNT = 1 << 24


@jax.tree_util.register_static
@dataclass(frozen=True)
class Constant:
    """An intercept alone, or with a width of 0 no column at all. All rows get one predictor."""

    column_count: int = 1

    @property
    def columns(self) -> Float[Array, "p 1"]:
        return np.ones((self.column_count, 1))

    def apply(self, coefficients: Coefficients) -> PerRow:
        return coefficients if self.column_count else coefficients.sum(axis=1, keepdims=True)

    def transpose(self, values: PerRow) -> Float[Array, "_ p"]:
        # A matrix product is several times as fast as `sum`, in NumPy and in XLA.
        return values @ np.ones((values.shape[-1], self.column_count), values.dtype)

    def gram(self, weights: PerRow, other: Design) -> Gram:
        return other.transpose(weights)[:, None][:, : self.column_count]

    def select_rows(self, rows: BatchIndices) -> Constant:
        return self

    def prepare_batch(self, batch_size: int) -> Constant:
        return self


@set_shared_ndims(columns=2, pairs=2)
class Dense(NamedTuple):
    """A matrix that the batch shares, or one for each element."""

    columns: Float[Array, "... p rows"]
    #: The product of each pair of columns, which makes a whole batch's Gram one matrix product.
    pairs: Float[Array, "pairs rows"] | None = None

    @property
    def column_count(self) -> int:
        return self.columns.shape[-2]

    @property
    def is_shared(self) -> bool:
        return self.columns.ndim == 2

    def apply(self, coefficients: Coefficients) -> PerRow:
        """X b"""
        if namespace(coefficients) is not np and self.column_count <= _MAX_FUSED_WIDTH:
            # A sum of a few columns fuses with the code that uses it. A matrix product does not.
            terms = [
                coefficients[:, j, None] * self.columns[..., j, :] for j in range(self.column_count)
            ]
            return sum(terms[1:], terms[0])
        if self.is_shared:
            return coefficients @ self.columns
        return (coefficients[:, None] @ self.columns)[:, 0]

    def transpose(self, values: PerRow) -> Float[Array, "_ p"]:
        """X' v"""
        if self.is_shared:
            return values @ self.columns.T
        return namespace(values, self.columns).vecdot(self.columns, values[:, None])

    def gram(self, weights: PerRow, other: Design) -> Gram:
        """X' diag(w) Z, where Z is the other design."""
        if isinstance(other, Constant):
            return other.gram(weights, self).mT
        if other is self and self.pairs is not None:
            return (weights @ self.pairs.T)[:, index_lower_triangle(self.column_count)[2]]
        left, right = self.columns, other.columns
        if other.column_count > self.column_count:
            return other.gram(weights, self).mT
        is_batch = self.is_shared and other.is_shared and len(weights) > 2 * self.column_count
        if (is_batch and left.size * other.column_count <= _MAX_PRODUCT_COUNT) or namespace(
            weights
        ) is not np:
            products = left[..., None, :] * right[..., None, :, :]
            crossed = Dense(products.reshape(*products.shape[:-3], -1, left.shape[-1]))
            return crossed.transpose(weights).reshape(-1, self.column_count, other.column_count)
        if self.column_count <= _MAX_VECDOT_WIDTH:
            return np.vecdot(left[..., None, :], (right * weights[:, None])[:, None])
        return left @ (right * weights[:, None]).mT

    def select_rows(self, rows: BatchIndices) -> Dense:
        return Dense(self.columns[..., rows])

    def prepare_batch(self, batch_size: int) -> Dense:
        """Return this design with its `pairs`, if `batch_size` amortises them."""
        if (
            not self.is_shared
            or batch_size < 4
            or self.columns.size * self.column_count > _MAX_PRODUCT_COUNT
        ):
            return self
        if namespace(self.columns) is np and batch_size < 2 * self.column_count:
            return self
        first, second, _ = index_lower_triangle(self.column_count)
        return Dense(self.columns, self.columns[first] * self.columns[second])


Design = Constant | Dense
ONES = Constant()


@cache
def index_lower_triangle(width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the row and column of each entry, and the entry at each index of the full matrix."""
    first, second = np.tril_indices(width)
    indices = np.empty((width, width), int)
    indices[first, second] = indices[second, first] = np.arange(len(first))
    return first, second, indices
