"""The functions that a formula may call: formulaic's, and those that R users reach for."""

from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ._factors import Factor
from ._frames import as_floats, is_numeric_column
from ._limits import check_design_size
from ._smooths import build_smooth_basis
lazy from ._formulaic.bases import TRANSFORMS

_FROM_NUMPY = (
    *("abs", "sqrt", "exp", "log2", "log10", "log1p", "expm1", "sin", "cos", "tan", "pi"),
    *("floor", "round", "trunc", "sign", "mean", "median", "sum", "cumsum"),
)
_BASES = ("poly", "bs", "ns", "cr", "cs", "cc", "center", "scale", "standardize")
_CONTRASTS = ("contr", "Treatment", "Sum", "Helmert", "Diff", "Poly")
# R's cut widens the range by this share, so that the least value falls in the first interval.
_CUT_MARGIN = 1e-3
# So that seq(0, 0.3, 0.1) reaches its end.
_SEQ_ROUNDING = 1e-10


def _log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _extreme(name: str) -> Any:
    def extreme(x: Any, *others: Any) -> Any:
        if others:
            raise TypeError(f"{name}() summarises one column. For each row's, write p{name}(a, b).")
        return getattr(np, name)(x)

    return extreme


def _ifelse(test: Any, yes: Any, no: Any) -> Any:
    missing = pd.isna(test)
    if not np.any(missing):
        return np.where(test, yes, no)
    return pd.Series(np.where(pd.Series(test).fillna(False), yes, no)).mask(missing)


def _declare(values: Any, contrasts: Any = None, levels: Any = None) -> Factor:
    factor = values if isinstance(values, Factor) else Factor(values)
    return replace(factor, contrasts=contrasts, levels=factor.levels if levels is None else levels)


def _factor(values: Any, levels: Any = None, labels: Any = None, ordered: bool = False) -> Factor:
    """An order changes R's contrasts, but not the model."""
    if labels is not None and levels is None:
        raise TypeError("give levels= too, with the value that each label stands for.")
    if labels is None:
        return _declare(values, levels=levels)
    label_of = dict(zip(levels, labels, strict=True))
    return Factor(
        pd.Series(_declare(values).values).map(label_of.get), levels=list(dict.fromkeys(labels))
    )


def _relevel(values: Any, ref: Any) -> Factor:
    return replace(_factor(values), reference=ref)


def _as_character(values: Any) -> Factor:
    return Factor(pd.Series(_factor(values).values).astype(object))


def _as_numeric(values: Any, *, _state: dict[str, Any]) -> Any:
    """Numbers from numbers or text and, as in R, 1, 2, ... from a factor's levels."""
    factor = _factor(values)
    column = pd.Series(factor.values)
    if "levels" not in _state and isinstance(column.dtype, pd.CategoricalDtype):
        _state["levels"] = column.cat.categories.tolist()
    elif "levels" not in _state:
        is_factor = isinstance(values, Factor) and column.dtype != object
        _state["levels"] = factor.find_levels("as.numeric") if is_factor else None
    if _state["levels"] is not None:
        return factor.encode("as.numeric", _state["levels"], column.index).codes + 1.0
    if column.dtype.kind in "mM":
        raise TypeError("for the days since the first, write I((date - date.min()).dt.days).")
    return as_floats(column if is_numeric_column(column) else pd.to_numeric(column))


def _seq(start: float, end: float, by: float = 1) -> np.ndarray:
    count = int((end - start) / by + _SEQ_ROUNDING) + 1
    check_design_size("seq", 0, count)
    return start + by * np.arange(count)


def _cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    *,
    _state: dict[str, Any],
) -> pd.Series:
    """R's intervals, from their ends or their number. A value outside them all is missing."""
    count = int(breaks) if np.ndim(breaks) == 0 else len(breaks) - 1
    check_design_size("cut", 0, count)
    if "ends" not in _state and np.ndim(breaks) == 0:
        _state["ends"] = np.linspace(np.nanmin(x), np.nanmax(x), count + 1)
        _state["ends"][[0, -1]] += _CUT_MARGIN * (np.nanmax(x) - np.nanmin(x)) * np.array([-1, 1])
    bounds = _state["ends"] if np.ndim(breaks) == 0 else np.sort(np.asarray(breaks, dtype=float))
    if labels is None:
        spellings = ([f"{end:.{digits}g}" for end in bounds] for digits in range(3, 18))
        texts = next(
            (spelling for spelling in spellings if len(set(spelling)) == len(spelling)), []
        )
        opening, closing = "(]" if right else "[)"
        labels = [f"{opening}{low},{high}{closing}" for low, high in pairwise(texts)]
    if include_lowest:
        outer = 0 if right else -1
        bounds = bounds.copy()
        bounds[outer] = np.nextafter(bounds[outer], -np.inf if right else np.inf)
    intervals = pd.cut(pd.Series(x), bounds, right=right, labels=labels)
    return intervals + 1 if labels is False else intervals


_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _FROM_NUMPY},
    "I": lambda x: x,
    "offset": lambda x: x,
    "C": _declare,
    "factor": _factor,
    "relevel": _relevel,
    "cut": _cut,
    "s": build_smooth_basis,
    "log": _log,
    "ceiling": np.ceil,
    "ifelse": _ifelse,
    "min": _extreme("min"),
    "max": _extreme("max"),
    "pmin": lambda *values: 1.0 * reduce(np.minimum, values),
    "pmax": lambda *values: 1.0 * reduce(np.maximum, values),
    "sd": lambda x: np.std(x, ddof=1),
    "quantile": lambda x, probs=(0, 0.25, 0.5, 0.75, 1): np.nanquantile(x, probs),
    "c": lambda *values: [element for value in values for element in np.ravel(value).tolist()],
    "seq": _seq,
    "is_na": pd.isna,
    "as_numeric": _as_numeric,
    "as_integer": lambda x, _state: np.trunc(_as_numeric(x, _state=_state)),
    "as_character": _as_character,
    "np": np,
    "int": int,
    "float": float,
    "str": str,
    **dict.fromkeys(("TRUE", "T"), True),
    **dict.fromkeys(("FALSE", "F"), False),
    "Inf": np.inf,
}
FUNCTION_NAMES = (*_BASES, *_FUNCTIONS, *_CONTRASTS)
#: These are given `_state`, a dict in which to keep what they learn from the fitted rows.
STATEFUL = (*_BASES, "s", "cut", "as_numeric", "as_integer")


def look_up(name: str) -> Any:
    if name in _FUNCTIONS:
        return _FUNCTIONS[name]
    return TRANSFORMS[name]
