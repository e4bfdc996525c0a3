"""Histograms of replicates, in which every replicate is counted."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from .._entry_point import entry_point
from ..resampling import Bootstrap, Test
from ._arguments import Term, check_fit, choose_terms
from ._canvas import BARS, GUIDE, MODEL, get_axes_or_figure, label, panel, panels, set_integer_ticks
from ._words import describe_estimate, describe_term, format_distinct_numbers, number

_MOST_BINS = 50
# How far past the bulk of the replicates the scale may stretch, in widths of that bulk.
_STRETCH = 1.5
# The distance between bars that are set apart, as a share of the scale.
_GAP = 0.22


@entry_point
def bootstrap(
    result: Bootstrap | Test,
    *,
    term: Term | None = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes | Figure:
    """A histogram of a bootstrap's estimates or a test's replicates, with the observed value.

    Replicates that are infinite, undefined or far from the rest get bars of their own.

    Args:
        result: A `Bootstrap`, or a simulated `Test` of one fit.
        term: For a bootstrap, a term's name or `(part, term)`. By default each has a panel.
        level: For a bootstrap, the level of the interval of `confint` that is marked.
        ax: The axes to draw on, if there is one panel.

    Returns:
        The `Axes` of one panel, or the `Figure` of several.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> ax = jc.plot.bootstrap(jc.bootstrap(fit, 199, seed=1), term="Intercept")
    """
    if isinstance(result, Test):
        return _plot_test(result, term, ax)
    if not isinstance(result, Bootstrap):
        raise TypeError(
            f"plot.bootstrap needs a Bootstrap or a simulated Test, not {type(result).__name__}."
        )
    check_fit("bootstrap", result.parent)
    terms, limits = choose_terms(result.parent, term), result.confint(level)
    axes = panels(len(terms), ax, "Choose one with term=.")
    for ax, selected_term in zip(axes, terms):
        estimate, (lower, upper) = result.parent.params[selected_term], limits.loc[selected_term]
        scale = draw_histogram(ax, result.params[selected_term].to_numpy(), estimate)
        for end in (lower, upper):
            ax.axvline(scale.locate(end), color=GUIDE, linewidth=1, linestyle="--")
        title = describe_estimate(estimate, lower, upper, level)
        label(ax, describe_term(*selected_term), "Refits", title)
    return get_axes_or_figure(axes)


def _plot_test(test: Test, term: Term | None, ax: Axes | None) -> Axes:
    if term is not None:
        raise ValueError("term= belongs to a Bootstrap. A test has one statistic.")
    if test.replicates is None:
        raise ValueError("This test has no replicates. Run it on one fit, and give it draws=.")
    if test.replicates.ndim > 1:
        raise ValueError(
            "plot.bootstrap needs one number of one fit. For a vector use plot.envelopes, and of "
            "a batch test fits[i]."
        )
    ax = panel(ax)
    draw_histogram(ax, test.replicates, test.statistic)
    title = f"{test.method}\nObserved {number(test.statistic)}, p = {test.p_value:.2g}"
    label(ax, "Statistic", "Replicates", title)
    return ax


@dataclass(frozen=True)
class _Scale:
    """An ordinary axis from `low` to `high`, and a named place beside it for what lies off it."""

    low: float
    high: float
    places: dict[str, float]

    @classmethod
    def build(cls, values: np.ndarray) -> Self:
        finite = values[np.isfinite(values)]
        low = high = 0.0
        if finite.size:
            first, last = np.quantile(finite, [0.01, 0.99], method="nearest")
            padding = _STRETCH * (last - first) or np.inf
            inliers = finite[(finite >= first - padding) & (finite <= last + padding)]
            low, high = inliers.min(), inliers.max()
        if low == high:
            low, high = low - 0.5, high + 0.5
        scale, margin = cls(low, high, {}), _GAP * (high - low)
        for side, bound, step in ((values < low, low, -margin), (~(values <= high), high, margin)):
            outward = np.sign(step) * np.unique(np.sign(step) * values[side])
            for i, name in enumerate(dict.fromkeys(map(scale.name, outward)), 1):
                scale.places[name] = bound + i * step
        return scale

    def covers(self, values: np.ndarray | float) -> np.ndarray | bool:
        return (values >= self.low) & (values <= self.high)

    def name(self, value: float) -> str:
        """The place of a value that lies off the axis."""
        if not np.isfinite(value):
            return number(value)
        low, high = format_distinct_numbers(self.low, self.high)
        return f"< {low}" if value < self.low else f"> {high}"

    def locate(self, value: float) -> float:
        return value if self.covers(value) else self.places.get(self.name(value), np.nan)

    def mark(self, ax: Axes) -> None:
        margin = _GAP * (self.high - self.low) / 2
        bounds = self.low, self.high, *self.places.values()
        ax.set_xlim(min(bounds) - margin, max(bounds) + margin)
        if self.places:
            ticks = [x for x in MaxNLocator(3).tick_values(self.low, self.high) if self.covers(x)]
            names = [number(x, 10) for x in ticks]
            ax.set_xticks([*ticks, *self.places.values()], [*names, *self.places])
        else:
            ax.locator_params("x", nbins=5)


def draw_histogram(ax: Axes, replicates: np.ndarray, observed: float) -> _Scale:
    scale = _Scale.build(np.append(replicates, observed))
    covered = scale.covers(replicates)
    if (inliers := replicates[covered]).size:
        counts, edges = np.histogram(inliers, _bin_edges(inliers, scale))
        ax.stairs(counts, edges, fill=True, color=BARS)
    if apart := [scale.locate(value) for value in replicates[~covered]]:
        positions, counts = np.unique(apart, return_counts=True)
        bars = ax.bar(positions, counts, (scale.high - scale.low) / 25, color=GUIDE, alpha=0.5)
        percentages = [f"{100 * count / len(replicates):.3g}%" for count in counts]
        ax.bar_label(
            bars, percentages, fontsize="small", bbox={"color": "white", "pad": 1}, padding=3
        )
        ax.margins(y=0.12)
    ax.axvline(scale.locate(observed), color=MODEL, linewidth=2)
    scale.mark(ax)
    set_integer_ticks(ax.yaxis)
    return scale


def _bin_edges(values: np.ndarray, scale: _Scale) -> np.ndarray:
    count = int(np.clip(np.sqrt(len(values)), 10, _MOST_BINS))
    if not (values == values.round()).all():
        return np.linspace(scale.low, scale.high, count + 1)
    # Bins that held unequal numbers of whole values would show a pattern that is not there.
    width = np.ceil((scale.high - scale.low) / count)
    return np.arange(values.min(), values.max() + width + 1, width) - 0.5
