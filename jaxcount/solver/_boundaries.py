"""Maxima on the boundary of a link's domain, such as a mean of 0 under the identity link."""

from typing import NamedTuple

import numpy as np

from ..model import Matrices, Params, assign, compute_null_projector, select_batch
from ..objectives import Evaluation, Likelihood, Objective
from ._newton import TOLERANCE, OptimizeResult, StepStrategy, maximise
from ._problem import Problem
from ._solution import Solution, Status
from ._steps import Region, Stop

_MAX_ITERATIONS = 200
_BARRIER_STRENGTHS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)
#: For each part with a boundary, (batch, rows): the rows that end on it.
ActiveSets = dict[int, np.ndarray]


def get_active_boundary_signs(likelihood: Likelihood) -> dict[int, int]:
    """Return the boundary signs of the parts that have coefficients."""
    model, data = likelihood
    return {
        part: sign
        for part, sign in model.get_boundary_signs().items()
        if data.designs[part].column_count
    }


class _Barrier(NamedTuple):
    """An objective plus `strength` times log(eta / (1 + eta)) for each row with a boundary."""

    objective: Objective
    likelihood: Likelihood
    strength: float

    def evaluate(self, params: Params) -> Evaluation:
        (value, score, information), data = self.objective.evaluate(params), self.likelihood.data
        predictors, weights = data.predictors(params), self.strength * data.weights
        for part, sign in get_active_boundary_signs(self.likelihood).items():
            design, part_slice, margin = (
                data.designs[part],
                data.slices[part],
                sign * predictors[part],
            )
            slope = weights / (margin * (1 + margin))
            value = value - (weights * np.log1p(1 / margin)).sum(axis=1)
            score[:, part_slice] += sign * design.transpose(slope)
            information[:, part_slice, part_slice] += design.gram(
                slope * (1 / margin + 1 / (1 + margin)), design
            )
        return Evaluation(value, score, information)


def run_optimizer(
    problem: Problem,
    start: Params,
    constraint: Matrices | None,
    strategy: StepStrategy = StepStrategy.backtracking,
    tolerance: float = TOLERANCE,
    stop: Stop | None = None,
) -> tuple[OptimizeResult, ActiveSets]:
    """Run Newton's method in float64, with a weakening barrier if the model has boundaries."""
    objective, region, data = problem.objective, problem.build_region(constraint), problem.data

    def run_newton(objective: Objective, start: Params, tolerance: float) -> OptimizeResult:
        return maximise(
            objective, start, region, strategy, iterations=_MAX_ITERATIONS, tolerance=tolerance
        )

    if not (signs := get_active_boundary_signs(problem.likelihood)):
        region = region._replace(stop=stop)
        return _retry_with_damping(
            objective, region, run_newton(objective, start, tolerance), tolerance
        ), {}
    for strength in _BARRIER_STRENGTHS:
        barrier = _Barrier(objective, problem.likelihood, strength)
        previous, result = start, run_newton(barrier, start, min(tolerance, strength / 100))
        start = result.params
    # Only a row whose constraint is active comes closer each time that the barrier weakens.
    current, earlier = data.predictors(start), data.predictors(previous)
    return result, {
        part: (current[part] / earlier[part] < 0.3) & (data.weights > 0) for part in signs
    }


def _retry_with_damping(
    objective: Objective, region: Region, result: OptimizeResult, tolerance: float
) -> OptimizeResult:
    """Continue, by damped steps, the runs that have neither converged nor been stopped."""
    unfinished = np.isinf(result.decrement) & np.isfinite(result.value)
    if region.stop is not None:
        unfinished &= ~region.stop.holds(result.params, result.value)
    if not (indices := np.flatnonzero(unfinished)).size:
        return result
    inputs = select_batch(objective, indices), result.params[indices], select_batch(region, indices)
    retried = maximise(
        *inputs, StepStrategy.damped, iterations=_MAX_ITERATIONS, tolerance=tolerance
    )
    return OptimizeResult(*(assign(array, indices, part) for array, part in zip(result, retried)))


def project_onto_boundaries(
    problem: Problem, solution: Solution, constraint: Matrices, active: ActiveSets
) -> tuple[Solution, Matrices]:
    """Put the `active` rows exactly on their boundary, and constrain them to stay."""
    data, params, constraint = problem.data, solution.params.copy(), constraint.copy()
    for part, on_boundary in active.items():
        if not on_boundary.any():
            continue
        design, part_slice, mask = (
            data.designs[part],
            data.slices[part],
            on_boundary / data.row_count,
        )
        gram, excess = (
            design.gram(mask, design),
            design.transpose(mask * data.predictors(params)[part]),
        )
        params[:, part_slice] -= np.matvec(np.linalg.pinv(gram, 1e-10, hermitian=True), excess)
        free = compute_null_projector(gram + constraint[:, part_slice, part_slice])
        constraint = assign(
            constraint, np.s_[:, part_slice, part_slice], np.eye(design.column_count) - free
        )
        solution = solution.raise_status(Status.boundary, mask.sum(axis=1) > 0)
    return solution._replace(params=params), constraint
