"""The smoothness of penalised splines, by Newton's method on the REML criterion (Wood, 2011).

The criterion is V = l - sum(lambda_j b_j' b_j) / 2 + sum(r_j log lambda_j) / 2 - log det(H) / 2,
where smooth j has r_j penalised coefficients b_j. H is the penalised information on the integrated
coefficients: those of the mean, and of any other part that has a smooth. The other parts maximise
V too, so they gain the slope of its last term. How H changes is found by finite differences, so any
objective can have smooths.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ..model import Matrices, Params, select_batch
from ..objectives import Penalty
from ._problem import Problem
from ._solution import Solution, Status
from ._start import compute_mean_parameter, compute_start_values, compute_variance_terms

type PerSmooth = Float[np.ndarray, "batch smooths"]
#: Maximises a problem with a fixed penalty, from nearby coordinates or else from default starts.
type InnerSolver = Callable[[Problem, Params | None], Solution]

_MAX_ITERATIONS = 50
# Of the gradient in log lambda, which is about the error of the effective degrees of freedom.
_TOLERANCE = 3e-4
# The first steps are long, so they leave out the small terms that need finite differences.
_APPROXIMATE_ITERATION_COUNT = 3
# In log lambda: the longest step, and that toward a straight line once this few degrees are left.
_MAX_STEP, _DIVERGING_STEP, _MAX_DIVERGING_DF = 2.0, 4.0, 0.05
_DIFFERENCE_STEP = 1e-5


class Smoothed(NamedTuple):
    """A problem whose penalty is fixed, and its maxima."""

    problem: Problem
    solution: Solution

    def remove_penalty(self) -> Solution:
        """Return the solution with the log-likelihood alone as its value."""
        assert self.problem.penalty
        penalty = self.problem.penalty.evaluate(self.solution.params).value
        return self.solution._replace(loglik=self.solution.loglik - penalty)


class _StepLimiter:
    """Stands in for a line search: a step that reverses the last is at most half as long."""

    def __init__(self, shape: tuple[int, ...], max_step: float) -> None:
        self.last_steps, self.limits, self.max_step = (
            np.zeros(shape),
            np.full(shape, max_step),
            max_step,
        )

    def limit(self, indices: np.ndarray, steps: np.ndarray) -> np.ndarray:
        last = self.last_steps[indices]
        limits = np.where(steps * last < 0, np.abs(last) / 2, 2 * self.limits[indices])
        self.limits[indices] = limits = limits.clip(max=self.max_step)
        self.last_steps[indices] = steps = steps.clip(-limits, limits)
        return steps


@np.errstate(all="ignore")
def choose_smoothness(problem: Problem, start: Params | None, solve: InnerSolver) -> Smoothed:
    """Return the maxima under the penalty that maximises the restricted likelihood."""
    log_lambdas = _compute_start_log_lambdas(problem)
    slopes, shrinkage = np.zeros((2, len(log_lambdas), len(problem.bounded)))
    solution, active = (
        solve(_fix_penalty(problem, log_lambdas, slopes), start),
        np.arange(len(slopes)),
    )
    of_lambdas, of_slopes = (
        _StepLimiter(log_lambdas.shape, _MAX_STEP),
        _StepLimiter(slopes.shape, np.inf),
    )
    for iteration in range(_MAX_ITERATIONS):
        subset, current = select_batch(problem, active), solution.select(active)
        criterion = _Criterion(subset, current, log_lambdas[active], slopes[active])
        gradient, new_slopes = criterion.gradient_at_fixed_weights, slopes[active]
        if is_exact := iteration >= _APPROXIMATE_ITERATION_COUNT:
            gradient, new_slopes = criterion.differentiate()
        shrinkage[active], changes = criterion.shrinkage, new_slopes - slopes[active]
        slope_errors = np.vecdot(changes, np.matvec(current.covariance, changes)) ** 0.5
        continues = (np.abs(gradient).max(axis=1) + slope_errors > _TOLERANCE) | (not is_exact)
        continues &= ~current.failed
        steps = of_lambdas.limit(active, criterion.compute_newton_step(gradient))
        steps[(criterion.penalised_df < _MAX_DIVERGING_DF) & (steps > 0.8)] = _DIVERGING_STEP
        changes = of_slopes.limit(active, changes)
        starts = current.params + np.matvec(current.covariance, changes)
        starts += np.vecmat(steps.clip(-1, 1), criterion.coefficient_jacobian)
        if not (active := active[continues]).size:
            break
        log_lambdas[active] += steps[continues]
        slopes[active] += changes[continues]
        fixed = _fix_penalty(select_batch(problem, active), log_lambdas[active], slopes[active])
        solution = solution.replace(active, solve(fixed, starts[continues]))
    solution = solution._replace(shrinkage=shrinkage)
    is_unfinished = np.isin(np.arange(len(slopes)), active)
    return Smoothed(
        _fix_penalty(problem, log_lambdas, slopes),
        solution.raise_status(Status.failed, is_unfinished),
    )


def _get_masks(problem: Problem) -> Float[np.ndarray, "... smooths k"]:
    """Return each smooth's penalised coefficients that are not aliased."""
    assert problem.smooths is not None
    return 1.0 * problem.smooths * ~problem.fixed[..., None, :]


def _fix_penalty(problem: Problem, log_lambdas: PerSmooth, slopes: Params) -> Problem:
    precisions = np.vecmat(np.exp(log_lambdas), _get_masks(problem))
    matrix = problem.basis.mT @ (precisions[:, :, None] * problem.basis)
    return problem._replace(smooths=None, penalty=Penalty(matrix, slopes))


