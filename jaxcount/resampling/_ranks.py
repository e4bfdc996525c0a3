"""P-values and envelopes from the ranks of statistics among their replicates.

The last axis of an array holds the observed value and then each replicate's. Every function is
symmetric in them, so a test is exact if they are exchangeable. NaN is a failed replicate, which
counts as extreme.

A score is larger for a more extreme value. It is minus the number of values at least as extreme,
plus a fraction in (-0.5, 0.5) that increases with the standardised value. Without that fraction,
the most extreme values of K statistics would tie, and no joint p-value could be below K / draws.
"""

import numpy as np

ALTERNATIVES = ("two-sided", "greater", "less")
_TIE_RTOL = 1e-7
_CALIBRATION_LEVELS = np.array([0.001, 0.01, 0.04, 0.15, 0.5, 0.85, 0.96, 0.99, 0.999])
# A quantile with fewer replicates beyond it adds more noise than it removes bias.
_MIN_TAIL_COUNT = 8


def select_tail(lower: np.ndarray, upper: np.ndarray, alternative: str) -> np.ndarray:
    """Return the p-value for `alternative`, from the probabilities of both tails."""
    two_sided = np.minimum(2 * np.minimum(lower, upper), 1)
    return {"less": lower, "greater": upper}.get(alternative, two_sided)


def compute_tolerance(values: np.ndarray, unit: float) -> np.ndarray:
    """Return the difference within which values tie. Below `unit` it is absolute."""
    return np.where(np.isfinite(values), _TIE_RTOL * np.maximum(np.abs(values), unit), 0)


def mark_extreme(
    observed: np.ndarray, replicates: np.ndarray, alternative: str, unit: float
) -> np.ndarray:
    """Return whether each replicate is at least as extreme, with a first axis for the tails."""
    observed = observed[..., None]
    tolerance = compute_tolerance(observed, unit)
    upper, lower = ~(replicates < observed - tolerance), ~(replicates > observed + tolerance)
    return np.array({"greater": [upper], "less": [lower]}.get(alternative, [upper, lower]))


@np.errstate(invalid="ignore", over="ignore")
def standardize(values: np.ndarray) -> np.ndarray:
    """Subtract the mean and divide by the standard deviation of the finite values."""
    is_finite = np.isfinite(values)
    count = np.maximum(is_finite.sum(axis=-1, keepdims=True), 1)
    centred = values - values.sum(axis=-1, keepdims=True, where=is_finite) / count
    sd = np.sqrt((centred**2).sum(axis=-1, keepdims=True, where=is_finite) / count)
    return centred / np.where(sd > 0, sd, np.inf)


@np.errstate(invalid="ignore")
def compute_scores(values: np.ndarray, alternative: str, unit: float) -> np.ndarray:
    """Score each value among the others on the last axis."""
    values = -values if alternative == "less" else values
    order, count = np.argsort(values, axis=-1), values.shape[-1]
    ordered, positions = np.take_along_axis(values, order, -1), np.arange(count)
    is_tied = ordered[..., 1:] <= ordered[..., :-1] + compute_tolerance(ordered[..., :-1], unit)
    starts_run = np.insert(~is_tied, 0, True, axis=-1)
    first = np.maximum.accumulate(positions * starts_run, axis=-1)
    tail_counts, z = count - first, standardize(np.take_along_axis(ordered, first, -1))
    if alternative == "two-sided":
        stops = np.where(np.roll(starts_run, -1, axis=-1), positions + 1, count)
        lower_counts = np.minimum.accumulate(stops[..., ::-1], axis=-1)[..., ::-1]
        lower_counts = lower_counts + np.isnan(values).sum(axis=-1, keepdims=True)
        tail_counts, z = np.minimum(tail_counts, lower_counts), np.abs(z)
    z = np.nan_to_num(z).clip(-1e6, 1e6)
    scores = np.empty(values.shape)
    np.put_along_axis(scores, order, z / (2 + 2 * np.abs(z)) - tail_counts, -1)
    return np.where(np.isnan(values), np.inf, scores)


