"""All the latent terms of a model, as one vector of effects."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

import jax
import numpy as np
from jaxtyping import Float

from ..numerics import namespace
from ._arrowhead import Arrowhead, BlockDiagonal, Packed, Vectors
from ._batch import Array, Params, PerRow, assign, select_batch, set_shared_ndims
from ._crossed import CrossedDesign, CrossedFactors, CrossedTerm, IterativeInverse
from ._designs import Dense
from ._inverse import Inverse
from ._large_factor import LargeFactor
from ._latent_design import Indexed, LatentDesign
from ._layout import Layout
from ._serial import SerialTerm
from ._terms import LatentTerm, split_by_term


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
@set_shared_ndims(bases=2)
class LatentEffects:
    """The predictors gain Z F u. Under a normal prior u is standard normal, and F F' is the
    covariance. Under a flat prior, and under an AR(1) one, F is the identity.

    The entries of F are coordinates with no bounds. The likelihood is even in each column of F, so
    a singular covariance is a smooth maximum, which Newton's method reaches like any other.
    """

    #: Those with a normal prior, whose columns are orthonormal, and then any large factor.
    terms: tuple[LatentTerm, ...]
    #: For each term with a normal prior, the map from its effects to the user's.
    bases: tuple[Float[Array, "... q q"], ...]
    layout: Layout
    #: Columns of the mean whose coefficients have a flat prior. They are the last effects.
    dense: Dense | None = None
    #: Of adaptive quadrature. With `None`, `count_nodes` chooses them for each response.
    nodes: int | None = field(default=None, metadata={"static": True})

    @classmethod
    def build(
        cls,
        random_terms: Sequence[LatentTerm],
        factor: LargeFactor | None,
        weights: PerRow,
        nodes: int | None = None,
    ) -> LatentEffects:
        bases = tuple(term.compute_basis(weights) for term in random_terms)
        terms = [term.change_basis(basis) for term, basis in zip(random_terms, bases)]
        terms += [factor.build_term()] if factor else []
        return cls(tuple(terms), bases, Layout.build(terms), nodes=1 if factor else nodes)

    def append_dense(self, design: Dense) -> LatentEffects:
        return replace(self, layout=self.layout.append_dense(design.column_count), dense=design)

    @property
    def random_terms(self) -> tuple[LatentTerm, ...]:
        return self.terms[: len(self.bases)]

    @property
    def factor(self) -> LargeFactor | None:
        match self.terms[len(self.bases) :]:
            case [CrossedTerm() as term]:
                return term.factors
            case [term]:
                return LargeFactor(term.codes, term.group_count)
        return None

    @cached_property
    def without_factor(self) -> LatentEffects:
        if not self.factor:
            return self
        return replace(self, terms=self.random_terms, layout=Layout.build(self.random_terms))

    @cached_property
    def is_shared(self) -> bool:
        """Whether all batch elements have these effects."""
        return select_batch(fields := (self.terms, self.dense), slice(0)) is fields

    @property
    def pattern(self) -> Arrowhead:
        return self.layout.pattern

    @property
    def parameter_count(self) -> int:
        return sum(len(term.free_entries) for term in self.terms)

    @property
    def is_scale(self) -> np.ndarray:
        """Each term's `is_scale` in turn."""
        return np.array([*term.is_scale for term in self.terms], bool)

    @cached_property
    def serial_terms(self) -> list[tuple[SerialTerm, np.ndarray, np.ndarray]]:
        """Each AR(1) term, with the indices of its effects and (negative) of its coordinates."""
        coordinates = split_by_term(self.terms, np.arange(-self.parameter_count, 0))
        return [
            (term, indices[0], coordinate_indices)
            for term, indices, coordinate_indices in zip(
                self.terms, self.layout.indices, coordinates
            )
            if isinstance(term, SerialTerm)
        ]

    @cached_property
    def is_level(self) -> np.ndarray:
        """(effects, 1): whether each is a level of the large factor."""
        mask = np.zeros((self.pattern.effect_count, 1), bool)
        return assign(mask, self.layout.indices[-1], True) if self.factor else mask

    @cached_property
    def is_dense(self) -> np.ndarray:
        """(effects, 1): whether each is a coefficient of `dense`."""
        indices = np.arange(self.pattern.effect_count)[::-1, None]
        return indices < (self.dense.column_count if self.dense else 0)

    @cached_property
    def is_flat(self) -> np.ndarray:
        return self.is_level | self.is_dense

    @cached_property
    def precision(self) -> Vectors:
        """The diagonal of the prior precision of u, apart from that of the `serial_terms`."""
        diagonal = 1.0 * ~self.is_flat
        for _, indices, _ in self.serial_terms:
            diagonal[indices] = 0
        return diagonal

    @cached_property
    def design(self) -> LatentDesign:
        if isinstance(factor := self.factor, CrossedFactors):
            return cast(LatentDesign, CrossedDesign(factor))
        entries: dict[int, list[tuple[Array, Array]]] = {}
        for term, indices in zip(self.terms, self.layout.indices):
            entries.setdefault(term.part, []).extend(term.list_entries(indices))
        sparse = {}
        for part, pairs in entries.items():
            xp = namespace(*jax.tree.leaves(pairs))
            indices, values = (xp.stack(xp.broadcast_arrays(*x), axis=-1) for x in zip(*pairs))
            sparse[part] = Indexed(indices, values, self.pattern.effect_count)
        return LatentDesign(self.pattern, sparse, self.dense)

    @cached_property
    def membership(self) -> Indexed:
        """The design that assigns each row to its block."""
        term = self.terms[self.layout.order[0]]
        indices = self.layout.indices[self.layout.order[0]][0][np.atleast_2d(term.codes).T]
        count = self.pattern.block_count
        return Indexed(indices[..., None] % count, np.ones(1), count)

    def invert(self, matrix: Packed, min_curvatures: Vectors) -> Inverse:
        """Return the inverse of a `matrix` in the `pattern`, by the solver that suits that."""
        if isinstance(factor := self.factor, CrossedFactors):
            return cast(Inverse, IterativeInverse(factor, matrix))
        return Inverse(self.pattern, matrix, min_curvatures)

    def build_factor(self, params: Params) -> BlockDiagonal:
        """Return F, from (batch, k) `params` that end in its entries."""
        return self._fill_factor(params, 1)

    @cached_property
    def factor_jacobian(self) -> BlockDiagonal:
        """The stack of the derivatives of F in each of its entries."""
        return self._fill_factor(np.eye(self.parameter_count)[:, None], 0)

    def arrange_blocks(
        self, blocks: Sequence[Float[Array, "... #batch _ _"]], flat_block: Array
    ) -> BlockDiagonal:
        """Return the matrix with `blocks` for the random terms, and `flat_block` for the rest."""
        ordered = [blocks[i] if i < len(blocks) else flat_block for i in self.layout.order]
        ordered += [flat_block] * bool(self.dense)
        return BlockDiagonal(
            self.pattern, [namespace(x).moveaxis(x, -3, -1).copy() for x in ordered]
        )

    def _fill_factor(self, params: Array, flat_value: float) -> BlockDiagonal:
        terms = self.random_terms
        blocks = [
            t.build_factor(x, flat_value) for t, x in zip(terms, split_by_term(terms, params))
        ]
        return self.arrange_blocks(blocks, np.full((*params.shape[:-1], 1, 1), flat_value, float))


NO_LATENT_EFFECTS = LatentEffects((), (), Layout.build(()))
