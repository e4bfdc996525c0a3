"""Infinite estimates: separation, and alpha = 0 for some of the rows.

Newton's method diverges toward such an estimate until the rows concerned are insensitive to their
predictor. If the other rows leave some direction free, that direction is followed to its limit, and
the limit is kept when the objective there is no lower.
"""

import numpy as np

from ..families import EXPONENT_LIMIT
from ..model import (
    FAR,
    ZERO_DERIVATIVE_ATOL,
    BatchMask,
    Gram,
    Matrices,
    Params,
    RowDerivatives,
    choose,
    compute_null_projector,
    select_batch,
)
from ._directions import find_coefficient_limits
from ._problem import Problem
from ._solution import Solution, Status

# Rows whose derivatives are this small may be at a limit. The loose bound catches fits that
# rounding stopped early; the tight one, fits where it took in a finite estimate as well.
_DERIVATIVE_THRESHOLDS = (1e-3, 1e-7)
_MAX_LOSS = 1e-8
_MAX_CLIPPING_GAIN = 1e-6


def follow_to_limits(
    problem: Problem, solution: Solution, constraint: Matrices
) -> tuple[Solution, Matrices]:
    """Return `solution` with its limits, and `constraint` extended by their directions."""
    constraint, derivatives = constraint.copy(), _differentiate_rows(problem, solution)
    for part, columns_slice in enumerate(problem.data.slices):
        is_pending = np.full(len(constraint), columns_slice.stop > columns_slice.start)
        for threshold in _DERIVATIVE_THRESHOLDS:
            indices = np.flatnonzero(
                is_pending & (_compute_sensitivity(derivatives, part) < threshold).any(axis=1)
            )
            if not indices.size:
                break
            inputs = select_batch(problem, indices), solution.select(indices), constraint[indices]
            result, null = _try_limit(
                *inputs,
                _compute_sensitivity(derivatives, part)[indices],
                derivatives.first[0][indices],
                part,
                threshold,
            )
            if null.any():
                solution = solution.replace(indices, result)
                constraint[indices, columns_slice, columns_slice] += null
                is_pending[indices], derivatives = (
                    ~null.any(axis=(1, 2)),
                    _differentiate_rows(problem, solution),
                )
    return solution, constraint


def _differentiate_rows(problem: Problem, solution: Solution) -> RowDerivatives:
    likelihood = problem.likelihood.at_limit(solution.direction)
    present = 1.0 * (problem.data.weights > 0)
    return likelihood.compute_row_derivatives(likelihood.data.predictors(solution.params), present)


def _compute_sensitivity(derivatives: RowDerivatives, part: int) -> np.ndarray:
    return np.abs(derivatives.first[part]) + np.abs(derivatives.second[part][part])


