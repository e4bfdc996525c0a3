"""The parameters as they are shown: with a large factor, as if its levels had dummies."""

from functools import cached_property

import numpy as np
import pandas as pd

from .. import inference
from ..design import AbsorbedFactor
from ..inference import Columns, Errors, VarianceReference
from ._statistics import FitStatistics, build_labels

#: Beyond this many numbers, a covariance matrix leaves out a large factor's levels.
_MOST_COVARIANCES = 1 << 25
# A level's coefficient that an endless one has moved this far is endless too.
_CARRIED = 1e-3


class Coefficients:
    """Those of a model that has a column for each."""

    def __init__(self, results: FitStatistics) -> None:
        self.results = results

    @property
    def labels(self) -> pd.MultiIndex:
        return self.results.labels

    @property
    def params(self) -> np.ndarray:
        return self.results.estimates.params

    @property
    def aliased(self) -> np.ndarray:
        return self.results.estimates.aliased

    @property
    def se(self) -> np.ndarray:
        # A sandwich's degrees of freedom are expensive, and only a correction changes the errors.
        results = self.results
        return self.errors.se if results.correction or results.strata else results.estimates.se

    @property
    def textbook_se(self) -> np.ndarray:
        """Before any correction."""
        return self.results.estimates.se

    @property
    def pivot_se(self) -> np.ndarray:
        """What a bootstrap studentizes by: with Pearson's dispersion, but no other correction."""
        results = self.results
        if (
            np.isnan(pearson := results.estimates.pearson).all()
            or results.spec.small_sample is False
        ):
            return self.textbook_se
        is_mean = self.labels.get_level_values("part") == "mean"
        factor = inference.apply_pearson_dispersion(np.ones(()), pearson, results.observations)
        return self.textbook_se * np.where(is_mean, np.sqrt(factor)[..., None], 1)

    @property
    def errors(self) -> Errors:
        return self.results.errors

    def compute_wald_columns(self, level: float) -> Columns:
        se, df = self.errors
        columns = inference.compute_wald_table(self.params, se, level, df)
        if variances := self.build_variance_reference():
            indices, reference = variances
            lower, upper = columns["lower"], columns["upper"]
            lower[..., indices], upper[..., indices] = reference.widen_wald(
                self.params[..., indices], lower[..., indices], upper[..., indices], level
            )
        return columns | inference.get_df_column(df, se)

    def build_variance_reference(self) -> tuple[np.ndarray, VarianceReference] | None:
        """Return the indices of the variance parameters, and what widens their Wald intervals."""
        results = self.results
        if not (bounds := results.variance_bounds) or results.spec.cov == "sandwich":
            return None
        bounds = bounds._replace(indices=self.locate(bounds.indices))
        df = results.errors.df
        is_small = np.False_ if df is None else np.isfinite(df).any(axis=-1, keepdims=True)
        return bounds.indices, bounds.build_reference(self.params, self.textbook_se, is_small)

    def convert_estimates(self, params: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the coefficients that finite `params`, and a large factor's `levels`, give."""
        return params

    def locate(self, indices: np.ndarray) -> np.ndarray:
        """Return where the parameters at these `indices` of the estimates are among these."""
        return self.labels.get_indexer(self.results.labels[indices])

    def covariance(self) -> tuple[np.ndarray, pd.MultiIndex]:
        results = self.results
        return _mask_unknown(
            results.uncertainty.covariance.matrix(), results.errors.se
        ), results.labels


class WithLevels(Coefficients):
    """The intercept is the reference level's effect where the other columns are 0, and each
    other level's coefficient is its difference from that."""

    def __init__(self, results: FitStatistics, factor: AbsorbedFactor) -> None:
        self.results, self.factor = results, factor

    @cached_property
    def labels(self) -> pd.MultiIndex:
        factor, (_, others), *parts = self.factor, *self.results.terms
        level_names = np.array(["Intercept"] * factor.has_intercept + factor.terms, object)
        # Not through the cache, which would keep every level's name.
        return build_labels.__wrapped__(
            (("mean", self._insert_levels(np.array(others, object), level_names)), *parts)
        )

    @cached_property
    @np.errstate(invalid="ignore")
    def params(self) -> np.ndarray:
        results, estimates, column_count = (
            self.results,
            self.results.estimates,
            self.factor.centres.shape[-1],
        )
        level_params = self._convert_levels(estimates.finite, estimates.levels)
        if (is_infinite := results.estimability.endless[..., :column_count]).any():
            slopes = np.where(
                np.isfinite(level_params)[..., None], self._gradients[..., :column_count], 0
            )
            moved = np.matvec(
                slopes,
                estimates.finite[..., :column_count] * is_infinite
                + estimates.direction[..., :column_count],
            )
            level_params = level_params + np.where(
                np.abs(moved) > _CARRIED, np.sign(moved) * np.inf, 0
            )
            is_open = is_infinite & np.isnan(estimates.params[..., :column_count])
            level_params[np.matvec(np.abs(slopes), 1.0 * is_open) > _CARRIED] = np.nan
        return self._insert_levels(estimates.params, level_params)

    @property
    def aliased(self) -> np.ndarray:
        return self._insert_levels(
            self.results.estimates.aliased, self._swap_reference(self.results.estimates.absent)
        )

    @property
    def se(self) -> np.ndarray:
        return self.errors.se

    @property
    def textbook_se(self) -> np.ndarray:
        correction = self.results.correction
        se = self.se / (np.sqrt(correction.scale)[..., None] if correction else 1)
        se[..., self.labels.get_indexer(self.results.labels)] = self.results.estimates.se
        return se

    @cached_property
    def errors(self) -> Errors:
        results, levels = self.results, self.results.level_errors
        variances = self._swap_reference(levels.variances) + self._select_reference(
            levels.variances
        )
        variances += np.vecdot(self._loadings, self._loadings)
        se = results.uncertainty.compute_se(self._gradients, variances)
        se, df = self._insert_levels(results.errors.se, se), results.errors.df
        if df is not None and df.shape[-1] > 1:
            df = self._insert_levels(
                df, np.broadcast_to(df.min(-1, keepdims=True), variances.shape)
            )
        return Errors(np.where(np.isfinite(self.params), se, np.nan), df)

    def covariance(self) -> tuple[np.ndarray, pd.MultiIndex]:
        results, variances = self.results, self.results.level_errors.variances
        if results.estimates.status.size * len(self.labels) ** 2 > _MOST_COVARIANCES:
            return super().covariance()
        column_count, count = len(results.labels), len(self.factor.levels)
        plain = np.broadcast_to(
            np.eye(column_count), (*variances.shape[:-1], column_count, column_count)
        )
        gradients = self._insert_levels(plain, self._gradients.mT).mT
        values = results.uncertainty.covariance.of_functions(gradients)
        level_indices = self._insert_levels(np.full(column_count, -1), np.arange(count)).argsort()[
            column_count:
        ]
        level_covariance = self._subtract_reference(
            self._subtract_reference(variances[..., None] * np.eye(count)).mT
        )
        values[..., level_indices[:, None], level_indices] += (
            level_covariance + self._loadings @ self._loadings.mT
        )
        return _mask_unknown(values, self.se), self.labels

    @np.errstate(invalid="ignore")
    def convert_estimates(self, params: np.ndarray, levels: np.ndarray) -> np.ndarray:
        finite = np.nan_to_num(params, posinf=0, neginf=0)
        return self._insert_levels(params, self._convert_levels(finite, levels))

    def _convert_levels(self, params: np.ndarray, levels: np.ndarray) -> np.ndarray:
        centres = self.factor.centres
        shifts = np.matvec(centres, params[..., : centres.shape[-1]])
        return self._subtract_reference(levels - shifts)

    @property
    def _loadings(self) -> np.ndarray:
        return self._subtract_reference(self.results.level_errors.loadings.mT).mT

    @property
    def _gradients(self) -> np.ndarray:
        """(..., levels, k): of the factor's coefficients in the others."""
        slopes = self.results.level_errors.slopes.copy()
        slopes[..., : self.factor.centres.shape[-1]] -= self.factor.centres
        return self._subtract_reference(slopes.mT).mT

    def _subtract_reference(self, by_level: np.ndarray) -> np.ndarray:
        return self._swap_reference(by_level) - self._select_reference(by_level)

    def _swap_reference(self, by_level: np.ndarray) -> np.ndarray:
        """With the reference changing places with the first."""
        order, reference = np.arange(by_level.shape[-1]), self._broadcast_reference(by_level)
        order = np.where(order == 0, reference, np.where(order == reference, 0, order))
        return np.take_along_axis(by_level, order, axis=-1)

    def _broadcast_reference(self, by_level: np.ndarray) -> np.ndarray:
        """Return the reference level, of each replicate if they differ, with `by_level`'s rank."""
        reference = self.factor.reference
        return reference.reshape(reference.shape + (1,) * (by_level.ndim - reference.ndim))

    def _select_reference(self, by_level: np.ndarray) -> np.ndarray:
        is_contrast = (np.arange(by_level.shape[-1]) > 0) & self.factor.has_intercept
        values = np.take_along_axis(by_level, self._broadcast_reference(by_level), axis=-1)
        return np.where(is_contrast, values, 0)

    def _insert_levels(self, others: np.ndarray, level_values: np.ndarray) -> np.ndarray:
        """Along the last axis, in the order of the formula."""
        first, position = int(self.factor.has_intercept), self.factor.position
        segments = (
            level_values[..., :first],
            others[..., :position],
            level_values[..., first:],
            others[..., position:],
        )
        return np.concatenate(segments, axis=-1)


def _mask_unknown(covariance: np.ndarray, se: np.ndarray) -> np.ndarray:
    unknown = np.isnan(se)[..., None]
    return np.where(unknown | unknown.mT, np.nan, covariance)
