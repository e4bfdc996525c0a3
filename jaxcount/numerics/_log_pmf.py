"""Poisson and negative binomial log-probabilities that keep their digits everywhere.

The textbook formulas subtract log-gamma values of size y log y, or theta log theta, to get a
result of size log y. Here each log-gamma is shifted up into the range of Stirling's series and
the large terms are cancelled on paper, which leaves logarithms of ratios near one. Like any
special function, each has a rule for its first derivative; autodiff supplies the rest.
"""

from collections.abc import Callable
from math import pi, prod
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from ._elementary import (
    is_double,
    log1p_gap,
    log1p_over,
    log1p_remainder,
    log_given_excess,
    polynomial,
    reciprocal,
)

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)


def _shift(x: Array) -> int:
    """How far arguments move up so that Stirling's series reaches the precision of x."""
    return 6 if is_double(x) else 3


def _list_stirling_terms(x: Array) -> list[tuple[int, float]]:
    return [(2 * k, b) for k, b in enumerate(_BERNOULLI[: 7 if is_double(x) else 3], start=1)]


def _compute_stirling_error(inverse: Array) -> Array:
    """lgamma(x) - (x - 1/2) log x + x - log(2 pi) / 2, at x = 1 / inverse."""
    coefficients = [b / (k * (k - 1)) for k, b in _list_stirling_terms(inverse)]
    return inverse * polynomial(inverse * inverse, coefficients)


def _sum_digamma_series(inverse: Array) -> Array:
    """x^2 (log x - 1 / 2x - digamma(x)), at x = 1 / inverse."""
    return polynomial(inverse * inverse, [b / k for k, b in _list_stirling_terms(inverse)])


def _compute_factorial_terms(y: Array) -> tuple[Array, Array, Array]:
    """(1 / Y, square, rest) with -log y! = y - y log Y + log(square) / 2 + rest, Y = y + shift."""
    shift = _shift(y)
    inverse = reciprocal(y + shift)
    rising = prod([(y + j) * inverse for j in range(2, shift)], start=(y + 1) * inverse)
    return inverse, rising * rising * inverse / (2 * pi), shift - _compute_stirling_error(inverse)


def _half_log(x: Array) -> Array:
    return 0.5 * log_given_excess(x, x - 1)


@jax.jit
def log_factorial(y: Array) -> Array:
    """lgamma(y + 1) for y >= 0."""
    inverse, square, rest = _compute_factorial_terms(y)
    return -y * (2 * _half_log(inverse) + 1) - _half_log(square) - rest


@jax.jit
def log_poisson_peak(x: Array) -> Array:
    """x log x - x - lgamma(x + 1) for x > 0: a Poisson's log-probability at its own mean."""
    inverse, square, rest = _compute_factorial_terms(x)
    return x * log_given_excess(x * inverse, -_shift(x) * inverse) + _half_log(square) + rest


def _clip_mean(log_mu: Array) -> tuple[Array, Array]:
    """A mean that cannot underflow, and how far its logarithm was raised to keep it so."""
    floor = -200.0 if is_double(log_mu) else -60.0
    floored = jnp.where(log_mu < floor, floor, log_mu)
    return jnp.exp(floored), floored - log_mu


@jax.custom_jvp
def _poisson(y: Array, log_mu: Array) -> Array:
    mu, raised = _clip_mean(log_mu)
    inverse, square, rest = _compute_factorial_terms(y)
    log_ratio = log_given_excess(mu * inverse, (mu - y - _shift(y)) * inverse) - raised
    return jnp.where(y == 0, -mu, y * log_ratio + (y - mu) + _half_log(square) + rest)


_poisson.defjvps(None, lambda d_log_mu, _, y, log_mu: d_log_mu * (y - _clip_mean(log_mu)[0]))


@jax.jit
def poisson_log_pmf(y: Array, log_mu: Array) -> Array:
    """log P(Y = y) for a Poisson with mean exp(log_mu)."""
    return _poisson(y, log_mu)


