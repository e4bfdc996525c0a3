"""The bootstrap, and the intervals that its refits give."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import scipy

from .._choices import check_choice, check_kind, check_level
from .._entry_point import entry_point
from ..design import check_size
from ..engine import Estimates, Regression
from ..families import EXPONENT_LIMIT
from ..fitting import (
    Fit,
    Fits,
    Results,
    View,
    convert_to_variances,
    label_table,
    report_failures,
)
from ..inference import Columns, compute_simulated_interval, order_limits
from ..model import select_batch
from ..solver import Status
from ._pivotal import compute_pivotal_draws
from ._refits import BootstrapResults, Resampled, Simulated
from ._resamples import get_cluster_codes
from ._reweighted import undetermined
from ._simulated import check_flag
from ._simulation import Simulation

_SCHEMES = ("parametric", "cases", "clusters")
_METHODS = ("percentile", "basic", "studentized", "bca")
_MIN_PIVOTAL_DF = 50
_TIE_RTOL = 1e-5
_OUTER_DRAWS, _INNER_DRAWS = 499, 199

type _Function = Callable[[np.ndarray], np.ndarray]


class Bootstrap(Fits):
    """The refits of the replicates of `parent`, with the attributes of `Fits`.

    `refits[i]` is the fit of replicate i: of `parent.simulate(draws, seed=seed)[i]`, or of the
    rows in `resamples()[i]`. If `parent` is a batch, the index is `(response, replicate)`.
    Infinite estimates are extreme outcomes like any other. A NaN estimate counts as extreme at
    both ends of an interval.

    `confint` and `interval` are the parent's, from the refits. The refits are studentized for
    `interval`: a confidence interval takes percentiles of their means, and a prediction interval
    takes quantiles of the mixture of the first 400 refits' distributions.

    Attributes:
        parent: The fit that was resampled.
        resample: `"parametric"`, `"cases"` or `"clusters"`.
        seed: The seed that repeats the replicates.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> jc.bootstrap(fit, 19, seed=1).params.shape
        (19, 2)
    """

    _results: BootstrapResults

    def __init__(self, parent: Fit | Fits, resample: str, results: BootstrapResults) -> None:
        super().__init__(results)
        self.parent: Any = parent
        self.resample, self.seed = resample, results.simulation.seed

    def resamples(self) -> np.ndarray:
        """Which rows each resample of cases or clusters took.

        Returns:
            A (refits, n) array of how often each fitted row is in each.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> jc.bootstrap(fit, 3, resample="cases", seed=1).resamples().sum(axis=1).tolist()
            [80, 80, 80]
        """
        if self.resample == "parametric":
            raise ValueError("A parametric bootstrap draws new responses: see Fit.simulate().")
        return self._results.drawn.astype(int)

    @entry_point
    @np.errstate(all="ignore")
    def confint(
        self,
        level: float = 0.95,
        method: str | None = None,
        *,
        of: Callable[[pd.Series], Any] | None = None,
        calibrate: bool | None = None,
    ) -> pd.DataFrame:
        """Bootstrap intervals for the parameters, or for functions of them.

        Args:
            level: The coverage.
            method: `"studentized"`, `"percentile"`, `"basic"`, or `"bca"` (bias-corrected and
                accelerated). The default studentizes, and takes a bound that refits on a boundary
                leave open from the fit's profile, or from its Wald interval if that is robust.
                Below 50 degrees of freedom it is never narrower than the fit's t interval.
            of: Takes one fit's `params`, and returns a number, or an array, dict or Series.
            calibrate: Choose each bound's quantile by a double bootstrap, of 199 replicates from
                each of the first 499 parametric refits. The default method does not need it.

        Returns:
            `lower` and `upper`, for each `(part, term)` or each value that `of` returns.

        Examples:
            >>> refits = jc.bootstrap(jc.fit("slugs ~ field", jc.datasets.slugs()), 199, seed=1)
            >>> refits.confint(of=lambda params: {"sum": params["mean"].sum()}).index.tolist()
            ['sum']
        """
        check_choice("method", method, (None, *_METHODS))
        check_level(level)
        check_flag("calibrate", calibrate)
        results, parent = self._results, self._results.parent
        if of is not None and method == "studentized":
            raise ValueError("of= has no standard errors to studentize by. Leave out method=.")
        labels, apply = (self.labels, np.asarray) if of is None else _resolve_function(of, parent)
        if calibrate:
            lower, upper = self._calibrate_bounds(method, apply, level)
        elif method is None and of is None:
            lower, upper = self._compute_default_bounds(level)
        elif method == "bca":
            estimate = apply(np.atleast_2d(parent.coefficients.params))
            acceleration = np.full(estimate.shape, np.nan)
            for positions, batch_values in results.compute_accelerations(apply):
                acceleration[positions] = batch_values
            centre = np.where(np.isfinite(estimate), estimate, np.nan)
            lower, upper = _compute_bca_bounds(
                self._list_draws(method, apply), centre, acceleration, level
            )
        else:
            lower, upper = order_limits(self._list_draws(method, apply), level)
        return label_table(parent, {"lower": lower, "upper": upper}, labels)

    def _list_draws(self, method: str | None, apply: _Function) -> np.ndarray:
        """Return the (draws, fits, m) values whose quantiles are the bounds of `method`."""
        results, parent = self._results, self._results.parent
        if method is None:
            return apply(self._pivotal_draws)
        values = apply(results.split_by_replicate(results.coefficients.params))
        if method in ("percentile", "bca"):
            return values
        estimate = apply(np.atleast_2d(parent.coefficients.params))
        errors = values - estimate
        if method == "studentized":
            se = results.split_by_replicate(results.coefficients.pivot_se)
            errors = np.where(np.isinf(errors), errors, errors / se) * parent.coefficients.pivot_se
        return np.where(np.isfinite(estimate), estimate - errors, np.nan)

    def _calibrate_bounds(self, method: str | None, apply: _Function, level: float) -> np.ndarray:
        """Return the quantiles at which the refits' intervals cover the estimate (Beran, 1987)."""
        results, parent = self._results, self._results.parent
        if self.resample != "parametric":
            raise ValueError(f"calibrate= needs resample='parametric', not {self.resample!r}.")
        indices = np.arange(len(self)).reshape(-1, results.draws)[:, :_OUTER_DRAWS]
        is_usable = results.estimates.status[indices] <= Status.boundary
        draws, estimate = (
            self._list_draws(method, apply),
            apply(np.atleast_2d(parent.coefficients.params)),
        )
        ranks = np.full((*indices.shape, estimate.shape[1]), np.nan)
        if is_usable.any():
            refits = Fits(results.select_fits(indices[is_usable]))
            inner = bootstrap(refits, _INNER_DRAWS, seed=self.seed, progress=False)._list_draws(
                method, apply
            )
            targets = estimate[np.nonzero(is_usable)[0]]
            ranks[is_usable] = _compute_mid_rank(inner, targets)
        bounds = []
        for side, fraction in zip((-1, 1), order_limits(ranks.swapaxes(0, 1), level)):
            ordered = np.sort(np.where(np.isnan(draws), side * np.inf, draws), axis=0)
            index = np.rint(np.nan_to_num(fraction).clip(0, 1) * (len(draws) - 1)).astype(int)
            values = np.take_along_axis(ordered, index[None], axis=0)[0]
            bounds.append(
                np.where(np.isnan(fraction) | np.isnan(draws).all(axis=0), np.nan, values)
            )
        return np.array(bounds)

    def _compute_default_bounds(self, level: float) -> np.ndarray:
        """Return (2, fits, k) bounds: percentiles of the pivotal draws, wherever those hold."""
        results, parent = self._results, self._results.parent
        params = results.split_by_replicate(results.coefficients.params)
        estimate = np.atleast_2d(parent.coefficients.params)
        # A refit at a limit could be the reflection of any value beyond the other draws.
        draws = np.where(np.isfinite(params), self._pivotal_draws, -params)
        bounds = np.where(np.isfinite(estimate), order_limits(draws, level), np.nan)
        bounds = self._complete_bounds(bounds, level)
        if not self._has_few_df.any():
            return bounds
        wald = parent.coefficients.compute_wald_columns(level)
        applies = np.broadcast_to(self._has_few_df[:, None], estimate.shape).copy()
        if variances := parent.variance_bounds:
            applies[:, parent.coefficients.locate(variances.indices)] = False
        return _extend_bounds(bounds, wald, applies)

    @cached_property
    def _has_few_df(self) -> np.ndarray:
        """For each fit, whether its variances rest on too little for the refits to be pivotal.

        The refits take the estimated variances as true. When one is too low, so is the spread of
        the studentized refits, most of all near the boundary where that variance is 0.
        """
        parent = self._results.parent
        df = parent.errors.df
        is_few = False if df is None else (df < _MIN_PIVOTAL_DF).any(axis=-1)
        return np.broadcast_to(is_few, parent.estimates.status.size)

    def _complete_bounds(self, bounds: np.ndarray, level: float) -> np.ndarray:
        """Replace those of (2, fits, k) bounds that are not finite by the fit's own.

        Refits on a boundary have no standard error, though the data may well bound the parameter.
        """
        parent = self._results.parent
        is_missing = ~np.isfinite(bounds) & ~np.atleast_2d(parent.coefficients.aliased)
        is_missing &= np.atleast_1d(parent.estimates.status != Status.failed)[:, None]
        if not is_missing.any():
            return bounds
        if self.resample == "parametric":
            intervals = self.parent._compute_profile_intervals(level, is_missing)
        else:
            intervals = self.parent.confint(level)
        fallback = intervals.to_numpy().T.reshape(bounds.shape)
        return np.where(is_missing & ~np.isnan(fallback), fallback, bounds)

    @cached_property
    def _pivotal_draws(self) -> np.ndarray:
        results = self._results
        refits = results.coefficients.params, results.coefficients.pivot_se
        return compute_pivotal_draws(results.parent, *map(results.split_by_replicate, refits))

    @cached_property
    def _pivotal_estimates(self) -> Estimates:
        """The refits' estimates, with the pivotal draws as the coefficients that predict."""
        results, estimates = self._results, self._results.estimates
        indices = results.coefficients.locate(np.arange(len(results.labels)))
        draws = self._pivotal_draws.swapaxes(0, 1).reshape(len(self), -1)[:, indices]
        # A refit at a limit keeps it. A variance has no other limit than 0, which a draw may leave.
        is_replaced = (
            np.isfinite(estimates.params) & np.isfinite(draws) & (estimates.direction == 0)
        )
        if bounds := results.parent.variance_bounds:
            is_replaced[:, bounds.indices] = ~np.isnan(draws[:, bounds.indices])
        if results.factor:  # whose levels were fitted beside the refit's own coefficients
            is_replaced[:, results.parent.regression.slices[0]] = False
        return estimates._replace(
            finite=np.where(
                is_replaced, np.nan_to_num(draws, neginf=-EXPONENT_LIMIT), estimates.finite
            ),
            direction=np.where(is_replaced, 0, estimates.direction),
        )

    @property
    def _predicting(self) -> Results:
        return self._results.parent

    def _compute_interval(self, view: View, kind: str, level: float) -> Columns:
        if view.given:
            raise ValueError(
                "Each replicate has new random effects, so the refits say nothing of a fitted "
                "group's. Give random='marginal' or 'zero', or use the fit's own interval()."
            )
        _, rows, distribution, _ = view
        results, parent, tables = self._results, self._results.parent, []
        aliased = np.atleast_2d(parent.estimates.aliased)[results.parent_indices]
        is_lossy = (results.estimates.aliased & ~aliased).any(axis=1)
        fitted = results.fitted if is_lossy.any() else None
        for i, indices in enumerate(np.arange(len(self)).reshape(-1, results.draws)):
            unknown = None
            if kind == "prediction":
                indices = indices[~is_lossy[indices]]
            elif fitted and is_lossy[indices].any():
                unknown = partial(_find_unknown_rows, fitted.select_fits(indices), aliased[indices])
            subset = distribution.select_fits(i) if parent.is_batch else distribution
            pair = [item.select(indices) for item in (results.estimates, self._pivotal_estimates)]
            if view.results is not parent:
                pair = [convert_to_variances(item, parent.regression.groupings) for item in pair]
            refits, draws = pair
            tables.append(
                compute_simulated_interval(
                    refits, draws, select_batch(rows, i), subset, kind, level, unknown
                )
            )
        columns = {name: np.array([item[name] for item in tables]) for name in tables[0]}
        if self._has_few_df.any():
            bounds = np.array([columns["lower"], columns["upper"]])
            own_columns = super()._compute_interval(view, kind, level)
            columns["lower"], columns["upper"] = _extend_bounds(
                bounds, own_columns, self._has_few_df[:, None]
            )
        return columns


