"""Which maxima may not be the highest, and where to start in search of another.

A multistart costs several more fits, so most fits skip it.
"""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple, cast

import numpy as np
from jax import lax

from ..families import Family
from ..model import (
    ONES,
    Array,
    BatchMask,
    Constant,
    Dense,
    Design,
    Level,
    ModelData,
    Params,
    PerRow,
    assign,
    select_batch,
    set_shared_ndims,
)
from ..numerics import namespace
from ..objectives import Likelihood
from ..runtime import map_blocks
from ._problem import Problem, compute_doubling_alpha
from ._solution import Solution, Status
from ._start import (
    compute_constant_coordinates,
    compute_constant_mean,
    compute_informative_weights,
    compute_mean_parameter,
    compute_variance_terms,
    fit_mean_by_least_squares,
    project,
)

# On a log scale, a standard error above this leaves a part weakly determined.
_MAX_RELIABLE_SE = 0.3
# In simulations of true models, a second maximum always came with the information on alpha in fewer
# than 5 rows.
_MIN_EFFECTIVE_ROW_COUNT = 10
# Two groups' likelihood has one maximum in alpha unless one is over twice as sensitive to it.
_MAX_EVEN_RATIO = 2.0
#: (alpha, probability of a structural zero): opposite ways to divide the excess variance.
_ALTERNATIVE_VALUES = ((3.0, 0.01), (0.0, 0.5), (0.3, 0.5))
USUAL_START_COUNT = 2
# On a log scale.
_MAX_RELIABLE_MEAN_SE = 0.1
#: The tolerance to which the mean converges before the other parts move.
APPROXIMATE_TOLERANCE = 1e-2
# In standard deviations of the covariates.
_LEVERAGE_DISTANCE = 5.0
#: On a log scale, for a standard deviation of a covariate.
SLOPE = 1.5
# (slope, reduction of the intercept). A reduction keeps the rows that the slope favours near their
# first values. Without one they start above, and can reach a maximum with outliers.
_PERTURBATIONS = ((SLOPE, SLOPE**2), (3.0, 0.0), (3.0, 6.0), (4.2, 4.0))
# A steeper slope is diverging toward a degenerate maximum.
_DEGENERATE_SLOPE = 3 * SLOPE
# In simulations, a maximum at another slope came with a standard error above this.
_MAX_RELIABLE_SLOPE_SE = 0.12
MIN_ROWS_PER_COLUMN = 20
#: The most columns of one design that get separate starts.
MAX_PERTURBED_COLUMNS = 6
# A part on a log scale cannot start at 0. This is its fraction of the variance instead.
_NEGLIGIBLE_VARIANCE_FRACTION = 1e-4
# Behrens and Fisher's problem has a second maximum only if a shift of the mean would explain half
# of some level's variance. The test for that is approximate, so it asks for less.
_MAX_EXPLAINED_FRACTION = 0.35
# The fraction by which rows must miss their variance, and the squared residual allowed for chance.
# Groups are many and small, so they must miss it by more.
_OVERALL_MISFIT, _GROUP_MISFIT = (0.5, 0), (0.8, 16)
# An entry of an orthonormal design that counts as zero.
_DESIGN_ENTRY_ATOL = 1e-6


@np.errstate(all="ignore")
def may_have_higher_maximum(
    problem: Problem, solution: Solution, *, well_specified: bool
) -> BatchMask:
    """Return which fits have little information on a vanishing part, or rows that disagree.

    Rows that were simulated from the model do not disagree, so they are not checked for it.
    """
    xp = namespace(solution.params)
    may_be_multimodal = problem.vanishing | (problem.unitless & (not is_concave_in_mean(problem)))
    if not may_be_multimodal.any():
        return xp.zeros(len(solution.params), bool)
    se = xp.sqrt(xp.abs(xp.diagonal(solution.covariance, axis1=1, axis2=2)))
    is_weak = (se > _MAX_RELIABLE_SE) | (problem.bounded & (solution.params < 3 * se))
    needs_multistart = (solution.status != int(Status.converged)) | (
        is_weak & may_be_multimodal
    ).any(axis=1)
    if not is_concave_in_mean(problem):
        needs_multistart = (
            needs_multistart | _has_leverage_point(problem.data) | has_few_rows_per_column(problem)
        )
    if not _has_dispersion_level(problem):
        if well_specified:
            return needs_multistart
        return needs_multistart | levels_disagree(problem, solution.params, ~needs_multistart)
    # A weak alpha has one maximum if many rows inform it, and all else is well determined.
    is_certain = solution.failed
    if not is_concave_in_mean(problem):
        is_uncertain = (is_weak | (se == 0)) & may_be_multimodal & ~problem.of_part("dispersion")
        is_certain = is_uncertain.any(axis=1) | may_mislead_mean(problem, solution)
        is_certain = needs_multistart & (is_certain | (solution.status > int(Status.boundary)))
    has_few_rows = _test_where(
        _few_rows_inform_alpha, problem, solution.params, needs_multistart & ~is_certain
    )
    needs_multistart = has_few_rows | is_certain
    if not well_specified:
        needs_multistart = needs_multistart | _test_where(
            _rows_disagree, problem, solution.params, ~needs_multistart
        )
    return needs_multistart


