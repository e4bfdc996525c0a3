"""Intervals for the expected response and for new responses."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jax import Array

from ..engine import Estimates, Fitted, Regression
from ..families import Gaussian, InverseGaussian, Link
from ..model import Model, build_partial_derivative
from ..runtime import rowwise
from ._correction import Correction
from ._mixture import find_mixture_quantiles
from ._predicted import Predicted, snap_to_limits
from ._variance import Errors, Uncertainty
from ._wald import Columns, compute_critical_value

# The normal distribution of the mean's predictor, on a grid.
_NODES = np.linspace(-4.5, 4.5, 37)
_SHARES = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
# An inverse Gaussian's quantiles hardly grow once its mean is this many times its estimate.
_MAX_MEAN_RATIO = 100.0
_REFITS_MIXED = 400
_CELLS_A_BLOCK = 1 << 19


def compute_value_and_slope(link: Link, predictor: Array) -> tuple[Array, Array]:
    return link.value(predictor), build_partial_derivative(link.value, 0)(predictor)


class ShiftErrors(NamedTuple):
    """The errors of what latent effects add to the rows' predictors, by part index."""

    covariances: dict[tuple[int, int], np.ndarray]  # (..., rows), given the parameters
    gradients: dict[int, np.ndarray]  # (..., rows, k), in the parameters


def _clip_to_domain(model: Model, predictor: np.ndarray, part: int = 0) -> np.ndarray:
    sign = model.get_boundary_signs().get(part)
    return predictor if sign is None else sign * np.maximum(sign * predictor, 1e-300)


