"""Solutions in the user's own coefficients."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from ..model import FAR, ZERO_MOVE_RTOL, Level, Model, select_batch, split_by_term
from ..runtime import get_plan
from ..solver import Problem, Solution, Status
from ._components import COMPLEX_STEP, INFINITE_COMPONENT, from_factor
from ._regression import Regression

_BOUNDARY_RTOL = 1e-14
# Rounding leaves a fixed function this fraction of a free one's variance.
_FIXED_VARIANCE_RTOL = 1e-14
# Up to this many parameters, a covariance is about as large as the rest of a fit's results.
_MAX_NARROW_WIDTH = 8


class Covariance(NamedTuple):
    """The covariance in working coordinates, with the Jacobian diag(slopes) basis to the user's.

    In the user's coordinates a variance can be the difference of terms 1e18 times its size.
    """

    working: np.ndarray  # (B, k, k), zero along whatever was not estimated
    floor: np.ndarray  # (B, k, k): a smaller variance cannot be believed. (B, 0, 0) if any can
    slopes: np.ndarray  # (B, k)
    basis: np.ndarray  # (B, k, k), or (k, k) if shared

    @classmethod
    def join(cls, chunks: Sequence[Covariance], basis: np.ndarray) -> Self:
        working, floor, slopes = map(np.concatenate, zip(*(item[:3] for item in chunks)))
        return cls(working, floor, slopes, basis)

    def select(self, indices: int | slice | np.ndarray, basis: np.ndarray) -> Self:
        return type(self)(self.working[indices], self.floor[indices], self.slopes[indices], basis)

    def to_working(self, gradients: np.ndarray) -> np.ndarray:
        """Return (..., m, k) derivatives in the user's coefficients as those in the coordinates."""
        columns = slice(gradients.shape[-1])  # those of random effects may be left off the end
        return (gradients * self.slopes[..., None, columns]) @ self.basis[..., columns, :]

    def variances(self, gradients: np.ndarray) -> np.ndarray:
        """Return each function's variance by the delta method, or NaN if it cannot be estimated."""
        return self._compute_variances(self.to_working(gradients))

    def of_coefficients(self) -> np.ndarray:
        """Return the variance of each of the user's coefficients."""
        return self.slopes**2 * self._compute_variances(self.basis)

    def matrix(self) -> np.ndarray:
        """Return it in the user's coefficients, for display. Nothing is computed from it."""
        return self.of_functions(np.eye(self.slopes.shape[-1]))

    def of_functions(self, gradients: np.ndarray) -> np.ndarray:
        """Return the (..., m, m) covariance of some functions, for display."""
        jacobian = self.to_working(gradients)
        return jacobian @ self.working @ jacobian.mT

    def _compute_variances(self, functions: np.ndarray) -> np.ndarray:
        variance = _compute_quadratic_forms(functions, self.working)
        block = np.diagonal(self.working, axis1=-2, axis2=-1)
        squares = _FIXED_VARIANCE_RTOL * functions**2
        floor = block @ squares.T if functions.ndim == 2 else np.matvec(squares, block)
        if self.floor.size:
            floor += _compute_quadratic_forms(functions, self.floor)
        return np.where(variance >= floor, variance, np.nan)


