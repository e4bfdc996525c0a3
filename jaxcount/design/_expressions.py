"""One variable of a formula, such as `x` or `log(area)`, and evaluating it on columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ._evaluation import Evaluation, State
from ._factors import check_not_numbers
from ._frames import Columns, find_column, plain


@dataclass(frozen=True)
class Step:
    """A piece of an expression that makes or fills gaps, such as `x.shift(1)` or `m.fillna(0)`.

    It is worked out on the whole table, and then stands in for its columns as rows are dropped.
    """

    name: str
    code: str


@dataclass(frozen=True)
class Expression:
    """`code` refers to the columns, and then the steps, by `alias`. A bare column has no code."""

    name: str
    columns: tuple[str, ...]
    code: str | None = None
    steps: tuple[Step, ...] = ()

    @property
    def is_offset(self) -> bool:
        return self.code is not None and self.name.startswith("offset(")

    @property
    def is_smooth(self) -> bool:
        return self.code is not None and self.name.startswith("s(")

    @property
    def required(self) -> tuple[str, ...]:
        """The columns and steps without which a row has no value."""
        inputs = enumerate(self.inputs)
        return tuple(name for i, name in inputs if self.code is None or alias(i) in self.code)

    def evaluate_steps(self, columns: Columns, state: State) -> Columns:
        """The value of each step that is not yet among the columns."""
        return {
            step.name: plain(pd.Series(self._run(step.code, columns, state)))
            for step in self.steps
            if step.name not in columns
        }

    def evaluate(self, columns: Columns, state: State) -> Any:
        """The values. What is learned from the data goes into `state`, or is reused from it."""
        if self.code is None:
            return columns[self.columns[0]]
        return self._run(self.code, columns | self.evaluate_steps(columns, state), state)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of its columns and steps."""
        return (*self.columns, *(step.name for step in self.steps))

    def _run(self, code: str, columns: Columns, state: State) -> Any:
        inputs = {alias(i): columns[name] for i, name in enumerate(self.inputs) if name in columns}
        rows = max(map(len, inputs.values()), default=0)
        try:
            with np.errstate(all="ignore"):
                return Evaluation(rows, state).run(code, inputs)
        except Exception as error:  # The code is the user's, so it can raise anything.
            for name in sorted(columns.keys() & self.columns):
                column = columns[name].dropna()
                if pd.api.types.is_string_dtype(column):
                    check_not_numbers(name, column.unique().tolist())
            raise ValueError(f"Could not evaluate {self.name}: {error}") from error


def read_column(name: str, headers: tuple[str, ...]) -> Expression:
    return Expression(name, (find_column(name, headers),))


def alias(position: int) -> str:
    return f"_column{position}_"
