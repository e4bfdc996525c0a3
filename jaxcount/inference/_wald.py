"""Tests and intervals from an estimate and its standard error."""

import numpy as np
import scipy

from .._choices import check_level

#: The columns of a table, each with any leading axis of a batch.
Columns = dict[str, np.ndarray]


def compute_critical_value(level: float, df: np.ndarray | float | None) -> np.ndarray:
    """The two-sided quantile of Student's t, or without `df` of the normal distribution."""
    check_level(level)
    return (
        scipy.special.ndtri((1 + level) / 2)
        if df is None
        else scipy.special.stdtrit(df, (1 + level) / 2)
    )


def compute_f_tail(statistic: np.ndarray, tested: np.ndarray, df: np.ndarray) -> np.ndarray:
    """P(F >= statistic), where the denominator's degrees of freedom may be infinite."""
    limit = scipy.special.chdtrc(tested, statistic * tested)
    return np.where(np.isinf(df), limit, scipy.special.fdtrc(tested, df, statistic))


@np.errstate(all="ignore")
def exponentiate_table(columns: Columns, is_atanh: np.ndarray | bool = False) -> Columns:
    """Logarithms as ratios, and any atanh as a correlation. The tests stay, and the standard error
    is the delta method's."""
    plain = {
        name: np.where(is_atanh, np.tanh(columns[name]), np.exp(columns[name]))
        for name in ("estimate", "lower", "upper")
    }
    slope = np.where(is_atanh, 1 - plain["estimate"] ** 2, plain["estimate"])
    return columns | plain | {"se": columns["se"] * slope}


@np.errstate(all="ignore")
def compute_wald_table(
    estimate: np.ndarray, se: np.ndarray, level: float, df: np.ndarray | float | None
) -> Columns:
    statistic, half_width = estimate / se, compute_critical_value(level, df) * se
    tail = (
        scipy.special.ndtr(-abs(statistic))
        if df is None
        else scipy.special.stdtr(df, -abs(statistic))
    )
    return {
        "estimate": estimate,
        "se": se,
        "statistic": statistic,
        "p_value": 2 * tail,
        "lower": estimate - half_width,
        "upper": estimate + half_width,
    }


def get_df_column(df: np.ndarray | None, se: np.ndarray) -> Columns:
    """Return the degrees of freedom as a column of a table, which has none for normal tests."""
    return {} if df is None else {"df": np.where(np.isnan(se), np.nan, df)}
