"""Residuals, and the statistics that sum them."""

import numpy as np
import scipy

from .._choices import check_choice
from ..engine import Fitted, Regression, estimates, map_posterior_blocks
from ..families import RowDistribution
from ..model import spans
from ..solver import Status, solve
from ._predicted import Predicted, snap_to_limits
from ._weighting import Weighting, sum_weighted

# Users often draw their data with the same seed. Reusing its numbers would show a false trend.
_OWN_STREAM = 0x9E3779B9


def build_fitted_distribution(fitted: Fitted, rng: np.random.Generator | None = None) -> Predicted:
    """Random effects are at their modes, or with `rng` drawn given the responses.

    Modes follow their rows' noise. Such a draw is as the true effects are, if the model is right.
    """
    predictors = fitted.predictors()
    if fitted.regression.groupings:
        shifts = map_posterior_blocks(
            fitted, lambda posterior, _: posterior.draw_shifts(rng) if rng else posterior.shifts()
        )
        for part, shift in shifts.items():
            predictors[part] = predictors[part] + shift.reshape(predictors[part].shape)
    return Predicted(fitted.regression.model, predictors, fitted.regression.trials)


def residuals(fitted: Fitted, weighting: Weighting, kind: str, seed: int = 0) -> np.ndarray:
    check_choice("kind of residual", kind, ("quantile", "pearson", "deviance", "response"))
    if kind == "quantile":
        rng = np.random.default_rng([seed, _OWN_STREAM])
        return compute_quantile_residuals(
            build_fitted_distribution(fitted, rng), fitted.response, rng
        )
    distribution, y = build_fitted_distribution(fitted), fitted.response
    mean, variance = distribution.moments()
    if kind == "pearson":
        return snap_to_limits(y - mean) * np.sqrt(weighting.precision / (variance + 1e-300))
    if kind == "deviance":
        precision = weighting.values if weighting.kind == "precision" else 1
        units = distribution.apply(RowDistribution.unit_deviance, y)
        return np.sign(y - mean) * np.sqrt(precision * units)
    return y - snap_to_limits(mean)


def compute_quantile_residuals(
    distribution: Predicted, y: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Dunn and Smyth's: normal scores of a point drawn within each response's step of the cdf."""
    below, above = distribution.apply(RowDistribution.tails, y)
    if distribution.model.family.discrete:
        before, from_here = distribution.apply(RowDistribution.tails, y - 1)
        fraction = rng.random(below.shape)
        below, above = (
            before + fraction * (below - before),
            above + (1 - fraction) * (from_here - above),
        )
    # The smaller tail keeps its digits. The floor keeps an outlier's residual finite.
    scores = scipy.special.ndtri(np.maximum(np.minimum(below, above), 1e-300))
    return np.where(below < above, scores, -scores)


def compute_pearson_terms(fitted: Fitted, weighting: Weighting) -> np.ndarray:
    """What one observation of each row adds to Pearson's statistic."""
    mean, variance = build_fitted_distribution(fitted).moments()
    squares = snap_to_limits(fitted.response - mean) ** 2
    return weighting.beside_distribution * squares / (variance + 1e-300)


def compute_pearson_statistic(fitted: Fitted, weighting: Weighting) -> np.ndarray:
    return sum_weighted(compute_pearson_terms(fitted, weighting), weighting.counts)


def deviance(fitted: Fitted, weighting: Weighting) -> np.ndarray:
    units = build_fitted_distribution(fitted).apply(RowDistribution.unit_deviance, fitted.response)
    return sum_weighted(units, weighting.counts * weighting.prior)


def null_deviance(fitted: Fitted, weighting: Weighting) -> np.ndarray:
    """As in R: the mean keeps its offset and any intercept, and other parts stay as fitted."""
    full, ones = fitted.regression, np.ones((fitted.response.shape[-1], 1))
    intercept = ones if full.factor or spans(full.matrices[0], ones, full.weights) else ones[:, :0]
    failed = np.asarray(fitted.estimates.status == Status.failed)
    others = [np.where(failed[..., None], 1, predictor) for predictor in fitted.predictors()[1:]]
    matrices, offsets = (intercept, *(ones[:, :0] for _ in others)), (full.offsets[0], *others)
    null = Regression(full.model, matrices, offsets, full.weights, full.trials)
    problem = null.problem(np.atleast_2d(fitted.response))
    null_estimates = estimates(null.model, problem, solve(problem))
    deviances = deviance(Fitted(null, fitted.response, null_estimates), weighting).reshape(
        failed.shape
    )
    return np.where(failed & bool(others), np.nan, deviances)
