"""The Poisson distribution and its quasi-likelihood."""

import jax.numpy as jnp
from jax import Array

from ..numerics import (
    Recurrence,
    Stream,
    compute_beta_tails,
    compute_saddlepoint_cdf,
    poisson_log_pmf,
    sample_poisson,
    sum_log_tails,
)
from ._base import Family, Row
from ._count import CountFamily

#: A size so large that a negative binomial is a Poisson to the last digit.
POISSON_SIZE = 1e40


def compute_negative_binomial_tails(
    y: Array, mu: Array, size: Array, prob: Array
) -> tuple[Array, Array]:
    """Both tails at y, where `prob` is P(Y = y)."""
    failure = mu / (size + mu)
    return compute_beta_tails(size, y + 1, size / (size + mu), failure, prob * failure * (size + y))


class Saddlepoint(CountFamily):
    """A Poisson or negative binomial family with approximate tails."""

    exact: CountFamily

    def log_prob(self, y: Array, row: Row) -> Array:
        return self.exact.log_prob(y, row)

    def log_prob_zero(self, row: Row) -> Array:
        return self.exact.log_prob_zero(row)

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        mean, variance = self.exact.moments(row)
        below = compute_saddlepoint_cdf(y, mean, (variance / mean - 1) / mean)
        below = jnp.where(y == 0, jnp.exp(self.log_prob_zero(row)), below)
        return below, 1 - below


class Poisson(CountFamily):
    """P(y) = exp(-mu) mu^y / y!"""

    name = "poisson"
    variance_formula = "mu"
    parts = ("mean",)
    exponential = True
    concave_links = ("log", "identity", "sqrt")

    def log_prob(self, y: Array, row: Row) -> Array:
        return poisson_log_pmf(y, row.log_mu)

    def log_prob_zero(self, row: Row) -> Array:
        return -row.mu

    def recurrence(self, row: Row) -> Recurrence:
        mu = row.mu
        return lambda k, previous: previous * mu * (1 / k)

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        return compute_negative_binomial_tails(
            y, row.mu, jnp.array(POISSON_SIZE), self._compute_prob(y, row)
        )

    def compute_log_tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        return sum_log_tails(lambda k: self.log_prob(k, row), y, *self.moments(row))

    def moments(self, row: Row) -> tuple[Array, Array]:
        return row.mu, row.mu

    def sample_wide(self, rng: Stream, row: Row) -> Array:
        return sample_poisson(rng, row.mu)

    def build_approximation(self) -> Family | None:
        return Saddlepoint(self) if type(self) is Poisson else None

    def overdispersion(self, y: Array, row: Row) -> tuple[Array, Array]:
        return (y - row.mu) ** 2 - y, 2 * row.mu**2


class QuasiPoisson(Poisson):
    """The Poisson's estimates, with a variance of scale * mu."""

    name = "quasipoisson"
    variance_formula = "scale * mu"
    quasi = True
