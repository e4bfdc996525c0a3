"""Average marginal effects and contrasts on the scale of the response."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray

from .._choices import check_choice, check_kind
from .._entry_point import entry_point
from ..design import Dataset, check_size
from ..engine import Estimates, Regression
from ..fitting import Fit, Fits, Results, averaged, build_ordered_index, label_table
from ..inference import (
    Predicted,
    compute_wald_table,
    exponentiate_table,
    get_df_column,
    snap_to_limits,
)
from ..model import FAR
from ..solver import find_distinct_rows
from ._functions import Functions, apply_weights, sum_means
from ._settings import Names, list_predictors, prepare_comparison, read_at, read_names
from ._steps import bracket_points, find_steps

_CELLS_A_BLOCK = 1 << 21


@entry_point
@np.errstate(all="ignore")
def effects(
    fit: Fit | Fits,
    variable: str,
    *,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    kind: str = "difference",
    level: float = 0.95,
) -> pd.DataFrame:
    """How the expected response, averaged over the fitted rows, depends on one column.

    Each row keeps its other columns and its exposure. A factor, or a column of 0s and 1s, gives a
    contrast of each level with the reference, and so do the steps of a number in `I(age >= 65)`.
    Any other number gives the effect of one unit, from the derivative. The expected response is
    averaged over any random effects.

    Args:
        fit: One fit from a formula, or a batch.
        variable: The column that changes.
        by: Columns of the table: average within each of their groups.
        at: Values for columns of the model, each of which is given to all the rows in turn. For
            `variable` itself, where to take its slope, or the levels to compare, reference first.
        kind: `"difference"`, or `"ratio"`, which is tested against 1 on the log scale.
        level: The coverage of the intervals.

    Returns:
        The columns of `Fit.table`. An effect that the data do not determine is NaN, and one that
        takes a row's mean to a limit has no standard error.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
        >>> jc.effects(fit, "field")["estimate"].round(2).to_dict()
        {'field: Rookery - Nursery': 1.0}
    """
    check_kind("effects", fit, Fit, Fits)
    check_choice("kind of effect", kind, ("difference", "ratio"))
    results = averaged(prepare_comparison(fit._results, [variable], "effects"))
    # Each refit of a bootstrap may have weights of its own.
    data, is_ratio = replace(results.data, weights=results.weighting.values), kind == "ratio"
    used = list_predictors(data, "effects")
    check_choice("variable of the model", variable, used)
    fixed_values = read_at(
        data, at, [*used, *(x for x in data.origin.options.values() if type(x) is str)]
    )
    column, names = data.column(variable, variable), [variable]
    if settings := _find_levels(results, variable) or find_steps(data, variable):
        compared = column.array.take(list(settings.values()))
        if variable in fixed_values:
            settings = dict.fromkeys(fixed_values.pop(variable), 0)
            compared = pd.Series(list(settings)).array
            if len(settings) < 2:
                raise ValueError(f"at= needs two or more values of {variable!r} to compare.")
        first, *others = settings
        names = [f"{variable}: {second} {'/' if is_ratio else '-'} {first}" for second in others]

    grouped, blocks, labels = read_names("by=", by), [], []
    rows_by_label = _find_groups(data, grouped)
    groups = _RowGroups.build(list(rows_by_label.values()), results.spec.weighting(data).population)
    check_size("the effects", prod(map(len, fixed_values.values())) * data.response.size)
    check_size("the effects of each group", len(rows_by_label) * results.estimates.levels.size)
    for values in product(*fixed_values.values()):
        moved = data
        for name, value in zip(fixed_values, values):
            moved = moved.with_values(name, value)
        if settings:
            blocks.append(_compute_contrasts(results, moved, groups, variable, compared, is_ratio))
        else:
            x = moved.column(variable, variable).to_numpy(float)
            neighbours = np.stack([x, *bracket_points(variable, x, column.to_numpy(float))])
            blocks.append(_compute_slopes(results, moved, groups, variable, neighbours, is_ratio))
        labels += [(*values, *group, name) for group in rows_by_label for name in names]

    estimate, (se, df) = Functions.join(blocks).evaluate(results)
    columns = compute_wald_table(estimate, se, level, df) | get_df_column(df, se)
    index = build_ordered_index(labels, [*fixed_values, *grouped, "effect"])
    return label_table(results, exponentiate_table(columns) if is_ratio else columns, index)


class _RowGroups(NamedTuple):
    """The rows of each group, and (..., 1, n) weights that sum to 1 within each."""

    indices: list[Any]
    weights: np.ndarray

    @classmethod
    def build(cls, indices: list[Any], population: np.ndarray) -> _RowGroups:
        weights = np.zeros(population.shape)
        for rows in indices:
            subset = population[..., rows]
            weights[..., rows] = subset / subset.sum(axis=-1, keepdims=True)
        return cls(indices, weights[..., None, :])

    def average_means(
        self,
        regression: Regression,
        means: np.ndarray,
        slopes: list[np.ndarray],
        factors: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        """Return `sum_means` of (..., m, n) `means` times `factors`, as (..., groups, m, 1 + k)."""
        weights, averages = self.weights * factors, []
        for rows in self.indices:
            subset, own_slopes = regression.rows(rows), [slope[..., rows] for slope in slopes]
            arrays = means[..., rows], own_slopes, weights[..., rows]
            averages.append(sum_means(subset.matrices, subset.factor, *arrays))
        return np.stack(averages, axis=-3)

    def compare_limits(self, first: Predicted, second: Predicted) -> np.ndarray:
        """Return (..., groups, m): whether a row's mean is at a limit in only one of the two."""
        differs = (first.limits() != second.limits()) & (self.weights > 0)
        return np.stack([differs[..., rows].any(axis=-1) for rows in self.indices], axis=-2)


