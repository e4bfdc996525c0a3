"""Categorical variables and their levels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import time
from numbers import Number
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from jaxcount._choices import check_choice

from ._frames import EXACT_INTEGERS, plain
from ._limits import MAX_LEVELS, check_levels
from ._numbers import MAX_CLASS_COUNT, MISSING_MARKS, choose_example, explain_text, looks_numeric
from ._rows import describe_rows, reject_rows

#: The levels of a logical. Being a tuple tells it from `C(b)`, whose coefficient names its level.
LOGICAL = (False, True)

_MEANT = "or if they are meant, write C() around the column's name or give it integer codes"
# Terminal colours, control characters, soft hyphens, zero-width spaces and direction marks.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0-\x08\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_WRITTEN_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/. ])(\d\d?|[A-Za-z]{3,9})\3(\d\d){1,2}"
    r"|[A-Za-z]{3,9}\.? \d\d?, \d{4})([ T]\d\d?:.*)?"
)


@dataclass(frozen=True)
class Coded:
    """Each row's position among a factor's levels."""

    codes: np.ndarray
    levels: Sequence[Any]
    contrasts: Any


@dataclass(frozen=True)
class Factor:
    """Values declared to be categorical: what `C(g)` and `factor(g)` return in a formula."""

    values: Any
    contrasts: Any = None
    levels: Sequence[Any] | None = None
    reference: Any = None

    def find_levels(self, name: str) -> list[Any]:
        """The levels as declared, or else those that occur, with any reference first."""
        levels = self._list_occurring_levels(name)
        by_text = {str(level): level for level in levels}
        if self.levels is not None:
            check_levels(name, len(self.levels))
            levels = [by_text.get(dimension_spec, dimension_spec) for dimension_spec in self.levels]
        if self.reference is not None:
            reference = by_text.get(str(self.reference), self.reference)
            check_choice(f"reference level of {name!r}:", reference, levels)
            levels.insert(0, levels.pop(levels.index(reference)))
        return levels

    def encode(self, name: str, levels: Sequence[Any], index: pd.Index) -> Coded:
        codes, distinct = pd.factorize(pd.Series(self.values))
        hint = "Look there for a log or root out of range, or a value that nothing is mapped to."
        reject_rows(f"{name!r} has no value", index, codes < 0, hint)
        positions = {level: position for position, level in enumerate(levels)}
        for code, level in enumerate(distinct.tolist()):
            if level not in positions:
                rows = describe_rows(index, codes == code)
                check_choice(f"level of {name!r} in {rows}:", level, levels)
        recode = np.array([positions[level] for level in distinct.tolist()])
        return Coded(recode[codes], levels, self.contrasts)

    def _list_occurring_levels(self, name: str) -> list[Any]:
        """In their dtype's order."""
        distinct = pd.Series(self.values).dropna().unique()
        check_levels(name, len(distinct))
        if isinstance(distinct, pd.Categorical):
            return distinct.remove_unused_categories().categories.tolist()
        if (distinct := pd.Series(distinct)).dtype.kind in "iuf":
            distinct = distinct.sort_values()
        levels = distinct.tolist()
        if all(isinstance(level, float) and level.is_integer() for level in levels):
            _check_exact(name, levels)
            levels = [*map(int, levels)]
        if distinct.dtype.kind in "iuf":
            return levels
        return sorted(levels, key=get_sort_key)


def get_sort_key(label: Any) -> tuple[bool, str, Any]:
    """Order labels of any mixture of types: numbers, then dates and the like, then text."""
    return isinstance(label, str), "" if isinstance(label, Number) else type(label).__name__, label


def _check_exact(name: str, labels: Sequence[Any]) -> None:
    """Refuse floats that are too long to be exact, so that rounding may have merged some."""
    large = np.sort([label for label in labels if abs(label) >= EXACT_INTEGERS])
    if any(float(f"{label:.15g}") != label for label in large):
        raise ValueError(
            f"{name!r} has labels such as {large[-1]:.17g}, which floats cannot tell from their "
            "neighbours. Read the column as text, or with dtype='Int64'."
        )


def check_undeclared_factor(name: str, values: pd.Series) -> None:
    """Refuse a column that would become a factor by accident, or with accidental levels."""
    is_period = isinstance(values.dtype, pd.PeriodDtype)
    if is_period or (values.dtype.kind != "O" and not pd.api.types.is_string_dtype(values.dtype)):
        examples = {
            "M": f"I(({name} - {name}.min()).dt.days)",
            "m": f"I({name}.dt.days)",
            "O": f"I({name}.astype('int64'))",
        }
        example = f", as in {examples[values.dtype.kind]}" if values.dtype.kind in examples else ""
        raise TypeError(
            f"{name!r} has dtype {values.dtype}. Convert it to numbers{example}, or write "
            f"C({name}) for a factor."
        )
    # More labels than this are refused for their number, which must not take long.
    labels = values.dropna().unique()[:MAX_LEVELS].tolist()
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    if not is_categorical or _is_labelled_measurement(labels):
        check_not_numbers(name, labels)
    check_distinct_labels(name, labels, is_case_sensitive=is_categorical)
    if any(isinstance(label, time) for label in labels):
        raise TypeError(f"{name!r} holds times of day. Convert it to numbers, or write C({name}).")


