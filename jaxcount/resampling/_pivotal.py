"""Refits turned into draws of what the true parameters may be, by studentizing them.

Refits scatter around the estimate as the estimate does around the truth, and they repeat its bias.
So each is reflected through the estimate, and scaled by the ratio of their standard errors.
"""

import warnings

import numpy as np

from ..fitting import Results


@np.errstate(all="ignore")
def compute_pivotal_draws(parent: Results, params: np.ndarray, se: np.ndarray) -> np.ndarray:
    """Return a draw for each of the refits' (draws, fits, k) `params`, which have these `se`.

    A value that cannot be reflected, since it or the estimate is not finite, stays as it is.
    """
    coefficients = parent.coefficients
    estimate, estimate_se = np.atleast_2d(coefficients.params, coefficients.pivot_se)
    ratios = estimate_se / se
    draws = estimate - (params - estimate) * np.where(np.isfinite(ratios), ratios, 1)
    draws = np.where(np.isfinite(draws), draws, params)
    if bounds := parent.variance_bounds:
        indices = coefficients.locate(bounds.indices)
        bounds = bounds._replace(indices=indices)
        # With its baseline, a variance is a scale parameter even where a refit has put it at 0.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            baselines = np.nanmedian(bounds.compute_baselines(params, se), axis=0)
        total, totals = (bounds.compute_variances(x) + baselines for x in (estimate, params))
        reflected = np.log(np.maximum(total**2 / totals - baselines, 0)) / bounds.powers
        draws[..., indices] = np.where(np.isnan(reflected), params[..., indices], reflected)
    return draws
