"""Paths of constrained maxima, along each of which one parameter leaves its estimate."""

from abc import ABC, abstractmethod

import numpy as np
import scipy

from ..engine import coefficients
from ..model import BatchMask, Matrices, Model, Params, select_batch
from ..solver import Problem, Solution, solve_constrained

# On a log or logit scale, a profile that has not fallen at this distance never will.
_MAX_DISTANCE = 60.0
# Farther out, a vanishing residual variance leaves the modes of random effects no digits.
_MAX_MIXED_DISTANCE = 16.0
# On that scale, a larger variance says nothing of where the profile falls.
_MAX_USABLE_VARIANCE, _DEFAULT_STEP = 25.0, 0.5


class Paths(ABC):
    """Path i moves parameter `indices[i]` of fit `parent_indices[i]` toward `signs[i]`."""

    #: For each path: about one standard error, and the greatest distance to try.
    scales: np.ndarray
    max_distances: np.ndarray
    #: Whether that distance is the boundary of the parameter's range.
    is_bounded: np.ndarray
    #: (paths, k): the coordinates at the distance 0, and their derivatives in the distance.
    origins: np.ndarray
    tangents: np.ndarray

    def __init__(self, problem: Problem, maximum: Solution, mask: np.ndarray) -> None:
        """`mask` is (2, fits, k): whether to follow each parameter down, and whether up."""
        sides, self.parent_indices, self.indices = np.nonzero(mask)
        self.problem, self.maximum, self.signs = (
            problem,
            maximum.select(self.parent_indices),
            2 * sides - 1,
        )

    @abstractmethod
    def constrain(
        self, paths: np.ndarray, distances: np.ndarray, guesses: Params
    ) -> tuple[Params, Matrices]:
        """Return a start at each of the `distances`, and the projector that fixes its parameter."""

    @abstractmethod
    def convert_distances(self, paths: np.ndarray, distances: np.ndarray) -> np.ndarray:
        """Return the user's parameter at each of the `distances`, which may be infinite."""

    def solve(
        self,
        paths: np.ndarray,
        distances: np.ndarray,
        guesses: Params,
        multistart: BatchMask | bool,
    ) -> Solution:
        starts, constraints = self.constrain(paths, distances, guesses)
        problem = self.select_problem(paths)
        return solve_constrained(problem, starts, constraints, multistart=multistart)

    def select_problem(self, paths: np.ndarray) -> Problem:
        """Return the problem of each path. Those of a single fit share its rows."""
        if (data := self.problem.data).batch_size > 1:
            return select_batch(self.problem, self.parent_indices[paths])
        shape = len(paths), data.row_count
        return select_batch(self.problem, 0).with_response(np.broadcast_to(data.response, shape))


class CoefficientPaths(Paths):
    """A coefficient is linear in the coordinates, so its path has a constant constraint."""

    def __init__(self, model: Model, problem: Problem, maximum: Solution, mask: np.ndarray) -> None:
        super().__init__(problem, maximum, mask)
        bases = np.broadcast_to(problem.basis, maximum.covariance.shape)
        # A level's coefficient falls as its coordinate rises if its link is the inverse.
        is_inverse = [link.name == "inverse" for link in model.links]
        is_reversed = problem.bounded & problem.expand_flags(is_inverse)
        directions = np.where(is_reversed[self.indices], -self.signs, self.signs)
        axes = directions[:, None] * bases[self.parent_indices, self.indices]
        self.model, self.axes = model, axes / np.linalg.norm(axes, axis=1, keepdims=True)
        self.origins, covariance = self.maximum.params, self.maximum.covariance
        covariances = np.matvec(covariance, self.axes)
        variances, is_unitless = np.vecdot(covariances, self.axes), problem.unitless[self.indices]
        is_usable = variances > 1e-14 * np.linalg.trace(covariance)
        is_usable &= ~is_unitless | (variances <= _MAX_USABLE_VARIANCE)
        magnitudes = 0.05 * np.abs(self.origins).max(axis=1, initial=0) + 1e-8
        default_scales = np.where(is_unitless, _DEFAULT_STEP, magnitudes)
        self.scales = np.where(is_usable, np.sqrt(variances), default_scales)
        self.tangents = np.where(is_usable[:, None], covariances / variances[:, None], self.axes)
        positions = np.abs(np.vecdot(self.axes, self.origins))
        self.is_bounded = problem.bounded[self.indices] & (directions < 0)
        max_distances = 2 * positions + (_MAX_MIXED_DISTANCE if problem.is_mixed else _MAX_DISTANCE)
        max_distances = np.where(is_unitless, max_distances, 1e9 * (positions + self.scales))
        self.max_distances = np.where(self.is_bounded, positions, max_distances)

    def constrain(
        self, paths: np.ndarray, distances: np.ndarray, guesses: Params
    ) -> tuple[Params, Matrices]:
        axes, starts = self.axes[paths], np.where(self.problem.bounded, guesses.clip(0), guesses)
        if self.problem.model.get_boundary_signs():
            for start, axis, parent_index in zip(starts, axes, self.parent_indices[paths].tolist()):
                _move_into_domain(select_batch(self.problem, parent_index), start, axis)
        return starts, axes[:, :, None] * axes[:, None]

    def convert_distances(self, paths: np.ndarray, distances: np.ndarray) -> np.ndarray:
        is_infinite, indices, bounded = (
            np.isinf(distances),
            self.indices[paths],
            self.problem.bounded,
        )
        params = (
            self.origins[paths] + np.where(is_infinite, 1e3, distances)[:, None] * self.axes[paths]
        )
        params = np.where(bounded, params.clip(0), params)
        values = coefficients(self.model, self.select_problem(paths), params)[0]
        values = values[np.arange(len(paths)), indices]
        return np.where(is_infinite & ~bounded[indices], self.signs[paths] * np.inf, values)


def _move_into_domain(problem: Problem, start: np.ndarray, axis: np.ndarray) -> None:
    """Modify `start`, orthogonally to `axis`, so that every row is valid if that is possible."""
    data = problem.data
    for part, sign in problem.model.get_boundary_signs().items():
        if not data.designs[part].column_count:
            continue
        columns = data.slices[part]
        design, offset = np.broadcast_arrays(
            sign * data.designs[part].columns, sign * data.offsets[part]
        )
        margins = start[columns] @ design + offset[0]
        scale = np.abs(margins).mean() + 1e-300
        if margins.min() > 1e-3 * scale:
            continue
        result = scipy.optimize.linprog(  # which maximises the smallest margin
            np.append(np.zeros(len(design)), -1),
            A_ub=np.column_stack([-design.T, np.ones(len(margins))]),
            b_ub=margins / scale,
            A_eq=np.append(axis[columns], 0)[None],
            b_eq=[0],
            bounds=[(None, None)] * len(design) + [(None, 0.1)],
        )
        if result.success:
            start[columns] += scale * result.x[:-1]
