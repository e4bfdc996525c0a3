"""The kinds of covariance, for a batch of maxima in working coordinates."""

import numpy as np
from jax import Array

from ..engine import Estimates, estimates, fix_at_modes
from ..families import CountFamily, Family, Gamma, InverseGaussian
from ..model import FAR, LargeFactor, Model, ModelData, RowDerivatives, select_batch
from ..objectives import Likelihood, eliminate_levels, sum_over_rows
from ..runtime import rowwise
from ..solver import Estimator, Problem, Solution
from ._leverages import compute_leverages, includes_levels, needs_cr2
from ._predicted import Predicted
from ._sandwich import (
    Dependence,
    compute_covariance_floor,
    compute_score_variance,
    correct_for_levels,
    sum_cluster_scores,
    sum_level_scores,
)
from ._weighting import sum_weighted

COVARIANCES = ("hessian", "expected", "sandwich", "hac")
_INDEPENDENT = Dependence()
_WIDEST_SUMMED = 20_000


@np.errstate(all="ignore")
def estimate(
    model: Model,
    problem: Problem,
    solution: Solution,
    kind: str,
    counts: np.ndarray | None = None,
    dependence: Dependence = _INDEPENDENT,
) -> Estimates:
    """The user's coefficients, with covariances of this kind.

    `counts` is how many observations each row is, if its weight in the likelihood does not say.
    """
    if len(solution.params) > 1 and includes_levels(problem.factor, dependence.cluster):
        counts = counts if counts is None else np.squeeze(counts)

        def estimate_single(index: slice) -> Estimates:
            single, *rest = select_batch((problem, counts, dependence), index)
            return estimate(model, single, solution.select(index), kind, *rest)

        return Estimates.join(estimate_single(slice(i, i + 1)) for i in range(len(solution.params)))
    result = _estimate_with_covariance(model, problem, solution, kind, counts, dependence)
    if not has_pearson_dispersion(model.family) or kind == "sandwich" or problem.is_mixed:
        return result
    problem = select_batch(problem, slice(None))
    data = fix_at_modes(problem, solution)
    return result._replace(
        pearson=_sum_pearson(problem.model, data, data.predictors(solution.params))
    )


def has_pearson_dispersion(family: Family) -> bool:
    """Whether the family is a continuous GLM whose ML dispersion does not estimate its variance.

    The gamma's depends on the smallest responses, and is far off under any other distribution.
    """
    return isinstance(family, Gamma | InverseGaussian)


def _sum_pearson(model: Model, data: ModelData, predictors: list[np.ndarray]) -> np.ndarray:
    mean, variance = Predicted(model, predictors, data.trials).moments()
    return sum_weighted((data.response - mean) ** 2 / (variance + 1e-300), data.weights)


def _estimate_with_covariance(
    model: Model,
    problem: Problem,
    solution: Solution,
    kind: str,
    counts: np.ndarray | None,
    dependence: Dependence,
) -> Estimates:
    if kind == "hessian" and not model.family.quasi:
        return estimates(model, problem, solution)
    problem = select_batch(problem, slice(None))
    covariances, floor = _Covariances(problem, solution, counts), None
    if kind == "sandwich":
        covariance, floor = covariances.compute_sandwich(dependence)
    else:
        covariance = covariances.compute_expected() if kind == "expected" else solution.covariance
        covariance = covariance * covariances.compute_scale()
    return estimates(model, problem, solution._replace(covariance=covariance), floor)