def _flatten_groups(values: np.ndarray, terms: np.ndarray, one_sided: np.ndarray) -> Functions:
    """Return the functions of each group in turn."""
    shape = *one_sided.shape[:-2], -1
    values, terms = (array.reshape(*shape, array.shape[-1]) for array in (values, terms))
    return Functions(values, terms, one_sided.reshape(shape))


def _find_groups(data: Dataset, by: list[str]) -> dict[tuple, Any]:
    """The rows that have each combination of these columns' values."""
    if not by:
        return {(): slice(None)}
    columns = [data.column(name, "by").reset_index(drop=True) for name in by]
    groups = columns[0].groupby(columns, observed=True).indices
    return {key if len(by) > 1 else (key,): rows for key, rows in groups.items()}


def _find_levels(results: Results, variable: str) -> dict[object, int]:
    """Each level of a factor, with one of its rows."""
    firsts = results.data.column(variable, variable).reset_index(drop=True).drop_duplicates()
    rows = dict(zip(firsts.tolist(), firsts.index))
    levels = sorted(rows) if firsts.dtype.kind in "mM" else results.data.levels(variable)
    return {level: rows[level] for level in levels}


def _compute_slopes(
    results: Results,
    data: Dataset,
    groups: _RowGroups,
    variable: str,
    points: np.ndarray,
    is_ratio: bool,
) -> Functions:
    """From a parabola through three values near each row's own, which may lie at their end.

    `points` holds the rows' own values, and those just below and above.
    """

    def total(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, Predicted]:
        rows = results.spec.regression(data.with_values(variable, values))
        predictors = [item[..., None, :] for item in results.fitted.predictors(rows)]
        item = Predicted(rows.model, predictors, rows.trials[..., None, :])
        return groups.average_means(rows, *item.compute_mean_and_slopes(), weights), item

    x, low, high = points
    middle = (low + high) / 2
    (below, lowest), (between, _), (above, highest) = (
        total(a, ((x - b) + (x - c)) / ((a - b) * (a - c)))
        for a, b, c in ((low, middle, high), (middle, low, high), (high, low, middle))
    )
    slope, terms = below + between + above, np.abs(below) + np.abs(between) + np.abs(above)
    # A row that leaves its limit within so short a step has no derivative.
    crosses = groups.compare_limits(lowest, highest)
    slope[crosses] = np.nan
    if is_ratio:
        mean = total(x, np.ones(len(x)))[0]
        slope, terms = slope / mean[..., :1], terms / np.abs(mean[..., :1])
        slope[..., 1:] -= slope[..., :1] * _convert_to_log(mean)[..., 1:]
    return _flatten_groups(slope, terms, crosses)


