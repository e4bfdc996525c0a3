"""What Newton's method maximises. The likelihood is the first such objective; others wrap it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np

from ..model import (
    ONES,
    BatchScalars,
    Design,
    DispersionLevel,
    EvaluatedLevel,
    Matrices,
    Model,
    ModelData,
    Params,
    PerRow,
    RowDerivatives,
    map_batch_blocks,
)
from ..numerics import namespace
from ..runtime import BLOCK, rowwise, share_if_large

_BLOCK_ROW_COUNT = 1 << 14


class Evaluation(NamedTuple):
    """An objective's value, its gradient, and minus its Hessian."""

    value: BatchScalars
    score: Params
    information: Matrices

    def plus(self, other: Evaluation) -> Evaluation:
        return Evaluation(*(a + b for a, b in zip(self, other)))


@runtime_checkable
class Objective(Protocol):
    """A pytree with a function to maximise for each batch element. It is NaN where undefined."""

    def evaluate(self, params: Params) -> Evaluation: ...


class Likelihood(NamedTuple):
    """The sum over rows of weight times log-probability.

    Autodiff differentiates one row in its few predictors, and the designs apply the chain rule.
    """

    model: Model
    data: ModelData

    def evaluate(self, params: Params) -> Evaluation:
        """In float32 the value is 0, since it is expensive and too inexact to compare steps by."""
        row_count = self.data.row_count
        if namespace(params) is np and row_count > BLOCK:
            starts = range(0, row_count, _BLOCK_ROW_COUNT)
            blocks = (self.data.select_rows(slice(i, i + _BLOCK_ROW_COUNT)) for i in starts)
            evaluations = [Likelihood(self.model, block).evaluate(params) for block in blocks]
            return Evaluation(*map(sum, zip(*evaluations)))
        inputs = self.prepare_batch(len(params)), params
        return map_batch_blocks(
            Likelihood._evaluate_block, *inputs, batch_size=len(params), element_count=row_count
        )

    def at_limit(self, direction: Params) -> Likelihood:
        return Likelihood(self.model, self.data.at_limit(direction))

    def compute_row_derivatives(
        self, predictors: list[PerRow], weights: PerRow | float = 1.0
    ) -> RowDerivatives:
        """Return each row's derivatives, times `weights`."""
        model, predictors = self.prepare_rows(predictors)
        trials = self.data.trials if model.family.has_trials else None
        arrays = self.data.response, predictors, trials, weights
        return rowwise(differentiate_rows, model, *arrays, dtype=predictors[0].dtype)

    def prepare_batch(self, batch_size: int) -> Likelihood:
        """Return this likelihood with whatever its designs precompute for such a batch."""
        designs = tuple([design.prepare_batch(batch_size) for design in self.data.designs])
        return Likelihood(self.model, self.data._replace(designs=designs))

    def prepare_rows(self, predictors: list[PerRow]) -> tuple[Model, list[PerRow]]:
        """Return the model and predictors that give the same derivatives for least work per row."""
        links, predictors = list(self.model.links), list(predictors)
        for part, link in enumerate(links):
            if isinstance(link, DispersionLevel) and namespace(predictors[part]) is np:
                links[part] = EvaluatedLevel(link.scale)
                predictors[part] = link.parameter(predictors[part])
        return Model(self.model.family, tuple(links)), predictors

    def _evaluate_block(self, params: Params) -> Evaluation:
        xp, data = namespace(params), self.data
        predictors = data.predictors(params)
        evaluation = sum_over_rows(
            data.designs, self.compute_row_derivatives(predictors, data.weights)
        )
        value = evaluation.value
        for part, sign in self.model.get_boundary_signs().items():
            if data.designs[part].column_count:
                value = xp.where((sign * predictors[part] > 0).all(axis=1), value, np.nan)
        return evaluation._replace(value=value)


def differentiate_rows(
    model: Model, y: jax.Array, predictors: list, trials: jax.Array | None, weights: jax.Array
) -> RowDerivatives:
    arguments, is_float32 = (model, y, predictors, trials), y.dtype == jnp.float32
    if model.family.is_expensive:
        derivatives = share_if_large(Model.derivatives, *arguments, has_loops=True)
    else:
        derivatives = Model.derivatives(*arguments)
    shape = jnp.broadcast_shapes(y.shape, weights.shape, *(x.shape for x in predictors))

    def apply_weights(values: jax.Array) -> jax.Array:
        # A row of weight 0 may be impossible. That ends the fast path, and float64 takes over.
        if not is_float32:
            values = jnp.where((weights > 0) | jnp.isfinite(values), values, 0)
        return jnp.broadcast_to(weights * values, shape)

    derivatives = derivatives._replace(value=None) if is_float32 else derivatives
    return jax.tree.map(apply_weights, derivatives)


def sum_over_rows(designs: Sequence[Design], derivatives: RowDerivatives) -> Evaluation:
    """Apply the chain rule through the designs. Without the rows' values, the value is 0."""
    xp, (values, first, second) = namespace(*derivatives.first), derivatives
    score = xp.concatenate([design.transpose(x) for design, x in zip(designs, first)], axis=1)
    value = xp.zeros(len(score), score.dtype) if values is None else ONES.transpose(values)[:, 0]
    return Evaluation(value, score, -assemble_hessian(designs, second))


def assemble_hessian(designs: Sequence[Design], second: list[list[PerRow]]) -> Matrices:
    """From the rows' second derivatives in the predictors of parts i and j <= i."""
    lower = [
        [design.gram(weights, other) for other, weights in zip(designs, row)]
        for design, row in zip(designs, second)
    ]
    xp = namespace(*lower[-1])
    blocks = [row + [below[i].mT for below in lower[i + 1 :]] for i, row in enumerate(lower)]
    return xp.concatenate([xp.concatenate(row, axis=2) for row in blocks], axis=1)