def _compute_start_log_lambdas(problem: Problem) -> PerSmooth:
    """Return penalties that are as large as the information on a typical coefficient."""
    information = problem.likelihood.evaluate(compute_start_values(problem.likelihood)).information
    variances = 1 / np.abs(np.diagonal(information, axis1=1, axis2=2))
    variances = np.matvec(problem.basis[..., : variances.shape[1]] ** 2, np.nan_to_num(variances))
    masks = _get_masks(problem)
    log_lambdas = -np.matvec(masks, np.log(variances + 1e-300)) / masks.sum(axis=-1)
    return np.nan_to_num(log_lambdas, posinf=0, neginf=0)


class _Criterion:
    """The derivatives of V in log lambda, at the maxima `solution` under one penalty."""

    def __init__(
        self, problem: Problem, solution: Solution, log_lambdas: PerSmooth, slopes: Params
    ) -> None:
        assert problem.smooths is not None
        self.problem, self.params, self.masks = problem, solution.params, _get_masks(problem)
        self.objective = (
            _fix_penalty(problem, log_lambdas, slopes).at_limit(solution.direction).objective
        )
        has_smooth = [bool(problem.smooths[:, columns].any()) for columns in problem.data.slices]
        is_integrated = problem.expand_flags([True, *has_smooth[1:]])
        self.tilted = np.flatnonzero(
            problem.expand_flags([True] * len(has_smooth)) & ~is_integrated
        )
        #: The inverse of H, with zeros for the other coordinates.
        self.inverse = _condition_on(np.nan_to_num(solution.covariance), ~is_integrated)
        self.precisions = np.exp(log_lambdas)[:, :, None] * self.masks
        self.coefficients = np.matvec(problem.basis, self.params)
        self.covariance = problem.basis @ self.inverse @ problem.basis.mT
        variances = np.diagonal(self.covariance, axis1=1, axis2=2)
        #: For each of the user's coefficients, 1 minus its effective degrees of freedom.
        self.shrinkage = self.precisions.sum(axis=1) * variances
        self.penalised_df = np.matvec(self.masks, 1 - self.shrinkage)
        self.forces = self.precisions * self.coefficients[:, None]
        self.coefficient_jacobian = -self.forces @ problem.basis @ self.inverse

    @property
    def gradient_at_fixed_weights(self) -> PerSmooth:
        return (self.penalised_df - self._roughness) / 2

    def differentiate(self) -> tuple[PerSmooth, Params]:
        """Return the gradient, and the slope of -log det(H) / 2 in the coordinates."""
        information = self.objective.evaluate(self.params).information

        def differentiate_determinant(direction: Params) -> np.ndarray:
            size = np.vecdot(direction, np.matvec(information, direction))
            size = np.sqrt(np.abs(size) / self.problem.data.row_count)[:, None]
            step = _DIFFERENCE_STEP / np.where(size > 0, size, 1)
            change = (
                self.objective.evaluate(self.params + step * direction).information - information
            )
            return np.nan_to_num(np.einsum("bij,bij->b", self.inverse, change) / (-2 * step[:, 0]))

        gradient = self.gradient_at_fixed_weights
        for j in range(gradient.shape[1]):
            gradient[:, j] += differentiate_determinant(self.coefficient_jacobian[:, j])
        slopes = np.zeros_like(self.params)
        for index in self.tilted:
            direction = np.eye(slopes.shape[1])[index] - np.matvec(
                self.inverse, information[:, index]
            )
            slopes[:, index] = differentiate_determinant(direction)
        return gradient, slopes

    def compute_newton_step(self, gradient: PerSmooth) -> PerSmooth:
        """The Hessian ignores how the rows' weights change, and is made negative definite."""
        diagonal = np.matvec(self.masks, self.shrinkage) + self._roughness
        hessian = self.forces @ self.covariance @ self.forces.mT / self._scale[..., None]
        hessian += self.precisions @ self.covariance**2 @ self.precisions.mT / 2
        hessian -= diagonal[:, None] * np.eye(diagonal.shape[1]) / 2
        values, axes = np.linalg.eigh(np.nan_to_num(hessian))
        return np.matvec(axes, np.vecmat(gradient, axes) / np.maximum(abs(values), _TOLERANCE / 10))

    @cached_property
    def _roughness(self) -> PerSmooth:
        return np.matvec(self.forces, self.coefficients) / self._scale

    @cached_property
    def _scale(self) -> Float[np.ndarray, "#batch 1"]:
        """Pearson's dispersion in a quasi family, whose log-likelihood is that much too large."""
        likelihood, data = self.problem.likelihood, self.problem.data
        if not likelihood.model.family.quasi:
            return np.ones((1, 1))
        if self.problem.factor:
            likelihood = self.problem.fix_at_modes(self.params).likelihood
        mu = compute_mean_parameter(likelihood, self.params)
        squares, variances, _ = compute_variance_terms(likelihood, mu)
        df = data.weights.sum(axis=-1) - self.problem.has_level.sum(axis=-1)
        df = df - (~self.problem.fixed - self.shrinkage).sum(axis=1)
        return (np.nansum(data.weights * squares / variances, axis=1) / df)[:, None]


def _condition_on(covariance: Matrices, is_given: np.ndarray) -> Matrices:
    """Return the covariance when the coordinates in `is_given` are known."""
    for j in np.flatnonzero(is_given):
        column, pivot = covariance[:, :, j, None], covariance[:, j, j, None, None]
        covariance = covariance - column * column.mT / np.where(pivot > 0, pivot, np.inf)
    return covariance * np.outer(~is_given, ~is_given)
