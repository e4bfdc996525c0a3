"""The effects of a large factor's levels: their start values, and which are infinite."""

import numpy as np

from ..model import (
    FAR,
    ZERO_DERIVATIVE_ATOL,
    BatchMask,
    CrossedFactors,
    LargeFactor,
    Params,
    PerLevel,
    PerRow,
    compute_slices,
)
from ..objectives import LIMIT_DERIVATIVE_ATOL, Likelihood
from ._start import compute_informative_weights, compute_parameter

_SWEEP_COUNT = 2
# Toward a limit, the inner solver stops where a row's derivatives are below this.
_NEAR_LIMIT_ATOL = 1e-6


def compute_initial_levels(
    likelihood: Likelihood, factor: LargeFactor, weights: PerRow
) -> PerLevel:
    """Return (batch, levels) effects that give each level about its mean response."""
    model, data = likelihood
    typical, trials = data.average(data.response), factor.average(data.trials, weights)
    link, offset = model.links[0], np.where(np.abs(data.offsets[0]) < FAR / 2, data.offsets[0], 0)
    means = model.family.rough_mean(factor.average(data.response, weights), typical, trials)
    with np.errstate(all="ignore"):
        target = np.nan_to_num(link.predictor(means), posinf=0, neginf=0)
    levels = np.atleast_2d(target - factor.average(offset, weights))
    if not isinstance(factor, CrossedFactors):
        return levels
    # Under the log link this is iterative proportional fitting.
    first, *others = compute_slices(factor.sizes)
    levels[:, first.stop :] = 0
    for factor_slice in [*others, first] * _SWEEP_COUNT:
        with np.errstate(all="ignore"):
            fitted = factor.average(compute_parameter(link, offset + factor.apply(levels)), weights)
            levels[:, factor_slice] += np.nan_to_num(
                target - link.predictor(fitted), posinf=0, neginf=0
            )[:, factor_slice]
    return levels


def list_initial_levels(likelihood: Likelihood, factor: LargeFactor) -> list[PerLevel]:
    """Return a start for each local maximum that a level may have."""
    family, data = likelihood.model.family, likelihood.data
    starts = [compute_initial_levels(likelihood, factor, data.weights)]
    if "zero" in family.vanishing_parts:
        # A level's zeros may be explained by a low mean, or not by the mean at all.
        weights = compute_informative_weights(likelihood)
        starts.append(compute_initial_levels(likelihood, factor, weights))
    for limit, bound in zip((-FAR, FAR), family.support(data.trials)) if family.discrete else ():
        is_extreme = factor.transpose(data.weights * (data.response != bound)) == 0
        starts = [np.where(is_extreme, limit, start) for start in starts]
    return starts


@np.errstate(all="ignore")
def mark_level_limits(
    likelihood: Likelihood, factor: LargeFactor, levels: PerLevel, params: Params
) -> PerLevel:
    """Return `levels`, with infinity at a limit and NaN where no row depends on the mean.

    The offsets of `likelihood` must include all latent effects.
    """
    (model, data), has_limits = likelihood, likelihood.model.links[0].unitless
    mean, *others = data.predictors(params)

    def sum_derivatives(mean: PerRow) -> tuple[PerLevel, PerLevel]:
        _, first, second = likelihood.compute_row_derivatives([mean, *others], data.weights)
        sums = np.abs(factor.transpose(first[0])) + np.abs(factor.transpose(second[0][0]))
        return sums, factor.transpose(np.abs(first[0]) + np.abs(second[0][0]))

    magnitudes, sensitivities = sum_derivatives(mean)
    if (is_at_limit := magnitudes < 2 * LIMIT_DERIVATIVE_ATOL * has_limits).any():
        # The predictor of a typical response tells the two limits apart.
        typical = data.average(np.abs(data.response))
        middle = model.family.rough_mean(typical, typical, data.average(data.trials))
        middle = model.links[0].predictor(middle + 1e-300)
        sides = factor.average(np.sign(mean - middle), data.weights)
        levels = np.where(is_at_limit & (np.abs(sides) > 1 - 1e-9), sides * np.inf, levels)
        sensitivities = sum_derivatives(middle)[1]
    return np.where(sensitivities > ZERO_DERIVATIVE_ATOL * has_limits, levels, np.nan)


def find_jointly_separated(
    likelihood: Likelihood, factor: LargeFactor, params: Params
) -> BatchMask:
    """Return whether some levels of crossed factors, which are in the offsets, diverge together.

    Then rows are near a limit, and the other rows do not determine their effects.
    """
    data = likelihood.data
    _, first, second = likelihood.compute_row_derivatives(data.predictors(params))
    is_near_limit = np.abs(first[0]) + np.abs(second[0][0]) < _NEAR_LIMIT_ATOL
    is_near_limit &= (data.weights > 0) & likelihood.model.links[0].unitless
    if factor.factor_count == 1 or not is_near_limit.any():
        return np.zeros(len(params), bool)
    effects = factor.apply(np.random.default_rng(0).standard_normal(factor.size))
    residuals = effects - factor.apply(factor.project(effects, data.weights * ~is_near_limit))
    return (is_near_limit & (np.abs(residuals) > _NEAR_LIMIT_ATOL)).any(axis=1)
