"""Firth's penalised likelihood, on the host."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..model import (
    ZERO_EIGENVALUE_ATOL,
    Model,
    Params,
    PerRow,
    RowDerivatives,
    build_partial_derivative,
    differentiate,
)
from ..runtime import rowwise
from ._likelihood import Evaluation, Likelihood, sum_over_rows


class Firth(NamedTuple):
    """l + log det(X' W X) / 2, where X' W X is the expected information on the mean.

    With A = root root' as its inverse, d log det = tr(A X' dW X), and dA = -A (X' dW X) A.
    """

    likelihood: Likelihood
    #: That of the user's coefficients of the mean, in the coordinates.
    log_jacobian: PerRow

    @np.errstate(all="ignore")
    def evaluate(self, params: Params) -> Evaluation:
        model, data = self.likelihood
        mean, arrays = data.designs[0], (data.predictors(params), data.trials, data.weights)
        weights = rowwise(_differentiate_weights, model, data.response, *arrays)
        is_informed = np.atleast_2d(data.weights * (data.trials > 0) > 0)
        is_kept = (
            np.linalg.eigvalsh(mean.gram(is_informed / data.row_count, mean)) > ZERO_EIGENVALUE_ATOL
        )
        gram = mean.gram(weights.value, mean)
        is_finite = np.isfinite(gram).all(axis=(1, 2), keepdims=True)
        values, axes = np.linalg.eigh(np.where(is_finite, gram, -np.eye(mean.column_count)))
        root = axes * np.where(is_kept, values**-0.5, 0)[:, None]

        leverage = sum(mean.apply(root[:, :, j]) ** 2 for j in range(mean.column_count))
        scaled = jax.tree.map(lambda x: x * leverage / 2, weights._replace(value=None))
        _, score, information = sum_over_rows(data.designs, scaled)
        changes = [
            root.mT @ mean.gram(slope * column, mean) @ root
            for slope, design in zip(weights.first, data.designs)
            for column in np.moveaxis(design.columns, -2, 0)
        ]
        flat = np.stack(changes, axis=1).reshape(*params.shape, -1)
        value = np.log(np.where(is_kept, values, 1)).sum(axis=1) / 2 - self.log_jacobian[..., 0]
        penalty = Evaluation(value, score, information + flat @ flat.mT / 2)
        return self.likelihood.evaluate(params).plus(penalty)


def _differentiate_weights(
    model: Model, y: jax.Array, predictors: list, trials: jax.Array, weights: jax.Array
) -> RowDerivatives:
    """A GLM's W is (d mean / d eta)^2 / variance, and 0 where both have underflowed."""

    def compute_moments(*predictors: jax.Array) -> tuple[jax.Array, jax.Array]:
        return model.family.moments(model.row(predictors, trials))

    def compute_weight(*predictors: jax.Array) -> jax.Array:
        slope = build_partial_derivative(lambda *x: compute_moments(*x)[0], 0)(*predictors)
        return weights * slope**2 / compute_moments(*predictors)[1]

    derivatives = differentiate(compute_weight, predictors)
    return jax.tree.map(lambda x: jnp.where(jnp.isfinite(x), x, 0), derivatives)
