"""Functions of the estimates, and their tables by the delta method."""

from typing import NamedTuple, Self

import numpy as np

from ..fitting import Results
from ..inference import Errors, snap_to_limits
from ..model import LargeFactor


class Functions(NamedTuple):
    """Arrays (..., m, 1 + k) hold m functions of the estimates, each followed by its gradient.

    With a large factor, the gradient goes on through its levels' effects.
    """

    values: np.ndarray
    terms: np.ndarray  # the sizes of what was subtracted to give the values
    one_sided: np.ndarray  # (..., m): whether the function takes a row to or from a limit

    @classmethod
    def join(cls, blocks: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*blocks), (-2, -2, -1)))

    @np.errstate(all="ignore")
    def evaluate(self, results: Results) -> tuple[np.ndarray, Errors]:
        """The estimates and their errors, which are NaN unless the data determine them."""
        gradients, by_level = np.split(self.values[..., 1:], [len(results.labels)], axis=-1)
        gradients = pad_to_all_parameters(results, gradients)
        is_unknown = results.estimability.rests_on_aliased(gradients, self.terms[..., 1:])
        estimate = np.where(is_unknown, np.nan, self.values[..., 0])
        if results.factor:
            se, df = results.level_errors.of_functions(results.uncertainty, gradients, by_level)
        else:
            se, df = results.uncertainty.errors(gradients)
        has_none = self.one_sided | ~np.isfinite(estimate) | (snap_to_limits(se) == 0)
        return estimate, Errors(np.where(has_none, np.nan, se), df)


def pad_to_all_parameters(results: Results, gradients: np.ndarray) -> np.ndarray:
    """With zeros for the parameters that follow the predictors' coefficients."""
    missing_count = len(results.labels) - gradients.shape[-1]
    return np.pad(gradients, [(0, 0)] * (gradients.ndim - 1) + [(0, missing_count)])


def apply_weights(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Multiply, where a weight of 0 gives 0 whatever the value."""
    return np.where(weights != 0, values * weights, 0)


def sum_means(
    matrices: tuple[np.ndarray, ...],
    factor: LargeFactor | None,
    means: np.ndarray,
    slopes: list[np.ndarray],
    weights: np.ndarray,
) -> np.ndarray:
    """Return the weighted sum of (..., m, n) `means` and its gradient, as (..., m, 1 + k)."""
    total = apply_weights(snap_to_limits(means), weights).sum(axis=-1, keepdims=True)
    gradients = [apply_weights(slope, weights) @ matrix for slope, matrix in zip(slopes, matrices)]
    gradients += [factor.transpose(apply_weights(slopes[0], weights))] if factor else []
    return np.concatenate([total, *gradients], axis=-1)