def is_concave_in_mean(problem: Problem) -> bool:
    """Return whether one dispersion for all rows leaves the mean a single maximum."""
    (family, links), designs = (problem.model.family, problem.model.links), problem.data.designs
    has_one_dispersion = all(isinstance(design, Constant) for design in designs[1:])
    return links[0].name in family.concave_links and has_one_dispersion


def has_few_rows_per_column(problem: Problem) -> BatchMask:
    """Return whether a part that can vanish has too few rows to rule out other maxima."""
    family, data = problem.model.family, problem.data
    widths = [
        design.column_count
        for part, design in zip(family.parts, data.designs)
        if part in family.vanishing_parts and not isinstance(design, Constant)
    ]
    is_few = data.weights.sum(axis=-1) < MIN_ROWS_PER_COLUMN * max(widths, default=0)
    return namespace(data.weights, data.response).broadcast_to(is_few, (data.batch_size,))


def _has_leverage_point(data: ModelData) -> BatchMask:
    """Return whether a design has a row so extreme that the fit may either follow or ignore it."""
    xp = namespace(data.weights, data.response)
    has_point = xp.zeros(data.batch_size, bool)
    for design in data.designs:
        if isinstance(design, Dense):
            distance = xp.square(design.columns).sum(axis=-2) * (data.weights > 0)
            has_point = has_point | (
                distance.max(axis=-1) > design.column_count + _LEVERAGE_DISTANCE**2
            )
    return has_point


def _has_dispersion_level(problem: Problem) -> bool:
    parts = problem.model.family.parts
    return "dispersion" in parts and problem.model.is_level(parts.index("dispersion"))


def _test_where(
    test: Callable[[Likelihood, Params], BatchMask],
    problem: Problem,
    params: Params,
    mask: BatchMask,
) -> BatchMask:
    """Return `mask & test(...)`, and test as few other batch elements as possible."""
    if namespace(params) is not np:
        return lax.cond(mask.any(), lambda: mask & test(problem.likelihood, params), lambda: mask)
    if not (indices := np.flatnonzero(mask)).size:
        return mask

    def test_block(block: slice) -> BatchMask:
        return test(select_batch(problem.likelihood, indices[block]), params[indices[block]])

    return assign(
        mask.copy(), indices, map_blocks(test_block, len(indices), problem.data.row_count)
    )


def _compute_means(likelihood: Likelihood, params: Params) -> PerRow:
    return compute_mean_parameter(likelihood, params[:, likelihood.data.slices[0]])


def _few_rows_inform_alpha(likelihood: Likelihood, params: Params) -> BatchMask:
    """Return whether rows differ in their information at alpha = 0, and few of them have it."""
    (model, data), xp = likelihood, namespace(params)
    baseline, slope = model.family.unit_variance(_compute_means(likelihood, params), data.trials)
    information = xp.square(slope / baseline)
    weighted = data.weights * information
    effective = weighted.sum(axis=1) ** 2 / xp.vecdot(weighted, information + 0 * weighted)
    is_even = information.max(axis=1) < _MAX_EVEN_RATIO**2 * information.min(axis=1)
    return ~is_even & ~(effective >= _MIN_EFFECTIVE_ROW_COUNT)


