"""How a table becomes designs: the formulas, and what they learned from the fitted rows."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..design import (
    AbsorbedFactor,
    AbsorbedFactors,
    Dataset,
    Design,
    Encoder,
    Formula,
    Groups,
    LinearRelations,
    Origin,
    RandomDesign,
    RandomEncoder,
    SerialGroups,
    get_column,
    parse_parts,
)
from ._trust import check_expressions

type Record = dict[str, Any]


def describe_encoding(data: Dataset) -> Record:
    """Return the record from which `build_template` encodes new rows as `data` does."""
    if data.dependent_on_rows:
        raise ValueError(
            f"This fit cannot be saved: {data.dependent_on_rows[0].name} depends on the fitted "
            "rows, so it has no value for new ones. Compute it as a column, and fit again."
        )
    encoders, frame = data.origin.encoders, data.frame
    formulas = {part: encoder.formula for part, encoder in encoders.items()}
    used = {name for formula in formulas.values() for name in formula.columns}
    names = [] if frame is None else [name for name in frame.columns if name in used]
    terms = {x.name for part, f in formulas.items() if part != "random" for x in f.expressions}
    record = {
        "response_name": data.response_name,
        "formulas": data.formulas,
        "columns": None if frame is None else {x: _describe_column(data, x) for x in names},
        "reserved": [name for name in names if name not in terms],
        "options": {k: None if np.ndim(v) else v for k, v in data.origin.options.items()},
        "terms": {part: design.terms for part, design in data.designs.items()},
        "encoders": {part: _describe_encoder(encoder) for part, encoder in encoders.items()},
        "relations": data.origin.relations,
        "factor": data.factor and data.factor.with_blank_codes(1),
        "groupings": [*map(_describe_groups, data.random.groupings if data.random else ())],
    }
    if any(formula != formulas[part] for part, formula in _parse_formulas(record).items()):
        raise ValueError("This fit cannot be saved with a dot in its formula. Write out its terms.")
    return record


def build_template(record: Record, allowed: Collection[str]) -> Dataset:
    """Return a data set of one placeholder row, whose `encode_new_rows` encodes any other rows."""
    formulas = _parse_formulas(record)
    check_expressions((x for formula in formulas.values() for x in formula.variables), allowed)
    groupings = [_build_groups(**fields) for fields in record["groupings"]]
    encoders = {
        part: _build_encoder(formulas.get(part, Formula(((),))), fields, groupings)
        for part, fields in record["encoders"].items()
    }
    designs = {
        part: Design(np.zeros((1, len(terms))), np.zeros(1), terms)
        for part, terms in record["terms"].items()
    }
    if record["factor"]:
        cls = AbsorbedFactors if "sizes" in record["factor"] else AbsorbedFactor
        designs["mean"] = replace(designs["mean"], factor=cls(**record["factor"]))
    if groupings:
        designs["random"] = RandomDesign.of(groupings)
    columns, index, ones = record["columns"], pd.RangeIndex(1), np.ones(1)
    options = {name: ones if spec is None else spec for name, spec in record["options"].items()}
    relations = {part: LinearRelations(**x) for part, x in record["relations"].items()}
    frame = None
    if columns is not None:
        frame = pd.DataFrame({name: _build_column(**x) for name, x in columns.items()}, index)
    data = Dataset(
        response=np.nan * ones,
        response_name=record["response_name"],
        designs=designs,
        weights=ones,
        trials=ones if "trials" in options else None,
        cluster=None,
        index=index,
        dropped=0,
        labels=None,
        frame=frame,
        formulas=record["formulas"],
        has_exposure="exposure" in options,
        origin=Origin(index, ones > 0, encoders, options, relations=relations),
    )
    vars(data)["dependent_on_rows"] = []  # as `describe_encoding` checked on the fitted rows
    return data


def _parse_formulas(record: Record) -> dict[str, Formula]:
    headers = tuple(record["columns"] or ())
    return parse_parts(record["formulas"], headers, frozenset(record["reserved"]))


def _describe_column(data: Dataset, name: str) -> Record:
    """A column that only groups the rows keeps one label, for rows whose group does not matter."""
    assert data.frame is not None
    column = get_column(data.frame, name)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    return {
        "categories": column.cat.categories.tolist() if is_categorical else None,
        "ordered": is_categorical and column.cat.ordered,
        "label": column.iloc[0] if name in data.grouping_columns else None,
    }


def _build_column(categories: list[Any] | None, ordered: bool, label: Any) -> Any:
    return [label] if categories is None else pd.Categorical([label], categories, ordered)


def _describe_encoder(encoder: Encoder) -> Record:
    names = {expression.name for expression in encoder.formula.variables}
    return {
        "levels": {name: levels for name, levels in encoder.levels.items() if name in names},
        "states": encoder.states,
        "widths": [encoder.widths[term] for term in encoder.formula.terms if encoder.widths],
        "absorbed": encoder.absorbed,
        "crossed": encoder.crossed,
        "relations": encoder.relations,
    }


def _build_encoder(formula: Formula, record: Record, groupings: list[Groups]) -> Encoder:
    fields: Record = {
        **record,
        "widths": dict(zip(formula.terms, record["widths"])),
        "relations": LinearRelations(**record["relations"]),
    }
    if type(formula) is Formula:
        return Encoder(formula, **fields)
    return RandomEncoder(formula, **fields, groups={x.name: x.labels for x in groupings})  # type: ignore[arg-type]


def _describe_groups(groups: Groups) -> Record:
    names = "name", "terms", "entries", "part", "series", "steps"
    fields = {name: value for name, value in vars(groups).items() if name in names}
    return fields | {"labels": groups.labels.tolist()}


def _build_groups(labels: list[Any], terms: tuple[str, ...], **fields: Any) -> Groups:
    codes, columns = np.zeros(1, int), np.ones((1, len(terms)))
    fields |= {"labels": pd.Index(labels), "codes": codes, "columns": columns, "terms": terms}
    if "steps" in fields:
        return SerialGroups(**fields, row_series=codes, row_steps=codes)
    return Groups(**fields)
