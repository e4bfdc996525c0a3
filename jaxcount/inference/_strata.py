"""What estimating the variance of random effects from few groups costs errors and tests.

As in a split-plot analysis, each effect is a stratum with as many units as groups, and the mean's
coefficients that could stand in for it spend some of them. The mean's covariance is a sum over
strata, and Satterthwaite's formula gives any function its degrees of freedom. In a balanced
Gaussian model that is exact.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ..engine import Covariance, Fitted
from ..model import LatentTerm, sum_by_code
from ._correction import Correction, is_too_liberal
from ._variance import Errors, Uncertainty

# Of an orthonormal design's Gram matrix, or a sum of projectors, a smaller eigenvalue is zero.
_PROJECTOR_ATOL = 1e-9
# Standard errors are left alone if t by itself keeps a test at 5% within this size.
_NOMINAL, _TOLERATED = 0.05, 0.065


class Strata(NamedTuple):
    """The first axis of each array runs over the strata, and then come any of a batch."""

    covariance: Covariance  # corrected
    textbook: np.ndarray  # the working covariance before that
    parts: np.ndarray  # (s, ..., p, p): of the coefficients' corrected working covariance
    units: np.ndarray
    df: np.ndarray

    @property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty(self.covariance, self)

    def errors(self, se: np.ndarray) -> Errors:
        """Those of the coefficients, from the uncorrected ones."""
        correction = self.of_coefficients()
        return Errors(se * np.sqrt(correction.scale), correction.df)

    def compute_df(self, gradients: np.ndarray) -> np.ndarray:
        return self._correct_functions(self.covariance.to_working(gradients)).df

    def joint(self, gradients: np.ndarray) -> tuple[float, np.ndarray]:
        return 1.0, self.of_span(self.covariance.to_working(gradients)).df

    def of_coefficients(self) -> Correction:
        """Its fields have a last axis for the coefficients."""
        return self._correct_functions(self.covariance.slopes[..., None] * self.covariance.basis)

    def of_span(self, functions: np.ndarray) -> Correction:
        """That of a joint test of (..., m, k) functions of the working coordinates."""
        unit = functions / np.maximum(np.linalg.norm(functions, axis=-1, keepdims=True), 1e-300)
        values, axes = np.linalg.eigh(np.nan_to_num(unit @ self.textbook @ unit.mT))
        is_nonzero = values > _PROJECTOR_ATOL * values[..., -1:]
        whitened = (
            axes * (is_nonzero / np.sqrt(np.where(is_nonzero, values, 1)))[..., None, :]
        ).mT @ unit
        return self._build_correction(
            [variance.sum(axis=-1) for variance in self._compute_variances(whitened)]
        )

    def _correct_functions(self, functions: np.ndarray) -> Correction:
        return self._build_correction(self._compute_variances(functions))

    def _compute_variances(self, functions: np.ndarray) -> list[np.ndarray]:
        """Each function's in each stratum, in all, and by the textbook."""
        mean = functions[..., : self.parts.shape[-1]]
        covariances = (self.covariance.working, self.textbook)
        return [
            np.vecdot(mean @ self.parts, mean),
            *(np.vecdot(functions @ v, functions) for v in covariances),
        ]

    @np.errstate(all="ignore")
    def _build_correction(self, variances: list[np.ndarray]) -> Correction:
        parts, total, uncorrected = variances
        axes = parts.ndim - self.df.ndim
        fractions = np.nan_to_num(parts / total).round(12)
        df, units = (values.reshape(*values.shape, *[1] * axes) for values in (self.df, self.units))
        df, rows = (
            1 / (fractions**2 / df).sum(axis=0),
            1 / (fractions * np.isfinite(df) / units).sum(axis=0),
        )
        scale = np.where(uncorrected > 0, total / uncorrected, 1)
        return Correction(scale, df, np.isfinite(df), rows, np.zeros(()))


class _Stratum(NamedTuple):
    span: np.ndarray  # (..., p, p): the projector onto the coefficients that vary only with it
    units: np.ndarray
    spent: np.ndarray
    sd_index: int  # of its log sd, from the end of the parameters; 0 for the rows
    part: int = 0


@np.errstate(all="ignore")
def correct_for_groups(
    fitted: Fitted, covariance: Covariance, counts: np.ndarray, *, always: bool, restricted: bool
) -> Strata | None:
    """`None` if the uncorrected tests will do. REML's variances need no scaling."""
    shape, strata = fitted.estimates.status.shape, _build_strata(fitted, counts)
    if not strata:
        return None
    columns = slice(strata[0].span.shape[-1])
    units, used_df = (np.array([np.broadcast_to(s[i], shape) for s in strata]) for i in (1, 2))
    units = np.maximum(units, used_df + 1)
    df = units - used_df
    applies = always | is_too_liberal(units, used_df, used_df - 1)
    if not applies.any():
        return None
    critical = scipy.special.stdtrit(df, _NOMINAL / 2) * np.sqrt(df / units)
    inflates = applies & (always | (2 * scipy.special.stdtr(df, critical) > _TOLERATED))
    is_integrated = np.reshape([restricted and not s.part for s in strata], (-1, *[1] * len(shape)))
    scale = np.where(inflates & ~is_integrated, units / df, 1)[..., None, None]

    # Each stratum has what its coefficients' covariance would be if the rest were known, less what
    # the earlier ones have.
    block = covariance.working[..., columns, columns]
    values, axes = np.linalg.eigh(np.nan_to_num(block))
    sd = np.sqrt(np.where(values > 1e-15 * values[..., -1:], values, 0))[..., None, :]
    root, whiten = axes * sd, (axes * np.where(sd > 0, 1 / sd, 0)).mT
    spans = np.cumsum(np.broadcast_arrays(*(item.span for item in strata)), axis=0)
    directions = np.array([whiten @ _compute_projector(item) for item in spans])
    within = root @ directions @ np.linalg.pinv(directions, _PROJECTOR_ATOL) @ root.mT
    parts = np.diff(within, axis=0, prepend=0)
    working = covariance.working.copy()
    working[..., columns, columns] += ((scale - 1) * parts).sum(axis=0)
    corrected = covariance._replace(working=working)
    return Strata(
        corrected, covariance.working, scale * parts, units, np.where(applies, df, np.inf)
    )