def _try_limit(
    problem: Problem,
    solution: Solution,
    constraint: Matrices,
    sensitivity: np.ndarray,
    mean_scores: np.ndarray,
    part: int,
    threshold: float,
) -> tuple[Solution, Gram]:
    """Move `part` to its limit where that loses nothing, and return the freed directions."""
    data = problem.data.at_limit(solution.direction)
    design, columns_slice, present = (
        data.designs[part],
        data.slices[part],
        (data.weights > 0) / data.row_count,
    )
    constrained = constraint[:, columns_slice, columns_slice] + problem.fixed[
        ..., columns_slice, None
    ] * np.eye(design.column_count)
    null = compute_null_projector(
        design.gram(present * (sensitivity >= threshold), design) + constrained
    )
    if not null.any():
        return solution, null

    # The direction that best reproduces the predictors of the insensitive rows.
    is_diverging = present * (sensitivity < threshold) * (sensitivity > ZERO_DERIVATIVE_ATOL)
    target = np.broadcast_to(data.predictors(solution.params)[part], sensitivity.shape)
    if part == 0:
        side = np.sign(np.where(mean_scores == 0, target, mean_scores))
        target = side * np.maximum(np.abs(target), 1)
    # Steep slopes put extreme rows beyond the links' clipping, where they diverge with derivatives
    # of 0.
    is_diverging = np.where(np.abs(target) > 50, present, is_diverging)
    gram = null @ design.gram(is_diverging, design) @ null
    inverse = null @ np.linalg.pinv(gram, 1e-10, hermitian=True) @ null
    direction = solution.direction.copy()
    direction[:, columns_slice] = np.matvec(inverse, design.transpose(is_diverging * target))
    if problem.model.is_level(part):
        direction[:, columns_slice] *= solution.params[:, columns_slice] > 1

    limit = problem.at_limit(direction)
    loglik = limit.objective.evaluate(solution.params).value
    is_accepted = null.any(axis=(1, 2)) & (loglik >= solution.loglik - _MAX_LOSS)
    offsets = limit.data.offsets[part]
    sides = np.sign(offsets) * (np.abs(offsets) == FAR) * (is_diverging > 0)
    unbounded = solution.unbounded.copy()
    unbounded[is_accepted, columns_slice] = _find_signs(
        select_batch(problem, np.flatnonzero(is_accepted)),
        part,
        null[is_accepted],
        sides[is_accepted],
    )
    moved = solution._replace(direction=direction, loglik=loglik, unbounded=unbounded)
    moved = moved.raise_status(_classify_limit(problem, part, sides), is_accepted)
    return choose(is_accepted, moved, solution), null * is_accepted[:, None, None]


def _find_signs(problem: Problem, part: int, null: Gram, sides: np.ndarray) -> np.ndarray:
    """Return each coefficient's limit. Fits that lose the same rows of a design share the work."""
    columns_slice, result = problem.data.slices[part], np.empty(null.shape[:2])
    cache: dict[bytes | int, np.ndarray] = {}
    rounded = null.round(6) + 0.0
    for i, side in enumerate(sides):
        key = side.tobytes() + rounded[i].tobytes() if problem.basis.ndim == 2 else i
        if key not in cache:
            single = select_batch(problem, np.array([i]))
            columns = single.data.designs[part].columns.reshape(null.shape[1], -1)
            outward = null[i] @ (columns * side)[:, side != 0]
            basis = single.basis[..., columns_slice, columns_slice].reshape(null.shape[1:])
            cache[key] = find_coefficient_limits(basis, null[i], outward)
        result[i] = cache[key]
    return result


def _classify_limit(problem: Problem, part: int, sides: np.ndarray) -> np.ndarray:
    family = problem.model.family
    name = family.parts[part]
    to_zero = sides * (1 if problem.model.links[part].name == "inverse" else -1)
    if name in family.vanishing_parts:
        return np.where((to_zero < 0).any(axis=1), Status.separated, Status.boundary)
    # A continuous family's likelihood has no maximum once a variance can reach zero.
    degenerate = (name == "dispersion" and not family.discrete) & (to_zero > 0).any(axis=1)
    return np.where(degenerate, Status.failed, Status.separated)


@np.errstate(all="ignore")
def depends_on_link_clipping(problem: Problem, params: Params) -> BatchMask:
    """Return whether a finite maximum owes its value to a link's clipping of extreme predictors."""
    max_predictor, predictors = EXPONENT_LIMIT - 1e-6, problem.data.predictors(params)
    inside = [
        np.clip(predictor, -max_predictor, max_predictor) if link.name == "log" else predictor
        for link, predictor in zip(problem.model.links, predictors)
    ]
    if all(np.array_equal(*pair) for pair in zip(predictors, inside)):
        return np.zeros(len(params), bool)
    actual, when_clipped = (
        problem.likelihood.compute_row_derivatives(derivatives).first
        for derivatives in (predictors, inside)
    )
    ignored = sum(
        np.abs((actual[part] == 0) * when_clipped[part] * (predictors[part] - inside[part]))
        for part in range(len(inside))
    )
    return np.vecdot(ignored, problem.data.weights) > _MAX_CLIPPING_GAIN
