"""Gamma mixtures of Poissons."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics import (
    Recurrence,
    Stream,
    log1p,
    log1p_over,
    negative_binomial_log_pmf,
    negative_binomial_mean_term,
    reciprocal,
    sample_log_gamma,
    sample_poisson,
    sum_log_tails,
)
from ._base import Family, Parameter, Part, Row
from ._count import CountFamily
from ._links import EXPONENT_LIMIT, Log
from ._poisson import POISSON_SIZE, Poisson, Saddlepoint, compute_negative_binomial_tails

# One over this alpha is lost in rounding, and it leaves the mean room to make alpha mu vanish.
_VAST_LOG_ALPHA = EXPONENT_LIMIT / 2


class NB2(CountFamily):
    """Variance mu + alpha mu^2: the rate is gamma with shape theta = 1 / alpha."""

    name = "nb2"
    variance_formula = "mu + alpha * mu^2"
    vanishing_parts = ("dispersion",)
    exponential = True
    concave_links: ClassVar[tuple[str, ...]] = ("log",)

    def compute_inverse_size(self, row: Row) -> Array:
        """One over the shape of the gamma."""
        return row.alpha

    def log_prob(self, y: Array, row: Row) -> Array:
        within_limit = negative_binomial_log_pmf(y, row.log_mu, self.compute_inverse_size(row))
        return (
            within_limit + self._compute_overshoot_term(row) - _compute_alpha_overshoot_term(y, row)
        )

    def log_prob_zero(self, row: Row) -> Array:
        zero, inverse_size = jnp.zeros((), row.mean.predictor.dtype), self.compute_inverse_size(row)
        within_limit = negative_binomial_mean_term(zero, row.log_mu, inverse_size)
        return within_limit + self._compute_overshoot_term(row)

    def recurrence(self, row: Row) -> Recurrence:
        ratio, inverse_size = (
            row.mu / (1 + self._compute_excess(row)),
            self.compute_inverse_size(row),
        )
        return lambda k, previous: previous * ratio * (1 / k + inverse_size * (1 - 1 / k))

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        return compute_negative_binomial_tails(
            y, row.mu, self._compute_size(row), self._compute_prob(y, row)
        )

    def compute_log_tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        # `tails` is a function of 1 / alpha, so it has no derivative at alpha = 0.
        return sum_log_tails(lambda k: self.log_prob(k, row), y, *self.moments(row))

    def moments(self, row: Row) -> tuple[Array, Array]:
        return row.mu, row.mu * (1 + self._compute_excess(row))

    def sample_wide(self, rng: Stream, row: Row) -> Array:
        log_rate = row.log_mu + sample_log_gamma(rng.fork(0), self._compute_size(row))
        return sample_poisson(rng.fork(1), jnp.exp(log_rate))

    def without(self, part: str) -> Family | None:
        return Poisson() if part == "dispersion" else None

    def split(self) -> tuple[Family, Family] | None:
        # A subclass has other probabilities.
        return (_MeanTerm(), _CountSteps()) if type(self) is NB2 else None

    def build_approximation(self) -> Family | None:
        return Saddlepoint(self) if type(self) in (NB2, NB1) else None

    def unit_variance(self, mu: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mu, mu * mu

    def condition_on_positive(self, row: Row) -> tuple[Row, Array | float]:
        if not isinstance(row.dispersion.link, Log):
            return super().condition_on_positive(row)
        # Under a vast alpha the counts are logarithmic, and depend on alpha mu alone.
        log_alpha = row.dispersion.predictor
        is_vast = log_alpha > _VAST_LOG_ALPHA
        log_mu = (
            row.log_mu + row.mean.overshoot + jnp.where(is_vast, log_alpha - _VAST_LOG_ALPHA, 0)
        )
        dispersion = Parameter(Log(), jnp.where(is_vast, _VAST_LOG_ALPHA, log_alpha))
        moved = row._replace(mean=Parameter(Log(), log_mu), dispersion=dispersion)
        return super().condition_on_positive(moved)

    def _compute_excess(self, row: Row) -> Array:
        return self.compute_inverse_size(row) * row.mu

    def _compute_overshoot_term(self, row: Row) -> Array:
        """A zero is likely even at the link's largest mean, and gets rarer as mu^(-1 / alpha)."""
        return -row.mean.overshoot * reciprocal(row.alpha + 1e-10)

    def _compute_size(self, row: Row) -> Array:
        return 1 / jnp.maximum(self.compute_inverse_size(row), 1 / POISSON_SIZE)


