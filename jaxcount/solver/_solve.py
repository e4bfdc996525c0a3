"""From a batch of objectives to their highest maxima, each by the cheapest path that finds it.

The fast path may only finish a fit that is regular and has no plausible second maximum. Every other
fit is optimised in one way from the same starts, so no result depends on its batch.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from ..model import BatchIndices, BatchMask, Matrices, Params, select_batch
from ..runtime import get_plan, is_on_cpu, limit_blas_to_one_thread
from ._collapse import add_survival_counts, collapse_to_frequency_table
from ._fast_path import run_fast_path
from ._large_factor import compute_initial_levels, find_jointly_separated
from ._line_search import solve_with_line_search
from ._local_maxima import is_concave_in_mean, may_have_higher_maximum
from ._mixed import solve_mixed, solve_mixed_constrained
from ._multistart import run_multistart
from ._problem import Estimator, Problem
from ._smoothness import Smoothed, choose_smoothness
from ._solution import Solution, Status
from ._start import compute_start_values
from ._traced import should_trace, solve_traced

_MAX_LINE_SEARCH_ELEMENTS = 1 << 21
_SINGLE_THREADED_WIDTHS = range(16, 512)


def solve(
    problem: Problem,
    start: Params | None = None,
    *,
    total_fit_count: int = 0,
    well_specified: bool = False,
) -> Solution:
    """Return the highest maximum of each batch element.

    Args:
        problem: The batch.
        start: Coordinates near the maxima, which only save time.
        total_fit_count: The number of such fits in the whole job, if these are only some of them.
        well_specified: Whether the responses were simulated from this model.
    """
    with _limit_blas_threads(problem):
        if problem.smooths is not None:
            return fix_smoothness(problem, start, well_specified).remove_penalty()
        return _route_batch(
            problem, start, max(total_fit_count, problem.data.batch_size), well_specified
        )


def fix_smoothness(
    problem: Problem, start: Params | None = None, well_specified: bool = False
) -> Smoothed:
    """Return the problem with the penalty that REML chooses for its smooths, and its maxima."""

    def solve_penalised(problem: Problem, start: Params | None) -> Solution:
        if start is None or problem.factor:
            return _route_batch(problem, None, 0, well_specified)
        start = np.where(problem.bounded, start.clip(0), start)
        if problem.is_mixed:
            return solve_mixed(problem, start, run_fast_path, well_specified=True)
        solution = solve_with_line_search(problem, start)
        # Whether an estimate is infinite is decided from the default starts.
        if (indices := np.flatnonzero(solution.status > Status.boundary)).size:
            solution = solution.replace(
                indices, solve_penalised(select_batch(problem, indices), None)
            )
        return solution

    problem = problem.with_data(problem.data._replace(response=np.asarray(problem.data.response)))
    if problem.data.response.size >= get_plan().min_histogram_elements:
        problem = add_survival_counts(problem)
    return choose_smoothness(problem, start, solve_penalised)


def solve_constrained(
    problem: Problem, start: Params, constraint: Matrices, *, multistart: BatchMask | bool = True
) -> Solution:
    """Return the maxima that do not differ from `start` within each projector `constraint`.

    Without `multistart`, a batch element gets the local maximum that is reached from its `start`.
    """
    with _limit_blas_threads(problem):
        if problem.is_mixed:
            return solve_mixed_constrained(problem, start, constraint)
        solution = solve_with_line_search(problem, start, constraint)
        if not np.any(multistart := multistart | solution.failed):
            return solution
        mask = multistart & may_have_higher_maximum(problem, solution, well_specified=True)
        return _search(problem, solution, mask, constraint)


def _limit_blas_threads(problem: Problem) -> AbstractContextManager[object]:
    """BLAS starts threads for medium matrices, and on a busy machine waits for them each time."""
    is_medium = problem.basis.shape[-1] in _SINGLE_THREADED_WIDTHS
    return limit_blas_to_one_thread() if is_medium else nullcontext()


def _route_batch(
    problem: Problem, start: Params | None, fit_count: int, well_specified: bool
) -> Solution:
    plan, element_count = get_plan(), fit_count * problem.data.row_count
    is_large = fit_count >= plan.min_batch_size or bool(problem.latent.terms)
    is_large &= problem.bounded.size > 0 and problem.estimator is not Estimator.firth
    has_histogram = is_large and element_count >= plan.min_histogram_elements
    if has_histogram and problem.is_plain and is_on_cpu():
        problem = collapse_to_frequency_table(problem)
    is_traced = is_large and should_trace(problem, fit_count)
    select_for_host = partial(_select_for_host, has_histogram=has_histogram)
    if not is_traced:
        problem = select_for_host(problem, slice(None))
    run = solve_traced if is_traced else run_fast_path
    if problem.is_mixed and not problem.factor:
        return solve_mixed(problem, start, run, well_specified=well_specified)
    is_large = is_large and not (problem.factor or problem.penalty)
    element_count += plan.fast_path_rows_per_fit * fit_count
    if not (is_traced or (is_large and element_count >= plan.min_fast_path_elements)):
        return _solve_from_default_starts(problem, well_specified)
    solution, needs_multistart = run(problem, start, well_specified=well_specified)
    # Where the likelihood is concave at each alpha, the multistart begins at both ends of its
    # range, and finds every maximum that the fast path can.
    needs_restart = solution.failed | (needs_multistart & (not is_concave_in_mean(problem)))
    if (indices := np.flatnonzero(needs_restart)).size:
        refits = _solve_from_default_starts(select_for_host(problem, indices), well_specified)
        solution = solution.replace(indices, refits)
    if (indices := np.flatnonzero(needs_multistart & ~needs_restart)).size:
        best = run_multistart(select_for_host(problem, indices), solution.select(indices))
        solution = solution.replace(indices, best)
    return solution


def _select_for_host(problem: Problem, indices: BatchIndices, has_histogram: bool) -> Problem:
    problem = select_batch(problem, indices)
    return (
        add_survival_counts(problem)
        if has_histogram and problem.survival_counts is None
        else problem
    )


def _solve_from_default_starts(problem: Problem, well_specified: bool) -> Solution:
    batch_size, column_count = problem.data.batch_size, len(problem.bounded)
    size = max(
        _MAX_LINE_SEARCH_ELEMENTS // (problem.data.row_count + column_count * column_count), 1
    )
    if batch_size > size:
        chunks = (select_batch(problem, slice(i, i + size)) for i in range(0, batch_size, size))
        solutions = (_solve_from_default_starts(chunk, well_specified) for chunk in chunks)
        return Solution(*map(np.concatenate, zip(*solutions)))
    if problem.factor:
        return _solve_with_levels(problem, well_specified)
    solution = solve_with_line_search(problem, compute_start_values(problem.likelihood))
    mask = may_have_higher_maximum(problem, solution, well_specified=well_specified)
    return _search(problem, solution, mask)


def _solve_with_levels(problem: Problem, well_specified: bool) -> Solution:
    """The levels are in the offset wherever starts or checks need the rows' means."""
    factor = problem.factor
    assert factor
    initial_levels = compute_initial_levels(problem.likelihood, factor, problem.data.weights)
    initial = problem.add_levels(initial_levels)
    if problem.is_mixed:
        solution = solve_mixed(initial, None, run_fast_path, well_specified=well_specified)
        levels = problem.at_limit(solution.direction).estimate_levels(solution.params)
    else:
        shared = initial.share_modes()
        solution = solve_with_line_search(shared, compute_start_values(initial.likelihood))
        changes = shared.at_limit(solution.direction).estimate_levels(solution.params)
        levels = initial_levels + changes
        # A level at its limit does not affect any other estimate.
        fitted = problem.add_levels(np.nan_to_num(levels, posinf=0, neginf=0))
        weights = fitted.data.weights * (factor.apply(~np.isfinite(levels)) == 0)
        fitted = fitted.with_data(fitted.data._replace(weights=weights))
        is_separated = find_jointly_separated(fitted.likelihood, factor, solution.params)
        solution = solution.raise_status(Status.separated, is_separated)
        mask = may_have_higher_maximum(fitted, solution, well_specified=well_specified)
        first, solution = solution, _search(initial, solution, mask)
        if (indices := np.flatnonzero((solution.params != first.params).any(axis=1))).size:
            subset = select_batch(problem, indices).at_limit(solution.direction[indices])
            levels[indices] = subset.estimate_levels(solution.params[indices])
    levels[solution.failed] = np.nan
    is_separated = (~np.isfinite(levels) & problem.has_level).any(axis=1)
    return solution._replace(levels=levels).raise_status(Status.separated, is_separated)


def _search(
    problem: Problem, solution: Solution, mask: BatchMask, constraint: Matrices | None = None
) -> Solution:
    if not (indices := np.flatnonzero(mask)).size:
        return solution
    problem, constraint = select_batch((problem, constraint), indices)
    return solution.replace(indices, run_multistart(problem, solution.select(indices), constraint))
