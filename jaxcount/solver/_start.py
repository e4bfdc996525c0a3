"""Start values, from least squares on the scale of the link and from moments."""

from collections.abc import Sequence

import jax
import numpy as np

from ..families import Link
from ..model import Coefficients, Constant, ModelData, Params, PerRow, map_batch_blocks
from ..numerics import namespace
from ..objectives import Likelihood
from ..runtime import rowwise


def project(data: ModelData, part: int, predictor: PerRow) -> Coefficients:
    """Return the coordinates of the predictor nearest to `predictor`. The design is orthonormal."""
    xp, design = namespace(predictor, data.weights), data.designs[part]
    fractions = data.weights / data.weights.sum(axis=-1, keepdims=True)
    if isinstance(design, Constant):
        coordinates = xp.atleast_2d(data.average(predictor))[:, : design.column_count]
    elif predictor.shape[-1] == 1:
        coordinates = predictor * design.transpose(xp.atleast_2d(fractions))
    else:
        coordinates = design.transpose(xp.atleast_2d(predictor * fractions))
    return xp.broadcast_to(coordinates, (data.batch_size, design.column_count))


def _move_into_domain(
    likelihood: Likelihood, part: int, params: Coefficients, typical: PerRow
) -> Coefficients:
    """Blend the coordinates with a constant predictor until every row is valid."""
    if (sign := likelihood.model.get_boundary_signs().get(part)) is None:
        return params
    xp, data = namespace(params), likelihood.data
    design, offset = data.designs[part], data.offsets[part]
    margin = xp.maximum(-sign * offset, 0).max(axis=-1, keepdims=True)
    constant = project(data, part, typical + sign * margin)
    for fraction in (0.5, 0.5, 0.5, 0.5, 0):
        is_valid = (sign * (design.apply(params) + offset) > 0).all(axis=1, keepdims=True)
        params = xp.where(is_valid, params, constant + fraction * (params - constant))
    return params


def _apply_inverse_link(link: Link, predictor: jax.Array) -> jax.Array:
    return link.value(predictor)


def compute_parameter(link: Link, predictor: PerRow) -> PerRow:
    """The commonest links need no executable."""
    if link.name in ("identity", "log"):
        return namespace(predictor).exp(predictor) if link.name == "log" else predictor
    return rowwise(_apply_inverse_link, link, predictor)


def compute_mean_parameter(likelihood: Likelihood, coordinates: Coefficients) -> PerRow:
    """Return each row's mu, from the `coordinates` of the mean."""
    model, data = likelihood
    return compute_parameter(model.links[0], data.designs[0].apply(coordinates) + data.offsets[0])


def compute_informative_weights(likelihood: Likelihood) -> PerRow:
    """Return weights that leave out the zeros if a zero part may explain them."""
    model, data = likelihood
    return data.weights * (data.response > 0) if "zero" in model.family.parts else data.weights


def compute_variance_terms(likelihood: Likelihood, mu: PerRow) -> tuple[PerRow, PerRow, PerRow]:
    """Return squared residuals, and (v0, v1) such that their expectation is about v0 + alpha v1."""
    family, data = likelihood.model.family, likelihood.data
    residual = data.response - (mu * data.trials if family.has_trials else mu)
    return residual * residual, *family.unit_variance(mu, data.trials)


def fit_mean_by_least_squares(likelihood: Likelihood, weights: PerRow) -> Coefficients:
    """Return the mean's coordinates that are nearest to the responses on the scale of the link."""
    (model, data), xp = likelihood, namespace(likelihood.data.response)
    family, link = model.family, model.links[0]
    average = data.average(data.response, weights)
    initial_means = family.rough_mean(data.response, average, data.trials)
    target, typical = (
        link.predictor(initial_means),
        link.predictor(data.average(xp.abs(initial_means))),
    )
    if xp is not np or not np.isfinite(target.sum()):
        target = xp.where(xp.isfinite(target), target, typical)
    target = target - data.offsets[0]
    if weights is not data.weights:
        target = xp.where(weights > 0, target, data.average(target, weights))
    return _move_into_domain(likelihood, 0, project(data, 0, target), typical)


