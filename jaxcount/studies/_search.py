"""Finding where a simulated power curve crosses its target."""

from collections.abc import Callable
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
import scipy

from .._choices import check_integer
from ..fitting import fit_arrays
from ._performance import Z95

_ROUGH_REPLICATES = 300
# The sizes compared lie this factor either side of the guess. Later attempts reach further.
_REACHES = (1.15, 1.15, 1.3, 1.5, 2.0)


def read_sizes(step: int, bounds: tuple[int, int]) -> range:
    check_integer("step", step)
    if np.shape(bounds) != (2,):
        raise TypeError(
            f"bounds must be the least and greatest n, as in (10, 500), not {bounds!r}."
        )
    for bound in bounds:
        check_integer("each of the bounds", bound)
    sizes = range(step * ceil(bounds[0] / step), bounds[1] + 1, step)
    if len(sizes) < 3:
        raise ValueError(f"The bounds {bounds} must hold three or more multiples of step={step}.")
    return sizes


class Search:
    """The power at each size tried so far, and the steps that choose the next."""

    def __init__(
        self, simulate: Callable[..., pd.DataFrame], target: float, sizes: range, replicates: int
    ) -> None:
        self.simulate, self.target, self.sizes = simulate, target, sizes
        self.replicates = replicates
        self.tried: dict[int, dict[str, Any]] = {}

    def allowed(self, n: float) -> int:
        """The next size that may be tried, or the greatest."""
        position = ceil((n - self.sizes.start) / self.sizes.step)
        return self.sizes[min(max(position, 0), len(self.sizes) - 1)]

    def at(self, sizes: list[int], replicates: int) -> pd.DataFrame:
        if new := [n for n in sizes if self.tried.get(n, {}).get("replicates", 0) < replicates]:
            rows = self.simulate(n=new, replicates=replicates).to_dict("records")
            self.tried |= dict(zip(new, rows))
        return pd.DataFrame([self.tried[n] for n in sizes])

    def curve(self) -> pd.DataFrame:
        return self.at(sorted(self.tried), 0)

    def bracket(self, n: int) -> float:
        """A rough answer, from doubling or halving n until the power passes the target."""

        def excess(n: int) -> float:
            power = self.at([n], min(self.replicates, _ROUGH_REPLICATES))["power"].item()
            return scipy.special.ndtri(np.clip(power, 0.001, 0.9999)) - scipy.special.ndtri(
                self.target
            )

        while (other := self.allowed(n * 2 if excess(n) < 0 else n // 2)) != n:
            if (excess(other) < 0) != (excess(n) < 0):
                fraction = excess(n) / (excess(n) - excess(other))
                return (n**0.5 + fraction * (other**0.5 - n**0.5)) ** 2
            n = other
        self.check_bound(n)
        return n

    def refine(self, guess: float) -> tuple[float, float, float]:
        """The answer and its interval, from sizes that lie on both sides of it."""
        for half_width in _REACHES:
            centre, step = self.allowed(guess), self.sizes.step
            bounds = (
                min(centre / half_width, centre - step),
                max(centre * half_width, centre + step),
            )
            sizes = sorted({centre, *map(self.allowed, bounds)})
            table = self.at(sizes, self.replicates)
            for bound in {self.sizes[0], self.sizes[-1]}.intersection(sizes):
                self.check_bound(bound)
            if crossing := _find_crossing(table, self.target):
                if sizes[0] <= self.allowed(crossing[0]) <= sizes[-1]:
                    return crossing
                guess = min(max(crossing[0], centre / 2), centre * 2)
        raise ValueError(
            f"The power does not rise clearly through {self.target:g} near n = {centre:,}. Give "
            "more replicates, or look at power() over a range of n."
        )

    def check_bound(self, n: int) -> None:
        row = self.tried[n]
        too_low = n == self.sizes[-1] and row["upper"] < self.target
        if too_low or (n == self.sizes[0] and row["lower"] > self.target):
            raise ValueError(
                f"The power is {'only' if too_low else 'already'} {row['power']:.3f} at n = {n:,}, "
                "where the search ends. Widen bounds=, or check the scenario."
            )


def _find_crossing(table: pd.DataFrame, target: float) -> tuple[float, float, float] | None:
    """Where the probit of the power, a line in the root of n, reaches the target's, if it rises."""
    design = np.vander(np.sqrt(table["n"].to_numpy()), 2, increasing=True)
    # A power of exactly 0 or 1 could make the line infinitely steep.
    rejected = table["rejected"].clip(1, table["replicates"] - 1)
    line = fit_arrays(
        rejected, design, family="binomial", link="probit", trials=table["replicates"]
    )
    intercept, slope = line.params
    if not slope > 2 * Z95 * line.se.iloc[1]:
        return None
    root = (scipy.special.ndtri(target) - intercept) / slope
    gradient = np.array([1, root]) / slope
    half_width = Z95 * line._results.uncertainty.errors(gradient[None]).se.item()
    return max(root, 0) ** 2, max(root - half_width, 0) ** 2, max(root + half_width, 0) ** 2
