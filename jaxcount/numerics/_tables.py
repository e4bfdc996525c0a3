"""Walker's alias tables: one random word and one look-up for each draw."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from ._namespace import allocate_aligned
from ._random import Stream

_VALUE_BITS = 16
WIDEST_TABLE = 1 << _VALUE_BITS
_VALUE_MASK = np.uint64(WIDEST_TABLE - 1)


def _pack(probs: np.ndarray) -> np.ndarray:
    """For each row of probabilities and each column: (chance of keeping it, its alias) in a word.

    Light columns are topped up, in order, by heavy ones; a heavy column that gives too much is
    topped up by the next. Running totals say who meets whom, so no loop over columns is needed.
    """
    column_count = probs.shape[1]
    heights = probs * (column_count / probs.sum(axis=1, keepdims=True))
    is_heavy = heights >= np.minimum(1, heights.max(axis=1, keepdims=True))
    deficits = np.maximum(1 - heights, 0).cumsum(axis=1).ravel()
    donors = np.flatnonzero(is_heavy)
    surpluses = np.maximum(heights - 1, 0).cumsum(axis=1).ravel()[donors]
    # For each donor, bisect its row for the column at which its surplus runs out.
    row_starts = donors & -column_count
    stops = row_starts.copy()
    for step in column_count >> np.arange(1, column_count.bit_length()):
        stops += step * (deficits[stops + (step - 1)] < surpluses)
    is_last = np.append(np.diff(row_starts) > 0, True)
    bounds = np.where(is_last, row_starts + column_count, stops + (surpluses > 0))
    columns = (donors - row_starts).astype(np.uint64)
    aliases = columns.repeat(np.diff(bounds, prepend=0))
    aliases[donors] = np.where(is_last, columns, np.roll(columns, -1))
    keep, scale = heights.ravel(), 2.0 ** (64 - _VALUE_BITS)
    keep[donors] = 1 + surpluses - np.where(surpluses > 0, deficits[stops], 0)
    thresholds = np.rint(keep * scale).clip(0, scale - 1).astype(np.int64).view(np.uint64)
    return (thresholds << np.uint64(_VALUE_BITS)) | aliases


class AliasTables(NamedTuple):
    """Many distributions on 0, 1, 2, ..., each with a table as wide as its own tail needs."""

    words: np.ndarray
    first: np.ndarray  # where each distribution's table begins
    last_value: np.ndarray  # its width, a power of two, less one

    @classmethod
    def build(cls, blocks: Sequence[np.ndarray]) -> Self:
        """Tables for the rows of each block of probabilities, in order."""
        widths = np.concatenate(
            [np.full(len(block), block.shape[1], np.uint64) for block in blocks]
        )
        words = np.concatenate([_pack(block) for block in blocks])
        # A power of two, so that most tables share a compiled program.
        padded = allocate_aligned(max(1 << 16, 1 << (len(words) - 1).bit_length()), np.uint64)
        padded[: len(words)], padded[len(words) :] = words, 0
        return cls(padded, widths.cumsum() - widths, widths - 1)

    def select(self, rows: np.ndarray) -> Self:
        return self._replace(first=self.first[rows], last_value=self.last_value[rows])

    def sample(self, rng: Stream) -> Array:
        """A draw for each element of `rng`, whose last axis runs over the distributions."""
        bits = rng.bits()
        column = (bits & self.last_value).astype(jnp.int32)
        index = self.first.astype(np.int32) + column
        word = jnp.asarray(self.words).at[index].get(mode="promise_in_bounds")
        alias = (word & _VALUE_MASK).astype(jnp.int32)
        return jnp.where((bits | _VALUE_MASK) < word, column, alias)
