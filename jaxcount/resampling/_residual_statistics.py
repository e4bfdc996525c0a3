"""Statistics of the residuals' structure: along covariates, along time, and within groups.

Each is divided by the residuals' own spread, so that overdispersion alone does not fail it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter

import numpy as np
import pandas as pd
import scipy

from ..fitting import Results
from ..model import FAR, select_batch
from ._observations import (
    Check,
    Evaluate,
    Observations,
    list_covariates,
    read_covariates,
    skip_preparation,
)
from ._outcomes import Tail
from ._sample import Sample

LINEAR_PREDICTOR = "linear predictor"
_MIN_BIN_COUNT, _MAX_BIN_COUNT, _ROWS_PER_BIN = 3, 16, 5
# In standard deviations. They are irregular so that no balanced design has rows on a bin's edge.
_PREDICTOR_RANGE = -1.9871, 2.0113
# The score equations make some sums 0, up to the solver's tolerance.
_ZERO_ATOL = 1e-4
_MIN_GROUP_COUNT = 3


def snap_to_zero(values: np.ndarray) -> np.ndarray:
    """Set to 0 the standardised `values` that differ from it by the solver's tolerance only."""
    return np.where(np.abs(values) < _ZERO_ATOL, 0, values)


def _sum_by_code(values: np.ndarray, codes: np.ndarray, code_count: int) -> np.ndarray:
    """Sum (batch, rows) `values` by (batch or 1, rows) `codes`, to (batch, `code_count`)."""
    flat_codes = codes + code_count * np.arange(len(values))[:, None]
    sums = np.bincount(flat_codes.ravel(), values.ravel(), code_count * len(values))
    return sums.reshape(-1, code_count)


def _normalize(values: np.ndarray) -> np.ndarray:
    """Centre each row of `values` and scale it to length 1, or to 0 if it is constant."""
    centred = values - values.mean(axis=1, keepdims=True)
    norm = np.sqrt(np.vecdot(centred, centred))
    is_constant = norm <= 1e-6 * np.sqrt(np.vecdot(values, values)) + 1e-12
    return centred * (1 / np.where(is_constant, np.inf, norm))[:, None]


