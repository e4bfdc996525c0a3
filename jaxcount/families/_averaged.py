"""A family averaged over a normal effect in the predictor of one of its parts."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..numerics import Stream
from ._base import Family, Parameter, Row

# The trapezoid rule converges geometrically on a smooth integrand that vanishes at both ends.
_NODE_COUNT, _MAX_DEVIATE = 128, 7.5
# The response varies less sharply with any part but the mean.
_OTHER_PART_NODE_COUNT = 48
# The slope of a square root must be finite at a variance of 0.
_MIN_VARIANCE = 1e-16


class Averaged(Family):
    """The distribution of a row in a new group. Its last part is the variance of that effect."""

    base: Family
    target: str = eqx.field(static=True)

    def log_prob(self, y: Array, row: Row) -> Array:
        def term(total: Array, shifted: Row, log_weight: Array) -> Array:
            return jnp.logaddexp(total, log_weight + self.base.log_prob(y, shifted))

        return self._fold(term, row.zeros() + y - 1e300, row, *self._locate_integrand(y, row))

    def tails(self, y: Array, row: Row) -> tuple[Array, Array]:
        def term(totals: Array, shifted: Row, log_weight: Array) -> Array:
            return totals + jnp.exp(log_weight) * jnp.stack(self.base.tails(y, shifted))

        totals = self._fold(
            term, jnp.stack([row.zeros() + 0 * y] * 2), row, *self._locate_integrand(y, row)
        )
        below, above = totals / totals.sum(axis=0)
        return below, above

    def moments(self, row: Row) -> tuple[Array, Array]:
        return self._average_moments(self.base.moments, row)

    def average_parameter(self, part: str, row: Row) -> Array:
        """Return the average of what the formula of `part` models."""
        if part == self.target:
            return self._average_moments(lambda shifted: (shifted.part(part).value,) * 2, row)[0]
        if isinstance(self.base, Averaged):
            return self.base.average_parameter(part, row)
        return row.part(part).value

    def _average_moments(
        self, compute_moments: Callable[[Row], tuple[Array, Array]], row: Row
    ) -> tuple[Array, Array]:
        centre = compute_moments(row)[0]

        def term(totals: Array, shifted: Row, log_weight: Array) -> Array:
            mean, variance = compute_moments(shifted)
            difference = mean - centre + row.zeros()
            return totals + jnp.exp(log_weight) * jnp.stack(
                [difference, difference * difference + variance]
            )

        # Under a log link, the mass of the square lies two sds up.
        middle = self._compute_sd(row) if row.part(self.target).link.name == "log" else row.zeros()
        zeros = jnp.stack([row.zeros()] * 2)
        difference, square = self._fold(
            term, zeros, row, middle, _MAX_DEVIATE + middle, _MAX_DEVIATE + middle
        )
        return centre + difference, square - difference * difference

    def sample(self, rng: Stream, row: Row) -> Array:
        return self.base.sample(rng.fork(1), self._shift_row(row, rng.fork(0).normal()))

    def support(self, trials: Any) -> tuple[float, Any]:
        return self.base.support(trials)

    def get_range(self, part: str) -> tuple[float, float]:
        return (-np.inf, np.inf) if part == self.parts[-1] else self.base.get_range(part)

    def _compute_sd(self, row: Row) -> Array:
        return jnp.sqrt(jnp.abs(row.others[self.parts[-1]].predictor) + _MIN_VARIANCE)

    def _shift_row(self, row: Row, z: Array) -> Row:
        link, predictor = row.part(self.target)
        shifted = Parameter(link, predictor + self._compute_sd(row) * z)
        if self.target in row.others:
            return row._replace(others=row.others | {self.target: shifted})
        return row._replace(**{self.target: shifted})  # type: ignore[arg-type]

    def _locate_integrand(self, y: Array, row: Row) -> tuple[Array, Array]:
        """The effect at which y is typical, and how fast the row's probabilities change there."""
        if self.target != "mean":
            return row.zeros(), row.zeros() + _MAX_DEVIATE
        initial_mean = self.base.rough_mean(y, jnp.ones(()), row.trials)
        difference = row.mean.link.predictor(initial_mean) - row.mean.predictor
        centre = jnp.nan_to_num(difference / self._compute_sd(row)).clip(
            -_MAX_DEVIATE, _MAX_DEVIATE
        )

        def slope(z: Array) -> Array:
            compute_log_prob = lambda z: self.base.log_prob(y, self._shift_row(row, z))  # noqa: E731
            return jax.jvp(compute_log_prob, (z,), (jnp.ones_like(z),))[1]

        curvature = jax.jvp(slope, (centre,), (jnp.ones_like(centre),))[1]
        scale = (1 / _MAX_DEVIATE**2 + jnp.abs(jnp.nan_to_num(curvature)).clip(0, 1e12)) ** -0.5
        return lax.stop_gradient((centre, scale))

    def _fold(
        self,
        term: Callable[[Array, Row, Array], Array],
        start: Array,
        row: Row,
        centre: Array,
        scale: Array,
        half_range: Array | None = None,
    ) -> Array:
        """Over nodes that are closest together within `scale` of `centre`."""
        bounds = (
            (-_MAX_DEVIATE - 1 - centre, _MAX_DEVIATE + 1 - centre)
            if half_range is None
            else (-half_range, half_range)
        )
        low, high = (jnp.arcsinh(end / scale) for end in bounds)
        node_count = _NODE_COUNT if self.target == "mean" else _OTHER_PART_NODE_COUNT
        step = (high - low) / node_count

        def add(node: Array, totals: Array) -> Array:
            t = low + (node + 0.5) * step
            z = centre + scale * jnp.sinh(t)
            log_weight = jnp.log(scale * jnp.cosh(t) * step / np.sqrt(2 * np.pi)) - z * z / 2
            return term(totals, self._shift_row(row, z), log_weight)

        return lax.fori_loop(0, node_count, add, start)

    name = property(lambda self: self.base.name)
    parts = property(lambda self: (*self.base.parts, f"random {self.target}"))
    discrete = property(lambda self: self.base.discrete)
    has_trials = property(lambda self: self.base.has_trials)
