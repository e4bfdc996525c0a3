"""The inverse of a symmetric arrowhead matrix, by the Schur complement of its blocks."""

from contextlib import suppress

import numpy as np
from jaxtyping import Float

from ..numerics import namespace
from ._arrowhead import Arrowhead, Packed, Vectors, concatenate, contract, inner, merge_axes
from ._batch import Array, assign
from ._chain import Chain, ChainInverse

#: Replaces the curvature of an effect that no row informs. Its Gaussian integral is then 1.
IDLE_CURVATURE = 2 * np.pi
# On wider matrices, BLAS and LAPACK beat operations along the batch.
_MAX_SWEPT_WIDTH = 10


class BlockInverse:
    """That of the leading blocks. A vector is (q, G, batch), and r columns are (q, G, r, batch)."""

    def __init__(self, pattern: Arrowhead, blocks: Array) -> None:
        self.pattern, (self.inverse, pivots) = pattern, _invert(blocks)
        self.pivots = merge_axes(pivots, -3)

    def solve(self, leading: Array) -> Array:
        return self.pattern.multiply_blocks(self.inverse, leading)

    def solve_columns(self, right: Array) -> Array:
        return _multiply_blocks(self.inverse, right)

    def multiply_columns(self, blocks: Array, right: Array) -> Array:
        """Return each of a stack of `blocks` times the columns `right`."""
        return _multiply_blocks(blocks, right)

    def select_entries(self) -> Array:
        return self.inverse

    def select_products(self, left: Array, right: Array) -> Array:
        """Return the entries of `left` `right`' that lie in the blocks."""
        return contract("agrm,bgrm->abgm", left, right)

    def compute_traces(self, blocks: Array) -> Array:
        within = self.solve_columns(blocks.swapaxes(-3, -2)).swapaxes(-3, -2)
        return _sum_products(within, within.swapaxes(1, 2))

    def correlate(self, noise: Array) -> Array:
        root = _compute_root(self.inverse.transpose(2, 3, 0, 1))
        return np.einsum("gmab,...bgm->...agm", root, noise)


class Inverse:
    """P + U T U', where P inverts the blocks and T inverts their Schur complement.

    A matrix that is not positive definite gets a pivot that is not positive, and the inverse of a
    nearby matrix that is. On the host, a direction of the corner whose curvature is below its
    effects' `min_curvatures` gets `IDLE_CURVATURE`. In a trace it gets NaN.
    """

    def __init__(self, pattern: Arrowhead, matrix: Packed, min_curvatures: Vectors) -> None:
        self.pattern, (blocks, right, below, corner) = pattern, pattern.unpack(matrix)
        self.of_blocks = (
            ChainInverse(pattern, blocks)
            if isinstance(pattern, Chain)
            else BlockInverse(pattern, blocks)
        )
        self.of_complement, self.coupling, self.pivots = corner, right, self.of_blocks.pivots
        if pattern.corner_width:
            self.coupling = -self.of_blocks.solve_columns(right)
            complement = corner + _multiply(below, _stack_rows(self.coupling))
            self.of_complement, pivots = _invert_corner(complement, min_curvatures)
            self.pivots = concatenate([self.pivots, pivots])

    def __matmul__(self, vectors: Vectors) -> Vectors:
        leading, others = self.pattern.split(vectors)
        top = self.of_blocks.solve(leading)
        if self.pattern.corner_width:
            others = others + contract("agrm,...agm->...rm", self.coupling, leading)
            others = contract("rsm,...sm->...rm", self.of_complement, others)
            top += contract("agrm,...rm->...agm", self.coupling, others)
        return self.pattern.join(top, others)

    def solve_blocks(self, vectors: Vectors) -> Vectors:
        """Return P v: the solution with the corner's effects fixed at 0."""
        leading, others = self.pattern.split(vectors)
        return self.pattern.join(self.of_blocks.solve(leading), 0 * others)

    def select_entries(self) -> Packed:
        """Return the entries of the inverse that lie in the pattern."""
        if not self.pattern.corner_width:
            return merge_axes(self.of_blocks.select_entries(), 0)
        rows = _multiply(_stack_rows(self.coupling), self.of_complement)
        right = rows.reshape(self.coupling.shape)
        blocks = self.of_blocks.select_entries() + self.of_blocks.select_products(
            right, self.coupling
        )
        return self.pattern.pack(blocks, right, rows.swapaxes(0, 1), self.of_complement)

    def compute_traces(self, stack: Packed) -> Float[Array, "k k batch"]:
        """Return tr(S A S B) for each two symmetric matrices of `stack`, with S as this inverse."""
        blocks, right, below, corner = self.pattern.unpack(stack)
        total = self.of_blocks.compute_traces(blocks)
        if not self.pattern.corner_width:
            return total
        coupling, side = (
            _stack_rows(self.coupling),
            self.of_blocks.multiply_columns(blocks, self.coupling) + right,
        )
        scaled = _multiply(_stack_rows(side), self.of_complement)
        total += 2 * _sum_products(self.of_blocks.solve_columns(side), scaled)
        rest = _multiply(_multiply(below, coupling) + corner, self.of_complement)
        rest += _multiply(coupling.swapaxes(0, 1), scaled)
        return total + _sum_products(rest, rest.swapaxes(1, 2))

    def correlate(self, noise: Vectors) -> Vectors:
        """Return standard normal `noise`, transformed to have this inverse as its covariance."""
        leading, others = self.pattern.split(noise)
        top = self.of_blocks.correlate(leading)
        root = _compute_root(self.of_complement.transpose(2, 0, 1))
        others = np.einsum("mrs,...sm->...rm", root, others)
        top += np.einsum("agrm,...rm->...agm", self.coupling, others)
        return self.pattern.join(top, others)

    def compute_corner_loadings(self) -> Float[np.ndarray, "r effects batch"]:
        """Return vectors whose outer products sum to U T U'."""
        root = _compute_root(self.of_complement.transpose(2, 0, 1)).T
        return self.pattern.join(np.einsum("agrm,srm->sagm", self.coupling, root), root)


