"""Intervals for a constant dispersion and for the standard deviations of random effects.

Such an estimate is too low, since the mean's coefficients take degrees of freedom from it, and it
is skewed. In a balanced Gaussian model, its sum with the sampling variance of one unit is exactly a
scaled chi-square. Other models borrow that distribution, and the standard error gives the sum.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ..engine import Fitted
from ._strata import count_group_units

# With a larger error on the log scale, a Wald interval's lower bound is too high.
_MAX_LOG_SE = 0.35
# In standard errors: a Wald interval around an estimate with more bias covers under 94%.
_MAX_BIAS = 0.3


class VarianceReference(NamedTuple):
    """The chi-square distribution of some estimates. Each field is as in `VarianceBounds`."""

    variance_power: np.ndarray
    variance_baseline: np.ndarray  # NaN where the Wald interval needs no widening
    variance_units: np.ndarray
    variance_df: np.ndarray

    @np.errstate(all="ignore")
    def widen_wald(
        self, estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, level: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the Wald bounds, extended to the chi-square's where those are wider."""
        power, baseline, units, df = self
        total = np.exp(power * estimate) + baseline
        variances = np.maximum(total * units / _find_quantiles(df, level) - baseline, 0)
        own_lower, own_upper = np.log(variances) / power
        return (
            np.where(own_lower < lower, own_lower, lower),
            np.where(own_upper > upper, own_upper, upper),
        )


class VarianceBounds(NamedTuple):
    """For m parameters that are the logarithm of a variance or of its square root."""

    indices: np.ndarray  # (m,), among the fit's parameters
    powers: np.ndarray  # (m,): the variance is exp(power * parameter)
    units: np.ndarray  # (..., m): the rows or groups that the estimate averages over
    df: np.ndarray  # (..., m): the same, less the coefficients that they also estimate

    @classmethod
    def build(
        cls, fitted: Fitted, counts: np.ndarray, has_log_alpha: bool, is_restricted: bool
    ) -> VarianceBounds:
        """`has_log_alpha` says whether the dispersion is one coefficient on the log scale."""
        regression, estimates = fitted.regression, fitted.estimates
        parameters = [(index, 2, *sizes) for index, *sizes in count_group_units(fitted, counts)]
        if has_log_alpha:
            rank = np.count_nonzero(~estimates.aliased[..., regression.slices[0]], axis=-1)
            row_count = counts.sum(axis=-1)
            parameters.append(
                (
                    regression.get_slice("dispersion").start,
                    1,
                    row_count,
                    rank + estimates.level_rank,
                )
            )
        indices, powers = (np.array([fields[i] for fields in parameters], int) for i in (0, 1))
        units, used_df = np.zeros((2, *estimates.status.shape, len(parameters)))
        for j, parameter in enumerate(parameters):
            units[..., j], used_df[..., j] = parameter[2:]
        df = np.maximum(units - used_df, 1)
        return cls(indices, powers, df if is_restricted else np.maximum(units, df), df)

    def compute_variances(self, params: np.ndarray) -> np.ndarray:
        """Return the (..., m) variances that (..., k) parameters give."""
        logarithms = params.take(self.indices, axis=-1)
        return np.exp(self.powers * logarithms)

    def compute_baselines(self, params: np.ndarray, se: np.ndarray) -> np.ndarray:
        """Return the sampling variance of one unit, from uncorrected standard errors."""
        variances = self.compute_variances(params)
        ratios = self.powers * se[..., self.indices] * np.sqrt(self.units / 2)
        return variances * np.maximum(ratios - 1, 0)

    @np.errstate(all="ignore")
    def build_reference(
        self, params: np.ndarray, se: np.ndarray, is_small: np.ndarray | np.bool
    ) -> VarianceReference:
        """`se` are the uncorrected errors, and `is_small` whether the fit's tests are corrected."""
        is_biased = self.units - self.df > _MAX_BIAS * np.sqrt(2 * self.units)
        applies = is_small | is_biased | (self.powers * se[..., self.indices] > _MAX_LOG_SE)
        baselines = np.where(applies, self.compute_baselines(params, se), np.nan)
        return VarianceReference(*np.broadcast_arrays(self.powers, baselines, self.units, self.df))

    def widen_profile(self, targets: np.ndarray, level: float) -> np.ndarray:
        """Return (2, ..., k) roots of the deviance, raised to those at the chi-square's bounds."""
        quantiles = _find_quantiles(self.df, level)
        deviance = self.units * np.log(self.units / quantiles) + quantiles - self.units
        is_outward = np.array([quantiles[0] > self.units, quantiles[1] < self.units])
        targets = targets.copy()
        widened = np.maximum(targets.take(self.indices, axis=-1), np.sqrt(deviance) * is_outward)
        targets[..., self.indices] = widened
        return targets


def _find_quantiles(df: np.ndarray, level: float) -> np.ndarray:
    """Return those of the chi-square that give the lower bound and the upper one."""
    distinct, inverse = np.unique(df, return_inverse=True)
    tails = np.array([[1 - level], [1 + level]]) / 2
    return scipy.special.chdtri(distinct, tails)[:, inverse]
