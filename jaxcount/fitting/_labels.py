"""Arrays to pandas. A batch's results are one fit's, with a level or a row for each response."""

import re
from typing import Any

import numpy as np
import pandas as pd

from .._choices import check_choice
from ..inference import Columns
from ._results import Results

# A p-value that has underflowed is given as this bound, since none is 0.
_LEAST_P_VALUE = np.finfo(float).tiny


class ByTerm(pd.Series):
    """A Series on `(part, term)`, in which a bare term is the mean's."""

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(_resolve_label(key, self.index))


class ColumnsByTerm(pd.DataFrame):
    """A DataFrame with columns `(part, term)`, in which a bare term is the mean's."""

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(_resolve_label(key, self.columns))


def _resolve_label(key: Any, labels: pd.Index) -> Any:
    if isinstance(key, list) and all(isinstance(item, str) and item not in labels for item in key):
        return [_resolve_label(item, labels) for item in key]
    if not isinstance(key, str) or labels.nlevels != 2 or key in labels:
        return key
    labels_by_name = {f"{part}:{term}": (part, term) for part, term in labels}
    labels_by_name |= {term: (part, term) for part, term in labels if part == "mean"}
    check_choice("term", key, labels_by_name, KeyError)
    return labels_by_name[key]


def label_parameters(results: Results, values: np.ndarray, name: str) -> Any:
    """A value for each parameter, or for a batch a row of them for each response."""
    kind = ColumnsByTerm if results.is_batch else ByTerm
    return kind(label_vectors(results, values, results.coefficients.labels, name))


def build_ordered_index(labels: list[tuple], names: list[str]) -> pd.Index:
    """With levels in the order of first appearance, which keeps look-ups sorted."""
    if len(names) == 1:
        return pd.Index([label for (label,) in labels], name=names[0])
    codes, levels = zip(*(pd.Index(level).factorize() for level in zip(*labels)))
    return pd.MultiIndex(levels, codes, names=names)


def convert_to_natural_scales(labels: pd.Index) -> pd.Index:
    """With `sd(...)` and `cor(...)` for the parameters of random effects."""
    if "random" not in labels:
        return labels
    plain = [(p, re.sub("^(log|atanh)_", "", t) if p == "random" else t) for p, t in labels]
    return build_ordered_index(plain, ["part", "term"])


def label_numbers(results: Results, values: np.ndarray, name: str | None = None) -> Any:
    """A number, or for a batch a Series."""
    if not results.is_batch:
        return np.asarray(values).item()
    return pd.Series(
        np.broadcast_to(values, len(results.index)), results.index, name=name, copy=True
    )


def label_vectors(results: Results, values: np.ndarray, index: pd.Index, name: str) -> Any:
    """A Series on `index`, or for a batch a DataFrame with those columns."""
    if results.is_batch:
        return pd.DataFrame(values, results.index, index, copy=True)
    return pd.Series(values, index, name=name, copy=True)


def label_table(results: Results, columns: Columns, index: pd.Index) -> pd.DataFrame:
    flat = {name: values.ravel() for name, values in columns.items()}
    if "p_value" in flat:
        flat["p_value"] = np.maximum(flat["p_value"], _LEAST_P_VALUE)
    return pd.DataFrame(flat, build_table_index(results, index))


def build_table_index(results: Results, index: pd.Index) -> pd.Index:
    """`index`, within each response if there are many."""
    if not results.is_batch:
        return index
    count, inner = len(results.index), index
    if not isinstance(inner, pd.MultiIndex):
        codes, distinct = index.factorize()
        inner = pd.MultiIndex([distinct], [codes], names=[index.name])
    responses, distinct = results.index.to_flat_index().factorize()
    return pd.MultiIndex(
        [distinct, *inner.levels],
        [np.repeat(responses, len(index)), *(np.tile(codes, count) for codes in inner.codes)],
        names=[results.index.name or "response", *inner.names],
    )
