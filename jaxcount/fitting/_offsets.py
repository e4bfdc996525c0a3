"""Telling an offset from an exposure that was given in its place."""

import numpy as np

from ..design import Dataset
from ..model import spans

# Rates that differ 500-million-fold, in just the way that cancels the exposures, are not real.
_UNEXPLAINED_RANGE = 20.0
# Nor are exposures that all exceed 2e17.
_LARGEST_LOG_EXPOSURE = 40.0
_REMEDIES = {
    "log": "Give time, area or population as exposure=, which takes the log for you",
    "cloglog": "Give time or area as exposure=, which takes the log for you",
    "logit": "Give log odds, or give exposure= with link='cloglog'",
}


def check_offset_is_logged(data: Dataset, link: str) -> None:
    """Refuse positive offsets that are too large, or vary too much, to be logarithms."""
    design = data.designs["mean"]
    if link not in _REMEDIES or not data.has_offset:
        return
    counted = np.atleast_2d(data.weights).any(axis=0)
    offset = np.atleast_2d(design.offset)[:, counted]
    low, high = offset.min(axis=1), offset.max(axis=1)
    supported = np.log1p(np.abs(data.response).max(axis=-1)) + _UNEXPLAINED_RANGE
    absurd = (low >= 0) & (high - low > supported)
    # An offset such as 0.1 * year only moves the coefficients of columns that add up to it.
    huge = (low > _LARGEST_LOG_EXPOSURE) & (high > low)
    if huge.any() and not spans(design.matrix, design.offset[..., None], counted.astype(float)):
        absurd |= huge
    if absurd.any():
        raise ValueError(
            f"The offset runs from {low.min():g} to {high.max():g}, which is absurd on the {link} "
            f"scale. {_REMEDIES[link]}. If the offset is meant, subtract its mean."
        )
