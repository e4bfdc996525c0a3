"""What the weights of rows mean."""

from typing import NamedTuple

import numpy as np

from ..families import Family

WEIGHT_KINDS = ("frequency", "precision", "sampling")


class Weighting(NamedTuple):
    """Weights of shape (n,) or (B, n), and each part that they play."""

    values: np.ndarray
    kind: str
    family: Family
    #: How often each row is in a resample, where the weights are not frequencies that can say so.
    repeats: np.ndarray | float = 1.0

    @property
    def counts(self) -> np.ndarray:
        """How many observations each row is."""
        return self.values if self.kind == "frequency" else self.repeats * (self.values > 0)

    @property
    def population(self) -> np.ndarray:
        """Each row's share of the population that the data stand for."""
        sizes = self.counts if self.kind == "precision" else self.repeats * self.values
        return sizes / sizes.sum(axis=-1, keepdims=True)

    @property
    def divides_alpha(self) -> bool:
        """Whether the weights are part of each row's distribution, whose dispersion is alpha/w."""
        return self.kind == "precision" and not self.family.discrete

    @property
    def prior(self) -> np.ndarray:
        """The factor on one observation's deviance."""
        if self.kind == "frequency":
            return np.ones(self.values.shape)
        return self._relative if self.kind == "sampling" else self.values

    @property
    def beside_distribution(self) -> np.ndarray | float:
        """As much of `prior` as the rows' distributions do not hold already."""
        return 1.0 if self.divides_alpha else self.prior

    @property
    def precision(self) -> np.ndarray | float:
        """What divides the variance of each row's distribution."""
        return self.values if self.kind == "precision" and not self.divides_alpha else 1.0

    @property
    def on_likelihood(self) -> np.ndarray:
        """The factor on each row's log-probability."""
        if self.kind == "frequency" or self.divides_alpha:
            return self.counts
        # Without a likelihood only the ratios matter, and the solver's tolerances suit a mean of 1.
        is_relative = self.kind == "sampling" or self.family.quasi
        return self.repeats * (self._relative if is_relative else self.values)

    @property
    def _relative(self) -> np.ndarray:
        total = (self.repeats * self.values).sum(axis=-1)
        return self.values / (total / self.counts.sum(axis=-1))[..., None]

    def select_fits(self, indices: slice | np.ndarray) -> Weighting:
        values = self.values[indices] if self.values.ndim == 2 else self.values
        repeats = self.repeats[indices] if isinstance(self.repeats, np.ndarray) else self.repeats
        return self._replace(values=values, repeats=repeats)


def sum_weighted(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum over rows, in which a row of no weight may hold anything."""
    masked = np.where(weights > 0, values, 0)
    return np.vecdot(masked, weights)