class _Covariances:
    """The covariances that need a pass over the rows, with any latent effects at their modes."""

    def __init__(self, problem: Problem, solution: Solution, counts: np.ndarray | None) -> None:
        self.problem, self.solution, self.data = problem, solution, fix_at_modes(problem, solution)
        self.likelihood = Likelihood(problem.model, self.data)
        self.predictors = self.data.predictors(solution.params)
        self.weights = np.atleast_2d(self.data.weights)
        self.counts = self.weights if counts is None else counts

    def compute_scale(self) -> np.ndarray:
        """Return the (batch, 1, 1) Pearson dispersion of a quasi family, and otherwise 1."""
        problem, factor = self.problem, self.problem.factor
        if not problem.model.family.quasi:
            return np.ones((1, 1, 1))
        df = (np.atleast_2d(self.counts) * (self.data.trials > 0)).sum(axis=1)
        df = df - (~problem.fixed).sum(axis=-1) + self.solution.shrinkage.sum(axis=1)
        df = df - (factor.find_estimated(self.weights).sum(axis=1) if factor else 0)
        pearson = _sum_pearson(problem.model, self.data, self.predictors)
        return np.where(df > 0, pearson / df, np.nan)[:, None, None]

    def compute_expected(self) -> np.ndarray:
        """Return the inverse of the expected information."""
        problem, solution, likelihood = self.problem, self.solution, self.likelihood
        expected = compute_expected_derivatives(likelihood, self.predictors)
        information = _sum_information(likelihood, problem.factor, expected)
        if problem.estimator is not Estimator.ml:
            # The other parts are at the maximum of the objective, and not of the likelihood.
            evaluation = problem.at_limit(solution.direction).objective.evaluate(solution.params)
            observed = likelihood.compute_row_derivatives(self.predictors, self.data.weights)
            excess = evaluation.information - _sum_information(likelihood, problem.factor, observed)
            information += np.outer(~problem.of_mean, ~problem.of_mean) * excess
        return _invert_within(information, solution.covariance)

    def compute_sandwich(self, dependence: Dependence) -> tuple[np.ndarray, np.ndarray]:
        """Return the robust covariance, and the result of `compute_covariance_floor`."""
        problem, weights, bread = self.problem, self.weights, self.solution.covariance
        designs = [np.array(x.columns.mT, copy=None, ndmin=3) for x in self.data.designs]
        weighted = self.likelihood.compute_row_derivatives(self.predictors, self.data.weights)
        scores, information = self._compute_scores(designs, weighted)
        floor = compute_covariance_floor(designs, weights, dependence.cluster, information, bread)
        is_quasi = problem.model.family.quasi
        floor *= self.compute_scale() if is_quasi else _compute_score_dispersion(weighted, weights)
        meat = compute_score_variance(scores, weights, self.counts, dependence)
        rank = np.count_nonzero(~problem.fixed & problem.of_mean, axis=-1)
        uses_cr2 = needs_cr2(dependence.small_sample, self.counts, dependence.cluster, rank)
        if (uses_cr2 := uses_cr2[:, None, None] & dependence.is_one_way).any():
            totals = self._sum_cr2_scores(designs, scores, weighted, dependence.cluster)
            meat = np.where(uses_cr2, totals.mT @ totals, meat)
        has_levels = uses_cr2.any() and includes_levels(problem.factor, dependence.cluster)
        if problem.factor and dependence.small_sample is not False and not has_levels:
            counts = self.counts * (np.abs(self.predictors[0]) != FAR)
            meat *= correct_for_levels(problem.factor, counts, dependence)
        return bread @ meat @ bread, floor

    def _compute_scores(
        self, designs: list[np.ndarray], weighted: RowDerivatives
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (batch, rows, k) scores and the information, with any levels eliminated."""
        first = self.likelihood.compute_row_derivatives(self.predictors).first
        scores = np.concatenate([x * score[..., None] for x, score in zip(designs, first)], axis=2)
        if not (factor := self.problem.factor):
            return scores, sum_over_rows(self.data.designs, weighted).information
        information, _, jacobian = eliminate_levels(self.likelihood, factor, weighted)
        for j, slope in enumerate(np.unstack(jacobian, axis=1)):
            scores[..., j] += factor.apply(slope) * first[0]
        return scores, information

    def _sum_cr2_scores(
        self,
        designs: list[np.ndarray],
        scores: np.ndarray,
        weighted: RowDerivatives,
        cluster: np.ndarray | None,
    ) -> np.ndarray:
        """Return each cluster's total score, inflated for its leverage."""
        data, factor, rows = self.data, self.problem.factor, (self.weights, self.counts, cluster)
        totals = sum_cluster_scores(scores, *rows)
        fitted = Predicted(self.problem.model, self.predictors, data.trials)
        designs = [np.broadcast_to(x, (len(x), data.row_count, x.shape[2])) for x in designs]
        for columns, leverages in compute_leverages(fitted, designs, *rows, factor):
            part_totals = totals[..., columns]
            if factor and columns == data.slices[0] and includes_levels(factor, cluster):
                by_level = sum_level_scores(factor, weighted.first[0], cluster)  # type: ignore[arg-type]
                part_totals = np.concatenate([part_totals, by_level], axis=-1)
            inflated = leverages.inflate(part_totals)
            totals[..., columns] = inflated[..., : columns.stop - columns.start]
        return totals


def _compute_score_dispersion(weighted: RowDerivatives, weights: np.ndarray) -> np.ndarray:
    """Return (B, 1, 1) ratios of the variance of the mean's scores to what the model implies.

    An exact fit would make that 0, so it is at least 1 or, for a Poisson's small mean, that mean.
    """
    information = np.abs(weighted.second[0][0]).sum(axis=1)
    squares = np.where(weights > 0, weighted.first[0] ** 2 / weights, 0).sum(axis=1)
    minimum = np.minimum(information / weights.sum(axis=1), 1)
    return np.fmax(squares / information, minimum)[:, None, None]


def _sum_information(
    likelihood: Likelihood, factor: LargeFactor | None, derivatives: RowDerivatives
) -> np.ndarray:
    if factor:
        return eliminate_levels(likelihood, factor, derivatives).information
    return sum_over_rows(likelihood.data.designs, derivatives).information


def _negate_products(scores: list) -> list[list]:
    return [[-score * other for other in scores[: i + 1]] for i, score in enumerate(scores)]


def _compute_expected_curvatures(
    model: Model, predictors: list[Array], trials: Array
) -> list[Array]:
    def products(y: Array) -> list[Array]:
        scores = model.derivatives(y, predictors, trials).first
        return [product for row in _negate_products(scores) for product in row]

    assert isinstance(model.family, CountFamily)
    return model.family.expectations(products, model.row(predictors, trials))


def compute_expected_derivatives(
    likelihood: Likelihood, predictors: list[np.ndarray]
) -> RowDerivatives:
    """Each row's weighted derivatives, with the expectations of the second."""
    rows = likelihood.data
    derivatives = likelihood.compute_row_derivatives(predictors, rows.weights)
    mean, variance = Predicted(likelihood.model, predictors, rows.trials).moments()
    if not likelihood.model.family.exponential:
        name = likelihood.model.family.name
        if (mean + 10 * np.sqrt(variance) > _WIDEST_SUMMED).any():
            raise ValueError(
                f"cov='expected' in a {name} model sums over every likely count, "
                f"and here they pass the limit of {_WIDEST_SUMMED:,}. Use cov='hessian'."
            )
        flat = iter(
            rowwise(_compute_expected_curvatures, likelihood.model, predictors, rows.trials)
        )
        second = [
            [np.where(rows.weights > 0, rows.weights * next(flat), 0) for _ in row]
            for row in derivatives.second
        ]
    else:
        # The mean's curvatures are linear in y, so their expectations are their values at its
        # mean. The dispersion is orthogonal to the mean, and keeps its observed information.
        at_mean = likelihood._replace(data=rows._replace(response=mean))
        second = at_mean.compute_row_derivatives(predictors, rows.weights).second
        for part in range(1, len(second)):
            second[part][part] = derivatives.second[part][part]
    return derivatives._replace(second=second)


def _invert_within(information: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """The inverse along the directions that were estimated, which `observed` spans."""
    scale = np.sqrt(np.abs(np.diagonal(observed, axis1=1, axis2=2)))[:, :, None]
    values, vectors = np.linalg.eigh(np.nan_to_num(observed / (scale * scale.mT)))
    root = scale * vectors * np.sqrt(np.where(values > 1e-13, values, 0))[:, None]
    whitened = np.nan_to_num(root.mT @ information @ root, posinf=0, neginf=0)
    return root @ np.linalg.pinv(whitened, 1e-12, hermitian=True) @ root.mT