class _ShiftedSize:
    """Bounded quantities in which the negative binomial is smooth from alpha = 0 to infinity.

    With theta = 1 / alpha and T = theta + shift: r = theta / T and a = 1 / T.
    """

    def __init__(self, y: Array, log_mu: Array, alpha: Array) -> None:
        self.shift = _shift(y)
        self.mu, self.raised = _clip_mean(log_mu)
        self.r = reciprocal(1 + self.shift * alpha)
        self.a = alpha * self.r
        self.scaled_count = self.a * y
        self.growth = 1 + self.scaled_count  # (y + T) / T
        self.inverse_growth = reciprocal(self.growth)
        self.inverse_spread = reciprocal(self.r + self.a * self.mu)  # T / (theta + mu)
        self.gap = (self.mu - y * self.r) * self.inverse_spread
        # The argument of the one logarithm that theta multiplies, as (w, 1 + w).
        self.log_argument = -self.a * self.gap, self.r * self.growth * self.inverse_spread

    def factors(self) -> list[tuple[Array, Array]]:
        """(theta + j) / T and (y + theta + j) / T, which undo the shift."""
        lower = [self.r + j * self.a for j in range(self.shift)]
        return [(factor, factor + self.scaled_count) for factor in lower]


@jax.custom_jvp
@jax.jit
def _negative_binomial(y: Array, log_mu: Array, alpha: Array) -> Array:
    s = _ShiftedSize(y, log_mu, alpha)
    inverse, square, rest = _compute_factorial_terms(y)
    size_term = -s.r * s.gap * log1p_over(*s.log_argument)
    ratio = s.mu * s.growth * s.inverse_spread * inverse
    count_term = y * (log_given_excess(ratio, (s.gap - s.shift) * inverse) - s.raised)
    lower, upper = zip(*s.factors())
    unshift = prod(factor * s.growth for factor in lower) / prod(upper)
    rest += _compute_stirling_error(s.a * s.inverse_growth) - _compute_stirling_error(s.a)
    rest += _half_log(square * unshift * unshift * s.inverse_growth)
    return size_term + jnp.where(y == 0, 0, count_term + rest)


@jax.jit
def _compute_mean_score(y: Array, log_mu: Array, alpha: Array) -> Array:
    s = _ShiftedSize(y, log_mu, alpha)
    return (y - s.mu) * (s.r * s.inverse_spread)


@jax.jit
def _compute_alpha_score(y: Array, log_mu: Array, alpha: Array) -> Array:
    s = _ShiftedSize(y, log_mu, alpha)
    # The sum of 1 / (lower * upper) over the factors, as one fraction to save divisions.
    first, *others = (lower * upper for lower, upper in s.factors())
    numerator, denominator = jnp.ones_like(first), first
    for product in others:
        numerator, denominator = numerator * product + denominator, denominator * product
    t = s.inverse_growth
    linear = numerator * reciprocal(denominator) + 0.5 * t - s.shift * s.inverse_spread
    series = _sum_digamma_series(s.a) - t * t * _sum_digamma_series(s.a * t)
    return -s.r * s.r * (s.gap * s.gap * log1p_remainder(*s.log_argument) + y * linear + series)


def _set_scores(function: jax.custom_jvp, *scores: Callable[..., Array]) -> None:
    """Give a function of (y, log_mu, alpha) its derivatives in the last two."""

    def jvp(primals: tuple[Array, ...], tangents: tuple[Any, ...]) -> Any:
        first, *others = (
            tangent * score(*primals)
            for tangent, score in zip(tangents[1:], scores)
            if not isinstance(tangent, SymbolicZero)
        )
        return function(*primals), sum(others, first)

    function.defjvp(jvp, symbolic_zeros=True)


_set_scores(_negative_binomial, _compute_mean_score, _compute_alpha_score)


def negative_binomial_log_pmf(y: Array, log_mu: Array, alpha: Array) -> Array:
    """log P(Y = y) for mean mu = exp(log_mu) and variance mu + alpha mu^2, alpha >= 0."""
    return _negative_binomial(y, log_mu, alpha)


@jax.custom_jvp
def negative_binomial_mean_term(y: Array, log_mu: Array, alpha: Array) -> Array:
    """y log mu - (y + 1 / alpha) log(1 + alpha mu): all of the log-probability that holds mu.

    It cancels against the rest, so it suits counts up to a few thousand.
    """
    mu = _clip_mean(log_mu)[0]
    w = alpha * mu
    return y * log_mu - (y * w + mu) * (w * log1p_gap(w) + reciprocal(1 + w))


def _compute_term_mean_score(y: Array, log_mu: Array, alpha: Array) -> Array:
    mu = _clip_mean(log_mu)[0]
    return (y - mu) * reciprocal(1 + alpha * mu)


def _compute_term_alpha_score(y: Array, log_mu: Array, alpha: Array) -> Array:
    mu = _clip_mean(log_mu)[0]
    return mu * (mu * log1p_gap(alpha * mu) - y * reciprocal(1 + alpha * mu))


_set_scores(negative_binomial_mean_term, _compute_term_mean_score, _compute_term_alpha_score)