def count_group_units(
    fitted: Fitted, counts: np.ndarray
) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Return each log sd's index, its groups, and the mean's coefficients that they estimate."""
    strata = _build_strata(fitted, counts) if fitted.regression.groupings else []
    parameter_count = fitted.estimates.params.shape[-1]
    return [(parameter_count + s.sd_index, s.units, s.spent) for s in strata if s.sd_index]


def _build_strata(fitted: Fitted, counts: np.ndarray) -> list[_Stratum]:
    """From the fewest groups to the most, and last the rows of a continuous family."""
    rows, present = fitted.regression, 1.0 * (counts > 0)
    column_count = max(rows.slices[term.part].stop for term in rows.groupings)
    designs = {
        part: _build_design(fitted, present, part, column_count)
        for part in {0, *(t.part for t in rows.groupings)}
    }
    strata = []
    visited: list[tuple[LatentTerm, np.ndarray, _Stratum]] = []
    starts = -np.cumsum([item.entries.shape[1] for item in rows.groupings[::-1]])[::-1]
    for term, start in sorted(
        zip(rows.groupings, starts), key=lambda pair: pair[0].independent_term.group_count
    ):
        # The units of AR(1) effects are whole series, but many more inform their sd.
        if (grouping := term.independent_term).group_count == 1:
            continue
        design = designs[grouping.part]
        gram = design.mT @ design
        # Orthonormal, since a column far from 0 could not be told from the intercept.
        columns = grouping.columns @ grouping.compute_basis(present) * present[..., None]
        for index, column in enumerate(np.moveaxis(columns, -1, 0), start):
            sums = _sum_by_group(grouping, column[..., None] * design)
            sizes = _sum_by_group(grouping, column[..., None] ** 2)
            span = _compute_projector(gram) - _compute_projector(
                gram - sums.mT @ np.where(sizes > 0, sums / sizes, 0)
            )
            used_df = _compute_rank(span) + _count_levels_spent(fitted, grouping, column)
            stratum = _Stratum(
                span,
                np.count_nonzero(sizes, axis=(-2, -1)),
                used_df,
                index * (grouping is term),
                grouping.part,
            )
            outer = [
                s
                for g, c, s in visited
                if g.part == grouping.part and np.allclose(c, column) and grouping.is_within(g)
            ]
            visited.append((grouping, column, stratum))
            if outer:
                stratum = stratum._replace(
                    units=stratum.units - outer[-1].units, spent=stratum.spent - outer[-1].spent
                )
            strata.append(stratum)
    if not rows.model.family.discrete:
        used, of_mean = (
            _compute_projector(designs[0].mT @ designs[0]),
            [s for s in strata if not s.part],
        )
        units = counts.sum(axis=-1) - sum(item.units for item in of_mean)
        used_df = _compute_rank(used) - _compute_rank(
            _compute_projector(sum((item.span for item in of_mean), 0 * used))
        )
        if rows.factor:
            used_df = (
                _compute_rank(used)
                + fitted.estimates.level_rank
                - sum(item.spent for item in of_mean)
            )
        strata.append(_Stratum(used, units, used_df, 0))
    return strata


def _build_design(fitted: Fitted, present: np.ndarray, part: int, width: int) -> np.ndarray:
    """Return a part's design in the first `width` coordinates, with columns of length about 1."""
    rows, columns = fitted.regression, fitted.regression.slices[part]
    basis = fitted.estimates.basis[..., columns, :width]
    if basis.ndim == 3 and (basis == basis[0]).all():
        basis = basis[0]
    root = (present / np.sqrt(present.sum(-1, keepdims=True)))[..., None]
    design = rows.matrices[part] @ basis * root
    # The levels of a large factor include an intercept.
    return design - root * (root.mT @ design) if rows.factor and not part else design


def _count_levels_spent(fitted: Fitted, term: LatentTerm, column: np.ndarray) -> np.ndarray | int:
    """Return how many combinations of a large factor's levels could replace these effects."""
    if (
        not (factor := fitted.regression.factor)
        or term.part
        or not np.allclose(column[column != 0], 1)
    ):
        return 0
    levels = LatentTerm(factor.codes, factor.size, np.ones((1, 1)))
    return fitted.estimates.level_rank if term.is_within(levels) else 1


def _sum_by_group(grouping: LatentTerm, values: np.ndarray) -> np.ndarray:
    """(..., groups, p) sums of (..., rows, p) values."""
    return sum_by_code(grouping.codes[..., None, :], grouping.group_count, values.mT).mT


def _compute_projector(gram: np.ndarray) -> np.ndarray:
    values, axes = np.linalg.eigh(gram)
    return (axes * (values > _PROJECTOR_ATOL)[..., None, :]) @ axes.mT


def _compute_rank(projector: np.ndarray) -> np.ndarray:
    return np.trace(projector, axis1=-2, axis2=-1).round()
