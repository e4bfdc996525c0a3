"""Consul's generalised Poisson distribution, parameterised by its mean.

P(y) = theta r^(y - 1) exp(-r) / y!, with r = theta + lambda y, theta = mu / sqrt(alpha) and
lambda = 1 - 1 / sqrt(alpha). For alpha < 1, r reaches 0 at some count, and if that is near the mean
the formula does not sum to 1. Here r approaches 0 smoothly instead and the sum is normalised, so
the result is always a distribution with a finite, smooth likelihood.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics import Stream, log, log1p, poisson_log_pmf, sample_log_concave, sample_poisson
from ._base import Row
from ._smooth_count import LogProb, SmoothCountFamily

_MIN_ALPHA = 1e-8
# The number of counts over which r bends away from 0.
_BEND_WIDTH = 0.1
# The formula sums to 1 within rounding if r is positive this far, and the variance is above 2.
_MIN_SUPPORT_SIZE, _MIN_VARIANCE = 20, 2
# Otherwise the counts this near to the mean hold all the mass.
_WINDOW_RADIUS = 13


class _Formula(NamedTuple):
    mu: Array
    theta: Array
    lambda_: Array

    @classmethod
    def build(cls, row: Row) -> _Formula:
        mu = row.mu + row.zeros().astype(row.mu.dtype)
        scale = lax.rsqrt(jnp.maximum(row.alpha, _MIN_ALPHA)) + jnp.zeros_like(mu)
        return cls(mu, mu * scale, 1 - scale)

    @property
    def needs_normaliser(self) -> Array:
        is_narrow = (self.lambda_ < -1) & (self.mu < _MIN_VARIANCE * (1 - self.lambda_) ** 2)
        return is_narrow | (self.theta < -_MIN_SUPPORT_SIZE * self.lambda_)

    def compute_log_term(self, y: Array) -> Array:
        rate, bend_scale = self.theta + self.lambda_ * y, -_BEND_WIDTH * self.lambda_
        is_bent = (bend_scale > 0) & (rate < 36 * bend_scale)
        bend_scale = jnp.where(is_bent, bend_scale, 1)
        z = jnp.where(is_bent, rate / bend_scale, 0)
        softplus = jnp.where(is_bent, bend_scale * log1p(jnp.exp(jnp.maximum(z, -36))), rate)
        log_rate = log(softplus) + jnp.minimum(z + 36, 0)
        positive = log(self.theta) - log_rate + poisson_log_pmf(y, log_rate)
        return jnp.where(y == 0, -self.theta, positive)

    def list_window(self) -> tuple[Array, Array]:
        """Return the counts around the mean on a new first axis, and their log terms."""
        offsets = np.arange(2 * _WINDOW_RADIUS + 1).reshape(-1, *(1,) * self.mu.ndim)
        start = jnp.maximum(jnp.floor(lax.stop_gradient(self.mu)) - _WINDOW_RADIUS, 0)
        counts = start + offsets.astype(start.dtype)
        return counts, self.compute_log_term(counts)


class GeneralizedPoisson(SmoothCountFamily):
    """Variance alpha mu, with a longer upper tail than NB1 if alpha > 1."""

    name = "generalized_poisson"
    variance_formula = "alpha * mu"

    def build_log_prob(self, row: Row) -> LogProb:
        formula = _Formula.build(row)

        def compute_log_normaliser() -> tuple[Array, ...]:
            """Return it in two terms, so that a probability near 1 keeps its complement."""
            counts, log_terms = formula.list_window()
            is_largest = counts == counts[0] + log_terms.argmax(axis=0)
            largest = jnp.where(is_largest, log_terms, 0).sum(axis=0)
            terms = jnp.where(is_largest, 0, jnp.exp(log_terms - largest))
            # XLA orders a reduction by its shape, so the last bit would depend on the block size.
            rest, _ = lax.scan(lambda total, x: (total + x, None), jnp.zeros_like(largest), terms)
            return tuple(jnp.where(formula.needs_normaliser, x, 0) for x in (largest, log1p(rest)))

        zeros = (jnp.zeros_like(formula.mu),) * 2
        first, second = lax.cond(
            formula.needs_normaliser.any(), compute_log_normaliser, lambda: zeros
        )
        return lambda y: (formula.compute_log_term(y) - first) - second

    def moments(self, row: Row) -> tuple[Array, Array]:
        formula = _Formula.build(row)
        exact = formula.mu, formula.mu / (1 - formula.lambda_) ** 2

        def sum_moments() -> tuple[Array, ...]:
            counts, log_terms = formula.list_window()
            terms = jnp.exp(log_terms - log_terms.max(axis=0))
            mean = jnp.average(counts, 0, terms)
            summed = mean, jnp.average((counts - mean) ** 2, 0, terms)
            return tuple(jnp.where(formula.needs_normaliser, *x) for x in zip(summed, exact))

        return lax.cond(formula.needs_normaliser.any(), sum_moments, lambda: exact)

    def sample_wide(self, rng: Stream, row: Row) -> Array:
        """For alpha >= 1, the size of a Poisson branching process. Below 1 it is log-concave."""
        formula = _Formula.build(row)
        is_branching = formula.lambda_ >= 0

        def add_generation(state: tuple[Array, ...]) -> tuple[Array, ...]:
            generation, rate, total = state
            size = sample_poisson(rng.fork(generation), rate)
            return generation + 1, formula.lambda_ * size, total + size

        rate = jnp.where(is_branching, formula.theta, jnp.zeros(rng.state.shape))
        start: tuple[Array, ...] = jnp.ones((), int), rate, jnp.zeros_like(rate)
        total = lax.while_loop(lambda state: (state[1] > 0).any(), add_generation, start)[2]
        counts, log_terms = formula.list_window()
        mode = jnp.where(is_branching, jnp.nan, counts[0] + log_terms.argmax(axis=0))
        return jnp.where(
            is_branching, total, sample_log_concave(rng.fork(0), self.build_log_prob(row), mode)
        )