def _extend_bounds(bounds: np.ndarray, other: Columns, applies: np.ndarray) -> np.ndarray:
    """Return (2, ...) `bounds`, extended to those in `other` where that `applies` and has any."""
    lower, upper = bounds
    return np.array(
        [
            np.where(applies & (other["lower"] < lower), other["lower"], lower),
            np.where(applies & (other["upper"] > upper), other["upper"], upper),
        ]
    )


def _find_unknown_rows(refits: Any, aliased: np.ndarray, rows: Regression) -> np.ndarray:
    return undetermined(refits, aliased, np.concatenate(rows.matrices, axis=1))


@entry_point
def bootstrap(
    fit: Fit | Fits,
    draws: int = 9999,
    *,
    resample: str | None = None,
    seed: int | None = None,
    progress: bool = True,
    executor: Any = None,
) -> Bootstrap:
    """Draw replicates of a fit's data, and refit each with its standard errors.

    Args:
        fit: One fit, or a batch for a bootstrap of each response.
        draws: The number of replicates, for each response. None is dropped or redrawn.
        resample: `"parametric"` simulates responses from the fitted model. `"cases"` draws
            observations with replacement, and `"clusters"` draws the fit's clusters, or the
            outermost groups of its random effects. The default is clusters if it has `cluster=`,
            cases if its errors do not trust the family (as with a
            sandwich, sampling weights or a quasi family), and otherwise parametric.
        seed: Replicate i depends on this and on i alone. Without one, a fresh seed is drawn.
        progress: Show a progress bar for long work in a terminal or notebook.
        executor: A `dask.distributed.Client` or `concurrent.futures` executor to run the chunks.
            The default uses every local core or GPU.

    Returns:
        A `Bootstrap`: the refits as a batch, whose `confint` has the intervals.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="quasipoisson")
        >>> refits = jc.bootstrap(fit, 199, seed=1)
        >>> refits.resample, refits.confint(method="bca").shape
        ('cases', (2, 2))
    """
    check_kind("bootstrap", fit, Fit, Fits)
    results = fit._results
    if not results.spec.dependence(results.data).is_one_way:
        raise ValueError(
            "No resampling here keeps the dependence that cov='hac' or two-way clusters allow. "
            "Use table() and wald(), or fit again with one cluster=."
        )
    resample = _choose_scheme(results, resample)
    simulation = Simulation.build(draws, seed, progress, executor)
    total = draws * results.estimates.status.size
    check_size("the refits' estimates", 4 * total * len(fit.labels))
    refits = (Simulated if resample == "parametric" else Resampled).run(results, simulation)
    report_failures(np.count_nonzero(refits.estimates.status == Status.failed), total, "refits")
    return Bootstrap(fit, resample, refits)


