"""The three ways to fit: a formula, arrays, and many responses at once."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from .._choices import check_choice
from .._entry_point import entry_point
from ..design import Dataset, from_arrays, from_formulas
from ..solver import solve, solve_by_lbfgs
from ._bias import check_default_estimator
from ._call import record_call
from ._data_checks import allow_fractions, check_data
from ._dispersions import check_can_share, with_given_alphas, with_shared_alphas
from ._estimation import estimate_many, estimate_one
from ._fit import Fit
from ._fits import Fits
from ._grouped import with_dummies_if_needed
from ._options import FitOptions, split_options
from ._results import Results
from ._specification import Specification
from ._warnings import report_failures, report_separation

_SOLVERS = {"newton": solve, "lbfgs": solve_by_lbfgs}


@entry_point
@record_call
def fit(
    formula: str,
    data: Any,
    *,
    dispersion: str | None = "~ 1",
    zero: str | None = None,
    solver: str = "newton",
    **options: Unpack[FitOptions],
) -> Fit:
    """Fit a regression by maximum likelihood.

    Each parameter of the family is a part with a formula of its own. In the default family, NB2,
    Var(y) = mu + alpha mu², with log mu = X beta + offset and log alpha = Z gamma.

    Args:
        formula: The response and the mean's terms, as in `"y ~ x + g"`, with any random effects
            in lme4's syntax, as in `"y ~ x + (1 + x | site)"`. Formulas are evaluated as Python,
            so they must come from someone you trust.
        data: A pandas, polars or pyarrow table, or a dict of arrays. Rows with a missing value
            in anything that the model uses are dropped, and counted in the summary.
        family: A name, or an object from `jaxcount.families`.
        truncation: `(lower, upper)`, the only counts that can be observed. Either may be `None`.
        dispersion: The terms of log alpha, as in `"~ g"`.
        zero: The terms of the logit of a zero, in a zero-inflated or hurdle family.
        parts: For a family with further parts, such as `nbp`, a formula for each, by name.
        link: The mean's link. The default is the family's first: log, logit or identity.
        dispersion_link: `"log"`, `"identity"` (linear in alpha) or `"inverse"` (linear in theta).
        alpha: Hold the dispersion at this value.
        estimator: `"ml"`; `"reml"`, Cox and Reid's adjustment, which corrects the dispersion for
            the mean's coefficients; or `"firth"`, Jeffreys' penalty on those coefficients, which
            keeps them finite under separation. `loglik` is what was maximised. The default is
            `"ml"`, but is refused where hundreds of coefficients with few rows each would bias it.
        nodes: Points of adaptive quadrature for one scalar random effect. 1 is Laplace's method.
            The default is 25 where most groups hold fewer than 5 events, and otherwise 1.
        offset: Added to the mean's predictor. Like the next three and `cluster`, a column name
            or an array.
        exposure: Multiplies the mean.
        weights: A weight for each row.
        weight_kind: `"frequency"` (the row stands for w equal rows), `"precision"` (its variance
            is divided by w, as with R's prior weights) or `"sampling"` (survey weights, with
            sandwich errors). Whole weights in a count or binomial likelihood with model-based
            errors are frequencies by default.
        trials: The number of trials, where the response is a number of successes.
        censored: Marks, by 1 or `True`, each count that means "this or more".
        cov: `"hessian"` (the default: observed information), `"expected"`, or `"sandwich"` (the
            default with `cluster` or sampling weights). `"hac"` is Newey and West's sandwich.
        lags: With `cov="hac"`, how many time steps apart dependence may reach.
        time: With `cov="hac"`, each row's time. By default the rows are in time order.
        group: With `cov="hac"`, the independent series of a panel.
        cluster: Groups within which rows may be dependent, or a list of two ways of grouping.
        small_sample: `None` corrects errors, tests and intervals wherever the textbook ones would
            be too liberal, `True` always, and `False` never. The estimates do not change.
        solver: `"newton"`, or `"lbfgs"` for a second opinion from jaxopt.

    Returns:
        A `Fit`. Its `status` says whether the maximum is an ordinary one, and `summary()` shows it.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
        >>> round(fit.alpha, 2), fit.status
        (1.27, 'converged')
    """
    spec, rows = split_options(options)
    dataset = from_formulas(spec.parts(formula, dispersion, zero, "~ 1"), data, **rows)
    check_default_estimator(options, spec, dataset)
    return _fit_one(spec, dataset, solver, rows["weights"])


@entry_point
@record_call
def fit_arrays(
    y: Any,
    X: Any,
    Z: Any = None,
    *,
    zero: Any = None,
    solver: str = "newton",
    **options: Unpack[FitOptions],
) -> Fit:
    """Fit a regression to matrices, with the options of `fit`.

    No intercept is added, but a design that is left out is an intercept alone.

    Args:
        y: The (n,) response.
        X: The (n, p) design of the mean. A DataFrame's columns name the terms.
        Z: The design of the dispersion, and `zero` is that of the zero part.
        solver: As in `fit`, and so are the other options. Those for rows are arrays.

    Returns:
        A `Fit`, whose methods take new rows as matrices.

    Examples:
        >>> X = np.array([[1, 0], [1, 0], [1, 1], [1, 1]])
        >>> jc.fit_arrays([1, 3, 5, 7], X, family="poisson").fitted.round(6).tolist()
        [2.0, 2.0, 6.0, 6.0]
    """
    spec, rows = split_options(options)
    dataset = from_arrays(y, spec.parts(X, Z, zero, None), **rows)
    check_default_estimator(options, spec, dataset)
    return _fit_one(spec, dataset, solver, rows["weights"])


@entry_point
@record_call
def fit_many(
    Y: Any,
    X: Any,
    Z: Any = None,
    *,
    data: Any = None,
    zero: Any = None,
    share_dispersion: bool = False,
    progress: bool = True,
    **options: Unpack[FitOptions],
) -> Fits:
    """Fit one model to each of B responses, with the options of `fit`.

    `X`, `Z` and `zero` are each an (n, p) design, a (B, n, p) design for each response, or a
    one-sided formula on `data`. `offset` and `exposure` may be (B, n), and `alpha` may be (B,).
    `progress` is as in `bootstrap`.

    Args:
        Y: An array; a DataFrame, whose index labels the results; or a SciPy sparse matrix, which
            is made dense a few responses at a time. AnnData's is cells by genes: give `adata.X.T`.
        share_dispersion: Shrink each response's NB2 alpha toward a trend on its mean count, by
            empirical Bayes. Tests are then t and F, with degrees of freedom that say how well the
            prior and the response together determine its variance.

    Returns:
        `Fits`, with a fit for each row of the (B, n) responses.

    Examples:
        >>> counts = np.random.default_rng(1).negative_binomial(10, 0.1, (200, 6))
        >>> samples = {"treated": [0, 0, 0, 1, 1, 1]}
        >>> fits = jc.fit_many(counts, "~ treated", data=samples, share_dispersion=True)
        >>> print(fits.alpha.median().round(1))
        0.1
    """
    if not isinstance(share_dispersion, bool | np.bool_):
        raise TypeError(f"share_dispersion must be True or False, not {share_dispersion!r}.")
    alphas: Any = options.get("alpha")
    has_alphas = np.ndim(alphas) > 0
    # Any one alpha gives the model its shape, until the responses have been read.
    spec, rows = split_options(options | {"alpha": 1.0} if has_alphas else options)
    if share_dispersion:
        check_can_share(spec, Z)
        spec = replace(spec, alpha=1.0)
    parts = spec.parts(X, Z, zero, None)
    if data is None:
        dataset = from_arrays(Y, parts, many=True, **rows)
    else:
        dataset = from_formulas(parts, data, response=Y, **rows)
        dataset = with_dummies_if_needed(
            spec, dataset, share_dispersion and "share_dispersion=True"
        )
    check_default_estimator(options, spec, dataset)
    if has_alphas:
        spec = with_given_alphas(spec, dataset, alphas)
    if share_dispersion:
        spec = with_shared_alphas(spec, dataset, progress)
    fits = fit_dataset(spec, dataset, progress=progress, weights=rows["weights"])
    report_failures((fits.status == "failed").sum(), len(fits), "fits")
    return fits


def _fit_one(spec: Specification, data: Dataset, solver: str, weights: Any) -> Fit:
    check_choice("solver", solver, _SOLVERS)
    if solver == "lbfgs" and spec.estimator != "ml":
        raise ValueError(f"solver='lbfgs' is for estimator='ml', not {spec.estimator!r}.")
    if solver == "lbfgs" and (data.random or data.smooths):
        raise ValueError("solver='lbfgs' does not support random effects or smooths. Leave it out.")
    data = with_dummies_if_needed(spec, data, solver == "lbfgs" and "solver='lbfgs'")
    check_data(spec := allow_fractions(spec, data), data)
    result = Fit(Results(spec, data, estimate_one(spec, data, _SOLVERS[solver]).select(0), weights))
    report_failures(int(result.status == "failed"), 1, "fits")
    if result.status == "separated":
        shown = result._results.coefficients
        report_separation(shown.labels[~np.isfinite(shown.params) & ~shown.aliased])
    return result


def fit_dataset(
    spec: Specification,
    data: Dataset,
    *,
    progress: bool = False,
    total_fit_count: int | None = None,
    weights: Any = None,
) -> Fits:
    """Fit a batch without warning. `total_fit_count` counts the whole job that it is part of.

    `weights` is that of `Results`.
    """
    check_data(spec := allow_fractions(spec, data), data)
    return Fits(Results(spec, data, estimate_many(spec, data, progress, total_fit_count), weights))
