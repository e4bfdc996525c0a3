"""The two ways to describe the data of a fit: formulas with a table, or arrays."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from ._alignment import check_sample_labels
from ._builder import DatasetBuilder
from ._dataset import Dataset
from ._formula import parse_response, split_sides
from ._frames import as_frame
from ._missing import find_complete_rows
from ._options import given
from ._random_formula import parse_parts
from ._response import Response, read_batch, read_single
from ._rows import get_first_index
from ._table import Table

# What featureCounts, salmon and RSEM write beside the counts.
_ANNOTATION_COLUMNS = ["Geneid", "Chr", "Start", "End", "Strand", "Length", "gene_id", "gene_name"]


def from_formulas(
    formulas: Mapping[str, Any],
    data: Any,
    *,
    response: Any = None,
    **row_options: Any,
) -> Dataset:
    """A data set from a formula for each part, and a table.

    With `response`, of shape (B, n), every formula is one-sided and a part may be a matrix.
    """
    frame = as_frame(data)
    headers = tuple(frame.columns.tolist())
    specs = given(**row_options)
    reserved = {spec for spec in specs.values() if isinstance(spec, str)}
    if response is None:
        left = parse_response(formulas["mean"], headers)
        reserved.update(left.columns)
        outcome = Response(left.name, left, len(frame))
    else:
        _check_samples(response, frame.index, frame)
        outcome = read_batch(response)

    for part, spec in formulas.items():
        if response is not None and not isinstance(spec, str):
            continue
        if split_sides(spec)[0] and (part != "mean" or response is not None):
            raise ValueError(f"The {part} formula must be one-sided, as in '~ x', not {spec!r}.")
    texts = {part: spec for part, spec in formulas.items() if isinstance(spec, str)}
    parts = {**formulas, **parse_parts(texts, headers, frozenset(reserved))}
    return _build_complete_rows(
        DatasetBuilder(outcome, parts, specs, Table(frame, frame.index)), texts
    )


def from_arrays(
    response: Any,
    matrices: Mapping[str, Any],
    *,
    many: bool = False,
    **row_options: Any,
) -> Dataset:
    """A data set from a matrix for each part, where `None` is an intercept alone."""
    specs = given(**row_options)
    outcome = read_batch(response) if many else read_single(response)
    series = [spec for spec in specs.values() if isinstance(spec, pd.Series)]
    labelled = [None if many else response, *matrices.values(), *series]
    index = get_first_index(labelled, outcome.rows)
    if many:
        _check_samples(response, index, None)
    return _build_complete_rows(DatasetBuilder(outcome, matrices, specs, Table(None, index)), {})


def _build_complete_rows(builder: DatasetBuilder, formulas: dict[str, str]) -> Dataset:
    missing, infinite = builder.find_invalid_values()
    kept = find_complete_rows(missing, infinite, builder.table.index, builder.response.labels)
    return builder.build(formulas, kept).centre_within_levels()


def _check_samples(responses: Any, index: pd.Index, frame: pd.DataFrame | None) -> None:
    """Refuse a table of responses whose columns are not the data's rows."""
    if not isinstance(responses, pd.DataFrame):
        return
    if responses.shape[1] == len(index):
        check_sample_labels("the responses", responses, index, frame)
    elif annotations := responses.columns.intersection(_ANNOTATION_COLUMNS).tolist():
        raise ValueError(
            f"The responses have {responses.shape[1]:,} columns for {len(index):,} rows of data, "
            f"and {annotations} describe the genes. Use Y.drop(columns={annotations})."
        )
