"""Truncation of a count family at any bounds."""

from numbers import Real
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..numerics import Recurrence, subtract_logs
from ._base import Family, Row
from ._count import CountFamily
from ._zeros import Truncated

# A shorter range is summed on the log scale, which holds however far outside it the mean lies.
_MAX_SUMMED_COUNT = 128


class Bounded(CountFamily):
    """The base family, given that `lower` <= y <= `upper`."""

    base: CountFamily
    lower: float = eqx.field(static=True)
    upper: float = eqx.field(static=True)

    name = property(lambda self: f"{self.base.name} from {self.lower:g} to {self.upper:g}")
    variance_formula = property(lambda self: f"{self.base.variance_formula}, before truncation")
    is_expensive = property(lambda self: self.base.is_expensive)
    parts = property(lambda self: self.base.parts)
    other_parts = property(lambda self: self.base.other_parts)
    vanishing_parts = property(lambda self: self.base.vanishing_parts)

    def support(self, trials: Any) -> tuple[float, Any]:
        return self.lower, self.upper

    def log_prob(self, y: Array, row: Row) -> Array:
        return self.base.log_prob(y, row) - self._compute_log_mass(row)

    def log_prob_zero(self, row: Row) -> Array:
        return row.zeros() - jnp.inf if self.lower else super().log_prob_zero(row)

    def recurrence(self, row: Row) -> Recurrence:
        log_mass = self._compute_log_mass(row)
        return lambda k, _: (
            self._is_inside(k)
            * jnp.exp(self.base.log_prob(k.clip(self.lower, self.upper), row) - log_mass)
        )

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        log_below, log_above = self.compute_log_tails(y, row)
        return jnp.exp(log_below), jnp.exp(log_above)

    def compute_log_tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        if self._is_short:
            counts, log_terms = self._list_terms(row, jnp.ndim(y + row.zeros()))
            below, above = (
                jax.nn.logsumexp(log_terms, axis=0, where=mask)
                for mask in (counts <= y, counts > y)
            )
        else:
            before, after = self._compute_outer_tails(row)
            here = self.base.compute_log_tails(y, row)
            below, above = _subtract_tails(before, here), _subtract_tails(here, after)
        log_mass = jnp.logaddexp(below, above)
        return below - log_mass, above - log_mass

    def moments(self, row: Row) -> tuple[Array, Array]:
        if self._is_short:
            counts, log_terms = self._list_terms(row, row.zeros().ndim)
            pmf = jax.nn.softmax(log_terms, axis=0)
            mean = (pmf * counts).sum(axis=0)
            return mean, (pmf * (counts - mean) ** 2).sum(axis=0)
        mass, first, second = self.base.expectations(
            lambda k: [self._is_inside(k) * (k - self.lower) ** n for n in range(3)],
            row,
            self.lower + 1,
        )
        return self.lower + first / mass, second / mass - (first / mass) ** 2

    def without(self, part: str) -> Family | None:
        simpler = self.base.without(part)
        return simpler and truncate(simpler, (self.lower, self.upper))

    def list_reductions(self, part: str) -> list[Family]:
        return [truncate(x, (self.lower, self.upper)) for x in self.base.list_reductions(part)]

    def unit_variance(self, mu: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.base.unit_variance(mu, trials)

    @property
    def _is_short(self) -> bool:
        return self.upper - self.lower < _MAX_SUMMED_COUNT

    def _is_inside(self, y: Array) -> Array:
        return (y >= self.lower) & (y <= self.upper)

    def _list_terms(self, row: Row, ndim: int) -> tuple[Array, Array]:
        """Return each possible count on a new first axis, and its base log-probability."""
        counts = jnp.arange(self.lower, self.upper + 1, dtype=row.mean.predictor.dtype)
        counts = counts.reshape(-1, *(1,) * ndim)
        return counts, self.base.log_prob(counts, row)

    def _compute_outer_tails(self, row: Row) -> tuple[tuple[Any, Any], ...]:
        """Return the base family's log tails just before `lower`, and at `upper`."""
        zeros = row.zeros().astype(row.mean.predictor.dtype)
        is_cut = self.lower > self.base.support(None)[0]
        compute_tails = self.base.compute_log_tails
        return (
            compute_tails(zeros + self.lower - 1, row) if is_cut else (-np.inf, 0.0),
            compute_tails(zeros + self.upper, row) if self.upper < np.inf else (0.0, -np.inf),
        )

    def _compute_log_mass(self, row: Row) -> Array:
        if self._is_short:
            return jax.nn.logsumexp(self._list_terms(row, row.zeros().ndim)[1], axis=0)
        return _subtract_tails(*self._compute_outer_tails(row))


def _subtract_tails(first: tuple[Any, Any], last: tuple[Any, Any]) -> Array:
    """Return the log-probability between two counts, from their smaller log tails."""
    is_below_median = first[0] < first[1]
    return jnp.where(
        is_below_median, subtract_logs(last[0], first[0]), subtract_logs(first[1], last[1])
    )


def truncate(family: Family, bounds: Any) -> Family:
    """Return `family` for responses from a lower to an upper bound, either of which may be None."""
    if not (isinstance(bounds, tuple | list) and len(bounds) == 2):
        raise TypeError(f"truncation must be (lower, upper), as in (2, None), not {bounds!r}.")
    if not isinstance(family, CountFamily) or family.has_trials or family.quasi:
        raise ValueError(f"truncation= is for the count families, not {family.name}.")
    if isinstance(family, Truncated | Bounded):
        raise ValueError(f"{family.name} is already truncated. Give truncation= its base family.")
    lower, upper = bounds[0] or 0, np.inf if bounds[1] is None else bounds[1]
    if not all(isinstance(x, Real) and float(x) == np.floor(float(x)) >= 0 for x in (lower, upper)):
        raise ValueError(f"truncation={bounds!r} needs bounds that are integers from 0, or None.")
    if lower >= upper:
        raise ValueError(f"truncation={bounds!r} needs a lower bound below the upper one.")
    if lower and "zero" in family.parts:
        raise ValueError(
            f"truncation={bounds!r} leaves no zeros for the zero part of {family.name}."
        )
    if upper == np.inf and lower <= 1:
        return Truncated(family) if lower else family
    return Bounded(family, float(lower), float(upper))
