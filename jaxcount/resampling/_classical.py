"""Information criteria side by side, and tests of dispersion."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import scipy
from jax import Array

from .._choices import check_choice, check_kind
from .._entry_point import entry_point
from ..families import RowDistribution
from ..fitting import Fit, Fits, Results, label_numbers, label_table
from ..inference import build_fitted_distribution, leverage, sum_weighted
from ._comparable import check_comparable, match_integration
from ._gof import gof
from ._nesting import check_same_rows
from ._ranks import ALTERNATIVES, select_tail
from ._simulation import DEFAULT_SEED
from ._test import Test

_SUBJECTS = {"greater": "overdispersion", "less": "underdispersion", "two-sided": "dispersion"}


def compare(fits: Mapping[str, Fit] | Mapping[str, Fits]) -> pd.DataFrame:
    """Information criteria for named fits of the same rows, best first.

    `delta` is each AIC less the least, and `weight` is the Akaike weight. Batches are compared
    within each response.

    Args:
        fits: Fits by name, or batches of the same responses.

    Returns:
        A row for each model: its `k` parameters, `loglik`, `aic`, `aicc`, `bic`, and those two.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
        >>> jc.compare({"poisson": fit.update(family="poisson"), "nb2": fit}).index.tolist()
        ['nb2', 'poisson']
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError("compare takes a dict of named fits, as in {'poisson': a, 'nb2': b}.")
    first = next(iter(fits.values()))
    for fit in fits.values():
        check_kind("compare", fit, Fits if isinstance(first, Fits) else Fit)
        check_same_rows(first._results, fit._results)
        check_comparable(first._results, fit._results)
    matched = match_integration([fit._results for fit in fits.values()])
    fits = {name: (Fits if r.is_batch else Fit)(r) for name, r in zip(fits, matched)}  # type: ignore[assignment]
    batch_indices = {"k": "rank", "loglik": "loglik", "aic": "aic", "aicc": "aicc", "bic": "bic"}
    columns = {
        name: np.column_stack([getattr(fit, batch_index) for fit in fits.values()])
        for name, batch_index in batch_indices.items()
    }
    delta = columns["aic"] - np.fmin.reduce(columns["aic"], axis=1, keepdims=True)
    support = np.exp(-delta / 2)
    total = np.maximum(np.nansum(support, axis=1, keepdims=True), 1)
    columns |= {"delta": delta, "weight": support / total}
    order = np.argsort(delta, axis=1, stable=True) + len(fits) * np.arange(len(delta))[:, None]
    return label_table(first._results, columns, pd.Index(list(fits))).take(order.ravel())


def _compute_overdispersion(distribution: RowDistribution, y: Array) -> tuple[Array, Array] | None:
    return distribution.family.overdispersion(y, distribution.row)


@entry_point
def dispersion_test(
    fit: Fit | Fits,
    *,
    method: str | None = None,
    alternative: str = "greater",
    draws: int = 999,
    seed: int | None = None,
) -> Test:
    """Test a model that estimates no dispersion for too much variance, or too little.

    Args:
        fit: One fit, or a batch for a p-value for each response.
        method: `"score"`, the default for Poisson and binomial fits, is Dean's score
            test, corrected for the mean's coefficients unless the fit has `small_sample=False`.
            `"simulated"`, the default for others, refers Pearson's statistic to a parametric
            bootstrap. `"pearson"` refers it to chi-square, which suits nearly normal responses,
            and is the one test of counts with precision weights.
        alternative: `"greater"` for overdispersion, `"less"` for underdispersion, or `"two-sided"`.
        draws: For `"simulated"`, as in `gof`, and so is `seed`, whose default is fixed.

    Returns:
        A `Test`, which also has the `ratio` of Pearson's statistic to its degrees of freedom,
        except for a mixed fit.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> round(jc.dispersion_test(fit).ratio, 1)
        3.2
    """
    check_kind("dispersion_test", fit, Fit, Fits)
    check_choice("alternative", alternative, ALTERNATIVES)
    results, subject = fit._results, _SUBJECTS[alternative]
    weighting, df, label = results.weighting, results.df_resid, partial(label_numbers, results)
    if "dispersion" in results.data.designs:
        raise ValueError(
            f"This {fit.family.name} fit has already matched its dispersion to the data. Test the "
            "model without one, or use lrtest() or gof()."
        )
    if weighting.kind == "sampling":
        results.spec.require_likelihood("a test of overdispersion")
    if (df <= 0).all():
        raise ValueError("The model has a parameter for each row, so no variance is left to test.")
    terms = build_fitted_distribution(results.fitted).apply(
        _compute_overdispersion, results.response
    )
    methods: tuple[str, ...] = (
        ("simulated", "pearson") if terms is None else ("score", "simulated", "pearson")
    )
    if weighting.kind == "precision" and fit.family.discrete:
        methods = methods[-1:]
    # The others take the means to have fixed coefficients.
    if results.data.random or (results.data.smooths and not fit.family.quasi):
        methods = ("simulated",)
    check_choice(f"method for this {fit.family.name} fit", method := method or methods[0], methods)
    ratio, pearson = label(results.pearson_ratio), results.pearson_ratio * df
    if method == "simulated":
        results.spec.require_simulable("method='simulated', unlike method='pearson',")
        seed = DEFAULT_SEED if seed is None else seed
        test = gof(fit, draws, statistic="pearson", alternative=alternative, seed=seed)
        name = test.method.replace("Goodness of fit (pearson)", f"Pearson's test of {subject},")
        # The modes follow their rows' noise, so a true mixed model's ratio is not near 1.
        return replace(test, method=name, ratio=None if results.data.random else ratio)
    if method == "pearson":
        p_value = select_tail(*_compute_chi_square_tails(df, pearson), alternative)
        name = f"Pearson's test of {subject}"
        return Test(label(pearson), label(p_value), label(df), name, ratio=ratio)
    score, variance = (sum_weighted(term, weighting.counts) for term in terms)
    if (variance == 0).all():
        raise ValueError("With one trial a row, there can be no overdispersion to test.")
    if results.spec.small_sample is False:
        variance = np.where(variance > 0, variance, np.nan)
        z = score / np.sqrt(variance)
        tails = scipy.special.ndtr(z), scipy.special.ndtr(-z)
    else:
        z, tails = _correct_score_test(results, score, np.sqrt(terms[1] / 2))
    p_value = select_tail(*tails, alternative)
    return Test(label(z), label(p_value), None, f"Score test of {subject}", ratio=ratio)


def _compute_chi_square_tails(df: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return scipy.special.chdtr(df, x), scipy.special.chdtrc(df, x)


@np.errstate(all="ignore")
def _correct_score_test(
    results: Results, score: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Return z and its two tails, with Dean and Lawless's (1989) correction for the leverages.

    The score is about a sum of `sizes` times squared Pearson residuals, less the sum of `sizes`.
    Its reference is the scaled chi-square with that sum's mean and variance.
    """
    counts, hat = results.weighting.counts, leverage(results.fitted, results.weighting)
    mean = sum_weighted(sizes * (1 - hat), counts)
    variance = 2 * sum_weighted(sizes**2 * (1 - hat), counts)
    excess = score + sum_weighted(sizes * hat, counts)
    variance = np.where(variance > 0, variance, np.nan)
    chi_square = np.maximum(excess + mean, 0) * 2 * mean / variance
    return excess / np.sqrt(variance), _compute_chi_square_tails(2 * mean**2 / variance, chi_square)
