"""Coordinates for a part that is one number which may be exactly zero.

On the log scale alpha = 0 is infinitely far away. These links reach it at a predictor of 0, and
the likelihood is close to quadratic in them, so Newton's method needs few steps either way.
"""

from abc import abstractmethod

import jax

from ..families import EXPONENT_LIMIT, Link
from ..numerics import expm1, namespace
from ._batch import Array


class Level(Link):
    name = "level"

    @abstractmethod
    def parameter(self, predictor: Array) -> Array:
        """`value`, also for NumPy's arrays, real or complex."""

    def value(self, predictor: jax.Array) -> jax.Array:
        return self.parameter(predictor)


class DispersionLevel(Level):
    """alpha = scale (e^t - 1): linear up to `scale`, where the variance doubles, and then a log."""

    scale: Array

    def predictor(self, value: Array) -> Array:
        return namespace(value, self.scale).log1p(value / self.scale)

    def parameter(self, predictor: Array) -> Array:
        xp = namespace(predictor, self.scale)
        within = xp.where(predictor.real > EXPONENT_LIMIT, EXPONENT_LIMIT, predictor)
        return self.scale * xp.expm1(within)


class EvaluatedLevel(Link):
    """A `DispersionLevel` whose alpha is given in place of t, to spare each row an exponential.

    Derivatives are still with respect to t, by d alpha / dt = alpha + scale.
    """

    name = "level"
    scale: Array

    def predictor(self, value: Array) -> Array:
        return value

    def value(self, predictor: jax.Array) -> jax.Array:
        return _apply_level_slope(predictor, self.scale)


@jax.custom_jvp
def _apply_level_slope(alpha: jax.Array, scale: jax.Array) -> jax.Array:
    return alpha


_apply_level_slope.defjvps(lambda dt, alpha, _, scale: dt * (alpha + scale), None)


class ProbabilityLevel(Level):
    """p = 1 - e^-t"""

    def predictor(self, value: Array) -> Array:
        return -namespace(value).log1p(-value)

    def parameter(self, predictor: Array) -> Array:
        return -namespace(predictor).expm1(-predictor)

    def value(self, predictor: jax.Array) -> jax.Array:
        return -expm1(-predictor)

    def log_complement(self, predictor: jax.Array) -> jax.Array:
        return -predictor
