"""Sums of a smooth function over any number of consecutive integers, from a fixed number of terms.

The nodes are consecutive integers at both ends of the range, and their spacing grows smoothly
in between. By Poisson's summation formula the error then falls exponentially with the ratio of the
function's scale to that spacing. A range of at most `NODE_COUNT` integers is summed exactly.
"""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._elementary import expm1, log

NODE_COUNT = 112
# The spacing follows a normal distribution function, with this standard deviation in nodes.
_RAMP_SD = 2.25
_RAMP_CENTRE = 7 * _RAMP_SD
#: The length of a range, in units of its widest spacing.
SPACING_COUNT = NODE_COUNT - 1 - 2 * _RAMP_CENTRE


def _compute_ramp(centre: float) -> np.ndarray:
    """Return a normal distribution function's integral and its value, at each node."""
    z = (np.arange(NODE_COUNT) - centre) / _RAMP_SD
    cdf = np.array([math.erfc(-x / math.sqrt(2)) / 2 for x in z])
    return np.array([_RAMP_SD * (z * cdf + np.exp(-z * z / 2) / math.sqrt(2 * math.pi)), cdf])


_STRETCH = (
    _compute_ramp(_RAMP_CENTRE) - _compute_ramp(_RAMP_CENTRE + SPACING_COUNT)
) / SPACING_COUNT


def build_sum_nodes(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Return nodes and weights for the integers from `lower` to `upper`, on a new first axis."""
    shape = (NODE_COUNT,) + (1,) * jnp.ndim(upper - lower)
    index, shift, slope = (
        x.reshape(shape).astype(upper.dtype) for x in (np.arange(NODE_COUNT), *_STRETCH)
    )
    excess = jnp.maximum(upper - lower - (NODE_COUNT - 1), 0)
    return lower + index + excess * shift, (1 + excess * slope) * (index <= upper - lower)


def sum_log_tails(
    log_prob: Callable[[Array], Array], y: Array, mean: Array, variance: Array
) -> tuple[Array, Array]:
    """Return log P(Y <= y) and log P(Y > y), for a unimodal pmf that is smooth in the count.

    The tail that lies away from `mean` is summed outward, in ranges of growing length. The results
    have forward-mode derivatives wherever `log_prob` does.
    """
    y, mean, variance = map(lax.stop_gradient, jnp.broadcast_arrays(y, mean, variance))
    is_upper, limits = y >= mean, jnp.finfo(y.dtype)
    direction, first_count = jnp.where(is_upper, 1, -1).astype(y.dtype), y + is_upper
    # Terms are relative to the first, so that no tail underflows.
    log_first = log_prob(first_count)
    log_scale = lax.stop_gradient(jnp.maximum(log_first, limits.min))

    def add_range(state: tuple[Array, ...]) -> tuple[Array, ...]:
        start, total, is_active = state
        # A normal tail falls by a factor of e in variance / distance counts.
        distance = jnp.abs(start - mean)
        scale = variance / jnp.maximum(jnp.sqrt(variance), distance / 2)
        spacing = 0.4 * jnp.fmax(scale, jnp.abs(start - first_count) / 10)
        # Near 0 the pmf can vary as a power of the count.
        length = jnp.fmin(SPACING_COUNT * spacing, jnp.where(is_upper, 3, 0.75) * start)
        length = jnp.maximum(jnp.floor(length), NODE_COUNT - 1)
        length = jnp.where(is_upper, length, jnp.minimum(length, start))
        offsets, weights = build_sum_nodes(jnp.zeros_like(length), length)

        def add_term(state: tuple[Array, ...]) -> tuple[Array, ...]:
            index, total, is_active = state
            count = start + direction * jnp.minimum(offsets[index], length)
            term = jnp.where(is_active, jnp.exp(log_prob(count) - log_scale), 0)
            total += weights[index] * term
            return index + 1, total, (term * length > limits.eps * total) & (count > 0)

        inner: tuple[Array, ...] = jnp.zeros((), int), total, is_active
        _, total, is_active = lax.while_loop(
            lambda state: (state[0] < NODE_COUNT) & state[2].any(), add_term, inner
        )
        is_active &= start + length < 1 / limits.eps
        return jnp.where(is_active, start + direction * (length + 1), start), total, is_active

    state: tuple[Array, ...] = first_count, jnp.zeros_like(y), jnp.ones_like(is_upper)
    total = lax.while_loop(lambda state: state[2].any(), add_range, state)[1]
    outer = jnp.where(first_count == 0, log_first, log_scale + log(total))
    outer = jnp.where(outer > 0, 0, outer)
    inner = subtract_logs(0.0, outer)
    return jnp.where(is_upper, inner, outer), jnp.where(is_upper, outer, inner)


def subtract_logs(larger: Array | float, smaller: Array | float) -> Array:
    """Return log(exp(`larger`) - exp(`smaller`)), or -inf if that is not a real number."""
    return jnp.where(
        larger > smaller, larger + log(-expm1(jnp.subtract(smaller, larger))), -jnp.inf
    )
