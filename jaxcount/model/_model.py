"""A family with a link for each of its parts: the likelihood of one row, and its derivatives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax
import jax.numpy as jnp

from ..families import Family, Link, Parameter, Row, RowDistribution
from ..runtime import compute_partials
from ._batch import PerRow
from ._levels import Level

# About where a log link stops, and so small that a mean or dispersion there is reported as 0.
_JUST_INSIDE = 1e-43


class RowDerivatives(NamedTuple):
    """Each row's log-probability, and its derivatives in the predictors of parts i and j <= i."""

    value: PerRow | None
    first: list[PerRow]
    second: list[list[PerRow]]


def build_partial_derivative(f: Callable[..., jax.Array], part: int) -> Callable[..., jax.Array]:
    """Return the elementwise derivative of `f` in argument `part`, by forward mode."""

    def derivative(*args: jax.Array) -> jax.Array:
        def vary_argument(arg: jax.Array) -> jax.Array:
            return f(*args[:part], arg, *args[part + 1 :])

        return jax.jvp(vary_argument, (args[part],), (jnp.ones_like(args[part]),))[1]

    return derivative


def differentiate(f: Callable[..., jax.Array], predictors: Sequence) -> RowDerivatives:
    """Return an elementwise function of `predictors`, with its first two derivatives."""
    parts = range(len(predictors))
    keys = [(), *((i,) for i in parts), *combinations_with_replacement(parts, 2)]
    partials = compute_partials(f, predictors, keys)
    second = [[partials[j, i] for j in range(i + 1)] for i in parts]
    return RowDerivatives(partials[()], [partials[i,] for i in parts], second)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """The links follow `family.parts`. Methods on predictors are elementwise JAX functions."""

    family: Family = field(metadata={"static": True})
    links: tuple[Link, ...]

    def row(self, predictors: Sequence, trials: jax.Array | None) -> Row:
        return Row.of(dict(zip(self.family.parts, map(Parameter, self.links, predictors))), trials)

    def distribution(self, predictors: Sequence, trials: jax.Array | None) -> RowDistribution:
        """A predictor on its domain's boundary is moved just inside, where ratios have limits."""
        predictors = list(predictors)
        for part, sign in self.get_boundary_signs().items():
            predictor = predictors[part]
            inside = (predictor - jax.lax.stop_gradient(predictor)) + sign * _JUST_INSIDE
            predictors[part] = jnp.where(sign * predictor < _JUST_INSIDE, inside, predictor)
        return RowDistribution(self.family, self.row(predictors, trials))

    def log_prob(self, y: jax.Array, predictors: Sequence, trials: jax.Array | None) -> jax.Array:
        return self.family.log_prob(y, self.row(predictors, trials))

    def derivatives(
        self, y: jax.Array, predictors: Sequence, trials: jax.Array | None
    ) -> RowDerivatives:
        return differentiate(lambda *arguments: self.log_prob(y, arguments, trials), predictors)

    def get_boundary_signs(self) -> dict[int, int]:
        """Return the parts whose predictor may not cross 0, each with the sign that it keeps."""
        signs = {}
        for index, (part, link) in enumerate(zip(self.family.parts, self.links)):
            lower, upper = self.family.get_range(part)
            if link.name == "log" and upper == 1:
                signs[index] = -1
            elif not link.unitless and lower == 0:
                signs[index] = 1
        return signs

    def get_link(self, part: str) -> Link:
        return self.links[self.family.parts.index(part)]

    def is_level(self, part: int) -> bool:
        return isinstance(self.links[part], Level)
