"""The arrowhead pattern of a long series, whose one leading block is tridiagonal."""

from dataclasses import dataclass

import jax
import numpy as np

from ._arrowhead import Arrowhead, Vectors
from ._batch import Array
from ._tridiagonal import TridiagonalInverse, shift_back, shift_forward


@jax.tree_util.register_static
@dataclass(frozen=True)
class Chain(Arrowhead):
    """Each row of the block holds its entries below, on and above the diagonal."""

    @property
    def band_width(self) -> int:
        return 3

    def locate(self, row: Array, column: Array) -> Array:
        leading = self.leading_count
        offset = np.where(column < leading, 1 - row, self.band_width - leading)
        return super().locate(row, column) + (row < leading) * offset

    def transpose_blocks(self, blocks: Array) -> Array:
        below, diagonal, above = _split_bands(blocks)
        return _join_bands(shift_forward(above), diagonal, shift_back(below))

    def multiply_blocks(self, blocks: Array, leading: Array) -> Array:
        (below, diagonal, above), x = _split_bands(blocks), leading[..., 0, :]
        return (below * shift_forward(x) + diagonal * x + above * shift_back(x))[..., None, :]


def _split_bands(blocks: Array) -> tuple[Vectors, ...]:
    return np.unstack(blocks[..., 0, :], axis=-2)


def _join_bands(*bands: Vectors) -> Array:
    return np.stack(bands, axis=-2)[..., None, :]


class ChainInverse:
    """What `BlockInverse` is to blocks that are dense."""

    def __init__(self, pattern: Chain, blocks: Array) -> None:
        below, diagonal, _ = _split_bands(blocks)
        self.pattern, self.inverse = pattern, TridiagonalInverse(diagonal, below)
        self.pivots = self.inverse.pivots

    def solve(self, leading: Array) -> Array:
        return (self.inverse @ leading[..., 0, :])[..., None, :]

    def solve_columns(self, right: Array) -> Array:
        return np.moveaxis(self.solve(np.moveaxis(right, -2, 0)), 0, -2)

    def multiply_columns(self, blocks: Array, right: Array) -> Array:
        columns = np.moveaxis(right, -2, 0)
        return np.moveaxis(self.pattern.multiply_blocks(blocks[:, None], columns), 1, -2)

    def select_entries(self) -> Array:
        below = self.inverse.below
        return _join_bands(below, self.inverse.diagonal, shift_back(below))

    def select_products(self, left: Array, right: Array) -> Array:
        left, right = (np.moveaxis(x[:, 0], -2, 0) for x in (left, right))
        bands = shift_forward(right), right, shift_back(right)
        return _join_bands(*(np.einsum("rem,rem->em", left, x) for x in bands))

    def compute_traces(self, blocks: Array) -> Array:
        below, diagonals, _ = _split_bands(blocks)
        return self.inverse.compute_traces(diagonals, below)

    def correlate(self, noise: Array) -> Array:
        return self.inverse.correlate(noise[..., 0, :])[..., None, :]
