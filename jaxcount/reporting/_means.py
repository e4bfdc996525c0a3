"""Estimated marginal means, and comparisons between them."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import jax
import numpy as np
import pandas as pd

from .._choices import check_choice, check_kind
from .._entry_point import entry_point
from ..design import Dataset, check_size
from ..fitting import Fit, Fits, Results, build_ordered_index, label_table
from ..inference import (
    Errors,
    Predicted,
    compute_critical_value,
    compute_link_bounds,
    compute_value_and_slope,
    exponentiate_table,
    get_df_column,
    snap_to_limits,
    sum_weighted,
)
from ..model import FAR, Model
from ..runtime import rowwise, split
from ._adjust import ADJUSTMENTS, adjust_comparisons
from ._functions import Functions, pad_to_all_parameters, sum_means
from ._grid import Grid, list_default_values
from ._settings import Names, list_predictors, prepare_comparison, read_at, read_names

_ELEMENTS_PER_BLOCK = 1 << 19
_DIFFERENCE = np.array([1.0, -1.0])


@entry_point
def means(
    fit: Fit | Fits,
    variables: str | Sequence[str],
    *,
    by: Names = None,
    at: Mapping[str, Any] | None = None,
    part: str | None = None,
) -> Means:
    """The model's mean at each level of a factor, adjusted for the rest, as in R's emmeans.

    Each predictor is averaged on its link's scale, with equal weight for the levels of every other
    factor, and only over those that exist where one factor is nested in another. With a zero part
    the cells' expected responses are averaged instead. Numbers, the exposure and the offset are at
    their means, and random effects are 0. A number with just two values, or that enters only
    through `cut` or a comparison, counts as a factor. A binomial's mean is for one trial.

    Args:
        fit: One fit from a formula, or a batch.
        variables: The column, or columns, whose combinations are compared.
        by: Columns within whose levels the comparisons are made.
        at: Values for any columns of the model, in place of a mean or of all levels. For rates,
            set the exposure's column to 1, or `"exposure"` if it was an array.
        part: `"mean"`, `"zero"` or `"dispersion"`, for that part's own parameter. The default is
            the expected response, which includes any zero part.

    Returns:
        `Means`, whose `table()` has the means and whose `contrasts()` compares them.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> found = jc.means(fit, "field")
        >>> found.table()["estimate"].round(3).to_dict()
        {'Nursery': 1.275, 'Rookery': 2.275}
        >>> found.contrasts("reference")["estimate"].round(2).to_dict()
        {'Rookery / Nursery': 1.78}
    """
    check_kind("means", fit, Fit, Fits)
    results, data = fit._results, fit._results.data
    options = {option: x for option, x in data.origin.options.items() if option != "trials"}
    columns = [
        *list_predictors(data, "means"),
        *(x for x in options.values() if isinstance(x, str)),
    ]
    compared, groups = read_names("variables", variables), read_names("by=", by)
    for name in (*compared, *groups):
        check_choice("variable of the model", name, columns)
    if not compared or set(compared) & set(groups):
        raise ValueError("Name at least one variable to compare, and give by= other ones.")
    if part is not None:
        check_choice("part", part, results.family.parts)
    settings = read_at(
        data, at, [*columns, *(w for w, x in options.items() if not isinstance(x, str))]
    )
    if set(data.crossed_columns) & {*settings, *_list_columns_with_coefficients(data)}:
        results = results.with_dummies("a mean that depends on an absorbed column")
    results = prepare_comparison(results, groups + compared, "means")
    values = {name: list_default_values(results, name) for name in columns} | settings
    return Means(Grid(results, values, groups + compared), len(groups), part)


def _list_columns_with_coefficients(data: Dataset) -> list[str]:
    widths = (item for encoder in data.origin.encoders.values() for item in encoder.widths.items())
    return [
        name for term, column_count in widths if column_count for x in term for name in x.columns
    ]


class Means:
    """The result of `means`. What the data do not determine, as over an empty cell, is NaN.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> jc.means(fit, "field").table().round(3)
                 estimate     se  lower  upper
        field
        Nursery     1.275  0.179  0.969  1.678
        Rookery     2.275  0.238  1.852  2.794
    """

    def __init__(self, grid: Grid, by_count: int, part: str | None) -> None:
        results, self._by, self._count = grid.results, by_count, grid.mean_count
        self._results, self._shown = results, {name: grid.values[name] for name in grid.shown}
        self._model = results.spec.model
        self._part = self._model.family.parts.index(part or "mean")
        self._link = self._model.links[self._part]
        is_linear = part is not None or _has_mean_mu(self._model)
        self._functions = _LinearMeans(grid, self._part) if is_linear else _ExpectedResponses(grid)
        reduced = grid.omit_limit_levels() if is_linear and self._part == 0 else {}
        self._reduced = {index: _LinearMeans(subset, 0) for index, subset in reduced.items()}
        self._omitted_counts = np.zeros(results.estimates.status.size, int)
        for index, subset in reduced.items():
            self._omitted_counts[index] = sum(
                len(values) - len(subset.values[name]) for name, values in grid.values.items()
            )

    @np.errstate(all="ignore")
    def table(self, level: float = 0.95) -> pd.DataFrame:
        """The means on the response's scale.

        Args:
            level: The coverage of each interval, which is made on the link's scale.

        Returns:
            `estimate`, `se`, `lower` and `upper`, for each combination of `by` and the variables,
            `df` where the intervals are t intervals, and `omitted_levels` where the averages leave
            out levels of a factor of 10 or more, because their means are at a limit such as 0.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> jc.means(fit, "field").table(0.9)["lower"].round(2).to_dict()
            {'Nursery': 1.01, 'Rookery': 1.91}
        """
        centre, (se, df) = self._combine_means(np.arange(self._count)[:, None], np.ones(1))
        if sign := self._model.get_boundary_signs().get(self._part):
            centre = np.where(sign * centre < 0, np.nan, centre)
        value, slope = rowwise(compute_value_and_slope, self._link, np.clip(centre, -FAR, FAR))
        value = np.where(np.isnan(centre), np.nan, snap_to_limits(value))
        lower, upper = compute_link_bounds(
            self._model, self._part, centre, compute_critical_value(level, df) * se
        )
        columns = {"estimate": value, "se": np.abs(slope) * se, "lower": lower, "upper": upper}
        columns |= get_df_column(df, se)
        if self._reduced:
            columns["omitted_levels"] = self._omitted_counts.repeat(self._count)
        index = build_ordered_index([*product(*self._shown.values())], list(self._shown))
        return label_table(self._results, columns, index)

    @entry_point
    def contrasts(
        self, kind: str = "pairwise", *, adjust: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Comparisons of the means on the link's scale.

        They are ratios, `a / b`, under a log link, and odds ratios under a logit. Under any other
        they are differences of the predictor, `a - b`. For differences in the response, see
        `effects`.

        Args:
            kind: `"pairwise"`, or `"reference"` for each mean against the first.
            adjust: How the p-values and intervals allow for the comparisons within each level of
                `by`: `"tukey"`, `"dunnett"`, `"sidak"`, `"bonferroni"`, `"holm"`, `"fdr"` or
                `"none"`. The default is Tukey's for pairs, and Dunnett's against a reference,
                where Tukey's would become Sidak's. Holm's and the false discovery rate have
                Bonferroni's intervals. Only the comparisons that can be estimated count.
            level: The intervals' joint coverage.

        Returns:
            The columns of `Fit.table`, for each level of `by` and each `contrast`.

        Examples:
            >>> data = {"y": [4, 6, 9, 11, 21, 19], "dose": ["a", "a", "b", "b", "c", "c"]}
            >>> found = jc.means(jc.fit("y ~ dose", data, family="poisson"), "dose")
            >>> found.contrasts("reference")["estimate"].round(2).to_dict()
            {'b / a': 2.0, 'c / a': 4.0}
        """
        check_choice("kind of contrast", kind, ("pairwise", "reference"))
        if adjust is None:
            adjust = "tukey" if kind == "pairwise" else "dunnett"
        check_choice("adjustment", adjust, ADJUSTMENTS)
        if (kind, adjust) == ("pairwise", "dunnett"):
            raise ValueError(
                "Dunnett's adjustment is for kind='reference'. For pairs, use 'tukey'."
            )
        names, levels = list(self._shown), list(self._shown.values())
        labels = [" ".join(map(str, x)) for x in product(*levels[self._by :])]
        size = len(labels)
        if size < 2:
            raise ValueError(f"{names[-1]!r} has one value here. Give two or more with at=.")
        pair_count = self._count * (size if kind == "pairwise" else 2) // 2
        check_size("the contrasts", 50 * pair_count * self._results.estimates.status.size)
        if kind == "pairwise":
            first, second = np.triu_indices(size, 1)
        else:
            first, second = np.arange(1, size), np.zeros(size - 1, int)
            adjust = "sidak" if adjust == "tukey" else adjust
        starts = np.arange(0, self._count, size)[:, None]
        pairs = np.stack([starts + first, starts + second], axis=-1)
        estimate, (se, df) = self._combine_means(pairs.reshape(-1, 2), _DIFFERENCE)
        families = (*estimate.shape[:-1], *pairs.shape[:2])
        estimate, se = estimate.reshape(families), se.reshape(families)
        df = None if df is None else df.reshape(families)
        correlation = self._average_correlation(pairs, se) if adjust == "dunnett" else 0.0
        columns = adjust_comparisons(estimate, se, df, level, adjust, correlation)
        columns |= get_df_column(df, se)
        is_ratio = self._link.name in ("log", "logit")
        pairings = [
            f"{labels[i]} {'/' if is_ratio else '-'} {labels[j]}" for i, j in zip(first, second)
        ]
        index = build_ordered_index(
            [*product(*levels[: self._by], pairings)], [*names[: self._by], "contrast"]
        )
        columns = exponentiate_table(columns) if is_ratio else columns
        return label_table(self._results, columns, index)

    def __repr__(self) -> str:
        return f"Marginal means, with 95% intervals\n{self.table()}"

    def _repr_html_(self) -> str:
        return f"<p>Marginal means, with 95% intervals</p>{self.table().to_html(max_rows=60)}"

    @np.errstate(all="ignore")
    def _combine_means(self, indices: np.ndarray, signs: np.ndarray) -> tuple[np.ndarray, Errors]:
        """Return the sum of `signs` times the means at each row of `indices`, on link scale."""
        estimate, errors = _evaluate_sums(self._functions, self._results, indices, signs)
        for index, functions in self._reduced.items():
            own_estimate, own_errors = _evaluate_sums(functions, functions.results, indices, signs)
            np.atleast_2d(estimate)[index] = own_estimate
            for values, subset_values in zip(errors, own_errors):
                if values is not None:
                    np.atleast_2d(values)[index] = (
                        np.inf if subset_values is None else subset_values
                    )
        return estimate, errors

    @np.errstate(all="ignore")
    def _average_correlation(self, pairs: np.ndarray, se: np.ndarray) -> np.ndarray:
        """Return each family's mean correlation, from the variance of its contrasts' sum."""
        is_estimable = np.isfinite(se).reshape(-1, *pairs.shape[:2]).any(axis=0)
        signs = (is_estimable[..., None] * _DIFFERENCE).reshape(len(pairs), -1)
        total_se = self._combine_means(pairs.reshape(len(pairs), -1), signs)[1].se
        independent, identical = np.nansum(se**2, axis=-1), np.nansum(se, axis=-1) ** 2
        return np.nan_to_num((total_se**2 - independent) / (identical - independent))[..., None]


