"""The inner solver: the mode of a joint density in its latent effects, by damped Newton steps."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..model import (
    Array,
    BatchMask,
    BatchScalars,
    Packed,
    Vectors,
    dot,
    is_diverging,
    run_while_active,
)
from ..numerics import namespace
from ._joint import LIMIT_DERIVATIVE_ATOL, Joint

#: After a Newton step with this decrement, the mode's remaining error is about that large. The
#: marginal likelihood corrects for it to first order.
MODE_TOLERANCE = 1e-7
_MAX_ITERATIONS = 200
# Under steep slopes a level can start thousands of units away. From this iteration on, a step that
# would be damped doubles instead, until the level's bracket closes and bisects.
_FIRST_DOUBLING_ITERATION = 20
# On a log or logit scale: Newton's method is safe within this distance of the mode, and an effect
# with a flat prior has converged after a step this short, or else may be diverging.
_SAFE_STEP, _FLAT_STEP_ATOL = 1.0, 1e-3
_CURVATURE_ATOL = LIMIT_DERIVATIVE_ATOL / 100
# With a smaller score or decrement than this, an effect may be on its way to a limit.
_MAX_DIVERGING_SCORE = 1e-2
# So many steps toward a limit take a direction's curvature below the others' rounding error.
_STEPS_TO_LIMIT = 30
# Later steps are not extended, since a distant finite mode would be overshot again and again.
_MAX_EXTENDED_ITERATIONS = 7


class _State(NamedTuple):
    """Each array has the batch first, so its transpose is `Vectors`."""

    u: Array
    last_move: Array
    bracket: tuple[Array, ...]  # of each level, if they are independent of each other
    iteration: Array
    decrement: BatchScalars
    active: BatchMask


def find_mode(
    joint: Joint, start: Vectors, tolerance: float = MODE_TOLERANCE, tilt: Vectors | None = None
) -> Vectors:
    """Return the maximum of H(u) + `tilt`' u, or NaN for a batch element that does not converge."""
    xp, u = namespace(start, joint.params), start.T
    has_bracket = joint.latent.pattern.is_diagonal and joint.latent.factor
    bracket = (xp.full_like(u, -np.inf), xp.full_like(u, np.inf)) if has_bracket else ()
    zeros = xp.zeros(len(u))
    state = _State(u + 0, xp.zeros_like(u), bracket, zeros, zeros + np.inf, zeros == 0)
    inputs = joint, 0.0 if tilt is None else tilt.T
    state = run_while_active(partial(_iterate, tolerance=tolerance), inputs, state, _MAX_ITERATIONS)
    return xp.where(~state.active & (state.decrement <= tolerance), state.u.T, np.nan)


def _iterate(inputs: tuple[Joint, Array], state: _State, tolerance: float) -> _State:
    (joint, tilt), u, last_move = inputs, state.u.T, state.last_move.T
    xp, latent, pattern = namespace(u), joint.latent, joint.latent.pattern
    partials = joint.compute_partials(u, 0, 1, 2)
    gradient = joint.compute_gradient(joint.sum_scores(partials), u) + xp.transpose(tilt)
    inverse = joint.invert_curvature(gram := joint.sum_gram(partials))
    levels = _Levels.build(joint, gradient, gram) if latent.factor and joint.is_unitless else None
    gradient = levels.score if levels else gradient
    step = inverse @ gradient
    decrement = dot(gradient, step)
    active = decrement > tolerance
    if xp is np and not (latent.factor or latent.dense or active.any()):
        return state._replace(u=(u + step * state.active).T, decrement=decrement, active=active)

    block_step = inverse.solve_blocks(gradient) if pattern.corner_width else step
    if levels:
        active |= levels.is_far.any(axis=0)
        # Crossed factors' levels would each take the whole step that their rows need.
        if latent.factor and latent.factor.factor_count == 1:
            block_step = levels.replace_steps(block_step)
    bracket = state.bracket
    move = _damp_step(joint, step, block_step, 0 * last_move if bracket else last_move)
    if levels and bracket:
        move, bracket = levels.keep_in_bracket(move, state)
    if latent.dense and joint.is_unitless:
        active |= (latent.is_dense & (xp.abs(step) > _FLAT_STEP_ATOL)).any(axis=0)
        active &= decrement != state.decrement  # as beyond a link's clipping, with no mode
        diverges = is_diverging(decrement, state.decrement) & (decrement < _MAX_DIVERGING_SCORE)
        move = xp.where(
            diverges & (state.iteration < _MAX_EXTENDED_ITERATIONS), _STEPS_TO_LIMIT * step, move
        )
    # After a move out of the link's domain, go back halfway.
    retreats = xp.isnan(decrement) & (xp.abs(last_move).max(axis=0) > 1e-9 * xp.abs(u).max(axis=0))
    last_move = xp.where(retreats, last_move / 2, xp.where(active, move, step))
    u = xp.where(state.active, u + xp.where(retreats, -last_move, last_move), u)
    decrement = xp.where(state.active, decrement, state.decrement)
    active = state.active & (active | retreats)
    return _State(u.T, last_move.T, bracket, state.iteration + 1, decrement, active)


