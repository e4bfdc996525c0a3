"""How often each response was observed, against how often the model expects it."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from .._choices import check_integer, check_level
from .._entry_point import entry_point
from ..fitting import Fit, Results, Simulator, averaged, choose_seed
from ..inference import build_fitted_distribution, order_limits
from ..resampling import summarize_refits
from ._arguments import check_fit
from ._canvas import BARS, GUIDE, MODEL, get_axes_or_figure, label, legend, panels
from ._cells import Cells
from ._words import percent

_FEWER_PANELS = "by= makes one for each of its levels."


@dataclass(frozen=True)
class _Histogram:
    """Counts of a fit's responses, each as a (groups, cells) array."""

    fit: Fit
    cells: Cells
    groups: np.ndarray
    titles: list[str]

    @classmethod
    def build(cls, fit: Fit, by: Any, top: int | None) -> Self:
        fit._results.spec.require_distribution("an expected frequency")
        cells = Cells.choose(fit, top)
        if by is None:
            return cls(fit, cells, np.zeros(len(fit._results.data.index), int), [""])
        groups, levels = pd.factorize(fit._results.data.column(by, "by"), sort=True)
        prefix = f"{by} = " if isinstance(by, str) else ""
        return cls(fit, cells, groups, [f"{prefix}{level}" for level in levels])

    def observed(self) -> np.ndarray:
        return self._count(
            self.fit._results.data.response, self.groups, self.fit._results.regression.weights
        )

    def expected(self) -> np.ndarray:
        return self._compute_expected(self.fit._results, self.groups)

    def simulate_bar_ends(self, draws: int, seed: int, refit: bool) -> np.ndarray:
        """Return each replicate's root expected counts less its root observed ones."""
        groups = self.groups.repeat(self.fit._results.weighting.counts.astype(int))

        def compute_bar_ends(responses: np.ndarray, expected: np.ndarray) -> np.ndarray:
            return np.sqrt(expected) - np.sqrt([self._count(y, groups) for y in responses])

        def summarize(refits: Results, _: int) -> np.ndarray:
            return compute_bar_ends(refits.response, self._compute_expected(refits, groups))

        if refit:
            return summarize_refits(self.fit._results, draws, seed, summarize)
        simulator, expected = Simulator.build(self.fit._results, seed), self.expected()
        chunks = map(simulator.responses, simulator.chunks(range(draws)))
        return np.concatenate([compute_bar_ends(chunk, expected) for chunk in chunks])

    def _compute_expected(self, results: Results, groups: np.ndarray) -> np.ndarray:
        """Return the expected counts of a fit, or of each of a batch."""
        results, edges = averaged(results), self.cells.edges
        distribution = build_fitted_distribution(results.fitted)
        weights = np.eye(len(self.titles))[groups] * results.regression.weights[:, None]
        if self.cells.discrete and self.cells.width == 1:
            # A probability costs far less than a distribution function.
            steps = (distribution.pmf(y) @ weights for y in edges[1:])
            up_to = np.cumsum([distribution.cdf(edges[0]) @ weights, *steps], axis=0)
        else:
            up_to = np.array([distribution.cdf(y) @ weights for y in edges])
        running = np.stack([*up_to, np.broadcast_to(weights.sum(axis=0), up_to[0].shape)], axis=-1)
        return np.maximum(np.diff(running, prepend=0), 0)

    def _count(self, y: np.ndarray, groups: np.ndarray, weights: Any = None) -> np.ndarray:
        indices = groups * len(self.cells) + self.cells.locate(y)
        counts = np.bincount(indices, weights, len(self.titles) * len(self.cells))
        return counts.reshape(-1, len(self.cells))

    def draw_expected(self, ax: Axes, heights: np.ndarray) -> Any:
        """A line through a wider or narrower cell would show a mode that is not there."""
        x, joined = self.cells.positions, self.cells.of_equal_width
        size, name = 5 if len(x) <= 20 else 3, f"Expected ({self.fit.family.name})"
        [points] = ax.plot(x, heights, "o", color=MODEL, markersize=size, clip_on=False, label=name)
        ax.plot(x[joined], heights[joined], color=MODEL, linewidth=1.2)
        return points