class _LinearMeans:
    """Means that are linear in one part's coefficients, on the scale of its link."""

    def __init__(self, grid: Grid, part: int) -> None:
        self.results, self.part = grid.results, part
        self.rows, self.level_weights = grid.average_designs()

    def combine(self, indices: np.ndarray, signs: np.ndarray) -> Functions:
        # The difference of two rows may be determined, and finite, though neither row is.
        results, rows, part = self.results, self.rows, self.part
        matrix = _sum_rows(rows.matrices[part], indices, signs)
        offset = _sum_rows(rows.offsets[part][..., None], indices, signs)[..., 0]
        has_levels = part == 0 and signs.sum()  # a large factor's effects cancel in a contrast
        level_weights = self.level_weights if has_levels else None
        estimate = results.estimability.linear(part, matrix, level_weights) + offset
        gradients = np.pad(matrix, [(0, 0), (rows.slices[part].start, 0)])
        gradients = pad_to_all_parameters(results, gradients)
        first_level = 1 + gradients.shape[-1]
        values = np.zeros((*estimate.shape, first_level + len(self.level_weights)))
        values[..., 0], values[..., 1:first_level] = estimate, gradients
        if has_levels:
            values[..., 0] += sum_weighted(results.estimates.levels, self.level_weights)[..., None]
            values[..., first_level:] = self.level_weights
        return Functions(values, np.abs(values), np.zeros((), bool))