def levels_disagree(problem: Problem, params: Params, mask: BatchMask) -> BatchMask:
    """Return where `mask` is true and some extreme or level of the dispersion's design misfits."""
    family, data = problem.model.family, problem.data
    design = dict(zip(family.parts, data.designs)).get("dispersion")
    if not isinstance(design, Dense) or not problem.unitless[problem.of_part("dispersion")].all():
        return mask & False
    return _test_where(_levels_disagree, problem, params, mask)


def _levels_disagree(likelihood: Likelihood, params: Params) -> BatchMask:
    (model, data), xp = likelihood, namespace(params)
    part, weights = model.family.parts.index("dispersion"), compute_informative_weights(likelihood)
    design, mu = data.designs[part], _compute_means(likelihood, params)
    squares, baseline, slope = compute_variance_terms(likelihood, mu)
    variance = baseline + xp.exp(data.predictors(params)[part]) * slope
    sign = xp.sign(data.response - (mu * data.trials if model.family.has_trials else mu))
    residual = sign * xp.sqrt(squares / variance)
    # Truncation shifts all residuals, which is no disagreement.
    residual = weights * (residual - data.average(residual, weights))
    shifts = data.designs[0].gram(residual / weights.sum(axis=-1, keepdims=True), design)
    about_mean = (
        xp.square(shifts).sum(axis=1).max(axis=1) > _MAX_EXPLAINED_FRACTION / design.column_count
    )
    if "dispersion" not in model.family.vanishing_parts:
        return about_mean
    columns = design.columns[..., :MAX_PERTURBED_COLUMNS, :]
    sides = Dense(1.0 * (xp.concatenate([columns, -columns], axis=-2) > _DESIGN_ENTRY_ATOL))
    return about_mean | _sides_disagree(squares / variance - 1, slope / baseline, weights, sides)


def _rows_disagree(likelihood: Likelihood, params: Params) -> BatchMask:
    """Return whether the rows most or least sensitive to alpha miss their fitted variance."""
    model, data = likelihood
    squares, baseline, slope = compute_variance_terms(
        likelihood, _compute_means(likelihood, params)
    )
    part = model.family.parts.index("dispersion")
    alpha = cast(Level, model.links[part]).parameter(params[:, data.slices[part]])
    excess, weights = (
        squares / (baseline + alpha * slope) - 1,
        compute_informative_weights(likelihood),
    )
    return _sides_disagree(excess, slope / baseline, weights, ONES)


def _sides_disagree(
    excess: PerRow, sensitivity: PerRow, weights: PerRow, groups: Design
) -> BatchMask:
    """Return the same within any of `groups`, whose columns are indicators of their rows."""
    xp = namespace(excess)
    midway = xp.sqrt(sensitivity.min(axis=1) * sensitivity.max(axis=1))[:, None]
    upper = weights * (sensitivity > midway)
    disagree = xp.zeros(len(excess), bool)
    fraction, slack = _OVERALL_MISFIT if groups is ONES else _GROUP_MISFIT
    for side in (upper, weights - upper):
        weighted = side * excess
        count, total, squared = map(groups.transpose, (side, weighted, weighted * excess))
        is_clear = (total * total > 9 * squared) & (xp.abs(total) > fraction * count)
        disagree |= (is_clear | (total > 1.5 * count + slack)).any(axis=1)
    return disagree


def may_mislead_mean(problem: Problem, solution: Solution) -> BatchMask:
    """Return whether the mean is so uncertain that `USUAL_START_COUNT` starts are too few."""
    xp = namespace(solution.params)
    variance = xp.diagonal(solution.covariance, axis1=1, axis2=2)
    is_uncertain = problem.of_mean & ~(
        problem.unitless & (variance > 0) & (variance < _MAX_RELIABLE_MEAN_SE**2)
    )
    return is_uncertain.any(axis=1) | solution.failed | _has_leverage_point(problem.data)


