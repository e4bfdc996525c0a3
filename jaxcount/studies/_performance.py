"""The measures of Morris, White and Crowther (2019), with their Monte Carlo standard errors."""

from statistics import NormalDist

import numpy as np

MEASURES = (
    *("average", "bias", "median_bias", "empirical_se", "model_se", "rmse"),
    *("coverage", "width", "rejection"),
    *("relative_bias", "mse", "model_se_error", "unbiased_coverage"),
)
_PAIRED = ("bias", "mse", "coverage", "width", "rejection")
COMPARISONS = (*(f"{name}_difference" for name in _PAIRED), "relative_precision")
Measure = tuple[float, float]  # with its Monte Carlo standard error
Scores = dict[str, np.ndarray]
_UNKNOWN = (np.nan, np.nan)
#: Half the width of a 95% Monte Carlo interval, in standard errors.
Z95 = NormalDist().inv_cdf(0.975)


@np.errstate(all="ignore")
def score(columns: dict[str, np.ndarray], truth: float, level: float, finite_only: bool) -> Scores:
    """What each replicate adds to each measure that is a mean. NaN means that it is left out.

    `columns` are those that the method gives of one target, or that follow from them, and always
    has `estimate`.
    """
    missing = np.full(len(columns["estimate"]), np.nan)
    estimate, se, lower, upper, p_value = (
        columns.get(name, missing) for name in ("estimate", "se", "lower", "upper", "p_value")
    )
    infinite, truth = np.isinf(estimate), truth if np.isfinite(truth) else np.nan

    def counted(name: str, values: np.ndarray, otherwise: float | np.ndarray) -> np.ndarray:
        if name not in columns:
            return missing
        if finite_only:
            return np.where(infinite | np.isnan(columns[name]), np.nan, values)
        return np.where(np.isnan(columns[name]), otherwise, values)

    estimate, unbounded = counted("estimate", estimate, np.nan), np.where(infinite, np.inf, np.nan)
    average = np.nansum(estimate) / np.count_nonzero(~np.isnan(estimate))
    return {
        "estimate": estimate,
        "relative_bias": (estimate - truth) / (truth or np.nan),
        "unbiased_coverage": counted("lower", (lower <= average) & (average <= upper), 0)
        + 0 * average,
        "bias": estimate - truth,
        "mse": (estimate - truth) ** 2,
        "variance": counted("se", se**2, unbounded),
        "coverage": counted("lower", (lower <= truth) & (truth <= upper), 0) + 0 * truth,
        "width": counted("lower", upper - lower, unbounded),
        # Rounded, since a simulated p-value can equal 0.1, and 1 - 0.9 is just below it.
        "rejection": counted("p_value", p_value <= round(1 - level, 12), 0),
    }


@np.errstate(all="ignore")
def measure(scores: Scores) -> dict[str, float]:
    valid_scores = {name: values[~np.isnan(values)] for name, values in scores.items()}
    return _with_errors(
        MEASURES,
        [
            _estimate_mean(valid_scores["estimate"]),
            _estimate_mean(valid_scores["bias"]),
            _estimate_median(valid_scores["bias"]),
            empirical_se := _estimate_sd(valid_scores["estimate"]),
            model_se := _take_root(*_estimate_mean(valid_scores["variance"])),
            _take_root(*_estimate_mean(valid_scores["mse"])),
            _estimate_proportion(valid_scores["coverage"]),
            _estimate_mean(valid_scores["width"]),
            _estimate_proportion(valid_scores["rejection"]),
            _estimate_mean(valid_scores["relative_bias"]),
            _estimate_mean(valid_scores["mse"]),
            _compute_relative_error(model_se, empirical_se),
            _estimate_proportion(valid_scores["unbiased_coverage"]),
        ],
    )


@np.errstate(all="ignore")
def compare(scores: Scores, reference: Scores | None) -> dict[str, float]:
    """Differences from another method, over the replicates in which both have a value."""
    if reference is None:
        return _with_errors(COMPARISONS, [_UNKNOWN] * len(COMPARISONS))
    paired = {name: _complete_pairs(scores[name], reference[name]) for name in scores}
    differences = [_estimate_mean(np.subtract(*paired[name])) for name in _PAIRED]
    return _with_errors(
        COMPARISONS, [*differences, _estimate_relative_precision(*paired["estimate"])]
    )


def _complete_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = min(len(first), len(second))  # they differ in an unfinished study
    pairs = np.stack([first[:shared], second[:shared]])
    return pairs[:, ~np.isnan(pairs).any(axis=0)]


def _with_errors(names: tuple[str, ...], measures: list[Measure]) -> dict[str, float]:
    row = {}
    for name, (value, mcse) in zip(names, measures, strict=True):
        row[name], row[f"{name}_mcse"] = value, mcse
    return row


def _estimate_mean(values: np.ndarray) -> Measure:
    if not len(values):
        return _UNKNOWN
    return values.mean(), _estimate_sd(values)[0] / np.sqrt(len(values))


def _estimate_median(values: np.ndarray) -> Measure:
    """The error is the width of the order statistics' 95% interval, over 2 x 1.96."""
    if not len(values):
        return _UNKNOWN
    ordered = np.sort(values)
    bound_rank = round(len(values) / 2 - Z95 * np.sqrt(len(values)) / 2)
    interval_width = ordered[-bound_rank] - ordered[bound_rank - 1] if bound_rank > 0 else np.nan
    return np.median(ordered), interval_width / (2 * Z95)


def _estimate_sd(values: np.ndarray) -> Measure:
    if len(values) < 2:
        return _UNKNOWN
    deviation = np.inf if np.isinf(values).any() else values.std(ddof=1)
    return deviation, deviation / np.sqrt(2 * (len(values) - 1))


def _take_root(value: float, mcse: float) -> Measure:
    return np.sqrt(value), mcse / (2 * np.sqrt(value))


def _compute_relative_error(value: Measure, reference: Measure) -> Measure:
    """Return the percentage by which `value` exceeds an independent `reference`."""
    ratio = 100 * np.divide(value[0], reference[0])
    return ratio - 100, ratio * np.hypot(np.divide(*value[::-1]), np.divide(*reference[::-1]))


def _estimate_proportion(happened: np.ndarray) -> Measure:
    if not len(happened):
        return _UNKNOWN
    fraction = happened.mean()
    return fraction, np.sqrt(fraction * (1 - fraction) / len(happened))


def _estimate_relative_precision(estimates: np.ndarray, reference: np.ndarray) -> Measure:
    """The percentage by which 1 / variance exceeds the reference's."""
    if len(estimates) < 2:
        return _UNKNOWN
    ratio = (_estimate_sd(reference)[0] / _estimate_sd(estimates)[0]) ** 2
    unshared = np.maximum(1 - np.corrcoef(estimates, reference)[0, 1] ** 2, 0)
    return 100 * (ratio - 1), 200 * ratio * np.sqrt(unshared / (len(estimates) - 1))
