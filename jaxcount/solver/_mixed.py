"""Maxima of a marginal likelihood: start values, singular covariances and local maxima."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from ..model import Matrices, Params, select_batch, split_by_term
from ..runtime import get_plan
from ._fast_path import FastPath, run_fast_path
from ._level_starts import Starts, generate_level_starts
from ._line_search import solve_with_line_search
from ._local_maxima import list_alternative_starts, may_have_higher_maximum
from ._multistart import try_starts
from ._problem import Problem
from ._solution import Solution, Status
from ._start import compute_start_values

# In units of the predictor: the sd of each effect at the first start, and at the others.
_FIRST_SD, _TINY_SD, _SMALL_SD, _LARGE_SD = 0.5, 0.005, 0.1, 2.0
# A column of F is 0 if it ends within this fraction of a standard error, and of a unit, of it.
_ZERO_COLUMN_RTOL = 1e-4
# In standard errors: an sd this near to 0 may have a higher maximum there.
_MIN_DISTANCE_FROM_ZERO = 1.5
# In standard errors: with a coordinate this near to 0, AR(1) effects may have a higher maximum at
# another correlation.
_MIN_SERIAL_DISTANCE, _SERIAL_CORRELATIONS = 5.0, (-0.97, -0.6, 0.7, 0.97)
_MIN_RELIABLE_GROUP_COUNT, _MIN_LARGE_ROW_COUNT = 30, 5000


@np.errstate(all="ignore")
def solve_mixed(
    problem: Problem, start: Params | None, run: FastPath, *, well_specified: bool
) -> Solution:
    """Return the highest maxima. A `start` decides only the fits that need no multistart."""
    if start is not None:
        solution = _try_fast_path(problem, _move_off_zero(problem, start), run)
        if (indices := np.flatnonzero(_needs_multistart(problem, solution, well_specified))).size:
            subset = select_batch(problem, indices)
            refits = solve_mixed(subset, None, run_fast_path, well_specified=well_specified)
            solution = solution.replace(indices, refits)
        return solution
    start = _set_sds(problem, compute_start_values(problem.likelihood), _FIRST_SD)
    # One small fit would gain little by the fast path, and its errors would lose a few digits.
    if problem.data.batch_size * problem.data.row_count < get_plan().min_mixed_fast_path_elements:
        solution = _solve_from(problem, start)
    else:
        solution = _try_fast_path(problem, start, run)
        if (indices := np.flatnonzero(solution.failed)).size:
            solution = solution.replace(
                indices, _solve_from(*select_batch((problem, start), indices))
            )
    if (indices := np.flatnonzero(_needs_multistart(problem, solution, well_specified))).size:
        (problem, start), best = select_batch((problem, start), indices), solution.select(indices)
        starts = [*_list_starts(problem, start), *_generate_serial_starts(problem, start, best)]
        best = try_starts(problem, best, starts, None)
        solution = solution.replace(indices, _round_columns_to_zero(problem, best))
    return solution


@np.errstate(all="ignore")
def solve_mixed_constrained(problem: Problem, start: Params, constraint: Matrices) -> Solution:
    """Return the maxima that do not differ from `start` within each projector `constraint`."""
    moved = _move_off_zero(problem, start)
    return _solve_from(problem, moved + np.matvec(constraint, start - moved), constraint)


def compute_entry_scales(problem: Problem) -> np.ndarray:
    """Return a value that is large for each of the (batch, entries) of F."""
    data = problem.data
    is_unitless = problem.unitless[data.slices[-1].stop :]
    if is_unitless.all():
        return np.ones((data.batch_size, len(is_unitless)))
    centred = data.response - data.offsets[0]
    return np.where(is_unitless, 1, np.sqrt(data.average((centred - data.average(centred)) ** 2)))


def _set_sds(problem: Problem, params: Params, sd: float) -> Params:
    """Return `params` with independent effects of this size."""
    entries = sd * compute_entry_scales(problem) * problem.latent.is_scale
    return np.concatenate([params[:, : problem.data.slices[-1].stop], entries], axis=1)


def _move_off_zero(problem: Problem, start: Params) -> Params:
    """The score is 0 at a column of zeros, whether or not that is a maximum."""
    return np.where(start == 0, _set_sds(problem, start, _SMALL_SD), start)


def _solve_from(problem: Problem, start: Params, constraint: Matrices | None = None) -> Solution:
    return _round_columns_to_zero(problem, solve_with_line_search(problem, start, constraint))


def _try_fast_path(problem: Problem, start: Params, run: FastPath) -> Solution:
    return _round_columns_to_zero(problem, run(problem, start, well_specified=True)[0])


def _needs_multistart(problem: Problem, solution: Solution, well_specified: bool) -> np.ndarray:
    latent, params = problem.latent, solution.params
    # A correlation of 1 or -1 is no sign of another maximum if many groups inform it.
    is_benign = (solution.status == Status.boundary) & ~((params == 0) & problem.bounded).any(
        axis=1
    )
    is_benign &= ~(solution.direction.any(axis=1) | solution.unbounded.any(axis=1))
    for term, entries in zip(latent.random_terms, split_by_term(latent.random_terms, params)):
        sds = np.linalg.norm(term.build_root(entries), axis=2)
        is_benign &= (sds.min(axis=1) > 0) & (term.group_count >= _MIN_RELIABLE_GROUP_COUNT)
    solution = solution._replace(status=np.where(is_benign, Status.converged, solution.status))
    # A dispersion and small groups can each explain the same variance, with a dip between the two.
    indices = np.flatnonzero(latent.is_scale) - latent.parameter_count
    sds, variances = params.take(indices, axis=1), solution.covariance[:, indices, indices]
    is_weak = (sds**2 < _MIN_DISTANCE_FROM_ZERO**2 * variances).any(axis=1) & problem.bounded.any()
    is_unusual = (solution.status != Status.converged) | (is_weak & ~is_benign)
    for _, _, indices in latent.serial_terms:
        is_unusual |= _is_correlation_uncertain(solution, indices)
    if (
        problem.bounded.any()
        and not well_specified
        and problem.data.row_count >= _MIN_LARGE_ROW_COUNT
    ):
        # Without their effects the rows nearly always disagree, and so large a search is expensive.
        problem = problem.fix_at_modes(params)
    return is_unusual | may_have_higher_maximum(problem, solution, well_specified=well_specified)


def _list_starts(problem: Problem, start: Params) -> list[Starts]:
    """Return opposite ways to divide the variance between the rows and the groups."""
    overdispersed, *others = list_alternative_starts(problem, start) or [start]
    starts = [_set_sds(problem, overdispersed, _SMALL_SD)]
    starts += [_set_sds(problem, params, _TINY_SD) for params in others]
    starts += [_set_sds(problem, params, _LARGE_SD) for params in others or [start]]
    indices = np.arange(len(start))
    return [*((indices, params) for params in starts), *generate_level_starts(problem, start)]


def _is_correlation_uncertain(solution: Solution, coordinates: np.ndarray) -> np.ndarray:
    distances = solution.params[:, coordinates] ** 2 / solution.variances[:, coordinates]
    return ~(distances > _MIN_SERIAL_DISTANCE**2).all(axis=1) | solution.failed


def _generate_serial_starts(problem: Problem, start: Params, best: Solution) -> Iterator[Starts]:
    for (_, _, coordinates), rho in product(problem.latent.serial_terms, _SERIAL_CORRELATIONS):
        indices = np.flatnonzero(_is_correlation_uncertain(best, coordinates))
        params = _set_sds(problem, start, _SMALL_SD)[indices]
        params[:, coordinates] *= np.sqrt([1 + rho, 1 - rho])
        yield indices, params


def _round_columns_to_zero(problem: Problem, solution: Solution) -> Solution:
    """The objective is even in a column of F, so no other estimate changes with it."""
    terms, se = problem.latent.random_terms, np.sqrt(np.abs(solution.variances))
    tolerances = _ZERO_COLUMN_RTOL * np.where(se > 0, se, np.inf)
    entries = slice(problem.data.slices[-1].stop, None)
    tolerances[:, entries] = np.minimum(
        tolerances[:, entries], _ZERO_COLUMN_RTOL * compute_entry_scales(problem)
    )
    is_nonzero, is_zero = ~(np.abs(solution.params) <= tolerances), np.zeros(se.shape, bool)
    for term, mask, output in zip(terms, *(split_by_term(terms, x) for x in (is_nonzero, is_zero))):
        output[:] = ~term.build_root(mask).any(axis=1).take(term.root_columns, axis=1)
    covariance = np.where(is_zero[:, None] | is_zero[:, :, None], 0, solution.covariance)
    solution = solution._replace(
        params=np.where(is_zero, 0, solution.params), covariance=covariance
    )
    return solution.raise_status(Status.boundary, np.count_nonzero(is_zero, axis=1) > 0)
