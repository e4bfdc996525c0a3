"""A batch of fits of one model."""

import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .._choices import check_choice
from .._entry_point import entry_point
from ..solver import Status
from ._base import BaseFit
from ._fit import Fit


@dataclass(frozen=True)
class _Indexer:
    get_fit: Callable[[Any], Fit]

    def __getitem__(self, key: Any) -> Fit:
        return self.get_fit(key)


class Fits(BaseFit[pd.Series, pd.DataFrame]):
    """The fits of many responses. `fits[i]` or `fits["name"]` is a `Fit`.

    Where the labels are integers, `loc` and `iloc` say whether i is a label or a position.

    It has the attributes of `Fit`, for all responses at once. A number becomes a Series, a
    Series becomes a DataFrame with a row for each response, and a table gains a level for the
    response.

    Examples:
        >>> fits = jc.fit_many([[1, 2, 3], [4, 5, 9]], np.ones((3, 1)), family="poisson")
        >>> fits.fitted[0].round(6).tolist(), fits[1].status
        ([2.0, 6.0], 'converged')
    """

    @property
    def index(self) -> pd.Index:
        """The label of each response."""
        return self._results.index

    @property
    def status(self) -> pd.Series:
        """`"converged"`, `"boundary"`, `"separated"` or `"failed"`."""
        codes, names = self._results.estimates.status, [status.name for status in Status]
        return pd.Series(pd.Categorical.from_codes(codes, names), self.index, name="status")

    @property
    def aliased(self) -> pd.DataFrame:
        """Whether earlier terms explain each term, which is then left out."""
        return pd.DataFrame(self._results.coefficients.aliased, self.index, self.labels, copy=True)

    @entry_point
    def table(self, level: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """Each response's estimates, with their Wald tests and intervals.

        Args:
            level: As in `Fit.table`, and so is `exponentiate`.

        Returns:
            The columns of `Fit.table` and `status`, for each response, part and term.

        Examples:
            >>> fits = jc.fit_many([[1, 2, 3], [4, 5, 9]], np.ones((3, 1)), family="poisson")
            >>> fits.table(exponentiate=True)["estimate"].round(6).tolist()
            [2.0, 6.0]
        """
        table = super().table(level, exponentiate=exponentiate)
        statuses = self.status.array.repeat(len(self.labels))
        table.insert(table.columns.get_loc("upper") + 1, "status", statuses)
        return table

    @property
    def loc(self) -> _Indexer:
        """`fits.loc[label]` is the `Fit` of the response with that label."""
        return _Indexer(self._get_by_label)

    @property
    def iloc(self) -> _Indexer:
        """`fits.iloc[i]` is the `Fit` of the response at position i."""
        return _Indexer(self._get_by_position)

    def __getitem__(self, key: int | str) -> Fit:
        if isinstance(key, str):
            return self._get_by_label(key)
        if self.index.dtype.kind in "iu" and operator.index(key) in self.index:
            if not 0 <= key < len(self):
                return self._get_by_label(key)
            if self.index[key] != key:
                raise ValueError(
                    f"{key} is the label of one response and the position of another. Write "
                    f"fits.loc[{key}] or fits.iloc[{key}]."
                )
        return self._get_by_position(key)

    def _get_by_position(self, position: int) -> Fit:
        return Fit(self._results.select_fits(range(len(self))[operator.index(position)]))

    def _get_by_label(self, label: Hashable) -> Fit:
        check_choice("response", label, self.index)
        first, *others = self.index.get_indexer_for([label])
        if others:
            raise ValueError(f"Several responses are named {label!r}. Choose one by its position.")
        return self._get_by_position(first)

    def __iter__(self) -> Iterator[Fit]:
        return map(self._get_by_position, range(len(self)))

    def __len__(self) -> int:
        return len(self._results.estimates.status)

    def __repr__(self) -> str:
        counts = ", ".join(f"{n:,} {name}" for name, n in self.status.value_counts().items() if n)
        return (
            f"<{type(self).__name__}: {len(self):,} {self.family.name} fits: {counts}; see table()>"
        )
