"""The classical continuous GLMs, whose variance is alpha times a power of the mean."""

from math import pi
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import log_ndtr, ndtr

from ..numerics import (
    Stream,
    compute_beta_tails,
    expm1,
    log,
    log_poisson_peak,
    namespace,
    sample_log_gamma,
)
from ._base import Family, Row
from ._poisson import POISSON_SIZE


class _PowerVariance(Family):
    exponential = True
    power: ClassVar[int]

    def moments(self, row: Row) -> tuple[Array, Array]:
        return row.mu, row.alpha * row.mu**self.power

    def unit_variance(self, mu: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return 0 * mu, mu**self.power

    def _compute_kernel(self, y: Array, row: Row) -> Array:
        return -0.5 * self.unit_deviance(y, row) / row.alpha


def _compute_log_normaliser(row: Row) -> Array:
    """log sqrt(2 pi alpha)"""
    return 0.5 * (log(2 * pi * row.alpha) + row.dispersion.overshoot)


class Gaussian(_PowerVariance):
    """The normal distribution, with variance alpha."""

    name = "gaussian"
    variance_formula = "alpha"
    links = ("identity", "log", "inverse")
    mean_range = (-np.inf, np.inf)
    concave_links = ("identity",)
    power = 0

    def support(self, trials: Any) -> tuple[float, Any]:
        return -np.inf, np.inf

    def unit_deviance(self, y: Array, row: Row) -> Array:
        return (y - row.mu) ** 2

    def log_prob(self, y: Array, row: Row) -> Array:
        return self._compute_kernel(y, row) - _compute_log_normaliser(row)

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        z = (y - row.mu) / jnp.sqrt(row.alpha)
        return ndtr(z), ndtr(-z)

    def sample(self, rng: Stream, row: Row) -> Array:
        return row.mu + jnp.sqrt(row.alpha) * rng.normal()


class Gamma(_PowerVariance):
    """The gamma distribution with mean mu and shape 1 / alpha."""

    name = "gamma"
    variance_formula = "alpha * mu^2"
    links = ("log", "inverse", "identity", "sqrt")
    concave_links = ("log", "inverse")
    power = 2

    def unit_deviance(self, y: Array, row: Row) -> Array:
        # In this form it keeps its digits under a tiny alpha, which divides it.
        log_ratio = log(y) - row.log_mu
        return 2 * (expm1(log_ratio) - log_ratio)

    def log_prob(self, y: Array, row: Row) -> Array:
        constant = log_poisson_peak(1 / row.alpha) - row.dispersion.log - row.dispersion.overshoot
        return self._compute_kernel(y, row) + constant - log(y)

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        x = y / (row.mu * row.alpha * POISSON_SIZE)
        front = y * jnp.exp(self.log_prob(y, row))
        return compute_beta_tails(1 / row.alpha, jnp.array(POISSON_SIZE), x, 1 - x, front)

    def sample(self, rng: Stream, row: Row) -> Array:
        draw = jnp.exp(row.log_mu + sample_log_gamma(rng, 1 / row.alpha))
        return jnp.maximum(draw, 1e-300)

    def rough_mean(self, y: np.ndarray, typical: np.ndarray, trials: np.ndarray) -> np.ndarray:
        # Under a large alpha, responses can be a hundred orders of magnitude below their mean.
        return namespace(y, typical).maximum(y, 1e-4 * typical)


class InverseGaussian(_PowerVariance):
    """The inverse Gaussian distribution with mean mu and shape 1 / alpha."""

    name = "inverse_gaussian"
    variance_formula = "alpha * mu^3"
    links = ("log", "inverse_squared", "inverse", "identity")
    concave_links = ("inverse_squared", "inverse")
    power = 3

    def unit_deviance(self, y: Array, row: Row) -> Array:
        return (y * jnp.exp(-row.log_mu) - 1) ** 2 / y

    def log_prob(self, y: Array, row: Row) -> Array:
        return self._compute_kernel(y, row) - _compute_log_normaliser(row) - 1.5 * log(y)

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        scale, ratio = 1 / jnp.sqrt(row.alpha * y), y / row.mu
        mirrored = jnp.exp(2 / (row.alpha * row.mu) + log_ndtr(-scale * (ratio + 1), 8))
        z = scale * (ratio - 1)
        return ndtr(z) + mirrored, jnp.maximum(ndtr(-z) - mirrored, 0)

    def sample(self, rng: Stream, row: Row) -> Array:
        # Michael, Schucany and Haas (1976): the two roots are mu * ratio and mu / ratio.
        w = 0.5 * row.alpha * row.mu * rng.fork(0).normal() ** 2
        ratio = 1 + w + jnp.sqrt(w * (w + 2))
        return row.mu * jnp.where(rng.fork(1).uniform() * (1 + ratio) < 1, ratio, 1 / ratio)
