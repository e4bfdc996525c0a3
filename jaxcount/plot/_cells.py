"""The cells in which responses are counted: one for each small count, or ranges of equal width."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .._choices import check_integer
from ..fitting import Fit
from ._words import number

_MOST_CELLS, _HIGHEST_TOP = 30, 200
_POOLED_TAIL = 0.005
_CHARACTERS_AN_INCH = 9


@dataclass(frozen=True)
class Cells:
    """Cell i holds the responses above `edges[i - 1]` and up to `edges[i]`. Both ends are open."""

    edges: np.ndarray
    width: float
    discrete: bool
    support: tuple[float, float]
    #: 1 where the ranges start at round numbers, as 0-4 and 5-9 do, and 0 where they end there.
    shift: int = 0

    @classmethod
    def choose(cls, fit: Fit, top: int | None) -> Self:
        discrete, y, rows = fit.family.discrete, fit._results.data.response, fit._results.regression
        weights, (minimum, maximum) = rows.weights, fit.family.support(rows.trials)
        support = minimum, float(np.max(maximum))
        if top is not None:
            _check_top(fit, top, int(minimum) + 1)
        elif discrete and (largest := y[weights > 0].max()) <= _MOST_CELLS:
            top = int(max(largest, minimum + 1))
        if top is not None:
            return cls(np.arange(minimum, top), 1, discrete, support)

        tails = [_POOLED_TAIL, 1 - _POOLED_TAIL]
        low, high = np.quantile(y, tails, weights=weights, method="inverted_cdf")
        count = int(np.clip(2 * np.sqrt(fit.nobs), 10, _MOST_CELLS))
        if discrete:
            # Small counts keep a cell each for as long as there is room.
            count, high = _MOST_CELLS if high <= _MOST_CELLS else count, max(high, low + 2)
        locator = MaxNLocator(count, steps=[1, 2, 5, 10], integer=discrete)
        edges = np.asarray(locator.tick_values(low, high))
        width = edges[1] - edges[0]
        edges = width * np.round(edges / width)
        # Zero alone beside wider cells would make the second look like a mode. But a zero part
        # cannot be judged without it.
        has_zeros = "zero" in fit.family.parts
        shift = int(discrete and width > 1 and edges[0] <= minimum == 0 and not has_zeros)
        edges -= shift
        possible = edges >= minimum if discrete else edges > minimum
        return cls(edges[possible & (edges < high)], width, discrete, support, shift)

    def __len__(self) -> int:
        return len(self.edges) + 1

    @property
    def positions(self) -> np.ndarray:
        """Where to draw each cell: 1 apart, and at the count itself if it has its own cell."""
        return (self.edges[0] + self.shift) / self.width + np.arange(len(self))

    @property
    def of_equal_width(self) -> slice:
        """All the cells but an end one that pools a tail, or is narrower than the rest."""
        (first, last), (minimum, maximum) = self.edges[[0, -1]], self.support
        starts = self.discrete and first + 1 - minimum == self.width
        is_closed = self.discrete and maximum - last == self.width
        return slice(0 if starts else 1, None if is_closed else -1)

    def locate(self, y: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.edges, y)

    def mark(self, ax: Axes) -> None:
        """Name both end cells on the x axis, and as many round edges as there is room for."""
        edges, positions = self.edges[1:], self.positions[1:-1]
        names = [number(edge + self.shift, 10) for edge in edges]
        lowest, highest = self._label_outer_cells()
        cells_a_character = len(self) / (_CHARACTERS_AN_INCH * ax.bbox.width / ax.figure.dpi)
        room = cells_a_character * (max(map(len, names), default=1) + 1)
        step = next(step for step in (1, 2, 5, 10, 20, 50, 100) if step >= min(room, 100))
        clearance = (room + cells_a_character * (max(len(lowest), len(highest)) - 1)) / 2
        first, last = self.positions[[0, -1]]
        ticks = {first: lowest, last: highest}
        for position, name in zip(positions, names):
            tick = position if self.discrete and self.width == 1 else position + 0.5
            if round(position) % step == 0 and first + clearance <= tick <= last - clearance:
                ticks[tick] = name
        ax.set_xticks(sorted(ticks), [ticks[tick] for tick in sorted(ticks)])

    def _label_outer_cells(self) -> tuple[str, str]:
        (first, last), (minimum, maximum) = self.edges[[0, -1]], self.support
        lowest = ("" if first == minimum else "≤ ") + number(first, 10)
        if self.shift:
            return f"0\N{EN DASH}{number(first, 10)}", f"{number(last + 1, 10)}+"
        if self.discrete and self.width == 1:
            return lowest, number(last + 1, 10) + ("+" if last + 1 < maximum else "")
        return lowest, f"> {number(last, 10)}"


def _check_top(fit: Fit, top: int, minimum: int) -> None:
    if not fit.family.discrete:
        raise ValueError(f"top= needs counts, not a {fit.family.name} model.")
    check_integer("top", top, minimum)
    if top > _HIGHEST_TOP:
        raise ValueError(f"top may be {_HIGHEST_TOP} at most. Without it, wide cells are chosen.")
