"""The times of an AR(1) term, as integer steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ._frames import is_numeric_column, plain

_MAX_STEP_COUNT = 2**53


def list_ordered_levels(values: Any) -> list[Any] | None:
    """Return the categories of an ordered factor, including any that do not occur."""
    dtype = pd.Series(values).dtype
    is_ordered = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
    return dtype.categories.tolist() if is_ordered else None


def count_steps(name: str, values: Any, levels: Sequence[Any] | None) -> np.ndarray:
    """Return the steps since the earliest of `values`, in the longest step that reaches them all.

    Those of an ordered factor are the indices of its `levels`.
    """
    times = pd.Series(np.asarray(values, object)).infer_objects()
    if levels is not None:
        if (steps := pd.Index(levels).get_indexer(times)).min() < 0:
            raise ValueError(
                f"The time {times[steps.argmin()]!r} is not one of the levels of {name!r}. To "
                "predict later times, include them in the categories of the fitted column."
            )
        return steps
    steps = _convert_to_integers(name, plain(times))
    steps = steps - steps.min()
    return steps // max(np.gcd.reduce(steps), 1)


def _convert_to_integers(name: str, times: pd.Series) -> np.ndarray:
    if times.dtype.kind == "M":
        return _convert_dates(times)
    if times.dtype.kind == "m" or isinstance(times.dtype, pd.PeriodDtype):
        return times.astype("int64").to_numpy()
    if not is_numeric_column(times):
        raise TypeError(
            f"The times in ar1() must be integers, dates or an ordered factor, but {name!r} has "
            f"text such as {times[0]!r}, whose order is unknown. Convert it with pd.to_numeric, "
            "pd.to_datetime or pd.Categorical(..., ordered=True)."
        )
    if (is_invalid := (times % 1 != 0) | (times.abs() > _MAX_STEP_COUNT)).any():
        raise ValueError(
            f"The times in ar1() must be integers up to 2^53, but {name!r} has "
            f"{times[is_invalid.argmax()]:g}. Count them in steps, as in round(12 * {name})."
        )
    return times.to_numpy(int)


def _convert_dates(times: pd.Series) -> np.ndarray:
    """Months differ in length, and so do days across a change to summer time."""
    local = times.dt.tz_localize(None)
    if (local - local.dt.normalize()).nunique() > 1:
        return times.astype("int64").to_numpy()
    if (local.dt.day == local.dt.days_in_month.clip(upper=local.dt.day.max())).all():
        return (12 * local.dt.year + local.dt.month).to_numpy(int)
    return local.astype("int64").to_numpy()
