"""What every distribution on the whole numbers gets from its log-probability alone."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics import MASS_TOLERANCE, MAX_TERM_COUNT, Recurrence, Stream, log, sample_by_inversion
from ._base import Family, Parameter, Row
from ._links import EXPONENT_LIMIT, Log

# Walking up from zero is the quickest sampler while mean + 10 sd stays under this.
_SHORT_WALK = 400.0
#: Past this, float64 cannot hold every whole number.
LARGEST_COUNT = 2.0**53


class CountFamily(Family):
    """A distribution on 0, 1, 2, ... A subclass needs only `log_prob`.

    The distribution function, moments and sampler then come from summing probabilities, in time
    proportional to the counts. Override any of them that has a closed form. If alpha can be 0,
    set `vanishing_parts = ("dispersion",)` and return the simpler family from `without`.
    """

    discrete = True

    @property
    def name(self) -> str:  # type: ignore[override]
        return type(self).__name__

    def log_prob_zero(self, row: Row) -> Array:
        return self.log_prob(jnp.zeros((), row.mean.predictor.dtype), row)

    def condition_on_positive(self, row: Row) -> tuple[Row, Array | float]:
        """A row within the links' limits for P(y | y > 0), and what to add to its logarithm."""
        # The probabilities have a limit as the mean vanishes, if the mean and its logarithm
        # stop at the same floor.
        log_mu = jnp.where(row.log_mu < -EXPONENT_LIMIT, -EXPONENT_LIMIT, row.log_mu)
        return row._replace(mean=Parameter(Log(), log_mu + row.mean.overshoot)), 0.0

    def recurrence(self, row: Row) -> Recurrence:
        """Return P(k) as a function of k and P(k - 1), for rows whose P(0) does not underflow."""
        return lambda k, _: self._compute_prob(k, row)

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        below, above = self.expectations(lambda k: (k <= y, k > y), row, beyond=y)
        return jnp.minimum(below, 1), jnp.minimum(above, 1)

    def compute_log_tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        """Return the logarithms of `tails`, for a likelihood.

        Override it if `tails` can underflow, or has no derivative where a part vanishes.
        """
        below, above = self.tails(y, row)
        return log(below), log(above)

    def moments(self, row: Row) -> tuple[Array, Array]:
        mean, square = self.expectations(lambda k: (k, k * k), row)
        return mean, jnp.maximum(square - mean * mean, 0)

    def sample(self, rng: Stream, row: Row) -> Array:
        mean, variance = self.moments(row)
        upper_bound = mean + 10 * jnp.sqrt(variance)
        narrow, wide = upper_bound <= _SHORT_WALK, upper_bound > _SHORT_WALK
        prob_zero = jnp.exp(self.log_prob_zero(row))
        walked = sample_by_inversion(rng.fork(0), prob_zero, self.recurrence(row), narrow)
        walked = jnp.where(narrow, walked, jnp.nan)
        return lax.cond(
            wide.any(),
            lambda: jnp.where(wide, self.sample_wide(rng.fork(1), row), walked),
            lambda: walked,
        )

    def sample_wide(self, rng: Stream, row: Row) -> Array:
        """Return a draw from a distribution so wide that P(0) may underflow."""
        if type(self).tails is not CountFamily.tails:
            return self.quantile(rng.uniform(), row)
        # Each step of a bisection would sum all the probabilities that this search does.
        prob_zero = jnp.exp(self.log_prob_zero(row))
        return sample_by_inversion(rng, prob_zero, CountFamily.recurrence(self, row), True)

    def quantile(self, q: Array, row: Row) -> Array:
        # At an infinite dispersion all the mass is at 0, and the tails above it lose their digits.
        return jnp.where(q <= self._compute_prob(jnp.zeros(()), row), 0, super().quantile(q, row))

    def rough_mean(self, y: np.ndarray, typical: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return y + typical.clip(1e-3, 0.5)

    def _compute_prob(self, k: Array, row: Row) -> Array:
        minimum, maximum = self.support(row.trials)
        return jnp.where((k >= minimum) & (k <= maximum), jnp.exp(self.log_prob(k, row)), 0)

    def expectations(
        self, functions: Callable[[Array], Sequence[Array]], row: Row, beyond: Array | float = 0.0
    ) -> list[Array]:
        """Sum over the support until the terms past `beyond` no longer matter to the last.

        The results are NaN for a row whose probabilities do not sum to 1.
        """
        minimum, maximum = self.support(row.trials)

        def add_term(state: tuple[Any, ...]) -> tuple[Any, ...]:
            k, mass, sums, _ = state
            prob = self._compute_prob(k, row)
            terms = [jnp.where(prob == 0, 0, prob * value) for value in functions(k + zeros)]
            mass, sums = mass + prob, [total + term for total, term in zip(sums, terms)]
            small = (k > beyond) & (jnp.abs(terms[-1]) <= 1e-18 * jnp.abs(sums[-1]))
            is_converged = (mass > 1 - MASS_TOLERANCE) & (small | (prob == 0))
            return k + 1, mass, sums, (is_converged | (k >= maximum) | jnp.isnan(mass)).all()

        zeros = row.zeros() + jnp.zeros_like(beyond)
        start = (
            jnp.full((), minimum, float),
            zeros,
            [zeros for _ in functions(zeros)],
            jnp.array(False),
        )
        _, mass, sums, _ = lax.while_loop(
            lambda state: ~state[-1] & (state[0] < MAX_TERM_COUNT), add_term, start
        )
        return [jnp.where(jnp.abs(mass - 1) < MASS_TOLERANCE, total, jnp.nan) for total in sums]