def _damp_step(joint: Joint, step: Vectors, block_step: Vectors, last_move: Vectors) -> Vectors:
    """While any block is far from its mode, the blocks move alone, each with its own damping.

    Otherwise the farthest block would set the damping of all effects.
    """
    xp, pattern = namespace(step), joint.latent.pattern

    def damp(step: Array, effects: Array, last_move: Array) -> Array:
        """Along the first axis, a long step becomes its logarithm, which is exact for a large
        count, and one that reverses `last_move` goes halfway."""
        size = effects.max(axis=0, initial=_SAFE_STEP)
        fraction = (1 + xp.log(size)) / size
        back, length = -(step * last_move).sum(axis=0), (last_move * last_move).sum(axis=0)
        return step * xp.where(fraction * back > 0.75 * length, 0.5 * length / back, fraction)

    effects = joint.measure_effects(joint.factor @ block_step)
    leading, others = zip(*map(pattern.split, (block_step, effects, last_move)))
    separate_move = pattern.join(damp(*leading), others[0].clip(-_SAFE_STEP, _SAFE_STEP))
    if not pattern.corner_width:
        return separate_move
    joint_move = damp(step, joint.measure_effects(joint.factor @ step), last_move)
    return xp.where(effects.max(axis=0) >= _SAFE_STEP, separate_move, joint_move)


class _Levels(NamedTuple):
    """The safeguards for a large factor's levels on a log or logit scale, on the host."""

    score: Vectors  # 0 at a limit
    curvature: Vectors
    #: A small decrement does not show convergence, since it also vanishes toward a limit.
    is_far: np.ndarray

    @classmethod
    def build(cls, joint: Joint, score: Vectors, gram: Packed) -> _Levels:
        curvature, is_level = gram[joint.latent.pattern.diagonal], joint.latent.is_level
        is_at_limit = is_level & (abs(score) + abs(curvature) < LIMIT_DERIVATIVE_ATOL)
        is_long = (abs(score) > _FLAT_STEP_ATOL * curvature) & ~is_at_limit
        is_far = is_level & (is_long | (curvature < -_CURVATURE_ATOL))
        return cls(np.where(is_at_limit & ~is_far, 0, score), curvature, is_far)

    def replace_steps(self, steps: Vectors) -> Vectors:
        score, curvature, is_far = self
        return np.where(is_far, np.where(curvature > 0, score / curvature, np.sign(score)), steps)

    def keep_in_bracket(self, move: Vectors, state: _State) -> tuple[Vectors, tuple[Array, ...]]:
        """Return `move`, extended toward a limit or replaced by bisection, and the new bracket."""
        (score, curvature, is_far), u, size = self, state.u.T, np.abs(move)
        # Toward a limit each step of 1 divides the derivatives by e, so go on until they vanish.
        diverges = (abs(size - 1) < 0.1) & (curvature > 0) & (abs(score) < _MAX_DIVERGING_SCORE)
        size = np.where(diverges, np.log(4 * abs(score) / LIMIT_DERIVATIVE_ATOL), size)
        doubling_count = state.iteration - _FIRST_DOUBLING_ITERATION
        doubles = (doubling_count > 0) & (abs(score) >= _SAFE_STEP * curvature)
        trial = u + np.copysign(np.where(doubles, 2.0**doubling_count, size), score)
        lower = np.where(score > 0, u, state.bracket[0].T)
        upper = np.where(score < 0, u, state.bracket[1].T)
        trial = np.where((trial > lower) & (trial < upper), trial, (lower + upper) / 2)
        return np.where(is_far, trial - u, move), (lower.T, upper.T)