def _compute_quadratic_forms(functions: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Return f' M f, as one matrix product where many small matrices share their functions."""
    if functions.ndim == 2 and matrices.ndim == 3 and 0 < matrices.shape[-1] <= _MAX_NARROW_WIDTH:
        pairs = np.einsum("fi,fj->fij", functions, functions)
        return np.tensordot(matrices, pairs, ((1, 2), (1, 2)))
    return np.vecdot(functions @ matrices, functions)


class Estimates(NamedTuple):
    """The leading axis runs over fits."""

    params: np.ndarray  # as reported: infinite at a limit, NaN if aliased or undetermined
    se: np.ndarray
    loglik: np.ndarray
    status: np.ndarray
    # Predictions are those of finite + t * direction as t grows.
    finite: np.ndarray
    direction: np.ndarray
    aliased: np.ndarray
    shrinkage: np.ndarray  # as in `Solution`
    # For each level of any large factor: its effect, and whether it has no rows or is redundant.
    levels: np.ndarray
    absent: np.ndarray
    #: Pearson's statistic in a family whose errors rest on it, and otherwise NaN.
    pearson: np.ndarray
    basis: np.ndarray  # that of `Covariance`. In it each part's direction has length 1
    covariance: Covariance | None  # `None` in a batch too large to keep it

    @classmethod
    def join(cls, chunks: Iterable[Estimates]) -> Self:
        *arrays, bases, covariances = zip(*chunks)
        basis = bases[0]
        if not all(item.ndim == 2 and np.array_equal(item, basis) for item in bases):
            shapes = [(*params.shape, params.shape[1]) for params in arrays[0]]
            basis = np.concatenate([*map(np.broadcast_to, bases, shapes)])
        covariance = None if covariances[0] is None else Covariance.join(covariances, basis)
        return cls(
            **dict(zip(cls._fields, map(np.concatenate, arrays))),
            basis=basis,
            covariance=covariance,
        )

    def count_df(self, columns: slice = slice(None)) -> np.ndarray:
        """Return how many of these parameters were estimated, or with a penalty their edf."""
        count = np.count_nonzero(~self.aliased[..., columns], axis=-1)
        shrinkage = self.shrinkage[..., columns]
        return np.asarray(count - shrinkage.sum(axis=-1) if shrinkage.any() else count)

    @property
    def level_rank(self) -> np.ndarray:
        """The number of a large factor's effects that were estimated."""
        return np.asarray(np.count_nonzero(~self.absent, axis=-1))

    def compute_predictors(self, regression: Regression) -> list[np.ndarray]:
        """Return each part's predictor at the supremum, clipped to the domain of its link."""
        predictors = []
        for matrix, offset, part_slice in zip(
            regression.matrices, regression.offsets, regression.slices
        ):
            predictor = _multiply(matrix, self.finite[..., part_slice]) + offset
            if (direction := self.direction[..., part_slice]).any():
                speed, basis = _multiply(matrix, direction), self.basis[..., part_slice, part_slice]
                tolerance = ZERO_MOVE_RTOL * np.linalg.norm(matrix @ basis, axis=-1)
                tolerance = tolerance + 1e-14 * _multiply(abs(matrix), abs(direction))
                predictor = np.where(np.abs(speed) > tolerance, np.sign(speed) * FAR, predictor)
            predictors.append(predictor)
        if regression.factor:
            predictors[0] = regression.factor.add_effects(predictors[0], self.levels)
        for part, sign in regression.model.get_boundary_signs().items():
            predictors[part] = sign * np.maximum(sign * predictors[part], 0)
        return predictors

    def select(self, indices: int | slice | np.ndarray) -> Self:
        basis = self.basis[indices] if self.basis.ndim == 3 else self.basis
        covariance = None if self.covariance is None else self.covariance.select(indices, basis)
        arrays = {name: field[indices] for name, field in zip(self._fields, self[:-2])}
        return self._replace(**arrays, basis=basis, covariance=covariance)

    def to_keep(self, batch_size: int) -> Self:
        """Return these as part of a batch this large, without covariances that would dwarf the
        rest.
        """
        column_count = self.params.shape[-1]
        is_large = (
            column_count > _MAX_NARROW_WIDTH
            and batch_size * column_count**2 > get_plan().max_covariance_elements
        )
        return self._replace(covariance=None) if is_large else self


class Fitted(NamedTuple):
    """A response with its estimates, or with a leading axis a batch of them."""

    regression: Regression
    response: np.ndarray
    estimates: Estimates

    def predictors(self, regression: Regression | None = None) -> list[np.ndarray]:
        """Return each part's predictor, for the fitted rows or those of another regression."""
        return self.estimates.compute_predictors(regression or self.regression)

    def select_fits(self, i: int | slice | np.ndarray) -> Fitted:
        return Fitted(select_batch(self.regression, i), self.response[i], self.estimates.select(i))


def _multiply(matrix: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Return `np.matvec`, as one matrix product if the batch shares `matrix`."""
    return vectors @ matrix.T if matrix.ndim == 2 else np.matvec(matrix, vectors)


@np.errstate(all="ignore")
def coefficients(
    model: Model, problem: Problem, params: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the user's coefficients at coordinates `params`, and the slopes of `Covariance`."""
    values = _multiply(problem.basis, params)
    if model.get_boundary_signs():
        # A coefficient that a boundary fixes at 0 must not be reported as just across it.
        values[np.abs(values) < _BOUNDARY_RTOL * _multiply(abs(problem.basis), abs(params))] = 0
    slopes = np.ones(params.shape)
    for link, level, part_slice in zip(model.links, problem.model.links, problem.data.slices):
        if isinstance(level, Level):
            values[:, part_slice] = link.predictor(level.parameter(params[:, part_slice]))
            stepped = link.predictor(level.parameter(params[:, part_slice] + COMPLEX_STEP * 1j))
            is_finite, slope = np.isfinite(values[:, part_slice]), stepped.imag / COMPLEX_STEP
            slopes[:, part_slice] = np.where(is_finite, slope, 0)
    if problem.is_mixed:
        last = slice(-problem.latent.parameter_count, None)
        values[:, last], jacobian = from_factor(problem.latent, params)
        slopes[:, last] = np.diagonal(jacobian, axis1=1, axis2=2)
    return values, slopes


@np.errstate(all="ignore")
def estimates(
    model: Model, problem: Problem, solution: Solution, floor: np.ndarray | None = None
) -> Estimates:
    """Return the estimates with their covariances. `floor` is that of `Covariance`."""
    values, slopes = coefficients(model, problem, solution.params)
    direction = np.zeros_like(values)
    for part_slice in problem.data.slices if solution.direction.any() else ():
        block = solution.direction[:, part_slice]
        unit = block / np.maximum(np.linalg.norm(block, axis=1, keepdims=True), 1e-300)
        direction[:, part_slice] = _multiply(problem.basis[..., part_slice, part_slice], unit)
    unbounded = solution.unbounded.copy()
    for link, level, part_slice in zip(model.links, problem.model.links, problem.data.slices):
        if isinstance(level, Level):
            # An infinite level is wherever the user's link puts an infinite value.
            limit = link.predictor(level.parameter(np.full((1, 1), np.inf)))
            limit = np.where(limit == 0, 1e-40, limit)
            is_infinite = np.isposinf(unbounded[:, part_slice])
            np.copyto(unbounded[:, part_slice], limit, where=is_infinite)
            # On a ridge it moves only together with another part, so predictions stay finite.
            level_values, is_moving = values[:, part_slice], direction[:, part_slice] != 0
            np.copyto(level_values, limit, where=is_infinite & is_moving)
            signs = np.sign(level_values)
            direction[:, part_slice] = np.where(np.isinf(level_values), signs, 0)
    basis, finite = problem.basis, np.where(np.isfinite(values), values, 0)
    if problem.is_mixed:
        random = problem.latent
        last = slice(-random.parameter_count, None)
        bounded = np.nan_to_num(values, posinf=INFINITE_COMPONENT, neginf=-INFINITE_COMPONENT)
        finite[:, last] = bounded[:, last]
        for item in split_by_term(random.random_terms, unbounded):
            item[(item != 0).any(axis=1)] = np.nan
        if any(len(term.free_entries) > term.column_count for term in random.random_terms):
            basis = np.broadcast_to(basis, solution.covariance.shape).copy()
            basis[:, last, last], slopes[:, last] = from_factor(random, solution.params)[1], 1
    floor = np.zeros((len(values), 0, 0)) if floor is None else floor
    covariance = Covariance(solution.covariance, floor, slopes, basis)
    missing = problem.fixed | (solution.status == Status.failed)[:, None]
    params = np.where(missing, np.nan, np.where(unbounded == 0, values, unbounded))
    variance = covariance.of_coefficients()
    se = np.sqrt(
        np.where(np.isfinite(params) & (unbounded == 0) & (variance > 0), variance, np.nan)
    )
    loglik = np.where(solution.status == Status.failed, np.nan, solution.loglik)
    finite[solution.status == Status.failed] = np.nan
    aliased = np.broadcast_to(problem.fixed, params.shape)
    is_estimated = (
        problem.factor.find_estimated(problem.data.weights) if problem.factor else np.False_
    )
    levels, absent = solution.levels, np.broadcast_to(~is_estimated, solution.levels.shape)
    arrays = params, se, loglik, solution.status, finite, direction, aliased, solution.shrinkage
    return Estimates(*arrays, levels, absent, np.full(len(params), np.nan), basis, covariance)
