"""Right censoring of a count family, at a limit that each row has as an offset."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics import Stream
from ._base import Family, Part, Row
from ._count import LARGEST_COUNT, CountFamily

#: The part whose offset is the limit. It has no coefficients.
CENSORING_PART = "censoring limit"


class Censored(CountFamily):
    """The smaller of the base family's count and the row's limit."""

    base: CountFamily

    name = property(lambda self: f"censored {self.base.name}")
    variance_formula = property(lambda self: f"{self.base.variance_formula}, before censoring")
    is_expensive = True
    parts = property(lambda self: (*self.base.parts, CENSORING_PART))
    other_parts = property(
        lambda self: {**self.base.other_parts, CENSORING_PART: Part("identity", 0)}
    )
    vanishing_parts = property(lambda self: self.base.vanishing_parts)

    def support(self, trials: Any) -> tuple[float, Any]:
        return self.base.support(trials)

    def log_prob(self, y: Array, row: Row) -> Array:
        limit, log_prob = _get_limit(row), self.base.log_prob(y, row)
        minimum = self.support(None)[0]
        # The sum at the smallest count has the fewest terms, so the other rows take that one.
        has_tail = (y == limit) & (y > minimum)
        _, log_tail = self.base.compute_log_tails(jnp.where(has_tail, y - 1, minimum), row)
        log_tail = jnp.where(has_tail, log_tail, 0)
        return jnp.where(y < limit, log_prob, jnp.where(y == limit, log_tail, -jnp.inf))

    def sample(self, rng: Stream, row: Row) -> Array:
        return jnp.minimum(self.base.sample(rng, row), _get_limit(row))

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        (below, above), is_last = self.base.tails(y, row), y >= _get_limit(row)
        return jnp.where(is_last, 1, below), jnp.where(is_last, 0, above)

    def moments(self, row: Row) -> tuple[Array, Array]:
        has_limit = _get_limit(row) <= LARGEST_COUNT
        limit, (mean, variance) = jnp.where(has_limit, _get_limit(row), 0), self.base.moments(row)
        first, second = self._sum_below(lambda k: (limit - k, (limit - k) ** 2), limit, row)
        return (
            jnp.where(has_limit, limit - first, mean),
            jnp.where(has_limit, jnp.maximum(second - first**2, 0), variance),
        )

    def without(self, part: str) -> Family | None:
        simpler = self.base.without(part)
        return Censored(simpler) if isinstance(simpler, CountFamily) else None

    def list_reductions(self, part: str) -> list[Family]:
        return [*map(censor, self.base.list_reductions(part))]

    def unit_variance(self, mu: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.base.unit_variance(mu, trials)

    def _sum_below(
        self, functions: Callable[[Array], Sequence[Any]], limit: Array, row: Row
    ) -> list[Array]:
        """Return the sums of `functions` times the base family's probabilities, below `limit`."""

        def add_term(index: Array, totals: list[Array]) -> list[Array]:
            k = index.astype(limit.dtype)
            prob = jnp.where(k < limit, self.base._compute_prob(k, row), 0)
            return [total + prob * value for total, value in zip(totals, functions(k))]

        zeros = row.zeros().astype(limit.dtype) + 0 * limit
        return lax.fori_loop(
            0, limit.max().astype(int), add_term, [zeros for _ in functions(zeros)]
        )


def _get_limit(row: Row) -> Array:
    return lax.stop_gradient(row.part(CENSORING_PART).predictor)


def censor(family: Family) -> Censored:
    if isinstance(family, Censored):
        return family
    if not isinstance(family, CountFamily) or family.has_trials or family.quasi:
        raise ValueError(f"censored= is for the count families, not {family.name}.")
    return Censored(family)
