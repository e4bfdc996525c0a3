"""A grid of settings to its cells, each with its scenario."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from ..design import as_frame, is_table
from ._protocols import AnyScenario
from ._scenario import Scenario

MAX_CELLS = 10_000
Settings = dict[str, Any]
type Grid = Mapping[str, Iterable[Any]] | pd.DataFrame | Sequence[Settings]
Scenarios = AnyScenario | Callable[..., AnyScenario]


def read_grid(grid: Grid | None, taken: Iterable[str]) -> list[Settings]:
    """Return each combination of a dict's values, or a table's rows. No name may be in `taken`."""
    if isinstance(grid, Mapping | None):
        axes = {name: _read_axis(name, values) for name, values in (grid or {}).items()}
        _check_cell_count(prod(map(len, axes.values())))
        cells = [dict(zip(axes, values)) for values in product(*axes.values())]
    else:
        cells = _read_conditions(grid)
    reject_names(cells[0], taken)
    return cells


def _check_cell_count(count: int) -> None:
    if count > MAX_CELLS:
        raise ValueError(f"Too large: the grid has {count:,} cells; the limit is {MAX_CELLS:,}.")


def _read_conditions(table: Any) -> list[Settings]:
    rows = as_frame(table).to_dict("records") if is_table(table) else table
    if not (isinstance(rows, Sequence) and rows and all(isinstance(row, Mapping) for row in rows)):
        raise TypeError(
            "grid must be a dict such as {'n': [50, 500]}, or a table or list of dicts with a row "
            f"for each cell, not {table!r}."
        )
    _check_cell_count(len(rows))
    if any(row.keys() != rows[0].keys() for row in rows):
        raise ValueError(f"Each row of the grid needs the same names, {list(rows[0])}.")
    cells = [{name: _read_axis(name, [row[name]])[0] for name in rows[0]} for row in rows]
    if (counts := Counter(tuple(cell.items()) for cell in cells)).total() > len(counts):
        raise ValueError(f"The grid repeats the cell {dict(counts.most_common()[0][0])}.")
    return cells


def reject_names(names: Iterable[str], taken: Iterable[str]) -> None:
    if clashes := sorted(set(names) & set(taken)):
        raise ValueError(
            f"The results have their own column {clashes[0]!r}. Rename it in the grid."
        )


def _read_axis(name: str, values: Any) -> list[Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"The grid's {name!r} must be a list of values, as in [{values!r}].")
    axis = [value.item() if isinstance(value, np.generic) else value for value in values]
    for value in axis:
        if not isinstance(value, str | int | float | None) or value != value:
            raise TypeError(
                f"The grid's values must be numbers, text or None, but {name!r} has {value!r}. "
                "Put a label in the grid, and look it up in the scenario function."
            )
    if not axis or len(set(axis)) < len(axis):
        raise ValueError(f"The grid's {name!r} needs one or more distinct values, not {axis}.")
    return axis


def build_scenario(scenarios: Scenarios, settings: Settings) -> AnyScenario:
    if isinstance(scenarios, Scenario) and settings.keys() == {"n"}:
        return scenarios.replace(**settings)
    if isinstance(scenarios, AnyScenario) and settings:
        raise TypeError(
            "Only n can vary in one Scenario, and only in one with a formula. Give a function of "
            f"{list(settings)} that returns a Scenario."
        )
    with annotate_errors(settings):
        scenario = scenarios(**settings) if callable(scenarios) else scenarios
    if not isinstance(scenario, AnyScenario):
        raise TypeError(
            f"Expected a Scenario, or a function that returns one, not {scenario!r}. "
            "Scenario.from_fit and Scenario.from_function make one."
        )
    return scenario


@contextmanager
def annotate_errors(settings: Settings, method: str | None = None) -> Iterator[None]:
    """Make an error say where in the study it arose."""
    try:
        yield
    except Exception as error:
        if location := settings | ({} if method is None else {"method": method}):
            error.add_note(f"This arose in the study at {location}.")
        raise
