"""How much each row can move the mean's coefficients, and how much it does."""

import numpy as np

from ..engine import Fitted
from ..model import compute_orthonormal_basis
from ._residuals import build_fitted_distribution, compute_pearson_terms
from ._weighting import Weighting, sum_weighted


def leverage(fitted: Fitted, weighting: Weighting) -> np.ndarray:
    """The diagonal of the hat matrix of weighted least squares, for one observation of each row."""
    distribution, matrix = build_fitted_distribution(fitted), fitted.regression.matrices[0]
    variance, slope = distribution.moments()[1], distribution.compute_mean_and_slopes()[1][0]
    information = np.where(variance > 1e-40, slope**2 / (variance + 1e-300), 0)
    information, of_level = information * weighting.beside_distribution, np.zeros(())
    if factor := fitted.regression.factor:
        weights = information * weighting.counts
        matrix = factor.within(matrix, weights)
        of_level = information / factor.apply(factor.transpose(weights) + 1e-300)
    scaled = np.sqrt(information)[..., None] * matrix
    basis = compute_orthonormal_basis(
        scaled if scaled.ndim == 3 else scaled[None], weighting.counts
    )
    hat = ((scaled @ basis) ** 2).sum(axis=-1).reshape(variance.shape)
    hat = hat / weighting.counts.sum(axis=-1, keepdims=True) + of_level
    return np.where(np.isnan(variance), np.nan, hat)


@np.errstate(all="ignore")
def cooks_distance(fitted: Fitted, weighting: Weighting, scale: np.ndarray) -> np.ndarray:
    hat = leverage(fitted, weighting)
    unit = (sum_weighted(hat, weighting.counts) * scale)[..., None]
    distance = compute_pearson_terms(fitted, weighting) / (1 - hat) ** 2 * hat / unit
    return np.where(hat < 1 - 1e-10, distance, np.nan)
