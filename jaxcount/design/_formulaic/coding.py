"""Terms to columns, with factors coded so that the design has full rank."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.transforms import C
from formulaic.utils.cast import as_columns

from .._factors import LOGICAL, Coded

__all__ = ["as_columns", "code_terms"]


def code_terms(
    terms: Sequence[Sequence[str]], values: Mapping[str, Any], rows: int
) -> tuple[np.ndarray, tuple[str, ...], list[int]]:
    """The matrix, its columns' names and each term's width, from the variables' values."""
    # formulaic sees placeholders, since it would take a column named 1 for the intercept.
    names = list(values)
    placeholders = {name: f"\0{position}\0" for position, name in enumerate(names)}
    context = {placeholders[name]: _as_factor(value) for name, value in values.items()}
    intercept = [Factor("1", eval_method="literal")]
    formula = formulaic.SimpleFormula(
        [Term([Factor(placeholders[name]) for name in term] or intercept) for term in terms]
    )
    spec = formulaic.ModelSpec(formula, na_action="ignore", output="numpy")
    try:
        built = spec.get_model_matrix(pd.DataFrame(index=range(rows)), context=context)
    except FormulaicError as error:
        raise ValueError(f"Could not build the design: {error}") from error

    def restore(match: re.Match[str]) -> str:
        name = names[int(match[1])]
        is_logical = isinstance(values[name], Coded) and values[name].levels == LOGICAL
        return name if is_logical else name + (match[2] or "")

    columns = built.model_spec.column_names
    restored = tuple(re.sub(r"\0(\d+)\0(\[T\.True\])?", restore, column) for column in columns)
    widths = [len(term.columns) for term in built.model_spec.structure]
    return np.ascontiguousarray(built.__wrapped__, dtype=float), restored, widths


def _as_factor(value: Any) -> Any:
    if not isinstance(value, Coded):
        return value
    return C(pd.Categorical.from_codes(value.codes, list(value.levels)), value.contrasts)
