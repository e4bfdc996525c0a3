"""Plots of fits, resamples and studies, with matplotlib.

A plot of one panel returns its `Axes`, and draws on `ax=` if given. A plot of several returns
their `Figure`. Both have a `.figure` to save. Nothing is shown and no global setting is changed.
"""

from ._bootstrap import bootstrap
from ._effect import effect
from ._envelopes import envelopes
from ._frequencies import frequencies, rootogram
from ._groups import random_effects
from ._hierarchy import hierarchy
from ._profile import profile
from ._residuals import qq, residuals
from ._series import autocorrelation, series
from ._studies import performance, power
from ._zip import zip

__all__ = [
    "autocorrelation",
    "bootstrap",
    "effect",
    "envelopes",
    "frequencies",
    "hierarchy",
    "performance",
    "power",
    "profile",
    "qq",
    "random_effects",
    "residuals",
    "rootogram",
    "series",
    "zip",
]