def _compute_alpha_overshoot_term(y: Array, row: Row) -> Array:
    """A positive count gets rarer as 1 / alpha. A far-out row can pay that for the others' sake."""
    return jnp.where(y > 0, row.dispersion.overshoot, 0)


class _MeanTerm(NB2):
    """The terms of NB2's log-probability that hold the mean."""

    def log_prob(self, y: Array, row: Row) -> Array:
        within_limit = negative_binomial_mean_term(y, row.log_mu, row.alpha)
        # In float32 a mean overflows before it reaches the limit.
        return (
            within_limit
            if y.dtype == jnp.float32
            else within_limit + self._compute_overshoot_term(row)
        )

    def log_prob_zero(self, row: Row) -> Array:
        return self.log_prob(jnp.zeros((), row.mean.predictor.dtype), row)


class _CountSteps(CountFamily):
    """What each count adds to the others, which are ratios of gamma functions."""

    parts = ("dispersion",)

    def log_prob(self, y: Array, row: Row) -> Array:
        return log1p(row.alpha * y) - log1p(y)


class NB1(NB2):
    """Variance mu + alpha mu: the rate is gamma with shape mu / alpha."""

    name = "nb1"
    variance_formula = "mu + alpha * mu"
    exponential = False
    concave_links = ()

    def compute_inverse_size(self, row: Row) -> Array:
        return row.alpha / row.mu

    def log_prob(self, y: Array, row: Row) -> Array:
        # Given a positive count, the mean can vanish. Only a count of 1 is then likely at
        # alpha = 0, where dividing by the mean would magnify the rounding of its derivatives.
        log_prob_one = (
            self.log_prob_zero(row) + row.log_mu - log1p(row.alpha) - row.dispersion.overshoot
        )
        return jnp.where(y == 1, log_prob_one, super().log_prob(y, row))

    def log_prob_zero(self, row: Row) -> Array:
        return -row.mu * log1p_over(row.alpha, 1 + row.alpha) + self._compute_overshoot_term(row)

    def unit_variance(self, mu: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mu, mu

    def condition_on_positive(self, row: Row) -> tuple[Row, Array | float]:
        # Under a vast alpha the counts are logarithmic, with probabilities 1 / (y log alpha).
        overshoot = row.dispersion.overshoot
        within, _ = CountFamily.condition_on_positive(self, row)
        if isinstance(row.dispersion.link, Log):
            within = within._replace(dispersion=Parameter(Log(), row.dispersion.log))
        return within, -log1p(overshoot / EXPONENT_LIMIT)

    def _compute_excess(self, row: Row) -> Array:
        return row.alpha


class NBP(CountFamily):
    """Variance mu + alpha mu^power: an NB2 whose log alpha gains (power - 2) log mu.

    Its alpha stays on the log scale, where it trades off against the power along a straight line.
    """

    name = "nbp"
    variance_formula = "mu + alpha * mu^power"
    parts = ("mean", "dispersion", "power")
    other_parts = frozendict(power=Part("identity", start=2.0))

    def log_prob(self, y: Array, row: Row) -> Array:
        return NB2().log_prob(y, _convert_to_nb2(row))

    def log_prob_zero(self, row: Row) -> Array:
        return NB2().log_prob_zero(_convert_to_nb2(row))

    def recurrence(self, row: Row) -> Recurrence:
        return NB2().recurrence(_convert_to_nb2(row))

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        return NB2().tails(y, _convert_to_nb2(row))

    def compute_log_tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        return NB2().compute_log_tails(y, _convert_to_nb2(row))

    def moments(self, row: Row) -> tuple[Array, Array]:
        return NB2().moments(_convert_to_nb2(row))

    def sample_wide(self, rng: Stream, row: Row) -> Array:
        return NB2().sample_wide(rng, _convert_to_nb2(row))

    def list_reductions(self, part: str) -> list[Family]:
        return [NB2(), NB1()] if part == "power" else []

    def unit_variance(self, mu: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return NB2().unit_variance(mu, trials)


def _convert_to_nb2(row: Row) -> Row:
    log_alpha = row.dispersion.log + row.dispersion.overshoot
    log_alpha += (row.part("power").value - 2) * jnp.maximum(row.log_mu, -EXPONENT_LIMIT)
    return row._replace(dispersion=Parameter(Log(), log_alpha))
