"""Refitting the same responses with each row taken some number of times."""

from typing import NamedTuple, Self

import numpy as np

from ..engine import Estimates, Fitted, Refits, Refitter, Regression
from ..fitting import Results
from ..inference import Dependence, Estimability, Weighting, estimate
from ..model import Dense, Params, select_batch
from ..objectives import Likelihood
from ..solver import Problem, Status, is_concave_in_mean, solve
from ._resamples import Copies, get_cluster_codes

# The solver takes a design to be orthonormal. It may be this far from that under new weights.
_STRETCH = 3.0


def repeated(fit: Results, times: np.ndarray, parent_indices: np.ndarray | slice) -> Weighting:
    """The weights of resamples of these elements of a batch."""
    weighting = fit.weighting.select_fits(parent_indices)
    if weighting.kind != "frequency":
        return weighting._replace(repeats=times)
    is_by_case = fit.data.cluster is None and not fit.data.random
    return weighting._replace(values=times if is_by_case else times * weighting.values)


class Rows(NamedTuple):
    """The data of a batch of resamples."""

    regression: Regression
    response: np.ndarray
    weighting: Weighting
    cluster: np.ndarray | None


def _reweight_rows(fit: Results, times: np.ndarray, parent_indices: np.ndarray) -> Rows:
    weighting = repeated(fit, times, parent_indices)
    regression = select_batch(fit.regression, parent_indices)._replace(
        weights=weighting.on_likelihood
    )
    response = np.atleast_2d(fit.response)[parent_indices]
    cluster = get_cluster_codes(fit)
    return Rows(
        regression,
        response,
        weighting,
        cluster if cluster is None else select_batch(cluster, parent_indices),
    )


def expand_resamples(fit: Results, times: np.ndarray, parent_indices: np.ndarray) -> Rows:
    """With rows of its own for each copy of a cluster, as a sandwich or random effects need."""
    regression, response, _, cluster = reweighted = _reweight_rows(fit, times, parent_indices)
    if cluster is None:
        return reweighted
    rows, cluster, present = copies = Copies.build(times, cluster)
    values = np.atleast_2d(fit.weighting.select_fits(parent_indices).values)
    weighting = fit.weighting._replace(values=np.take_along_axis(values, rows, 1) * present)
    regression, groupings = regression.gather(rows), []
    for grouping in regression.groupings:
        groupings.append(grouping.renumber(copies.separate_groups(grouping.codes)))
    regression = regression._replace(weights=weighting.on_likelihood, groupings=tuple(groupings))
    return Rows(regression, np.take_along_axis(response, rows, 1), weighting, cluster)


class Reweighter(NamedTuple):
    """A fit or a batch, prepared once for its resamples, whose covariances are of kind `cov`."""

    fit: Results
    cov: str
    #: The prepared problem and its maxima, if resamples can share its designs.
    problem: Problem | None
    start: Params | None

    @classmethod
    def build(cls, fit: Results, cov: str) -> Self:
        refitter = Refitter.build(fit.fitted)
        problem = refitter.problem
        # Otherwise the maximum that is found may depend on the coordinates.
        is_plain = problem.is_plain and not problem.model.get_boundary_signs()
        if is_plain and is_concave_in_mean(problem):
            return cls(fit, cov, problem, refitter.start(problem))
        return cls(fit, cov, None, None)

    def refit(
        self, parent_indices: np.ndarray, times: np.ndarray, total_fit_count: int
    ) -> Estimates:
        """The fits that own the resamples, with each row taken these (resamples, n) times."""
        if self.problem is None:
            return self._refit_separately(parent_indices, times, total_fit_count)
        fit, weighting = self.fit, repeated(self.fit, times, parent_indices)
        problem = (
            select_batch(self.problem, parent_indices)
            if fit.is_batch
            else self.problem.with_response(fit.response)
        )
        problem = problem.with_data(problem.data._replace(weights=weighting.on_likelihood))
        chunks, shared = [], np.flatnonzero(_is_nearly_orthonormal(problem))
        if shared.size:
            problem, start = _select_subset(problem, shared), self.start
            solution = solve(
                problem,
                None if start is None else start[parent_indices[shared]],
                total_fit_count=total_fit_count,
            )
            regular_indices = np.flatnonzero(solution.status <= Status.boundary)
            shared, shared_refits = (
                shared[regular_indices],
                Refits(_select_subset(problem, regular_indices), solution.select(regular_indices)),
            )
        if shared.size and self.cov == "sandwich":
            chunks.append(
                self._refit_separately(
                    parent_indices[shared], times[shared], total_fit_count, shared_refits
                )
            )
        elif shared.size:
            counts = None if weighting.kind == "frequency" else weighting.counts[shared]
            chunks.append(estimate(fit.spec.model, *shared_refits, self.cov, counts))
        if not (rest := np.setdiff1d(np.arange(len(times)), shared)).size:
            return chunks[0]
        chunks.append(self._refit_separately(parent_indices[rest], times[rest], 0))
        return Estimates.join(chunks).select(np.argsort(np.concatenate([shared, rest])))

    def _refit_separately(
        self,
        parent_indices: np.ndarray,
        times: np.ndarray,
        total_fit_count: int,
        shared_refits: Refits | None = None,
    ) -> Estimates:
        """Each in coordinates of its own, as if given to `fit`. A sandwich's leverages need them.

        The maxima are sought unless they have been `shared_refits`.
        """
        fit = self.fit
        arrange = expand_resamples if self.cov == "sandwich" or fit.data.random else _reweight_rows
        regression, response, weighting, cluster = arrange(fit, times, parent_indices)
        problem = regression.problem(response)
        refits = (
            _convert_basis(problem, shared_refits)
            if shared_refits
            else Refits(problem, solve(problem, total_fit_count=total_fit_count))
        )
        dependence = Dependence(cluster, small_sample=fit.spec.small_sample)
        estimates = estimate(fit.spec.model, *refits, self.cov, weighting.counts, dependence)
        aliased = np.atleast_2d(fit.estimates.aliased)[parent_indices]
        return _drop_lost_terms(Fitted(regression, response, estimates), aliased)


