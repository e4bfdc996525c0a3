"""A fit along time: its fitted series, and the autocorrelation of its residuals."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._choices import check_integer, check_level
from .._entry_point import entry_point
from ..fitting import Fit, format_p_value
from ..resampling import Catalog, Simulation, run_checks
from ._arguments import check_fit
from ._canvas import (
    DATA,
    GUIDE,
    MODEL,
    compute_positions,
    draw_points,
    get_axes_or_figure,
    label,
    legend,
    panel,
    panels,
    set_integer_ticks,
)
from ._words import percent, setting


@entry_point
def series(
    fit: Fit, time: Any, *, by: Any = None, level: float = 0.95, ax: Axes | None = None
) -> Axes | Figure:
    """The responses and their fitted means along time, within the fitted distribution's quantiles.

    Args:
        fit: A fit of any family that has a likelihood.
        time: A column name or array of numbers or dates, whether or not the model uses it.
        by: A column name or array: draw a panel for each of its levels.
        level: The probability between the quantiles, which take the estimates as known.
        ax: The axes to draw on, if there is one panel.

    Returns:
        The `Axes` of one panel, or the `Figure` of several.

    Examples:
        >>> data = {"day": range(6), "y": [1, 0, 3, 4, 9, 8]}
        >>> ax = jc.plot.series(jc.fit("y ~ day", data, family="poisson"), "day")
    """
    check_fit("series", fit)
    check_level(level)
    data = fit._results.data
    times = data.column(time, "time")
    if times.dtype.kind not in "iufmM":
        raise TypeError(
            f"time must hold numbers or dates, not {times.dtype}. Convert it with pd.to_datetime "
            "or pd.to_numeric."
        )
    codes, titles = np.zeros(len(times), int), [""]
    if by is not None:
        codes, levels = pd.factorize(data.column(by, "by"), sort=True)
        titles = [setting(by if isinstance(by, str) else "by", value) for value in levels]
    lower, upper = fit.distribution().ppf(np.array([[1 - level], [1 + level]]) / 2)
    mean, quantile_label = fit.fitted.to_numpy(), f"Central {percent(level)}"
    axes = panels(len(titles), ax, "by= makes one for each of its levels.", sharey=True)
    for code, (ax, title) in enumerate(zip(axes, titles)):
        x = compute_positions(ax, times)
        rows = np.flatnonzero((codes == code) & (data.weights > 0))
        rows = rows[np.argsort(x[rows], stable=True)]
        x, style = x[rows], {"color": GUIDE, "alpha": 0.2, "label": quantile_label}
        # A line through rows that share a time would zigzag.
        is_one_series = np.diff(x).all()
        draw_band: Any = ax.fill_between if is_one_series else ax.vlines
        band = draw_band(x, lower[rows], upper[rows], linewidth=0 if is_one_series else 2, **style)
        [line] = ax.plot(x, mean[rows], "-" if is_one_series else "_", color=MODEL, label="Fitted")
        if rows.size:
            draw_points(ax, x, data.response[rows], data.weights[rows])
        label(ax, time if isinstance(time, str) else "Time", data.response_name, title)
    legend(axes[-1], [line, band])
    return get_axes_or_figure(axes)


@entry_point
def autocorrelation(
    fit: Fit,
    time: Any,
    *,
    group: Any = None,
    lags: int = 20,
    level: float = 0.95,
    draws: int = 399,
    refit: bool = True,
    seed: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The Pearson residuals' autocorrelation at each lag, within a simultaneous band.

    Args:
        fit: A fit that can be simulated from.
        time: As in `check_fit`, and so is `group`. A lag counts the times that occur.
        lags: The largest lag, if the series is that long.
        level: The chance that a true model stays within the band at all lags.
        draws: As in `rootogram`, and so are `refit`, `seed` and `ax`.

    Returns:
        The `Axes`.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> ax = jc.plot.autocorrelation(fit, np.arange(80), draws=39, seed=1)
    """
    check_fit("autocorrelation", fit)
    check_level(level)
    check_integer("lags", lags)
    results, simulation = fit._results, Simulation.build(draws, seed, True, None)
    results.spec.require_simulable("a band for the autocorrelation")
    check = Catalog(results, time=time, group=group, max_lag=lags).build_check("autocorrelation")
    ax = panel(ax)
    test = run_checks(results, {"lags": check}, simulation, refit=refit)["lags"]
    table = test.compute_envelope(level)
    x = np.arange(1, len(table) + 1)
    band = ax.stairs(
        table["upper"],
        np.arange(len(table) + 1) + 0.5,
        baseline=table["lower"],
        fill=True,
        color=GUIDE,
        alpha=0.2,
        linewidth=0,
        label=f"Simultaneous {percent(level)} band",
    )
    ax.use_sticky_edges = False
    ax.axhline(0, color=GUIDE, linewidth=0.8)
    ax.vlines(x, 0, table["observed"], color=DATA)
    ax.plot(x, table["observed"], "o", color=DATA, markersize=4)
    set_integer_ticks(ax.xaxis)
    label(ax, "Lag", "Autocorrelation of residuals", f"p = {format_p_value(test.p_value, 2)}")
    legend(ax, [band])
    return ax
