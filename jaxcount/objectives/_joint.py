"""The joint density of the responses and their latent effects."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import combinations_with_replacement, permutations
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..model import (
    IDLE_CURVATURE,
    ZERO_DERIVATIVE_ATOL,
    ZERO_EIGENVALUE_ATOL,
    Array,
    BlockDiagonal,
    ByRow,
    Constant,
    Design,
    Inverse,
    LatentEffects,
    Model,
    Packed,
    Params,
    PerRow,
    RowDerivatives,
    Vectors,
    assign,
    make_batch_contiguous,
)
from ..numerics import namespace
from ..runtime import PartialKey, compute_partials, rowwise, share_if_large
from ._likelihood import Likelihood, differentiate_rows

#: On a log or logit scale, a level with smaller derivatives is at a limit. Its curvature is still a
#: hundred times its rounding error, and so shows if the other coordinates bring the level back.
LIMIT_DERIVATIVE_ATOL = 1e-12


@jax.tree_util.register_static
@dataclass(frozen=True)
class PartialKeys:
    """The derivatives to compute, each as the sorted parts whose predictors it is in."""

    keys: tuple[PartialKey, ...]


class Partials(dict[PartialKey, ByRow]):
    """Each row's weighted log-probability, differentiated in the predictors of a key's parts."""

    def __missing__(self, key: PartialKey) -> ByRow:
        if (ordered := tuple(sorted(key))) == key:
            raise KeyError(key)
        return self[ordered]

    @classmethod
    def collect(cls, derivatives: RowDerivatives) -> Partials:
        value, first, second = derivatives
        partials = cls({(j, i): x for i, row in enumerate(second) for j, x in enumerate(row)})
        partials.update({(): value} | {(i,): x for i, x in enumerate(first)})
        return partials


@cache
def _list_keys(
    part_count: int, order: int, latent_parts: tuple[int, ...], latent_orders: tuple[int, ...]
) -> PartialKeys:
    keys = {
        tuple(sorted(key + latent_key))
        for count in range(order + 1)
        for key in combinations_with_replacement(range(part_count), count)
        for latent_order in latent_orders
        for latent_key in combinations_with_replacement(latent_parts, latent_order)
    }
    return PartialKeys(tuple(sorted(keys)))


def _compute_row_partials(keys: PartialKeys, model: Model, *arrays: jax.Array) -> dict:
    function = partial(_differentiate_log_prob, keys)
    if max(map(len, keys.keys)) > 2 or model.family.is_expensive:
        return share_if_large(function, model, *arrays, has_loops=model.family.is_expensive)
    return function(model, *arrays)


def _differentiate_log_prob(keys: PartialKeys, model: Model, *arrays: jax.Array) -> dict:
    y, trials, weights, *predictors = arrays
    partials = compute_partials(lambda *x: model.log_prob(y, x, trials), predictors, keys.keys)
    return {key: jnp.where(weights > 0, weights * values, 0) for key, values in partials.items()}


class PriorTerm(NamedTuple):
    """One term's part of P and of log det(P), differentiated in some of the last coordinates."""

    coordinates: tuple[int, ...]
    matrix: Packed
    log_determinant: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Joint:
    """H(u) = log P(y | u) - u' P u / 2 at given parameters. Its results have the batch last."""

    model: Model
    #: The response, trials, weights and predictors, with the batch axis contiguous.
    arrays: tuple[PerRow | None, ...]
    designs: tuple[Design, ...]
    latent: LatentEffects
    params: Params

    @classmethod
    def build(cls, likelihood: Likelihood, latent: LatentEffects, params: Params) -> Joint:
        data = likelihood.data
        model, predictors = likelihood.prepare_rows(data.predictors(params))
        trials = data.trials if model.family.has_trials else None
        arrays = data.response, trials, data.weights, *predictors
        return cls(model, jax.tree.map(make_batch_contiguous, arrays), data.designs, latent, params)

    @cached_property
    def factor(self) -> BlockDiagonal:
        return self.latent.build_factor(self.params)

    @property
    def is_unitless(self) -> bool:
        """Whether a change of 1 in the mean's predictor is large whatever the data."""
        return self.model.links[0].unitless

    def measure_effects(self, effects: Vectors) -> Vectors:
        """Return the magnitude of `effects` on a log or logit scale, and 0 for the others."""
        latent, links = self.latent, self.model.links
        scales = [np.full((1, 1, 1), 1.0 * links[term.part].unitless) for term in latent.terms]
        return latent.arrange_blocks(scales, np.full((1, 1, 1), self.is_unitless)) @ abs(effects)

    def compute_partials(self, u: Vectors, order: int, *latent_orders: int) -> Partials:
        """Return each derivative up to `order` of those of `latent_orders` in the latent parts."""
        design = self.latent.design
        model, (y, trials, weights, *predictors) = self._transposed_rows
        for part, shift in design.apply(self.factor @ u).items():
            shift += predictors[part]
            predictors[part] = shift
        if order == 2 and not latent_orders:  # which needs no executable besides the likelihood's
            return Partials.collect(
                rowwise(differentiate_rows, model, y, predictors, trials, weights)
            )
        keys = _list_keys(len(predictors), order, design.parts, latent_orders or (0,))
        return Partials(
            rowwise(_compute_row_partials, keys, model, y, trials, weights, *predictors)
        )

    def list_columns(self) -> Iterator[tuple[int, ByRow | None]]:
        """Yield the part and the column of each coefficient. A column of ones is `None`."""
        for part, design in enumerate(self.designs):
            for j in range(design.column_count):
                column = namespace(design.columns).atleast_2d(design.columns[..., j, :]).T
                yield part, None if isinstance(design, Constant) else column

    def sum_scores(self, partials: Partials) -> Vectors:
        """Return the gradient of the log-likelihood in F u."""
        design = self.latent.design
        return design.transpose({a: partials[a,] for a in design.parts})

    def sum_gram(self, partials: Partials) -> Packed:
        """Return Z' W Z, which is minus the Hessian of the log-likelihood in F u."""
        design = self.latent.design
        return -design.compute_gram({pair: partials[pair] for pair in design.part_pairs})

    def compute_gradient(self, scores: Vectors, u: Vectors) -> Vectors:
        return self.factor.T @ scores - self.multiply_precision(u)

    def multiply_precision(self, u: Vectors) -> Vectors:
        product = self.latent.precision * u
        for _, matrix, _ in self.list_prior_terms(0):
            product += self.latent.pattern.multiply(matrix, u)
        return product

    def list_prior_terms(self, order: int) -> list[PriorTerm]:
        """Return the derivatives of this order of the part of P that depends on the parameters."""
        return self._prior_terms if order == 0 else self._prior_derivatives[order]

    def invert_curvature(self, gram: Packed, ridge: Vectors | float = 0.0) -> Inverse:
        """Return the inverse of D = F' Z' W Z F + P + diag(`ridge`).

        With a flat prior, whatever is aliased or at a limit gets `IDLE_CURVATURE`.
        """
        xp, latent, pattern = namespace(gram), self.latent, self.latent.pattern
        curvature = self.factor.T.transform(gram)
        diagonal = curvature[pattern.diagonal]
        min_curvatures: Array = np.full((pattern.corner_width, 1), LIMIT_DERIVATIVE_ATOL)
        if latent.factor or latent.dense:
            # Only a determinant needs to leave out the levels that are still approaching a limit.
            atol = LIMIT_DERIVATIVE_ATOL if latent.dense else ZERO_DERIVATIVE_ATOL
            is_idle = xp.abs(diagonal) <= atol * self.is_unitless * latent.is_level
            ridge = ridge + IDLE_CURVATURE * (is_idle & latent.is_flat)
        if latent.dense:
            # Relative, since a large dispersion makes every curvature small.
            floor = ZERO_EIGENVALUE_ATOL * xp.abs(diagonal * latent.is_dense).max(axis=0)
            floor += ZERO_DERIVATIVE_ATOL if self.is_unitless else 1e-300
            min_curvatures = xp.where(
                latent.is_dense[pattern.leading_count :], floor, min_curvatures
            )
        curvature = assign(curvature, pattern.diagonal, diagonal + (latent.precision + ridge))
        for _, matrix, _ in self.list_prior_terms(0):
            curvature += matrix
        return latent.invert(curvature, min_curvatures)

    @cached_property
    def _prior_terms(self) -> list[PriorTerm]:
        return self._build_prior_terms(0)

    @cached_property
    def _prior_derivatives(self) -> dict[int, list[PriorTerm]]:
        """The search for the mode does not need these."""
        return {order: self._build_prior_terms(order) for order in (1, 2)}

    def _build_prior_terms(self, order: int) -> list[PriorTerm]:
        terms, pattern = [], self.latent.pattern
        for term, indices, coordinates in self.latent.serial_terms:
            is_unitless, response = self.model.links[term.part].unitless, self.arrays[0]
            scale = np.ones(1) if is_unitless else np.var(np.asarray(response), axis=-1)
            # An entry between two series is 0, and may lie outside the pattern.
            later = np.flatnonzero(np.atleast_2d(term.gaps).any(axis=0))
            pairs = np.array([indices[later], indices[later - 1]])
            diagonal, beside = pattern.locate(indices, indices), pattern.locate(pairs, pairs[::-1])
            derivatives = term.differentiate_precision(self.params[:, coordinates], scale, order)
            for key, bands in derivatives.items():
                matrix = np.zeros((pattern.size, len(self.params)))
                matrix[diagonal], matrix[beside] = bands.diagonal, bands.below[later]
                for permutation in set(permutations(coordinates[list(key)].tolist())):
                    terms.append(PriorTerm(permutation, matrix, bands.log_determinant))
        return terms

    @cached_property
    def _transposed_rows(self) -> tuple[Model, tuple]:
        return jax.tree.map(lambda x: namespace(x).atleast_2d(x).T, (self.model, self.arrays))
