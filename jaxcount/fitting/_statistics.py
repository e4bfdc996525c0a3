"""The errors, degrees of freedom and other statistics that follow from a fit's estimates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd

from .. import inference
from ..design import AbsorbedFactor, Dataset, check_size
from ..engine import Covariance, Estimates, Fitted, Regression
from ..families import Family
from ..inference import (
    ByCoefficient,
    Correction,
    Errors,
    Estimability,
    LevelErrors,
    Reference,
    Satterthwaite,
    Uncertainty,
    VarianceBounds,
    Weighting,
)
from ..model import ModelData
from ..objectives import count_nodes
from ._specification import Specification


@lru_cache(maxsize=64)
def build_labels(terms: tuple[tuple[str, tuple[str, ...]], ...]) -> pd.MultiIndex:
    """Levels in the order of the parameters, which keeps look-ups by part sorted."""
    names = [name for _, part_terms in terms for name in part_terms]
    codes, levels = pd.factorize(pd.Index(names, dtype=str))
    parts = np.repeat(np.arange(len(terms)), [len(part_terms) for _, part_terms in terms])
    return pd.MultiIndex(
        [[part for part, _ in terms], levels], [parts, codes], names=["part", "term"]
    )


class FitStatistics(ABC):
    """A model, its data and its estimates. In a batch, arrays have a leading axis.

    `weights` is the option as it was given, if there was one.
    """

    def __init__(
        self, spec: Specification, data: Dataset, estimates: Estimates, weights: Any = None
    ) -> None:
        self.spec, self.data, self.estimates = spec, data, estimates
        # An array belongs to the fitted rows, and the data set has its own copy.
        self.weights = weights if np.isscalar(weights) else None

    @property
    def family(self) -> Family:
        return self.spec.family

    @property
    def is_batch(self) -> bool:
        return self.estimates.params.ndim == 2

    @property
    def index(self) -> pd.Index:
        """The label of each response of a batch."""
        labels = self.data.labels
        return pd.RangeIndex(len(self.estimates.status)) if labels is None else labels

    @property
    def terms(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        return tuple((part, design.terms) for part, design in self.data.designs.items())

    @cached_property
    def labels(self) -> pd.MultiIndex:
        """Those of the `estimates`, which have none for the levels of a large factor."""
        return build_labels(self.terms).view()

    @property
    def factor(self) -> AbsorbedFactor | None:
        return self.data.factor

    @property
    def weighting(self) -> Weighting:
        return self.spec.weighting(self.data)

    @cached_property
    def regression(self) -> Regression:
        return self.spec.regression(self.data)

    @property
    def response(self) -> np.ndarray:
        """Sparse responses are made dense here, or refused by their size."""
        return np.asarray(self.data.response)

    @property
    def fitted(self) -> Fitted:
        return Fitted(self.regression, self.response, self.estimates)

    @cached_property
    def estimability(self) -> Estimability:
        return self.build_estimability(Fitted(self.regression, self.data.response, self.estimates))

    def build_estimability(self, fitted: Fitted) -> Estimability:
        """`fitted` is this fit, perhaps averaged over its random effects."""
        return Estimability(fitted)

    @cached_property
    def correction(self) -> Correction | None:
        """The small-sample correction of a likelihood's errors and tests, if any fit has one."""
        spec, design = self.spec, self.data.designs.get("dispersion")
        if self.data.random:
            return None  # see `strata`
        if spec.alpha_df is not None and spec.small_sample is not False:
            return Correction.from_df(spec.alpha_df, len(self.labels))
        if design is None or spec.cov == "sandwich" or spec.small_sample is False:
            return None
        columns = self._mean_rank + self.estimates.level_rank
        rows = self.df_resid + columns + 1
        always = spec.small_sample or (not self.family.discrete and len(design.terms) == 1)
        always |= inference.has_pearson_dispersion(self.family)
        applies = always | inference.is_too_liberal(rows, columns, columns - 1)
        if not applies.any():
            return None
        # A bootstrap would have to draw its responses again.
        needed = inference.depends_on_rows(self.regression, self.estimates)
        fitted = Fitted(self.regression, self.response if needed else np.empty(0), self.estimates)
        return inference.correct_for_dispersion(
            fitted, self.weighting, applies, self._dispersion_estimator
        )

    @cached_property
    def strata(self) -> inference.Strata | None:
        """That of a fit with random effects."""
        spec = self.spec
        if not self.data.random or spec.small_sample is False:
            return None
        rule = {"always": bool(spec.small_sample), "restricted": spec.estimator == "reml"}
        # The responses do not matter, and a bootstrap would have to draw them again.
        regression, counts = self._grouped_rows
        fitted = Fitted(regression, np.empty(0), self.estimates)
        return inference.correct_for_groups(fitted, self.covariance, counts, **rule)

    @cached_property
    def variance_bounds(self) -> VarianceBounds | None:
        """What corrects the intervals of a constant dispersion and of standard deviations."""
        spec, design = self.spec, self.data.designs.get("dispersion")
        has_log_alpha = bool(design and len(design.terms) == 1 and (design.matrix == 1).all())
        has_log_alpha = (
            has_log_alpha
            and spec.model.get_link("dispersion").name == "log"
            and not self._has_random_alpha
        )
        if spec.small_sample is False or not (has_log_alpha or self.data.random):
            return None
        regression, counts = self._grouped_rows
        fitted = Fitted(regression, np.empty(0), self.estimates)
        return VarianceBounds.build(
            fitted, counts, has_log_alpha, self._dispersion_estimator == "reml"
        )

    def compute_profile_targets(self, level: float) -> np.ndarray:
        """Return the root of the deviance at the lower and upper bounds, as (2, fits, k)."""
        correction = self.strata.of_coefficients() if self.strata else self.correction
        shape = self.estimates.params.shape
        targets = np.array([inference.compute_profile_targets(level, correction, shape)] * 2)
        if correction and (bounds := self.variance_bounds):
            is_small = ~np.isinf(correction.df).reshape(*shape[:-1], -1).all(axis=-1, keepdims=True)
            targets = np.where(is_small, bounds.widen_profile(targets, level), targets)
        return targets.reshape(2, self.estimates.status.size, shape[-1])

    @property
    def is_always_laplace(self) -> bool:
        """Whether its random effects get Laplace's approximation whatever the response."""
        is_scalar = [term.is_scalar for term in self.regression.groupings] == [True]
        return (
            self.spec.nodes == 1
            or not is_scalar
            or self.spec.estimator != "ml"
            or bool(self.factor)
        )

    @property
    def node_counts(self) -> np.ndarray:
        """The nodes of quadrature over each fit's random effects, where 1 is Laplace's method."""
        rows, nodes = self.regression, 1 if self.is_always_laplace else self.spec.nodes
        data = ModelData(np.atleast_2d(self.response), (), (), rows.weights, rows.trials)
        return count_nodes(self.family, data, rows.groupings, nodes)

    @property
    def correction_description(self) -> str:
        """The small-sample correction in words, or nothing."""
        if self.strata:
            return "a small-sample correction for few groups"
        if isinstance(self._sandwich_reference, Satterthwaite):
            return "the bias-reduced sandwich (CR2) and Satterthwaite's degrees of freedom"
        if self._sandwich_reference:
            return "degrees of freedom for a sandwich from a small sample"
        kind = "estimated" if self.spec.alpha_df is None else "shared"
        return f"a small-sample correction for the {kind} dispersion" if self.correction else ""

    @cached_property
    def covariance(self) -> Covariance:
        """Before any `correction`, like `estimates.se`."""
        return self.estimates.covariance or self._rebuild_covariance()

    @cached_property
    def uncertainty(self) -> Uncertainty:
        """What every error, test and interval of a function of the estimates comes from."""
        if self.strata:
            return self.strata.uncertainty
        is_crossed = bool(self.data.crossed_columns)
        if self.correction:
            uncertainty = self.correction.uncertainty(self.covariance)
            return uncertainty._replace(lacks_latent_errors=is_crossed)
        reference = self._sandwich_reference
        if reference is None and self.errors.df is not None:
            reference = ByCoefficient(self.errors.df)
        return Uncertainty(self.covariance, reference, is_crossed or self.spec.cov == "sandwich")

    @cached_property
    def errors(self) -> Errors:
        """The coefficients' own, for which a large batch need not rebuild its covariances."""
        se = self.estimates.se
        if correction := self.strata or self.correction:
            return correction.errors(se)
        if self._sandwich_reference:
            # A cluster's own coefficient has no standard error, and there may be hundreds.
            has_se, df = np.isfinite(np.atleast_2d(se)).any(axis=0), np.full(se.shape, np.nan)
            if has_se.any():
                df[..., has_se] = self._sandwich_reference.compute_df(
                    np.eye(len(self.labels))[has_se]
                )
            return Errors(se, df)
        return Errors(se, self.df_resid[..., None] if self.family.quasi else None)

    @cached_property
    def level_errors(self) -> LevelErrors:
        check_size("the errors of the levels", self.estimates.levels.size * (len(self.labels) + 1))
        scale = self.scale
        if self.spec.cov == "sandwich":
            # These variances only decide what has no error, so they must not be understated.
            cluster = self.data.cluster
            rows_per_cluster = 1 if cluster is None else cluster.shape[-1] / (cluster.max() + 1)
            scale = np.asarray(np.fmax(self.pearson_ratio, 1) * rows_per_cluster)
        errors = LevelErrors.build(self.fitted, self.weighting, self.spec.cov, scale)
        return errors.apply_correction(self.correction) if self.correction else errors

    @property
    def rank(self) -> np.ndarray:
        return np.asarray(self.estimates.count_df() + self.estimates.level_rank)

    @property
    def observations(self) -> np.ndarray:
        total = np.vecdot(self.regression.trials > 0, self.weighting.counts)
        return np.asarray(total if (total % 1).any() else total.astype(int))

    @property
    def df_resid(self) -> np.ndarray:
        return np.asarray(self.observations - self.rank)

    @property
    def loglik(self) -> np.ndarray:
        self.spec.require_likelihood("a log-likelihood or information criterion")
        return self.estimates.loglik

    @cached_property
    def pearson_ratio(self) -> np.ndarray:
        """Pearson's statistic over the residual degrees of freedom."""
        pearson = self.measure_fits(inference.compute_pearson_statistic)
        return pearson / np.where(self.df_resid > 0, self.df_resid, np.nan)

    @property
    def scale(self) -> np.ndarray:
        return self.pearson_ratio if self.family.quasi else np.ones(self.rank.shape)

    @property
    def has_constant_alpha(self) -> bool:
        if (design := self.data.designs.get("dispersion")) is None:
            return self.spec.alpha is not None
        matrix, offset = design.matrix, design.offset
        return bool(
            (matrix == matrix[..., :1, :]).all()
            and (offset == offset[..., :1]).all()
            and not self._has_random_alpha
        )

    @property
    def _has_random_alpha(self) -> bool:
        return bool(self.data.random and "dispersion" in self.data.random.split_by_part())

    @property
    def clusters(self) -> int:
        """How many clusters a single fit has. Without `cluster=`, each row is one."""
        present, codes = self.data.weights > 0, self.data.cluster
        return int(present.sum()) if codes is None else len(np.unique(codes[present]))

    @property
    def _grouped_rows(self) -> tuple[Regression, np.ndarray]:
        """The designs with the groups that were fitted, and the observations in each row."""
        regression = self.regression
        if self.factor and self.data.random:  # whose groups may explain a column before centring
            mean, *others = regression.matrices
            mean = mean + self.factor.centres[self.factor.codes]
            regression = regression._replace(matrices=(mean, *others))
        return regression, self.weighting.counts

    @property
    def _mean_rank(self) -> np.ndarray:
        return self.estimates.count_df(slice(len(self.data.designs["mean"].terms)))

    @property
    def _dispersion_estimator(self) -> str:
        return "reml" if self.data.smooths else self.spec.estimator

    @cached_property
    def _sandwich_reference(self) -> Reference | None:
        if self.spec.cov != "sandwich" or self.labels.empty:
            return None
        dependence, counts = self.spec.dependence(self.data), self.weighting.counts
        cluster, columns = dependence.cluster, self._mean_rank
        if not dependence.is_one_way:
            df = inference.approximate_df(dependence, counts, columns) + np.zeros(columns.size)
            return ByCoefficient(df.reshape(*columns.shape, 1)) if np.isfinite(df).any() else None
        uses_cr2 = inference.needs_cr2(dependence.small_sample, counts, cluster, columns)
        if not uses_cr2.any():
            return None
        return Satterthwaite(self.fitted, self.covariance, counts, cluster, uses_cr2)

    @abstractmethod
    def measure_fits(self, measure: Callable[[Fitted, Weighting], np.ndarray]) -> np.ndarray: ...

    @abstractmethod
    def _rebuild_covariance(self) -> Covariance: ...
