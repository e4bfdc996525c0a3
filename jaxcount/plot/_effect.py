"""The fitted mean along one variable, over the data."""

from collections.abc import Mapping
from dataclasses import dataclass
from textwrap import fill
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patheffects import withStroke

from .._choices import check_choice
from .._entry_point import entry_point
from ..fitting import Fit
from ..resampling import Bootstrap
from ._arguments import check_fit
from ._canvas import (
    GUIDE,
    PALETTE,
    check_levels,
    compute_positions,
    draw_points,
    label,
    legend,
    name_levels,
    panel,
)
from ._words import format_level, percent, setting

_CURVE_POINTS = 100
# Dots at so few values of a number would hide each other, and are spread as at a factor's levels.
_FEW_VALUES = 12
# How much a dot fades if its row is at other levels than the curve.
_FADED = 0.3
# The y axis shows this much of the data, and half as far again as they and the intervals reach.
_BULK, _HEADROOM = (0.05, 0.95), 0.5
# A white edge keeps a curve visible over a crowd of dots of its own colour.
_HALO = [withStroke(linewidth=3.5, foreground="white")]


@dataclass(frozen=True)
class _Rows:
    """The columns that predictions depend on, for the rows that have them all and any weight."""

    fit: Fit
    columns: dict[str, pd.Series]
    observed: np.ndarray
    weights: np.ndarray
    #: Offset, exposure and trials: a column's name, or else a value for each row.
    options: dict[str, str | np.ndarray]

    @classmethod
    def build(cls, fit: Fit) -> Self:
        data = fit._results.data
        assert data.frame is not None
        names = [name for used in data.variables.values() for name in used]
        names = [name for name in names if name not in data.grouping_columns]
        data = data.rows(np.flatnonzero((data.weights > 0) & data.frame[names].notna().all(axis=1)))
        options = {
            option: spec if isinstance(spec, str) else np.broadcast_to(spec, len(data.index))
            for option, spec in data.origin.options.items()
        }
        names += [spec for spec in options.values() if isinstance(spec, str)]
        columns = {name: data.column(name, name) for name in names}
        return cls(fit, columns, data.response, data.weights, options)

    def quantiles(self, values: Any, fractions: Any) -> Any:
        return np.quantile(values, fractions, weights=self.weights, method="inverted_cdf")[()]

    def levels(self, name: str) -> list[Any]:
        present = set(self.columns[name].unique())
        return [level for level in self.fit._results.data.levels(name) if level in present]

    def typical(self, name: str) -> Any:
        """A number's median, or a factor's commonest level."""
        column = self.columns[name]
        if levels := self.levels(name):
            codes = pd.Index(levels).get_indexer(column)
            return levels[np.bincount(codes[codes >= 0], self.weights[codes >= 0]).argmax()]
        return self.select_quantiles(column, [0.5]).iloc[0]

    def match_levels(self, settings: dict[str, Any]) -> np.ndarray:
        """Whether each row is at those of the settings that are levels of factors."""
        same = [self.columns[name] == x for name, x in settings.items() if self.levels(name)]
        return np.all([np.ones(len(self.weights), bool), *same], axis=0)

    def is_unit(self, name: str) -> bool:
        """Whether the column is nothing but the exposure or the trials."""
        in_formulas = any(name in used for used in self.fit._results.data.variables.values())
        offset = self.options.get("offset")
        return not in_formulas and not (isinstance(offset, str) and offset == name)

    def select_quantiles(self, column: pd.Series, fractions: list[float]) -> pd.Series:
        """Distinct quantiles, of numbers or of dates."""
        ranks, distinct = pd.factorize(column, sort=True)
        return pd.Series(distinct[np.unique(self.quantiles(ranks, fractions))])

    def split(self, by: str | None) -> tuple[list[Any], np.ndarray]:
        """The value of `by` for each curve, and the curve to which each row belongs."""
        if by is None:
            return [None], np.zeros(len(self.weights), int)
        if levels := self.levels(by):
            if len(levels) > len(PALETTE):
                raise ValueError(
                    f"by= has {len(levels)} levels, and the limit is {len(PALETTE)}. Put it on "
                    "the x axis instead."
                )
            return levels, pd.Index(levels).get_indexer(self.columns[by])
        quantile_values = list(self.select_quantiles(self.columns[by], [1 / 6, 1 / 2, 5 / 6]))
        return quantile_values, np.argmin(
            [abs(self.columns[by] - value) for value in quantile_values], axis=0
        )

    def interval(
        self, result: Fit | Bootstrap, new: pd.DataFrame, kind: str, level: float
    ) -> pd.DataFrame:
        """The estimate and its interval at new rows, for each unit of exposure and trial."""
        options = {
            option: new[spec] if isinstance(spec, str) else self.quantiles(spec, 0.5)
            for option, spec in self.options.items()
        }
        has_precision = self.fit._results.spec.weight_kind == "precision"
        precision = np.median(self.weights) if has_precision else None
        intervals = result.interval(
            new, kind, level, weights=precision, random="marginal", **options
        )
        return intervals.div(_describe_units(options), axis=0)

    def response(self) -> np.ndarray:
        """The response for each unit of exposure and trial."""
        options = {
            option: self.columns[spec].to_numpy(float) if isinstance(spec, str) else spec
            for option, spec in self.options.items()
        }
        with np.errstate(invalid="ignore"):
            return self.observed / _describe_units(options)

    def response_name(self) -> str:
        units = [
            spec if isinstance(spec, str) else option
            for option, spec in self.options.items()
            if option != "offset"
        ]
        return " / ".join([self.fit._results.data.response_name, *units])


