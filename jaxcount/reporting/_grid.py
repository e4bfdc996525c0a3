"""The reference grid of marginal means: every combination of the factors' levels, with weights."""

from itertools import combinations
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..design import Dataset, check_design_size
from ..engine import Regression
from ..fitting import Results
from ..model import FAR
from ..solver import Status
from ._steps import list_step_values

Values = dict[str, list[Any]]
# A factor with this many levels stands for a population, of which some show no events.
_MIN_LEVELS_TO_OMIT = 10


def list_default_values(results: Results, name: str) -> list[Any]:
    """A factor's levels, a value in each step of a number that has steps, or else its mean."""
    data, column = results.data, results.data.present(name)
    if name in data.crossed_columns:  # any fitted row's, since their effects are averaged apart
        return [column.iloc[0]]
    if levels := data.levels(name):
        return levels
    if column.nunique() == 2:
        return sorted(column.unique().tolist())
    if steps := list_step_values(data, name):
        return steps
    fractions = np.atleast_2d(results.spec.weighting(data).population).mean(axis=0)[column.index]
    return [column.iloc[0] + ((column - column.iloc[0]) * (fractions / fractions.sum())).sum()]


class Grid(NamedTuple):
    """The `values` of each column. Each mean is for a combination of the `shown` columns."""

    results: Results
    values: Values
    shown: list[str]

    @property
    def mean_count(self) -> int:
        return prod(len(self.values[name]) for name in self.shown)

    def build_cells(self, crossed: list[str] | None = None) -> tuple[Regression, np.ndarray]:
        """Return a row for each mean and each combination of `crossed`, by default all the rest.

        The weights have shape (means, combinations), and each row of them sums to 1.
        """
        names = [*self.shown, *(self._averaged_names if crossed is None else crossed)]
        values = {name: self.values[name] for name in names}
        size = prod(map(len, values.values()))
        check_design_size("the grid of the means", size, len(self.results.labels))
        values |= {
            name: column_values[:1]
            for name, column_values in self.values.items()
            if name not in names
        }
        table = pd.MultiIndex.from_product(values.values(), names=list(values)).to_frame(
            index=False
        )
        weights: np.ndarray = np.ones(size)
        for inner, outer, parents in self._find_nestings():
            if inner in names and outer in names:
                sibling_counts = table[outer].map(parents[self.values[inner]].value_counts())
                weights *= np.where(
                    table[inner].map(parents) == table[outer], 1 / sibling_counts, 0
                )
        # A combination that does not exist has no cells. Any weights then show it is not estimable.
        weights = weights.reshape(self.mean_count, -1)
        weights[~weights.any(axis=1)] = 1
        return _build_regression(self.results, table), weights / weights.sum(axis=1, keepdims=True)

    def average_designs(self) -> tuple[Regression, np.ndarray]:
        """Return the average design of each mean, and the weight of any large factor's levels.

        Columns that share no term add their own changes to the design. So only those that interact
        are crossed, where the full grid would grow exponentially with the number of factors.
        """
        results, base = self.results, self.build_cells([])[0]
        total, factor = base, base.factor
        nestings = [{inner, outer} for inner, outer, _ in self._find_nestings()]
        for crossed in _group_interacting(results.data, self._averaged_names, nestings):
            rows, weights = self.build_cells(crossed)
            if results.factor and set(crossed) & set(results.factor.columns):
                factor = rows.factor
            total = total._replace(
                matrices=tuple(
                    matrix + _average_change(new.mT, old.mT, weights).mT
                    for matrix, new, old in zip(total.matrices, rows.matrices, base.matrices)
                ),
                offsets=tuple(
                    offset + _average_change(new, old, weights)
                    for offset, new, old in zip(total.offsets, rows.offsets, base.offsets)
                ),
            )
        if results.data.crossed_columns:
            return _average_crossed_levels(results, total)
        level_weights = (
            factor.transpose(np.ones(1)) / factor.codes.shape[-1] if factor else np.zeros(0)
        )
        return total._replace(factor=None), level_weights

    def omit_limit_levels(self) -> dict[int, Grid]:
        """Return a grid for each batch element that has levels whose means are all at a limit.

        On the link's scale one such level would make every average infinite, so it is left out.
        """
        results, data = self.results, self.results.data
        names = [n for n in self._averaged_names if len(self.values[n]) >= _MIN_LEVELS_TO_OMIT]
        batch_indices = np.flatnonzero(results.estimates.status == Status.separated).tolist()
        grids = {}
        for index in batch_indices if names else ():
            single_fit = results.select_fits(index) if results.is_batch else results
            predictor = single_fit.estimability.distribution(single_fit.regression).predictors[0]
            is_finite = (np.abs(predictor) != FAR) & (single_fit.data.weights > 0)
            values = dict(self.values)
            for name in filter(data.levels, names):
                column = data.present(name)
                estimable = set(column[is_finite[column.index]])
                values[name] = [x for x in values[name] if x in estimable] or values[name]
            if values != self.values:
                grids[index] = Grid(single_fit, values, self.shown)
        return grids

    @property
    def _averaged_names(self) -> list[str]:
        return [
            name
            for name, column_values in self.values.items()
            if name not in self.shown and len(column_values) > 1
        ]

    def _find_nestings(self) -> list[tuple[str, str, pd.Series]]:
        """Return each nested factor with the finest one around it, and each level's parent."""
        data = self.results.data
        assert data.frame is not None
        if not self.results.estimates.aliased.any():
            return []
        absorbed = data.factor.columns if data.factor else ()
        columns = {
            name: data.present(name)
            for name, column_values in self.values.items()
            if name in data.frame
            and name not in absorbed
            and set(column_values) <= set(data.levels(name))
        }
        nestings = {}
        by_level_count = sorted(columns, key=lambda name: columns[name].nunique())
        for outer, inner in combinations(by_level_count, 2):
            pairs = pd.DataFrame({"inner": columns[inner], "outer": columns[outer]}, dtype=object)
            parents = pairs.dropna().drop_duplicates().set_index("inner")["outer"]
            if parents.index.is_unique:
                nestings[inner] = inner, outer, parents
        return list(nestings.values())


