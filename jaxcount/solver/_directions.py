"""Directions that some rows leave free, and what they do to the user's coefficients."""

import numpy as np
import scipy

# On a scale where a coefficient's total loading is 1.
_LOADING_ATOL = 1e-7


def compute_loadings(basis: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Return how each of the user's coefficients moves along `directions`, on a scale of 0 to 1."""
    return basis @ directions / np.maximum(np.linalg.norm(basis, axis=-1, keepdims=True), 1e-300)


def find_coefficient_limits(basis: np.ndarray, null: np.ndarray, outward: np.ndarray) -> np.ndarray:
    """Return 0 for a finite coefficient, +-inf if every path to the supremum agrees, or else NaN.

    The columns of `outward` are the rows that go to infinity, signed to grow, within `null`. By
    Farkas' lemma a coefficient must grow when it is a non-negative combination of them.
    """
    moves = compute_loadings(basis, null)
    sizes = np.linalg.norm(moves, axis=1)
    limits, moving = (
        np.where(sizes > _LOADING_ATOL, np.nan, 0),
        np.flatnonzero(sizes > _LOADING_ATOL),
    )
    if not outward.size:
        return limits
    outward = outward / np.maximum(np.linalg.norm(outward, axis=0), 1e-300)
    _, distinct = np.unique((np.cos(np.arange(len(outward))) @ outward).round(10), True)
    outward, targets = outward[:, distinct], (moves[moving] / sizes[moving, None]).T
    # Least squares decides all at once, unless dependent rows allow other combinations.
    combinations, _, rank, _ = np.linalg.lstsq(outward, targets, _LOADING_ATOL)
    spanned = np.linalg.norm(outward @ combinations - targets, axis=0) < _LOADING_ATOL
    for j, target, combination in zip(moving[spanned], targets.T[spanned], combinations.T[spanned]):
        signs = [sign for sign in (1, -1) if (sign * combination > -_LOADING_ATOL).all()]
        if not signs and rank < len(combination):
            residuals = {sign: scipy.optimize.nnls(outward, sign * target)[1] for sign in (1, -1)}
            signs = [sign for sign, residual in residuals.items() if residual < _LOADING_ATOL]
        limits[j] = signs[0] * np.inf if signs else np.nan
    return limits
