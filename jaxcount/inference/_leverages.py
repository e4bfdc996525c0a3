"""Sandwiches from few clusters: Bell and McCaffrey's CR2, and its degrees of freedom.

With U a cluster's rows of the weighted orthonormal design, CR2 multiplies its residuals by
(I - UU')^(-1/2). That equals (I - U'U)^(-1/2) on its score, which is only as large as the design
is wide.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy

from ..engine import Covariance, Fitted
from ..model import CrossedFactors, LargeFactor, compute_slices, select_batch
from ._correction import is_too_liberal
from ._predicted import Predicted
from ._residuals import build_fitted_distribution
from ._sandwich import FULL_LEVERAGE, Dependence, count_clusters, sum_by_cluster

# Past these numbers of clusters, and of cells in their matrices, CR2 is made only on request.
_MOST_CLUSTERS, _MOST_CELLS = 1000, 1 << 25
_CELLS_A_BLOCK = 1 << 21
# The levels' information is a dense matrix.
_MAX_LEVEL_COUNT = 2000
# Of a Gram matrix's largest eigenvalue, a smaller share is rounding.
_EIGENVALUE_RTOL = 1e-12


def are_few(clusters: np.ndarray, columns: np.ndarray | int) -> np.ndarray:
    """A sandwich's variance is about as noisy as a likelihood's from half as many rows."""
    return is_too_liberal(clusters / 2, np.asarray(columns), 1)


def needs_cr2(
    small_sample: bool | None, counts: np.ndarray, cluster: np.ndarray | None, columns: np.ndarray
) -> np.ndarray:
    """(B,) or (1,), for rows that are this many observations and a mean of so many columns."""
    if small_sample is not None:
        return np.full(1, small_sample)
    counts = np.atleast_2d(counts)
    count = effective = counts.sum(axis=1)
    if cluster is not None:
        sizes = sum_by_cluster(counts[..., None], cluster)[..., 0]
        count, effective = np.count_nonzero(sizes, axis=1), count**2 / (sizes**2).sum(axis=1)
    is_affordable = (count <= _MOST_CLUSTERS) & (count * columns**2 <= _MOST_CELLS)
    return are_few(effective, columns) & is_affordable


def approximate_df(dependence: Dependence, counts: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The degrees of freedom of Newey and West's or a two-way sandwich, infinite if it has many."""
    cluster, crossed, lags, small_sample, timeline = dependence
    cluster = cluster if lags is None else timeline
    df = np.minimum(count_clusters(counts, cluster), count_clusters(counts, crossed)) - 1.0
    if lags is not None:
        # Those of a spectrum at 0 under Bartlett's window.
        df = np.minimum(df + 1 - columns, 1.5 * df / (lags + 1))
    return np.where(are_few(df + 1, 2) if small_sample is None else small_sample, df, np.inf)


class Leverages(NamedTuple):
    """How much of one part's information each cluster has, along each of r directions."""

    whitener: np.ndarray  # (B, p, p): the information's inverse square root
    axes: np.ndarray  # (B, clusters, p, r): orthogonal, with axes axes' = U'U
    root: np.ndarray  # (B, p, p): the information's square root

    @classmethod
    def build(
        cls, design: np.ndarray, weights: np.ndarray, counts: np.ndarray, cluster: np.ndarray | None
    ) -> Self:
        """From (B, n) working weights. Without codes, each observation is a cluster."""
        rows = np.sqrt(weights)[..., None] * design
        whitener, root = _compute_roots(rows.mT @ rows)
        rows = rows @ whitener
        if cluster is None:
            axes = (rows / np.sqrt(np.where(counts > 0, counts, 1))[..., None])[..., None]
        elif (ranks := _rank_within_clusters(cluster)).max() + 1 < design.shape[-1]:
            # Clusters with fewer rows than the design has columns have smaller matrices by row.
            blocks = np.zeros((len(rows), cluster.max() + 1, ranks.max() + 1, rows.shape[-1]))
            blocks[np.arange(len(rows))[:, None], cluster, ranks] = rows
            axes = blocks.mT @ np.linalg.eigh(blocks @ blocks.mT).eigenvectors
        else:
            grams = [sum_by_cluster(rows * x[..., None], cluster) for x in np.unstack(rows, axis=2)]
            eigenvalues, axes = np.linalg.eigh(np.stack(grams, axis=2))
            axes = axes * np.sqrt(np.maximum(eigenvalues, 0))[:, :, None]
        return cls(whitener, axes, root)

    @classmethod
    def build_with_levels(
        cls, design: np.ndarray, factor: CrossedFactors, weights: np.ndarray, cluster: np.ndarray
    ) -> Self:
        """For a batch of one fit, with a column for each level after those of `design`."""
        columns = scipy.sparse.hstack([scipy.sparse.csr_array(design[0]), factor.indicators])
        rows = (columns * np.sqrt(weights).reshape(-1, 1)).tocsr()
        whitener, root = _compute_roots((rows.T @ rows).toarray()[None])
        blocks = {}
        for code, indices in pd.Series(codes := cluster.ravel()).groupby(codes).indices.items():
            # A cluster has few of the levels, so its rows reduce to a small triangle.
            block = rows[indices]
            used = np.unique(block.indices)
            reduced = np.linalg.qr(block[:, used].toarray(), "r") @ whitener[0, used]
            blocks[code] = reduced.T @ np.linalg.eigh(reduced @ reduced.T).eigenvectors
        axes = np.zeros((codes.max() + 1, rows.shape[1], max(x.shape[1] for x in blocks.values())))
        for code, block in blocks.items():
            axes[code, :, : block.shape[1]] = block
        return cls(whitener, axes[None], root)

    @property
    def remaining(self) -> np.ndarray:
        """(B, clusters, r): sqrt(1 - leverage), and infinite where that is 0."""
        leverage = np.einsum("bcpr,bcpr->bcr", self.axes, self.axes)
        return np.sqrt(np.where(leverage < FULL_LEVERAGE, 1 - leverage, np.inf))

    def inflate(self, scores: np.ndarray) -> np.ndarray:
        """The clusters' (B, clusters, p) scores, with what the fit took from them put back."""
        along = np.vecmat(scores @ self.whitener, self.axes)
        remaining = self.remaining
        return scores + np.matvec(self.axes, along / (remaining * (1 + remaining))) @ self.root.mT


