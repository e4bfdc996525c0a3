"""What one fit and a batch both compute from their rows. Each method labels `inference`."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from .. import inference
from .._choices import check_choice, check_integer
from .._entry_point import entry_point
from ..inference import Predicted
from ..solver import Status
from ._components import variance_components
from ._fitted_model import FittedModel
from ._grouped import reject_random_effects
from ._labels import (
    build_table_index,
    label_table,
    label_vectors,
)
from ._results import Results
from ._simulator import choose_seed
from ._smooths import reject_smooths, tabulate_smooths


class BaseFit[Number, Vector](FittedModel[Number, Vector]):
    """A fitted model with its data."""

    @property
    def fitted(self) -> Vector:
        """The expected response of each fitted row, as from `predict()`."""
        return self.predict()

    @property
    def deviance(self) -> Number:
        """Twice the log-likelihood that a mean for each row would add, with alpha as fitted."""
        return self._label_number(self._results.measure_fits(inference.deviance), "deviance")

    @property
    def null_deviance(self) -> Number:
        """The deviance with the mean's intercept and offset alone, at the fitted dispersion."""
        reject_random_effects(
            self._results.data, "null_deviance", "Use lrtest() against a smaller model."
        )
        return self._label_number(
            self._results.measure_fits(inference.null_deviance), "null_deviance"
        )

    @property
    def alpha(self) -> Number:
        """The dispersion, where it is the same for all rows, at a precision weight of 1."""
        return self._label_number(self._alpha("alpha"), "alpha")

    @property
    def theta(self) -> Number:
        """1 / `alpha`: in NB2, the size parameter that R's `glm.nb` prints."""
        with np.errstate(divide="ignore"):
            return self._label_number(1 / self._alpha("theta"), "theta")

    def update(self, formula: str | None = None, **options: Any) -> Self:
        """Fit again with some changes, to the data as they were first given.

        Args:
            formula: The new formula, in which a dot is the old side, as in `". ~ . + x"`. The same
                goes for `dispersion=`, `zero=` and each of `parts=`, whose other parts are kept.
            options: Any argument of the function that made this fit, `data` included. `None`
                takes an option away.

        Returns:
            A new fit. This one is unchanged.

        Examples:
            >>> fit = jc.fit("slugs ~ 1", jc.datasets.slugs())
            >>> fit.update("~ . + field", family="poisson").formula
            'slugs ~ 1 + field'
        """
        if (call := self._results.call) is None:
            raise ValueError(
                "Only the result of fit, fit_arrays or fit_many can be updated, and not one member "
                "of a batch or a refit. Update the fit that it came from."
            )
        return call.repeat(self._results.data, formula, options)

    @entry_point
    def confint(self, level: float = 0.95, method: str = "wald") -> pd.DataFrame:
        """Intervals (lower, upper) by the `"wald"` or `"profile"` likelihood method.

        The levels of a factor too large for dummies have Wald intervals under either method.

        Args:
            level: The coverage.
            method: `"wald"`, or `"profile"`, which refits every other parameter, and ends at a
                boundary or at infinity where the likelihood does.

        Returns:
            `lower` and `upper`, for each `(part, term)`.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> fit.confint(method="profile").round(2).iloc[1].tolist()
            [0.24, 0.93]
        """
        check_choice("method", method, ("wald", "profile"))
        if method == "wald":
            return self.table(level)[["lower", "upper"]]
        return self._compute_profile_intervals(level, np.ones(len(self.labels), bool))

    def _compute_profile_intervals(self, level: float, mask: np.ndarray) -> pd.DataFrame:
        """`mask` broadcasts to (2, fits, k), and says which lower and upper bounds are needed."""
        results = self._profiled
        indices = self.labels.get_indexer(results.labels)
        limits = results.find_profile_bounds(level, mask[..., indices])
        is_restricted = bool(results.data.random) and results.spec.estimator == "reml"
        if is_restricted or results.factor:
            # Levels have no profile, and nor has a mean that is integrated out with random effects.
            start = results.regression.slices[0].stop if is_restricted else 0
            profiled, limits = limits, np.array(self.confint(level)).reshape(len(limits), -1, 2)
            limits[:, indices[start:]] = profiled[:, start:]
        return label_table(results, {"lower": limits[..., 0], "upper": limits[..., 1]}, self.labels)

    @entry_point
    def profile(self, level: float = 0.99, *, points: int = 15) -> pd.DataFrame:
        """The greatest log-likelihood with each parameter in turn held at other values.

        Args:
            level: The curves reach the ends of this level's interval.
            points: How finely each curve is sampled.

        Returns:
            `value` and `loglik`, in several rows for each `(part, term)`.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> fit.profile(points=3).columns.tolist()
            ['value', 'loglik']
        """
        results = self._profiled
        check_integer("points", points, 2)
        if not ((results.estimates.status != Status.failed) & (results.rank > 0)).any():
            raise ValueError("This fit has no estimates, so it has no profile.")
        compute_curves = partial(inference.compute_profile_curves, point_count=points)
        results_by_fit = [
            pd.DataFrame({"which": fits[i] * len(results.labels) + j, "value": x, "loglik": y})
            for fits, (i, j, x, y) in results.map_profiles(compute_curves, level, np.ones((), bool))
        ]
        curves = (
            pd.concat(results_by_fit)
            .drop_duplicates(["which", "value"])
            .sort_values(["which", "value"])
        )
        return curves.set_axis(build_table_index(results, results.labels)[curves.pop("which")])

    @entry_point
    def residuals(self, kind: str | None = None, *, seed: int | None = None) -> Vector:
        """How far each response lies from its fitted distribution.

        Random effects are at their modes, except that quantile residuals take one draw of them
        given the responses.

        Args:
            kind: `"quantile"`, `"pearson"`, `"deviance"` or `"response"`. Quantile residuals, the
                default, are standard normal if the model is right. A model with only a mean and a
                variance, such as a quasi family, has Pearson's by default.
            seed: Repeats the quantile residuals of counts, which are random.

        Returns:
            A residual for each fitted row.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> fit.residuals("response").round(3).tolist()[:2]
            [-1.275, -1.275]
        """
        results = self._results
        kind = kind or ("quantile" if results.spec.has_distribution else "pearson")
        if kind == "quantile":
            results.spec.require_distribution("a quantile residual")
        values = inference.residuals(results.fitted, results.weighting, kind, choose_seed(seed))
        return self._label_rows(values, kind)

    @entry_point
    def variance_components(self, level: float = 0.95, method: str = "wald") -> pd.DataFrame:
        """The standard deviations and correlations of the random effects.

        Args:
            level: The coverage.
            method: `"wald"`, on the scale of log sd or atanh, or `"profile"`, which is better with
                few groups. An estimate on its boundary always has the profile's interval.

        Returns:
            For each `(group, term)`, its `sd` or the `correlation` of two terms, and an interval
            (`lower`, `upper`).

        Examples:
            >>> data = {"y": [0, 1, 2, 5, 9, 7, 2, 3, 4], "g": [1, 1, 1, 2, 2, 2, 3, 3, 3]}
            >>> fit = jc.fit("y ~ (1 | g)", data, family="poisson")
            >>> fit.variance_components()["sd"].round(1).tolist()
            [0.7]
        """
        return variance_components(self._results, level, method, self.table(level))

    @entry_point
    def smooths(self) -> pd.DataFrame:
        """The size and the test of each penalised smooth.

        Returns:
            For each `(part, term)`, its effective degrees of freedom (`edf`), which are 1 for a
            straight line, and the `statistic`, `df` and `p_value` of a Wald test that the curve is
            0. An F test also has `df_resid`.

        Examples:
            >>> data = {"x": range(12), "y": [2, 5, 11, 19, 26, 31, 30, 27, 18, 12, 6, 3]}
            >>> jc.fit("y ~ s(x)", data, family="poisson").smooths()["edf"].round().tolist()
            [4.0]
        """
        return tabulate_smooths(self._results)

    @entry_point
    def leverage(self) -> Vector:
        """The diagonal of X (X'WX)^-1 X'W, for the mean's design X and working weights W.

        Returns:
            A hat value for each fitted row.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> fit.leverage().round(3).unique().tolist()
            [0.025]
        """
        results = self._prepare_hat_matrix("leverage()")
        return self._label_rows(inference.leverage(results.fitted, results.weighting), "leverage")

    @entry_point
    def cooks_distance(self) -> Vector:
        """About how far the mean's coefficients would move without each row.

        Returns:
            r² h / (p (1 - h)² `scale`) for each fitted row, from its Pearson residual r and its
            `leverage` h, where the mean has p coefficients.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> round(float(fit.cooks_distance().max()), 2)
            0.79
        """
        results = self._prepare_hat_matrix("cooks_distance()")
        values = inference.cooks_distance(results.fitted, results.weighting, results.scale)
        return self._label_rows(values, "cooks_distance")

    @property
    def _profiled(self) -> Results:
        """With dummies if it can have them, since only a column has a profile."""
        self._results.spec.require_model_based("a profile")
        return self._results.with_any_dummies()

    def _prepare_hat_matrix(self, purpose: str) -> Results:
        results = self._results
        reject_smooths(results.data, purpose)
        reject_random_effects(results.data, purpose, "Look at residuals() and random_effects().")
        return results.with_dummies(purpose) if results.data.crossed_columns else results

    def _label_rows(self, values: np.ndarray, name: str) -> Vector:
        results = self._results
        if results.estimability.endless.any() or results.estimates.aliased.any() or results.factor:
            unknown = np.isnan(results.distribution(results.data)[1].mean())
            # A hurdle's zero has its likelihood, and these residuals, whatever its mean.
            is_known = (results.data.weights > 0) & (name in ("quantile", "deviance"))
            values = np.where(unknown & ~is_known, np.nan, values)
        return label_vectors(results, values, results.data.index, name)

    def _alpha(self, purpose: str) -> np.ndarray:
        results, part = self._results, self._resolve_part(purpose)
        if results.spec.alpha is not None:
            return np.array(results.spec.alpha)
        if not results.has_constant_alpha:
            raise ValueError("alpha varies by row in this model. Use predict(what='alpha').")
        row = results.spec.regression(results.build_rows(None, {}, precise=False)).rows(slice(1))
        predictors = results.estimates.compute_predictors(row)
        return Predicted(row.model, predictors, row.trials).parameter(part)[..., 0]
