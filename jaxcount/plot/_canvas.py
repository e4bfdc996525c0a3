"""The panels, colours and lettering that the plots share."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.dates import ConciseDateFormatter, date2num
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter
from numpy.typing import ArrayLike

from ._words import format_level, number

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
DATA, MODEL = PALETTE[:2]
BARS, GUIDE = "#A9CCE3", "#555555"
#: For any text that holds a user's names, in which `$` is not the start of a formula.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}

MOST_LEVELS, _MOST_PANELS = 50, 24
_MOST_VECTOR_POINTS = 2000


def panel(ax: Axes | None, size: tuple[float, float] = (6, 4)) -> Axes:
    """The user's axes, or those of a new figure."""
    if ax is None:
        return _create_panels(1, 1, size)[0]
    if not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


def panels(count: int, ax: Axes | None, hint: str, *, sharey: bool = False) -> list[Axes]:
    """Axes for each of `count` panels. `hint` tells the user how to ask for fewer."""
    if count == 1:
        return [panel(ax)]
    if ax is not None:
        raise ValueError(f"ax= holds one panel, but this plot has {count}. {hint}")
    if count > _MOST_PANELS:
        raise ValueError(f"This plot has {count:,} panels, over {_MOST_PANELS}. {hint}")
    columns = 2 if count == 4 else min(count, 3 if count <= 9 else 4)
    return _create_panels(count, columns, (4.2, 3.3), sharey)


def _create_panels(
    count: int, columns: int, size: tuple[float, float], sharey: bool = False
) -> list[Axes]:
    rows = -(-count // columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    axes = [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        if sharey and ax is not axes[0]:
            ax.sharey(axes[0])
    return axes


def get_axes_or_figure(axes: Sequence[Axes]) -> Axes | Figure:
    """Return the only axes, or the figure that holds several."""
    figure = axes[0].figure
    return figure if len(axes) > 1 and isinstance(figure, Figure) else axes[0]


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    ax.set_xlabel(x, **LITERAL)
    ax.set_ylabel(y, **LITERAL)
    if title:
        ax.set_title(title, fontsize="medium", **LITERAL)


def legend(ax: Axes, artists: Sequence[Any], title: str | None = None) -> None:
    # Unless it is given the labels, matplotlib hides those that start with an underscore.
    labels = [artist.get_label() for artist in artists]
    box = ax.legend(artists, labels, title=title, loc="best", fontsize="small", edgecolor="none")
    for text in (box.get_title(), *box.get_texts()):
        text.set(**LITERAL)


def name_levels(ax: Axes, levels: Sequence[Any]) -> None:
    """Name the places 0, 1, ... of the x axis."""
    names = [format_level(level) for level in levels]
    crowded = len(names) * max(map(len, names)) > 55
    ax.set_xticks(range(len(names)), names, rotation=90 if crowded else 0, **LITERAL)
    ax.set_xlim(-0.5, len(names) - 0.5)


def check_levels(option: str, levels: Sequence[Any]) -> None:
    if len(levels) > MOST_LEVELS:
        raise ValueError(f"{option} has {len(levels)} levels, and the limit is {MOST_LEVELS}.")


def set_integer_ticks(axis: Axis) -> None:
    """Mark no fractions, unless the user has chosen the ticks."""
    if isinstance(locator := axis.get_major_locator(), MaxNLocator):
        locator.set_params(integer=True, steps=[1, 2, 5, 10])


def compute_positions(ax: Axes, column: pd.Series) -> np.ndarray:
    """Return the x coordinates of numbers, durations (in days) or dates, which label the axis."""
    if column.dtype.kind == "M":
        ax.xaxis_date()
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
        return np.asarray(date2num(column.dt.tz_localize(None)))
    if column.dtype.kind in "iu":
        set_integer_ticks(ax.xaxis)
    return (column / pd.Timedelta(days=1) if column.dtype.kind == "m" else column).to_numpy(float)


def draw_points(
    ax: Axes, x: ArrayLike, y: ArrayLike, weights: np.ndarray, color: Any = DATA
) -> PathCollection:
    """Draw a point for each row, with an area by its weight. Many points are more transparent."""
    crowding = np.clip(100 / len(weights), 0.001, 1)
    area = 22 * crowding**0.3
    return ax.scatter(
        x,
        y,
        s=area if np.ptp(weights) == 0 else area * np.clip(weights / weights.mean(), 0.2, 20),
        color=color,
        alpha=0.55 * crowding**0.15,
        linewidths=0,
        rasterized=len(weights) > _MOST_VECTOR_POINTS,
    )


def scale_x_axis(ax: Axes, x: np.ndarray) -> None:
    """Use a logarithmic x axis across orders of magnitude, and fewer ticks for long numbers."""
    if x.min() > 0 and x.max() >= 30 * x.min():
        ax.set_xscale("log")
        if x.max() < 1000 * x.min():
            ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter(lambda value, _: number(value))
        ax.xaxis.set_minor_formatter(NullFormatter())
    elif x.max() >= 10_000:
        ax.locator_params("x", nbins=5)
