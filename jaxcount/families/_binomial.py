"""Successes out of a known number of trials. The mean part models the chance of success."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics import (
    Stream,
    compute_beta_tails,
    log,
    log_factorial,
    negative_binomial_log_pmf,
    sample_log_gamma,
)
from ._base import Family, Parameter, Row
from ._count import CountFamily
from ._links import EXPONENT_LIMIT, Logit


class _Proportion(CountFamily):
    links = ("logit", "probit", "cauchit", "cloglog", "log")
    mean_range = (0.0, 1.0)
    has_trials = True

    def support(self, trials: Any) -> tuple[float, Any]:
        return 0.0, np.inf if trials is None else trials

    def rough_mean(self, y: np.ndarray, typical: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return (y + 0.5) / (trials + 1)

    def unit_variance(self, mu: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        variance = trials * mu * (1 - mu)
        return variance, variance * (trials - 1).clip(1)


class Binomial(_Proportion):
    """P(y) = choose(n, y) p^y (1 - p)^(n - y)"""

    name = "binomial"
    variance_formula = "n * p * (1 - p)"
    parts = ("mean",)
    exponential = True
    concave_links = ("logit", "probit", "cloglog", "log")

    def log_prob(self, y: Array, row: Row) -> Array:
        failures = row.trials - y
        ways = log_factorial(row.trials) - log_factorial(y) - log_factorial(failures)
        ways = jnp.where((y == 0) | (failures == 0), 0, ways)
        return ways + y * row.log_mu + failures * row.mean.log_complement

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        failures, chance_of_failure = row.trials - y, jnp.exp(row.mean.log_complement)
        front = self._compute_prob(y, row) * row.mu * failures
        below, above = compute_beta_tails(failures, y + 1, chance_of_failure, row.mu, front)
        return jnp.where(failures > 0, below, 1), jnp.where(failures > 0, above, 0)

    def moments(self, row: Row) -> tuple[Array, Array]:
        mean = row.trials * row.mu
        return mean, mean * jnp.exp(row.mean.log_complement)

    def overdispersion(self, y: Array, row: Row) -> tuple[Array, Array]:
        p, q, n = row.mu, jnp.exp(row.mean.log_complement), row.trials
        score = y * (y - 1) / p + (n - y) * (n - y - 1) / (q + 1e-300) - n * (n - 1)
        return score, 2 * n * (n - 1)


class QuasiBinomial(Binomial):
    """The binomial's estimates, with its variance times a scale."""

    name = "quasibinomial"
    variance_formula = "scale * n * p * (1 - p)"
    quasi = True


class BetaBinomial(_Proportion):
    """The chance of success is beta(a, b), with mean p and alpha = 1 / (a + b)."""

    name = "betabinomial"
    variance_formula = "n * p * (1 - p) * (1 + (n - 1) * alpha / (1 + alpha))"
    vanishing_parts = ("dispersion",)

    def log_prob(self, y: Array, row: Row) -> Array:
        # Two negative binomials given their sum, which inherits their accuracy at alpha = 0.
        log_trials = log(jnp.maximum(row.trials, 1))

        def term(count: Array, log_share: Array) -> Array:
            log_share = jnp.maximum(log_share, -EXPONENT_LIMIT)
            alpha = row.alpha * jnp.exp(-log_share)
            return negative_binomial_log_pmf(count, log_trials + log_share, alpha)

        total = negative_binomial_log_pmf(row.trials, log_trials, row.alpha)
        within_limit = term(y, row.log_mu) + term(row.trials - y, row.mean.log_complement) - total
        # Past the link's largest alpha, anything but all or nothing gets rarer as 1 / alpha.
        return within_limit - jnp.where((y > 0) & (y < row.trials), row.dispersion.overshoot, 0)

    def moments(self, row: Row) -> tuple[Array, Array]:
        mean, variance = Binomial().moments(row)
        return mean, variance * (1 + (row.trials - 1) * row.alpha / (1 + row.alpha))

    def sample(self, rng: Stream, row: Row) -> Array:
        def log_gamma(rng: Stream, log_share: Array) -> Array:
            log_share = jnp.maximum(log_share, -EXPONENT_LIMIT)
            return log_share + sample_log_gamma(rng, jnp.exp(log_share) / (row.alpha + 1e-80))

        logit = log_gamma(rng.fork(0), row.log_mu) - log_gamma(rng.fork(1), row.mean.log_complement)
        return Binomial().sample(rng.fork(2), row._replace(mean=Parameter(Logit(), logit)))

    def without(self, part: str) -> Family | None:
        return Binomial() if part == "dispersion" else None
