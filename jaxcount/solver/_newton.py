"""Newton's method for a batch, with a trust radius, backtracking and bounds at zero.

One iteration is written once, and NumPy runs it on the host or JAX traces it. No batch element's
iterates depend on any other's.
"""

from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np

from ..model import (
    BatchMask,
    BatchScalars,
    Matrices,
    Params,
    choose,
    is_diverging,
    make_batch_contiguous,
    run_while_active,
)
from ..numerics import namespace
from ..objectives import Objective
from ._steps import Region, Step, compute_newton_step

#: Converged when a full step would raise the objective by half of this or less.
TOLERANCE = 1e-9
_FIRST_RADIUS, _MIN_RADIUS = 2.0, 1e-3
_MIN_STEP_FRACTION = 1e-12
_STALLED_STEP_FRACTION, _MAX_HIDDEN_GAIN = 0.1, 1e-6
# Toward an infinite estimate, a step is extended by this factor.
_DIVERGING_STEP_FACTOR = 5.0
# On the scale of a level, where 0.7 doubles the variance.
_NEAR_BOUND, _CAUTIOUS_STEP = 0.05, 1.5
# A longer last step is toward an infinite estimate, and is not taken.
_MAX_LAST_STEP = 0.1


class OptimizeResult(NamedTuple):
    """The last iterate of each batch element."""

    params: Params
    value: BatchScalars
    inverse: Matrices  # of the information
    decrement: BatchScalars  # before the last step; infinite without convergence


class _State(NamedTuple):
    params: Params
    value: BatchScalars
    step: Step
    fraction: BatchScalars  # of the step, to try next
    radius: BatchScalars
    active: BatchMask


class StepStrategy(Enum):
    """How the optimiser treats an objective that is far from quadratic."""

    #: Stop at the first sign of it. Until then, the iterates are those of `backtracking`.
    direct = auto()
    #: Backtrack, and extend the steps of an estimate that diverges.
    backtracking = auto()
    #: Also approach a bound gradually, so as not to step over a local maximum.
    cautious = auto()
    #: As `backtracking`, with Levenberg's damping, which stops oscillation across a narrow ridge.
    damped = auto()


def maximise(
    objective: Objective,
    start: Params,
    region: Region,
    strategy: StepStrategy,
    *,
    iterations: int,
    tolerance: float = TOLERANCE,
    target: float | None = None,
    active: BatchMask | None = None,
) -> OptimizeResult:
    """Maximise from each row of `start`, skipping the batch elements that are not `active`.

    A decrement below `tolerance` counts as converged. With a smaller `target`, iteration goes on
    toward that for as long as it makes progress.
    """
    xp, (batch_size, column_count) = namespace(start), start.shape
    zeros = xp.zeros(batch_size)
    no_step = Step(
        make_batch_contiguous(xp.zeros_like(start)),
        zeros + np.inf,
        make_batch_contiguous(xp.zeros((batch_size, column_count, column_count))),
        zeros > 0,
    )
    active = zeros == 0 if active is None else active.copy()
    state = _State(
        make_batch_contiguous(start + 0),
        zeros - np.inf,
        no_step,
        zeros,
        zeros + _FIRST_RADIUS,
        active,
    )
    iterate = partial(_iterate, tolerance=target or tolerance, strategy=strategy)
    with np.errstate(all="ignore"):
        params, value, step, *_ = run_while_active(iterate, (objective, region), state, iterations)
        converged = step.concave & (step.decrement < tolerance)
        # The last step doubles the correct digits for free.
        takes_last_step = converged & (region.distance(step.direction) < _MAX_LAST_STEP)
        refined = _apply_move(region, params, step.direction), value + step.decrement / 2
    return OptimizeResult(
        *choose(takes_last_step, refined, (params, value)),
        step.inverse,
        xp.where(converged, step.decrement, np.inf),
    )


def _iterate(
    inputs: tuple[Objective, Region], state: _State, tolerance: float, strategy: StepStrategy
) -> _State:
    xp, (objective, region) = namespace(state.params), inputs
    move = state.fraction[:, None] * state.step.direction
    params = _apply_move(region, state.params, move)
    value, score, information = map(make_batch_contiguous, objective.evaluate(params))
    is_finite = xp.isfinite(value + score.sum(axis=1) + information.sum(axis=(1, 2)))
    accepted = state.active & is_finite & (value >= state.value - (1e-10 + 1e-12 * xp.abs(value)))
    distance = region.distance(move)
    radius = xp.where(
        accepted, xp.maximum(state.radius, 2 * distance), xp.maximum(distance / 2, _MIN_RADIUS)
    )
    is_at_bound = region.bounded & (params <= 0) & (score <= 0)
    free = accepted[:, None] & ~(is_at_bound | region.fixed)
    if xp is np and not is_finite.all():
        score[~is_finite], information[~is_finite] = 0, 0
    step = compute_newton_step(
        score, information, free, region, radius, strategy is StepStrategy.damped
    )

    max_fraction = radius / xp.maximum(region.distance(step.direction), 1e-300)
    for j in np.flatnonzero(region.bounded):
        margin, slope = params[:, j], step.direction[:, j]
        if strategy is StepStrategy.cautious:
            margin = xp.where(margin > _NEAR_BOUND, xp.minimum(margin / 2, _CAUTIOUS_STEP), margin)
        max_fraction = xp.minimum(
            max_fraction, xp.where((margin > 0) & (slope < 0), -margin / slope, np.inf)
        )
    ratio, preferred = step.decrement / state.step.decrement, 1.0
    if strategy is not StepStrategy.direct:
        diverges = is_diverging(step.decrement, state.step.decrement) & (step.decrement < 1)
        preferred = xp.where(diverges, _DIVERGING_STEP_FACTOR, 1)
    params, value, step, fraction = choose(
        accepted,
        (params, value, step, xp.minimum(max_fraction, preferred)),
        (state.params, state.value, state.step, state.fraction / 4),
    )
    # If so short a step toward so small a gain fails, rounding error hides that gain.
    is_stalled = state.active & ~accepted & is_finite & (state.fraction < _STALLED_STEP_FRACTION)
    is_stalled &= (step.decrement < _MAX_HIDDEN_GAIN) & (strategy is not StepStrategy.direct)
    step = step._replace(decrement=xp.where(is_stalled, tolerance / 2, step.decrement))
    converged = step.concave & (step.decrement < tolerance)
    continues = accepted | (fraction > _MIN_STEP_FRACTION)
    if strategy is StepStrategy.direct:
        continues = accepted & step.concave & (ratio < 1)
    if region.stop is not None:
        continues = continues & ~region.stop.holds(params, value)
    return _State(params, value, step, fraction, radius, state.active & ~converged & continues)


def _apply_move(region: Region, params: Params, move: Params) -> Params:
    """A bounded coordinate that comes within rounding of zero lands on it."""
    moved = params + move
    if not region.bounded.any():
        return moved
    return namespace(moved).where(region.bounded & (moved <= 1e-6 * params + 1e-12), 0, moved)
