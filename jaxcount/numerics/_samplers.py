"""Exact samplers in float64. `jax.random.poisson` works in float32 and is wrong at large rates."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from ._elementary import log, log1p_remainder
from ._log_pmf import poisson_log_pmf
from ._random import Stream

State = tuple[Array, ...]
#: P(k), from k and P(k - 1).
Recurrence = Callable[[Array, Array], Array]

#: The most probabilities that are summed, and how far from 1 their sum may be. The rounding error
#: of a log-probability written with log-gamma functions grows with the count.
MAX_TERM_COUNT, MASS_TOLERANCE = 10_000_000, 1e-6
_STEPS_PER_ROUND = 8
_LARGE_RATE = 10.0


def sample_by_inversion(
    rng: Stream, prob_zero: Array, next_prob: Recurrence, is_needed: Array | bool
) -> Array:
    """Invert a count distribution by summing its probabilities from zero.

    Elements that are not `is_needed` get 0 and take no steps.
    """
    uniform = rng.uniform()
    max_final_remainder = uniform - (1 - MASS_TOLERANCE)

    def is_unfinished(remainder: Array, prob: Array) -> Array:
        # Rounding can leave the sum below `uniform`, so the search also ends with the tail.
        return (remainder > 0) & ((prob > 1e-20) | (remainder > max_final_remainder))

    def add_terms(state: State) -> State:
        k, count, remainder, prob = state
        for _ in range(_STEPS_PER_ROUND):
            k += 1
            count += is_unfinished(remainder, prob)
            prob = jnp.broadcast_to(next_prob(k, prob), remainder.shape)
            remainder -= prob
        return k, count, remainder, prob

    def should_continue(state: State) -> Array:
        return is_unfinished(*state[2:]).any() & (state[0] < MAX_TERM_COUNT)

    remainder = jnp.where(is_needed, uniform - prob_zero, 0)
    zeros = jnp.zeros_like(remainder)
    start: State = jnp.zeros(()), zeros, remainder, zeros + prob_zero
    return lax.while_loop(should_continue, add_terms, start)[1]


def _sample_by_rejection(
    rng: Stream, propose: Callable[[Stream], tuple[Array, Array]], is_needed: Array
) -> Array:
    def attempt(state: State) -> State:
        number, value = state
        proposal, accepted = propose(rng.fork(number))
        return number + 1, jnp.where(accepted & (value < 0), proposal, value)

    # A negative value stands for one still wanted: a mask would have XLA propose twice.
    start: State = jnp.zeros((), int), jnp.zeros(rng.state.shape) - is_needed
    return lax.while_loop(lambda state: state[1].min() < 0, attempt, start)[1]


def sample_log_gamma(rng: Stream, shape: Array) -> Array:
    """The logarithm of a gamma draw with mean 1 (Marsaglia and Tsang, 2000).

    Draws with a small shape underflow, and their logarithms do not.
    """
    boosted = shape < 1
    d = jnp.where(boosted, shape + 1, shape) - 1 / 3

    def propose(rng: Stream) -> tuple[Array, Array]:
        x = rng.fork(0).normal()
        t = x / jnp.sqrt(9 * d)
        cube = (1 + t) ** 3
        # d (1 - cube + log cube), in a form that survives shapes of 1e16 and more.
        log_density = x * x / 9 * (3 * log1p_remainder(t, jnp.abs(1 + t)) - 3 - t)
        return cube, (cube > 0) & (log(rng.fork(1).uniform()) < x * x / 2 + log_density)

    cube = _sample_by_rejection(rng.fork(0), propose, jnp.isfinite(d) & (d > 0))
    return log(cube * d / shape) + jnp.where(boosted, log(rng.fork(1).uniform()) / shape, 0)


def sample_poisson(rng: Stream, rate: Array) -> Array:
    """A Poisson draw: by inversion at small rates, else by Hörmann's (1993) PTRS."""
    large = rate >= _LARGE_RATE
    b = 0.931 + 2.53 * jnp.sqrt(rate)
    a = -0.059 + 0.02483 * b
    envelope, log_rate = 1.1239 + 1.1328 / (b - 3.4), log(rate)

    def propose(rng: Stream) -> tuple[Array, Array]:
        u, v = rng.fork(0).uniform() - 0.5, rng.fork(1).uniform()
        margin = 0.5 - jnp.abs(u)
        k = jnp.floor((2 * a / margin + b) * u + rate + 0.43)
        under = log(v * envelope / (a / (margin * margin) + b)) <= poisson_log_pmf(k, log_rate)
        # Past 2^53 whole numbers are too sparse for the test to mean anything.
        return k, (k >= 0) & (under | (rate > 2.0**53))

    small = sample_by_inversion(
        rng.fork(0), jnp.exp(-rate), lambda k, p: p * rate * (1 / k), ~large
    )
    return jnp.where(
        large, _sample_by_rejection(rng.fork(1), propose, large & (rate < jnp.inf)), small
    )


def sample_log_concave(rng: Stream, log_prob: Callable[[Array], Array], mode: Array) -> Array:
    """A draw from log-concave counts, by Devroye's (1987) rejection, in about 4 proposals.

    An element whose `mode` is NaN gets 0.
    """
    mode_log_prob = log_prob(mode)
    mode_prob = jnp.exp(mode_log_prob)
    flat_width = 1 + mode_prob / 2

    def propose(rng: Stream) -> tuple[Array, Array]:
        u = (1 + flat_width) * rng.fork(0).uniform()
        decay = jnp.where(u <= flat_width, 0, -log(rng.fork(1).uniform()))
        distance = jnp.round((jnp.minimum(u, flat_width) + decay) / mode_prob)
        k = jnp.where(rng.fork(2).uniform() < 0.5, mode - distance, mode + distance)
        threshold = log(rng.fork(3).uniform()) - decay + mode_log_prob
        return k, (k >= 0) & (threshold <= log_prob(jnp.maximum(k, 0)))

    return _sample_by_rejection(rng, propose, (mode_prob > 0) & (mode < 2.0**53))
