"""Evaluating a compiled statistic on each response of a batch, with its fitted distribution."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import numpy as np
from jax import Array

from ..families import RowDistribution
from ..model import Model, Params, select_batch
from ..runtime import map_tiles, round_up_batch_size, run_compiled
from ..solver import Padding, Problem, Resident, Solution

_ELEMENTS_PER_CALL = 1 << 16


class Statistic(eqx.Module):
    """A number or a vector for each of (batch, rows) responses. Padding has weight 0."""

    @abstractmethod
    def __call__(self, y: Array, distribution: RowDistribution, weights: Array) -> Array: ...

    def map_batch_arrays(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Apply `change` to each array that has a batch axis."""
        return self

    def take(self, batch_indices: np.ndarray | slice) -> Self:
        return self.map_batch_arrays(lambda array: array[batch_indices])


class FittedRows(NamedTuple):
    """Unweighted responses with their predictors. A two-dimensional array has a batch axis."""

    model: Model
    response: np.ndarray
    predictors: list[np.ndarray]
    trials: np.ndarray

    def take(self, indices: int | np.ndarray | slice) -> FittedRows:
        return select_batch(self, indices)

    def measure(self, statistic: Statistic) -> np.ndarray:
        """Evaluate `statistic` with one executable for designs of any width."""
        batch_size, row_count = self.response.shape
        padding = Padding(round_up_batch_size(_ELEMENTS_PER_CALL // row_count), row_count)
        weights = padding.pad_rows(np.ones(row_count))
        weights[row_count:] = 0
        values = []
        for start in range(0, batch_size, padding.batch_size):
            block = slice(start, start + padding.batch_size)
            rows = self.take(block)
            model = jax.tree.map(
                lambda leaf: padding.pad_batch(leaf) if leaf.ndim == 2 else leaf, rows.model
            )
            padded = FittedRows(model, *jax.tree.map(padding.pad_rows, rows[1:]))
            inputs = statistic.take(block).map_batch_arrays(padding.pad_batch), padded, weights
            result = run_compiled(
                _measure_rows, *inputs, len(rows.response), tile=padding.tile_size
            )
            values.append(np.asarray(result)[: len(rows.response)])
        return np.concatenate(values)


def _measure_rows(
    statistic: Statistic, rows: FittedRows, weights: Array, count: Any, tile: int
) -> Array:
    def measure_tile(indices: Any) -> Array:
        model, response, predictors, trials = rows.take(indices)
        distribution = model.distribution(predictors, trials)
        return statistic.take(indices)(response, distribution, weights)

    return map_tiles(measure_tile, len(rows.response), tile, count)


def measure_resident(statistic: Statistic, problem: Problem, solution: Solution) -> np.ndarray:
    """Evaluate `statistic` on the device that holds the responses, for a model without effects."""
    responses = problem.data.response
    assert isinstance(responses, Resident)
    padding = Padding(len(responses.padded), responses.shape[1])
    padded = padding.pad_problem(problem)
    maxima = map(padding.pad_batch, (solution.params, solution.direction))
    inputs = statistic.map_batch_arrays(padding.pad_batch), padded, *maxima, len(responses)
    return np.asarray(run_compiled(_measure_problem, *inputs, tile=padding.tile_size))[
        : len(responses)
    ]


def _measure_problem(
    statistic: Statistic, problem: Problem, params: Params, direction: Params, count: Any, tile: int
) -> Array:
    def measure_tile(indices: Any) -> Array:
        model, data = select_batch(problem.likelihood, indices).at_limit(direction[indices])
        predictors = data.predictors(params[indices])
        distribution = model.distribution(predictors, data.trials)
        return statistic.take(indices)(data.response, distribution, data.weights)

    return map_tiles(measure_tile, len(params), tile, count)
