"""Responses as they were given."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ._expressions import Expression
from ._frames import is_numeric_column
from ._limits import check_size
from ._numbers import as_numbers, looks_numeric
from ._sparse import SparseResponses


@dataclass(frozen=True)
class Response:
    """Numbers, or the expression that will give them. Only a batch has `labels`."""

    name: str
    values: np.ndarray | SparseResponses | Expression
    rows: int
    labels: pd.Index | None = None


def check_not_two_labels(values: Any, spelling: str) -> None:
    """Refuse a response such as yes and no. `spelling` is how to compare it with a label, `{}`."""
    column = pd.Series(np.ravel(values)).dropna()
    if is_numeric_column(column) or len(labels := column.unique().tolist()) != 2:
        return
    if not any(looks_numeric([label]) for label in labels):
        first, second = sorted(labels, key=str)
        raise TypeError(
            f"The response holds the labels {first!r} and {second!r}. Say which one counts as 1, "
            f"as in {spelling.replace('{}', repr(second))}, with family='binomial'."
        )


def read_single(response: Any) -> Response:
    try:
        values = as_numbers("the response", response)
    except TypeError:
        check_not_two_labels(response, "y == {}")
        raise
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise ValueError(
            f"Expected the response to have shape (n,), not {values.shape}. "
            "For several responses, use fit_many."
        )
    name = getattr(response, "name", None)
    return Response(
        name if name and isinstance(name, str) else "y", values.reshape(-1), len(values)
    )


def read_batch(responses: Any) -> Response:
    # Not `issparse`, since scipy.sparse is slow to load.
    is_sparse = hasattr(type(responses), "tocsr")
    try:
        values = responses if is_sparse else as_numbers("the responses", responses)
    except TypeError as error:
        raise TypeError(f"{error} Make a column of names the index, with set_index.") from None
    if values.ndim != 2 or values.shape[0] == 0:
        raise ValueError(
            f"Expected the responses to have shape (B, n), a row for each, not {values.shape}."
        )
    if is_sparse:
        values = SparseResponses.read(values)
    else:
        check_size("the responses", values.size)
    labels = responses.index if isinstance(responses, pd.DataFrame) else pd.RangeIndex(len(values))
    return Response("y", values, values.shape[1], labels)
