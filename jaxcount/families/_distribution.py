"""A family at given parameters, with SciPy's method names."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from ._base import Family, Row


class RowDistribution(NamedTuple):
    """The distribution of each row, in JAX. Any argument is allowed, possible or not."""

    family: Family
    row: Row

    def logpmf(self, y: Array) -> Array:
        """The log-probability, or for a continuous family the log-density."""
        y = jnp.asarray(y, float)
        possible = self.family.is_possible(y, self.row.trials)
        log_prob = self.family.log_prob(self._replace_impossible(y, possible), self.row)
        ceiling = 0 if self.family.discrete else jnp.inf
        return jnp.where(possible, jnp.minimum(log_prob, ceiling), -jnp.inf)

    def pmf(self, y: Array) -> Array:
        return jnp.exp(self.logpmf(y))

    def logpdf(self, y: Array) -> Array:
        return self.logpmf(y)

    def pdf(self, y: Array) -> Array:
        return self.pmf(y)

    def tails(self, y: Array) -> tuple[Array, Array]:
        """`cdf` and `sf` together."""
        y = jnp.asarray(y, float)
        y = jnp.floor(y) if self.family.discrete else y
        possible = self.family.is_possible(y, self.row.trials)
        below, above = self.family.tails(self._replace_impossible(y, possible), self.row)
        past = y >= self.family.support(self.row.trials)[1]
        return jnp.where(possible, below, past), jnp.where(possible, above, ~past)

    def cdf(self, y: Array) -> Array:
        return self.tails(y)[0]

    def sf(self, y: Array) -> Array:
        return self.tails(y)[1]

    def ppf(self, q: Array) -> Array:
        minimum, maximum = self.family.support(self.row.trials)
        inside = (q > 0) & (q < 1)
        bounds = [minimum - self.family.discrete, maximum]
        quantiles = self.family.quantile(jnp.where(inside, q, 0.5), self.row)
        return jnp.where(inside, quantiles, jnp.select([q == 0, q == 1], bounds, jnp.nan))

    def mean(self) -> Array:
        return self.family.moments(self.row)[0] + self.row.zeros()

    def var(self) -> Array:
        return self.family.moments(self.row)[1] + self.row.zeros()

    def std(self) -> Array:
        return jnp.sqrt(self.var())

    def unit_deviance(self, y: Array) -> Array:
        return self.family.unit_deviance(y, self.row)

    def _replace_impossible(self, y: Array, possible: Array) -> Array:
        stand_in = jnp.minimum(1.0, self.family.support(self.row.trials)[1])
        return jnp.where(possible, y, stand_in) + self.row.zeros()
