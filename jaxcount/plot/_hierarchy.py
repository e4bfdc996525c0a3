"""The graph of which models are special cases of which."""

from collections.abc import Hashable, Mapping
from itertools import pairwise, permutations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch

from .._choices import check_level
from .._entry_point import entry_point
from ..fitting import Fit
from ..resampling import compare, find_nesting, lrtest
from ._canvas import DATA, GUIDE, LITERAL, panel

#: A model's name, or an arrow's two names, with the row in which it lies.
Stop = tuple[Hashable, int]
Arrow = tuple[str, str]

_BOX = {"boxstyle": "round,pad=0.45", "facecolor": "#E3EFF7", "edgecolor": "none"}


@entry_point
def hierarchy(
    fits: Mapping[str, Fit],
    *,
    level: float = 0.95,
    draws: int | None = None,
    seed: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """An arrow from each model to those that directly contain it, with the p-value of `lrtest`.

    Models are in rows by their number of parameters.

    Args:
        fits: Fits of the same rows, by name.
        level: An arrow is solid if its p-value is at most 1 - level, and dashed otherwise.
        draws: As in `lrtest`, and so is `seed`.
        ax: The axes to draw on.

    Returns:
        The `Axes`.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
        >>> ax = jc.plot.hierarchy({"poisson": fit.update(family="poisson"), "nb2": fit})
    """
    check_level(level)
    table = compare(fits)
    sizes = sorted(set(table["k"]))
    row = {name: sizes.index(table["k"][name]) for name in fits}
    routes = {arrow: _route_arrows(arrow, row) for arrow in _find_direct_nestings(fits)}
    p_values = {
        (small, large): lrtest(fits[small], fits[large], draws=draws, seed=seed).p_value
        for small, large in routes
    }
    x = _arrange(list(row.items()), list(routes.values()))

    widest = 1 + 2 * max(x.values())
    ax = panel(ax, (max(6, 1 + 1.8 * widest), max(2.5, 1.3 * len(sizes))))
    boxes = {}
    for name, stop in zip(fits, row.items()):
        words = f"{name}\nAIC {table['aic'][name]:,.1f}"
        text = ax.text(x[stop], stop[1], words, ha="center", va="center", bbox=_BOX, **LITERAL)
        boxes[name] = text.get_bbox_patch()
    for (small, large), route in routes.items():
        points = np.array([(x[stop], stop[1]) for stop in route])
        _draw_arrow(ax, points, boxes[small], boxes[large], p_values[small, large], level)

    ax.set(xlim=(-widest / 2, widest / 2), ylim=(len(sizes) - 0.6, -0.4), xticks=[])
    ax.set_yticks(range(len(sizes)), map(str, sizes))
    ax.set_ylabel("Parameters")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    return ax


def _find_direct_nestings(fits: Mapping[str, Fit]) -> list[Arrow]:
    """The nested pairs with no other model between them."""
    nested = [
        (small, large)
        for small, large in permutations(fits, 2)
        if fits[small].rank < fits[large].rank
        and find_nesting(fits[small]._results, fits[large]._results)
    ]
    return [
        (small, large)
        for small, large in nested
        if not any((small, other) in nested and (other, large) in nested for other in fits)
    ]


def _route_arrows(arrow: Arrow, row: dict[str, int]) -> list[Stop]:
    """An arrow takes a place in each row that it passes, so that it runs through no model."""
    small, large = arrow
    passed = [(arrow, between) for between in range(row[small] + 1, row[large])]
    return [(small, row[small]), *passed, (large, row[large])]


def _arrange(models: list[Stop], routes: list[list[Stop]]) -> dict[Stop, float]:
    """The x of each stop. Each row is ordered by where its arrows come from, so that few cross."""
    steps = [step for route in routes for step in pairwise(route)]
    stops = dict.fromkeys([*models, *(stop for route in routes for stop in route)])
    x: dict[Stop, float] = {}

    def origin(stop: Stop) -> float:
        return float(np.mean([x[start] for start, end in steps if end == stop] or 0))

    for row in sorted({row for _, row in stops}):
        ordered = sorted((stop for stop in stops if stop[1] == row), key=origin)
        x |= {stop: i - (len(ordered) - 1) / 2 for i, stop in enumerate(ordered)}
    return x


def _draw_arrow(
    ax: Axes, points: np.ndarray, tail: Any, head: Any, p_value: float, level: float
) -> None:
    color, dashes = (DATA, "-") if p_value <= 1 - level + 1e-12 else (GUIDE, (0, (4, 3)))
    for i, (start, end) in enumerate(pairwise(points)):
        is_first, is_last = i == 0, i == len(points) - 2
        # A box knows its extent only once it is drawn, so the arrows must be drawn after it.
        segment = FancyArrowPatch(
            start,
            end,
            patchA=tail if is_first else None,
            patchB=head if is_last else None,
            shrinkA=3 * is_first,
            shrinkB=3 * is_last,
            arrowstyle="-|>" if is_last else "-",
            mutation_scale=14,
            color=color,
            linestyle=dashes,
            zorder=4,
        )
        ax.add_artist(segment)
    # Short of halfway, which is where two arrows would cross.
    x, y = points[1] if len(points) > 2 else points[0] + 0.42 * (points[1] - points[0])
    words = f"p = {p_value:.2g}" if p_value > 0 else "p < 1e-300"
    backing = {"color": "white", "pad": 1.5}
    ax.text(
        x, y, words, ha="center", va="center", color=color, size="small", bbox=backing, zorder=5
    )
