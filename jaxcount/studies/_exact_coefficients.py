"""The coefficients with which a design gives a known predictor exactly, in every replicate."""

import numpy as np

from ..design import AbsorbedFactor, Design
from ..model import LargeFactor, compute_orthonormal_basis

_RESIDUAL_RTOL = 1e-8


def solve_exactly(design: Design, target: np.ndarray, guess: np.ndarray) -> np.ndarray | None:
    """Return the coefficients that give the predictor `target`, or `None` if there are none.

    They are in the order of `design.coefficient_names`. One that differs between replicates, as an
    intercept does after centring, is NaN. One within rounding error of its `guess` is exactly that.
    """
    matrix = design.matrix if design.matrix.ndim == 3 else design.matrix[None]
    target, ones = np.atleast_2d(target - design.offset), np.ones(matrix.shape[1])
    max_residual = _RESIDUAL_RTOL * (1 + np.abs(target).max())
    tolerance = max_residual / np.abs(matrix).max(axis=(0, 1))
    columns, remainder = matrix, target[..., None]
    if factor := design.factor:
        indicators = LargeFactor(factor.codes, len(factor.levels))
        columns, remainder = (indicators.within(values, ones) for values in (columns, remainder))
    basis = compute_orthonormal_basis(columns, ones)
    solution = basis @ ((columns @ basis).mT @ remainder) / len(ones)
    residual = np.abs(columns @ solution - remainder).max()
    if not (np.isfinite(max_residual) and residual <= max_residual):
        return None
    values = np.where(basis.any(axis=2), solution[..., 0], np.nan)
    if factor:
        level_part = target - ((matrix + factor.gather_centres()) @ solution)[..., 0]
        effects = np.where(
            indicators.transpose(ones) > 0, indicators.average(level_part, ones), np.nan
        )
        values = factor.merge(values, _convert_effects(factor, effects, guess, max_residual))
        tolerance = factor.merge(tolerance, np.full(len(factor.levels), max_residual))
    # A replicate that lacks a level gives the other levels' coefficients another meaning.
    rank = np.count_nonzero(~np.isnan(values), axis=1)
    values = values[rank == rank.max()]
    common = np.where(np.ptp(values, axis=0) <= tolerance, values[0], np.nan)
    return np.where(np.abs(common - guess) <= tolerance, guess, common)


def _convert_effects(
    factor: AbsorbedFactor, effects: np.ndarray, guess: np.ndarray, tolerance: float
) -> np.ndarray:
    """Return the coefficients of (replicate_count, level_count) `effects`, NaN in absent levels.

    With many small levels, every pilot replicate lacks some. Those take their `guess`, provided
    that the contrasts among all the other levels equal theirs.
    """
    is_contrast = factor.has_intercept & (np.arange(len(factor.levels)) > 0)
    expected = guess[factor.coefficient_indices]
    expected = expected + is_contrast * expected[0]
    lowest, highest = (f(effects - expected, axis=1, keepdims=True) for f in (np.nanmin, np.nanmax))
    is_inferred = np.isnan(effects) & (highest - lowest <= tolerance)
    effects = np.where(is_inferred, expected + lowest, effects)
    reference = np.where(is_contrast, effects[:, :1], 0)
    return effects - reference