def _compute_mean_start(likelihood: Likelihood, weights: PerRow) -> tuple[Coefficients, PerRow]:
    """Return the mean's coordinates, and the mean parameter that they give."""
    (model, data), xp = likelihood, namespace(likelihood.data.response)
    params = fit_mean_by_least_squares(likelihood, weights)
    mu = compute_mean_parameter(likelihood, params)
    if model.links[0].name != "log" or model.family.has_trials:
        return params, mu
    # A mean of logarithms falls short of the logarithm of the mean.
    shortfall = data.average(data.response, weights) / data.average(mu, weights)
    shortfall = xp.where(shortfall > 0, shortfall, 1)
    return params + project(data, 0, xp.log(shortfall)), mu * shortfall


def _estimate_alpha_by_moments(likelihood: Likelihood, mu: PerRow, weights: PerRow) -> PerRow:
    xp, average = namespace(mu), likelihood.data.average
    squares, baseline, slope = compute_variance_terms(likelihood, mu)
    weights = weights / (baseline + slope + xp.finfo(mu.dtype).tiny)
    weights = weights / weights.sum(axis=-1, keepdims=True)
    mean_baseline, mean_slope = average(baseline, weights), average(slope, weights)
    alpha = (average(squares, weights) - mean_baseline) / mean_slope
    if not likelihood.model.family.discrete:
        return xp.maximum(alpha, 1e-40)
    doubling = mean_baseline / mean_slope
    # With no baseline, alpha = 1 is the Poisson, under which no count is far from possible.
    return xp.where(
        doubling > 0, xp.fmin(xp.fmax(alpha, 0.1 * doubling), 5 + doubling), xp.fmax(alpha, 1)
    )


def compute_constant_coordinates(likelihood: Likelihood, part: int, value: PerRow) -> Coefficients:
    """Return the coordinates that come nearest to giving every row of `part` this `value`."""
    model, data = likelihood
    predictor = model.links[part].predictor(value)
    coordinates = project(data, part, predictor - data.offsets[part])
    return _move_into_domain(likelihood, part, coordinates, predictor)


def compute_constant_mean(likelihood: Likelihood) -> Coefficients:
    """Return the mean's coordinates with no slopes."""
    (model, data), weights = likelihood, compute_informative_weights(likelihood)
    typical = data.average(data.response, weights)
    initial_means = model.family.rough_mean(typical, typical, data.average(data.trials))
    predictor = model.links[0].predictor(initial_means)
    flat = project(data, 0, predictor - data.average(data.offsets[0]))
    return _move_into_domain(likelihood, 0, flat, predictor)


def compute_start_values(likelihood: Likelihood) -> Params:
    """Return coordinates near the maximum, which depend on the data and the model alone."""
    batch_size, row_count = likelihood.data.batch_size, likelihood.data.row_count
    return map_batch_blocks(
        _compute_block_start_values, likelihood, batch_size=batch_size, element_count=row_count
    )


@np.errstate(all="ignore")
def _compute_block_start_values(likelihood: Likelihood) -> Params:
    (model, data), weights = likelihood, compute_informative_weights(likelihood)
    mean, mu = _compute_mean_start(likelihood, weights)
    coordinates, xp = [mean], namespace(mean)
    for index, part in enumerate(model.family.parts[1:], start=1):
        if part == "dispersion":
            value = _estimate_alpha_by_moments(likelihood, mu, weights)
        elif part == "zero":
            value = xp.clip(0.8 * data.average(1.0 * (data.response == 0)), 0.02, 0.9)
        else:
            value = xp.full(1, model.family.other_parts[part].start)
        coordinates.append(compute_constant_coordinates(likelihood, index, value))
    return xp.concatenate(coordinates, axis=1).astype(float)


@np.errstate(all="ignore")
def project_predictors(
    likelihood: Likelihood, links: Sequence[Link], predictors: Sequence[PerRow]
) -> Params:
    """Return the coordinates nearest to `predictors`, which are on the scales of `links`."""
    (model, data), coordinates = likelihood, []
    for part, (link, predictor) in enumerate(zip(links, predictors)):
        if model.is_level(part):
            value = compute_parameter(link, predictor[..., :1])
            coordinates.append(
                compute_constant_coordinates(likelihood, part, value * (value > 1e-40))
            )
        else:
            coordinates.append(project(data, part, predictor - data.offsets[part]))
    return namespace(*coordinates).concatenate(coordinates, axis=1)