def _select_subset(problem: Problem, batch_indices: np.ndarray) -> Problem:
    """With no copy if these are all of them."""
    return (
        problem
        if len(batch_indices) == problem.data.batch_size
        else select_batch(problem, batch_indices)
    )


def _convert_basis(problem: Problem, refits: Refits) -> Refits:
    """Finite maxima, in the coordinates of another problem with the same likelihoods."""
    aliased = problem.fixed[..., None] * np.eye(len(problem.bounded))
    change, solution = (
        np.linalg.solve(problem.basis + aliased, refits.problem.basis),
        refits.solution,
    )
    moved = solution._replace(
        params=np.matvec(change, solution.params),
        covariance=change @ solution.covariance @ change.mT,
    )
    return Refits(
        problem._replace(likelihood=Likelihood(refits.problem.model, problem.data)), moved
    )


def _is_nearly_orthonormal(problem: Problem) -> np.ndarray:
    data = problem.data
    is_well_conditioned, totals = (
        np.ones(data.batch_size, bool),
        data.weights.sum(axis=1)[:, None, None],
    )
    for design, columns in zip(data.designs, data.slices):
        if isinstance(design, Dense):
            aliased = problem.fixed[..., columns, None] * np.eye(design.column_count)
            values = np.linalg.eigvalsh(design.gram(data.weights, design) / totals + aliased)
            is_well_conditioned &= (values[:, 0] > 1 / _STRETCH) & (values[:, -1] < _STRETCH)
    return is_well_conditioned


def undetermined(refits: Fitted, aliased: np.ndarray, functions: np.ndarray) -> np.ndarray:
    """(refits, m): which of (m, k) linear functions the original data determine, and they do not.

    `aliased` is the original's, for each refit.
    """
    is_undetermined = np.zeros((len(aliased), len(functions)), bool)
    if (lossy := np.flatnonzero((refits.estimates.aliased & ~aliased).any(axis=1))).size:
        rows, is_retained = select_batch(refits.regression, lossy), ~aliased[lossy, None]
        subset = Fitted(
            _with_columns(rows, is_retained), refits.response, refits.estimates.select(lossy)
        )
        is_undetermined[lossy] = Estimability(subset).rests_on_aliased(
            functions * is_retained, functions * is_retained
        )
    return is_undetermined


def _with_columns(rows: Regression, kept: np.ndarray) -> Regression:
    matrices = (matrix * kept[..., columns] for matrix, columns in zip(rows.matrices, rows.slices))
    return rows._replace(matrices=tuple(matrices))


def _drop_lost_terms(refits: Fitted, aliased: np.ndarray) -> Estimates:
    """Without its reference level, say, a factor's other coefficients mean something else."""
    refit_estimates, is_lost = (
        refits.estimates,
        undetermined(refits, aliased, np.eye(aliased.shape[1])),
    )
    params, se = (
        np.where(is_lost, np.nan, values) for values in (refit_estimates.params, refit_estimates.se)
    )
    return refit_estimates._replace(params=params, se=se)
