"""The fitted distribution of each row, as users get it."""

import numpy as np
from numpy.typing import ArrayLike

from ..families import RowDistribution
from ..inference import Predicted


class Distribution:
    """The distribution of each row, with the methods of a frozen SciPy distribution.

    Arguments broadcast against the rows, which are the last axis: `pmf(np.arange(5)[:, None])`
    has a row for each count. For a continuous family `pmf` is the density. Whatever the data
    do not determine, as in an empty cell of an interaction, is NaN.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> fit.distribution({"field": ["Nursery", "Rookery"]}).sf(0).round(2).tolist()
        [0.72, 0.9]
    """

    def __init__(self, rows: Predicted) -> None:
        self._rows = rows

    def logpmf(self, y: ArrayLike) -> np.ndarray:
        """log P(Y = y)"""
        return self._rows.apply(RowDistribution.logpmf, y)

    def pmf(self, y: ArrayLike) -> np.ndarray:
        """P(Y = y)"""
        return self._rows.pmf(y)

    logpdf, pdf = logpmf, pmf

    def cdf(self, y: ArrayLike) -> np.ndarray:
        """P(Y <= y)"""
        return self._rows.cdf(y)

    def sf(self, y: ArrayLike) -> np.ndarray:
        """P(Y > y), accurate however small it is."""
        return self._rows.apply(RowDistribution.tails, y)[1]

    def ppf(self, q: ArrayLike) -> np.ndarray:
        """The least y with P(Y <= y) >= q."""
        return self._rows.apply(RowDistribution.ppf, q)

    def mean(self) -> np.ndarray:
        """The expected response."""
        return self._rows.mean()

    def var(self) -> np.ndarray:
        """The variance."""
        return self._rows.var()

    def std(self) -> np.ndarray:
        """The standard deviation."""
        return np.sqrt(self.var())

    def __repr__(self) -> str:
        family, rows = self._rows.model.family.name, self._rows.predictors[0].shape[-1]
        return f"<Distribution: {family}, {rows:,} rows>"
