"""Wrappers that change a count family's probability of zero and rescale the rest."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics import Recurrence, Stream, expm1, log
from ._base import Family, Part, Row
from ._count import CountFamily
from ._poisson import Poisson

_MIN_LOG_PROB = -300


class _ZeroModified(CountFamily):
    """For y > 0, P(y) is the base family's probability times a factor."""

    base: CountFamily
    prefix: ClassVar[str]

    @abstractmethod
    def _compute_log_factor(self, row: Row) -> Array: ...

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.prefix + self.base.name

    @property
    def variance_formula(self) -> str:  # type: ignore[override]
        return f"{self.base.variance_formula}, before the zeros are changed"

    @property
    def parts(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.base.parts, "zero")

    @property
    def vanishing_parts(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.base.vanishing_parts

    @property
    def other_parts(self) -> Mapping[str, Part]:  # type: ignore[override]
        return self.base.other_parts

    @property
    def is_expensive(self) -> bool:  # type: ignore[override]
        return self.base.is_expensive

    def log_prob(self, y: Array, row: Row) -> Array:
        positive = self.base.log_prob(y, row) + self._compute_log_factor(row)
        return jnp.where(y == 0, self.log_prob_zero(row), positive)

    def recurrence(self, row: Row) -> Recurrence:
        next_prob, base_zero = self.base.recurrence(row), jnp.exp(self.base.log_prob_zero(row))
        factor = jnp.exp(jnp.maximum(self._compute_log_factor(row), _MIN_LOG_PROB))
        inverse = 1 / factor
        return lambda k, prob: factor * next_prob(k, jnp.where(k == 1, base_zero, prob * inverse))

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        return self._modify_tails(y, row, *self.base.tails(y, row))

    def compute_log_tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        log_below, log_above = self.base.compute_log_tails(y, row)
        below, _ = self._modify_tails(y, row, jnp.exp(log_below), jnp.exp(log_above))
        return log(below), log_above + self._compute_log_factor(row)

    def _modify_tails(self, y: Array, row: Row, below: Array, above: Array) -> tuple[Array, Array]:
        """Return this family's tails, from the base family's."""
        factor = jnp.exp(self._compute_log_factor(row))
        positive_below = jnp.where(y == 0, 0, below - jnp.exp(self.base.log_prob_zero(row)))
        summed = jnp.exp(self.log_prob_zero(row)) + factor * positive_below
        above = jnp.minimum(factor * above, 1)
        return jnp.where((below < 0.5) | (y == 0), summed, 1 - above), above

    def moments(self, row: Row) -> tuple[Array, Array]:
        mean, variance = self.base.moments(row)
        log_factor = self._compute_log_factor(row)
        variance = jnp.maximum(variance - mean * mean * expm1(log_factor), 0)
        return jnp.exp(log_factor) * mean, jnp.exp(log_factor) * variance

    def without(self, part: str) -> Family | None:
        simpler = self.base.without(part)
        return type(self)(simpler) if isinstance(simpler, CountFamily) else None

    def list_reductions(self, part: str) -> list[Family]:
        wrapped = [type(self)(base) for base in self.base.list_reductions(part)]  # type: ignore[arg-type]
        return [*wrapped] or super().list_reductions(part)

    def split(self) -> tuple[Family, Family] | None:
        terms = self.base.split() if type(self) in (ZeroInflated, Hurdle, Truncated) else None
        return terms and (type(self)(terms[0]), terms[1])  # type: ignore[arg-type]

    def build_approximation(self) -> Family | None:
        base = (
            self.base.build_approximation()
            if type(self) in (ZeroInflated, Hurdle, Truncated)
            else None
        )
        return base and type(self)(base)  # type: ignore[arg-type]

    def unit_variance(self, mu: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.base.unit_variance(mu, trials)


class _Conditional(_ZeroModified):
    """Positive counts follow the base family, given that they are positive."""

    @property
    def concave_links(self) -> tuple[str, ...]:  # type: ignore[override]
        # A truncated Poisson is an exponential family in log mu. With an alpha, it is not concave.
        return ("log",) if type(self.base) is Poisson else ()

    def log_prob(self, y: Array, row: Row) -> Array:
        within, rest = self.base.condition_on_positive(row)
        return super().log_prob(y, within) + jnp.where(y == 0, 0, rest)

    def _compute_log_factor(self, row: Row) -> Array:
        return -log(-expm1(self.base.log_prob_zero(row)))

    def sample_wide(self, rng: Stream, row: Row) -> Array:
        """A positive draw from the base family is exact, and far cheaper than a quantile."""
        level = rng.fork(0).uniform()
        is_positive = level > jnp.exp(self.log_prob_zero(row))
        counts = self.base.sample_wide(rng.fork(1), row) * is_positive
        is_rejected = is_positive & (counts == 0)
        return lax.cond(
            is_rejected.any(),
            lambda: jnp.where(is_rejected, self.quantile(level * is_rejected, row), counts),
            lambda: counts,
        )


class ZeroInflated(_ZeroModified):
    """A structural zero with the zero part's probability, and otherwise the base family."""

    prefix = "zi_"

    @property
    def vanishing_parts(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.base.vanishing_parts, "zero")

    def log_prob(self, y: Array, row: Row) -> Array:
        # One evaluation of the base family serves both cases, which halves the derivatives' work.
        sampled = self.base.log_prob(y, row) + row.zero.log_complement
        return jnp.where(y == 0, _add_structural_zeros(sampled, row), sampled)

    def log_prob_zero(self, row: Row) -> Array:
        return _add_structural_zeros(self.base.log_prob_zero(row) + row.zero.log_complement, row)

    def _compute_log_factor(self, row: Row) -> Array:
        return row.zero.log_complement

    def sample_wide(self, rng: Stream, row: Row) -> Array:
        is_structural = rng.fork(0).uniform() < row.zero.value
        return jnp.where(is_structural, 0, self.base.sample_wide(rng.fork(1), row))

    def without(self, part: str) -> Family | None:
        return self.base if part == "zero" else super().without(part)


def _add_structural_zeros(log_prob: Array, row: Row) -> Array:
    return log(row.zero.value + jnp.exp(jnp.maximum(log_prob, _MIN_LOG_PROB)))


class Hurdle(_Conditional):
    """A zero with the zero part's probability, and otherwise a positive base count."""

    prefix = "hurdle_"

    def log_prob_zero(self, row: Row) -> Array:
        return row.zero.log

    def _compute_log_factor(self, row: Row) -> Array:
        return row.zero.log_complement + super()._compute_log_factor(row)


class Truncated(_Conditional):
    """The base family, given that the count is positive."""

    prefix = "truncated_"

    @property
    def parts(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.base.parts

    def support(self, trials: Any) -> tuple[float, Any]:
        return 1.0, np.inf

    def log_prob_zero(self, row: Row) -> Array:
        return jnp.full_like(row.mean.predictor, -jnp.inf)
