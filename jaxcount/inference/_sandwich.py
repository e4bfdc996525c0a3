"""The variance of the score from its observed terms, and where too few of them tell it."""

from typing import NamedTuple

import numpy as np
import scipy

from ..model import CrossedFactors, LargeFactor

# A sandwich's variance is trusted if what it cannot see would add at most this share to it.
UNSEEN_SHARE = 0.01
# This far below the model's variance, a sandwich's is the rounding of scores that cancel.
_CANCELLED = 1e-10
# A leverage this close to 1 is 1.
FULL_LEVERAGE = 1 - 1e-8


def sum_by_cluster(values: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    """(B, n, c) values summed to (B, clusters, c). Without codes each row is a cluster."""
    if cluster is None:
        return values
    count, groups = max(len(values), len(np.atleast_2d(cluster))), cluster.max() + 1
    cells = (np.arange(count)[:, None] * groups + cluster).ravel()
    membership = scipy.sparse.csc_array(
        (np.ones(len(cells)), cells, np.arange(len(cells) + 1)), (count * groups, len(cells))
    )
    flat = np.broadcast_to(values, (count, *values.shape[1:])).reshape(len(cells), values.shape[2])
    return (membership @ flat).reshape(count, groups, values.shape[2])


class Dependence(NamedTuple):
    """Which rows a sandwich lets depend on each other, and whether it allows for few of them."""

    cluster: np.ndarray | None = None
    #: The codes of a second way of clustering.
    crossed: np.ndarray | None = None
    #: Newey and West's: how far apart on the `timeline` they may be.
    lags: int | None = None
    small_sample: bool | None = False
    timeline: np.ndarray | None = None

    @property
    def is_one_way(self) -> bool:
        return self.crossed is None and self.lags is None


def build_timeline(
    is_present: np.ndarray,
    lags: int,
    time: np.ndarray | None = None,
    group: np.ndarray | None = None,
) -> np.ndarray:
    """Return each row's position on one axis, where the series lie more than `lags` apart.

    Without `time`, the rows that are present follow each other within each group.
    """
    codes = np.zeros(1, int) if group is None else group
    is_present, codes, steps = np.broadcast_arrays(is_present, codes, 0 if time is None else time)
    order = np.lexsort([steps, codes])
    is_present, codes, steps = (
        np.take_along_axis(x, order, -1) for x in (is_present, codes, steps)
    )
    gaps = is_present if time is None else np.diff(steps, prepend=steps[..., :1])
    starts_series = np.diff(codes, prepend=codes[..., :1]) != 0
    positions = np.where(starts_series, lags + 1, np.minimum(gaps, lags + 1)).cumsum(axis=-1)
    return np.take_along_axis(positions, np.argsort(order), -1)


def sum_cluster_scores(
    scores: np.ndarray, weights: np.ndarray, counts: np.ndarray, cluster: np.ndarray | None
) -> np.ndarray:
    """From (B, n, k) scores of rows that have these weights and are this many observations."""
    if cluster is None:
        divisors = np.where(counts > 0, counts, 1)
        weights = weights / np.sqrt(divisors)
    return sum_by_cluster(np.where(weights[..., None] > 0, weights[..., None] * scores, 0), cluster)


def sum_level_scores(factor: CrossedFactors, scores: np.ndarray, cluster: np.ndarray) -> np.ndarray:
    """Return the (1, clusters, levels) sums of one fit's weighted `scores`."""
    by_cluster = scipy.sparse.csr_array((scores.ravel(), (cluster.ravel(), np.arange(scores.size))))
    return (by_cluster @ factor.indicators).toarray()[None]


def count_clusters(weights: np.ndarray, cluster: np.ndarray | None) -> np.ndarray:
    present = np.atleast_2d(weights)[..., None] > 0
    return np.count_nonzero(sum_by_cluster(present, cluster)[..., 0], axis=1)


def compute_score_variance(
    scores: np.ndarray, weights: np.ndarray, counts: np.ndarray, dependence: Dependence
) -> np.ndarray:
    """Return HC0, with G / (G - 1) for G clusters."""

    def sum_one_way(cluster: np.ndarray | None) -> np.ndarray:
        totals = sum_cluster_scores(scores, weights, counts, cluster)
        count = count_clusters(weights, cluster)[:, None, None]
        return totals.mT @ totals * (1 if cluster is None else count / (count - 1))

    cluster, crossed, lags, _, timeline = dependence
    if lags is not None:
        totals = sum_cluster_scores(scores, weights, counts, timeline)
        max_lag = totals.shape[1] - 1
        apart = np.abs(np.arange(-min(lags, max_lag), min(lags, max_lag) + 1))
        kernel = 1 - apart / (lags + 1)
        return totals.mT @ scipy.ndimage.convolve1d(totals, kernel, axis=1, mode="constant")
    if cluster is None or crossed is None:
        return sum_one_way(cluster)
    cells = np.unique(cluster * (crossed.max() + 1) + crossed, return_inverse=True)[1]
    return sum_one_way(cluster) + sum_one_way(crossed) - sum_one_way(cells)


def correct_for_levels(
    factor: LargeFactor, counts: np.ndarray, dependence: Dependence
) -> np.ndarray:
    """(B, 1, 1): n / (n - levels), for what a large factor's effects take from the residuals.

    They take nothing from the total of a cluster that has all the rows of a level.
    """
    sizes = factor.transpose(counts)
    spends = (sizes > 1) & factor.find_estimated(counts)
    for cluster in (dimension for dimension in dependence[:2] if dimension is not None):
        spends &= ~factor.lies_within(cluster, counts)
    total = np.vecdot(sizes, sizes > 1) / factor.factor_count
    return (total / (total - spends.sum(axis=-1)))[:, None, None]


def compute_covariance_floor(
    designs: list[np.ndarray],
    weights: np.ndarray,
    cluster: np.ndarray | None,
    information: np.ndarray,
    covariance: np.ndarray,
) -> np.ndarray:
    """The covariance below which a sandwich is not to be believed, from the model's own.

    Where one cluster alone informs a direction, the fit makes its score 0, so that the sandwich
    sees no variance there. `designs` are the parts' orthonormal (batch, n, p) designs.
    """
    floor, end = _CANCELLED * covariance, 0
    for design in designs:
        columns = slice(end, end := end + design.shape[2])
        if (alone := _project_on_single_clusters(design, weights, cluster)).any():
            block = information[:, columns, columns]
            size = np.abs(np.trace(block, axis1=1, axis2=2))[:, None, None] + 1e-100
            # Directions at a limit have no information, and would make this singular.
            filler = size * (np.eye(design.shape[2]) - FULL_LEVERAGE * alone)
            floor[:, columns, columns] += alone @ np.linalg.solve(
                alone @ block @ alone + filler, alone
            )
    return floor / UNSEEN_SHARE


def _project_on_single_clusters(
    design: np.ndarray, weights: np.ndarray, cluster: np.ndarray | None
) -> np.ndarray:
    """The projector on the directions that move the rows of one cluster and no others."""
    design = design * np.sqrt(weights / weights.sum(axis=1, keepdims=True))[..., None]
    leverage = sum_by_cluster((design**2).sum(axis=2, keepdims=True), cluster)[..., 0]
    design = np.broadcast_to(design, (len(leverage), *design.shape[1:]))
    codes = np.broadcast_to(
        np.arange(design.shape[1]) if cluster is None else cluster, design.shape[:2]
    )
    projector = np.zeros((len(leverage), design.shape[2], design.shape[2]))
    for batch_index, group in np.argwhere(leverage > FULL_LEVERAGE):
        _, roots, axes = np.linalg.svd(
            design[batch_index, codes[batch_index] == group], full_matrices=False
        )
        alone = axes[roots**2 > FULL_LEVERAGE]
        projector[batch_index] += alone.T @ alone
    return projector
