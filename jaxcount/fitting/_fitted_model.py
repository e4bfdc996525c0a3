"""What a fitted model offers without its rows of data: tables, and predictions for new rows."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .. import inference
from .._choices import check_choice
from .._entry_point import entry_point
from ..design import check_size
from ..families import Family
from ..inference import Columns
from ..model import FAR
from ._components import random_effects
from ._distribution import Distribution
from ._labels import (
    build_table_index,
    convert_to_natural_scales,
    label_numbers,
    label_parameters,
    label_table,
    label_vectors,
)
from ._results import Results
from ._views import View, build_prediction_rows, view

_PREDICTIONS = ("mean", "link", "mu", "variance", "alpha", "theta", "zero")
_LINKS_OF_RATIOS = ("log", "logit", "cloglog")


class FittedModel[Number, Vector]:
    """`Number` is one number of a fit, and `Vector` has one for each parameter or row."""

    def __init__(self, results: Results) -> None:
        self._results = results

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A fit is immutable, and a copy made as a pickle is would lose the unused columns."""
        return self

    @property
    def family(self) -> Family:
        """The family of distributions."""
        return self._results.family

    @property
    def formula(self) -> str | None:
        """The mean's formula as it was written, or `None` if its design was a matrix."""
        return self._results.data.formulas.get("mean")

    @property
    def labels(self) -> pd.MultiIndex:
        """`(part, term)` for each parameter."""
        return self._results.coefficients.labels

    @property
    def params(self) -> Vector:
        """The estimates: infinite at a limit, and NaN if aliased or undetermined.

        `params["mean"]` is a whole part, `params["zero", "x"]` one coefficient, and `params["x"]`
        the mean's.
        """
        return label_parameters(self._results, self._results.coefficients.params, "estimate")

    @property
    def se(self) -> Vector:
        """The standard errors, NaN where an estimate is not an ordinary one."""
        return label_parameters(self._results, self._results.coefficients.se, "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the estimates. Past 33 million numbers, it leaves out the intercept
        and the levels of a large factor."""
        values, labels = self._results.coefficients.covariance()
        index = build_table_index(self._results, labels)
        return pd.DataFrame(values.reshape(len(index), len(labels)), index, labels)

    @property
    def nobs(self) -> Any:
        """The number of observations: rows with a weight and trials, each counted as often as a
        frequency weight says. A batch has a Series only if its responses differ in this.
        """
        counts = self._results.observations
        return counts.max().item() if np.ptp(counts) == 0 else self._label_number(counts, "nobs")

    @property
    def rank(self) -> Number:
        """The number of estimated parameters, of every part. A smooth counts as its edf."""
        return self._label_number(self._results.rank, "rank")

    @property
    def df_resid(self) -> Number:
        """Observations less parameters, those of the dispersion and zero parts included."""
        return self._label_number(self._results.df_resid, "df_resid")

    @property
    def loglik(self) -> Number:
        """The log-likelihood, with all its constants."""
        return self._label_number(self._results.loglik, "loglik")

    @property
    def aic(self) -> Number:
        """Akaike's criterion: 2 `rank` - 2 `loglik`."""
        return self._compute_criterion(2.0, "aic")

    @property
    def aicc(self) -> Number:
        """`aic` + 2k(k + 1) / (n - k - 1), where k is `rank` and n is `nobs`."""
        residual_df = np.maximum(self._results.df_resid - 1, 0)
        with np.errstate(divide="ignore"):
            return self._compute_criterion(2 * self._results.observations / residual_df, "aicc")

    @property
    def bic(self) -> Number:
        """Schwarz's criterion: `rank` log(`nobs`) - 2 `loglik`."""
        return self._compute_criterion(np.log(self._results.observations), "bic")

    @property
    def scale(self) -> Number:
        """Pearson's statistic over `df_resid` in a quasi family, and 1 in any other."""
        return self._label_number(self._results.scale, "scale")

    @entry_point
    def table(self, level: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """Each parameter's estimate, with its Wald test and interval.

        Args:
            level: The coverage of the intervals.
            exponentiate: Give rate, odds or hazard ratios, for log, logit or cloglog links. The
                tests stay as they were, and `se` is the ratio's own, by the delta method.
                Random effects get their standard deviations and correlations.

        Returns:
            `estimate`, `se`, `statistic`, `p_value`, `lower` and `upper`, for each `(part, term)`,
            and `df` where the tests are t tests.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> fit.table(exponentiate=True)["estimate"].round(3).tolist()
            [1.275, 1.784]
        """
        columns = self._results.coefficients.compute_wald_columns(level)
        terms = self.labels.get_level_values("term")
        if self._results.data.random:
            # An sd of 1 is no hypothesis, and one of 0 is for `lrtest`.
            is_sd = terms.str.startswith("log_sd(")
            columns["statistic"][..., is_sd] = columns["p_value"][..., is_sd] = np.nan
        if not exponentiate:
            return label_table(self._results, columns, self.labels)
        self._check_has_ratios()
        columns = inference.exponentiate_table(columns, terms.str.startswith("atanh_cor("))
        return label_table(self._results, columns, convert_to_natural_scales(self.labels))

    @entry_point
    def predict(
        self,
        new: Any = None,
        what: str = "mean",
        *,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        weights: Any = None,
        random: str = "conditional",
    ) -> Vector:
        """What the model says of each row.

        Args:
            new: A table of other rows. By default, the fitted ones.
            what: The expected response (`"mean"`), its `"variance"`, the mean's linear predictor
                (`"link"`), `"alpha"`, `"theta"`, or the zero part's probability (`"zero"`). `"mu"`
                is what the mean's formula models: a binomial's probability of success, or the mean
                of the counts before their zeros are changed. A family's other parts go by name.
            offset: That of the new rows, if the fit was given an array and not a column's name. So
                are `exposure`, `trials` and precision `weights`.
            random: Random effects are at each group's modes (`"conditional"`), at `"zero"`, or
                averaged over (`"marginal"`), as they always are for a group the fit did not see.

        Returns:
            A value for each row, which is NaN where the data do not determine it.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
            >>> fit.predict({"field": ["Nursery", "Rookery"]}).round(3).tolist()
            [1.275, 2.275]
        """
        check_choice("prediction", what, (*_PREDICTIONS, *self.family.other_parts))
        results = self._results
        needs_no_trials = new is not None and what not in ("mean", "variance")
        if needs_no_trials and trials is None and results.data.trials is not None:
            trials = 1
        options = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
        data = build_prediction_rows(results, new, options, random, precise=what == "variance")
        distribution = view(results, data, random).distribution
        with np.errstate(divide="ignore"):
            if what == "mean":
                values = distribution.mean()
            elif what == "variance":
                precision = results.spec.weighting(data).precision
                values = results.scale[..., None] * distribution.var() / precision
            elif what == "link":
                link = np.where(distribution.undetermined[0], np.nan, distribution.predictors[0])
                values = np.where(np.abs(link) == FAR, np.copysign(np.inf, link), link)
            else:
                values = distribution.parameter(self._resolve_part(what)) ** (
                    -1.0 if what == "theta" else 1
                )
        return label_vectors(results, values, data.index, what)

    @entry_point
    def interval(
        self,
        new: Any = None,
        kind: str = "confidence",
        level: float = 0.95,
        *,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        weights: Any = None,
        random: str = "conditional",
    ) -> pd.DataFrame:
        """An interval for each row, by the delta method or from a bootstrap's refits.

        Args:
            new: As in `predict`, and so are `offset`, `exposure`, `trials`, `weights` and
                `random`. The uncertainty of a group's modes counts too.
            kind: `"confidence"`, for the expected response, or `"prediction"`, for a new response.
                That allows for the uncertainty of the mean's coefficients.
            level: The coverage.

        Returns:
            `estimate`, `se`, `lower` and `upper`, for each row.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> fit.interval({"field": ["Rookery"]}).round(2).iloc[0].tolist()[2:]
            [1.85, 2.79]
        """
        results = self._predicting
        results.spec.check_interval(kind, level)
        options = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
        data = build_prediction_rows(results, new, options, random, precise=kind == "prediction")
        columns = self._compute_interval(view(results, data, random), kind, level)
        return label_table(results, columns, data.index)

    @entry_point
    def distribution(
        self,
        new: Any = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        weights: Any = None,
        random: str = "conditional",
    ) -> Distribution:
        """Each row's fitted distribution.

        Args:
            new: As in `predict`, and so are `offset`, `exposure`, `trials`, `weights` and
                `random`.

        Returns:
            A `Distribution`, with SciPy's `pmf`, `cdf`, `sf`, `ppf`, `mean` and `var`.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> fit.distribution({"field": ["Rookery"]}).ppf(0.95).tolist()
            [5.0]
        """
        results = self._results
        results.spec.require_distribution("a distribution")
        options = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
        data = build_prediction_rows(results, new, options, random, precise=True)
        return Distribution(view(results, data, random).distribution)

    @entry_point
    def probabilities(
        self,
        new: Any = None,
        counts: ArrayLike | None = None,
        *,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        random: str = "conditional",
    ) -> pd.DataFrame:
        """P(Y = count) under each row's fitted distribution.

        Args:
            new: Other rows, with `offset`, `exposure`, `trials` and `random` as in `predict`.
            counts: By default, every count up to the largest that was observed.

        Returns:
            A row for each row of the data, and a column for each count.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> fit.probabilities({"field": ["Nursery", "Rookery"]}, range(3)).round(3)
            count      0      1      2
            0      0.279  0.356  0.227
            1      0.103  0.234  0.266
        """
        results = self._results
        if not self.family.discrete:
            raise ValueError(f"{self.family.name} has no counts. Use distribution().pdf().")
        results.spec.require_distribution("a probability")
        options = {"offset": offset, "exposure": exposure, "trials": trials}
        data = build_prediction_rows(results, new, options, random, precise=False)
        distribution = view(results, data, random).distribution
        shape = distribution.predictors[0].shape
        size = results.find_max_response() + 1 if counts is None else np.size(counts)
        check_size("the probabilities", size * int(np.prod(shape)))
        counts = np.arange(size) if counts is None else np.ravel(counts)
        values = distribution.pmf(counts.reshape(-1, *[1] * len(shape))).reshape(size, -1)
        index = build_table_index(results, data.index)
        return pd.DataFrame(values.T, index, pd.Index(counts, name="count"))

    @entry_point
    def random_effects(self) -> pd.DataFrame:
        """Each group's predicted effects.

        Returns:
            For each `(group, level, term)`, the effect's mode (`estimate`) and its `se` as a
            prediction, which allows for the uncertainty of the parameters.

        Examples:
            >>> data = {"y": [0, 1, 2, 5, 9, 7, 2, 3, 4], "g": [1, 1, 1, 2, 2, 2, 3, 3, 3]}
            >>> fit = jc.fit("y ~ (1 | g)", data, family="poisson")
            >>> fit.random_effects()["estimate"].round().tolist()
            [-1.0, 1.0, 0.0]
        """
        return random_effects(self._results)

    @property
    def _predicting(self) -> Results:
        """The fit whose predictions `interval` surrounds."""
        return self._results

    def _compute_interval(self, view: View, kind: str, level: float) -> Columns:
        results, rows, distribution, _ = view
        model = results.fitted, results.uncertainty, results.correction
        return inference.compute_delta_interval(
            *model, rows, distribution, kind, level, view.shift_errors()
        )

    def _check_has_ratios(self) -> None:
        results = self._results
        for part, link in zip(self.family.parts, results.spec.model.links):
            is_logged = part == "mean" and results.data.response_name.startswith(
                ("log(", "np.log(")
            )
            if link.name not in _LINKS_OF_RATIOS and not (is_logged and link.name == "identity"):
                raise ValueError(
                    f"Under the {link.name} link the {part} part's coefficients are not logarithms "
                    "of ratios. Leave out exponentiate=, or use effects(kind='ratio')."
                )

    def _label_number(self, values: np.ndarray, name: str) -> Number:
        return label_numbers(self._results, values, name)

    def _compute_criterion(self, penalty: np.ndarray | float, name: str) -> Number:
        rank = self._results.rank
        return self._label_number(
            np.where(rank > 0, penalty, 0) * rank - 2 * self._results.loglik, name
        )

    def _resolve_part(self, what: str) -> str:
        part = {"mu": "mean", "alpha": "dispersion", "theta": "dispersion"}.get(what, what)
        if part not in self.family.parts:
            raise ValueError(f"{self.family.name} has no {part} part, so it has no {what}.")
        return part