class _ExpectedResponses:
    """Averages of the cells' expected responses, on the scale of the mean's link."""

    @np.errstate(all="ignore")
    def __init__(self, grid: Grid) -> None:
        results, (rows, weights) = grid.results, grid.build_cells()
        check_size("the grid of the means", weights.size * results.estimates.status.size)
        means, slopes = results.estimability.distribution(
            rows, by_gradient=True
        ).compute_mean_and_slopes()
        averages = []
        for cells, own_weights in zip(split(weights.size, weights.shape[1]), weights):
            subset = rows.rows(columns := slice(cells.start, cells.stop))
            mean, *own_slopes = (values[..., None, columns] for values in (means, *slopes))
            averages.append(
                sum_means(subset.matrices, subset.factor, mean, own_slopes, own_weights)
            )
        average, link = np.concatenate(averages, axis=-2), rows.model.links[0]
        centre = link.predictor(average[..., :1])
        slope = rowwise(compute_value_and_slope, link, centre)[1]
        self.values = np.concatenate([centre, average[..., 1:] / slope], axis=-1)

    def combine(self, indices: np.ndarray, signs: np.ndarray) -> Functions:
        magnitudes = _sum_rows(np.abs(self.values), indices, np.abs(signs))
        return Functions(_sum_rows(self.values, indices, signs), magnitudes, np.zeros((), bool))


def _evaluate_sums(
    means: _LinearMeans | _ExpectedResponses,
    results: Results,
    indices: np.ndarray,
    signs: np.ndarray,
) -> tuple[np.ndarray, Errors]:
    estimates, signs = results.estimates, np.broadcast_to(signs, indices.shape)
    elements_per_row = indices.shape[1] * (estimates.params.size + estimates.levels.size + 1)
    blocks = [
        means.combine(indices[rows], signs[rows]).evaluate(results)
        for rows in split(len(indices), max(_ELEMENTS_PER_BLOCK // elements_per_row, 1))
    ]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *blocks)


def _sum_rows(values: np.ndarray, indices: np.ndarray, signs: np.ndarray) -> np.ndarray:
    is_used: np.ndarray = signs[..., None] != 0
    terms: np.ndarray = signs[..., None] * values[..., indices, :]
    return np.where(is_used, terms, 0).sum(axis=-2)


def _has_mean_mu(model: Model) -> bool:
    """Whether the expected response is the mean's parameter, as it is not with a zero part."""
    mu = np.array([0.3])
    example = Predicted(model, [link.predictor(mu) for link in model.links], np.ones(1))
    return np.allclose(example.mean(), mu, rtol=1e-12, atol=0)
