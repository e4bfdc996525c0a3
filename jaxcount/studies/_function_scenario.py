"""Replicates from any function of a random generator."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from ..design import as_frame, check_size
from ._drawn import Drawn
from ._generating import Tables, list_pilot_replicates
from ._identity import compute_key
from ._protocols import NO_TRUTH, AnyMethod, AnyScenario, Truths, read_truths

Table = dict[str, Any]


class FunctionScenario(AnyScenario):
    """What `Scenario.from_function` returns."""

    def __init__(self, generate: Callable[[np.random.Generator], Any], truth: Any) -> None:
        if not callable(generate):
            raise TypeError(f"from_function needs a function of rng, not {generate!r}.")
        self.tables, self.truth = Tables(generate), read_truths(truth, "declared")
        self.levels: dict[str, Any] = {}
        self._piloted = set()
        first = self._read(0, range(2))
        self.names, self.list_pilot_replicates = (
            list(first[0]),
            list_pilot_replicates(_count_rows(first[0])),
        )
        tables = self._read(0, self.list_pilot_replicates)
        if compute_key(first) != compute_key(tables[:2]):
            raise ValueError(
                "The scenario's function gave different data for the same generator, so the "
                "study could not be repeated. Draw from its argument rng, and from nothing else."
            )
        self.key, self.n = (
            compute_key("function", tables),
            round(np.mean([*map(_count_rows, tables)])),
        )

    def _draw(self, seed: int, numbers: range) -> Drawn:
        return self._draw_tables(self._derive_seed("data", seed), numbers)

    def _draw_pilot(self) -> Drawn:
        return self._draw_tables(0, self.list_pilot_replicates)

    def _build_truths(self, pilot: Drawn) -> Callable[[AnyMethod], Truths]:
        def of(method: AnyMethod) -> Truths:
            labels = method._list_targets(pilot) or self.truth
            return {label: self.truth.get(label, NO_TRUTH) for label in labels}

        return of

    def _list_user_code(self) -> list[Any]:
        return [self.tables.function]

    def _draw_tables(self, seed: int, numbers: range) -> Drawn:
        tables = self._read(seed, numbers)
        if any(table.keys() != set(self.names) for table in tables):
            raise ValueError("The scenario's function must give the same columns every time.")
        lengths = np.array([*map(_count_rows, tables)])
        check_size("each column of a chunk of replicates", len(tables) * int(lengths.max()))
        present = np.arange(lengths.max()) < lengths[:, None]
        # Padding repeats the row before it, and so keeps each column's type.
        source = np.maximum(present.cumsum().reshape(present.shape) - 1, 0)
        columns = {
            name: _pad_replicates([table[name] for table in tables], source) for name in self.names
        }
        return Drawn(numbers, present.shape[1], columns, self.levels, True, present, tables)

    def _read(self, seed: int, numbers: range) -> list[Table]:
        return [*map(_as_columns, self.tables.draw(seed, numbers))]

    def __repr__(self) -> str:
        return f"<Scenario: from a function, of {self.names}, about {self.n:,} rows>"


def _as_columns(table: Any) -> Table:
    if _is_plain(table):
        return {str(name): values for name, values in table.items()}
    if (frame := as_frame(table)).columns.empty or not frame.columns.is_unique:
        raise ValueError("The scenario's function must give columns with distinct names.")
    return {str(name): _read_values(column) for name, column in frame.items()}


def _is_plain(table: Any) -> bool:
    """Whether it is a dict of vectors of one length, which need no data frame to read them."""
    if not isinstance(table, Mapping) or any(type(v) is not np.ndarray for v in table.values()):
        return False
    return [len(shape) for shape in {values.shape for values in table.values()}] == [1]


def _read_values(column: pd.Series) -> Any:
    return column.array if isinstance(column.dtype, pd.CategoricalDtype) else column.to_numpy()


def _count_rows(table: Table) -> int:
    return len(next(iter(table.values())))


def _pad_replicates(replicates: list[Any], source: np.ndarray) -> Any:
    """The column of each replicate, whose rows are at `source` among all of theirs."""
    if isinstance(replicates[0], pd.Categorical):
        is_declared = all(column.dtype == replicates[0].dtype for column in replicates)
        combined = union_categoricals(
            replicates, sort_categories=not is_declared, ignore_order=True
        )
        return [combined.take(rows) for rows in source]
    return np.concatenate([column for column in replicates if len(column)] or replicates)[source]
