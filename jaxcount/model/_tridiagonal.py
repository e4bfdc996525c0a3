"""Symmetric tridiagonal matrices, in time linear in their size.

Positions are the second last axis and the batch is the last. Each recurrence is solved by odd-even
reduction, so that it takes a logarithmic number of array operations.
"""

from functools import cached_property

import numpy as np

from ._arrowhead import Vectors, inner


def shift_forward(values: Vectors) -> Vectors:
    """Return each position's previous value, and 0 at the first."""
    return np.concatenate([np.zeros_like(values[..., :1, :]), values[..., :-1, :]], axis=-2)


def shift_back(values: Vectors) -> Vectors:
    """Return each position's next value, and 0 at the last."""
    return np.concatenate([values[..., 1:, :], np.zeros_like(values[..., :1, :])], axis=-2)


def solve_recurrence(coefficients: Vectors, inputs: Vectors) -> Vectors:
    """Return y, where y[i] = inputs[i] + coefficients[i] y[i - 1]."""
    if (count := inputs.shape[-2]) < 2:
        return inputs
    odd_inputs = coefficients[1::2] * inputs[..., :-1:2, :]
    odd_inputs += inputs[..., 1::2, :]
    odd = solve_recurrence(coefficients[1::2] * coefficients[:-1:2], odd_inputs)
    result = np.empty((*odd.shape[:-2], count, odd.shape[-1]))
    result[..., 0, :], result[..., 1::2, :] = inputs[..., 0, :], odd
    result[..., 2::2, :] = coefficients[2::2] * odd[..., : (count - 1) // 2, :]
    result[..., 2::2, :] += inputs[..., 2::2, :]
    return result


def _compute_pivots(diagonal: Vectors, squares: Vectors) -> Vectors:
    """Return d, where d[i] = diagonal[i] - squares[i] / d[i - 1]."""
    if (count := len(diagonal)) < 2:
        return diagonal
    inner_count = (count - 1) // 2
    # What eliminating its even neighbours subtracts from each odd position.
    left, right = squares[1::2] / diagonal[:-1:2], np.zeros_like(diagonal[1::2])
    right[:inner_count] = squares[2::2] / diagonal[2::2]
    pivots = diagonal.copy()
    pivots[1::2] = right + _compute_pivots(
        diagonal[1::2] - left - right, left * shift_forward(right)
    )
    pivots[2::2] -= squares[2::2] / pivots[1::2][:inner_count]
    return pivots


class TridiagonalInverse:
    """The inverse of L D L', where `below[i]` is the entry in row i and column i - 1.

    If a matrix is not positive definite, some of its `pivots` are not positive, and this is the
    inverse of a diagonally dominant matrix near it.
    """

    def __init__(self, diagonal: Vectors, below: Vectors) -> None:
        self.pivots = pivots = _compute_pivots(diagonal, below**2)
        if not (is_definite := (pivots > 0).all(axis=0)).all():
            others = np.abs(below) + np.abs(shift_back(below))
            dominant = _compute_pivots(others + np.abs(diagonal - others), below**2)
            pivots = np.where(is_definite, pivots, dominant)
        self.reciprocals = 1 / pivots
        #: Minus the entries below the diagonal of L.
        self.multipliers = -below * shift_forward(self.reciprocals)

    def __matmul__(self, vectors: Vectors) -> Vectors:
        scaled = self.reciprocals * solve_recurrence(self.multipliers, vectors)
        return self._solve_backward(self.multipliers, scaled)

    @cached_property
    def diagonal(self) -> Vectors:
        return self._solve_backward(self.multipliers**2, self.reciprocals)

    @property
    def below(self) -> Vectors:
        return self.multipliers * self.diagonal

    def compute_traces(self, diagonals: Vectors, below: Vectors) -> np.ndarray:
        """Return tr(S A S B) for each two of a stack: minus the Hessian of the log-determinant."""
        multipliers = self.multipliers
        pivots_dot = solve_recurrence(multipliers**2, diagonals + 2 * multipliers * below)
        below_dot = below + multipliers * shift_forward(pivots_dot)
        weights, relative = shift_forward(self.reciprocals), pivots_dot * self.reciprocals
        return inner(relative, relative) + inner(below_dot, 2 * weights * self.diagonal * below_dot)

    def correlate(self, noise: Vectors) -> Vectors:
        """Return standard normal `noise`, transformed to have this inverse as its covariance."""
        return self._solve_backward(self.multipliers, np.sqrt(self.reciprocals) * noise)

    @staticmethod
    def _solve_backward(coefficients: Vectors, inputs: Vectors) -> Vectors:
        """Return y, where y[i] = inputs[i] + coefficients[i + 1] y[i + 1]."""
        return solve_recurrence(shift_back(coefficients)[::-1], inputs[..., ::-1, :])[..., ::-1, :]