def _compute_roots(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a square root of each matrix's pseudo-inverse, and one of the matrix."""
    values, vectors = np.linalg.eigh(gram)
    roots = np.sqrt(np.where(values > _EIGENVALUE_RTOL * values[:, -1:], values, 0))[:, None]
    return vectors / np.where(roots > 0, roots, np.inf), vectors * roots


def includes_levels(factor: LargeFactor | None, cluster: np.ndarray | None) -> bool:
    """Whether the mean's `Leverages` have a column for each level. The batch must be of one fit.

    Otherwise the levels' leverage is left out, which is exact if they are nested in clusters.
    """
    is_crossed = isinstance(factor, CrossedFactors) and factor.size <= _MAX_LEVEL_COUNT
    return is_crossed and cluster is not None


def _rank_within_clusters(cluster: np.ndarray) -> np.ndarray:
    """Return, along the last axis, how many earlier rows have each row's code."""
    order = np.argsort(cluster, axis=-1, stable=True)
    positions = np.arange(cluster.shape[-1])
    is_first = np.diff(np.take_along_axis(cluster, order, axis=-1), prepend=-1) != 0
    ranks = positions - np.maximum.accumulate(positions * is_first, axis=-1)
    return np.take_along_axis(ranks, np.argsort(order, axis=-1), axis=-1)


def compute_leverages(
    distribution: Predicted,
    designs: Sequence[np.ndarray],
    weights: np.ndarray,
    counts: np.ndarray,
    cluster: np.ndarray | None,
    factor: LargeFactor | None,
) -> list[tuple[slice, Leverages]]:
    """For each part that has coefficients. The mean's rows have the working weights of a GLM."""
    variance, slope = distribution.moments()[1], distribution.compute_mean_and_slopes()[1][0]
    working = np.atleast_2d(np.nan_to_num(np.where(variance > 1e-40, slope**2 / variance, 0)))
    part_weights = [weights * working] + [weights * np.ones(working.shape)] * (len(designs) - 1)
    slices, parts = compute_slices([x.shape[-1] for x in designs]), []
    for i, (design, row_weights) in enumerate(zip(designs, part_weights)):
        if not design.shape[-1]:
            continue
        if i == 0 and factor:
            design = factor.within(design, row_weights)
        if i == 0 and includes_levels(factor, cluster):
            assert isinstance(factor, CrossedFactors) and cluster is not None
            part = Leverages.build_with_levels(design, factor, row_weights, cluster)
        else:
            part = Leverages.build(design, row_weights, counts, cluster)
        parts.append((slices[i], part))
    return parts


class Satterthwaite(NamedTuple):
    """The degrees of freedom of CR2 if rows were as the model says, for each fit that has it.

    Joint tests are Pustejovsky and Tipton's (2018) approximate Hotelling test, HTZ.
    """

    fitted: Fitted
    covariance: Covariance
    counts: np.ndarray
    cluster: np.ndarray | None
    applies: np.ndarray

    def compute_df(self, gradients: np.ndarray) -> np.ndarray:
        return self._compute_wishart_df(self.covariance.to_working(gradients)[..., None, :])

    def joint(self, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        tested = np.count_nonzero(gradients.any(axis=-1), axis=-1)
        total = self._compute_wishart_df(self.covariance.to_working(gradients)[..., None, :, :])[
            ..., 0
        ]
        df = np.where(total > tested - 1, total - tested + 1, np.nan)
        return 1 - (tested - 1) / total, df

    @np.errstate(all="ignore")
    def _compute_wishart_df(self, functions: np.ndarray) -> np.ndarray:
        """(..., m), for (..., m, q, k) sets of functions."""
        *batch, sets, tested, column_count = functions.shape
        functions = np.nan_to_num(
            functions.reshape(-1, sets, tested, column_count), posinf=0, neginf=0
        )
        units = self.counts.shape[-1] if self.cluster is None else self.cluster.max() + 1
        element_count = tested * column_count * (units + tested * column_count)
        step = max(
            _CELLS_A_BLOCK // (element_count * sets + self.counts.shape[-1] * column_count**2), 1
        )
        step = 1 if includes_levels(self.fitted.regression.factor, self.cluster) else step
        df, within = np.empty(functions.shape[:2]), max(_CELLS_A_BLOCK // element_count, 1)
        for first in range(0, len(functions), step):
            evaluate_sets = self._map_batch(batch_indices := slice(first, first + step))
            for start in range(0, sets, within):
                block = batch_indices, slice(start, start + within)
                df[block] = evaluate_sets(functions[block])
        return np.where(self.applies[:, None], df, np.inf).reshape(*batch, sets)

    def _map_batch(self, batch_indices: slice) -> Callable[[np.ndarray], np.ndarray]:
        fitted = (
            self.fitted.select_fits(batch_indices)
            if self.fitted.estimates.status.ndim
            else self.fitted
        )
        rows, basis = fitted.regression, fitted.estimates.basis
        designs = [
            x @ basis[..., columns, columns] for x, columns in zip(rows.matrices, rows.slices)
        ]
        counts, cluster = select_batch((self.counts, self.cluster), batch_indices)
        distribution = build_fitted_distribution(fitted)
        parts = compute_leverages(distribution, designs, rows.weights, counts, cluster, rows.factor)
        copies = np.atleast_2d(counts if cluster is None else 1.0)
        working = select_batch(self.covariance.working, batch_indices, 2)
        variances = np.diagonal(working, axis1=-2, axis2=-1)
        # Only the parts' relative sizes matter, which their working weights do not give.
        whiteners = []
        for columns, part in parts:
            whitener = part.whitener[:, : columns.stop - columns.start]
            size = np.abs(variances[..., columns]).sum(-1) / (whitener**2).sum((1, 2))
            whiteners.append((columns, np.sqrt(size)[:, None, None] * whitener))

        def evaluate_sets(functions: np.ndarray) -> np.ndarray:
            whitened = [functions[..., columns] @ x[:, None] for columns, x in whiteners]
            return _match_wishart(whitened, [part for _, part in parts], copies)

        return evaluate_sets


def _match_wishart(
    functions: list[np.ndarray], parts: list[Leverages], copies: np.ndarray
) -> np.ndarray:
    """The df of the Wishart with the same total variance as the functions' estimated covariance.

    Each part has (B, m, q, p) functions. Clusters g and h have the q by q covariance
    own_g [g = h] - shared_g shared_h', and the sums over such pairs are made without forming them.
    """
    joined = np.nan_to_num(np.concatenate(functions, axis=-1))
    lengths = np.linalg.norm(joined, axis=-1, keepdims=True)
    count = np.count_nonzero(lengths[..., 0], axis=-1)
    orthonormal = joined / np.where(lengths > 0, lengths, 1)
    if (tested := joined.shape[-2]) > 1:
        is_present = np.arange(tested)[:, None] < count[..., None, None]
        orthonormal = np.linalg.svd(orthonormal, full_matrices=False).Vh * is_present
    loadings, shared = list[np.ndarray](), list[np.ndarray]()
    for part, columns in zip(parts, compute_slices([array.shape[-1] for array in functions])):
        # All the functions are the rows of one matrix, so each cluster takes one matrix product.
        rows = orthonormal[..., columns].reshape(len(joined), 1, -1, columns.stop - columns.start)
        along = rows @ part.axes / part.remaining[:, :, None]
        for values, results in ((along, loadings), (along @ part.axes.mT, shared)):
            results.append(
                values.reshape(*values.shape[:2], -1, tested, values.shape[-1]).swapaxes(1, 2)
            )
    diagonal_blocks, across = (
        sum(array @ array.mT for array in loadings),
        np.concatenate(shared, axis=-1),
    )
    inner, (*batch, units, tested, column_count) = across @ across.mT, across.shape

    def compute_spread(covariance: np.ndarray) -> np.ndarray:
        return (covariance**2).sum((-2, -1)) + np.trace(covariance, axis1=-2, axis2=-1) ** 2

    flat = across.reshape(*batch, units, tested * column_count)
    total = (
        copies[:, None] * (compute_spread(diagonal_blocks - inner) - compute_spread(inner))
    ).sum(axis=-1)
    # One function at a time, since the products of all of them take (q p)^2 memory.
    for function in np.unstack(copies[:, None, :, None, None] * across, axis=-2):
        pairs = (function.mT @ flat).reshape(*batch, column_count, tested, column_count)
        total += (pairs * (pairs + pairs.swapaxes(-3, -1))).sum((-3, -2, -1))
    return count * (count + 1) / total