def _average_crossed_levels(results: Results, rows: Regression) -> tuple[Regression, np.ndarray]:
    """Weigh the levels by their fitted rows with finite effects, which is estimable."""
    factors, absorbed = results.regression.factor, results.factor
    assert factors and absorbed and rows.factor
    is_finite = np.isfinite(factors.apply(np.atleast_2d(results.estimates.levels))).all(axis=0)
    weights = is_finite * np.atleast_2d(results.weighting.counts).mean(axis=0)
    level_weights = factors.transpose(weights / weights.sum())
    mean, *others = rows.matrices
    mean = mean + rows.factor.apply(absorbed.centres.T).T - level_weights @ absorbed.centres
    return rows._replace(matrices=(mean, *others), factor=None), level_weights


def _average_change(new: np.ndarray, old: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Average along the last axis within each mean. It is exactly 0 for what did not change."""
    changes: np.ndarray = new.reshape(new.shape[:-1] + weights.shape) - old[..., None]
    return np.vecdot(changes, weights)


def _group_interacting(data: Dataset, names: list[str], linked: list[set[str]]) -> list[list[str]]:
    """Split `names` into the smallest groups that no term, and no `linked` set, reaches across."""
    linked, groups = list(linked), [{name} for name in names]
    for part, encoder in data.origin.encoders.items():
        terms = () if part == "random" else (*encoder.formula.terms, *zip(encoder.formula.offsets))
        linked += [{*expression.columns for expression in term} for term in terms]
    for columns in linked:
        if joined := [group for group in groups if group & columns]:
            groups = [group for group in groups if group not in joined]
            groups.append(set().union(*joined))
    return [[name for name in names if name in group] for group in groups]


def _build_regression(results: Results, table: pd.DataFrame) -> Regression:
    """Return the designs of the rows of `table`, for one trial."""
    data, fractions = results.data, results.weighting.population
    assert data.frame is not None
    options: dict[str, Any] = {} if data.trials is None else {"trials": 1}
    for option in ("offset", "exposure"):
        spec = data.origin.options.get(option)
        if option in table and not isinstance(spec, str | None):
            options[option] = table.pop(option)
        elif isinstance(spec, np.ndarray):
            options[option] = np.multiply.outer(np.vecdot(spec, fractions), np.ones(len(table)))
    frame = data.frame.take(np.zeros(len(table), int)).reset_index(drop=True)
    frame[table.columns] = table
    return results.spec.regression(data.encode_new_rows(frame, **options))