def build_cumulative_check(fit: Results, scores_name: str) -> Check:
    """Sum the `Sample` attribute `scores_name` cumulatively along each variable.

    The variables are the linear predictor and the covariates (Lin, Wei and Ying, 2002).
    """
    row_count = int(fit.weighting.counts.sum(axis=-1).max())
    bin_count = min(max(row_count // _ROWS_PER_BIN, _MIN_BIN_COUNT), _MAX_BIN_COUNT)
    names, fractions = list_covariates(fit), np.arange(1, bin_count) / bin_count
    start, stop = _PREDICTOR_RANGE
    labels = [(LINEAR_PREDICTOR, z) for z in (start + fractions * (stop - start)).round(2).tolist()]
    labels += [(name, fraction) for name in names for fraction in fractions]
    prepare = partial(_prepare_cumulative_sums, attrgetter(scores_name), names, bin_count)
    components = pd.MultiIndex.from_tuples(labels, names=["variable", "position"])
    return Check(prepare, Tail("two-sided"), components)


def _prepare_cumulative_sums(
    get_scores: Callable[[Sample], np.ndarray],
    names: Sequence[str],
    bin_count: int,
    observations: Observations,
) -> Evaluate:
    covariates = read_covariates(observations.fit)
    bins = [_bin_by_rank(observations.expand(covariates[name]), bin_count) for name in names]
    return partial(_compute_cumulative_sums, get_scores, bins, bin_count)


def _bin_by_rank(values: np.ndarray, bin_count: int) -> np.ndarray:
    """Return bins of about equal size. Ties are in the bin of their middle rank."""
    fractions = (scipy.stats.rankdata(values, axis=1) - 0.5) / values.shape[1]
    return (fractions * bin_count).astype(int)


def _bin_predictor(predictor: np.ndarray, bin_count: int) -> np.ndarray:
    """Return bins of equal width in each response's own standardised `predictor`."""
    # A row at an infinite predictor has no residual, and must not stretch the scale.
    if not (is_finite := np.abs(predictor) < FAR / 2).all():
        total = predictor.sum(axis=1, keepdims=True, where=is_finite)
        centre = total / is_finite.sum(axis=1, keepdims=True).clip(1)
        predictor = np.where(is_finite, predictor, centre)
    start, stop = _PREDICTOR_RANGE
    z = _normalize(predictor) * np.sqrt(predictor.shape[1])
    return ((z - start) * (bin_count / (stop - start))).clip(0, bin_count - 1).astype(int)


def _compute_cumulative_sums(
    get_scores: Callable[[Sample], np.ndarray],
    covariate_bins: Sequence[np.ndarray],
    bin_count: int,
    sample: Sample,
) -> np.ndarray:
    scores = _normalize(get_scores(sample))
    bins = [_bin_predictor(np.broadcast_to(sample.fixed_predictor, scores.shape), bin_count)]
    bins += map(sample.select_parents, covariate_bins)
    sums = [_sum_by_code(scores, codes, bin_count).cumsum(axis=1)[:, :-1] for codes in bins]
    return snap_to_zero(np.hstack(sums))


def build_autocorrelation_check(times: np.ndarray, groups: np.ndarray, max_lag: int) -> Check:
    """Correlate the Pearson residuals up to `max_lag` of the `times` apart, within `groups`.

    Rows that share a time and a group are pooled.
    """
    points, codes = np.unique(np.column_stack([groups, times]), axis=0, return_inverse=True)
    lags = range(1, min(max_lag + 1, int(np.bincount(points[:, 0]).max())))
    if not lags:
        raise ValueError(
            "time= has one value in each group, so there is no autocorrelation to check. Give a "
            "time= that varies within group=, or leave one of them out."
        )
    pair_weights = {lag: 1.0 * (points[lag:, 0] == points[:-lag, 0]) for lag in lags}
    prepare = partial(_prepare_autocorrelation, codes, len(points), pair_weights)
    return Check(prepare, Tail("two-sided"))


def _prepare_autocorrelation(
    codes: np.ndarray,
    point_count: int,
    pair_weights: dict[int, np.ndarray],
    observations: Observations,
) -> Evaluate:
    codes = observations.expand(codes)
    sizes = _sum_by_code(np.ones(codes.shape), codes, point_count)
    return partial(_compute_autocorrelation, codes, sizes.clip(1) ** -0.5, pair_weights)


def _compute_autocorrelation(
    codes: np.ndarray, scales: np.ndarray, pair_weights: dict[int, np.ndarray], sample: Sample
) -> np.ndarray:
    sums = _sum_by_code(sample.pearson_residuals, sample.select_parents(codes), scales.shape[1])
    series = sums * sample.select_parents(scales)
    lagged = [(series[:, k:] * series[:, :-k]) @ weights for k, weights in pair_weights.items()]
    return np.column_stack(lagged) / (np.vecdot(series, series)[:, None] + _ZERO_ATOL**2)


def build_grouping_check(groups: np.ndarray) -> Check:
    """Compare the variance of the residuals' sums in `groups` with that of independent rows.

    This is the score test of a random intercept, which needs no fit of that model.
    """
    if not 1 < groups.max() + 1 < len(groups):
        raise ValueError(
            f"group= has {groups.max() + 1:,} levels in {len(groups):,} rows. A grouping needs at "
            "least two levels, and several rows in one of them."
        )
    return Check(partial(_prepare_variance_ratio, groups), Tail("greater"))


def _prepare_variance_ratio(groups: np.ndarray, observations: Observations) -> Evaluate:
    return partial(_compute_variance_ratio, observations.expand(groups), groups.max() + 1)


def _compute_variance_ratio(groups: np.ndarray, group_count: int, sample: Sample) -> np.ndarray:
    sums = _sum_by_code(_normalize(sample.mean_scores), sample.select_parents(groups), group_count)
    return snap_to_zero(np.vecdot(sums, sums))


def build_normality_check(fit: Results) -> Check | None:
    """Test the normality of each term's random effects, if any term has enough groups.

    At the modes, an effect is its variance times the sum of its rows' scores. That sum is used,
    since it stays informative where the variance is estimated as 0.
    """
    assert fit.data.random
    terms = {
        (grouping_index, column): f"{term} | {groups.name}"
        for grouping_index, groups in enumerate(fit.data.random.groupings)
        for column, term in enumerate(groups.terms)
        if len(groups.labels) >= _MIN_GROUP_COUNT
    }
    if not terms:
        return None
    prepare = partial(skip_preparation, partial(_measure_effects, list(terms)))
    return Check(prepare, Tail("greater"), pd.Index(list(terms.values()), name="variable"))


def _measure_effects(terms: list[tuple[int, int]], sample: Sample) -> np.ndarray:
    statistics = []
    for grouping_index, column in terms:
        term = select_batch(sample.regression.groupings[grouping_index], sample.parent_indices)
        scores = sample.scores[term.part] * term.columns[..., column]
        # The units of the response and of the column must not decide which sums count as constant.
        scores = scores / (np.sqrt(np.vecdot(scores, scores))[:, None] + 1e-300)
        sums = _sum_by_code(scores, np.asarray(term.codes), term.group_count)
        statistics.append(_compute_anderson_darling(sums))
    return np.column_stack(statistics)


def _compute_anderson_darling(values: np.ndarray) -> np.ndarray:
    count = values.shape[1]
    z = np.sort(_normalize(values), axis=1) * np.sqrt(count - 1)
    log_tails = scipy.special.log_ndtr(z) + scipy.special.log_ndtr(-z[:, ::-1])
    return -count - log_tails @ np.arange(1, 2 * count, 2) / count
