"""The profile likelihood. Every bound of every fit's intervals is one element of a batch."""

from collections.abc import Iterator

import numpy as np

from ..engine import Fitted
from ..solver import Estimator, Status, fix_smoothness, solve
from ._correction import Correction
from ._paths import CoefficientPaths, Paths
from ._random_paths import build_random_paths
from ._wald import compute_critical_value

_MAX_ROUNDS = 100
# In units of the root of the deviance, where 1 is about a standard error.
_ROOT_ATOL = 1e-4
# A narrower bracket has closed on a jump of the profile, or on the boundary of a link's domain.
_JUMP_RTOL, _BOUNDARY_RTOL = 1e-5, 1e-8
_MAX_GROWTH = 4.0
# In standard errors: how far a curve goes toward a bound that does not exist.
_OPEN_CURVE_LENGTH = 6.0


def compute_profile_targets(
    level: float, correction: Correction | None, shape: tuple
) -> np.ndarray:
    """Return the root of the deviance at the bounds of (..., k) parameters."""
    uncorrected = np.full(shape, compute_critical_value(level, None))
    if correction is None:
        return uncorrected
    roots = np.sqrt(correction.compute_critical_ratio(level))
    return np.where(correction.reach, roots.reshape(*shape[:-1], -1), uncorrected)


@np.errstate(all="ignore")
def find_profile_bounds(fitted: Fitted, targets: np.ndarray) -> np.ndarray:
    """Return the (fits, k, 2) bounds at which the root of the deviance reaches its target.

    `targets` are (2, fits, k). A bound is NaN if its target is, or if it cannot be computed.
    """
    bounds = np.full(targets.shape, np.nan)
    for paths in _build_paths(fitted, targets):
        indices = 1 * (paths.signs > 0), paths.parent_indices, paths.indices
        distances = _find_distances(paths, targets[indices])
        bounds[indices] = paths.convert_distances(np.arange(len(distances)), distances)
    # The correlation of an effect whose sd is 0 may be anything.
    estimates = fitted.estimates
    is_open = np.isnan(estimates.params) & (estimates.status != Status.failed)[..., None]
    is_open[..., : fitted.regression.slices[-1].stop] = False
    bounds = np.where(
        is_open & ~np.isnan(targets), np.reshape([-np.inf, np.inf], (2, 1, 1)), bounds
    )
    return np.moveaxis(bounds, 0, -1)


@np.errstate(all="ignore")
def compute_profile_curves(
    fitted: Fitted, targets: np.ndarray, point_count: int
) -> tuple[np.ndarray, ...]:
    """Return (fit, parameter, its value, the profile log-likelihood), out to those bounds."""
    curves = [(np.zeros(0, int),) * 4]
    for paths in _build_paths(fitted, targets):
        bounds = _find_distances(
            paths, targets[1 * (paths.signs > 0), paths.parent_indices, paths.indices]
        )
        bounds = np.where(np.isfinite(bounds), bounds, _OPEN_CURVE_LENGTH * paths.scales)
        distances = np.outer(
            np.minimum(bounds, paths.max_distances), np.linspace(0, 1, point_count)
        ).ravel()
        indices = np.arange(len(bounds)).repeat(point_count)
        guesses = paths.origins[indices] + distances[:, None] * paths.tangents[indices]
        solution = paths.solve(indices, distances, guesses, True)
        values = paths.convert_distances(indices, distances)
        curves.append(
            (paths.parent_indices[indices], paths.indices[indices], values, solution.loglik)
        )
    return tuple(map(np.concatenate, zip(*curves)))