def _choose_scheme(fit: Results, resample: str | None) -> str:
    """The one that suits the fit, or the user's if it allows for all that the fit does."""
    spec = fit.spec
    if resample is None:
        trusts_family = spec.has_distribution and spec.cov != "sandwich"
        resample = "clusters" if spec.clustered else "parametric" if trusts_family else "cases"
    check_choice("resample", resample, _SCHEMES)
    if resample == "parametric":
        spec.require_model_based("resample='parametric'")
        spec.require_simulable("resample='parametric'")
    elif resample == "cases" and fit.data.random:
        raise ValueError(
            "resample='cases' takes rows to be independent, but random effects link those of a "
            "group. Use resample='clusters', or 'parametric'."
        )
    elif resample == "clusters" and get_cluster_codes(fit) is None:
        raise ValueError("resample='clusters' draws the fit's clusters. Fit again with cluster=.")
    elif resample == "cases" and spec.clustered:
        raise ValueError(
            "This fit has clusters, but resample='cases' takes rows to be independent. Use "
            "resample='clusters', or fit again without cluster=."
        )
    return resample


def _resolve_function(
    of: Callable[[pd.Series], Any], parent: Results
) -> tuple[pd.Index, Callable[[np.ndarray], np.ndarray]]:
    """The labels of the values of `of`, and a function that applies it along the last axis."""
    if not callable(of):
        raise TypeError(f"of must be a function of a fit's params, not {of!r}.")
    labels = parent.coefficients.labels
    example = of(pd.Series(np.atleast_2d(parent.coefficients.params)[0], labels, copy=True))
    is_named = isinstance(example, Mapping | pd.Series)
    names = pd.Series(example).index if is_named else pd.RangeIndex(np.size(example))

    def evaluate_single(params: np.ndarray) -> np.ndarray:
        value = of(pd.Series(params, labels, copy=True))
        values = np.ravel([*value.values()] if isinstance(value, Mapping) else value).astype(float)
        if len(values) != len(names):
            raise ValueError(f"of= returned {len(names)} numbers once, and then {len(values)}.")
        return values

    return names, partial(np.apply_along_axis, evaluate_single, -1)


