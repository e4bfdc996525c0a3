"""Refuse labelled inputs whose labels show that matching them by position would be wrong."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

# A few labels are enough to show another order, and there may be a million.
_MAX_COMPARED_LABELS = 200
_TOKEN = re.compile(r"\d+|[^\W\d_]+")


def check_row_labels(description: str, values: Any, index: pd.Index) -> None:
    """Refuse a pandas object whose rows are labelled differently from the data's."""
    if isinstance(values, pd.Series | pd.DataFrame) and not values.index.equals(index):
        raise ValueError(
            f"The index of {description} differs from the data's, so its rows may not match. Use "
            ".reindex(data.index) to match by label, or .to_numpy() to match by position."
        )


def check_response_labels(description: str, values: Any, labels: pd.Index) -> None:
    """Refuse a pandas object with a row for each response, unless its labels agree with theirs."""
    if isinstance(values, pd.Series | pd.DataFrame) and (
        conflict := _find_conflict(values.index, {"the responses' index": labels})
    ):
        raise ValueError(
            f"The index of {description} differs from the responses': {conflict}. "
            "Use .reindex(Y.index) to match by label, or .to_numpy() to match by position."
        )


def check_sample_labels(
    description: str, values: Any, index: pd.Index, frame: pd.DataFrame | None = None
) -> None:
    """Refuse a (B, n) table unless its columns agree with the data's index and identifiers."""
    if not isinstance(values, pd.DataFrame):
        return
    references = {"the data's index": index}
    if frame is not None and not _is_default(values.columns):
        references |= {
            f"the data's column {name!r}": pd.Index(column)
            for name, column in frame.items()
            if infer_dtype(column) in ("string", "integer", "categorical") and column.is_unique
        }
    if conflict := _find_conflict(values.columns, references):
        raise ValueError(
            f"The columns of {description} are not the data's rows in the same order: {conflict}. "
            "Give both the same labels, as in Y[data.index], or use .to_numpy() to match by "
            "position."
        )


def _is_default(labels: pd.Index) -> bool:
    return labels.equals(pd.RangeIndex(len(labels)))


def _find_conflict(labels: pd.Index, references: dict[str, pd.Index]) -> str | None:
    """Describe the evidence that `labels` are not the references' items in their order.

    A reference that has most of the labels decides. Failing that, names must not be unrelated to
    the names of the first reference, since nothing then says that their order is the same.
    """
    if any(labels.equals(reference) for reference in references.values()):
        return None
    conflicts = []
    for name, reference in references.items():
        pairs = _match_labels(labels, reference)
        # Default labels are only positions, unless the other side is a permutation of them.
        if _is_default(labels) or _is_default(reference):
            pairs = pairs if labels.isin(reference).all() else []
        if 2 * len(pairs) >= min(len(labels), len(reference), _MAX_COMPARED_LABELS):
            if not (moved := [pair for pair in pairs if pair[0] != pair[1]]):
                return None
            label, other = moved[0]
            conflicts.append(f"{labels[label]!r} is at position {label}, but at {other} in {name}")
    name, index = next(iter(references.items()))
    if not conflicts and infer_dtype(labels) == infer_dtype(index) == "string":
        position = int(np.argmin(labels.isin(index)))
        return f"{labels[position]!r} is not in {name}"
    return next(iter(conflicts), None)


def _match_labels(labels: pd.Index, reference: pd.Index) -> list[tuple[int, int]]:
    """Return pairs of positions of the same label, which either side may have decorated."""
    # A number within a name, as in "treated2", is too weak a sign that it is that number's label.
    is_exact = "integer" in (infer_dtype(labels), infer_dtype(reference))
    forward = list(_find_contained(labels, reference, is_exact))
    backward = [(label, other) for other, label in _find_contained(reference, labels, is_exact)]
    return max(forward, backward, key=len)


def _find_contained(outer: pd.Index, inner: pd.Index, is_exact: bool) -> Iterator[tuple[int, int]]:
    """Pair some of `outer` with the longest of `inner` in each, as "S1.bam" has "s1" in it."""
    positions: dict[tuple[str, ...], list[int]] = {}
    for position, label in enumerate(inner.tolist()):
        positions.setdefault(_tokenize(label), []).append(position)
    for position in np.linspace(
        0, len(outer) - 1, min(len(outer), _MAX_COMPARED_LABELS), dtype=int
    ):
        tokens = _tokenize(outer[position])
        lengths = [len(tokens)] if is_exact else range(len(tokens), 0, -1)
        runs = (
            tokens[i : i + length] for length in lengths for i in range(len(tokens) - length + 1)
        )
        if matches := next((positions[run] for run in runs if run in positions), None):
            yield position, position if position in matches else matches[0]


def _tokenize(label: object) -> tuple[str, ...]:
    return tuple(token.lstrip("0") for token in _TOKEN.findall(str(label).casefold()))
