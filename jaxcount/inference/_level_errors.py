"""The errors of functions that depend on the effects of a large factor's levels.

An effect's error is what the other parameters pass on to it, plus one of its own that is
independent of them. Without random effects, that is also independent of every other level's.
"""

from typing import NamedTuple, Self

import numpy as np

from ..engine import Fitted, map_posterior_blocks
from ..model import ModelData
from ..objectives import Likelihood, eliminate_levels
from ._correction import Correction
from ._covariance import compute_expected_derivatives
from ._variance import Errors, Uncertainty
from ._weighting import Weighting


class LevelErrors(NamedTuple):
    """Arrays have any leading axis of a batch."""

    variances: np.ndarray  # (..., levels): each effect's own, by the model
    slopes: np.ndarray  # (..., levels, k): of the effects in the user's coefficients
    #: (..., levels, r): on independent standard errors that random effects make the levels share.
    loadings: np.ndarray

    @classmethod
    def build(cls, fitted: Fitted, weighting: Weighting, kind: str, scale: np.ndarray) -> Self:
        """For this kind of covariance, which has this factor on the likelihood's."""
        rows, levels = fitted.regression, fitted.estimates.levels
        arrays: tuple[np.ndarray, ...]
        if rows.groupings:
            arrays = map_posterior_blocks(fitted, lambda posterior, _: posterior.level_errors())
        else:
            arrays = _eliminate_levels(fitted, weighting, kind)
        variances, slopes, loadings = (x.reshape(*levels.shape, *x.shape[2:]) for x in arrays)
        variances = np.where(np.isfinite(levels), variances, 0) * scale[..., None]
        return cls(variances, slopes, loadings * np.isfinite(levels)[..., None])

    def apply_correction(self, correction: Correction) -> Self:
        """An effect is one of the mean's coefficients, so the correction scales all its error."""
        scale = correction.scale[..., None]
        root = np.sqrt(scale[..., None])
        slopes = self.slopes * np.where(correction.reach, 1, root)
        return self._replace(variances=self.variances * scale, slopes=slopes)

    def of_functions(
        self, uncertainty: Uncertainty, gradients: np.ndarray, by_level: np.ndarray
    ) -> Errors:
        """From (..., m, k) derivatives in the coefficients, and (..., m, levels) in the effects."""
        loadings = by_level @ self.loadings
        variances = np.matvec(by_level**2, self.variances) + np.vecdot(loadings, loadings)
        return uncertainty.errors(gradients + by_level @ self.slopes, variances)


def _eliminate_levels(fitted: Fitted, weighting: Weighting, kind: str) -> tuple[np.ndarray, ...]:
    rows, predictors = fitted.regression, [*map(np.atleast_2d, fitted.predictors())]
    assert rows.factor
    weights = weighting.counts * weighting.beside_distribution
    data = ModelData(
        np.atleast_2d(fitted.response), rows.designs, rows.offsets, weights, rows.trials
    )
    likelihood = Likelihood(rows.model, data)
    if kind == "expected":
        derivatives = compute_expected_derivatives(likelihood, predictors)
    else:
        derivatives = likelihood.compute_row_derivatives(predictors, weights)
    _, variances, jacobian = eliminate_levels(likelihood, rows.factor, derivatives)
    return variances, jacobian.mT, np.zeros((*variances.shape, 0))
