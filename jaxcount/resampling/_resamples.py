"""Resamples of a fit's own cases or clusters, each as how often it takes every row."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from ..design import check_size
from ..engine import Block, Seed, derive_seed_keys
from ..fitting import Results
from ..model import sum_by_code
from ..numerics import Stream
from ..runtime import map_blocks, rowwise

# Beyond this many units, a jackknife leaves out groups of them, and its cost stops growing as n^2.
_MOST_LEFT_OUT = 5000


def get_cluster_codes(fit: Results) -> np.ndarray | None:
    """Return each row's cluster: that of `cluster=`, or its outermost group of random effects."""
    if not (groupings := [term.independent_term for term in fit.regression.groupings]):
        return fit.data.cluster
    outer = min(groupings, key=lambda grouping: grouping.group_count)
    if outer.group_count < 2 or not all(grouping.is_within(outer) for grouping in groupings):
        raise ValueError(
            "resample='clusters' needs independent groups, but crossed or serial random effects "
            "link them all. Use resample='parametric', which draws new effects."
        )
    return outer.codes


def count_units(fit: Results) -> np.ndarray:
    """(fits or 1, rows): the cases in each row. With clusters, 1 for each code that has any."""
    counts, codes = np.atleast_2d(fit.weighting.counts), get_cluster_codes(fit)
    if codes is not None:
        codes, counts = np.broadcast_arrays(codes, counts)
        return np.sign(sum_by_code(codes, codes.max() + 1, counts)).astype(int)
    if (counts % 1).any():
        raise ValueError(
            "Frequency weights count cases, so only whole ones can be resampled. For other "
            "weights, fit with weight_kind='precision' or 'sampling'."
        )
    return counts.astype(int)


@dataclass(frozen=True)
class Resamples:
    """Draws as many units as there are, with replacement."""

    units: np.ndarray  # (fits or 1, units): the row of each case, or the code of each cluster
    cluster: np.ndarray | None  # (fits or 1, rows)
    rows: int
    keys: np.ndarray

    @classmethod
    def build(cls, fit: Results, *seeds: Seed) -> Self:
        """With a seed for each fit. The fits of a batch must have equally many units."""
        counts, cluster = count_units(fit), get_cluster_codes(fit)
        check_size("the cases that the weights count", int(counts.sum()))
        units = np.tile(np.arange(counts.shape[1]), len(counts)).repeat(counts.ravel())
        codes = None if cluster is None else np.atleast_2d(cluster)
        return cls(
            units.reshape(len(counts), -1), codes, len(fit.data.index), derive_seed_keys(seeds)
        )

    @property
    def row_count(self) -> int:
        return max(self.units.shape[1], self.rows)

    def draw(self, block: Block, total_fit_count: int = 0) -> np.ndarray:
        streams, parent_indices, count = (
            block.streams(self.keys),
            block.parent_indices,
            self.units.shape[1],
        )

        def process_subset(subset: slice) -> np.ndarray:
            rng = Stream(streams.state[subset]).fork(np.arange(count))
            picks = (rowwise(Stream.uniform, rng) * count).astype(int)
            return self._expand_to_rows(
                sum_by_code(picks, count, np.ones(1)), parent_indices[subset]
            )

        return map_blocks(process_subset, block.size, self.row_count)

    def _expand_to_rows(self, times: np.ndarray, parent_indices: np.ndarray) -> np.ndarray:
        """From how often each unit is taken."""

        def own(values: np.ndarray) -> np.ndarray:
            return values[parent_indices] if len(values) > 1 else values

        if self.cluster is not None:
            by_code = sum_by_code(own(self.units), self.cluster.max() + 1, times)
            return np.take_along_axis(by_code, own(self.cluster), axis=1)
        is_each_row = np.array_equal(self.units, np.arange(self.rows)[None])
        return times if is_each_row else sum_by_code(own(self.units), self.rows, times)


class Jackknife(Resamples):
    """Replicate i leaves out unit i."""

    @property
    def replicates(self) -> range:
        return range(min(self.units.shape[1], _MOST_LEFT_OUT))

    def draw(self, block: Block, total_fit_count: int = 0) -> np.ndarray:
        left_out = np.tile(block.replicates, len(block.fits))[:, None]
        is_retained = np.arange(self.units.shape[1]) % _MOST_LEFT_OUT != left_out
        return self._expand_to_rows(1.0 * is_retained, block.parent_indices)


class Copies(NamedTuple):
    """Resamples of clusters written out, (batch, max rows). Each copy is its own cluster."""

    rows: np.ndarray
    cluster: np.ndarray
    present: np.ndarray  # false for the copies of its first row that fill out a shorter one

    @classmethod
    def build(cls, times: np.ndarray, cluster: np.ndarray) -> Self:
        times, codes = np.broadcast_arrays(times.astype(int), cluster)
        by_code = np.zeros((len(times), codes.max() + 1), int)
        np.put_along_axis(by_code, codes, times, axis=1)
        first_code = np.take_along_axis(by_code.cumsum(axis=1) - by_code, codes, axis=1)
        source = np.arange(times.size).repeat(times.ravel())
        copy = np.arange(len(source)) - (times.cumsum() - times.ravel())[source]
        lengths = times.sum(axis=1, keepdims=True)
        present = np.arange(lengths.max()) < lengths
        rows, copy_codes = np.zeros((2, *present.shape), int)
        rows[present], copy_codes[present] = (
            source % times.shape[1],
            first_code.ravel()[source] + copy,
        )
        rows, copy_codes = (np.where(present, x, x[:, :1]) for x in (rows, copy_codes))
        return cls(rows, copy_codes, present)

    def separate_groups(self, codes: np.ndarray) -> np.ndarray:
        """Return the copied rows' group `codes`, renumbered so that no two copies share a group."""
        pairs = self.cluster * (codes.max() + 1) + codes
        return scipy.stats.rankdata(pairs, "dense", axis=1).astype(int) - 1
