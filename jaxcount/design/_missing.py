"""Which rows a model can use."""

import numpy as np
import pandas as pd

from ._rows import reject_rows


def find_unusable_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Masks of the rows that have a missing value, and of those that have an infinite one."""
    if matrix.dtype.kind != "f" or np.isfinite(matrix).all():
        none = np.zeros(matrix.shape[-2], dtype=bool)
        return none, none
    return np.isnan(matrix).any(axis=-1), np.isinf(matrix).any(axis=-1)


def find_complete_rows(
    gaps: dict[str, np.ndarray],
    infinities: dict[str, np.ndarray],
    index: pd.Index,
    labels: pd.Index | None,
) -> np.ndarray:
    """The rows that no input lacks, given masks of each input's missing and infinite values.

    The responses of a batch share their rows, so a missing value in only one is an error.
    """
    if len(index) == 0:
        raise ValueError("The data have no rows.")
    kept = np.ones(len(index), dtype=bool)
    for missing in gaps.values():
        if missing.ndim == 1:
            kept &= ~missing
    if not kept.any():
        counts = ", ".join(
            f"{description} lacks {mask.sum():,}"
            for description, mask in gaps.items()
            if mask.any()
        )
        raise ValueError(f"No rows are left, since all {len(index):,} miss a value: {counts}.")
    for description, missing in gaps.items():
        hint = "Drop those rows for all responses, or fit that response on its own."
        reject_rows(f"A value of {description} is missing", index, missing & kept, hint, labels)
    for description, infinite in infinities.items():
        hint = "Correct or drop them."
        reject_rows(f"A value of {description} is infinite", index, infinite & kept, hint, labels)
    return kept