@np.errstate(all="ignore")
def list_alternative_starts(problem: Problem, start: Params) -> list[Params]:
    """Return `start` with the vanishing parts dividing the excess variance in opposite ways, and
    with a constant mean if that may have several maxima.
    """
    xp, (model, data), starts = namespace(start), problem.likelihood, []
    family, of_mean = model.family, np.s_[:, data.slices[0]]
    vanishing = [i for i, part in enumerate(family.parts) if part in family.vanishing_parts]
    for alpha, zero in _ALTERNATIVE_VALUES[: len(vanishing) + bool(vanishing)]:
        params = start.copy()
        for index in vanishing:
            is_probability = family.get_range(family.parts[index])[1] == 1
            value = xp.full(1, zero if is_probability else alpha)
            if not (is_probability or alpha or model.is_level(index)):
                value = _NEGLIGIBLE_VARIANCE_FRACTION * xp.minimum(
                    compute_doubling_alpha(model, data), 1
                )
            coordinates = compute_constant_coordinates(problem.likelihood, index, value)
            params = assign(params, np.s_[:, data.slices[index]], coordinates)
        if zero < 0.5 and "zero" in family.vanishing_parts:
            # A zero at a large mean pulls on nothing, so here the mean starts by explaining them.
            params = assign(
                params, of_mean, fit_mean_by_least_squares(problem.likelihood, data.weights)
            )
        starts.append(params)
    if model.links[0].name not in family.concave_links:
        starts.append(assign(start.copy(), of_mean, compute_constant_mean(problem.likelihood)))
    return starts


def generate_perturbed_starts(
    problem: Problem, start: Params, best: Solution
) -> Iterator[tuple[BatchMask, Params]]:
    """Yield a mask of fits, and `start` with an uncertain slope at one of `_PERTURBATIONS`.

    The extremes of a covariate compete for the excess variance, and each may have a maximum.
    """
    xp, (model, data) = namespace(start), problem.likelihood
    variances = xp.diagonal(best.covariance, axis1=1, axis2=2)
    is_open = (variances > _MAX_RELIABLE_SLOPE_SE**2) | (
        variances == 0
    )  # a part that has vanished has none
    for part, (link, design, part_slice) in enumerate(zip(model.links, data.designs, data.slices)):
        if (
            isinstance(design, Dense)
            and link.unitless
            and _may_perturb(model.family, part, link.name)
        ):
            varies = xp.ptp(design.columns, axis=-1) > _DESIGN_ENTRY_ATOL
            is_needed = (is_open[:, part_slice] & varies).any(axis=1)
            if part:  # In simulations, a factor's other starts reached every maximum that these do.
                is_needed = is_needed & ~_is_factor(design)
            for slope, reduction in _PERTURBATIONS if part else [(SLOPE, 0.0)]:
                lower = start[:, part_slice] - project(data, part, xp.full(1, reduction))
                base = assign(start.copy(), np.s_[:, part_slice], lower)
                for column, sign in product(
                    range(min(design.column_count, MAX_PERTURBED_COLUMNS)), (1, -1)
                ):
                    axis = np.arange(start.shape[1]) == part_slice.start + column
                    yield is_needed & varies[..., column], base + sign * slope * axis


def _is_factor(design: Dense) -> Array | np.bool_:
    """Return whether the design has only as many distinct rows as columns."""
    xp = namespace(design.columns)
    # With irrational weights, different rows have different sums.
    sums = xp.sort(np.exp(np.linspace(0, 1, design.column_count)) @ design.columns, axis=-1)
    return (xp.diff(sums, axis=-1) > _DESIGN_ENTRY_ATOL).sum(axis=-1) < design.column_count


def _may_perturb(family: Family, part: int, link: str) -> bool:
    if part == 0:
        return link not in family.concave_links
    return family.parts[part] in family.vanishing_parts


@set_shared_ndims(parts=2)
class Steepness(NamedTuple):
    """Measures the slopes of the parts that can vanish, without a pass over the rows."""

    parts: Array  # (k, parts), with 1 for each part's coordinates
    flat: Params  # the coordinates of a predictor that is 1 in every row

    @classmethod
    def of(cls, problem: Problem) -> Steepness:
        family, xp = problem.model.family, namespace(problem.data.response)
        masks = [problem.of_part(name) for name in family.parts]
        flat = [project(problem.data, part, xp.ones(1)) for part in range(len(masks))]
        is_counted = problem.vanishing & problem.unitless
        return cls(1.0 * (np.array(masks) & is_counted).T, xp.concatenate(flat, axis=1))

    def exceeds(self, params: Params, slope: float = _DEGENERATE_SLOPE) -> BatchMask:
        """Return whether some part's predictor has a standard deviation above `slope`."""
        variances = (params * params) @ self.parts - ((params * self.flat) @ self.parts) ** 2
        return (variances > slope**2).any(axis=1)
