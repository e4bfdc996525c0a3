"""The zip plot of Morris, White and Crowther (2019)."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._choices import check_kind
from .._entry_point import entry_point
from ..studies import Study
from ._arguments import Term
from ._canvas import DATA, GUIDE, MODEL, get_axes_or_figure, label, panels
from ._studies import select_term, split_by_setting
from ._words import describe_term

# More intervals than this would only overlap, so evenly spaced ranks stand for them.
_MAX_INTERVAL_COUNT = 1000


@entry_point
def zip(
    result: Study, *, term: Term | None = None, level: float = 0.95, ax: Axes | None = None
) -> Axes | Figure:
    """Each replicate's interval, ranked by its distance from the truth in standard errors.

    The intervals that miss are orange. With correct coverage, they are those above the dashed line.

    Args:
        result: What `study` returned. Each cell and method has a panel.
        term: As in `performance`, and so are `level` and `ax`.

    Returns:
        The `Axes` of one panel, or the `Figure` of several.

    Examples:
        >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
        >>> ax = jc.plot.zip(jc.study(scenario, replicates=50, seed=1))
    """
    check_kind("plot.zip", result, Study)
    truths, (part, name) = select_term(result.performance(level), term)
    keys = [*truths.columns[: truths.columns.get_loc("term") + 1]]
    table = result.estimates(level).merge(truths[[*keys, "truth"]], on=keys)
    if (table := table[np.isfinite(table["truth"])]).empty:
        raise ValueError(f"The study has no finite true value of {name!r}. Choose another term.")
    cells = split_by_setting(table, [key for key in keys if table[key].nunique(dropna=False) > 1])
    axes = panels(len(cells), ax, "Run a study with fewer cells or methods.", sharey=True)
    for index, (title, rows) in enumerate(cells):
        truth = rows["truth"].iloc[0]
        # A method without standard errors is ranked by the half-widths of its intervals.
        scale = rows["se"].fillna((rows["upper"] - rows["lower"]) / 4)
        rows = rows.iloc[np.argsort(((rows["estimate"] - truth).abs() / scale).to_numpy())]
        rows = rows.assign(centile=100 * np.arange(1, len(rows) + 1) / len(rows))
        is_covered = (rows["lower"] <= truth) & (truth <= rows["upper"])
        shown = slice(None, None, -(-len(rows) // _MAX_INTERVAL_COUNT))
        centiles, lower, upper = rows[["centile", "lower", "upper"]].to_numpy()[shown].T
        colors = np.where(is_covered, DATA, MODEL)[shown].tolist()
        axes[index].hlines(centiles, lower, upper, colors, linewidth=0.6)
        axes[index].axvline(truth, color=GUIDE, linewidth=0.8)
        axes[index].axhline(100 * level, color=GUIDE, linewidth=0.8, linestyle="--")
        title = ", ".join(filter(None, [title, f"coverage {is_covered.mean():.1%}"]))
        label(axes[index], describe_term(part, name), "Centile of |error| / se", title)
    return get_axes_or_figure(axes)
