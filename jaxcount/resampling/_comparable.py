"""Which fits' objectives can be subtracted, when they are not plain likelihoods."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..fitting import Results, refit
from ..model import select_batch
from ..runtime import get_chunk_size, map_chunks, share
from ..solver import project_predictors, solve_constrained
from ._nesting import find_nesting

_MEANS_DIFFER = {
    "reml": "A restricted likelihood is that of the residuals from the mean's design, so REML fits "
    "can be compared only if they have the same one. Use wald(), or fit both with estimator='ml'.",
    "firth": "Firth's penalty depends on the mean's design, so these fits' log-likelihoods cannot "
    "be compared. Use lrtest() on nested models without draws=, or fit with estimator='ml'.",
}


def check_comparable(first: Results, second: Results) -> None:
    """Refuse fits whose log-likelihoods are adjusted in different ways."""
    if first.spec.alpha_df is not None or second.spec.alpha_df is not None:
        raise ValueError(
            "The log-likelihood of a fit with share_dispersion=True does not count its dispersion "
            "as estimated. Use wald(), or lrtest() with the larger fit shared and without draws=."
        )
    if (estimator := first.spec.estimator) != second.spec.estimator:
        raise ValueError(
            f"Fits by estimator={estimator!r} and {second.spec.estimator!r} maximise different "
            "things, and cannot be compared. Fit both with the same estimator."
        )
    if estimator != "ml" and not _have_same_mean(first, second):
        raise ValueError(_MEANS_DIFFER[estimator])


def match_integration(fits: Sequence[Results]) -> list[Results]:
    """Return the fits, all by Laplace's approximation if one of the mixed ones has to be.

    Its error then mostly cancels in the differences of their log-likelihoods.
    """
    if not any(fit.data.random and fit.is_always_laplace for fit in fits):
        return list(fits)

    def use_laplace(fit: Results) -> Results:
        spec = replace(fit.spec, nodes=1)
        if (fit.node_counts > 1).any():
            return refit(spec, fit.data)
        return Results(spec, fit.data, fit.estimates, fit.weights)

    return [use_laplace(fit) if fit.data.random and fit.spec.nodes is None else fit for fit in fits]


def prepare_for_ratio(small: Results, large: Results, *, simulated: bool) -> Results:
    """The smaller model, with a log-likelihood that can be subtracted from the larger's."""
    if large.spec.alpha_df is not None and not simulated:
        return _refit_at_dispersions(large, small)
    if small.data.random and large.data.random and small.spec.nodes != large.spec.nodes:
        raise ValueError("The fits integrate with different nodes=. Give both the same number.")
    is_penalised = small.spec.estimator == large.spec.estimator == "firth"
    if not is_penalised or simulated or _have_same_mean(small, large):
        check_comparable(small, large)
        return small
    if not (nested := find_nesting(small, large)):
        return small  # which the test refuses
    if nested.vanished or small.spec.model != large.spec.model:
        raise ValueError(
            "The penalised test of Firth's fits needs one family and link. Test the family and "
            "the mean's terms in turn."
        )
    estimates = small.estimates._replace(loglik=_find_maxima_within(small, large))
    return Results(small.spec, small.data, estimates, small.weights)


def _refit_at_dispersions(large: Results, small: Results) -> Results:
    """The smaller model's own dispersions would absorb the effect that is being tested."""
    if small.spec.model != large.spec.model or not small.has_constant_alpha:
        raise ValueError(
            "A fit with share_dispersion=True can be tested only against an nb2 model with the "
            "same link, a constant alpha and fewer terms in its mean."
        )
    if np.array_equal(small.spec.alpha, large.spec.alpha) and small.spec.estimator == "ml":
        return small
    return refit(large.spec, replace(small.data, designs={"mean": small.data.designs["mean"]}))


def _have_same_mean(first: Results, second: Results) -> bool:
    """Whether the links and columns are the same, in any order."""
    if first.spec.model.links[0] != second.spec.model.links[0]:
        return False
    a, b = (np.unique(fit.data.designs["mean"].matrix, axis=-1) + 0.0 for fit in (first, second))
    return np.array_equal(a, b)


def _find_maxima_within(small: Results, large: Results) -> np.ndarray:
    """The larger model's objective, maximised over the smaller model (Heinze and Schemper)."""

    def of_chunk(chunk: range) -> np.ndarray:
        batch_indices = slice(chunk.start, chunk.stop)
        inner = select_batch(small.regression, batch_indices)
        response = large.data.response[batch_indices] if large.is_batch else large.response[None]
        small_estimates = (
            small.estimates.select(batch_indices) if small.is_batch else small.estimates
        )
        problem, inner_problem = (
            select_batch(large.regression, batch_indices).problem(response),
            inner.problem(response),
        )
        predictors = small_estimates.compute_predictors(inner)
        start = project_predictors(problem.likelihood, inner.model.links, predictors)
        data, column_count = problem.data, start.shape[1]
        fractions = np.atleast_2d(data.weights / data.weights.sum(axis=-1, keepdims=True))
        constraint = np.tile(np.eye(column_count), (len(start), 1, 1))
        for design, within, columns in zip(data.designs, inner_problem.data.designs, data.slices):
            overlap = design.gram(fractions, within)
            constraint[:, columns, columns] -= overlap @ overlap.mT
        maxima = solve_constrained(problem, start, constraint)
        return np.where(maxima.failed, np.nan, maxima.loglik)

    chunks = share(large.estimates.status.size, get_chunk_size(len(large.data.index)))
    return np.concatenate([*map_chunks(of_chunk, chunks)]).reshape(large.estimates.status.shape)
