"""The arrowhead pattern that suits some latent terms, and the index of each effect in it.

A block holds some groups' effects and those of every group nested in them. All blocks are as wide
as the widest, and an unused slot is an effect that no row has.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from itertools import accumulate

import jax
import numpy as np
from jaxtyping import Int

from ..runtime import get_plan
from ._arrowhead import Arrowhead
from ._batch import Array, set_shared_ndims
from ._chain import Chain
from ._crossed import CrossedTerm, MatrixFree
from ._serial import SerialTerm
from ._terms import LatentTerm


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
@set_shared_ndims(indices=2)
class Layout:
    pattern: Arrowhead
    #: For each term, the index in a vector of each of its effects.
    indices: tuple[Int[Array, "q groups"], ...]
    #: The terms, in the order that the pattern has them.
    order: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def build(cls, terms: Sequence[LatentTerm]) -> Layout:
        """Return the layout whose matrices cost least."""
        if terms and isinstance(term := terms[-1], CrossedTerm):
            count, row_count = term.group_count, term.codes.shape[-1]
            return cls(MatrixFree((0, count), count, 1, row_count), (np.arange(count)[None],), (0,))
        candidates = [(1.0, cls._build_from_blocks(terms, {}))]
        for root, term in enumerate(terms):
            if isinstance(term, SerialTerm):
                candidates.insert(-1, (1, cls._build_chain(terms, root)))
                if term.codes.ndim > 1:
                    continue
            outer = term.independent_term
            one_each = np.arange(outer.group_count)
            parents = {root: term.independent_codes}
            cost = 1 if outer is term else get_plan().nested_block_cost
            candidates.insert(-1, (cost, cls._build_from_blocks(terms, parents)))
            parents |= {
                i: _find_parents(other, outer)
                for i, other in enumerate(terms)
                if i != root and _is_nested(other.independent_term, outer)
            }
            for blocks in (one_each, _pack_blocks(terms, parents)) if len(parents) > 1 else ():
                layout = cls._build_from_blocks(terms, {i: blocks[x] for i, x in parents.items()})
                candidates.insert(-1, (get_plan().nested_block_cost, layout))
        return min(candidates, key=lambda pair: pair[0] * pair[1].pattern.size)[1]

    def append_dense(self, column_count: int) -> Layout:
        """Return this layout with `column_count` more effects at the end of the corner."""
        starts = self.pattern.starts
        starts += (starts[-1] + column_count,)
        return replace(self, pattern=replace(self.pattern, starts=starts))

    @classmethod
    def _build_chain(cls, terms: Sequence[LatentTerm], root: int) -> Layout:
        layout = cls._build_from_blocks(terms, {root: np.zeros(terms[root].group_count, int)})
        return replace(layout, pattern=Chain(*astuple(layout.pattern)))

    @classmethod
    def _build_from_blocks(
        cls, terms: Sequence[LatentTerm], blocks: dict[int, np.ndarray]
    ) -> Layout:
        """`blocks` has the block of each group of the leading terms."""
        count = 1 + max((int(x.max()) for x in blocks.values()), default=0)
        slots = {i: _rank_within_blocks(x) * count + x for i, x in blocks.items()}
        capacities = {i: (int(x.max()) // count + 1) * count for i, x in slots.items()}
        for i, term in enumerate(terms):
            slots.setdefault(i, np.arange(term.group_count))
            capacities.setdefault(i, term.group_count)
        starts = (0, *accumulate(terms[i].column_count * size for i, size in capacities.items()))
        indices = {
            i: start + np.arange(terms[i].column_count)[:, None] * size + slots[i]
            for (i, size), start in zip(capacities.items(), starts)
        }
        pattern = Arrowhead(starts, starts[len(blocks)] // count, count)
        return cls(pattern, tuple(indices[i] for i in range(len(terms))), tuple(indices))


def _rank_within_blocks(blocks: np.ndarray) -> np.ndarray:
    order, rank = np.argsort(blocks, stable=True), np.empty(len(blocks), int)
    rank[order] = np.arange(len(blocks)) - np.searchsorted(blocks[order], blocks[order])
    return rank


def _pack_blocks(terms: Sequence[LatentTerm], parents: dict[int, np.ndarray]) -> np.ndarray:
    """Return a block for each outer group, such that small groups share one."""
    count = 1 + max(x.max() for x in parents.values())
    sizes = np.sum(
        [terms[i].column_count * np.bincount(x, minlength=count) for i, x in parents.items()], 0
    )
    order, blocks = np.argsort(-sizes, stable=True), np.empty(count, int)
    blocks[order] = (sizes[order].cumsum() - sizes[order]) // sizes.max()
    return blocks


def _is_nested(inner: LatentTerm, outer: LatentTerm) -> bool:
    """Batch elements with different groups would each need a layout."""
    return inner.codes.ndim == outer.codes.ndim == 1 and inner.is_within(outer)


def _find_parents(inner: LatentTerm, outer: LatentTerm) -> np.ndarray:
    """Return the outer group of each inner one. A group with no rows may lie in any."""
    independent = inner.independent_term
    parents = np.arange(independent.group_count) % outer.group_count
    parents[independent.codes] = outer.codes
    return parents[inner.independent_codes]
