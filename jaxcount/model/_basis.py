"""Orthonormal coordinates for a design, so that no fit depends on how its columns are scaled."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from jaxtyping import Float

from ..numerics import namespace
from ._batch import Array, assign, run_for_loop

Matrix = Float[Array, "... rows p"]
Weights = Float[Array, "... rows"]

# A column is aliased when this little of it lies outside the span of the earlier ones.
_ALIASING_RTOL = 1e-11
# With this much of each column outside that span, the Gram matrix keeps ten digits of the basis.
_MIN_CHOLESKY_FRACTION = 1e-2
_BLOCK_ROW_COUNT = 8192


def compute_orthonormal_basis(matrix: Matrix, weights: Weights) -> Float[Array, "... p p"]:
    """Return T such that the columns of `matrix @ T` have the identity as weighted mean products.

    As in R, a column that earlier ones explain is aliased: its row and column of T are zero.
    """
    xp, column_count = namespace(matrix, weights), matrix.shape[-1]
    root = xp.sqrt(weights / weights.sum(axis=-1, keepdims=True))[..., None]
    columns = _reduce_rows(matrix, root).mT

    # Gram-Schmidt, which, unlike Householder's method, can pass over an aliased column.
    def orthogonalise(j: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        orthonormal, coefficients = state
        column, coefficient = columns[..., j, None, :], 1.0 * (xp.arange(column_count) == j)
        original = xp.linalg.norm(column, axis=-1, keepdims=True)
        for _ in range(2):
            overlap = column @ orthonormal.mT
            column, coefficient = (
                column - overlap @ orthonormal,
                coefficient - overlap @ coefficients,
            )
        norm = xp.linalg.norm(column, axis=-1, keepdims=True)
        scale = 1 / xp.where(norm > _ALIASING_RTOL * original, norm, np.inf)
        index = np.s_[..., j, None, :]
        return assign(orthonormal, index, column * scale), assign(
            coefficients, index, coefficient * scale
        )

    zeros = (
        xp.zeros_like(columns),
        xp.zeros_like(columns, shape=(*columns.shape[:-1], column_count)),
    )
    return run_for_loop(orthogonalise, column_count, zeros)[1].mT


def _reduce_rows(matrix: Matrix, root: Float[Array, "... rows 1"]) -> Float[Array, "... _ p"]:
    """Return a few rows whose columns have the same inner products as those of `matrix * root`."""
    if (xp := namespace(matrix, root)) is not np:
        return xp.linalg.qr(matrix * root, mode="r")
    blocks = [
        slice(start, start + _BLOCK_ROW_COUNT)
        for start in range(0, matrix.shape[-2], _BLOCK_ROW_COUNT)
    ]
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        weighted = (matrix[..., rows, :].mT * root[..., rows, :].mT for rows in blocks)
        gram = sum(columns @ columns.mT for columns in weighted)
        triangle = np.linalg.cholesky(gram, upper=True)
        norms = np.sqrt(np.diagonal(gram, axis1=-2, axis2=-1))
        if (
            np.diagonal(triangle, axis1=-2, axis2=-1) > _MIN_CHOLESKY_FRACTION * norms + 1e-100
        ).all():
            return triangle
    products: Iterator[np.ndarray] = (matrix[..., rows, :] * root[..., rows, :] for rows in blocks)
    triangles = [np.linalg.qr(block, mode="r") for block in products]
    return np.concatenate(triangles, axis=-2)


def spans(matrix: Matrix, columns: Float[Array, "... #rows _"], weights: Weights) -> bool:
    """Return whether `columns` lie in the span of `matrix`, in every batch element."""
    fractions = (weights / weights.sum(axis=-1, keepdims=True))[..., None]
    design = matrix @ compute_orthonormal_basis(matrix, weights)
    outside = columns - design @ (design.mT @ (fractions * columns))
    return bool(
        (
            (fractions * outside**2).sum(axis=-2) <= 1e-14 * (fractions * columns**2).sum(axis=-2)
        ).all()
    )


@np.errstate(all="ignore")
def compute_semidefinite_root(covariance: np.ndarray) -> np.ndarray:
    """Return the Cholesky factor, with a column of 0 where a pivot is rounding error."""
    root, remainder = np.zeros_like(covariance), covariance.copy()
    for j in range(covariance.shape[-1]):
        pivot = remainder[..., j, j, None]
        is_rounding = pivot <= 1e-14 * covariance[..., j, j, None]
        root[..., j:, j] = np.where(is_rounding, 0, remainder[..., j:, j] / np.sqrt(pivot))
        remainder -= root[..., j, None] * root[..., None, :, j]
    return root
