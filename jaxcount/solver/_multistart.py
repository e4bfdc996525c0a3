"""The search for a higher maximum, from starts that depend on the data and the model alone."""

from collections.abc import Iterable, Iterator

import numpy as np

from ..model import Matrices, Params, select_batch
from ._boundaries import run_optimizer
from ._level_starts import (
    Starts,
    generate_escape_starts,
    generate_level_starts,
    generate_second_level_starts,
)
from ._limits import depends_on_link_clipping
from ._line_search import build_solution
from ._local_maxima import (
    APPROXIMATE_TOLERANCE,
    USUAL_START_COUNT,
    generate_perturbed_starts,
    is_concave_in_mean,
    levels_disagree,
    list_alternative_starts,
    may_mislead_mean,
)
from ._newton import OptimizeResult, StepStrategy
from ._problem import Estimator, Problem
from ._solution import Solution, Status
from ._start import compute_start_values
from ._stops import SAME_MAXIMUM_ATOL, KnownMaximum, SearchStop

# The tolerance of a run that has only to show whether it will exceed the best maximum.
_SCREENING_TOLERANCE = 1e-4
_MAX_ELEMENT_COUNT = 1 << 21


@np.errstate(all="ignore")
def run_multistart(
    problem: Problem, best: Solution, constraint: Matrices | None = None
) -> Solution:
    """Return `best`, with a higher maximum wherever another start reaches one."""
    first, all_indices = compute_start_values(problem.likelihood), np.arange(len(best.params))
    starts, uncertain = (
        list_alternative_starts(problem, first),
        np.flatnonzero(may_mislead_mean(problem, best)),
    )
    others = [_drop_repeated(problem, best, start) for start in starts[:USUAL_START_COUNT]]
    others += [(uncertain, start[uncertain]) for start in starts[USUAL_START_COUNT:]]
    disagree = levels_disagree(problem, best.params, all_indices >= 0)
    best = try_starts(
        problem, best, [*others, *generate_level_starts(problem, first, disagree)], constraint
    )
    best = try_starts(
        problem, best, _screen_perturbed_starts(problem, best, first, constraint), constraint
    )
    best = try_starts(
        problem,
        best,
        [*generate_second_level_starts(problem, best), *generate_escape_starts(problem, best)],
        constraint,
    )
    if constraint is not None:
        return best
    is_spurious = (best.status == Status.converged) & depends_on_link_clipping(problem, best.params)
    return best.raise_status(Status.failed, is_spurious)


def _drop_repeated(problem: Problem, best: Solution, start: Params) -> Starts:
    """Where the mean has one maximum, a start with the other parts of `best` only returns to it."""
    is_repeated = ((start == best.params) | problem.of_mean).all(axis=1) & ~best.failed
    is_repeated &= is_concave_in_mean(problem) and problem.estimator is not Estimator.firth
    return (indices := np.flatnonzero(~is_repeated)), start[indices]


def _screen_perturbed_starts(
    problem: Problem, best: Solution, first: Params, constraint: Matrices | None
) -> Iterator[Starts]:
    """Yield the points where runs from other slopes exceed `best`, unless they are degenerate."""
    perturbed = generate_perturbed_starts(problem, first, best)
    starts = ((np.flatnonzero(selection), start[selection]) for selection, start in perturbed)
    for group in _group_starts(problem, best, starts):
        indices, start, positions = _stack_starts(group)
        subset, incumbent = select_batch(problem, indices), best.select(indices)
        selected = None if constraint is None else constraint[indices]
        if selected is not None:
            start += np.matvec(selected, incumbent.params - start)
        stop = SearchStop.of(subset, incumbent)
        result = run_optimizer(
            subset, start, selected, StepStrategy.cautious, _SCREENING_TOLERANCE, stop
        )[0]
        is_higher = stop.has_passed(result.params, result.value)
        for mask in (is_higher & (positions == item) for item in np.unique(positions[is_higher])):
            yield indices[mask], result.params[mask]


def _stack_starts(starts: list[Starts]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the batch indices, their starts, and each one's position in `starts`."""
    indices, start = map(np.concatenate, zip(*starts))
    return indices, start, np.repeat(np.arange(len(starts)), [len(subset) for subset, _ in starts])


def _group_starts(problem: Problem, best: Solution, starts: Iterable[Starts]) -> list[list[Starts]]:
    """Return groups of as many starts as memory allows."""
    nonempty = [item for item in starts if len(item[0])]
    element_count = len(best.params) * (problem.data.row_count + best.params.shape[1] ** 2)
    group = max(_MAX_ELEMENT_COUNT // element_count, 1)
    return [nonempty[first : first + group] for first in range(0, len(nonempty), group)]


def try_starts(
    problem: Problem, best: Solution, starts: Iterable[Starts], constraint: Matrices | None
) -> Solution:
    """Optimise from `starts`, and keep the maxima that are higher than `best`."""
    for group in _group_starts(problem, best, starts):
        best = _try_group(problem, best, group, constraint)
    return best


def _try_group(
    problem: Problem, best: Solution, starts: list[Starts], constraint: Matrices | None
) -> Solution:
    indices, start, positions = _stack_starts(starts)
    problem, incumbent = select_batch(problem, indices), best.select(indices)
    if constraint is not None:
        constraint = constraint[indices]
        start += np.matvec(constraint, incumbent.params - start)
    # The mean converges first, or its early residuals would decide which maximum is reached.
    mean_alone = problem._replace(fixed=problem.fixed | ~problem.of_mean)
    start = run_optimizer(mean_alone, start, constraint, tolerance=APPROXIMATE_TOLERANCE)[0].params
    known_maximum = KnownMaximum.of(problem, incumbent)
    result, active = run_optimizer(
        problem, start, constraint, StepStrategy.cautious, stop=known_maximum
    )
    is_no_higher = np.isfinite(result.decrement) & (
        result.value < incumbent.loglik + SAME_MAXIMUM_ATOL
    )
    is_no_higher |= known_maximum.holds(result.params, result.value)
    if not (new := np.flatnonzero(~is_no_higher | incumbent.failed | bool(active))).size:
        return best
    solutions = build_solution(
        select_batch(problem, new),
        start[new],
        None if constraint is None else constraint[new],
        OptimizeResult(*(field[new] for field in result)),
        {part: rows[new] for part, rows in active.items()},
    )
    for item in np.unique(positions[new]):
        selected = np.flatnonzero(positions[new] == item)
        selection = indices[new[selected]]
        best = best.replace(
            selection, best.select(selection).select_higher(solutions.select(selected))
        )
    return best
