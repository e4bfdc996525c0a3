"""Quantiles of a mixture of the rows' distributions."""

from collections.abc import Callable

import numpy as np
import scipy
lazy from scipy.optimize.elementwise import find_root

from ._predicted import Predicted


def find_mixture_quantiles(
    components: Predicted, weights: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Return (probabilities, ..., rows) quantiles of the mixture over the first axis."""
    family, (means, variances) = components.model.family, components.moments()
    mean = np.tensordot(weights, means, 1)
    sd = np.sqrt(np.tensordot(weights, variances + (means - mean) ** 2, 1))
    q = probabilities.reshape(-1, *[1] * mean.ndim)

    def compute_cdf(values: np.ndarray) -> np.ndarray:
        return np.tensordot(weights, components.cdf(values[:, None]), (0, 1))

    # Cantelli's inequality brackets any quantile.
    lower = np.maximum(mean - sd * np.sqrt((1 - q) / q), minimum := family.support(None)[0])
    upper = mean + sd * np.sqrt(q / (1 - q))
    if not family.discrete:
        return _find_roots(compute_cdf, q, lower, upper, is_positive=minimum == 0)
    lower, upper = np.ceil(lower) - 1, np.ceil(upper)
    while (upper - lower > np.maximum(1, 1e-9 * (np.abs(upper) + np.abs(lower)))).any():
        middle = np.ceil((lower + upper) / 2)
        is_reached = compute_cdf(middle) >= q * (1 - 1e-12)
        lower, upper = np.where(is_reached, lower, middle), np.where(is_reached, middle, upper)
    return upper + 0.0


def _find_roots(
    compute_cdf: Callable[[np.ndarray], np.ndarray],
    q: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    is_positive: bool,
) -> np.ndarray:
    """The normal score of a cdf is nearly linear in the value or its logarithm."""
    bracket = (
        np.log(np.maximum([lower, upper], 1e-300)) if is_positive else np.array([lower, upper])
    )
    convert = np.exp if is_positive else np.asarray

    def compute_excess(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
        points = bracket[1].copy()
        points.flat[indices] = values
        scores = scipy.special.ndtri(compute_cdf(convert(points)).clip(1e-300, 1 - 1e-16))
        return (scores - scipy.special.ndtri(q)).flat[indices]

    indices, tolerances = (
        np.arange(upper.size).reshape(upper.shape),
        {"fatol": 1e-10, "xrtol": 1e-12},
    )
    result = find_root(compute_excess, tuple(bracket), args=(indices,), tolerances=tolerances)
    # There is no change of sign if the variance is 0 or infinite, or the quantile underflows.
    return np.where(
        result.success, convert(result.x), np.where(result.f_bracket[0] > 0, lower, upper)
    )
