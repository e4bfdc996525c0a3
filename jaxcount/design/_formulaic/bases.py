"""Polynomials and splines, with R's arguments and knots, and refused if they are too large."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from formulaic import transforms
from numpy.typing import ArrayLike

from .._limits import check_design_size

State = dict[str, Any]
# R moves a knot that falls on an end of the range this share of the way to the next knot.
_SHOVE = 1 / 8


def _build_polynomials(x: ArrayLike, degree: int = 1, raw: bool = False, *, _state: State) -> Any:
    """Polynomials, refusing degrees at which orthogonalising would only scale up rounding error."""
    if np.ndim(degree):
        raise TypeError("poly takes one variable. For two, write poly(x, 2) * poly(z, 2).")
    check_design_size("the polynomial", np.size(x), degree)
    if not (raw or _state) and degree >= (distinct := len(np.unique(x))):
        raise ValueError(f"the degree must be below the number of distinct values, {distinct}.")
    return transforms.poly(x, degree, raw, _state=_state)


def _build_b_splines(
    x: ArrayLike,
    df: int | None = None,
    knots: ArrayLike | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
    *,
    intercept: bool = False,
    Boundary_knots: tuple[float, float] | None = None,
    _state: State,
) -> Any:
    """B-splines that extend past the fitted range, as R's do; marginal effects step there."""
    intercept = intercept or include_intercept
    bounds = (lower_bound, upper_bound) if Boundary_knots is None else Boundary_knots
    low, *inner, high = _choose_knots(x, df, knots, bounds, degree + intercept, _state)
    return transforms.basis_spline(x, None, inner, degree, intercept, low, high, extrapolation)


def _build_natural_splines(
    x: ArrayLike,
    df: int | None = None,
    knots: ArrayLike | None = None,
    intercept: bool = False,
    Boundary_knots: tuple[float | None, float | None] = (None, None),
    *,
    _state: State,
) -> dict[int, np.ndarray]:
    """R's natural splines: the cubic B-splines' combinations that are straight past the ends."""
    all_knots = _choose_knots(x, df, knots, Boundary_knots, 1 + intercept, _state)
    bounds, padded = all_knots[[0, -1]], np.pad(all_knots, 3, mode="edge")
    coefficients = np.eye(len(padded) - 4)[:, 0 if intercept else 1 :]
    curvature = scipy.interpolate.BSpline(padded, coefficients, 3)(bounds, nu=2)
    straight = np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    spline = scipy.interpolate.BSpline(padded, coefficients @ straight, 3)
    inside = np.clip(x := np.asarray(x, dtype=float), *bounds)
    basis = spline(inside) + (x - inside)[:, None] * spline(inside, nu=1)
    return dict(enumerate(basis.T, start=1))


def _choose_knots(
    x: ArrayLike,
    df: int | None,
    knots: ArrayLike | None,
    bounds: tuple[float | None, float | None],
    least_df: int,
    state: State,
) -> np.ndarray:
    """The ends and the knots between them, which `df` puts at quantiles of the fitted rows."""
    if df is not None and knots is not None:
        raise ValueError("give df= or knots=, not both.")
    if df is not None and df < least_df:
        raise ValueError(f"df must be {least_df} or more.")
    inner_knots = np.sort(np.ravel([] if knots is None else knots))
    check_design_size("the spline", np.size(x), df or least_df + len(inner_knots))
    if "knots" not in state:
        x = np.asarray(x, dtype=float)
        low, high = (
            x.min() if bounds[0] is None else bounds[0],
            x.max() if bounds[1] is None else bounds[1],
        )
        inner = inner_knots
        if df is not None:
            fractions = np.linspace(0, 1, df - least_df + 2)[1:-1]
            inner = np.quantile(x[(low <= x) & (x <= high)], fractions)
            for end in (low, high):
                if len(others := inner[inner != end]):
                    inner[inner == end] += _SHOVE * (others[np.abs(others - end).argmin()] - end)
        state["knots"] = np.array([low, *inner, high], dtype=float)
    return state["knots"]


def _limit_columns(spline: Callable[..., Any]) -> Callable[..., Any]:
    def limited(
        x: ArrayLike, df: int | None = None, knots: Any = None, *more: Any, **options: Any
    ) -> Any:
        check_design_size("the spline", np.size(x), df or np.size(knots))
        return spline(x, df, knots, *more, **options)

    return limited


TRANSFORMS: dict[str, Any] = {
    **transforms.TRANSFORMS,
    **{name: _limit_columns(transforms.TRANSFORMS[name]) for name in ("cr", "cs", "cc")},
    "poly": _build_polynomials,
    "bs": _build_b_splines,
    "ns": _build_natural_splines,
}
