"""What a statistic can read of a batch of responses and their fits."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from ..engine import (
    Fitted,
    FittedRows,
    Refits,
    Regression,
    Statistic,
    estimates,
    fix_at_modes,
    measure_resident,
)
from ..model import Model, build_partial_derivative, select_batch
from ..runtime import is_on_cpu, rowwise, run_compiled
from ..solver import Resident


class Sample:
    """The observed responses of a parent batch, or a chunk of their replicates.

    Each quantity is computed once, whichever statistics read it. Arrays are (batch, rows).

    Args:
        refits: The responses and their maxima.
        regression: The parent batch's model and matrices, with a row for each observation.
        parent_indices: The index in the parent batch of each response's parent fit.
    """

    def __init__(self, refits: Refits, regression: Regression, parent_indices: np.ndarray) -> None:
        self.refits, self.regression, self.parent_indices = refits, regression, parent_indices

    def select_parents(self, values: np.ndarray) -> np.ndarray:
        """Index (fits, ...) `values` by `parent_indices`, unless all fits share one entry."""
        return values if len(values) == 1 else values[self.parent_indices]

    @cached_property
    def rows(self) -> FittedRows:
        """Any random effects are at their modes."""
        problem, solution = self.refits
        data = fix_at_modes(select_batch(problem, slice(None)), solution)
        predictors = list(data.predictors(solution.params))
        return FittedRows(problem.model, np.asarray(data.response), predictors, data.trials)

    @cached_property
    def fitted(self) -> Fitted:
        """The fits in the user's coefficients."""
        problem, solution = self.refits
        return Fitted(
            select_batch(self.regression, self.parent_indices),
            np.asarray(problem.data.response),
            estimates(self.regression.model, problem, solution),
        )

    @cached_property
    def fixed_predictor(self) -> np.ndarray:
        """The mean's linear predictor without random effects, whose modes follow the residuals."""
        problem, solution = self.refits
        if not problem.is_mixed:
            return self.rows.predictors[0]
        return problem.at_limit(solution.direction).data.predictors(solution.params)[0]

    @cached_property
    def scores(self) -> list[np.ndarray]:
        """The derivative of each row's log-probability in each part's predictor."""
        return self._apply(_compute_scores)

    @property
    def mean_scores(self) -> np.ndarray:
        return self.scores[0]

    @property
    def dispersion_scores(self) -> np.ndarray:
        """In a family without a dispersion, the squared Pearson residuals stand in for them."""
        if "dispersion" in (parts := self.regression.model.family.parts):
            return self.scores[parts.index("dispersion")]
        return self.pearson_residuals**2

    @cached_property
    def pearson_residuals(self) -> np.ndarray:
        return self._apply(_compute_pearson_residual)

    @cached_property
    def largest_responses(self) -> np.ndarray:
        responses = self.refits.problem.data.response
        if isinstance(responses, Resident) and not is_on_cpu():
            return self.select_order_statistics(np.arange(responses.shape[1]), np.array([-1]))[:, 0]
        return np.asarray(responses).max(axis=1)

    def select_order_statistics(self, row_indices: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Return the (batch, ranks) sorted responses among `row_indices`."""
        responses = self.refits.problem.data.response
        if isinstance(responses, Resident) and not is_on_cpu():
            values = run_compiled(_select_order_statistics, responses.padded, row_indices, ranks)
            return np.asarray(values)[: len(responses)]
        selected = np.asarray(responses).take(row_indices, axis=1)
        selected.sort(axis=1)
        return selected[:, ranks]

    def measure(self, statistic: Statistic) -> np.ndarray:
        problem, solution = self.refits
        if isinstance(problem.data.response, Resident) and not problem.factor:
            return measure_resident(statistic, problem, solution)
        return self.rows.measure(statistic)

    def measure_variants(self, variants: Sequence[Statistic], choices: np.ndarray) -> np.ndarray:
        """Evaluate for each response the one of `variants` that its entry of `choices` indexes."""
        if len(used := np.unique(choices)) == 1:
            return self.measure(variants[used[0]])
        values = np.empty(len(choices))
        for choice in used:
            indices = np.flatnonzero(choices == choice)
            values[indices] = self.rows.take(indices).measure(variants[choice].take(indices))
        return values

    def _apply(self, kernel: Callable[..., Any]) -> Any:
        return rowwise(kernel, *self.rows)


def _select_order_statistics(responses: Array, row_indices: Array, ranks: Array) -> Array:
    return jnp.sort(responses[:, row_indices], axis=1)[:, ranks]


def _replace_undefined(values: Array) -> Array:
    """A row whose predictor is infinite is fitted exactly."""
    return jnp.where(jnp.isfinite(values), values, 0)


def _compute_pearson_residual(
    model: Model, y: Array, predictors: list[Array], trials: Array
) -> Array:
    distribution = model.distribution(predictors, trials)
    return _replace_undefined((y - distribution.mean()) / jnp.sqrt(distribution.var() + 1e-300))


def _compute_scores(model: Model, y: Array, predictors: list[Array], trials: Array) -> list[Array]:
    def compute_log_prob(*predictors: Array) -> Array:
        return model.family.log_prob(y, model.distribution(predictors, trials).row)

    return [
        _replace_undefined(build_partial_derivative(compute_log_prob, part)(*predictors))
        for part in range(len(predictors))
    ]