def _map_row_blocks(
    build_columns: Callable[[slice], Columns], rows: int, cells_a_row: int
) -> Columns:
    """The columns for all rows, with working memory that does not grow with their number."""
    step = max(_CELLS_A_BLOCK // max(cells_a_row, 1), 1)
    blocks = [build_columns(slice(first, first + step)) for first in range(0, max(rows, 1), step)]
    return {name: np.concatenate([block[name] for block in blocks], axis=-1) for name in blocks[0]}


@np.errstate(all="ignore")
def compute_delta_interval(
    fitted: Fitted,
    uncertainty: Uncertainty,
    correction: Correction | None,
    rows: Regression,
    distribution: Predicted,
    kind: str,
    level: float,
    shifts: ShiftErrors,
) -> Columns:
    """By the delta method on the scale of the link, so that the ends are possible values."""

    def errors(gradients: np.ndarray, slopes: list[np.ndarray], row_slice: slice) -> Errors:
        if not shifts.gradients:
            return uncertainty.errors(gradients)
        by_part = [slopes[a][..., None] * x[..., row_slice, :] for a, x in shifts.gradients.items()]
        total = np.sum(by_part, axis=0)
        total[..., : gradients.shape[-1]] += gradients
        terms = (
            slopes[a] * slopes[b] * x[..., row_slice] for (a, b), x in shifts.covariances.items()
        )
        return uncertainty.errors(total, sum(terms))

    def build_columns(row_slice: slice) -> Columns:
        matrices, subset = rows.rows(row_slice).matrices, distribution.rows(row_slice)
        mean, slopes = subset.compute_mean_and_slopes()
        gradients = np.concatenate([s[..., None] * x for s, x in zip(slopes, matrices)], axis=-1)
        se, df = errors(gradients, slopes, row_slice)
        # The data bound a mean at its limit on one side only, which the delta method cannot see.
        se[(subset.limits() != 0) | np.isnan(mean)] = np.nan
        if kind == "confidence":
            bounds = _compute_confidence_bounds(
                subset, mean, compute_critical_value(level, df) * se
            )
            return {"estimate": snap_to_limits(mean), "se": se, **bounds}
        gradients[:], gradients[..., rows.slices[0]] = 0, matrices[0]
        spread, df = errors(
            gradients, [np.full(se.shape, a == 0) for a in range(len(slopes))], row_slice
        )
        spread = np.where(np.isnan(se), np.nan, spread) * _compute_widening(level, df)
        factor = _compute_alpha_inflation(fitted, correction, level)[..., None]
        if df is None:
            spread *= np.sqrt(factor)
        scale = correction.scale[..., None] if correction else np.ones(1)
        bounds = _compute_prediction_bounds(subset, spread, factor, scale, level)
        return {
            "estimate": snap_to_limits(mean),
            "se": np.sqrt(scale * subset.var() + se**2),
            **bounds,
        }

    batch_size, column_count = fitted.estimates.status.size, fitted.estimates.params.shape[-1]
    cells_a_row = batch_size * (column_count + 2 * len(_NODES) * (kind == "prediction"))
    return _map_row_blocks(build_columns, rows.weights.shape[-1], cells_a_row)


def compute_link_bounds(
    model: Model, part: int, centre: np.ndarray, half_width: np.ndarray
) -> np.ndarray:
    """(2, ...): a part's parameter at both ends of an interval for its predictor, least first."""
    predictor = _clip_to_domain(model, np.stack([centre - half_width, centre + half_width]), part)
    bounds = snap_to_limits(rowwise(compute_value_and_slope, model.links[part], predictor)[0])
    return np.where(np.isnan(predictor), np.nan, np.sort(bounds, axis=0))


def _compute_confidence_bounds(
    rows: Predicted, mean: np.ndarray, half_width: np.ndarray
) -> Columns:
    link, trials = rows.model.links[0], np.maximum(rows.trials, 1)
    centre = link.predictor(mean / trials)
    spread = half_width / trials / rowwise(compute_value_and_slope, link, centre)[1]
    bounds = compute_link_bounds(rows.model, 0, centre, np.abs(spread)) * rows.trials
    bounds = np.clip(bounds, *rows.model.family.support(rows.trials))
    return dict(zip(("lower", "upper"), np.where(rows.trials == 0, 0, bounds)))


def _compute_prediction_bounds(
    rows: Predicted, se: np.ndarray, factor: np.ndarray, scale: np.ndarray, level: float
) -> Columns:
    """Quantiles of the mixture over the mean's predictor, which has this standard error."""
    model, (centre, *others) = rows.model, rows.predictors
    if (factor != 1).any():
        alpha = factor * rows.parameter("dispersion")
        if "dispersion" in model.family.vanishing_parts:
            # The whole variance is too small by `scale`, and not only its part from alpha.
            baseline, slope = model.family.unit_variance(rows.parameter("mean"), rows.trials)
            alpha = alpha + (scale - 1) * np.where(slope > 0, baseline / slope, 0)
        index, link = model.family.parts[1:].index("dispersion"), model.get_link("dispersion")
        others[index] = np.where(alpha > 0, link.predictor(alpha), others[index])
    se = np.where(np.isnan(rows.var()), np.nan, se)
    if isinstance(model.family, Gaussian) and model.links[0].name == "identity":
        variance = Predicted(model, [centre, *others], rows.trials).var() + se**2
        half_width = compute_critical_value(level, None) * np.sqrt(variance)
        return {"lower": centre - half_width, "upper": centre + half_width}
    errors = np.multiply.outer(_NODES, se)
    if isinstance(model.family, InverseGaussian) and model.links[0].name == "log":
        # Its log-likelihood is quadratic in 1 / mean, so few rows bound the mean weakly from above.
        errors = -np.log(np.maximum(1 - errors, 1 / _MAX_MEAN_RATIO))
    shifted = _clip_to_domain(model, centre + errors)
    return _compute_mixture_bounds(
        Predicted(model, [shifted, *others], rows.trials), _SHARES, level
    )


def _compute_widening(level: float, df: np.ndarray | None) -> np.ndarray:
    return compute_critical_value(level, df) / compute_critical_value(level, None)


def _compute_alpha_inflation(
    fitted: Fitted, correction: Correction | None, level: float
) -> np.ndarray:
    """The factor on an estimated dispersion that gives a Gaussian its exact t interval."""
    if correction:
        return np.asarray(correction.scale * _compute_widening(level, correction.df) ** 2)
    columns = fitted.regression.get_slice("dispersion")
    if fitted.regression.model.family.discrete or columns.start == columns.stop:
        return np.ones(())
    rows, mean_slice = fitted.regression.weights.sum(axis=-1), fitted.regression.slices[0]
    df = rows - fitted.estimates.count_df(mean_slice)
    return rows / df * _compute_widening(level, df) ** 2


def _compute_mixture_bounds(mixture: Predicted, proportions: np.ndarray, level: float) -> Columns:
    probabilities = np.array([1 - level, 1 + level]) / 2
    return dict(
        zip(("lower", "upper"), find_mixture_quantiles(mixture, proportions, probabilities))
    )


def order_limits(values: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The order statistics that enclose `level` of the first axis. NaN counts as extreme."""
    rank = max(int((len(values) + 1) * (1 - level) / 2 + 1e-9), 1) - 1
    lower, upper = (
        sign * np.partition(np.where(np.isnan(values), -np.inf, sign * values), rank, axis=0)[rank]
        for sign in (1, -1)
    )
    unknown = np.isnan(values).all(axis=0)
    return np.where(unknown, np.nan, lower), np.where(unknown, np.nan, upper)


@np.errstate(all="ignore")
def compute_simulated_interval(
    refits: Estimates,
    draws: Estimates,
    rows: Regression,
    distribution: Predicted,
    kind: str,
    level: float,
    undetermined: Callable[[Regression], np.ndarray] | None = None,
) -> Columns:
    """Percentiles of the means of `draws`, or quantiles of the mixture of their distributions.

    The standard errors are those of the `refits`, which have one of the `draws` each.
    `distribution` is that of the rows under the original fit. `undetermined` gives the
    (refits, rows) means that resamples do not determine.
    """
    if kind == "prediction":
        mixed = np.flatnonzero(~np.isnan(refits.loglik))[:_REFITS_MIXED]
        refits, draws = refits.select(mixed), draws.select(mixed)
    if not (count := len(refits.params)):
        unknown = np.full(len(rows.weights), np.nan)
        return {"estimate": distribution.mean(), "se": unknown, "lower": unknown, "upper": unknown}

    def build_columns(row_slice: slice) -> Columns:
        subset, original = rows.rows(row_slice), distribution.rows(row_slice)
        refitted, drawn = (
            Predicted(subset.model, sample.compute_predictors(subset), subset.trials)
            for sample in (refits, draws)
        )
        is_undetermined = undetermined(subset) if undetermined else False
        means = np.where(is_undetermined, np.nan, refitted.mean())
        variance = np.ma.masked_where(np.isnan(means), means).var(axis=0, ddof=1).filled(np.nan)
        if kind == "confidence":
            means = np.where(is_undetermined, np.nan, drawn.mean())
            bounds = dict(zip(("lower", "upper"), order_limits(means, level)))
        else:
            variance += refitted.var().mean(axis=0)
            bounds = _compute_mixture_bounds(drawn, np.full(count, 1 / count), level)
        unknown = np.isnan(original.mean() if kind == "confidence" else original.var())
        columns = {"se": np.sqrt(variance), **bounds}
        masked = {name: np.where(unknown, np.nan, values) for name, values in columns.items()}
        return {"estimate": original.mean(), **masked}

    return _map_row_blocks(build_columns, len(rows.weights), count)
