"""Whether a model's terms change smoothly with a numeric column, or in steps."""

from dataclasses import replace

import numpy as np

from ..design import Dataset

# A step for a derivative, relative to the values, and at most relative to their spread.
_RELATIVE_STEP, _LONGEST_STEP = 1e-5, 3e-3
# The search splits the range into intervals, pairs each with several rows' other columns, and
# narrows each down to the piece in which the terms change most unevenly.
_INTERVALS, _ROWS_AN_INTERVAL, _PIECES, _ROUNDS = 32, 4, 16, 6
# A jump keeps its size as its interval narrows, and is no rounding of the term's range.
_SIZE_KEPT, _LEAST_JUMP = 0.9, 1e-6
# A share of the gap between two values at which nobody puts a step, and of rows that one may hit.
_OFF_GRID, _FEW = 0.381966, 0.02


def bracket_points(
    variable: str, points: np.ndarray, column: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Values just below and above each, within the range of all, which a spline may not leave."""
    x = np.append(points, column)
    if x.min() == x.max():
        raise ValueError(f"{variable!r} does not vary, so it has no effect to estimate.")
    # A logarithm or root bends on the scale of the value itself.
    scale = np.maximum(points, x[x > 0].min()) if x.min() >= 0 else np.inf
    # Far from 0, as a year is, a polynomial's terms cancel and a short step would be all rounding.
    longest = min(_RELATIVE_STEP * (x.std() + abs(x.mean())), _LONGEST_STEP * x.std())
    step = np.minimum(_RELATIVE_STEP * scale, longest)
    return np.maximum(points - step, x.min()), np.minimum(points + step, x.max())


def find_steps(data: Dataset, variable: str) -> dict[str, int] | None:
    """For a column that enters only in steps, each step's name and one of its rows.

    `None` if it enters smoothly. A mixture of the two has no one effect, and is refused.
    """
    x = data.column(variable, variable).to_numpy(float)
    factors, numbers = (_Transforms(data, variable, are_factors) for are_factors in (True, False))
    if not factors.columns and not numbers.jump(x):
        return None
    # The rows' own values may lie on a step, so a slope is looked for between them.
    all_indices, distinct = np.arange(len(x)), np.unique(x)
    inside = np.interp(np.searchsorted(distinct, x) + _OFF_GRID, range(len(distinct)), distinct)
    below, above = (
        numbers.at(all_indices, item) for item in bracket_points(variable, inside, inside)
    )
    if (
        factors.columns | numbers.columns != {variable}
        or (below != above).any(axis=1).mean() > _FEW
    ):
        raise ValueError(
            f"The model jumps as {variable!r} changes, and has a slope or other columns in those "
            "terms too, so it has no one effect. Make each step a column of its own, or compare "
            "predict() at two values."
        )
    first = np.unique(x, return_index=True)[1]
    patterns = np.hstack([item.at(first, distinct) for item in (factors, numbers)])
    starts = np.flatnonzero(np.append(True, (patterns[1:] != patterns[:-1]).any(axis=1)))
    stops = np.append(starts[1:], len(distinct)) - 1
    return {
        f"[{distinct[a]:.12g}, {distinct[b]:.12g}]": int(first[a]) for a, b in zip(starts, stops)
    }


def list_step_values(data: Dataset, variable: str) -> list[float]:
    """Return a value from each step of a number that enters only as factors, as through `cut`."""
    factors, numbers = (_Transforms(data, variable, are_factors) for are_factors in (True, False))
    if factors.columns != {variable} or numbers.columns:
        return []
    values = data.present(variable).drop_duplicates().sort_values()
    patterns = factors.at(values.index.to_numpy(), values.to_numpy())
    return values.iloc[np.sort(np.unique(patterns, axis=0, return_index=True)[1])].tolist()


class _Transforms:
    """The factors, or else the numbers, that a model's formulas make from one column."""

    def __init__(self, data: Dataset, variable: str, are_factors: bool) -> None:
        encoders = {}
        for part, encoder in data.origin.encoders.items():
            if part == "random":
                continue
            formula = encoder.formula
            terms = tuple(
                (item,)
                for item in formula.variables
                if variable in item.columns and bool(encoder.levels.get(item.name)) == are_factors
            )
            reduced_formula = replace(formula, terms=tuple(dict.fromkeys(terms)), offsets=())
            encoders[part] = replace(
                encoder, formula=reduced_formula, levels=dict(encoder.levels), crossed={}
            )
        designs = {part: item for part, item in data.designs.items() if item is not data.random}
        self.data = replace(data, designs=designs, origin=replace(data.origin, encoders=encoders))
        self.variable, self.parts = variable, list(encoders)
        self.columns = {name for names in self.data.variables.values() for name in names}
        expressions = [e for encoder in encoders.values() for e in encoder.formula.expressions]
        self.are_plain = all(item.code is None for item in expressions)

    def at(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Their values in these rows, with the column replaced."""
        designs = self.data.rows(rows).with_values(self.variable, values).designs
        return np.hstack([designs[part].matrix for part in self.parts])

    def jump(self, x: np.ndarray) -> bool:
        if self.are_plain:
            return False
        edges = np.quantile(np.unique(x), np.linspace(0, 1, _INTERVALS + 1))
        low, high = (np.tile(points, _ROWS_AN_INTERVAL) for points in (edges[:-1], edges[1:]))
        rows = np.linspace(0, len(x) - 1, len(low)).astype(int)
        all_indices, sizes, spread = np.arange(len(low)), [], None
        for _ in range(_ROUNDS):
            grid = np.linspace(low, high, _PIECES + 1, axis=1)
            values = self.at(rows.repeat(_PIECES + 1), grid.ravel()).reshape(*grid.shape, -1)
            spread = np.ptp(values, axis=(0, 1)) + 1e-300 if spread is None else spread
            changes = np.diff(values, axis=1) / spread
            uneven = np.abs(changes - np.median(changes, axis=1, keepdims=True)).max(axis=2)
            segment_index = uneven.argmax(axis=1)
            low, high = grid[all_indices, segment_index], grid[all_indices, segment_index + 1]
            sizes.append(uneven[all_indices, segment_index])
        return bool((sizes[-1] > np.maximum(_SIZE_KEPT * sizes[-2], _LEAST_JUMP)).any())
