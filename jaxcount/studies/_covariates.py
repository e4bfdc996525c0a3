"""The covariates of replicates: held fixed, or redrawn from a stream for each."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._choices import check_integer
from ..design import as_column, as_frame
from ._drawn import Drawn, stack
from ._generating import Tables, build_generators, list_pilot_replicates
from ._identity import compute_key

MAX_ROWS = 10_000_000
_MAX_PILOT_SIZE, _MAX_PILOT_ELEMENTS = 64, 1 << 23


class DeclaredCovariates(NamedTuple):
    """A table or a function, with levels of factors that its pilot replicates may not all show."""

    source: Any
    levels: dict[str, Any]


class Covariates:
    """A table or a function of `(rng, size)`, less any column that is named as the response.

    A few pilot replicates, the same whatever the seed, settle the levels of factors and give
    the key by which other covariates are told from these.
    """

    def __init__(self, source: Any, rows: int | None, response_name: str) -> None:
        source, levels = source if isinstance(source, DeclaredCovariates) else (source, {})
        if not (source is None or callable(source)):
            source = as_frame(source).copy()
            if rows not in (None, len(source)):
                raise ValueError(
                    f"n is {rows}, but the covariates have {len(source):,} rows. To vary n, give "
                    "them as a function of (rng, size), give Scenario.from_fit an n, or give a "
                    "function of n that returns the Scenario."
                )
            if not source.columns.is_unique:
                raise ValueError("Several covariates have one name. Rename or drop the duplicates.")
            rows = len(source)
        if rows is None:
            raise TypeError("Give n=, the number of rows, unless the covariates are a table.")
        check_integer("n", rows)
        if rows > MAX_ROWS:
            raise ValueError(f"Too large: n is {rows:,}, and the limit is {MAX_ROWS:,}.")
        self.source, self.rows, self.response_name = source, int(rows), response_name
        self.declared, self.levels = DeclaredCovariates(source, levels), dict(levels)
        self.tables = Tables(partial(_call, source, (self.rows,))) if callable(source) else None
        [rng] = build_generators(0, range(1))
        unused = rng.bit_generator.state
        self.names = set(self._draw_replicate(rng))
        self.redrawn = rng.bit_generator.state != unused
        self.key = compute_key(self.pilot().columns)
        if callable(source) and self.key != compute_key(self.pilot().columns):
            raise ValueError(
                "The covariates function gave different values for the same generator, so the "
                "study could not be repeated. Draw from its argument rng, and from nothing else."
            )

    def pilot(self) -> Drawn:
        return self.draw(0, list_pilot_replicates(self.rows) if self.redrawn else range(1))

    def draw_long_pilot(self, column_count: int) -> Drawn:
        """Discard the learned levels, and return a longer pilot from which to learn them again.

        `column_count` is the width of the designs that will be built from them.
        """
        self.levels = dict(self.declared.levels)
        size = min(_MAX_PILOT_ELEMENTS // (self.rows * (column_count + 1)), _MAX_PILOT_SIZE)
        return self.draw(0, range(max(size, len(list_pilot_replicates(self.rows)))))

    def draw(self, seed: int, numbers: range) -> Drawn:
        drawn = [
            *map(
                self._draw_replicate, build_generators(seed, numbers if self.redrawn else range(1))
            )
        ]
        if any(table.keys() != self.names for table in drawn):
            raise ValueError("The covariates function must give the same columns every time.")
        columns = {name: stack([table[name] for table in drawn]) for name in drawn[0]}
        return Drawn(numbers, self.rows, columns, self.levels, has_response=False)

    def _draw_replicate(self, rng: np.random.Generator) -> dict[str, Any]:
        table = self.tables.one(rng) if self.tables else self.source
        if self.source is None:
            table = {}
        elif not isinstance(table, Mapping):
            table = as_frame(table)
        columns = {
            str(name): as_column(column)
            for name, column in table.items()
            if name != self.response_name
        }
        for name, values in columns.items():
            if np.shape(values) != (self.rows,):
                raise ValueError(
                    f"The covariate {name!r} has shape {np.shape(values)}, not {(self.rows,)}. "
                    "Give one value for each of the n rows."
                )
        return columns


def _call(function: Callable[..., Any], size: tuple[int], rng: np.random.Generator) -> Any:
    return function(rng, size)