def _compute_mid_rank(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the fraction of the first axis below `target`, with ties as half and NaN left out.

    A replicate of counts can have the same estimate, which the solver gives only to its tolerance.
    """
    differences = values - target
    is_finite = np.isfinite(differences)
    scale = np.abs(differences).sum(axis=0, where=is_finite) / is_finite.sum(axis=0).clip(1)
    signs = np.where(np.abs(differences) <= _TIE_RTOL * scale, 0, np.sign(differences))
    return 0.5 - np.nansum(signs, axis=0) / np.count_nonzero(~np.isnan(signs), axis=0) / 2


def _compute_bca_bounds(
    values: np.ndarray, original: np.ndarray, acceleration: np.ndarray, level: float
) -> list[np.ndarray]:
    """Quantiles of the first axis at Efron's (1987) levels, with ties and gaps as in SciPy."""
    bias, limits = scipy.special.ndtri(_compute_mid_rank(values, original)), []
    for side in (-1, 1):
        z = bias + side * scipy.special.ndtri((1 + level) / 2)
        fraction = scipy.special.ndtr(bias + z / np.maximum(1 - acceleration * z, 0))
        ordered = np.sort(np.where(np.isnan(values), side * np.inf, values), axis=0)
        position = np.nan_to_num(fraction)[None] * (len(values) - 1)
        low, high = (
            np.take_along_axis(ordered, rounded(position).astype(int), axis=0)[0]
            for rounded in (np.floor, np.ceil)
        )
        remainder = position[0] % 1
        limit = np.where(low == high, low, (1 - remainder) * low + remainder * high)
        limits.append(np.where(np.isnan(fraction), np.nan, limit))
    return limits
