"""The covariance at a maximum, leaving out ridges along which the objective is flat.

A ridge can span parts, as when a truncated count's mean falls while its alpha grows.
"""

import numpy as np

from ..model import Matrices, Params
from ._directions import compute_loadings
from ._problem import Problem
from ._solution import Solution, Status
from ._steps import compute_principal_axes, measure_axes, restrict

# On a log scale, a variance this large means a flat direction if the step along it is still
# long, and the second is large enough by itself.
_LARGE_VARIANCE, _FLAT_VARIANCE = 1e5, 1e10
# A coefficient that has moved farther along a ridge is diverging.
_MAX_FINITE_DRIFT = 3


def add_covariance(
    problem: Problem,
    solution: Solution,
    start: Params,
    constraint: Matrices,
    score: Params,
    information: Matrices,
) -> Solution:
    score, information = restrict(score, information, constraint)
    curvatures, axes = compute_principal_axes(information, problem.unitless)
    axes -= constraint @ axes
    variances = 1 / np.maximum(np.abs(curvatures), 1e-16)
    sizes = measure_axes(axes, problem.unitless)
    reaches = np.maximum(sizes, _measure_row_moves(problem, axes))
    steps = np.abs(np.vecmat(score, axes)) * variances * reaches
    is_flat = variances * reaches**2 > np.where(steps > 0.1, _LARGE_VARIANCE, _FLAT_VARIANCE)
    is_flat |= (variances > 1e13) & (sizes > 0)
    covariance = (axes * np.where(is_flat, 0, variances)[:, None]) @ axes.mT
    if not is_flat.any():
        return solution._replace(covariance=covariance)
    unit_axes = axes / sizes[:, None]
    ridge = np.where(is_flat[:, None], unit_axes, 0)
    is_involved = np.linalg.norm(compute_loadings(problem.basis, ridge), axis=2) > 1e-3
    displacement = (ridge * np.nan_to_num(reaches / sizes)[:, None]) @ (
        ridge.mT @ (solution.params - start)[:, :, None]
    )
    drift = compute_loadings(problem.basis, displacement)[:, :, 0]
    limits = np.where(np.abs(drift) > _MAX_FINITE_DRIFT, np.sign(drift) * np.inf, np.nan)
    unbounded = np.where(is_involved & (solution.unbounded == 0), limits, solution.unbounded)
    # A ridge among vanishing parts alone has the simpler model at its end.
    separated = is_involved & (~problem.vanishing | (problem.bounded & (drift > _MAX_FINITE_DRIFT)))
    status = np.where(separated.any(axis=1), Status.separated, Status.boundary)
    solution = solution._replace(covariance=covariance, unbounded=unbounded)
    return solution.raise_status(status, is_flat.any(axis=1))


def _measure_row_moves(problem: Problem, axes: Matrices) -> Params | float:
    """Return how far each axis moves the mean of any one row, beside a large factor.

    Separation that needs the levels shows only as a ridge, and may involve very few rows.
    """
    if not (problem.factor and problem.model.links[0].unitless):
        return 0.0
    design, of_mean = problem.data.designs[0], axes[:, problem.data.slices[0]]
    return np.stack([np.abs(design.apply(x)).max(axis=1) for x in np.unstack(of_mean, axis=2)], 1)
