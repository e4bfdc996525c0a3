"""Count families with no closed form for their tails, but a pmf that is smooth in the count."""

from abc import abstractmethod
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics import Recurrence, sum_log_tails
from ._base import Family, Row
from ._count import CountFamily
from ._poisson import Poisson

type LogProb = Callable[[Array], Array]


class SmoothCountFamily(CountFamily):
    """A unimodal family with a variance near alpha mu, which is the Poisson at alpha = 1."""

    @abstractmethod
    def build_log_prob(self, row: Row) -> LogProb:
        """Return the log-probability of any real count from 0 up, with its normaliser computed."""

    def log_prob(self, y: Array, row: Row) -> Array:
        return self.build_log_prob(row)(y)

    def recurrence(self, row: Row) -> Recurrence:
        log_prob = self.build_log_prob(row)
        return lambda k, _: jnp.exp(log_prob(k))

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        log_below, log_above = self.compute_log_tails(y, row)
        return jnp.exp(log_below), jnp.exp(log_above)

    def compute_log_tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        return sum_log_tails(self.build_log_prob(row), y, *self.moments(row))

    def without(self, part: str) -> Family | None:
        return Poisson() if part == "dispersion" else None

    def unit_variance(self, mu: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return 0 * mu, mu
