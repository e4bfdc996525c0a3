"""Penalised cubic regression splines, `s(x)`, with the knots and penalty of mgcv's "cr" and "cc".

The basis is rotated so that the integral of the squared second derivative is the sum of the squared
coefficients of its numbered columns. The columns "constant" and "linear" are not penalised.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from .._choices import check_choice, check_integer
from ._factors import Factor, check_undeclared_factor
from ._frames import is_numeric_column
from ._limits import check_design_size

_DEFAULT_KNOT_COUNT, MAX_KNOT_COUNT = 10, 200
_COLUMN_NAME = re.compile(r"(s\(.*\))\[(?:(.*), )?(constant|linear|\d+)\]", re.DOTALL)


class Smooth(NamedTuple):
    """One curve, with the indices of its coefficients among those of all parts."""

    part: str
    name: str
    indices: list[int]
    penalised_indices: list[int]


def find_smooths(labels: Sequence[tuple[str, str]]) -> list[Smooth]:
    """Return the curves among `(part, term)` labels. A factor in `by=` gives one for each level."""
    smooths: dict[tuple[str, str], Smooth] = {}
    for index, (part, term) in enumerate(labels):
        if match := _COLUMN_NAME.fullmatch(str(term)):
            name = match[1] if match[2] is None else f"{match[1]}[{match[2]}]"
            smooth = smooths.setdefault((part, name), Smooth(part, name, [], []))
            smooth.indices.append(index)
            smooth.penalised_indices.extend([index] * match[3].isdigit())
    return [smooth for smooth in smooths.values() if smooth.penalised_indices]


def build_smooth_basis(
    x: Any,
    *others: Any,
    k: int | None = None,
    bs: str = "cr",
    by: Any = None,
    knots: Any = None,
    _state: dict[str, Any],
) -> dict[str, np.ndarray]:
    """Return the columns of `s(x, ...)` by name."""
    if others:
        raise TypeError("s takes one variable, and its options by name, as in s(x, k=20).")
    check_choice("bs", bs, ("cr", "cc"))
    if isinstance(x, Factor) or not is_numeric_column(pd.Series(x)):
        raise TypeError(
            "s needs numbers. For dates, write s((t - t.min()).dt.days), and for a factor, (1 | g)."
        )
    x, is_cyclic = np.asarray(x, float), bs == "cc"
    if not np.isfinite(x).all():
        raise ValueError("its variable has values that are not finite.")
    if "knots" not in _state:
        _state["knots"] = _choose_knots(x, k, knots, is_cyclic)
        _state["rotation"] = _compute_rotation(_state["knots"], is_cyclic)
        _state["levels"] = _find_by_levels(by)
    levels = _state["levels"]
    check_design_size("the smooth", len(x), len(_state["knots"]) * len(levels or [0]))
    columns = _evaluate_cardinal_splines(x, _state["knots"], is_cyclic) @ _state["rotation"]
    names = [*map(str, range(1, columns.shape[1] + 1))]
    if not is_cyclic:
        names, columns = ["linear", *names], np.column_stack([x, columns])
    columns = columns - _state.setdefault("centres", columns.mean(axis=0))
    basis = dict(zip(names, columns.T))
    if by is None:
        return basis
    if levels is None:
        by = np.asarray(by, float)
        return {"constant": by} | {name: by * column for name, column in basis.items()}
    factor = by if isinstance(by, Factor) else Factor(by)
    codes = factor.encode("by=", levels, pd.RangeIndex(len(x))).codes
    return {
        f"{level}, {name}": (codes == code) * column
        for code, level in enumerate(levels)
        for name, column in basis.items()
    }


def _find_by_levels(by: Any) -> list[Any] | None:
    if isinstance(by, Factor):
        return by.find_levels("by=")
    if by is None or (is_numeric_column(by := pd.Series(by)) and by.dtype.kind != "b"):
        return None
    if by.dtype.kind != "b":
        check_undeclared_factor("by=", by)
    return Factor(by).find_levels("by=")


def _choose_knots(x: np.ndarray, count: int | None, knots: Any, is_cyclic: bool) -> np.ndarray:
    """Return `knots`, or quantiles of the distinct values. Two `knots` are the ends of a cycle."""
    user_knots = np.unique(np.asarray([] if knots is None else knots, float))
    min_count = 3 + is_cyclic
    has_all_knots = knots is not None and not (is_cyclic and len(user_knots) == 2)
    if is_cyclic and len(user_knots) and not user_knots[0] <= x.min() <= x.max() <= user_knots[-1]:
        raise ValueError(
            f"its values run from {x.min():g} to {x.max():g}, which is outside the cycle that "
            f"knots= gives, from {user_knots[0]:g} to {user_knots[-1]:g}."
        )
    if has_all_knots and count not in (None, len(user_knots)):
        raise ValueError(f"k={count} does not match the {len(user_knots)} distinct knots=.")
    values = user_knots if has_all_knots else np.union1d(x, user_knots)
    if len(values) < min_count:
        raise ValueError(f"it needs {min_count} distinct values or knots, and has {len(values)}.")
    if count is None:
        count = len(user_knots) if has_all_knots else min(_DEFAULT_KNOT_COUNT, len(values))
    check_integer("k", count, min_count)
    if count > min(len(values), MAX_KNOT_COUNT):
        raise ValueError(
            f"k={count} is above the limit of {MAX_KNOT_COUNT}, or the number of distinct values, "
            f"{len(values):,}."
        )
    return np.quantile(values, np.linspace(0, 1, count))


def _build_cardinal_splines(knots: np.ndarray, is_cyclic: bool) -> Any:
    """Return the splines that are 1 at one knot and 0 at the others."""
    count = len(knots) - is_cyclic
    values, boundary_condition = (
        np.eye(count)[np.arange(len(knots)) % count],
        ("natural", "periodic")[is_cyclic],
    )
    return scipy.interpolate.CubicSpline(knots, values, bc_type=boundary_condition)


def _evaluate_cardinal_splines(x: np.ndarray, knots: np.ndarray, is_cyclic: bool) -> np.ndarray:
    """Beyond the knots they repeat if `is_cyclic`, and are otherwise linear."""
    splines = _build_cardinal_splines(knots, is_cyclic)
    inside = x if is_cyclic else x.clip(knots[0], knots[-1])
    return splines(inside) + (x - inside)[:, None] * splines(inside, 1)


def _compute_rotation(knots: np.ndarray, is_cyclic: bool) -> np.ndarray:
    """Return the penalised columns as combinations of the cardinal splines, smoothest first."""
    knots = (knots - knots[0]) / np.ptp(knots)
    # Two Gauss points in each interval integrate the square of a linear function exactly.
    widths = np.diff(knots)
    points = knots[:-1] + widths * (0.5 + np.array([[-0.5], [0.5]]) / np.sqrt(3))
    root = np.sqrt(widths / 2)[:, None] * _build_cardinal_splines(knots, is_cyclic)(points, 2)
    _, singular_values, axes = np.linalg.svd(np.concatenate(root), full_matrices=False)
    penalised = slice(len(knots) - 3, None, -1)
    return axes[penalised].T / singular_values[penalised]
