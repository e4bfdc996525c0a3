"""A test of each term of a model, after the others that do not contain it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy

from .._choices import check_choice, check_kind
from .._entry_point import entry_point
from ..fitting import (
    Fit,
    Fits,
    Results,
    build_ordered_index,
    choose_seed,
    label_table,
    refit,
    report_failures,
    run_term_test,
    span_terms,
)
from ..inference import Columns
from ..resampling import Bootstrap, lrtest
from ..solver import Status

#: In place of positions among the parameters, for a factor that has no dummies.
_LEVELS = frozenset([-1])


class _Term(NamedTuple):
    """Positions among the parameters: the term's own, and those of the terms that contain it."""

    part: str
    name: str
    columns_of_term: frozenset[int]
    containing: frozenset[int]


@entry_point
def anova(
    fit: Fit | Fits,
    *,
    test: str | None = None,
    draws: int | None = None,
    seed: int | None = None,
    progress: bool = True,
    executor: Any = None,
) -> pd.DataFrame:
    """Type II tests of every term of every part, as in R's `car::Anova`.

    A factor is one term. Each is tested after all others but those that contain it, as `a:b` does
    `a`, so the order of the terms and the coding of factors do not matter.

    Args:
        fit: One fit, or a batch. After `fit_arrays`, each column that varies is a term.
        test: `"lr"` refits without the term, as `lrtest` compares. `"F"` divides the rise in
            deviance by Pearson's dispersion. `"wald"` uses the fit's covariance, as `wald` does.
            The default is Wald's for robust errors, REML and smooths, F for quasi families and
            for continuous ones with a constant dispersion, and otherwise the likelihood ratio.
        draws: Simulate each likelihood ratio's reference. It is as in `lrtest`, and so are
            `seed`, `progress` and `executor`.

    Returns:
        A row for each `(part, term)`, with `statistic`, `df`, `p_value` and the `test`.
        `statistic_name` is `"chi-square"` or `"F"`, and for F `df_resid` is the denominator's. A
        term that the others explain has 0 df and no p-value. A factor too large for dummies has no
        Wald test.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> jc.anova(fit)[["statistic", "df", "p_value"]].round(3).to_numpy().tolist()
        [[11.422, 1.0, 0.001]]
    """
    check_kind("anova", fit, Fit, Fits)
    if isinstance(fit, Fit) and fit.status == "failed":
        raise ValueError("This fit failed, so its terms cannot be tested.")
    results = fit._results
    test = _choose_test(results, test, draws)
    if test == "wald" and not results.data.crossed_columns:
        results = results.with_any_dummies()
    terms = list(_find_terms(results))
    if not terms:
        raise ValueError("The model has no terms to test, but only intercepts.")
    labelled = partial(label_table, results)
    if isinstance(fit, Bootstrap) and test != "wald":
        # Refitting needs the replicates' own responses and weights.
        fit = Fits(results := results.select_fits(np.arange(len(fit))))
    options: dict[str, Any] = {"draws": draws, "progress": progress, "executor": executor}
    options["seed"] = choose_seed(seed) if draws is not None else None

    @cache
    def without(columns: frozenset[int]) -> Any:
        return _refit(results, columns) if columns else fit

    def row(term: _Term) -> Columns:
        if test == "wald":
            return {} if term.columns_of_term == _LEVELS else _run_wald_test(results, term)
        small, large = without(term.columns_of_term | term.containing), without(term.containing)
        return (
            _test_by_deviance(small, large, fit)
            if test == "F"
            else _test_by_likelihood_ratio(small, large, options)
        )

    rows, shape = [*map(row, terms)], results.rank.shape
    names = ("statistic", "df", "df_resid", "p_value", "mc_se")
    columns = {
        name: np.stack([np.broadcast_to(row.get(name, np.nan), shape) for row in rows], axis=-1)
        for name in names
        if name in ("statistic", "p_value") or any(name in row for row in rows)
    }
    index = build_ordered_index([term[:2] for term in terms], ["part", "term"])
    table = labelled(columns, index).assign(test=test)
    is_f = ~np.isnan(columns.get("df_resid", np.nan * columns["p_value"]))
    return table.assign(statistic_name=np.where(is_f.ravel(), "F", "chi-square"))


def _choose_test(results: Results, test: str | None, draws: int | None) -> str:
    spec, family, designs = results.spec, results.family, results.data.designs
    is_robust = spec.cov not in ("hessian", "expected")
    is_scaled = not family.discrete and designs.keys() == {"mean", "dispersion"}
    has_f = family.quasi or (is_scaled and results.has_constant_alpha and spec.estimator != "firth")
    has_f &= not (is_robust or results.data.smooths)
    prefers_wald = is_robust or spec.estimator == "reml" or results.data.smooths
    if test is None and draws is None:
        test = "F" if has_f else "wald" if prefers_wald else "lr"
    check_choice("test", test := test or "lr", ("lr", "F", "wald"))
    if draws is not None and test != "lr":
        raise ValueError(f"draws= simulates likelihood ratios, not test={test!r}. Leave one out.")
    if test == "lr":
        spec.require_model_based("a likelihood-ratio test")
    if test == "F" and not has_f:
        raise ValueError(
            "test='F' needs a quasi family, or a continuous one with a constant estimated "
            "dispersion, no smooth, and errors that are not robust. Leave out test=."
        )
    return test


