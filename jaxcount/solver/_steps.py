"""From a score and information to an ascent step, even where the objective is not concave."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from jaxtyping import Float

from ..model import Array, BatchMask, BatchScalars, Mask, Matrices, Params, assign, run_for_loop
from ..numerics import namespace

# Sweeps are accurate while each pivot keeps this fraction of its diagonal entry.
_MIN_PIVOT_FRACTION = 1e-8
_MAX_SWEPT_WIDTH = 64
# Relative to each coordinate's curvature: the smallest divisor, and the most negative curvature
# that rounding can explain.
_MIN_CURVATURE, _CONCAVITY_ATOL = 1e-15, -1e-7
# A point with a lower curvature and a smaller decrement than these is near a saddle point.
_MAX_SADDLE_CURVATURE, _SADDLE_DECREMENT = -1e-2, 1e-2


@runtime_checkable
class Stop(Protocol):
    """An early stopping rule."""

    def holds(self, params: Params, value: BatchScalars) -> BatchMask: ...


class Region(NamedTuple):
    """Where the coordinates may go."""

    fixed: Mask  # stay where they start
    bounded: Mask  # may not fall below zero
    unitless: Mask  # a step of 1 is a large one whatever the data
    #: On the host, a projector for each batch element onto directions in which it may not move.
    constraint: Matrices | None = None
    #: A batch element that this stops counts as not converged.
    stop: Stop | None = None

    def distance(self, move: Params) -> BatchScalars:
        return namespace(move).sqrt((move * move * self.unitless).sum(axis=1))


class Step(NamedTuple):
    direction: Params
    decrement: BatchScalars  # score' information^-1 score
    inverse: Matrices
    concave: BatchMask


def compute_newton_step(
    score: Params,
    information: Matrices,
    free: Mask,
    region: Region,
    radius: BatchScalars,
    damped: bool = False,
) -> Step:
    """Return Newton's step in the `free` coordinates.

    On the host, a step that is long or not concave is taken along each principal axis instead.
    """
    if namespace(score) is not np:
        return _solve_by_sweeps(score, information, free)
    if region.constraint is not None:
        score, information = restrict(score, information, region.constraint)
    if score.shape[1] > _MAX_SWEPT_WIDTH:
        step = _solve_along_axes(score, information, free, region.unitless, radius, damped)
    else:
        step = _solve_by_sweeps(score, information, free)
        is_regular = step.concave & (region.distance(step.direction) <= radius)
        if (indices := np.flatnonzero(~is_regular)).size:
            inputs = score[indices], information[indices], free[indices]
            safe_step = _solve_along_axes(*inputs, region.unitless, radius[indices], damped)
            for field, values in zip(step, safe_step):
                field[indices] = values
    if region.constraint is None:
        return step
    violation = (region.constraint @ step.direction[:, :, None])[:, :, 0]
    return step._replace(direction=step.direction - violation)


def _solve_by_sweeps(score: Params, information: Matrices, free: Mask) -> Step:
    """Invert by Goodnight's sweeps. A negative pivot is made positive, so the step ascends."""
    xp = namespace(score)
    # With the batch last, each operation is vectorised along it.
    original, score, free = information.T, score.T, xp.asarray(free.T)

    def sweep(j: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        matrix, is_positive = state
        column = matrix[j]
        inverse = xp.where(free[j], 1 / xp.abs(column[j]), 0)
        is_positive = is_positive & (
            ~free[j] | (column[j] > _MIN_PIVOT_FRACTION * xp.abs(original[j, j]))
        )
        scaled = column * inverse
        matrix = matrix - column[:, None] * scaled
        scaled = assign(scaled, j, -inverse)
        return assign(assign(matrix, j, scaled), np.s_[:, j], scaled), is_positive

    swept, is_positive = run_for_loop(sweep, len(score), (original, xp.ones(score.shape[1], bool)))
    inverse = -swept
    direction = (inverse * score[:, None]).sum(axis=0)
    return Step(direction.T, (direction * score).sum(axis=0), inverse.T, is_positive)


def _solve_along_axes(
    score: Params,
    information: Matrices,
    free: Mask,
    unitless: Mask,
    radius: BatchScalars,
    damped: bool,
) -> Step:
    """Return Newton's step along each axis, clipped to `radius` so that a flat axis stalls no
    other.

    If `damped`, Levenberg's method shortens them together, so the steepest is the longest.
    """
    pairs = free[:, :, None] & free[:, None, :]
    information = np.where(pairs, information, np.eye(score.shape[1]))
    curvatures, axes = compute_principal_axes(information, unitless)
    magnitudes = np.maximum(np.abs(curvatures), _MIN_CURVATURE)
    gradients = (np.where(free, score, 0)[:, None] @ axes)[:, 0]
    max_distances = radius[:, None] / measure_axes(axes, unitless)
    damped_curvatures = magnitudes
    if damped:
        dampings = np.where(
            np.isfinite(max_distances),
            (np.abs(gradients) - magnitudes * max_distances) * max_distances,
            0,
        )
        damped_curvatures = (
            magnitudes + dampings.max(axis=1, keepdims=True, initial=0) / max_distances**2
        )
    distances, decrement = gradients / damped_curvatures, (gradients**2 / magnitudes).sum(axis=1)
    # Newton's step only doubles the distance from a saddle point, and never leaves an exact one.
    is_saddle = (curvatures < _MAX_SADDLE_CURVATURE) & (decrement[:, None] < _SADDLE_DECREMENT)
    escapes = np.copysign(np.sqrt(_SADDLE_DECREMENT / magnitudes), gradients)
    distances = np.where(is_saddle, escapes, distances).clip(-max_distances, max_distances)
    return Step(
        np.where(free, (axes @ distances[:, :, None])[:, :, 0], 0),
        decrement,
        np.where(pairs, (axes / magnitudes[:, None]) @ axes.mT, 0),
        curvatures[:, 0] > _CONCAVITY_ATOL,
    )


def compute_principal_axes(
    information: Matrices, unitless: Mask
) -> tuple[Float[Array, "batch k"], Matrices]:
    """Return scale-free curvatures c and axes A, such that the inverse is A diag(1 / c) A'."""
    diagonal = np.abs(np.diagonal(information, axis1=1, axis2=2))
    scale = np.maximum(diagonal, np.where(unitless, 1e-3, 1e-200))[:, :, None] ** -0.5
    curvatures, axes = np.linalg.eigh(scale * information * scale.mT)
    return curvatures, scale * axes


def measure_axes(axes: Matrices, unitless: Mask) -> Params:
    """Return the length of each column of `axes` in the `unitless` coordinates."""
    return np.sqrt(np.einsum("bij,bij,i->bj", axes, axes, unitless))


def restrict(score: Params, information: Matrices, constraint: Matrices) -> tuple[Params, Matrices]:
    """Return the score and information of an objective that cannot move within `constraint`."""
    free = np.eye(score.shape[1]) - constraint
    projected = free @ information @ free
    # A penalty of the information's magnitude keeps the sum well conditioned.
    penalty = np.sqrt(np.abs(np.diagonal(projected, axis1=1, axis2=2)))[:, :, None]
    penalty = np.maximum(np.abs(constraint) @ penalty, 1e-3) * constraint
    return (free @ score[:, :, None])[:, :, 0], projected + penalty.mT @ penalty
