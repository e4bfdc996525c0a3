"""Pearson's statistic on the observed and expected number of responses in each cell."""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array, lax

from ..design import check_size
from ..engine import Statistic
from ..families import RowDistribution
from ..inference import Predicted
from ..runtime import round_up_batch_size, round_up_size
from ._observations import Evaluate, Observations
from ._sample import Sample
from ._statistics import MAX_WALK_LENGTH, fold_probabilities

_MAX_GROUP_COUNT = 200
_MIN_CELL_SIZE, _MIN_LAST_CELL_SIZE, _MAX_QUANTILE_COUNT = 5, 3, 20
# The floor stands for an expected number that rounding cannot tell from zero.
_MIN_EXPECTED = 1e-12
# An approximate cdf is used if, at the fit, its error alone would give a statistic below this.
_MAX_APPROXIMATION_ERROR = 0.25


class Expectation(IntEnum):
    """How the expected numbers are found."""

    by_walking = 0
    by_cdf = 1
    by_approximation = 2


class Frequencies(Statistic):
    membership: np.ndarray  # (rows, groups), all 0 for padding
    #: (batch, groups, cells), with no first axis if shared: each cell's largest value.
    edges: np.ndarray
    expectation: Expectation = eqx.field(static=True)

    def map_batch_arrays(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        return self if self.edges.ndim == 2 else replace(self, edges=change(self.edges))

    def __call__(self, y: Array, distribution: RowDistribution, weights: Array) -> Array:
        edges, sizes = jnp.array(self.edges, ndmin=3), self.membership.sum(axis=0)

        def by_group(values: Array) -> Array:
            return jnp.broadcast_to(values, y.shape) @ self.membership

        if self.expectation is Expectation.by_approximation:
            distribution = _approximate_distribution(distribution)
        elif self.expectation is Expectation.by_walking:

            def add(k: Array, prob: Array, table: Array) -> Array:
                return table.at[k + 1].set(table[k] + by_group(prob))

            empty_table = jnp.zeros((MAX_WALK_LENGTH + 1, len(y), len(sizes)))
            below = fold_probabilities(distribution, edges.max(), add, empty_table)

        def misfit(observed: Array, expected: Array) -> Array:
            return (observed - expected) ** 2 / jnp.maximum(expected, _MIN_EXPECTED)

        def add_cell(cell: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            statistic, observed_before, expected_before = state
            edge = edges[..., cell]
            row_edges = edge if len(sizes) == 1 else edge @ self.membership.T
            observed = by_group((y <= row_edges).astype(float))
            if self.expectation is Expectation.by_walking:
                expected = jnp.take_along_axis(below, edge[None].astype(int) + 1, axis=0)[0]
            else:
                expected = by_group(distribution.cdf(row_edges))
            statistic += misfit(observed - observed_before, expected - expected_before)
            return statistic, observed, expected

        used = 1 + (edges < edges[..., -1:]).sum(axis=-1).max()
        zeros = jnp.zeros((len(y), len(sizes)))
        statistic, observed, expected = lax.fori_loop(0, used, add_cell, (zeros,) * 3)
        return (statistic + misfit(sizes - observed, sizes - expected)).sum(axis=1)


def prepare_frequencies(
    levels: np.ndarray | None, top: int | None, observations: Observations
) -> Evaluate:
    """Count within each of `levels`, in a cell for each count below `top` or in default cells."""
    row_indices, sample = observations.row_indices[0], observations.sample
    groups = np.zeros(len(row_indices), int)
    if levels is not None:
        groups = pd.factorize(levels[row_indices])[0]
    if (group_count := groups.max() + 1) > _MAX_GROUP_COUNT:
        raise ValueError(
            f"by= has {group_count:,} levels, and the limit is {_MAX_GROUP_COUNT}. Pool them first."
        )
    check_size("the rows by the levels of by=", len(groups) * group_count)
    membership = np.zeros((round_up_size(len(groups)), group_count))
    membership[np.arange(len(groups)), groups] = 1
    if top is None:
        expectations = _choose_expectations(sample, groups)
        return partial(_measure_default_cells, membership, groups, expectations)
    edges = np.minimum(np.arange(round_up_batch_size(max(top, 32))), top - 1.0)
    expectation = Expectation.by_walking if top <= MAX_WALK_LENGTH else Expectation.by_cdf
    statistic = Frequencies(membership, np.tile(edges, (group_count, 1)), expectation)
    return partial(Sample.measure, statistic=statistic)


def _measure_default_cells(
    membership: np.ndarray, groups: np.ndarray, expectations: np.ndarray, sample: Sample
) -> np.ndarray:
    edges = _choose_edges(sample, groups)
    choices = np.where(
        _can_walk(sample, edges), Expectation.by_walking, sample.select_parents(expectations)
    )
    variants = [Frequencies(membership, edges, expectation) for expectation in Expectation]
    return sample.measure_variants(variants, choices)


def _can_walk(sample: Sample, edges: np.ndarray) -> np.ndarray:
    return sample.regression.model.family.discrete & (edges.max(axis=(1, 2)) < MAX_WALK_LENGTH)


def _choose_edges(sample: Sample, groups: np.ndarray) -> np.ndarray:
    """Return (batch, groups, cells) edges from each response's own quantiles.

    Cells that came from the original fit would suit the observed response better than they suit
    its replicates. The last edge is repeated.
    """
    row_sets = (np.flatnonzero(groups == group) for group in range(groups.max() + 1))
    return np.stack([_choose_group_edges(sample, row_indices) for row_indices in row_sets], axis=1)


def _choose_group_edges(sample: Sample, row_indices: np.ndarray) -> np.ndarray:
    """Return the edges of cells of about equal size, and of one for each tail."""
    row_count = len(row_indices)
    cell_count = np.clip(row_count // _MIN_CELL_SIZE, 2, _MAX_QUANTILE_COUNT)
    fractions = np.arange(1, cell_count) / cell_count
    if (tail := max(_MIN_CELL_SIZE / row_count, 0.002)) < 0.5 / cell_count:
        fractions = np.array([tail, *fractions, 1 - tail])
    ranks = np.ceil(fractions * row_count - 1e-9).astype(int) - 1
    last_cell_rank = max(row_count - _MIN_LAST_CELL_SIZE, 0)
    quantiles = sample.select_order_statistics(row_indices, np.append(ranks, last_cell_rank))
    edges = quantiles[:, :-1]
    # Ties can leave a quantile with almost nothing above it.
    is_kept = edges < quantiles[:, -1:]
    last = np.where(is_kept, edges, edges[:, :1]).max(axis=1, keepdims=True)
    if sample.regression.model.family.discrete:
        # A count that spans two quantiles gets a cell of its own, which shows a gap below it.
        edges = np.maximum(edges - (np.diff(edges, append=np.inf) == 0), 0)
    is_kept &= np.diff(edges, prepend=-np.inf) > 0
    edges = np.sort(np.where(is_kept, edges, last), axis=1)
    return np.pad(edges, ((0, 0), (0, _MAX_QUANTILE_COUNT + 1 - len(ranks))), "edge")


def _approximate_distribution(distribution: RowDistribution) -> RowDistribution:
    return distribution._replace(
        family=distribution.family.build_approximation() or distribution.family
    )


def _compute_both_cdfs(distribution: RowDistribution, y: Array) -> tuple[Array, Array]:
    return distribution.cdf(y), _approximate_distribution(distribution).cdf(y)


def _choose_expectations(sample: Sample, groups: np.ndarray) -> np.ndarray:
    """Return each fit's `Expectation` for the cells that are too wide to walk along."""
    edges = _choose_edges(sample, groups)
    if _can_walk(sample, edges).all() or not sample.regression.model.family.build_approximation():
        return np.array([Expectation.by_cdf])
    rows = Predicted(sample.rows.model, sample.rows.predictors, sample.rows.trials)
    membership = np.eye(edges.shape[1])[groups]
    distinct = edges[..., : 1 + (edges < edges[..., -1:]).sum(axis=-1).max()]
    below = [
        np.array(rows.apply(_compute_both_cdfs, edge[groups].T)) @ membership for edge in distinct.T
    ]
    sizes = np.broadcast_to(membership.sum(axis=0), below[0].shape)
    exact, approximate = np.diff(np.stack([*below, sizes], axis=-1), prepend=0)
    errors = (exact - approximate) ** 2 / np.maximum(np.minimum(exact, approximate), _MIN_EXPECTED)
    is_close = (errors.sum(axis=(1, 2)) < _MAX_APPROXIMATION_ERROR) & ~_can_walk(sample, edges)
    return np.where(is_close, Expectation.by_approximation, Expectation.by_cdf)
