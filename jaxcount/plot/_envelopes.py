"""Observed statistics within the simultaneous envelopes of their replicates."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._choices import check_kind
from .._entry_point import entry_point
from ..fitting import format_p_value
from ..resampling import LINEAR_PREDICTOR, Test, Tests, get_simulated
from ._bootstrap import draw_histogram
from ._canvas import DATA, GUIDE, MODEL, get_axes_or_figure, label, panels
from ._words import percent

_BAND_STYLE = {"color": GUIDE, "alpha": 0.15, "linewidth": 0}
_AXIS_LABELS = {
    "frequencies": "Pearson's statistic on cell counts",
    "uniformity": "Pearson's statistic on the PIT histogram",
    "zeros": "Excess of zeros, in standard deviations",
    "maximum": "\N{MINUS SIGN}log P(reaching the largest response)",
    "dispersion": "Mean squared Pearson residual",
    "mean": "Cumulative residual",
    "dispersion_trend": "Cumulative dispersion residual",
    "autocorrelation": "Lag-1 autocorrelation",
    "grouping": "Variance ratio of group sums",
}


@entry_point
def envelopes(
    result: Test | Tests, *, level: float = 0.95, ax: Axes | None = None
) -> Axes | Figure:
    """Each statistic of simulated tests, within envelopes that hold simultaneously.

    A number is shown over a histogram of its replicates, and a vector as a curve. The tests reject
    at 1 - `level` if any leaves its shaded region.

    Args:
        result: From `gof` or `check_fit`, for one fit.
        level: The chance that a true model stays within all the envelopes.
        ax: The axes to draw on, if there is one statistic.

    Returns:
        The `Axes` of one panel, or the `Figure` of several.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> ax = jc.plot.envelopes(jc.gof(fit, 99, statistic="zeros", seed=1))
    """
    check_kind("plot.envelopes", result, Test, Tests)
    if isinstance(result, Test):
        tests, tables = {"": result}, {"": result.compute_envelope(level)}
    else:
        tests, tables = {name: result[name] for name in result}, result.compute_envelopes(level)
    axes = panels(len(tests), ax, "Give one of the tests, as in result['mean'].")
    for ax, (name, test) in zip(axes, tests.items()):
        table = tables[name]
        draw = _draw_number if len(table) == 1 or table.index.name == "variable" else _draw_vector
        x_label, y_label = draw(ax, name, test, table)
        p_value = get_simulated(test).outcome.adjusted_p_value.item()
        prefix = f"{name}: adjusted " if name else ""
        label(ax, x_label, y_label, f"{prefix}p = {format_p_value(p_value, 2)}")
        if p_value <= 1 - level + 1e-9:
            ax.title.set(color=MODEL, fontweight="bold")
    if len(axes) > 1:
        assert isinstance(result, Tests)
        axes[0].figure.suptitle(
            f"Overall p = {format_p_value(result.p_value, 2)}. Shaded: simultaneous "
            f"{percent(level)} envelopes. Orange: observed."
        )
    return get_axes_or_figure(axes)


def _draw_number(ax: Axes, name: str, test: Test, table: pd.DataFrame) -> tuple[str, str]:
    """Of a number for each of several variables, draw only the most extreme."""
    outcome = get_simulated(test).outcome
    assert outcome.replicates is not None
    index = outcome.component.item()
    replicates = outcome.replicates[0, index, : outcome.draws[0]]
    scale = draw_histogram(ax, replicates, outcome.observed[0, index])
    bounds = table[["lower", "upper"]].to_numpy()[index].clip(scale.low, scale.high)
    ax.axvspan(*bounds, zorder=0, **_BAND_STYLE)  # type: ignore[arg-type]
    if table.index.name == "variable":
        return f"Anderson-Darling statistic of {table.index[index]}", "Replicates"
    key = "grouping" if name == "random_effects" else name
    return _AXIS_LABELS.get(key, "Statistic"), "Replicates"


def _draw_vector(ax: Axes, name: str, test: Test, table: pd.DataFrame) -> tuple[str, str]:
    """Of a statistic over several variables, draw only the most extreme variable."""
    x_label, y_label = "Component", _AXIS_LABELS.get(name, "Statistic")
    if table.index.nlevels == 2:
        [variable] = get_simulated(test).list_extreme_variables()
        table = table[table.index.get_level_values("variable") == variable].droplevel("variable")
        if variable == LINEAR_PREDICTOR:
            x_label = "Standardised linear predictor"
        else:
            x_label = f"Quantile of {variable}"
    x, observed = table.index.to_numpy(float), table["observed"].to_numpy()
    bounds = table[["lower", "upper"]].to_numpy()
    # A one-sided envelope is shaded as far as the curve reaches on its open side.
    finite = table.to_numpy()[np.isfinite(table.to_numpy())]
    ax.fill_between(x, *bounds.clip(finite.min(), finite.max()).T, **_BAND_STYLE)  # type: ignore[arg-type]
    ax.plot(x, table["median"], color=DATA, linewidth=1)
    ax.plot(x, observed, color=MODEL, linewidth=2)
    is_outside = (observed < bounds[:, 0]) | (observed > bounds[:, 1])
    ax.plot(x[is_outside], observed[is_outside], "o", color=MODEL, markersize=5)
    return x_label, y_label
