"""Residuals against the normal distribution, and against the fitted means or a column."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import special

from .. import inference
from .._choices import check_integer, check_level
from .._entry_point import entry_point
from ..fitting import Fit, Results, choose_seed
from ..resampling import summarize_refits
from ._arguments import check_fit
from ._canvas import (
    GUIDE,
    MODEL,
    check_levels,
    compute_positions,
    draw_points,
    label,
    legend,
    name_levels,
    panel,
    scale_x_axis,
)
from ._words import percent

_BAND_POINTS = 200
_MOST_GROUPS = 20


@entry_point
def qq(
    fit: Fit,
    *,
    level: float = 0.95,
    draws: int | None = None,
    refit: bool = True,
    seed: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The sorted quantile residuals against those of a normal sample, with a simulated band.

    Args:
        fit: A fit that can be simulated from. A row of frequency w gives w points.
        level: The share of simulated residuals that lie within the band, at each rank.
        draws: The samples simulated for the band: by default 399, or 3,999 without refits.
        refit: Refit the model to each. Without that the band is quicker, but too wide.
        seed: Repeats the band, and the residuals of counts, which are random.
        ax: The axes to draw on.

    Returns:
        The `Axes`.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
        >>> ax = jc.plot.qq(fit, seed=1)
    """
    check_fit("qq", fit)
    fit._results.spec.require_simulable("a QQ plot")
    check_level(level)
    draws = (399 if refit else 3999) if draws is None else draws
    check_integer("draws", draws)
    seed = choose_seed(seed)
    expanded = fit._results.expanded()
    observed = np.sort(inference.residuals(expanded.fitted, expanded.weighting, "quantile", seed))
    n = len(observed)
    normal = special.ndtri((np.arange(n) + 0.5) / n)
    ranks = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], _BAND_POINTS)))

    def sort_residuals(refits: Results, first_replicate: int) -> np.ndarray:
        own_seed = seed + 1 + first_replicate
        values = inference.residuals(refits.fitted, refits.weighting, "quantile", own_seed)
        return np.sort(values, axis=1)[:, ranks]

    ax = panel(ax, (5, 4.5))
    if refit:
        simulated = summarize_refits(fit._results, draws, seed, sort_residuals)
    else:
        simulated = _sort_residuals(n, ranks, draws, np.random.default_rng([seed, 1]))
    band = ax.fill_between(
        normal[ranks],
        *inference.order_limits(simulated, level),
        color=GUIDE,
        alpha=0.2,
        linewidth=0,
        label=f"{percent(level)} band",
    )
    ax.plot(normal[[0, -1]], normal[[0, -1]], color=MODEL, linewidth=1.2, zorder=1)
    # The few points in the tails matter most, so a crowd in the middle must not fade them.
    draw_points(ax, normal, observed, np.ones(n)).set(alpha=0.8, sizes=[14])
    label(ax, "Normal quantile", "Quantile residual")
    legend(ax, [band])
    return ax


def _sort_residuals(n: int, ranks: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """(draws, ranks): the residuals at these ranks, in samples of n from the fitted model.

    Whatever the model, they are standard normal, and the gaps between sorted uniforms are gamma
    draws over their sum. So neither the responses nor the other ranks need be drawn.
    """
    gaps = np.diff(ranks, prepend=-1, append=n)
    running = rng.standard_gamma(gaps, (draws, len(gaps))).cumsum(axis=1)
    return special.ndtri(running[:, :-1] / running[:, -1:])


@entry_point
def residuals(
    fit: Fit,
    kind: str | None = None,
    *,
    against: Any = None,
    seed: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Residuals against fitted means or a column, with their average in groups along it.

    Args:
        fit: A fit of any family. A dot's area follows its row's weight.
        kind: As in `Fit.residuals`, and so is `seed`.
        against: A column's name or an array, whether or not the model uses it.
        ax: The axes to draw on.

    Returns:
        The `Axes`.

    Examples:
        >>> fit = jc.fit("slugs ~ 1", jc.datasets.slugs())
        >>> ax = jc.plot.residuals(fit, against="field", seed=1)
    """
    check_fit("residuals", fit)
    residual_values, data = fit.residuals(kind, seed=seed), fit._results.data
    if against is None:
        column, name = fit.fitted.reset_index(drop=True).dropna(), f"Fitted {data.response_name}"
    elif isinstance(against, str):
        column, name = data.present(against), against
    else:
        column = data.column(against, "against=").reset_index(drop=True)
        name = str(getattr(against, "name", None) or "")
    column = column[
        (data.weights[column.index] > 0) & residual_values.notna().to_numpy()[column.index]
    ]
    if column.empty:
        raise ValueError(
            f"No row has both a residual and a value of {name!r}, so there is nothing to plot. "
            f"The fit's status is {fit.status!r}."
        )
    y, weights = residual_values.to_numpy()[column.index], data.weights[column.index]

    ax = panel(ax)
    ax.axhline(0, color=GUIDE, linewidth=0.8)
    style: dict[str, Any] = {"color": MODEL, "label": "Average"}
    if column.dtype.kind in "iufmM":
        x = compute_positions(ax, column)
        trend = ax.plot(*_compute_group_means(x, y, weights), "o-", markersize=4, **style)
        if against is None:
            scale_x_axis(ax, x)
    else:
        codes, levels = pd.factorize(column, sort=True)
        check_levels("against=", levels)
        x = codes + np.random.default_rng(0).uniform(-0.2, 0.2, len(codes))
        averages = np.bincount(codes, weights * y) / np.bincount(codes, weights)
        trend = ax.plot(averages, "D", markersize=7, **style)
        name_levels(ax, list(levels))
    draw_points(ax, x, y, weights)
    label(ax, name, f"{str(residual_values.name).capitalize()} residual")
    legend(ax, trend)
    return ax


def _compute_group_means(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """The means of x and of y, in groups of about equal weight along x."""
    count = np.clip(np.sqrt(len(x)) // 2, 2, _MOST_GROUPS)
    # Rows with the same x stay together, in the group in which their middle falls.
    ties = np.unique(x, return_inverse=True)[1]
    fractions = np.bincount(ties, weights) / weights.sum()
    groups = np.unique((count * (fractions.cumsum() - fractions / 2)) // 1, return_inverse=True)[1][
        ties
    ]
    return [np.bincount(groups, weights * array) / np.bincount(groups, weights) for array in (x, y)]