def _describe_units(options: dict[str, Any]) -> Any:
    return options.get("exposure", 1) * options.get("trials", 1)


@entry_point
def effect(
    fit: Fit | Bootstrap,
    variable: str,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    kind: str = "confidence",
    level: float = 0.95,
    points: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The fitted mean and its interval along one variable, over the data.

    Other numbers are held at their medians and other factors at their commonest levels. With an
    exposure or trials, the mean and the data are shown as rates or proportions. A prediction
    interval is for a row of the median precision weight. What the data do not determine is blank.
    Random effects are averaged over.

    Args:
        fit: A fit from a formula, or its bootstrap for intervals from the refits.
        variable: The column on the x axis. A number gives a curve, and a factor gives points.
        by: Another column of the model: a curve for each level of a factor, or for a low, middle
            and high value of a number.
        at: Values at which to hold other columns of the model, as in `{"site": "reef"}`.
        kind: As in `Fit.interval`, and so is `level`.
        points: Whether to show the data. Rows at other levels than the curve's are faint, and
            those far beyond the rest are triangles at the edge.
        ax: The axes to draw on.

    Returns:
        The `Axes`.

    Examples:
        >>> ax = jc.plot.effect(jc.fit("slugs ~ field", jc.datasets.slugs()), "field")
    """
    model = fit.parent if isinstance(fit, Bootstrap) else fit
    check_fit("effect", model)
    model._results.spec.check_interval(kind, level)
    if model._results.data.frame is None:
        raise ValueError("plot.effect needs a model that was fitted from a formula and a table.")
    rows = _Rows.build(model)
    check_choice("variable of the model", variable, rows.columns)
    others = [name for name in rows.columns if name != variable]
    if by is not None:
        check_choice("other variable of the model", by, others)
    fixed_values = {name: rows.typical(name) for name in others if name != by}
    fixed_values |= _check_settings(rows, {} if at is None else at, list(fixed_values))
    levels, (curves, groups) = rows.levels(variable), rows.split(by)
    check_levels(repr(variable), levels)

    ax = panel(ax)
    slot = 0.7 / len(curves)
    shifts = slot * (np.arange(len(curves)) - (len(curves) - 1) / 2)
    scatter = shifts[groups] + slot * np.random.default_rng(0).uniform(-0.3, 0.3, len(groups))
    if levels:
        x = pd.Index(levels).get_indexer(rows.columns[variable]) + scatter
        name_levels(ax, levels)
    else:
        x = compute_positions(ax, rows.columns[variable])
        if 1 < len(distinct := np.unique(x)) <= min(_FEW_VALUES, len(x) / 3):
            x = x + scatter * np.diff(distinct).min() / 2
    are_alike = rows.match_levels(fixed_values)
    if points:
        cloud = draw_points(ax, x, rows.response(), rows.weights, to_rgba_array(PALETTE)[groups])
        cloud.set(alpha=cloud.get_alpha() * np.where(are_alike, 1, _FADED))

    drawn, reached = [], []
    for i, value in enumerate(curves):
        grid = levels or _build_grid(rows.columns[variable][groups == i])
        new = pd.DataFrame({variable: grid, **fixed_values} | ({} if by is None else {by: value}))
        intervals = rows.interval(fit, new, kind, level)
        reached.append(intervals[["estimate", "lower", "upper"]].to_numpy().ravel())
        if levels:
            drawn.append(
                _draw_points(ax, np.arange(len(levels)) + shifts[i], intervals, PALETTE[i])
            )
        else:
            drawn.append(
                _draw_curve(ax, compute_positions(ax, new[variable]), intervals, PALETTE[i])
            )
        drawn[-1].set_label(variable if by is None else format_level(value))
    if points:
        _keep_in_view(ax, x, rows.response(), rows.weights, np.concatenate(reached))
    if by is not None:
        legend(ax, drawn, by)
    # A rate or a proportion does not depend on its units, though a new response's interval does.
    named = {n: v for n, v in fixed_values.items() if kind == "prediction" or not rows.is_unit(n)}
    title = _format_title(kind, level, named, has_faded=points and not are_alike.all())
    label(ax, variable, rows.response_name(), title)
    return ax


def _check_settings(rows: _Rows, at: Mapping[str, Any], names: list[str]) -> dict[str, Any]:
    """Return `at`, whose keys must be among `names`, with dates parsed."""
    if not isinstance(at, Mapping):
        raise TypeError(f"at must be a dict of columns and their values, not {at!r}.")
    settings = {}
    for name, value in at.items():
        check_choice("held variable in at=", name, names)
        if np.ndim(value):
            raise ValueError(f"at[{name!r}] must be one value. For several curves, give by=.")
        settings[name] = pd.Timestamp(value) if rows.columns[name].dtype.kind == "M" else value
        if levels := rows.levels(name):
            check_choice(f"level of {name!r}", settings[name], levels)
    return settings


def _build_grid(column: pd.Series) -> Any:
    """Dates are among those observed, since a model may count only whole days."""
    if column.dtype.kind not in "mM":
        return np.linspace(column.min(), column.max(), _CURVE_POINTS)
    distinct = column.drop_duplicates().sort_values().array
    return distinct[np.unique(np.linspace(0, len(distinct) - 1, _CURVE_POINTS).astype(int))]


def _keep_in_view(
    ax: Axes, x: np.ndarray, y: np.ndarray, weights: np.ndarray, reached: np.ndarray
) -> None:
    """Fit the y axis to the intervals and the bulk of the data, and mark the rest at its edge."""
    is_finite = np.isfinite(y)
    bulk = np.quantile(y[is_finite], _BULK, weights=weights[is_finite], method="inverted_cdf")
    shown = np.append(bulk, reached[np.isfinite(reached)])
    if not (span := np.ptp(shown)):
        return
    low, high = shown.min() - _HEADROOM * span, shown.max() + _HEADROOM * span
    if (is_in_view := (low <= y) & (y <= high))[is_finite].all():
        return
    shown = np.append(shown, y[is_in_view])
    low, high = shown.min() - 0.05 * np.ptp(shown), shown.max() + 0.05 * np.ptp(shown)
    ax.set_ylim(low, high)
    for beyond, bound, marker in ((y < low, low, "v"), (y > high, high, "^")):
        if beyond.any():
            heights = np.full(beyond.sum(), bound)
            ax.scatter(x[beyond], heights, 16, GUIDE, marker=marker, clip_on=False)


def _format_title(kind: str, level: float, fixed_values: dict[str, Any], has_faded: bool) -> str:
    title = f"Mean and {percent(level)} {kind} interval"
    settings = ", ".join(setting(name, value) for name, value in fixed_values.items())
    settings += " (other rows are faint)" if has_faded else ""
    return f"{title}\n{fill(f'at {settings}', 60, max_lines=2)}" if fixed_values else title


def _draw_curve(ax: Axes, x: np.ndarray, intervals: pd.DataFrame, color: str) -> Any:
    ax.fill_between(
        x, intervals["lower"], intervals["upper"], color=color, alpha=0.22, linewidth=0, zorder=2
    )
    return ax.plot(x, intervals["estimate"], color=color, linewidth=2, path_effects=_HALO)[0]


def _draw_points(ax: Axes, x: np.ndarray, intervals: pd.DataFrame, color: str) -> Any:
    ax.vlines(x, intervals["lower"], intervals["upper"], color="black", linewidth=1.8)
    return ax.plot(
        x, intervals["estimate"], "o", color=color, markeredgecolor="black", markersize=8
    )[0]