@np.errstate(invalid="ignore")
def rank_scores(scores: np.ndarray) -> np.ndarray:
    """Replace each score's count by its rank, so that a maximum of scores is again a score."""
    order, count = np.argsort(scores, axis=-1), scores.shape[-1]
    starts_run = np.diff(np.take_along_axis(scores, order, -1), axis=-1, prepend=-np.inf) > 0
    first = np.maximum.accumulate(np.arange(count) * starts_run, axis=-1)
    ranks = np.empty(scores.shape)
    np.put_along_axis(ranks, order, count - first, -1)
    return np.where(np.isfinite(scores), scores - np.rint(scores) - ranks, scores)


def compute_exceedance(observed: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the fraction of `scores` that reach `observed`."""
    return (scores >= observed[..., None]).mean(axis=-1)


def compute_critical_score(scores: np.ndarray, level: float) -> np.ndarray:
    """Return the largest of `scores` that a test of size 1 - `level` does not reject."""
    count = scores.shape[-1]
    return np.sort(scores, axis=-1)[..., count - 1 - int((1 - level) * count + 1e-9)]


def compute_envelope(values: np.ndarray, is_accepted: np.ndarray, alternative: str) -> np.ndarray:
    """Return the lower and upper bounds of (components, 1 + draws) values that `is_accepted`.

    A vector is rejected exactly if it leaves these bounds (Myllymäki and others, 2017).
    """
    accepted = values[:, is_accepted]
    lower = np.fmin.reduce(accepted, axis=1, initial=np.inf)
    upper = np.fmax.reduce(accepted, axis=1, initial=-np.inf)
    return np.array(
        [
            np.full_like(lower, -np.inf) if alternative == "greater" else lower,
            np.full_like(upper, np.inf) if alternative == "less" else upper,
        ]
    )


@np.errstate(all="ignore")
def calibrate_replicates(
    first: np.ndarray, second: np.ndarray, alternative: str, unit: float
) -> np.ndarray:
    """Correct `first` level replicates by the fast double bootstrap (Davidson and MacKinnon, 2007).

    Each of `second` is a replicate of one of `first`. The quantile map from the second level to
    the first undoes one level of simulation from estimates, so it is applied to `first`. It is
    piecewise linear, and a shift beyond its outer knots. Neither array holds the observed value.

    The method assumes that a statistic is independent of the estimates, and can be far too liberal
    where it is not. So a replicate is only ever made more extreme.
    """
    tail = min(_MIN_TAIL_COUNT / first.shape[-1], 0.5)
    levels = np.unique(_CALIBRATION_LEVELS.clip(tail, 1 - tail))
    targets, knots = (_compute_quantiles(values, levels) for values in (first, second))

    def apply_map(x: np.ndarray) -> np.ndarray:
        mapped = targets[0] + np.minimum(x - knots[0], 0) + np.maximum(x - knots[-1], 0)
        for start, stop, rise in zip(knots, knots[1:], np.diff(targets, axis=0)):
            mapped += rise * ((x - start) / np.maximum(stop - start, 1e-300)).clip(0, 1)
        return mapped

    # The map jumps at an atom of `second`, where the least change is the right one.
    tolerance = compute_tolerance(first, unit)
    calibrated = first.clip(apply_map(first - tolerance), apply_map(first + tolerance))
    sign = {"greater": 1, "less": -1}.get(alternative, np.sign(first - targets[len(levels) // 2]))
    is_more_extreme = np.isfinite(calibrated) & (sign * (calibrated - first) > 2 * tolerance)
    return np.where(is_more_extreme, calibrated, first)


def _compute_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return (levels, ..., 1) order statistics of the values that are not NaN."""
    counts = np.count_nonzero(~np.isnan(values), axis=-1, keepdims=True)
    quantiles = np.take_along_axis(np.sort(values, axis=-1), (levels * counts).astype(int), -1)
    return np.moveaxis(quantiles, -1, 0)[..., None]
