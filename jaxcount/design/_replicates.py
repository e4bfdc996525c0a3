"""The data of a simulation study, in which each replicate may have its own covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from ._builder import DatasetBuilder, DesignCache
from ._dataset import Dataset
from ._encoder import Levels
from ._factors import list_cluster_ways
from ._formula import parse_response, split_sides
from ._frames import Columns, find_columns
from ._limits import check_size
from ._options import given
from ._random_formula import parse_parts
from ._response import Response
from ._rows import reject_rows
from ._table import Table, share_if_equal


@dataclass(frozen=True)
class ReplicateCache:
    """What several calls of `from_replicates` on the same columns have in common."""

    columns: Columns = field(default_factory=dict)
    plain_columns: Columns = field(default_factory=dict)
    designs: DesignCache = field(default_factory=dict)


@dataclass(frozen=True)
class _VaryingDataset(Dataset):
    """Replicates with their own covariates, and so with no common `frame`."""

    first_frame: pd.DataFrame

    def encode_new_rows(self, new: Any, **options: Any) -> Dataset:
        if any(any(encoder.states.values()) for encoder in self.origin.encoders.values()):
            raise ValueError(
                "The formula learns from each replicate's data, as center() and splines do, so a "
                "batch cannot predict new rows. Write its constants in, or fit one at a time."
            )
        return Dataset.encode_new_rows(replace(self, frame=self.first_frame), new, **options)


def from_replicates(
    formulas: Mapping[str, str],
    columns: Mapping[str, Any],
    shape: tuple[int, int],
    *,
    has_response: bool = False,
    present: np.ndarray | None = None,
    among: np.ndarray | bool = True,
    levels: Levels | None = None,
    cache: ReplicateCache | None = None,
    **row_options: Any,
) -> Dataset:
    """Build a batch in which each replicate has the design that it would have alone.

    Call `centre_within_levels` before fitting it.

    Args:
        formulas: The formula of each part.
        columns: Each holds the values of every replicate, or of one that they all share.
        shape: The replicate count and the row count.
        has_response: Whether `columns` has the response. If not, the responses are 0.
        present: A mask of that shape, false in padding. With it, padding and rows with a missing
            value get a weight of 0. Without it, a missing value is an error.
        among: With `present`, a mask of the rows that may have weight.
        levels: The factors' levels, which are reused from it or learned into it from all the
            replicates together.
        cache: Shared between calls on the same `columns`.
        row_options: As in `fit`. Each may also be an array of that `shape`.
    """
    check_size("each covariate", shape[0] * shape[1])
    cache, headers, specs = cache or ReplicateCache(), tuple(columns), given(**row_options)
    arrays = {name: spec for name, spec in specs.items() if np.shape(spec) == shape}
    ways = list_cluster_ways(None if "cluster" in arrays else specs.get("cluster"), shape[1])
    if len(ways) > 1:
        raise ValueError("A study's fits take one cluster=. For two, use Method.from_function.")
    named = [*find_columns(s, headers) for s in (*specs.values(), *ways) if isinstance(s, str)]
    response_name = split_sides(formulas["mean"])[0].strip("`") or "y"
    left = parse_response(formulas["mean"], headers) if has_response else None
    response_columns = left.columns if left else ()
    reserved = frozenset([response_name, *named, *response_columns])
    parts = parse_parts(dict(formulas), headers, reserved)

    names = [*(name for formula in parts.values() for name in formula.columns), *named]
    for name in {*names, *response_columns} - cache.columns.keys():
        cache.columns[name] = _stack_column(columns[name])
    covariates = {name: cache.columns[name] for name in names}
    covariates |= {f"{name}=": _stack_column(array) for name, array in arrays.items()}
    specs |= {name: f"{name}=" for name in arrays}
    responses = {name: cache.columns[name] for name in response_columns}
    table = _build_table(responses | covariates, shape, present, cache)

    values = left or np.zeros(shape[1])
    response = Response(response_name, values, shape[1], pd.RangeIndex(shape[0]))
    builder = DatasetBuilder(response, parts, specs, table, levels)
    kept = _find_kept_rows(builder, None if present is None else present & among)
    data = builder.build(dict(formulas), kept, cache.designs)
    assert data.frame is not None
    for name in responses.keys() - covariates.keys():
        del data.frame[name]  # it holds only the first replicate's response
    if kept.ndim == 1 and covariates.keys().isdisjoint(table.varying):
        return data
    return _VaryingDataset(**vars(replace(data, frame=None)), first_frame=data.frame)


def _stack_column(replicates: Any) -> pd.Series:
    """Return the values of all the replicates end to end, or those of one if none differs."""
    if isinstance(dtype := getattr(replicates[0], "dtype", None), pd.CategoricalDtype):
        has_one_dtype = all(replicate.dtype == dtype for replicate in replicates)
        stacked = union_categoricals(replicates, ignore_order=not has_one_dtype)
        is_shared = share_if_equal(stacked.codes.reshape(len(replicates), -1)).ndim == 1
        return pd.Series(replicates[0] if is_shared else stacked)
    values = np.asarray(replicates)
    # pandas' NA cannot be compared.
    is_comparable = values.dtype != object or not pd.isna(values).any()
    return pd.Series((share_if_equal(values) if is_comparable else values).ravel(), copy=False)


def _build_table(
    columns: Columns, shape: tuple[int, int], present: np.ndarray | None, cache: ReplicateCache
) -> Table:
    replicate_count, row_count = shape
    index = pd.RangeIndex(row_count)
    frame = pd.DataFrame({name: column.iloc[:row_count] for name, column in columns.items()}, index)
    varying = {name: column for name, column in columns.items() if len(column) > row_count}
    present = None if present is None or present.all() else present
    return Table(frame, index, replicate_count, varying, present, cache.plain_columns)


def _find_kept_rows(builder: DatasetBuilder, usable: np.ndarray | None) -> np.ndarray:
    """Return a mask of the `usable` rows that are complete, with no batch axis if all rows are."""
    index, (missing, _) = builder.table.index, builder.find_invalid_values()
    if usable is None:
        for name, mask in missing.items():
            reject_rows(f"{name} is missing", index, mask, "Give complete covariates.")
        return np.ones(len(index), bool)
    kept = usable.copy()
    for mask in missing.values():
        kept &= ~mask
    if not kept.any():
        raise ValueError("No rows are left, since all of them miss a value.")
    return kept[0] if kept.all() else kept
