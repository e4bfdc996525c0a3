"""Naming rows in errors."""

from typing import Any

import numpy as np
import pandas as pd

_ROWS_NAMED = 3


def describe_rows(index: pd.Index, mask: np.ndarray) -> str:
    """Name the rows where `mask` holds: "rows 3, 7, 9 and 12 more".

    A mask of shape (B, n) names the rows where it holds for any response.
    """
    positions = np.flatnonzero(np.atleast_2d(mask).any(axis=0))
    names = [repr(label) for label in index[positions[:_ROWS_NAMED]].tolist()]
    if len(positions) > _ROWS_NAMED:
        names.append(f"{len(positions) - _ROWS_NAMED:,} more")
    if len(names) < 2:
        return f"row {names[0]}" if names else "no rows"
    return f"rows {', '.join(names[:-1])} and {names[-1]}"


def reject_rows(
    problem: str, index: pd.Index, mask: np.ndarray, hint: str, labels: pd.Index | None = None
) -> None:
    """Raise if `mask` holds anywhere. A mask of shape (B, n) reports its first bad response."""
    if not mask.any():
        return
    if mask.ndim == 1:
        raise ValueError(f"{problem} in {describe_rows(index, mask)}. {hint}")
    first = int(mask.any(axis=1).argmax())
    label = first if labels is None else labels.tolist()[first]
    rows = describe_rows(index, mask[first])
    raise ValueError(f"{problem} for response {label!r} in {rows}. {hint}")


def get_first_index(inputs: list[Any], rows: int) -> pd.Index:
    """The index of the first pandas object with that many rows, or else their positions."""
    for values in inputs:
        if isinstance(values, pd.Series | pd.DataFrame) and len(values) == rows:
            return values.index
    return pd.RangeIndex(rows)
