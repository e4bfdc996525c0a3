"""Refitting the replicates of a fit, or of a batch of fits."""

from typing import NamedTuple, Self

import numpy as np

from ..families import Link
from ..model import ModelData, Params, RowDerivatives, select_batch
from ..objectives import Likelihood, eliminate_levels, sum_over_rows
from ..runtime import get_plan
from ..solver import Problem, Solution, Status, compute_start_values, project_predictors, solve
from ._components import to_factor
from ._draws import Responses
from ._estimates import Fitted
from ._posterior import fix_at_modes


class Refits(NamedTuple):
    """A chunk of responses with their maxima."""

    problem: Problem
    solution: Solution

    def take(self, indices: np.ndarray) -> Refits:
        return Refits(select_batch(self.problem, indices), self.solution.select(indices))

    def with_responses(self, responses: Responses) -> Refits:
        """Return other `responses` with these maxima, not refitted."""
        data = self.problem.data._replace(response=responses)
        return Refits(self.problem.with_data(data), self.solution)

    def compute_scoring_step(self, responses: Responses) -> tuple[Params, np.ndarray]:
        """Return the covariance times the score of `responses`, in coordinates and in levels."""
        solution, other = self.solution, self.with_responses(responses).problem
        if other.is_mixed or not (factor := other.factor):
            other, levels = other.at_limit(solution.direction), solution.levels
            step = np.matvec(solution.covariance, other.objective.evaluate(solution.params).score)
            if other.factor:
                levels = other.estimate_levels(solution.params + step) - solution.levels
            return step, np.nan_to_num(levels, posinf=0, neginf=0)

        def differentiate_rows(problem: Problem) -> tuple[ModelData, RowDerivatives]:
            data = fix_at_modes(problem, solution)
            predictors, likelihood = (
                data.predictors(solution.params),
                Likelihood(problem.model, data),
            )
            return data, likelihood.compute_row_derivatives(predictors, data.weights)

        (data, fitted), (_, drawn) = map(differentiate_rows, (self.problem, other))
        _, variances, slopes = eliminate_levels(Likelihood(other.model, data), factor, fitted)
        level_score = factor.transpose(drawn.first[0])
        score = sum_over_rows(data.designs, drawn).score + np.matvec(slopes, level_score)
        step = np.matvec(solution.covariance, score)
        return step, variances * level_score + np.vecmat(step, slopes)


class Refitter(NamedTuple):
    """The model of a fit, or of each of a batch, prepared once for other responses."""

    problem: Problem
    #: The fits' links and predictors, and whether they are usable starts.
    links: tuple[Link, ...]
    predictors: list[np.ndarray]
    is_inside: np.ndarray
    well_specified: bool
    entries: np.ndarray  # the coordinates of any random effects

    @classmethod
    def build(cls, fitted: Fitted, *, well_specified: bool = True) -> Self:
        """The responses are `well_specified` if this model can have drawn them."""
        regression, response, estimates = fitted
        problem = regression.problem(np.atleast_2d(response))
        is_limit = estimates.direction[..., ~problem.bounded].any(axis=-1)
        is_constrained = is_limit | bool(problem.model.get_boundary_signs())
        is_inside = estimates.status <= np.where(is_constrained, Status.converged, Status.boundary)
        finite, links = np.atleast_2d(estimates.finite), regression.model.links
        entries = to_factor(problem.latent, finite) if problem.is_mixed else finite[:, :0]
        return cls(problem, links, fitted.predictors(), is_inside, well_specified, entries)

    def take(self, parent_indices: np.ndarray) -> Refitter:
        """Return the refitter for replicates of these fits. A single fit's share all its arrays."""
        if not self.is_inside.ndim:
            return self
        return self._replace(
            problem=select_batch(self.problem, parent_indices),
            predictors=[predictor[parent_indices] for predictor in self.predictors],
            is_inside=self.is_inside[parent_indices],
            entries=self.entries[parent_indices],
        )

    def refit_original(self) -> Refits:
        """Return the fits themselves, in the form of refits."""
        return Refits(self.problem, solve(self.problem))

    def refit(self, responses: Responses, total_fit_count: int) -> Refits:
        """Refit `responses`, as part of a job of `total_fit_count` refits."""
        problem = self.problem.with_response(responses)
        solution = solve(
            problem,
            self.start(problem),
            total_fit_count=total_fit_count,
            well_specified=self.well_specified,
        )
        return Refits(problem, solution)

    def start(self, problem: Problem) -> Params | None:
        """Return the fits' maxima in the coordinates of `problem`, if they are usable starts."""
        is_short = problem.data.row_count < get_plan().min_warm_start_row_count
        if problem.factor or is_short or not self.is_inside.any():
            return None
        start = project_predictors(problem.likelihood, self.links, self.predictors)
        if (outside := np.flatnonzero(~self.is_inside)).size:
            start[outside] = compute_start_values(select_batch(problem.likelihood, outside))
        entries = np.broadcast_to(self.entries, (len(start), self.entries.shape[1]))
        return np.hstack([start, entries])
