"""The dataset builder: everything that a model was given, reduced to its complete rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ._alignment import check_row_labels
from ._batch_encoding import encode_replicates
from ._dataset import Dataset, Origin, select_reusable_options
from ._design import Design, check_estimable, read_matrix
from ._encoder import Encoder, Levels, read_finite_vector
from ._expressions import Expression
from ._factors import Factor, encode_clusters, encode_series_option, list_cluster_ways
from ._formula import INTERCEPT_ONLY, Formula
from ._frames import Columns, as_frame, find_columns, is_table
from ._missing import find_unusable_rows
from ._numbers import as_numbers, copy_rows
from ._options import (
    SERIES_OPTIONS,
    check_option,
    compute_limits,
    compute_total_offset,
    describe,
    read_labels,
    read_option,
)
from ._random import build_encoder
from ._response import Response, check_not_two_labels
from ._single_precision import LinearRelations, is_single_precision
from ._sparse import SparseResponses
from ._table import RowSelection, Table, share_if_equal

#: For each input, by its description: a mask of shape (row_count,) or (batch_size, row_count).
type RowMasks = dict[str, np.ndarray]
#: The designs that have been built from one table, each with its encoder.
type DesignCache = dict[Any, tuple[Design, Encoder]]


class DatasetBuilder:
    """Views of the caller's data, with matching shapes.

    Args:
        response: One response, or a batch with a response for each replicate of `table`. A table
            of one replicate may have any number.
        parts: A parsed formula, a matrix or `None` for each part.
        specs: The row options that were given.
        table: The table that the formulas and `specs` refer to.
        levels: The factors' levels, which are reused from it or learned into it.
    """

    def __init__(
        self,
        response: Response,
        parts: Mapping[str, Any],
        specs: dict[str, Any],
        table: Table,
        levels: Levels | None = None,
    ) -> None:
        if response.rows != len(table.index):
            raise ValueError(
                f"Each response has {response.rows:,} values, but the data have "
                f"{len(table.index):,} rows. Give the responses shape (B, n), a row for each: "
                "transpose a table of cells by genes, as in adata.X.T."
            )
        self.response, self.specs, self.table = response, specs, table
        # A study's replicates, which share their levels, absorb one factor at most.
        self.levels, self.may_cross = {} if levels is None else levels, levels is None
        self.parts = {part: self._read_part(part, spec) for part, spec in parts.items()}
        self.encoders = {p: value for p, value in self.parts.items() if isinstance(value, Encoder)}
        self.relations = {
            part: LinearRelations(_find_rounded_terms(parts[part], design))
            for part, design in self.parts.items()
            if isinstance(design, Design)
        }
        self.options = {
            name: self._read_numbers(name, spec)
            for name, spec in specs.items()
            if name not in ("cluster", *SERIES_OPTIONS)
        }
        self.series = {
            name: self._read_labels(name, spec)
            for name, spec in specs.items()
            if name in SERIES_OPTIONS
        }
        self.cluster_specs = list_cluster_ways(specs.get("cluster"), len(table.index))
        self.clusters = [*map(self._read_clusters, self.cluster_specs)]
        self.columns, self.required = self._read_columns()

    def find_invalid_values(self) -> tuple[RowMasks, RowMasks]:
        """Return the rows in which each input is missing, and those in which it is infinite."""

        def find_missing(column: pd.Series) -> np.ndarray:
            return self.table.unstack(pd.isna(column.array))

        missing = {repr(name): find_missing(self.columns[name]) for name in self.required}
        for name, values in self.options.items():
            missing[describe(name, self.specs[name])] = np.isnan(values)
        missing |= {name: find_missing(labels) for name, labels in self.series.items()}
        for labels in self.clusters:
            missing["cluster"] = missing.get("cluster", False) | find_missing(labels)
        matrices = {
            f"the {part} matrix": source.matrix
            for part, source in self.parts.items()
            if isinstance(source, Design)
        }
        if isinstance(response := self.response.values, np.ndarray):
            matrices["the response"] = response[..., None]
        infinite = {}
        for name, matrix in matrices.items():
            missing[name], infinite[name] = find_unusable_rows(matrix)
        if isinstance(response, SparseResponses):
            missing["the response"], infinite["the response"] = response.find_unusable_rows()
        return missing, infinite

    def build(
        self, formulas: dict[str, str], kept: np.ndarray, cache: DesignCache | None = None
    ) -> Dataset:
        """Return a private, checked copy of the `kept` rows, as `RowSelection` takes them.

        The columns beside an absorbed factor are not yet centred.
        """
        selection = RowSelection(self.table, kept)
        table, columns = selection.table, selection.take_columns(self.columns)
        options = {name: selection.take_numbers(values) for name, values in self.options.items()}
        for name, values in options.items():
            check_option(name, self.specs[name], values, table.index, self.response.labels)
        weights = options.get("weights", np.ones(len(table.index)))
        designs, encoders = self._build_designs(columns, selection, {} if cache is None else cache)
        designs["mean"] = designs["mean"].shifted(compute_total_offset(options))
        clusters = [_encode_clusters(selection.take_column(c), table) for c in self.clusters]
        steps = {
            step.name: columns[step.name].iloc[: len(table.index)].copy()
            for encoder in encoders.values()
            for variable in encoder.formula.variables
            for step in variable.steps
        }
        response, is_censored = (
            self._build_response(columns, selection),
            options.pop("censored", None),
        )
        return Dataset(
            response=response,
            limits=None
            if is_censored is None
            else compute_limits(np.asarray(response), is_censored),
            response_name=self.response.name,
            designs=designs,
            weights=weights * kept if selection.is_padded else weights,
            trials=options.get("trials"),
            cluster=clusters[0] if clusters else None,
            crossed=clusters[1] if clusters[1:] else None,
            series={
                name: _encode_series(name, selection.take_column(labels), table)
                for name, labels in self.series.items()
            },
            index=table.index,
            dropped=len(self.table.index) - len(table.index),
            labels=self.response.labels,
            frame=table.frame,
            formulas=formulas,
            has_exposure="exposure" in options,
            origin=Origin(
                self.table.index,
                np.ones(len(table.index), bool) if selection.is_padded else kept,
                encoders,
                select_reusable_options(self.specs, options),
                steps,
                self.relations,
                None if table.frame is None else self._list_used_columns(table.frame),
            ),
        )

    def _read_part(self, part: str, values: Any) -> Encoder | Design:
        if isinstance(values, Formula | None):
            return build_encoder(part, values or INTERCEPT_ONLY, self.levels, self.may_cross)
        if isinstance(values, str):
            raise TypeError(
                f"The {part} formula {values!r} needs a table. Give it by name, as data=."
            )
        design = read_matrix(part, values)
        row_count, shape = len(self.table.index), design.matrix.shape
        batch_size = None if self.response.labels is None else len(self.response.labels)
        if shape[:-1] not in ((row_count,), (batch_size, row_count)):
            expected = f"({row_count}, p)"
            expected += f" or ({batch_size}, {row_count}, p)" if batch_size else ""
            raise ValueError(f"Expected the {part} matrix to have shape {expected}, not {shape}.")
        check_row_labels(f"the {part} matrix", values, self.table.index)
        return design

    def _read_numbers(self, name: str, spec: Any) -> np.ndarray:
        if (column := self.table.find_varying_column(spec)) is None:
            return read_option(name, spec, self.table.frame, self.table.index, self.response.labels)
        return self.table.unstack(as_numbers(describe(name, spec), column))

    def _read_labels(self, name: str, spec: Any) -> pd.Series:
        column = self.table.find_varying_column(spec)
        if column is None:
            return read_labels(name, spec, self.table.frame, self.table.index)
        return column

    def _read_clusters(self, spec: Any) -> pd.Series:
        """A product of columns, such as `a:b`, has a cluster for each combination."""
        if not (isinstance(spec, str) and ":" in spec and self.table.frame is not None):
            return self._read_labels("cluster", spec)
        names = find_columns(spec, self.table.frame.columns.tolist())
        columns = self.table.align(self.table.read_columns(names))[0].values()
        codes = pd.DataFrame(np.column_stack([encode_clusters(x) for x in columns]))
        return codes.groupby([*codes]).ngroup().where((codes >= 0).all(axis=1))

    def _read_columns(self) -> tuple[Columns, list[str]]:
        """Return the formulas' columns and steps, and the names of those that a row needs."""
        variables = []
        for encoder in self.encoders.values():
            variables += [(v, encoder.get_state(v)) for v in encoder.formula.variables]
        if isinstance(self.response.values, Expression):
            variables.append((self.response.values, {}))
        columns = self.table.read_columns(name for v, _ in variables for name in v.columns)
        for variable, state in variables:
            columns |= self.table.compute_steps(variable, columns, state)
        if self.table.frame is not None:
            for encoder in self.encoders.values():
                encoder.record_precision(self.table.frame)
        return columns, [name for variable, _ in variables for name in variable.required]

    def _list_used_columns(self, frame: pd.DataFrame) -> tuple[str, ...]:
        specs, headers = [*self.specs.values(), *self.cluster_specs], frame.columns.tolist()
        return *self.columns, *(*find_columns(s, headers) for s in specs if isinstance(s, str))

    def _build_response(self, columns: Columns, selection: RowSelection) -> np.ndarray:
        source, labels, table = self.response.values, self.response.labels, selection.table
        if isinstance(source, SparseResponses):
            return source.select_rows(selection.kept)
        if isinstance(source, Expression):
            response = _evaluate_response(source, columns, table)
        else:
            response = selection.take_numbers(source)
        is_shared = labels is not None and response.ndim == 1
        return np.tile(response, (table.replicate_count, 1)) if is_shared else response

    def _build_designs(
        self, columns: Columns, selection: RowSelection, cache: DesignCache
    ) -> tuple[dict[str, Design], dict[str, Encoder]]:
        designs, encoders, kept = {}, {}, selection.kept
        for part, source in self.parts.items():
            if isinstance(source, Encoder):
                if (key := (source.formula, source.may_absorb, kept.tobytes())) not in cache:
                    cache[key] = encode_replicates(source, columns, selection.table), source
                designs[part], encoders[part] = cache[key]
            else:
                matrix = copy_rows(source.matrix, kept, axis=-2)
                designs[part] = Design(matrix, source.offset[kept], source.terms)
                designs[part].restore_relations(self.relations[part])
            check_estimable(part, designs[part])
        return designs, encoders


