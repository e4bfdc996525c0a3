"""Any table to pandas, and its columns to a few plain types."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype
lazy import narwhals as nw

from jaxcount._choices import check_choice

from ._single_precision import is_single_precision, widen_to_decimals

_NUMERIC = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}
#: From here on, floats skip whole numbers.
EXACT_INTEGERS = 2**53

Columns = dict[str, pd.Series]


def as_frame(data: Any) -> pd.DataFrame:
    """`data` as a pandas frame whose column names are text. It may share the caller's memory."""
    if isinstance(data, Mapping):
        data = _from_mapping(data)
    elif not isinstance(data, pd.DataFrame):
        data = _from_other_library(data)
    if all(isinstance(name, str) for name in data.columns.tolist()):
        return data
    return data.set_axis([str(name) for name in data.columns], axis="columns")


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    columns = {name: as_column(values) for name, values in data.items()}
    lengths = {name: len(values) for name, values in columns.items() if np.ndim(values)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns must have one length, but have {lengths}.")
    return pd.DataFrame(columns, index=None if lengths else [0])


def as_column(values: Any) -> Any:
    """Any library's column in a form that pandas takes without losing digits or levels."""
    if isinstance(values, list | tuple) and any(value is None for value in values):
        return pd.Series(values, dtype=object).array
    if not hasattr(values, "to_pandas"):
        return values
    if nw.dependencies.is_polars_series(values):
        return _from_polars(nw.from_native(values, series_only=True))
    if hasattr(values, "null_count"):  # pyarrow
        return values.to_pandas(integer_object_nulls=True).array
    return values


def is_table(values: Any) -> bool:
    if isinstance(values, pd.DataFrame) or not hasattr(values, "columns"):
        return isinstance(values, pd.DataFrame)
    return nw.dependencies.is_into_dataframe(values)


def _from_other_library(data: Any) -> pd.DataFrame:
    table = nw.from_native(data, pass_through=True)
    if isinstance(table, nw.LazyFrame):
        table = table.collect()
    if not isinstance(table, nw.DataFrame):
        raise TypeError(
            "The data must be a pandas, polars or pyarrow table or a dict of arrays, "
            f"not {type(data).__name__}.{' The formula comes first.' * isinstance(data, str)}"
        )
    if table.implementation.is_polars():  # whose own conversion needs pyarrow
        return pd.DataFrame({column.name: _from_polars(column) for column in table.iter_columns()})
    if table.implementation.is_pyarrow():
        return table.to_native().to_pandas(integer_object_nulls=True)
    return table.to_pandas()


def _from_polars(column: Any) -> Any:
    dtype = column.dtype
    if isinstance(dtype, nw.Enum):
        return pd.Categorical(column.to_numpy(), categories=dtype.categories)
    if dtype == nw.Categorical:
        return pd.Categorical(column.to_numpy())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone:
        return pd.to_datetime(column.to_numpy(), utc=True).tz_convert(dtype.time_zone).array
    if dtype.is_nested() or dtype in (nw.Int128, nw.UInt128, nw.Unknown):
        return pd.Series(column.to_list(), dtype=object).array
    if dtype.is_integer() and column.null_count():
        return pd.arrays.IntegerArray(column.fill_null(0).to_numpy(), column.is_null().to_numpy())
    return column.to_numpy()


def match_column(name: str, headers: Sequence[str]) -> str | None:
    """The header that reads as `name`, however its accents are encoded."""
    if name in headers:
        return name
    composed = normalize("NFC", name)
    return next((header for header in headers if normalize("NFC", header) == composed), None)


def find_columns(name: str, headers: Sequence[str]) -> list[str]:
    """The header that `name` refers to, or each of those in a product such as `a:b`."""
    names = [name] if match_column(name, headers) else [x.strip() for x in name.split(":")]
    return [find_column(x, headers) for x in names]


def find_column(name: str, headers: Sequence[str]) -> str:
    """The header that `name` refers to; an error says why there is none, or more than one."""
    header = match_column(name, headers)
    if header is None:
        for separator in ";\t|,":
            if len(headers) == 1 and separator in headers[0]:
                raise ValueError(
                    f"There is no column {name!r}: the data have the single column "
                    f"{headers[0]!r}. Read the file again with sep={separator!r}."
                )
        if sum(candidate.startswith("Unnamed: ") for candidate in headers) > len(headers) / 2:
            raise ValueError(
                f"There is no column {name!r}, and most columns have no name. If the file has "
                "lines above its header, read it again with skiprows=."
            )
        check_choice("column", name, headers)
    if headers.count(header) > 1:
        raise ValueError(f"Several columns are named {name!r}. Rename or drop the duplicates.")
    return str(header)


def get_column(frame: pd.DataFrame, name: str) -> pd.Series:
    return frame[find_column(name, frame.columns.tolist())]


def read_columns(frame: pd.DataFrame, names: Iterable[str]) -> Columns:
    return {name: plain(get_column(frame, name)) for name in dict.fromkeys(names)}


def with_categories_of(
    fitted: pd.DataFrame, frame: pd.DataFrame, names: Iterable[str]
) -> pd.DataFrame:
    """`frame` with the fitted rows' categories, on whose order `dose > 'low'` depends."""
    dtypes = {}
    for name in names:
        if isinstance(dtype := get_column(fitted, name).dtype, pd.CategoricalDtype):
            column = get_column(frame, name)
            unseen = column[column.notna() & ~column.isin(dtype.categories)].tolist()
            if not unseen:
                dtypes[column.name] = dtype
            elif dtype.ordered:
                check_choice(f"level of {name!r}:", unseen[0], dtype.categories)
    # Unordered categoricals count as alike in any order, and would be left as they are.
    return frame.astype(dict.fromkeys(dtypes, object)).astype(dtypes) if dtypes else frame


def take_rows(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: plain(column.iloc[rows]) for name, column in columns.items()}


def plain(column: pd.Series) -> pd.Series:
    """`column` indexed by position, with one dtype for each kind of content.

    Integers become floats, since their powers overflow silently, unless that would merge some:
    then they become Python's. A float32 becomes the decimal that was typed.
    """
    column = column.reset_index(drop=True)
    if column.dtype == np.float64:
        return column.rename(None)
    if isinstance(column.dtype, pd.ArrowDtype):
        column = pd.Series(as_column(column.array.__arrow_array__()))
    content = infer_dtype(column)
    if content in ("date", "datetime"):
        zones = {getattr(value, "tzinfo", None) for value in column.dropna()}
        return pd.to_datetime(column, utc=len(zones) > 1)
    if content == "period":
        return column.infer_objects()
    if content == "timedelta":
        return pd.to_timedelta(column)
    if content == "boolean":
        return column.astype("boolean" if column.hasnans else bool)
    if content not in _NUMERIC:
        return column
    if is_single_precision(column.dtype):
        narrow = getattr(column.dtype, "numpy_dtype", column.dtype)
        return pd.Series(widen_to_decimals(column.to_numpy(narrow, na_value=np.nan)))
    floats = as_floats(column)
    if content in ("integer", "decimal") and EXACT_INTEGERS <= _find_magnitude(floats) < np.inf:
        present = column.dropna().astype(object)
        if all(value == int(value) for value in present):
            exact = pd.Series([int(value) for value in present], present.index, dtype=object)
            return exact.reindex(column.index)
    return floats


def _find_magnitude(floats: pd.Series) -> float:
    """Return the largest absolute value, ignoring NaN, without pandas' temporary copies."""
    values = floats.to_numpy()
    return max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0))


def is_numeric_column(column: pd.Series) -> bool:
    return infer_dtype(column) in _NUMERIC


def as_floats(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "iu":  # none can be missing
        return column.astype(float).rename(None)
    if column.dtype == object:
        column = column.where(column.notna(), np.nan)
    return pd.Series(column.to_numpy(dtype=float, na_value=np.nan), column.index, copy=False)


def find_incomplete_rows(columns: Iterable[pd.Series], rows: int) -> np.ndarray:
    missing = np.zeros(rows, dtype=bool)
    for column in columns:
        missing |= pd.isna(column.array)
    return missing
