"""AR(1) effects: a latent term whose prior's precision is nonlinear in its parameters."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from ..runtime import PartialKey, compute_partials, rowwise
from ._arrowhead import Vectors
from ._batch import Array, PerRow, set_shared_ndims
from ._terms import LatentTerm
from ._tridiagonal import shift_back, solve_recurrence

# The precision is singular at a correlation of 1 or -1, and at a variance of 0. This near to them,
# its rounding errors still leave the Hessian three digits.
_MIN_VARIANCE_RATIO, _MIN_RELATIVE_VARIANCE = 5e-7, 1e-12
_PARTIAL_KEYS = ((), (0,), (1,), (0, 0), (0, 1), (1, 1))


class Bands(NamedTuple):
    """A tridiagonal precision and its log-determinant, or a derivative of both."""

    diagonal: Vectors
    below: Vectors
    log_determinant: Float[Array, " batch"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
@set_shared_ndims(columns=2)
class SerialTerm(LatentTerm):
    """Each group is one time of one series. Effects d steps apart have covariance sd^2 rho^d.

    The covariance of an effect and the previous step's has the root [[a, b], [a, -b]]. So the
    likelihood is even in each of the coordinates a and b, and rho = 1, rho = -1 and sd = 0 are
    maxima at which they vanish. F is 1, and the prior's precision depends on them instead.
    """

    free_entries: tuple[tuple[int, int], ...] = field(
        default=((0, 0), (1, 0)), metadata={"static": True}
    )
    #: Of each group. The groups of a series are consecutive, and in order of time.
    series: Int[np.ndarray, "... groups"]
    steps: Int[np.ndarray, "... groups"]
    #: If true, the coordinates are the sd and the angle of (a, b), so that a profile can fix one.
    is_polar: bool = field(default=False, metadata={"static": True})

    @property
    def is_scalar(self) -> bool:
        return False

    @property
    def is_scale(self) -> list[bool]:
        return [True, True]

    @property
    def root_columns(self) -> np.ndarray:
        return np.arange(2)

    @property
    def blocks(self) -> list[slice]:
        return [slice(0, 1)]

    @property
    def gaps(self) -> Int[np.ndarray, "... groups"]:
        """The steps since the previous effect of the series, and 0 for its first."""
        is_continued = np.diff(self.series, prepend=-1) == 0
        return np.diff(self.steps, prepend=0).clip(0) * is_continued

    @property
    def independent_codes(self) -> Int[np.ndarray, "... groups"]:
        return (self.gaps == 0).cumsum(axis=-1) - 1

    @property
    def independent_term(self) -> LatentTerm:
        series = self.independent_codes
        codes = _select_groups(series, self.codes)
        return LatentTerm(codes, int(series.max()) + 1, self.columns, ((0, 0),), self.part)

    def build_root(self, entries: Array) -> Array:
        return entries[..., None, :] * np.array([[1, 1], [1, -1]])

    def factorise(self, covariance: np.ndarray) -> np.ndarray:
        return np.sqrt((covariance[..., 0, :] @ np.array([[1, 1], [1, -1]]) / 2).clip(0))

    def build_factor(self, entries: Array, constant: float) -> Array:
        return np.full((*entries.shape[:-1], 1, 1), float(constant))

    def change_basis(self, basis: np.ndarray) -> SerialTerm:
        return self

    def compute_basis(self, weights: PerRow) -> np.ndarray:
        return np.ones((1, 1))

    def list_entries(self, indices: Array) -> list[tuple[Array, Array]]:
        """A row between two times has a second column, for the later one."""
        codes, columns = np.atleast_2d(self.codes).T, np.unstack(self.columns, axis=-1)
        return [
            (indices[0].take(codes + j, mode="clip"), np.atleast_2d(column).T)
            for j, column in enumerate(columns)
        ]

    def renumber(self, codes: np.ndarray) -> SerialTerm:
        examples = np.zeros((len(codes), codes.max() + 1), int)
        np.put_along_axis(examples, codes, self.codes, axis=1)
        series, steps = (_select_groups(x, examples) for x in (self.series, self.steps))
        return replace(self, codes=codes, group_count=examples.shape[1], series=series, steps=steps)

    def correlate(self, noise: np.ndarray, covariance: np.ndarray) -> np.ndarray:
        slopes = _compute_correlation(covariance) ** self.gaps * (self.gaps > 0)
        innovations = noise[0] * np.sqrt(covariance[..., 0, :1] * (1 - slopes**2))
        return solve_recurrence(np.atleast_2d(slopes).T, innovations.T).T[None]

    def interpolate(
        self, series: np.ndarray, steps: np.ndarray, covariance: np.ndarray
    ) -> tuple[SerialTerm, np.ndarray]:
        """Return the design that predicts the effects at any times from their two neighbours, and
        the fraction of the sd that it leaves."""
        keys = np.rec.fromarrays([self.series, self.steps])
        before = np.searchsorted(keys, np.rec.fromarrays([series, steps]), side="right") - 1
        # The padding is the neighbour of a time before the first group or after the last.
        all_series, all_steps = np.append(self.series, -2), np.append(self.steps, 0)
        left, right = (
            (all_series[i] == series)
            * _compute_correlation(covariance) ** abs(all_steps[i] - steps)
            for i in (before, before + 1)
        )
        divisor = 1 - (left * right) ** 2
        weights = (
            np.stack([left * (1 - right**2), right * (1 - left**2)], axis=-1) / divisor[..., None]
        )
        weights = np.where((before < 0)[:, None], weights[..., ::-1], weights)
        term = replace(self, codes=np.where(series < 0, -1, before.clip(0)), columns=weights)
        return term, np.sqrt((1 - left**2) * (1 - right**2) / divisor)

    def differentiate_precision(
        self, entries: Float[np.ndarray, "batch 2"], scale: np.ndarray, order: int
    ) -> dict[PartialKey, Bands]:
        """Return the derivatives of the prior's precision of one `order`, by sorted coordinates.

        `scale` is a variance of the effects that would be large.
        """
        gaps, kinds = np.unique(np.atleast_2d(self.gaps).T, return_inverse=True)
        kernel = _differentiate_polar if self.is_polar else _differentiate_cartesian
        tables = rowwise(kernel, gaps[:, None], scale, *entries.T)
        indices = kinds * len(entries) + np.arange(len(entries))

        def build_bands(key: PartialKey) -> Bands:
            diagonal, below, of_next, logs = (table[key].take(indices) for table in tables)
            return Bands(diagonal + shift_back(of_next), below, logs.sum(axis=0))

        return {key: build_bands(key) for key in _PARTIAL_KEYS if len(key) == order}


def _compute_correlation(covariance: np.ndarray) -> np.ndarray:
    variance, limit = covariance[..., 0, :1], 1 - 2 * _MIN_VARIANCE_RATIO
    return (covariance[..., 0, 1:] / np.where(variance > 0, variance, 1)).clip(-limit, limit)


def _select_groups(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return values[codes] if values.ndim == 1 else np.take_along_axis(values, codes, axis=-1)


def _differentiate_step(
    is_polar: bool, gap: jax.Array, scale: jax.Array, *entries: jax.Array
) -> list[dict[PartialKey, jax.Array]]:
    """Differentiate what one effect's density, given the previous effect, adds to `Bands`."""

    def compute_term(index: int, a: jax.Array, b: jax.Array) -> jax.Array:
        if is_polar:
            a, b = a * jnp.cos(b), a * jnp.sin(b)
        floor = _MIN_VARIANCE_RATIO * (a * a + b * b) + _MIN_RELATIVE_VARIANCE * scale
        variance = a * a + b * b + 2 * floor
        rho = (a * a - b * b) / variance
        # At exactly 0, the derivatives of a power would be 0 times infinity.
        slope = (gap > 0) * (rho + 1e-30) ** gap
        weight = 1 / (variance * (1 - slope * slope))
        return (weight, -slope * weight, slope * slope * weight, jnp.log(weight))[index]

    return [compute_partials(partial(compute_term, i), entries, _PARTIAL_KEYS) for i in range(4)]


_differentiate_cartesian = partial(_differentiate_step, False)
_differentiate_polar = partial(_differentiate_step, True)
