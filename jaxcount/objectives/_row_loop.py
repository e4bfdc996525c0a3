"""The likelihood of one response as a loop over its rows, for a traced solver on a CPU.

`vmap` puts the responses along the vector axis. Each sum is then an accumulator in the L1 cache,
and no temporary has an axis for the rows.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.xla_metadata import xla_metadata_call

from ..model import Array, Dense, Model, Params, RowDerivatives, index_lower_triangle
from ..runtime import call_with_shared_subexpressions
from ._likelihood import Evaluation, Likelihood, Objective


class _Rows(NamedTuple):
    """Each array is (rows,) or (1,), with a last axis for the batch unless the batch shares it."""

    model: Model
    response: Array
    trials: Any
    weights: Array
    offsets: tuple[Array, ...]
    columns: list[list[Array]]  # of each part's design


class _Sums(NamedTuple):
    """Scalar accumulators, since `vmap` would give a vector's entries the vector axis instead."""

    value: Array
    score: list[Array]
    hessian: list[Array]  # its lower triangle, row by row


class RowLoop(NamedTuple):
    """An objective equal to a `Likelihood`, but NaN if a row of weight 0 is impossible."""

    rows: _Rows
    row_count: jax.Array

    @classmethod
    def build(cls, likelihood: Likelihood) -> RowLoop:
        model, data = likelihood
        columns: list[Any] = [
            list(jnp.unstack(design.columns, axis=-2))
            if isinstance(design, Dense)
            else list(design.columns)
            for design in data.designs
        ]
        rows = _Rows(model, data.response, data.trials, data.weights, data.offsets, columns)
        # Padding has weight 0. But a real row of weight 0 must stay within the link's domain too.
        is_needed = jnp.atleast_2d(data.weights > 0).any(axis=0) | bool(model.get_boundary_signs())
        row_count = jnp.where(is_needed, np.arange(1, data.row_count + 1), 0).max()
        return cls(jax.tree.map(jnp.transpose, rows), row_count)

    def evaluate(self, params: Params) -> Evaluation:
        batch_axes = jax.tree.map(lambda leaf: 1 if leaf.ndim == 2 else None, self.rows)
        # XLA otherwise dispatches each operation of a large loop body by itself, for every row.
        as_one_kernel = xla_metadata_call(xla_cpu_small_call=True, inlineable=False)
        evaluate = jax.vmap(_evaluate_response, (None, batch_axes, 0))
        return as_one_kernel(evaluate)(self.row_count, self.rows, params)


def build_row_loops(objective: Objective) -> Objective:
    """Return `objective` with a `RowLoop` in place of each `Likelihood` that it holds."""
    return jax.tree.map(RowLoop.build, objective, is_leaf=lambda node: type(node) is Likelihood)


def _evaluate_response(row_count: jax.Array, rows: _Rows, params: Array) -> Evaluation:
    parts = [part for part, columns in enumerate(rows.columns) for _ in columns]
    left, right, pair_indices = index_lower_triangle(len(parts))
    coordinates, pairs = jnp.unstack(params), [*zip(left, right)]

    def add_row(index: jax.Array, totals: _Sums) -> _Sums:
        row = jax.tree.map(partial(_select_row, index), rows)
        x = [*columns for columns in row.columns]
        predictors = list(row.offsets)
        for part, coordinate, value in zip(parts, coordinates, x):
            predictors[part] += coordinate * value
        is_constant = [
            all(len(array) == 1 for array in (offset, *columns))
            for offset, columns in zip(rows.offsets, rows.columns)
        ]
        value, first, second = _differentiate_row(row, predictors, is_constant)
        terms = _Sums(
            value * row.weights,
            [first[part] * (row.weights * x[j]) for j, part in enumerate(parts)],
            [second[parts[i]][parts[j]] * (row.weights * x[i] * x[j]) for i, j in pairs],
        )
        return jax.tree.map(jnp.add, totals, terms)

    # A float32 running sum of the score is too inexact for one float64 step to finish from.
    zero = np.zeros((), params.dtype)
    zeros = _Sums(zero, [np.zeros((), float)] * len(parts), [zero] * len(pairs))
    value, score, hessian = lax.fori_loop(0, row_count, add_row, zeros)
    arrays: Any = value, jnp.array(score), -jnp.array(hessian)[pair_indices]
    return Evaluation(*arrays)


def _select_row(index: jax.Array, array: jax.Array) -> jax.Array:
    if len(array) == 1:
        return array[0]
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


def _differentiate_row(row: _Rows, predictors: list[Array], is_constant: list[bool]) -> Any:
    """Return one row's `RowDerivatives`. As in `Likelihood`, the value is 0 in float32."""

    def differentiate(response: jax.Array, varying: dict[int, Array]) -> RowDerivatives:
        arguments = [varying.get(part, predictor) for part, predictor in enumerate(predictors)]
        derivatives = row.model.derivatives(response, arguments, row.trials)
        value: Any = derivatives.value if response.dtype == np.float64 else np.float32(0)
        for part, sign in row.model.get_boundary_signs().items():
            if row.columns[part]:
                value = jnp.where(sign * arguments[part] > 0, value, np.nan)
        return derivatives._replace(value=value)

    varying = {part: value for part, value in enumerate(predictors) if not is_constant[part]}
    return call_with_shared_subexpressions(
        differentiate, row.response, lax.optimization_barrier(varying)
    )