def _build_paths(fitted: Fitted, targets: np.ndarray) -> Iterator[Paths]:
    mask = ~np.isnan(targets) & ~fitted.estimates.aliased
    mask &= np.atleast_1d(fitted.estimates.status != Status.failed)[:, None]
    if not mask.any():
        return
    problem = fitted.regression.problem(np.atleast_2d(fitted.response))
    if problem.is_mixed and problem.estimator is Estimator.reml:
        mask &= ~problem.of_mean  # which is integrated out
    problem, maximum = (
        (problem, solve(problem)) if problem.smooths is None else fix_smoothness(problem)
    )
    coefficient_count = problem.data.slices[-1].stop
    is_coefficient = np.arange(mask.shape[-1]) < coefficient_count
    paths: list[Paths] = [
        build_random_paths(problem, maximum, mask, index)
        for index in np.flatnonzero(mask.any(axis=(0, 1)) & ~is_coefficient).tolist()
    ]
    paths.append(CoefficientPaths(fitted.regression.model, problem, maximum, mask & is_coefficient))
    yield from (path_set for path_set in paths if path_set.parent_indices.size)


def _find_distances(paths: Paths, targets: np.ndarray) -> np.ndarray:
    """Return where each path reaches its target, by the secant method within a bracket.

    A higher constrained maximum can only move a bound outward. So a path follows one local
    maximum to its bound, and runs the multistart from there on.
    """
    count, has_boundary = len(targets), bool(paths.problem.model.get_boundary_signs())
    inside, outside = np.zeros(count), np.full(count, np.inf)
    last_distances, last_roots = np.zeros(count), np.zeros(count)
    anchors, tangents = paths.origins.copy(), paths.tangents.copy()
    trials = np.minimum(targets * paths.scales, paths.max_distances)
    bounds = np.where(paths.max_distances == 0, 0, np.nan)
    is_lost, is_final = np.zeros(count, bool), np.full(count, paths.problem.is_mixed)
    for _ in range(_MAX_ROUNDS):
        if not (i := np.flatnonzero(np.isnan(bounds))).size:
            break
        distances, target, limits = trials[i], targets[i], paths.max_distances[i]
        guesses = anchors[i] + (distances - inside[i])[:, None] * tangents[i]
        solution = paths.solve(i, distances, guesses, is_final[i])
        roots = np.sqrt(2 * np.maximum(paths.maximum.loglik[i] - solution.loglik, 0))
        is_inside = roots < target
        is_regular = is_inside & (solution.status == Status.converged) & (distances > inside[i])
        slopes = (solution.params - anchors[i]) / (distances - inside[i])[:, None]
        tangents[i[is_regular]] = slopes[is_regular]
        anchors[i[is_inside]] = np.where(is_regular[:, None], solution.params, guesses)[is_inside]
        inside[i[is_inside]], outside[i[~is_inside]] = distances[is_inside], distances[~is_inside]
        # Without a boundary to explain it, a failed fit says nothing about where the interval ends.
        is_lost[i[~is_inside]] = solution.failed[~is_inside] & (not has_boundary)

        lower, upper = (
            inside[i],
            np.minimum(outside[i], np.minimum(_MAX_GROWTH * distances, limits)),
        )
        secants = distances + (target - roots) * (distances - last_distances[i]) / (
            roots - last_roots[i]
        )
        is_usable = (roots > 0.01) & (secants >= lower) & (secants <= upper)
        is_slow = np.abs(roots - target) > np.abs(last_roots[i] - target) / 2
        fallbacks = np.where(np.isinf(outside[i]), upper, (lower + upper) / 2)
        trials[i] = np.where(is_usable & ~(is_slow & np.isfinite(outside[i])), secants, fallbacks)
        is_close = np.abs(roots - target) < _ROOT_ATOL
        rtol = _BOUNDARY_RTOL if has_boundary else _JUMP_RTOL
        is_closed = outside[i] - lower < rtol * (paths.scales[i] + lower)
        estimates = np.where(is_usable, secants, distances)
        is_at_limit = is_inside & (distances >= limits)
        bounds[i] = np.select(
            [is_close & is_final[i], is_at_limit, is_closed & is_final[i]],
            [
                estimates,
                np.where(paths.is_bounded[i], limits, np.inf),
                lower,
            ],
            np.nan,
        )
        needs_check = (is_close | is_closed) & ~is_final[i]
        trials[i] = np.where(needs_check, np.where(is_close, estimates, outside[i]), trials[i])
        outside[i[needs_check]], is_final[i[needs_check]] = np.inf, True
        last_distances[i], last_roots[i] = distances, roots
    return np.where(is_lost, np.nan, bounds)
