"""Matrices over latent effects: block diagonal in the leading terms, and dense in the others.

Here the batch is the last axis, so that work on a tiny block is vectorised along it. A vector holds
each term's (effects, groups) in turn, and a packed matrix holds its nonzero entries row by row.
Leading axes stack several of either.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ..numerics import namespace
from ._batch import Array

Vectors = Float[Array, "... effects #batch"]
Packed = Float[Array, "... entries #batch"]


def contract(subscripts: str, left: Array, right: Array) -> Array:
    return namespace(left, right).einsum(subscripts, left, right)


def inner(left: Vectors, right: Vectors) -> Float[Array, "j k batch"]:
    """Return the inner product of each vector of one stack with each of another."""
    if left.shape[-1] == right.shape[-1] == 1:
        return (left[..., 0] @ right[..., 0].T)[..., None]
    return contract("jem,kem->jkm", left, right)


def dot(left: Vectors, right: Vectors) -> Float[Array, "... batch"]:
    return contract("...em,...em->...m", left, right)


def concatenate(arrays: list[Array], axis: int = -2) -> Array:
    """Return `np.concatenate`, with no copy if only one array has entries along `axis`."""
    arrays = [array for array in arrays if array.shape[axis]] or arrays[:1]
    return arrays[0] if len(arrays) == 1 else namespace(*arrays).concatenate(arrays, axis=axis)


def merge_axes(array: Array, start: int, stop: int = -1) -> Array:
    shape = array.shape
    return array.reshape(*shape[:start], np.prod(shape[start:stop], dtype=int), *shape[stop:])


class Submatrices(NamedTuple):
    """Those of a matrix with q effects in each of G blocks, and r other effects."""

    blocks: Float[Array, "... q band G batch"]
    right: Float[Array, "... q G r batch"]
    below: Float[Array, "... r qG batch"]
    corner: Float[Array, "... r r batch"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Arrowhead:
    """The sparsity pattern. The leading effects are assigned to the blocks in rotation."""

    #: The index of each term's first effect, and last the number of effects.
    starts: tuple[int, ...]
    block_width: int
    block_count: int

    @property
    def effect_count(self) -> int:
        return self.starts[-1]

    @property
    def band_width(self) -> int:
        """The entries that are stored for each row of a block."""
        return self.block_width

    @property
    def leading_count(self) -> int:
        return self.block_width * self.block_count

    @property
    def corner_width(self) -> int:
        return self.effect_count - self.leading_count

    @property
    def size(self) -> int:
        return self.locate_row(self.effect_count)

    @property
    def is_diagonal(self) -> bool:
        return self.size == self.effect_count

    @cached_property
    def diagonal(self) -> np.ndarray | slice:
        if self.is_diagonal:
            return slice(None)
        return self.locate(np.arange(self.effect_count), np.arange(self.effect_count))

    def locate_row(self, row: int) -> int:
        """Return the packed index at which the rows of the term that starts at `row` start."""
        leading = min(row, self.leading_count)
        return leading * (self.band_width + self.corner_width) + (row - leading) * self.effect_count

    def locate(self, row: Array, column: Array) -> Array:
        """Return the packed index of each entry."""
        xp, leading = namespace(row, column), self.leading_count
        effect, block = xp.divmod(row, self.block_count)
        in_leading_row = effect * self.locate_row(self.block_count) + column
        in_leading_row += (column >= leading) * block * self.corner_width
        in_corner_row = self.locate_row(leading) + (row - leading) * self.effect_count + column
        return xp.where(row < leading, in_leading_row, in_corner_row)

    def unpack(self, matrix: Packed) -> Submatrices:
        *stack, _, batch = matrix.shape
        q, w, count, r = self.block_width, self.band_width, self.block_count, self.corner_width
        leading, stop = self.leading_count, self.locate_row(self.leading_count)
        top = matrix[..., :stop, :].reshape(*stack, q, (w + r) * count, batch)
        bottom = matrix[..., stop:, :].reshape(*stack, r, self.effect_count, batch)
        return Submatrices(
            top[..., : w * count, :].reshape(*stack, q, w, count, batch),
            top[..., w * count :, :].reshape(*stack, q, count, r, batch),
            bottom[..., :leading, :],
            bottom[..., leading:, :],
        )

    def pack(self, blocks: Array, right: Array, below: Array, corner: Array) -> Packed:
        if namespace(blocks, corner) is np and self.corner_width:  # with one copy in place of three
            matrix = np.empty((*corner.shape[:-3], self.size, corner.shape[-1]))
            for view, values in zip(self.unpack(matrix), (blocks, right, below, corner)):
                view[...] = values
            return matrix
        top = concatenate([merge_axes(blocks, -3), merge_axes(right, -3)])
        return concatenate([merge_axes(top, -3), merge_axes(concatenate([below, corner]), -3)])

    def transpose(self, matrix: Packed) -> Packed:
        if self.is_diagonal:
            return matrix
        blocks, right, below, corner = self.unpack(matrix)
        return self.pack(
            self.transpose_blocks(blocks),
            below.swapaxes(-3, -2).reshape(right.shape),
            merge_axes(right, -4, -2).swapaxes(-3, -2),
            corner.swapaxes(-3, -2),
        )

    def transpose_blocks(self, blocks: Array) -> Array:
        return blocks.swapaxes(-4, -3)

    def multiply_blocks(self, blocks: Array, leading: Array) -> Array:
        return contract("abgm,...bgm->...agm", blocks, leading)

    def split(self, vectors: Vectors) -> tuple[Array, Array]:
        """Return the leading effects as (q, G), and the others."""
        *stack, _, batch = vectors.shape
        leading = vectors[..., : self.leading_count, :]
        shape = *stack, self.block_width, self.block_count, batch
        return leading.reshape(shape), vectors[..., self.leading_count :, :]

    def join(self, leading: Array, others: Array) -> Vectors:
        return concatenate([merge_axes(leading, -3), others])

    def multiply(self, matrix: Packed, vectors: Vectors) -> Vectors:
        (blocks, right, below, corner), (leading, others) = self.unpack(matrix), self.split(vectors)
        top = self.multiply_blocks(blocks, leading)
        if self.corner_width:
            top += contract("agrm,...rm->...agm", right, others)
            others = contract("rem,...em->...rm", concatenate([below, corner]), vectors)
        return self.join(top, others)


class BlockDiagonal(NamedTuple):
    """A matrix with one small block, or one scalar, for all the groups of each term."""

    pattern: Arrowhead
    blocks: list[Float[Array, "... q q #batch"]]

    @property
    def T(self) -> BlockDiagonal:
        return BlockDiagonal(self.pattern, [block.swapaxes(-3, -2) for block in self.blocks])

    def __matmul__(self, right: Vectors | Packed) -> Array:
        starts, products = self.pattern.starts, []
        if right.shape[-2] != self.pattern.effect_count:
            starts = tuple(map(self.pattern.locate_row, starts))
        if namespace(right, *self.blocks) is np and all(x.shape[-2] == 1 for x in self.blocks):
            # Scalar blocks are the commonest, and are written in place to save a copy.
            scales = [block[..., 0, :] for block in self.blocks]
            if len(scales) == 1:
                return scales[0] * right
            result = np.empty(np.broadcast_shapes(right.shape, *(x.shape for x in scales)))
            for scale, start, stop in zip(scales, starts, starts[1:]):
                np.multiply(scale, right[..., start:stop, :], result[..., start:stop, :])
            return result
        for block, start, stop in zip(self.blocks, starts, starts[1:]):
            rows, column_count = right[..., start:stop, :], block.shape[-2]
            if column_count == 1:
                products.append(block[..., 0, :] * rows)
                continue
            rows = rows.reshape(
                *rows.shape[:-2], column_count, (stop - start) // column_count, rows.shape[-1]
            )
            products.append(merge_axes(contract("...abm,...bgm->...agm", block, rows), -3))
        return concatenate(products)

    def transform(self, symmetric: Packed) -> Packed:
        """Return F S F'."""
        return self @ self.pattern.transpose(self @ symmetric)
