"""Tests and intervals that allow for a family of comparisons."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import scipy
lazy from scipy.optimize.elementwise import find_root

from .._choices import check_level
from ..inference import Columns, compute_wald_table

ADJUSTMENTS = ("tukey", "dunnett", "sidak", "bonferroni", "holm", "fdr", "none")
# The trapezoid rule's nodes: for the largest normal, and through sinh for the log of a chi-square.
_NORMAL_NODES, _CHI_NODES = np.linspace(-9, 9, 181), np.linspace(-4.5, 3, 121)
# Past the last of these, the range's tail is that of its pairs added up.
_KNOTS = np.linspace(0, 25, 1001)
# From here on, t is the normal to within rounding.
_NORMAL_DF = 1e12
_TESTS_PER_BLOCK = 1 << 11
_MAX_CORRELATION = 0.98

type _Spline = Callable[[np.ndarray], np.ndarray]


@np.errstate(all="ignore")
def adjust_comparisons(
    estimate: np.ndarray,
    se: np.ndarray,
    df: np.ndarray | None,
    level: float,
    adjust: str,
    correlation: np.ndarray | float = 0.0,
) -> Columns:
    """Return the tests and intervals of (..., m) estimates, where each row is a family.

    A family has only its estimable comparisons. Tukey's is all the pairs of some means, and
    Dunnett's has this mean `correlation`.
    """
    check_level(level)
    columns = compute_wald_table(estimate, se, level, df)
    p_value, count = columns["p_value"], (~np.isnan(estimate)).sum(axis=-1, keepdims=True).clip(1)
    if adjust == "none" or (count == 1).all():
        return columns
    if adjust in ("tukey", "dunnett"):
        df = np.asarray(np.minimum(np.inf if df is None else df, _NORMAL_DF))
        correlation = np.clip(correlation, 0, _MAX_CORRELATION).round(3)
        df, count, correlation = (np.broadcast_to(x, se.shape) for x in (df, count, correlation))
        critical, p_value = np.empty(se.shape), np.empty(se.shape)
        for own_count, own_correlation in set(
            zip(*(x[..., 0].ravel().tolist() for x in (count, correlation)))
        ):
            mask = (count == own_count) & (correlation == own_correlation)
            tail = partial(
                _compute_tail, _tabulate_multiplicity(adjust, own_count, own_correlation)
            )
            p_value[mask] = tail(np.abs(columns["statistic"][mask]), df[mask])
            critical[mask] = _find_quantile(tail, own_count, level, df[mask])
    elif adjust == "sidak":
        p_value = _compute_any_probability(count, p_value)
        critical = _find_t_quantile(1 - level ** (1 / count), df)
    else:
        p_value = (
            count * p_value if adjust == "bonferroni" else _adjust_stepwise(p_value, count, adjust)
        )
        critical = _find_t_quantile((1 - level) / count, df)
    bounds = {"lower": estimate - critical * se, "upper": estimate + critical * se}
    return columns | {"p_value": np.minimum(p_value, 1), **bounds}


def _find_t_quantile(error_rate: np.ndarray | float, df: np.ndarray | None) -> np.ndarray:
    return -scipy.special.stdtrit(np.inf if df is None else df, error_rate / 2)


def _compute_any_probability(count: Any, probability: Any) -> np.ndarray:
    """Return the probability of at least one among `count` independent events."""
    return -np.expm1(count * np.log1p(-probability))


def _adjust_stepwise(p_value: np.ndarray, count: np.ndarray, adjust: str) -> np.ndarray:
    """Holm's step down, or Benjamini and Hochberg's step up. NaN sorts last, and stays."""
    order, rank = np.argsort(p_value, axis=-1), np.arange(1, p_value.shape[-1] + 1)
    ascending = np.take_along_axis(p_value, order, -1)
    if adjust == "holm":
        adjusted = np.maximum.accumulate((count + 1 - rank) * ascending, axis=-1)
    else:
        adjusted = np.fmin.accumulate((count / rank * ascending)[..., ::-1], axis=-1)[..., ::-1]
    return np.take_along_axis(adjusted, np.argsort(order, axis=-1), -1)


@lru_cache(maxsize=256)
def _tabulate_multiplicity(adjust: str, count: int, correlation: float) -> _Spline:
    """Return, in z, the log of how much likelier the largest |Z| is to exceed z than one is."""
    z, ndtr = _KNOTS[1:, None], scipy.special.ndtr
    if adjust == "tukey":
        mean_count, width = (1 + np.sqrt(1 + 8 * count)) / 2, np.sqrt(2) * z
        nodes = _NORMAL_NODES + width / 2  # the largest of the means
        below = ndtr(nodes)
        exceeds = _compute_any_probability(mean_count - 1, ndtr(nodes - width) / below)
        exceeds *= mean_count * below ** (mean_count - 1)
    else:
        shared_sd, own_sd = np.sqrt(correlation), np.sqrt(1 - correlation)
        # The part that the contrasts share. By symmetry its positive half counts twice.
        nodes = np.linspace(0, 1, 2 * len(_NORMAL_NODES)) * (shared_sd * z + _NORMAL_NODES[-1])
        marginal_tail = sum(ndtr((sign * shared_sd * nodes - z) / own_sd) for sign in (1, -1))
        exceeds = 2 * _compute_any_probability(count, np.minimum(marginal_tail, 1))
    tail = np.trapezoid(exceeds * np.exp(-(nodes**2) / 2) / np.sqrt(2 * np.pi), nodes)
    return scipy.interpolate.CubicSpline(_KNOTS, np.append(0, np.log(tail / (2 * ndtr(-z[:, 0])))))


def _compute_tail(log_multiplicity: _Spline, t: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Return the tail of the largest |t|. SciPy's takes one value at a time, and rounds to 0.

    It is the tail of one t times the mean multiplicity, over the scales that give so large a t.
    """

    def average_multiplicity(t: np.ndarray, df: np.ndarray) -> np.ndarray:
        shift = np.sqrt(2 / df) * np.sinh(_CHI_NODES)
        log_variance = shift - np.log1p(t**2 / df)
        z = t * np.exp(log_variance / 2)
        log_density = df / 2 * (log_variance - np.expm1(log_variance)) + scipy.special.log_ndtr(-z)
        weights = scipy.special.softmax(log_density + np.log(np.cosh(_CHI_NODES)), axis=1)
        return np.vecdot(weights, np.exp(log_multiplicity(np.minimum(z, _KNOTS[-1]))))

    blocks = (np.array_split(x.reshape(-1, 1), t.size // _TESTS_PER_BLOCK + 1) for x in (t, df))
    multiplicity = np.concatenate([*map(average_multiplicity, *blocks)]).reshape(t.shape)
    return multiplicity * 2 * scipy.special.stdtr(df, -t)


def _find_quantile(
    tail: Callable[[np.ndarray, np.ndarray], np.ndarray], count: int, level: float, df: np.ndarray
) -> np.ndarray:
    """It lies between the quantile of one t and Bonferroni's."""
    distinct, indices = np.unique(df, return_inverse=True)
    bracket = [_find_t_quantile((1 - level) * factor, distinct) for factor in (1.1, 0.5 / count)]
    return find_root(lambda t, df: tail(t, df) - (1 - level), bracket, args=(distinct,)).x[indices]
