"""The fitted distribution of each row, in NumPy."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from ..families import Averaged, RowDistribution
from ..model import FAR, Model, build_partial_derivative, check_normalization
from ..runtime import rowwise

# Links stop short of 0 and infinity. Values past these stand for them.
NOTHING, _INFINITE_PARAMETER = 1e-40, 1e40
# Two values that any parameter of any family can take.
_STAND_INS = 0.3, 0.6


@cache
def _build_row_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    def apply_to_rows(model: Model, predictors: list[Array], trials: Array, *args: Array) -> Any:
        return function(model.distribution(predictors, trials), *args)

    return apply_to_rows


def _compute_moments(distribution: RowDistribution) -> tuple[Array, Array]:
    return distribution.mean(), distribution.var()


def _compute_parameters(distribution: RowDistribution) -> dict[str, Array]:
    family, row = distribution
    if isinstance(family, Averaged):
        return {part: family.average_parameter(part, row) for part in family.parts}
    return {part: row.part(part).value for part in family.parts}


def _compute_mean_and_slopes(model: Model, predictors: list[Array], trials: Array) -> list[Array]:
    def mean(*predictors: Array) -> Array:
        return model.distribution(predictors, trials).mean()

    slopes = [build_partial_derivative(mean, part)(*predictors) for part in range(len(predictors))]
    return [mean(*predictors), *slopes]


def _mask_missing(results: Any, gaps: np.ndarray) -> Any:
    return jax.tree.map(partial(np.where, gaps, np.nan), results) if gaps.any() else results


def snap_to_limits(values: np.ndarray) -> np.ndarray:
    """Exactly 0 or infinity where a link has stopped just short of it."""
    return np.where(
        np.abs(values) < NOTHING, 0, np.where(values > _INFINITE_PARAMETER, np.inf, values)
    )


class Predicted:
    """Whatever the data do not determine is NaN."""

    def __init__(
        self,
        model: Model,
        predictors: Sequence[np.ndarray],
        trials: np.ndarray,
        undetermined: Sequence[np.ndarray] = (),
    ) -> None:
        self.model, self.predictors, self.trials = model, list(predictors), trials
        # For each part, the rows whose predictor is only one of many that fit the data.
        self.undetermined = list(undetermined) or [np.zeros((), bool)] * len(self.predictors)

    def pmf(self, y: ArrayLike) -> np.ndarray:
        return np.exp(self.apply(RowDistribution.logpmf, y))

    def cdf(self, y: ArrayLike) -> np.ndarray:
        return self.apply(RowDistribution.tails, y)[0]

    def mean(self) -> np.ndarray:
        return snap_to_limits(self.moments()[0])

    def var(self) -> np.ndarray:
        return snap_to_limits(self.moments()[1])

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, variance = self._evaluate(_build_row_kernel(_compute_moments))
        return _mask_missing(mean, self._unknown[0]), _mask_missing(variance, self._unknown[1])

    def compute_mean_and_slopes(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The expected response, and its derivative in each part's predictor."""
        mean, *slopes = _mask_missing(self._evaluate(_compute_mean_and_slopes), self._unknown[0])
        return mean, slopes

    def parameter(self, part: str) -> np.ndarray:
        """The parameter that a part models: mu, alpha or a probability."""
        unknown = self.undetermined[self.model.family.parts.index(part)]
        return _mask_missing(
            snap_to_limits(self._evaluate(_build_row_kernel(_compute_parameters))[part]), unknown
        )

    def apply(self, function: Callable[..., Any], *args: ArrayLike) -> Any:
        """An elementwise JAX `function(distribution, *args)`, NaN where an input is not known."""
        return _mask_missing(self._evaluate(_build_row_kernel(function), *args), self._unknown[1])

    def limits(self) -> np.ndarray:
        """-1 or 1 where separation has taken a row's mean to an end of its range, and else 0."""
        sides = np.sign(self.predictors[0]) * (np.abs(self.predictors[0]) == FAR)
        zero = dict(zip(self.model.family.parts, self.predictors)).get("zero")
        return sides if zero is None else np.where(zero == FAR, -1, sides)

    def rows(self, row_slice: slice) -> Predicted:
        def cut(values: np.ndarray) -> np.ndarray:
            return values[..., row_slice] if values.ndim else values

        arrays = jax.tree.map(cut, (self.predictors, self.trials, self.undetermined))
        return Predicted(self.model, *arrays)

    def select_fits(self, i: int | np.ndarray) -> Predicted:
        arrays = self.predictors, self.trials, self.undetermined
        return Predicted(self.model, *jax.tree.map(lambda a: a[i] if a.ndim == 2 else a, arrays))

    def _evaluate(self, function: Callable[..., Any], *args: ArrayLike) -> Any:
        arrays = [np.asarray(arg, float) for arg in args]
        results = rowwise(function, self.model, self.predictors, self.trials, *arrays)
        check_normalization(self.model, self.predictors, self.trials, results)
        for values in [*self.predictors, self.trials, *arrays]:
            results = _mask_missing(results, np.isnan(values))
        return results

    @cached_property
    def _unknown(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows whose mean, and whose distribution, an undetermined predictor can change."""
        if not any(mask.any() for mask in self.undetermined):
            return self.undetermined[0], self.undetermined[0]

        def moments_at(value: float) -> np.ndarray:
            parts = zip(self.undetermined, self.model.links, self.predictors)
            tried = [
                np.where(is_unknown, link.predictor(np.array(value)), x)
                for is_unknown, link, x in parts
            ]
            return snap_to_limits(np.array(Predicted(self.model, tried, self.trials).moments()))

        first, second = map(moments_at, _STAND_INS)
        changes = ~np.isclose(first, second, rtol=1e-9, atol=0)
        return changes[0], changes.any(axis=0)
