"""Links: how a linear predictor gives a parameter, its logarithm and that of its complement."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.scipy.special import log_ndtr

from ..numerics import expm1, log, log_logistic, logistic, namespace, reciprocal

#: Parameters stop at exp(-100) and exp(100): past any real value, and safe to multiply.
EXPONENT_LIMIT = 100.0


@dataclass_transform(frozen_default=True)
class Link(ABC):
    """A monotone map between a parameter and its linear predictor."""

    name: ClassVar[str]
    #: Whether the predictor is free of the parameter's units, as on a log or logit scale.
    unitless: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        # The host rebuilds links at every step of a fit, which an equinox module is slow at.
        # JAX's `register_dataclass` will not do: to its cache, classes with like fields are equal.
        jax.tree_util.register_pytree_node(
            dataclass(frozen=True)(cls),
            lambda link: (tuple(vars(link).values()), None),
            lambda _, fields: cls(*fields),
        )

    @abstractmethod
    def predictor(self, value: np.ndarray) -> np.ndarray:
        """The predictor that gives this value, in NumPy or in a traced program."""

    def value(self, predictor: Array) -> Array:
        exponent = self.log(predictor)
        return jnp.exp(jnp.where(exponent < -EXPONENT_LIMIT, -EXPONENT_LIMIT, exponent))

    def log(self, predictor: Array) -> Array:
        return log(jnp.maximum(self.value(predictor), 0) + 1e-300)

    def log_complement(self, predictor: Array) -> Array:
        """log(1 - value), for probabilities."""
        return log(1e-300 - expm1(self.log(predictor)))

    def overshoot(self, predictor: Array) -> Array:
        """How much of the logarithm `log` has cut off at the upper limit."""
        return jnp.zeros((), predictor.dtype)


class Log(Link):
    name = "log"

    def predictor(self, value: np.ndarray) -> np.ndarray:
        return namespace(value).log(value)

    def log(self, predictor: Array) -> Array:
        return jnp.where(predictor > EXPONENT_LIMIT, EXPONENT_LIMIT, predictor)

    def overshoot(self, predictor: Array) -> Array:
        return jnp.where(predictor > EXPONENT_LIMIT, predictor - EXPONENT_LIMIT, 0)


class Identity(Link):
    name, unitless = "identity", False

    def predictor(self, value: np.ndarray) -> np.ndarray:
        return value

    def value(self, predictor: Array) -> Array:
        return predictor


class Sqrt(Link):
    name, unitless = "sqrt", False

    def predictor(self, value: np.ndarray) -> np.ndarray:
        return namespace(value).sqrt(value)

    def value(self, predictor: Array) -> Array:
        return predictor * predictor


class Inverse(Link):
    name, unitless = "inverse", False

    def predictor(self, value: np.ndarray) -> np.ndarray:
        return 1 / value

    def value(self, predictor: Array) -> Array:
        return reciprocal(predictor)


class InverseSquared(Link):
    name, unitless = "inverse_squared", False

    def predictor(self, value: np.ndarray) -> np.ndarray:
        return value**-2.0

    def value(self, predictor: Array) -> Array:
        return predictor**-0.5


class _Symmetric(Link):
    """A link for probabilities under which negating the predictor gives the complement."""

    def log_complement(self, predictor: Array) -> Array:
        return self.log(-predictor)


class Logit(Link):
    name = "logit"

    def predictor(self, value: np.ndarray) -> np.ndarray:
        return namespace(value).log(value / (1 - value))

    def value(self, predictor: Array) -> Array:
        return logistic(predictor) + np.exp(-EXPONENT_LIMIT).item()

    def log(self, predictor: Array) -> Array:
        return log_logistic(predictor)[0]

    def log_complement(self, predictor: Array) -> Array:
        return log_logistic(predictor)[1]


class Probit(_Symmetric):
    name = "probit"

    def predictor(self, value: np.ndarray) -> np.ndarray:
        return (scipy if namespace(value) is np else jax.scipy).special.ndtri(value)

    def log(self, predictor: Array) -> Array:
        return log_ndtr(jnp.clip(predictor, -1e3, 30), series_order=8)


class Cauchit(_Symmetric):
    name = "cauchit"

    def predictor(self, value: np.ndarray) -> np.ndarray:
        return namespace(value).tan(np.pi * (value - 0.5))

    def log(self, predictor: Array) -> Array:
        return log(jnp.arctan2(1, -predictor) / np.pi)


class Cloglog(Link):
    name = "cloglog"

    def predictor(self, value: np.ndarray) -> np.ndarray:
        xp = namespace(value)
        return xp.log(-xp.log1p(-value))

    def log(self, predictor: Array) -> Array:
        tiny = predictor < -40
        direct = log(-expm1(self.log_complement(jnp.where(tiny, 0, predictor))))
        return jnp.where(tiny, predictor, direct)

    def log_complement(self, predictor: Array) -> Array:
        return -Log().value(predictor)


LINKS: dict[str, Link] = {
    link.name: link()
    for link in (Log, Identity, Sqrt, Inverse, InverseSquared, Logit, Probit, Cauchit, Cloglog)
}
