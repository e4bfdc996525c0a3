"""The results of simulation studies, with their Monte Carlo error."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.container import ErrorbarContainer
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from matplotlib.transforms import ScaledTranslation

from .._choices import check_choice, check_level
from .._entry_point import entry_point
from ..inference import compute_critical_value
from ..studies import SampleSize, Study
from ._arguments import Term, find_term
from ._canvas import (
    GUIDE,
    MODEL,
    PALETTE,
    get_axes_or_figure,
    label,
    legend,
    name_levels,
    panel,
    panels,
    scale_x_axis,
    set_integer_ticks,
)
from ._words import describe_term, setting

_MEASURES = {
    "average": "Average estimate",
    "bias": "Bias",
    "median_bias": "Median bias",
    "empirical_se": "Empirical standard error",
    "model_se": "Model standard error",
    "rmse": "Root mean squared error",
    "coverage": "Coverage",
    "width": "Interval width",
    "rejection": "Rejection rate",
    "relative_bias": "Relative bias",
    "mse": "Mean squared error",
    "model_se_error": "Error of the model standard error (%)",
    "unbiased_coverage": "Bias-eliminated coverage",
}
_MARKERS = "osD^v"
# In inches: between the methods' error bars at one value of x, and at most across them all.
_DODGE, _MOST_DODGE = 0.06, 0.25


@entry_point
def performance(
    result: Study | pd.DataFrame,
    measure: str = "coverage",
    *,
    x: str | None = None,
    term: Term | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes | Figure:
    """One measure of each method across a study's grid, with 95% Monte Carlo error bars.

    An infinite value is written at the edge of its panel.

    Args:
        result: What `study` returned, or its `performance()` table or some rows of it.
        measure: A measure of `Study.performance`, such as `"bias"` or `"rejection"`.
        x: The grid's name for the x axis, by default the first that varies. Each combination of
            the others has a panel. Without a grid, the methods are on the x axis.
        term: A term's name, or `(part, term)`. By default, the first after the intercept.
        level: As in `Study.performance`. It places the line for nominal coverage or rejection.
        ax: The axes to draw on, if there is one panel.

    Returns:
        The `Axes` of one panel, or the `Figure` of several.

    Examples:
        >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
        >>> sized = lambda n: scenario.replace(n=n)
        >>> result = jc.study(sized, grid={"n": [10, 40]}, replicates=50, seed=1)
        >>> ax = jc.plot.performance(result, "coverage")
    """
    check_choice("measure", measure, _MEASURES)
    check_level(level)
    table = result.performance(level) if isinstance(result, Study) else result
    _check_table(table, "a study", ["method", "part", "term", measure, f"{measure}_mcse"])
    table, (part, name) = select_term(table, term)
    if table[measure].isna().all():
        raise ValueError(
            f"The study has no {measure} for {name!r}. Choose another term or measure."
        )
    table = table[table.groupby("method", observed=True)[measure].transform("count") > 0]
    x, others = _split_grid(table, "method", x, default="method")

    cells = split_by_setting(table, others)
    axes = panels(len(cells), ax, "Give fewer rows of the performance table.", sharey=True)
    axis, methods = _Axis(table[x]), list(table["method"].unique())
    ideals = dict.fromkeys(("bias", "median_bias", "relative_bias", "model_se_error"), 0.0)
    ideal = (ideals | {"coverage": level, "unbiased_coverage": level, "rejection": 1 - level}).get(
        measure
    )
    drawn = {}
    for ax, (title, cell) in zip(axes, cells):
        if ideal is not None:
            ax.axhline(ideal, color=GUIDE, linewidth=0.8, linestyle="--")
        for method, rows in cell.groupby("method", sort=False, observed=True):
            i = methods.index(method)
            rows = axis.locate(rows)
            _mark_infinite(ax, rows[measure], _choose_style(i)["color"])
            value, mcse = (
                rows[column].replace([-np.inf, np.inf], np.nan)
                for column in (measure, f"{measure}_mcse")
            )
            below = above = compute_critical_value(0.95, None) * mcse
            if measure in ("coverage", "unbiased_coverage", "rejection"):
                below, above = np.minimum(below, value), np.minimum(above, 1 - value)
            drawn[i] = ax.errorbar(
                rows.index, value, [below, above], label=str(method), **_choose_style(i)
            )
            if x != "method":
                _offset_series(ax, drawn[i], i, len(methods))
        axis.mark(ax)
        label(ax, x, f"{_MEASURES[measure]}: {describe_term(part, name)}", title)
    if x != "method":
        legend(axes[-1], [drawn[i] for i in sorted(drawn)])
    return get_axes_or_figure(axes)


@entry_point
def power(
    result: SampleSize | pd.DataFrame, *, x: str | None = None, ax: Axes | None = None
) -> Axes:
    """Power curves with their Monte Carlo intervals.

    Args:
        result: The table that `power` returned, or what `sample_size` did, whose answer is marked.
        x: The grid's name for the x axis, by default the first that varies. Each combination of
            the others has a curve.
        ax: The axes to draw on.

    Returns:
        The `Axes`.

    Examples:
        >>> arms = lambda rng, size: {"t": np.resize([0, 1], size)}
        >>> truth = {"Intercept": 1.0, "t": 0.5}
        >>> trial = jc.Scenario("y ~ t", n=30, mean=truth, covariates=arms, family="poisson")
        >>> ax = jc.plot.power(jc.power(trial, "t", n=[10, 40], replicates=50, seed=1))
    """
    table = result.curve if isinstance(result, SampleSize) else result
    _check_table(table, "power or sample_size", ["power", "lower", "upper"])
    x, others = _split_grid(table, "power", x, default=table.columns[0])
    axis = _Axis(table[x])

    ax = panel(ax)
    drawn: list[Any] = []
    for i, (name, rows) in enumerate(split_by_setting(table, others)):
        rows = axis.locate(rows)
        errors = np.abs(rows[["lower", "upper"]].sub(rows["power"], axis=0).to_numpy().T)
        curve = ax.errorbar(rows.index, rows["power"], errors, label=name, **_choose_style(i))
        drawn += [curve] if others else []
    if isinstance(result, SampleSize):
        # Its sizes lie so close that a line would trace their Monte Carlo error.
        curve.lines[0].set_linestyle("none")
        ax.axhline(result.target, color=GUIDE, linewidth=1, linestyle="--")
        ax.axvspan(result.lower, result.upper, color=MODEL, alpha=0.2, linewidth=0)
        answer = f"n = {result.n:,} ({result.lower:,} to {result.upper:,})"
        drawn.append(ax.axvline(result.n, color=MODEL, linewidth=1.2, label=answer))
    if drawn:
        legend(ax, drawn)
    axis.mark(ax)
    ax.set_ylim(0, 1.02)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.grid(axis="y", alpha=0.3)
    label(ax, x, "Power")
    return ax


def _offset_series(ax: Axes, bars: ErrorbarContainer, i: int, count: int) -> None:
    """Draw the i-th of several series a little aside, so that their bars do not hide each other."""
    inches = (i - (count - 1) / 2) * min(_DODGE, _MOST_DODGE / count)
    for artist in bars.get_children():
        artist.set_transform(ax.transData + ScaledTranslation(inches, 0, ax.figure.dpi_scale_trans))


def _mark_infinite(ax: Axes, values: pd.Series, color: str) -> None:
    for position, value in values[np.isinf(values)].items():
        text, height = ("∞", 0.95) if value > 0 else ("-∞", 0.02)
        ax.text(
            position, height, text, color=color, ha="center", transform=ax.get_xaxis_transform()
        )
        ax.update_datalim([(position, 0)], updatey=False)


def _check_table(table: object, source: str, columns: list[str]) -> None:
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected the result of {source}, not {type(table).__name__}.")
    if missing := [name for name in columns if name not in table]:
        raise ValueError(f"The table lacks the columns {missing} of the result of {source}.")
    if table.empty:
        raise ValueError("The table has no rows to plot.")


def _split_grid(
    table: pd.DataFrame, after_grid: str, x: str | None, default: str
) -> tuple[str, list[str]]:
    """The column for the x axis, and the grid's other columns that vary."""
    grid = list(table.columns[: list(table).index(after_grid)])
    varying = [name for name in grid if table[name].nunique(dropna=False) > 1]
    if x is None:
        x = varying[0] if varying else default
    check_choice("name of the grid", x, dict.fromkeys([*grid, default]))
    return x, [name for name in varying if name != x]