def _compute_contrasts(
    results: Results,
    data: Dataset,
    groups: _RowGroups,
    variable: str,
    values: ExtensionArray,
    is_ratio: bool,
) -> Functions:
    """Each of the column's `values` against the first.

    Rows of one kind change alike with the setting, so designs are built only for an example of
    each kind, and any other row adds its own constant difference from that example.
    """
    spec, estimates, settings = results.spec, results.estimates, np.arange(len(values))
    reference = spec.regression(
        data.with_values(variable, values.take(settings[:1].repeat(len(data.index))))
    )
    examples, kinds = _find_row_kinds(results, data, groups, variable, reference)
    alike, order = examples[kinds], np.argsort(kinds, stable=True)
    starts = np.searchsorted(kinds[order], range(len(examples)))
    apart = reference._replace(
        matrices=tuple(matrix - matrix[..., alike, :] for matrix in reference.matrices)
    )
    kinds_by_group = [np.unique(kinds[rows]) for rows in groups.indices]
    shifts = [
        (item - item[..., alike])[..., None, :]
        for item in _compute_linear_predictors(reference, estimates)
    ]

    def at(indices: np.ndarray) -> tuple[np.ndarray, Predicted]:
        """The average mean with its gradient at each of these settings, and the rows' own."""

        def spread(stacked: np.ndarray) -> np.ndarray:
            return stacked.reshape(*stacked.shape[:-1], len(indices), len(examples))[..., kinds]

        stack = data.rows(np.tile(examples, len(indices)))
        rows = spec.regression(
            stack.with_values(variable, values.take(indices.repeat(len(examples))))
        )
        estimable = results.estimability.distribution(rows, by_gradient=True)
        predictors = [
            spread(np.where(np.abs(limit) == FAR, limit, linear)) + shift
            for limit, linear, shift in zip(
                estimable.predictors, _compute_linear_predictors(rows, estimates), shifts
            )
        ]
        for part, sign in rows.model.get_boundary_signs().items():
            predictors[part] = sign * np.maximum(sign * predictors[part], 0)
        trials = (
            reference.trials[..., None, :]
            + spread(rows.trials)
            - reference.trials[..., None, alike]
        )
        item = Predicted(rows.model, predictors, trials, [*map(spread, estimable.undetermined)])
        mean, slopes = item.compute_mean_and_slopes()
        average = groups.average_means(apart, mean, slopes)
        for slope, matrix, columns in zip(slopes, rows.matrices, rows.slices):
            weighted = apply_weights(slope, groups.weights)[..., order]
            by_kind = np.add.reduceat(weighted, starts, axis=-1)
            stacked = matrix.reshape(
                *matrix.shape[:-2], len(indices), len(examples), matrix.shape[-1]
            )
            for index, subset in enumerate(kinds_by_group):
                pair = by_kind[..., subset], stacked[..., subset, :]
                average[..., index, :, 1:][..., columns] += np.vecmat(*pair)
        return _convert_to_log(average) if is_ratio else average, item

    baseline, at_baseline = at(settings[:1])
    element_count = results.rank.size * len(kinds) + len(examples) * estimates.finite.shape[-1]
    step, averages, one_sided = max(_CELLS_A_BLOCK // element_count, 1), [], []
    for first in range(0, len(settings), step):
        average, item = at(settings[first : first + step])
        averages.append(average)
        one_sided.append(groups.compare_limits(item, at_baseline))
    others = np.concatenate(averages, axis=-2)[..., 1:, :]
    terms = np.abs(others) + np.abs(baseline)
    return _flatten_groups(others - baseline, terms, np.concatenate(one_sided, axis=-1)[..., 1:])


def _find_row_kinds(
    results: Results, data: Dataset, groups: _RowGroups, variable: str, reference: Regression
) -> tuple[np.ndarray, np.ndarray]:
    """Rows of a group are alike if they agree in `variable`'s partners, and in what has a limit."""
    partners: set[str] = set()
    for encoder in data.origin.encoders.values():
        for term in encoder.formula.products:
            columns = {name for expression in term for name in expression.columns}
            partners |= columns - {variable} if variable in columns else set()
    group_codes = np.zeros(len(data.index))
    for code, rows in enumerate(groups.indices):
        group_codes[rows] = code
    features = [group_codes, *(data.column(p, p).factorize()[0] for p in partners)]
    is_infinite = np.count_nonzero(np.atleast_2d(results.estimability.endless), axis=0) > 0
    for matrix, at in zip(reference.matrices, reference.slices):
        features += list(matrix[..., is_infinite[at]].mT.reshape(-1, len(data.index)))
    if factor := reference.factor:
        levels = np.atleast_2d(results.estimates.levels)
        features += list(
            factor.apply(np.where(np.isfinite(levels), 0, np.nan_to_num(levels, nan=1)))
        )
    return find_distinct_rows(np.array(features))


def _compute_linear_predictors(rows: Regression, estimates: Estimates) -> list[np.ndarray]:
    """Each part's predictor, before any limit or edge."""
    parts = zip(rows.matrices, rows.offsets, rows.slices)
    mean, *others = [
        np.matvec(x, estimates.finite[..., columns]) + offset for x, offset, columns in parts
    ]
    if rows.factor:
        mean = mean + rows.factor.apply(np.nan_to_num(estimates.levels, posinf=0, neginf=0))
    return [mean, *others]


def _convert_to_log(mean: np.ndarray) -> np.ndarray:
    """A mean and its gradient, on the log scale."""
    value, gradient = np.split(mean, [1], axis=-1)
    return np.concatenate([np.log(snap_to_limits(value)), gradient / value], axis=-1)