def _find_terms(results: Results) -> Iterator[_Term]:
    start = 0
    for part, design in results.data.designs.items():
        if part == "random":
            continue
        if encoder := results.data.origin.encoders.get(part):
            widths = {tuple(x.name for x in term): n for term, n in encoder.widths.items()}
            varies = np.ones(len(design.terms), bool)
        else:
            widths = {(name,): 1 for name in design.terms}
            varies = np.atleast_2d(np.ptp(design.matrix, axis=-2)).max(axis=0) > 0
        stops, absorbed = np.cumsum([0, *widths.values()]), design.factor and (design.factor.name,)
        indices_by_term = {
            term: _LEVELS if term == absorbed else frozenset(range(start + low, start + high))
            for term, low, high in zip(widths, stops, stops[1:])
            if term == absorbed or (term and varies[low:high].any())
        }
        for term, indices in indices_by_term.items():
            containing = (
                indices_by_term[other] for other in indices_by_term if set(term) < set(other)
            )
            yield _Term(part, ":".join(term), indices, frozenset().union(*containing))
        start += len(design.terms)


def _refit(results: Results, left_out: frozenset[int]) -> Fit | Fits:
    """The same model and rows, without these parameters."""
    designs, is_retained = dict(results.data.designs), np.ones(len(results.labels), bool)
    is_retained[list(left_out - _LEVELS)] = False
    for part, design in results.data.designs.items():
        if not (mask := is_retained[results.labels.get_level_values("part") == part]).all():
            designs[part] = design.columns(mask)
    if left_out >= _LEVELS:
        designs["mean"] = designs["mean"].pooled()
    # One table has one kind of reference, though a smaller model might go without the correction.
    spec = replace(results.spec, small_sample=True) if results.correction else results.spec
    refitted = refit(spec, replace(results.data, designs=designs))
    status = refitted.estimates.status
    report_failures(np.count_nonzero(status == Status.failed), status.size, "refits")
    return Fits(refitted) if results.is_batch else Fit(refitted)


def _test_by_likelihood_ratio(
    small: Fit | Fits, large: Fit | Fits, options: dict[str, Any]
) -> Columns:
    df = np.asarray(large.rank - small.rank)
    # Without a term a smooth can gain degrees of freedom, so the term's own count decides.
    is_tested = np.asarray(_count_parameters(large) > _count_parameters(small))
    if not is_tested.any() or any(np.all(fit.status == "failed") for fit in (small, large)):
        return {"df": df}
    test = lrtest(small, large, **options)
    columns = {"statistic": test.statistic, "p_value": test.p_value, "mc_se": test.mc_se}
    columns["df_resid"] = test.df[1] if isinstance(test.df, tuple) else None
    return {"df": df} | {
        n: np.where(is_tested, x, np.nan) for n, x in columns.items() if x is not None
    }


def _count_parameters(fit: Fit | Fits) -> np.ndarray:
    return np.count_nonzero(~fit._results.coefficients.aliased, axis=-1)


@np.errstate(all="ignore")
def _test_by_deviance(small: Fit | Fits, large: Fit | Fits, full: Fit | Fits) -> Columns:
    """The dispersion is that of the full model, whatever the term."""
    results, df = full._results, np.asarray(large.rank - small.rank)
    row_df = results.df_resid + 1
    residual_df = results.correction.df if results.correction else row_df
    if results.family.quasi:
        scale, residual_df = results.scale, results.df_resid
    elif results.correction and results.spec.estimator == "ml":
        scale = results.correction.scale * np.asarray(full.alpha)
    else:
        scale = results.pearson_ratio * results.df_resid / row_df * np.asarray(full.alpha)
    rise = np.maximum(np.asarray(small.deviance - large.deviance), 0)
    statistic = rise / np.where(df > 0, df, np.nan) / scale
    p_value = scipy.special.fdtrc(df, residual_df, statistic)
    return {
        "statistic": statistic,
        "df": df,
        "df_resid": np.asarray(residual_df),
        "p_value": p_value,
    }


def _run_wald_test(results: Results, term: _Term) -> Columns:
    """Of the part of the term's estimates that is uncorrelated with the containing terms'."""
    indices, others = sorted(term.columns_of_term), sorted(term.containing)
    gradients = span_terms(results, indices, within=others)
    if others:
        containing = results.estimability.span_estimable(others)
        covariance = results.uncertainty.covariance.of_functions(
            np.concatenate([gradients, containing], axis=-2)
        )
        covariance = np.nan_to_num(covariance[..., len(indices) :])
        cross, among_containing = np.split(covariance, [len(indices)], axis=-2)
        sd = np.sqrt(np.abs(np.diagonal(among_containing, 0, -2, -1)))[..., None, :]
        sd = np.where(sd > 0, sd, 1)
        inverse = np.linalg.pinv(among_containing / sd / sd.mT, hermitian=True) / sd
        gradients = gradients - cross / sd @ inverse @ containing
    return run_term_test(results, gradients, indices + others)
