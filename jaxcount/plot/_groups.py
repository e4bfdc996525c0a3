"""The predicted effect of each group."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._choices import check_level
from .._entry_point import entry_point
from ..fitting import Fit
from ..inference import compute_critical_value
from ._arguments import Term, check_fit, find_term
from ._canvas import DATA, GUIDE, MOST_LEVELS, get_axes_or_figure, label, name_levels, panels
from ._words import percent


@entry_point
def random_effects(
    fit: Fit, *, term: Term | None = None, level: float = 0.95, ax: Axes | None = None
) -> Axes | Figure:
    """Each group's random effect in rising order, with its interval: a caterpillar plot.

    AR(1) effects are in order of series and time.

    Args:
        fit: A fit with random effects. Its groups are named if there are at most 50.
        term: An effect's name, or `(group, term)`. By default each has a panel.
        level: The coverage of the intervals, from the errors of `Fit.random_effects`.
        ax: The axes to draw on, if there is one panel.

    Returns:
        The `Axes` of one panel, or the `Figure` of several.

    Examples:
        >>> data = {"y": [0, 1, 2, 5, 9, 7, 2, 3, 4], "g": [1, 1, 1, 2, 2, 2, 3, 3, 3]}
        >>> ax = jc.plot.random_effects(jc.fit("y ~ (1 | g)", data, family="poisson"))
    """
    check_fit("random_effects", fit)
    check_level(level)
    tables = dict(iter(fit.random_effects().groupby(["group", "term"], sort=False)))
    selected_terms = list(tables) if term is None else [find_term(term, tables)]
    axes = panels(len(selected_terms), ax, "Choose one with term=.")
    for ax, (group, name) in zip(axes, selected_terms):
        is_serial = group.startswith("ar1(")
        table = tables[group, name] if is_serial else tables[group, name].sort_values("estimate")
        x, modes = np.arange(len(table)), table["estimate"].to_numpy()
        half_width = compute_critical_value(level, None) * table["se"].to_numpy()
        is_named = len(table) <= MOST_LEVELS
        ax.axhline(0, color=GUIDE, linewidth=0.8)
        ax.vlines(
            x, modes - half_width, modes + half_width, color=DATA, alpha=0.6 if is_named else 0.2
        )
        ax.plot(x, modes, "o", color=DATA, markersize=4 if is_named else 2)
        if is_named:
            name_levels(ax, list(table.index.get_level_values("level")))
        title = f"Modes and {percent(level)} intervals"
        order = "in order of time" if is_serial else "by rank"
        label(ax, group if is_named else f"{group}, {order}", f"Effect: {name}", title)
    return get_axes_or_figure(axes)
