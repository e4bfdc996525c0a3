"""Which of a formula's expressions can be evaluated when a file, and not the user, supplies them.

Such code may name only columns and the functions of formulas, and may use only attributes that
compute on their values. So it cannot reach a file, a module or Python's builtins.
"""

import ast
import re
from collections.abc import Collection, Iterable

import numpy as np

from ..design import FUNCTION_NAMES, Expression

_ALIAS = re.compile(r"_column\d+_|_run")
_ATTRIBUTES = {
    *(name for name, value in vars(np).items() if isinstance(value, np.ufunc)),
    *("pi", "e", "inf", "nan", "where", "clip", "round", "abs", "astype", "between", "isin"),
    *("mean", "median", "std", "var", "min", "max", "sum", "quantile", "isna", "notna", "fillna"),
    *("shift", "diff", "cumsum", "rolling", "dt", "days", "year", "month", "day", "hour"),
    *("dayofweek", "dayofyear", "quarter", "treatment", "helmert", "poly", "SAS"),
    # Those of `Evaluation`, which the parser inserts. Saved fits hold these names.
    *("get_state", "remember", "number", "real", "compare", "both", "either", "negate"),
}


def check_expressions(expressions: Iterable[Expression], allowed: Collection[str]) -> None:
    """Refuse general Python code, unless its text is among `allowed`."""
    names = [x.name for x in expressions if x.name not in allowed and not _is_arithmetic(x)]
    if names := [*dict.fromkeys(names)]:
        raise ValueError(
            "The file's formulas have general Python code, which is not run unless you supply it. "
            f"If you wrote it, or have read it and trust it, give allow={names!r}."
        )


def _is_arithmetic(expression: Expression) -> bool:
    codes = [expression.code or "0", *(step.code for step in expression.steps)]
    return all(_is_safe_node(node) for code in codes for node in ast.walk(ast.parse(code)))


def _is_safe_node(node: ast.AST) -> bool:
    match node:
        case ast.Name(name):
            return name in FUNCTION_NAMES or bool(_ALIAS.fullmatch(name))
        case ast.Attribute(_, name, context):
            return name in _ATTRIBUTES and isinstance(context, ast.Load)
    return not isinstance(node, ast.comprehension | ast.NamedExpr)
