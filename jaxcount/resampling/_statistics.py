"""Compiled measures of misfit, each for a tile of (batch, rows) responses."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..engine import Statistic
from ..families import CountFamily, RowDistribution

_PIT_BINS = 10
#: Where P(0) underflows, every count below this has a negligible probability.
MAX_WALK_LENGTH = 128


def total(values: Array, weights: Array) -> Array:
    return jnp.where(weights > 0, values, 0).sum(axis=1)


def fold_probabilities(
    distribution: RowDistribution,
    last: Array,
    visit: Callable[[Array, Array, Any], Any],
    state: Any,
) -> Any:
    """Fold `visit(k, P(k), state)` over the counts up to `last`: quicker than a cdf if few."""
    family, row = distribution
    assert isinstance(family, CountFamily)
    next_prob = family.recurrence(row)

    def step(k: Array, carried: tuple[Array, Any]) -> tuple[Array, Any]:
        prob, state = carried
        return next_prob(k + 1.0, prob), visit(k, prob, state)

    first = jnp.exp(family.log_prob_zero(row)) + row.zeros()
    return lax.fori_loop(0, last.astype(int) + 1, step, (first, state))[1]


class Pearson(Statistic):
    """The sum of squared Pearson residuals."""

    def __call__(self, y: Array, distribution: RowDistribution, weights: Array) -> Array:
        return total((y - distribution.mean()) ** 2 / (distribution.var() + 1e-300), weights)


class Deviance(Statistic):
    def __call__(self, y: Array, distribution: RowDistribution, weights: Array) -> Array:
        return total(distribution.unit_deviance(y), weights)


class Zeros(Statistic):
    """The excess of zeros, in standard deviations."""

    def __call__(self, y: Array, distribution: RowDistribution, weights: Array) -> Array:
        assert isinstance(distribution.family, CountFamily)
        prob = jnp.exp(distribution.family.log_prob_zero(distribution.row)) + 0 * y
        return total((y == 0) - prob, weights) / jnp.sqrt(total(prob * (1 - prob), weights) + 1e-30)


class _UsesCdf(Statistic):
    #: Whether the counts are small enough for `fold_probabilities`.
    narrow: bool = eqx.field(static=True)

    def compute_cdf_step(self, y: Array, distribution: RowDistribution) -> tuple[Array, Array]:
        """P(Y >= y) and P(Y = y)."""
        zeros = distribution.row.zeros() + jnp.zeros_like(y)
        if not self.narrow:
            height = distribution.pmf(y) if distribution.family.discrete else zeros
            return distribution.sf(y) + height, height

        def visit(k: Array, prob: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            return state[0] - jnp.where(k < y, prob, 0), jnp.where(k == y, prob, state[1])

        return fold_probabilities(distribution, y.max(), visit, (zeros + 1, zeros))


class Maximum(_UsesCdf):
    """-log of the probability that some row would reach the largest response."""

    def __call__(self, y: Array, distribution: RowDistribution, weights: Array) -> Array:
        largest = jnp.where(weights > 0, y, -jnp.inf).max(axis=1, keepdims=True)
        reaches = jnp.clip(self.compute_cdf_step(largest, distribution)[0], 1e-300, 1)
        return -jnp.log(-jnp.expm1(total(jnp.log1p(-reaches) + 0 * y, weights)))


class Uniformity(_UsesCdf):
    """Pearson's statistic on the non-randomised PIT histogram (Czado, Gneiting and Held, 2009)."""

    def __call__(self, y: Array, distribution: RowDistribution, weights: Array) -> Array:
        reaches, height = self.compute_cdf_step(y, distribution)
        slope, rows = 1 / (height + 1e-300), weights.sum()
        edges = np.arange(1, _PIT_BINS) / _PIT_BINS
        below = [total(jnp.clip((edge - 1 + reaches) * slope, 0, 1), weights) for edge in edges]
        counts = jnp.diff(jnp.stack(below, axis=1), prepend=0, append=rows)
        return ((counts - rows / _PIT_BINS) ** 2).sum(axis=1) * _PIT_BINS / rows
