"""The arguments that name a model's columns, and values for them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._choices import check_choice
from ..design import Dataset
from ..fitting import Results

Names = str | Sequence[str] | None


def list_predictors(data: Dataset, function: str) -> list[str]:
    """The columns that the fixed effects depend on."""
    if data.frame is None or "mean" not in data.origin.encoders:
        raise ValueError(f"{function} needs a model that was fitted from a formula and a table.")
    fixed = (names for part, names in data.variables.items() if part != "random")
    return list(dict.fromkeys(name for names in fixed for name in names))


def prepare_comparison(results: Results, names: list[str], function: str) -> Results:
    """The fit in a form that can compare the values of these columns."""
    if results.factor and any(name in results.factor.columns for name in names):
        return results.with_dummies(f"a comparison by {function}()")
    return results


def read_names(option: str, names: Names) -> list[str]:
    listed = [] if names is None else [*names] if isinstance(names, list | tuple) else [names]
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(
            f"{option} is a column's name or a list of them, not {type(names).__name__}."
        )
    return list(dict.fromkeys(map(str, listed)))


def read_at(
    data: Dataset, at: Mapping[str, Any] | None, valid_names: Iterable[str]
) -> dict[str, list]:
    """The distinct values that each name is to take."""
    if not isinstance(at, Mapping | None):
        raise TypeError("at= is a dict of columns and their values, as in {'x': [1, 2]}.")
    settings = {}
    for name, setting in (at or {}).items():
        check_choice("variable of the model", name, valid_names)
        values = pd.Series(list(setting) if np.ndim(setting) else [setting])
        if values.empty or values.isna().any():
            raise ValueError(f"at= needs one or more values for {name!r}, and none missing.")
        if data.frame is not None and name in data.frame:
            values = _convert_like_column(data, name, values)
        settings[name] = values.drop_duplicates().tolist()
    return settings


def _convert_like_column(data: Dataset, name: str, values: pd.Series) -> pd.Series:
    # 0s and 1s may be set to a proportion.
    if (levels := data.levels(name)) and not (levels == [0, 1] and values.dtype.kind == "f"):
        for value in values:
            check_choice(f"level of {name!r}:", value, levels)
    elif data.present(name).dtype.kind == "M":
        return pd.to_datetime(values)
    elif values.dtype.kind not in "biufm":
        raise TypeError(f"at= needs numbers for {name!r}, not {values.iloc[0]!r}.")
    return values
