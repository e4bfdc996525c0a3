"""Logarithms and their relatives, in arithmetic that vectorises and does not cancel.

XLA calls the C library one element at a time for float64 logarithms on a CPU.
"""

from collections.abc import Sequence
from math import factorial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax


def is_double(x: Array) -> bool:
    return x.dtype == jnp.float64


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """Horner's rule, with the constant term first."""
    total = coefficients[-1] * x + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * x + coefficient
    return total


@jax.custom_jvp
def reciprocal(x: Array) -> Array:
    """1 / x, whose derivatives need no further division."""
    return 1 / x


@reciprocal.defjvp
def _reciprocal_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    inverse = reciprocal(*primals)
    return inverse, -inverse * (inverse * tangents[0])


class _Logarithm(NamedTuple):
    """log(x) = e log 2 + 2 atanh(s), where x = m 2^e with m near 1 and s = (m - 1) / (m + 1)."""

    value: Array
    near_one: Array  # e = 0
    inverse_sum: Array  # 1 / (m + 1)
    series: Array  # (2 atanh(s) - 2 s) / s^3


def _expand_logarithm(x: Array, excess: Array) -> _Logarithm:
    """The logarithm of a positive normal x, given x - 1 too so that neither is rounded."""
    integer, fraction_bits = (np.int64, 52) if is_double(x) else (np.int32, 23)
    root_half, one_bits = np.array([0.5**0.5, 1.0], x.dtype).view(integer)
    exponent = (lax.bitcast_convert_type(x, integer) - root_half) >> fraction_bits
    mantissa = x * lax.bitcast_convert_type(one_bits - (exponent << fraction_bits), x.dtype)
    power = exponent.astype(np.int32).astype(x.dtype)
    near_one = power == 0
    inverse_sum = 1 / (mantissa + 1)
    s = jnp.where(near_one, excess, mantissa - 1) * inverse_sum
    series = polynomial(s * s, [2 / (2 * k + 3) for k in range(10 if is_double(x) else 4)])
    value = power * float(np.log(2)) + s * (2 + s * s * series)
    return _Logarithm(value, near_one, inverse_sum, series)


@jax.custom_jvp
def log_given_excess(x: Array, excess: Array) -> Array:
    """log(x) for positive x, accurate near 1 because the caller supplies `excess` = x - 1."""
    return _expand_logarithm(x, excess).value


log_given_excess.defjvps(lambda dx, _, x, excess: dx * reciprocal(x), None)


def log(x: Array) -> Array:
    """The natural logarithm: -inf at zero and NaN below it."""
    regular = (x > 0) & (x < jnp.inf)
    irregular = jnp.where(x == 0, -jnp.inf, jnp.where(x > 0, x, jnp.nan))
    return jnp.where(regular, log_given_excess(x, x - 1), irregular)


def log1p(x: Array) -> Array:
    """log(1 + x) for finite x > -1."""
    return log_given_excess(1 + x, x)


def _log1p_remainder_and_slope(w: Array, ratio: Array) -> tuple[Array, Array]:
    parts = _expand_logarithm(ratio, w)
    u = parts.inverse_sum
    cubic = u * u * u * parts.series
    inverse_w = 1 / jnp.where(parts.near_one, 1, w)
    inverse_ratio = reciprocal(ratio)
    remainder = jnp.where(parts.near_one, w * cubic - u, (parts.value * inverse_w - 1) * inverse_w)
    slope = jnp.where(
        parts.near_one, inverse_ratio - u - 2 * cubic, -(inverse_ratio + 2 * remainder) * inverse_w
    )
    return remainder, slope


@jax.custom_jvp
def log1p_remainder(w: Array, ratio: Array) -> Array:
    """(log(1 + w) - w) / w^2, smooth through w = 0. `ratio` is 1 + w without its rounding."""
    return _log1p_remainder_and_slope(w, ratio)[0]


# The two tangents are equal, but near w = -1 only the ratio's keeps its digits.
log1p_remainder.defjvps(
    None, lambda d_ratio, _, w, ratio: d_ratio * _log1p_remainder_and_slope(w, ratio)[1]
)


def log1p_over(w: Array, ratio: Array) -> Array:
    """log(1 + w) / w, smooth through w = 0. `ratio` is 1 + w without its rounding."""
    large = w > 1
    direct = log_given_excess(ratio, w) * reciprocal(jnp.where(large, w, 1))
    return jnp.where(large, direct, 1 + w * log1p_remainder(w, ratio))


def _log1p_gap_and_slope(w: Array) -> tuple[Array, Array]:
    parts, slope = _expand_logarithm(1 + w, w), reciprocal(1 + w)
    u = parts.inverse_sum
    cubic = u * u * u * parts.series
    inverse_w = 1 / jnp.where(parts.near_one, 1, w)
    direct_value = (parts.value * inverse_w - slope) * inverse_w
    near_slope = slope - u - 2 * cubic - slope * slope
    return (
        jnp.where(parts.near_one, w * cubic - u + slope, direct_value),
        jnp.where(parts.near_one, near_slope, (slope * slope - 2 * direct_value) * inverse_w),
    )


@jax.custom_jvp
def log1p_gap(w: Array) -> Array:
    """(log(1 + w) - w / (1 + w)) / w^2 for w >= 0, smooth through w = 0."""
    return _log1p_gap_and_slope(w)[0]


log1p_gap.defjvps(lambda dw, _, w: dw * _log1p_gap_and_slope(w)[1])


@jax.custom_jvp
def expm1(x: Array) -> Array:
    """exp(x) - 1."""
    series = x * polynomial(x, [1 / factorial(k + 1) for k in range(12 if is_double(x) else 6)])
    return jnp.where(jnp.abs(x) < 0.25, series, jnp.exp(x) - 1)


expm1.defjvps(lambda dx, _, x: dx * jnp.exp(x))


def _compute_decay(x: Array) -> Array:
    return jnp.exp(-jnp.abs(x))


@jax.custom_jvp
def logistic(x: Array) -> Array:
    """1 / (1 + exp(-x))."""
    return jnp.where(x < 0, _compute_decay(x), 1) * (1 / (1 + _compute_decay(x)))


@jax.custom_jvp
def logistic_complement(x: Array) -> Array:
    """`logistic(-x)`, in a form that shares its exponential and its division."""
    return jnp.where(x < 0, 1, _compute_decay(x)) * (1 / (1 + _compute_decay(x)))


logistic.defjvps(lambda dx, value, x: dx * (value * logistic_complement(x)))
logistic_complement.defjvps(lambda dx, value, x: -dx * (value * logistic(x)))


@jax.custom_jvp
def log_logistic(x: Array) -> tuple[Array, Array]:
    """The logarithms of `logistic` and of its complement."""
    larger = -log1p(_compute_decay(x))
    return jnp.minimum(x, 0) + larger, larger - jnp.maximum(x, 0)


@log_logistic.defjvp
def _log_logistic_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple:
    (x,), (dx,) = primals, tangents
    return log_logistic(x), (dx * logistic_complement(x), -dx * logistic(x))
