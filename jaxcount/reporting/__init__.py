"""From a fit to the tables of a paper: tests of terms, means, effects and models side by side."""

from ._anova import anova
from ._effects import effects
from ._means import Means, means
from ._tabulate import tabulate

__all__ = ["Means", "anova", "effects", "means", "tabulate"]