def select_term(table: pd.DataFrame, term: Term | None) -> tuple[pd.DataFrame, tuple[str, str]]:
    """Return the rows and the label of `term`, by default the first after the intercept."""
    labels = list(dict.fromkeys(zip(table["part"], table["term"])))
    slopes = [label for label in labels if label[0] == "mean" and label[1] != "Intercept"]
    part, name = (slopes or labels)[0] if term is None else find_term(term, labels)
    return table[(table["part"] == part) & (table["term"] == name)], (part, name)


def split_by_setting(table: pd.DataFrame, names: list[str]) -> list[tuple[str, pd.DataFrame]]:
    """The rows with each combination of values of these columns, and those values in words."""
    if not names:
        return [("", table)]
    groups = table.groupby(names, sort=False, dropna=False, observed=True)
    return [(", ".join(map(setting, names, values)), rows) for values, rows in groups]


class _Axis:
    """One column on the x axis: finite numbers at their values, and anything else in order."""

    def __init__(self, column: pd.Series) -> None:
        self.name, self.values = column.name, pd.Index(column.drop_duplicates())
        self.is_numeric = column.dtype.kind in "iuf" and np.isfinite(column).all()

    def locate(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows from left to right, with their positions as the index."""
        column = rows[self.name]
        positions = column.to_numpy() if self.is_numeric else self.values.get_indexer(column)
        return rows.set_axis(positions).sort_index()

    def mark(self, ax: Axes) -> None:
        if self.values.dtype.kind in "iu":
            set_integer_ticks(ax.xaxis)
        if self.is_numeric:
            scale_x_axis(ax, self.values.to_numpy())
        else:
            name_levels(ax, list(self.values))


def _choose_style(i: int) -> dict[str, Any]:
    marker = _MARKERS[i % len(_MARKERS)]
    return {"color": PALETTE[i % len(PALETTE)], "marker": marker, "markersize": 4.5, "capsize": 3}
