"""The groups of the rows, and the design of their random effects."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ._design import Design


@dataclass(frozen=True)
class Groups:
    """One grouping of the rows. In a batch, `codes` and `columns` may have a leading axis."""

    name: str
    labels: pd.Index
    codes: np.ndarray  # (n,), and -1 for a group that the fit did not see
    columns: np.ndarray  # (n, q)
    terms: tuple[str, ...]
    entries: np.ndarray  # (2, e): each effect with itself, then each two that are correlated
    part: str

    @property
    def names(self) -> list[str]:
        """Those of its parameters."""
        return [
            f"log_sd({self.terms[a]} | {self.name})"
            if a == b
            else f"atanh_cor({self.terms[b]}, {self.terms[a]} | {self.name})"
            for a, b in self.entries.T
        ]

    @property
    def components(self) -> list[str]:
        """The same parameters as standard deviations and correlations."""
        terms = self.terms
        return [terms[a] if a == b else f"cor({terms[b]}, {terms[a]})" for a, b in self.entries.T]

    @property
    def products(self) -> np.ndarray:
        """What each variance and covariance adds to the variance of a row's predictor."""
        a, b = self.entries
        return self.columns[..., a] * self.columns[..., b] * np.where(a == b, 1, 2)

    def map_rows(self, of_codes: Callable[..., Any], of_columns: Callable[..., Any]) -> Self:
        return replace(self, codes=of_codes(self.codes), columns=of_columns(self.columns))

    def select_replicates(self, indices: int | np.ndarray) -> Self:
        return self.map_rows(
            lambda codes: codes[indices] if codes.ndim == 2 else codes,
            lambda columns: columns[indices] if columns.ndim == 3 else columns,
        )

    def renumber(self, codes: np.ndarray) -> Self:
        """Return unlabelled copies of these groups, in the same order, with other `codes`."""
        return replace(self, codes=codes, labels=pd.RangeIndex(codes.max() + 1))


@dataclass(frozen=True)
class SerialGroups(Groups):
    """Those of AR(1) effects. A group is one time of one series, and they are sorted by both."""

    #: (groups,), or with a leading axis where each replicate has its own.
    series: np.ndarray
    steps: np.ndarray
    #: Like `codes`, but also for a time that the fit did not see. A new series is -1.
    row_series: np.ndarray
    row_steps: np.ndarray

    @property
    def names(self) -> list[str]:
        return [f"log_sd({self.name})", f"atanh_cor({self.name})"]

    @property
    def components(self) -> list[str]:
        return [*self.terms, "cor(lag 1)"]

    @property
    def products(self) -> np.ndarray:
        return self.columns**2 * np.array([1, 0])

    def map_rows(self, of_codes: Callable[..., Any], of_columns: Callable[..., Any]) -> Self:
        row_series, row_steps = of_codes(self.row_series), of_codes(self.row_steps)
        groups = super().map_rows(of_codes, of_columns)
        return replace(groups, row_series=row_series, row_steps=row_steps)

    def select_replicates(self, indices: int | np.ndarray) -> Self:
        groups = super().select_replicates(indices)
        if self.series.ndim == 1:
            return groups
        return replace(groups, series=self.series[indices], steps=self.steps[indices])

    def renumber(self, codes: np.ndarray) -> Self:
        series, steps = np.zeros((2, *codes.shape[:-1], codes.max() + 1), int)
        np.put_along_axis(series, codes, self.row_series, axis=-1)
        np.put_along_axis(steps, codes, self.row_steps, axis=-1)
        return replace(super().renumber(codes), series=series, steps=steps)


@dataclass(frozen=True)
class RandomDesign(Design):
    """Its `matrix` times the variances and covariances is the variance of a predictor."""

    groupings: tuple[Groups, ...]

    @classmethod
    def of(cls, groupings: Sequence[Groups]) -> RandomDesign:
        batch = np.broadcast_shapes(*(groups.columns.shape[:-2] for groups in groupings))
        blocks = [groups.products + np.zeros((*batch, 1, 1)) for groups in groupings]
        names = tuple(name for groups in groupings for name in groups.names)
        matrix = np.concatenate(blocks, axis=-1)
        return cls(matrix, np.zeros(matrix.shape[-2]), names, tuple(groupings))

    def split_by_part(self) -> dict[str, np.ndarray]:
        """Return the columns of `matrix` for each part that has random effects."""
        parts = np.array([groups.part for groups in self.groupings for _ in groups.names])
        return {part: self.matrix[..., parts == part] for part in dict.fromkeys(parts.tolist())}

    def rows(self, indices: np.ndarray) -> RandomDesign:
        return self._with(
            lambda codes: codes[..., indices], lambda columns: columns[..., indices, :]
        )

    def select_fits(self, i: int | np.ndarray) -> RandomDesign:
        return self.of([groups.select_replicates(i) for groups in self.groupings])

    def among(self, complete: np.ndarray) -> RandomDesign:
        """As the `complete` ones of more rows, whose others are NaN."""
        positions = np.where(complete, complete.cumsum() - 1, -1)
        return self._with(
            lambda codes: np.append(codes, -1)[positions],
            lambda columns: np.pad(columns, ((0, 1), (0, 0)), constant_values=np.nan)[positions],
        )

    def _with(self, codes: Callable[..., Any], columns: Callable[..., Any]) -> RandomDesign:
        return self.of([groups.map_rows(codes, columns) for groups in self.groupings])