def _sum_products(left: Array, right: Array) -> Array:
    return inner(merge_axes(left, 1), merge_axes(right, 1))


def _stack_rows(right: Array) -> Float[Array, "... qG r batch"]:
    return merge_axes(right, -4, -2)


def _multiply(left: Array, right: Array) -> Array:
    """Return the product of (..., i, j, batch) and (..., j, k, batch) matrices."""
    if namespace(left, right) is not np or left.shape[-3] * left.shape[-2] <= _MAX_SWEPT_WIDTH:
        return contract("...ijm,...jkm->...ikm", left, right)
    left, right = (np.ascontiguousarray(x.mT.swapaxes(-3, -2)) for x in (left, right))
    return (left @ right).swapaxes(-3, -2).mT


def _multiply_blocks(blocks: Array, right: Array) -> Array:
    if blocks.shape[-3] <= _MAX_SWEPT_WIDTH or namespace(blocks, right) is not np:
        return contract("...abgm,...bgrm->...agrm", blocks, right)
    left, right = np.moveaxis(blocks, (-4, -3), (-2, -1)), np.moveaxis(right, (-4, -2), (-2, -1))
    product = np.ascontiguousarray(left) @ np.ascontiguousarray(right)
    return np.moveaxis(product, (-2, -1), (-4, -2))


def _compute_root(covariances: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(covariances).all(axis=(-2, -1), keepdims=True)
    return np.linalg.cholesky(np.where(is_finite, covariances, np.eye(covariances.shape[-1])))


def _invert(matrices: Array) -> tuple[Array, Array]:
    """Return the inverses of (q, q, ...) `matrices`, and their pivots.

    In the inverse, 1 replaces a pivot that is not positive, since that is a normal prior's.
    """
    xp, column_count = namespace(matrices), len(matrices)
    if column_count == 1:
        return 1 / xp.where(matrices > 0, matrices, 1), matrices[0]
    if column_count > _MAX_SWEPT_WIDTH:
        inverse, pivots = _invert_by_lapack(matrices.reshape(column_count, column_count, -1).T)
        return inverse.T.reshape(matrices.shape), pivots.T.reshape(matrices.shape[1:])
    pivots = xp.zeros(matrices.shape[1:])
    for j in range(column_count):
        column, pivots = matrices[j], assign(pivots, j, matrices[j, j])
        reciprocal = 1 / xp.where(column[j] > 0, column[j], 1)
        scaled = column * reciprocal
        matrices = matrices - column[:, None] * scaled
        scaled = assign(scaled, j, -reciprocal)
        matrices = assign(assign(matrices, j, scaled), np.s_[:, j], scaled)
    return -matrices, pivots


def _invert_by_lapack(matrices: Array) -> tuple[Array, Array]:
    """Return the inverses of (count, q, q) `matrices`, and numbers that multiply to each
    determinant."""
    xp = namespace(matrices)
    is_finite = xp.isfinite(matrices).all(axis=(1, 2))[:, None]
    matrices = xp.where(is_finite[:, None], matrices, np.eye(matrices.shape[-1]))
    with suppress(np.linalg.LinAlgError):
        pivots = xp.diagonal(xp.linalg.cholesky(matrices), axis1=1, axis2=2) ** 2
        return xp.linalg.inv(matrices), xp.where(is_finite, pivots, np.nan)
    values, axes = np.linalg.eigh(matrices)
    inverse = (axes / np.where(values > 0, values, 1)[:, None]) @ axes.mT
    return inverse, np.where(is_finite, values, np.nan)


def _invert_corner(matrix: Array, min_curvatures: Vectors) -> tuple[Array, Array]:
    xp, (inverse, pivots) = namespace(matrix), _invert(matrix)
    floors = xp.broadcast_to(min_curvatures, pivots.shape)
    is_regular = (pivots > 0).all(axis=0) & (xp.einsum("rrm,rm->m", inverse, floors) < 1)
    if xp is not np:
        return xp.where(is_regular, inverse, np.nan), pivots
    if (indices := np.flatnonzero(~is_regular & np.isfinite(matrix).all(axis=(0, 1)))).size:
        floors = floors[:, indices].T
        scale = floors[:, :, None] ** -0.5
        values, axes = np.linalg.eigh(scale * matrix[..., indices].T * scale.mT)
        values = np.where(np.abs(values) < 1, IDLE_CURVATURE / floors[:, -1:], values)
        inverse[..., indices] = ((scale * axes / np.abs(values)[:, None]) @ (scale * axes).mT).T
        pivots[:, indices] = (values * floors).T
    return inverse, pivots
