"""The data of some replicates, and their designs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from .._choices import check_choice
from ..design import Dataset, ReplicateCache, from_replicates


@dataclass(frozen=True)
class Drawn:
    """Replicates of a scenario, padded to one number of `rows`."""

    numbers: range
    rows: int
    columns: dict[str, Any]  # each holds a column for each replicate, or one for them all
    levels: dict[str, Any]  # of the factors, as the scenario's pilot showed them
    has_response: bool = True
    # Only where replicates may be uneven: the rows that are no padding, and each one's own table.
    present: np.ndarray | None = None
    tables: list[dict[str, Any]] | None = None
    among: np.ndarray | bool = True  # the rows to fit, if a test needs fewer than a model can use
    # The methods often have columns and designs in common.
    cache: ReplicateCache = field(default_factory=ReplicateCache)

    def dataset(self, formulas: Mapping[str, str], **row_options: Any) -> Dataset:
        data = from_replicates(
            formulas,
            self.columns,
            (len(self.numbers), self.rows),
            has_response=self.has_response,
            present=self.present,
            among=self.among,
            levels=self.levels,
            cache=self.cache,
            **row_options,
        )
        # A simulated test seeds each replicate by its label, so that no chunking changes it.
        return replace(data, labels=pd.RangeIndex(self.numbers.start, self.numbers.stop))

    def _select(self, batch_slice: slice) -> Self:
        return replace(
            self,
            numbers=self.numbers[batch_slice],
            columns={
                n: values if len(values) == 1 else values[batch_slice]
                for n, values in self.columns.items()
            },
            present=None if self.present is None else self.present[batch_slice],
            tables=self.tables and self.tables[batch_slice],
            cache=ReplicateCache(),
        )

    def split_chunks(self, size: int) -> Iterator[Self]:
        """Runs of at most so many replicates. The whole keeps its designs."""
        if size >= (count := len(self.numbers)):
            return iter([self])
        return (self._select(slice(start, start + size)) for start in range(0, count, size))

    def frame(self, i: int) -> pd.DataFrame:
        """A copy of the i-th of these replicates."""
        if self.tables:
            return pd.DataFrame(self.tables[i], copy=True)
        columns = {name: values[i % len(values)] for name, values in self.columns.items()}
        return pd.DataFrame(columns, copy=True)

    def varies(self, name: str) -> bool:
        """Whether this column differs between replicates."""
        check_choice("column", name, self.columns)
        values = np.asarray(self.columns[name])
        codes = pd.factorize(values.ravel())[0].reshape(values.shape)
        return bool((codes != codes[0]).any())


def stack(replicates: list[Any]) -> Any:
    """A (B, n) array, except of categoricals, which would lose the order of their levels."""
    if isinstance(getattr(replicates[0], "dtype", None), pd.CategoricalDtype):
        return [pd.Categorical(replicate) for replicate in replicates]
    return np.array(replicates)
