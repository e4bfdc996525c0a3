"""The replicates of a table, and the selection of their rows. A single table is one replicate."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ._evaluation import State
from ._expressions import Expression
from ._frames import Columns, get_column, match_column, plain
from ._numbers import copy_rows


@dataclass(frozen=True)
class Table:
    """`replicate_count` replicates of the rows in `index`.

    A column that the replicates share has one value for each row. Any other is stacked: it has
    the values of all the replicates, end to end.
    """

    #: The first replicate, or `None` for a model that is given as arrays.
    frame: pd.DataFrame | None
    index: pd.Index
    replicate_count: int = 1
    #: The columns of `frame` that differ between replicates, stacked.
    varying: Columns = field(default_factory=dict)
    #: (replicate_count, row_count), false in the rows that are padding. `None` if none is.
    present: np.ndarray | None = None
    #: The results of `read_columns`, which tables of the same replicates may share.
    plain_columns: Columns = field(default_factory=dict)

    @cached_property
    def stacked_index(self) -> pd.Index:
        """The replicate and the row of each stacked value, for error messages."""
        shape = self.replicate_count, len(self.index)
        codes = np.indices(shape, np.min_scalar_type(-max(shape))).reshape(2, -1)
        return pd.MultiIndex([range(shape[0]), self.index], codes, verify_integrity=False)

    def find_varying_column(self, spec: Any) -> pd.Series | None:
        """Return the stacked column that the option `spec` names, if it names one."""
        name = match_column(spec, tuple(self.varying)) if isinstance(spec, str) else None
        return None if name is None else self.varying[name]

    def read_columns(self, names: Iterable[str]) -> Columns:
        """Return the named columns, shared or stacked, with plain dtypes."""
        columns = {}
        for name in names:
            if name not in self.plain_columns:
                assert self.frame is not None
                column = (
                    self.varying[name] if name in self.varying else get_column(self.frame, name)
                )
                self.plain_columns[name] = plain(column)
            columns[name] = self.plain_columns[name]
        return columns

    def is_shared(self, columns: Columns) -> bool:
        """Whether anything computed from `columns` is the same in every row of every replicate."""
        is_unstacked = all(len(column) == len(self.index) for column in columns.values())
        return not columns or (is_unstacked and self.present is None)

    def align(self, columns: Columns) -> tuple[Columns, pd.Index]:
        """Return `columns` with one length, stacked unless all are shared, and their index."""
        if self.is_shared(columns):
            return columns, self.index
        size = self.replicate_count * len(self.index)
        stacked = {
            name: column if len(column) == size else _take_wrapped(column, np.arange(size))
            for name, column in columns.items()
        }
        return stacked, self.stacked_index

    def unstack(self, values: np.ndarray) -> np.ndarray:
        """Give stacked `values` a leading axis of replicates. Shared ones are unchanged."""
        if len(values) == len(self.index):
            return values
        return values.reshape(self.replicate_count, len(self.index), *values.shape[1:])

    def select_replicate(self, columns: Columns, replicate: int, rows: np.ndarray) -> Columns:
        """Return the values of shared or stacked `columns` at these `rows` of one replicate."""
        positions = replicate * len(self.index) + rows
        return {name: plain(_take_wrapped(column, positions)) for name, column in columns.items()}

    def compute_steps(self, variable: Expression, columns: Columns, state: State) -> Columns:
        """Evaluate the steps of `variable`, such as `x.shift(1)`, within each replicate."""
        inputs = {name: columns[name] for name in variable.columns}
        if not variable.steps or self.is_shared(inputs):
            return variable.evaluate_steps(inputs, state)
        shape = self.replicate_count, len(self.index)
        present = np.ones(shape, bool) if self.present is None else self.present
        results = [
            variable.evaluate_steps(
                self.select_replicate(inputs, replicate, np.flatnonzero(mask)),
                {} if replicate else state,
            )
            for replicate, mask in enumerate(present)
        ]
        steps = {}
        for step in variable.steps:
            values = pd.concat([result[step.name] for result in results])
            values = values.set_axis(np.flatnonzero(present)).reindex(range(present.size))
            steps[step.name] = plain(values)
        return steps


class RowSelection:
    """The rows of a table that a model uses. `table` describes them.

    A mask `kept` of shape (row_count,) drops the other rows from every replicate. With one of shape
    (replicate_count, row_count), replicates must keep their length, so each other row becomes
    padding: a copy of a kept row, since every value must be valid even at a weight of 0.
    """

    def __init__(self, table: Table, kept: np.ndarray) -> None:
        self.kept, self.is_padded = kept, kept.ndim == 2
        self._positions: np.ndarray | None = None
        frame, index = table.frame, table.index
        if self.is_padded:
            positions = np.arange(kept.size).reshape(kept.shape)
            first_kept = positions[:, 0] + kept.argmax(axis=1)
            substitutes = np.where(kept.any(axis=1), first_kept, kept.argmax())
            self._positions = np.where(kept, positions, substitutes[:, None]).ravel()
            assert frame is not None
            first_rows = self._positions[: len(index)]
            columns = dict(frame.items()) | table.varying
            first = {name: _take_wrapped(column, first_rows) for name, column in columns.items()}
            frame = pd.DataFrame(first, index)
        elif not kept.all():
            self._positions, index = np.flatnonzero(kept), index[kept]
            frame = None if frame is None else frame.take(self._positions)
        elif frame is not None:
            frame = frame.copy()
        present = kept if self.is_padded else None
        self.table = Table(frame, index, table.replicate_count, present=present)

    def take_column(self, column: pd.Series) -> pd.Series:
        return column if self._positions is None else _take_wrapped(column, self._positions)

    def take_columns(self, columns: Columns) -> Columns:
        """Like `take_column`, with the plain dtypes of the remaining values."""
        if self._positions is None:
            return columns
        return {name: plain(self.take_column(column)) for name, column in columns.items()}

    def take_numbers(self, values: np.ndarray) -> np.ndarray:
        """Return a private float64 copy of `values`, whose last axis is the rows."""
        if not self.is_padded:
            return copy_rows(values, self.kept)
        taken = np.broadcast_to(values, self.kept.shape).ravel()[self._positions].astype(float)
        return share_if_equal(taken.reshape(self.kept.shape))


def share_if_equal(values: np.ndarray) -> np.ndarray:
    """Remove the leading axis of (replicate_count, row_count) `values` if no replicate differs."""
    # The last replicate alone usually shows a difference.
    is_equal = values.ndim == 2 and (values[-1] == values[0]).all() and (values == values[0]).all()
    return values[0] if is_equal else values


def _take_wrapped(column: pd.Series, positions: np.ndarray) -> pd.Series:
    """Index a column by `positions` in the stack, in which a shared column repeats."""
    return column.iloc[positions % len(column)].reset_index(drop=True)