def _evaluate_response(expression: Expression, columns: Columns, table: Table) -> np.ndarray:
    inputs = {name: columns[name] for name in expression.inputs}
    if expression.code is not None and not table.is_shared(inputs):
        # As an offset, since the code may depend on the other rows of its own replicate.
        return encode_replicates(Encoder(Formula((), (expression,))), inputs, table).offset
    inputs, index = table.align(inputs)
    values = expression.evaluate(inputs, {})
    values = values.values if isinstance(values, Factor) else values
    try:
        return table.unstack(read_finite_vector(expression.name, values, index).copy())
    except TypeError:
        needs_quotes = expression.code is None and not expression.name.isidentifier()
        written = f"`{expression.name}`" if needs_quotes else expression.name
        check_not_two_labels(values, f"I({written} == {{}}) ~ ...")
        raise


def _encode_clusters(labels: pd.Series, table: Table) -> np.ndarray:
    """Return codes that count from 0 within each replicate."""
    codes = share_if_equal(table.unstack(encode_clusters(labels)))
    if codes.ndim == 1:
        return codes
    keys = codes * len(codes) + np.arange(len(codes))[:, None]
    codes = pd.factorize(keys.ravel())[0].reshape(keys.shape)
    return codes - codes[:, :1]


def _encode_series(name: str, labels: pd.Series, table: Table) -> np.ndarray:
    """Return each replicate's codes of `time=` or `group=`."""
    row_count = len(table.index)
    replicates = (labels.iloc[i : i + row_count] for i in range(0, len(labels), row_count))
    return share_if_equal(np.array([encode_series_option(name, values) for values in replicates]))


def _find_rounded_terms(values: Any, design: Design) -> set[str]:
    """Return the columns of a matrix that arrived as float32."""
    if is_table(values):
        dtypes = as_frame(values).dtypes.tolist()
    else:
        dtypes = [design.matrix.dtype] * len(design.terms)
    return {term for term, dtype in zip(design.terms, dtypes) if is_single_precision(dtype)}