def _is_labelled_measurement(categories: list[Any]) -> bool:
    """Whether categories are numbers with a few texts, which statistical packages' readers make.

    Numbers alone, or a few classes such as "1", "2" and "3+", were declared to be a factor.
    """
    numbers = pd.to_numeric(pd.Series(categories, dtype=object).astype(str), errors="coerce")
    has_mixed_types = {isinstance(category, str) for category in categories} == {True, False}
    return has_mixed_types or MAX_CLASS_COUNT < numbers.count() < len(categories)


def check_not_numbers(name: str, labels: list[Any]) -> None:
    """Refuse numbers and dates that arrived as text."""
    dates = [label for label in labels if _WRITTEN_DATE.fullmatch(str(label).strip())]
    if 2 * len(dates) >= len(labels) > 0:
        raise ValueError(
            f"{name!r} holds dates as text, such as {dates[0]!r}. Convert it with pd.to_datetime; "
            f"or write C({name}) for a factor."
        )
    if looks_numeric(labels):
        raise ValueError(
            f"{name!r} holds numbers as text, such as {choose_example(labels)!r}. "
            f"{explain_text(labels)}; or write C({name}) for a factor."
        )


def check_distinct_labels(name: str, labels: list[Any], *, is_case_sensitive: bool = False) -> None:
    """Refuse labels that stand for no value, and labels that are one name typed in two ways."""
    visited: dict[str, Any] = {}
    for label in labels:
        visible = _INVISIBLE.sub("", normalize("NFKC", str(label)))
        spelling = " ".join(visible.casefold().split()).rstrip(".")
        if not spelling:
            raise ValueError(f"{name!r} has blank labels, {label!r}. Make them NaN, {_MEANT}.")
        if spelling in MISSING_MARKS and "+" not in labels:
            raise ValueError(
                f"{name!r} has labels that look like missing values, {label!r}. Make them NaN, "
                f"{_MEANT}."
            )
        if (spelling := " ".join(visible.split()) if is_case_sensitive else spelling) in visited:
            raise ValueError(
                f"{name!r} has the labels {visited[spelling]!r} and {label!r}, which differ only "
                "by case, spaces, encoding, invisible characters or a final dot. Tidy them with "
                f".str.normalize('NFKC').str.strip(' .').str.lower(), {_MEANT}."
            )
        visited[spelling] = label


def list_cluster_ways(cluster: object, rows: int) -> list[object]:
    """Each way of clustering. A list with an item for each row is one way's labels."""
    if not isinstance(cluster, list | tuple) or len(cluster) == rows:
        return [] if cluster is None else [cluster]
    if not cluster or not all(
        isinstance(dimension, str) or np.ndim(dimension) == 1 for dimension in cluster
    ):
        return [cluster]
    if len(cluster) > 2:
        raise ValueError(
            f"cluster= takes one or two columns, or a label for each of the {rows:,} rows, not a "
            f"list of {len(cluster):,}."
        )
    return list(cluster)


def encode_clusters(groups: pd.Series) -> np.ndarray:
    codes, labels = pd.factorize(groups)
    if groups.dtype.kind == "O":
        is_categorical = isinstance(groups.dtype, pd.CategoricalDtype)
        check_distinct_labels("cluster", labels.tolist(), is_case_sensitive=is_categorical)
    elif groups.dtype.kind == "f":
        _check_exact("cluster", labels[np.abs(labels) >= EXACT_INTEGERS])
    return codes


def encode_series_option(name: str, values: pd.Series) -> np.ndarray:
    """Return the codes of `group=`, or the steps of `time=` since the first.

    Between integers a step is their greatest common divisor, so gaps count. Between other times
    it is the next one that occurs.
    """
    if name == "group":
        return encode_clusters(values)
    values = plain(values.infer_objects())
    if values.dtype == object or isinstance(values.dtype, pd.StringDtype):
        raise TypeError(
            f"time= must be numbers, dates or a categorical, not text such as {values[0]!r}, "
            "whose order is unknown. Convert it with pd.to_datetime or pd.to_numeric."
        )
    if values.dtype.kind != "f" or (values % 1).any():
        return pd.factorize(values, sort=True)[0]
    steps = (values - values.min()).to_numpy(int)
    return steps // max(np.gcd.reduce(steps), 1)