@entry_point
def frequencies(
    fit: Fit, *, by: Any = None, top: int | None = None, ax: Axes | None = None
) -> Axes | Figure:
    """Bars for the observed frequency of each response, and points for the expected.

    Args:
        fit: A fit of any family that has a likelihood.
        by: A column name or array: draw a panel for each of its levels.
        top: Give each count a bar, and pool this one with all above it. By default, large counts
            and continuous responses are grouped into ranges of equal width.
        ax: The axes to draw on, if there is one panel.

    Returns:
        The `Axes` of one panel, or the `Figure` of several.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
        >>> figure = jc.plot.frequencies(fit, by="field")
    """
    check_fit("frequencies", fit)
    histogram = _Histogram.build(fit, by, top)
    axes = panels(len(histogram.titles), ax, _FEWER_PANELS, sharey=True)
    for ax, title, observed, expected in zip(
        axes, histogram.titles, histogram.observed(), histogram.expected()
    ):
        bars = ax.bar(histogram.cells.positions, observed, 0.85, color=BARS, label="Observed")
        line = histogram.draw_expected(ax, expected)
        histogram.cells.mark(ax)
        label(ax, fit._results.data.response_name, "Frequency", title)
    legend(axes[-1], [bars, line])
    return get_axes_or_figure(axes)


@entry_point
def rootogram(
    fit: Fit,
    *,
    by: Any = None,
    top: int | None = None,
    level: float = 0.95,
    draws: int = 399,
    refit: bool = True,
    seed: int | None = None,
    ax: Axes | None = None,
) -> Axes | Figure:
    """Observed frequencies hung from the expected ones, on a square-root scale.

    A bar that ends below zero is a response seen more often than expected. If the model is right,
    each bar ends within the band with about the chance `level`.

    Args:
        fit: A fit that can be simulated from.
        by: As in `frequencies`, and so are `top` and `ax`.
        level: The share of simulated bars that end within the band, for each cell.
        draws: The number of responses simulated for the band.
        refit: Refit the model to each. Without that the band is quicker, but too wide.
        seed: Repeats the band.

    Returns:
        The `Axes` of one panel, or the `Figure` of several.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
        >>> ax = jc.plot.rootogram(fit, seed=1)
    """
    check_fit("rootogram", fit)
    check_level(level)
    check_integer("draws", draws)
    histogram = _Histogram.build(fit, by, top)
    observed, expected = np.sqrt(histogram.observed()), np.sqrt(histogram.expected())
    positions = histogram.cells.positions
    fit._results.spec.require_simulable("a rootogram's band")
    axes = panels(len(histogram.titles), ax, _FEWER_PANELS, sharey=True)
    lower, upper = order_limits(histogram.simulate_bar_ends(draws, choose_seed(seed), refit), level)
    for i, ax in enumerate(axes):
        ax.use_sticky_edges = False
        bars = ax.bar(positions, -observed[i], 0.85, expected[i], color=BARS, label="Observed")
        line = histogram.draw_expected(ax, expected[i])
        band = ax.stairs(
            upper[i],
            np.append(positions, positions[-1] + 1) - 0.5,
            baseline=lower[i],
            fill=True,
            color=GUIDE,
            alpha=0.2,
            linewidth=0,
            label=f"{percent(level)} band",
        )
        ax.axhline(0, color=GUIDE, linewidth=0.8)
        histogram.cells.mark(ax)
        label(ax, fit._results.data.response_name, "Square root of frequency", histogram.titles[i])
    legend(axes[-1], [bars, line, band])
    return get_axes_or_figure(axes)
