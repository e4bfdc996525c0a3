"""The path with a line search, which finishes any fit and classifies its maximum."""

import numpy as np

from ..model import Matrices, Params, assign, select_batch
from ._boundaries import ActiveSets, project_onto_boundaries, run_optimizer
from ._limits import follow_to_limits
from ._newton import OptimizeResult, StepStrategy, maximise
from ._problem import Problem
from ._ridges import add_covariance
from ._solution import Solution, Status

# After a last step with a smaller decrement, the information needs no new evaluation.
_NEGLIGIBLE_DECREMENT = 1e-12


@np.errstate(all="ignore")
def solve_with_line_search(
    problem: Problem, start: Params, constraint: Matrices | None = None
) -> Solution:
    """Return the maximum reached from each row of `start`, with no move within its `constraint`."""
    if start.shape[1]:
        return build_solution(
            problem, start, constraint, *run_optimizer(problem, start, constraint)
        )
    value, _, information = problem.objective.evaluate(start)
    return Solution.from_result(
        problem, OptimizeResult(start, value, information, np.zeros(len(start)))
    )


def build_solution(
    problem: Problem,
    start: Params,
    constraint: Matrices | None,
    result: OptimizeResult,
    active: ActiveSets,
) -> Solution:
    """Return the solution for the `result` of a run from `start`."""
    solution = Solution.from_result(problem, result)
    needs_check = solution.failed | (result.decrement > _NEGLIGIBLE_DECREMENT)
    if (
        constraint is None
        and not active
        and (indices := np.flatnonzero(needs_check & ~solution.failed)).size
    ):
        # One more evaluation gives these their information, without a search for ridges.
        subset = select_batch(problem, indices)
        rerun = maximise(
            subset.objective,
            result.params[indices],
            subset.build_region(),
            StepStrategy.direct,
            iterations=1,
        )
        refreshed = Solution.from_result(subset, rerun)
        finished = np.flatnonzero(~refreshed.failed)
        solution = solution.replace(indices[finished], refreshed.select(finished))
        needs_check[indices[finished]] = False
    if not (
        remaining := np.flatnonzero(needs_check | bool(active) | (constraint is not None))
    ).size:
        return solution
    examined = _classify(
        select_batch(problem, remaining),
        solution.select(remaining),
        start[remaining],
        np.zeros_like(result.inverse[remaining], order="C") if constraint is None else constraint,
        np.isfinite(result.decrement[remaining]),
        active,
    )
    return solution.replace(remaining, examined)


def _classify(
    problem: Problem,
    solution: Solution,
    start: Params,
    constraint: Matrices,
    converged: np.ndarray,
    active: ActiveSets,
) -> Solution:
    irregular = np.flatnonzero(solution.failed)
    solution = solution._replace(status=np.zeros_like(solution.status))
    if irregular.size:
        subset = select_batch(problem, irregular), solution.select(irregular), constraint[irregular]
        snap_to_limits, extended = follow_to_limits(*subset)
        limited = irregular[(extended != constraint[irregular]).any(axis=(1, 2))]
        solution, constraint = (
            solution.replace(irregular, snap_to_limits),
            assign(constraint.copy(), irregular, extended),
        )
        if limited.size:
            problem = problem.at_limit(solution.direction)
            rerun, on_boundary = run_optimizer(
                select_batch(problem, limited), solution.params[limited], constraint[limited]
            )
            solution = solution._replace(params=assign(solution.params, limited, rerun.params))
            converged = assign(converged, limited, np.isfinite(rerun.decrement))
            active = {part: assign(active[part], limited, on_boundary[part]) for part in active}

    loglik, score, information = problem.objective.evaluate(solution.params)
    is_finite = np.isfinite(loglik + information.sum(axis=(1, 2)))
    score[~is_finite], information[~is_finite] = 0, 0
    solution = solution._replace(loglik=np.where(is_finite, loglik, -np.inf))
    solution = solution.raise_status(Status.failed, ~(converged & is_finite))
    solution, constraint = project_onto_boundaries(problem, solution, constraint, active)
    at_bound = problem.bounded & (solution.params <= 0)
    solution = solution.raise_status(Status.boundary, (at_bound & ~problem.fixed).any(axis=1))
    is_fixed = problem.fixed | at_bound
    constraint = np.where(
        is_fixed[:, None] | is_fixed[:, :, None], np.eye(start.shape[1]), constraint
    )
    return add_covariance(problem, solution, start, constraint, score, information)
