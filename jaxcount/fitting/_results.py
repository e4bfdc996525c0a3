"""The arrays behind a `Fit` or a `Fits`, and the same fit for other responses or rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..design import AbsorbedFactor, Dataset, as_frame, check_size, match_column, reject_rows
from ..engine import Covariance, Estimates, Fitted, Modes, Regression, map_posterior_blocks
from ..inference import (
    Predicted,
    Weighting,
    find_profile_bounds,
)
from ..model import select_batch
from ..runtime import get_chunk_size, map_chunks, share
from ._call import Call
from ._chunks import split_into_chunks
from ._coefficients import Coefficients, WithLevels
from ._estimation import estimate_many, estimate_one
from ._specification import Specification
from ._statistics import FitStatistics


class Results(FitStatistics):
    """What the layers above read of a fit or a batch."""

    call: Call | None = None
    _with_dummies: Results | None = None

    @property
    def coefficients(self) -> Coefficients:
        return self._with_levels if type(self.factor) is AbsorbedFactor else Coefficients(self)

    def select_fits(self, i: int | np.ndarray) -> Results:
        """One fit of a batch, or for an array of positions a smaller batch."""
        spec, data = self.spec.select_fits(i), self.data.select_fits(i)
        return Results(spec, data, self.estimates.select(i), self.weights)

    def measure_fits(self, measure: Callable[[Fitted, Weighting], np.ndarray]) -> np.ndarray:
        """A number for each fit. Sparse responses are measured a chunk at a time."""
        if not self.data.is_sparse:
            return measure(self.fitted, self.weighting)
        chunks = (self.select_fits(np.array(chunk)) for chunk in split_into_chunks(self.data))
        return np.concatenate([chunk.measure_fits(measure) for chunk in chunks])

    def require_common_limit(self) -> None:
        if (limits := self.data.limits) is not None and (limits != limits[..., :1]).any():
            raise ValueError(
                "The rows are censored at different counts, so the limits of the other rows are "
                "unknown, and simulation needs them. Use bootstrap(resample='cases')."
            )

    def find_max_response(self) -> int:
        return int(self.response.max())

    def map_posterior[Result](self, function: Callable[[Modes, slice], Result]) -> Result:
        """Return `function` of the random effects given the data, in blocks of fits."""
        return map_posterior_blocks(self.fitted, function)

    def map_profiles[Result](
        self, function: Callable[[Fitted, np.ndarray], Result], level: float, mask: np.ndarray
    ) -> list[tuple[np.ndarray, Result]]:
        """Return the indices of each chunk of fits, and `function` of it and its profile targets.

        `mask` broadcasts to (2, fits, k), and says which lower and upper bounds are needed.
        """
        mask = np.broadcast_to(mask, (2, self.estimates.status.size, len(self.labels)))
        needed = np.flatnonzero(mask.any(axis=(0, 2)))
        size = max(get_chunk_size(len(self.data.index)) // (2 * len(self.labels) + 1), 1)

        def profile_chunk(chunk: range) -> tuple[np.ndarray, Result]:
            indices = needed[chunk]
            fits = self.select_fits(indices) if self.is_batch else self
            targets = np.where(mask[:, indices], fits.compute_profile_targets(level), np.nan)
            return indices, function(fits.fitted, targets)

        return [*map_chunks(profile_chunk, share(len(needed), size))] if needed.size else []

    def find_profile_bounds(self, level: float, mask: np.ndarray) -> np.ndarray:
        """Return (fits, k, 2) bounds, which are NaN outside the `mask` of `map_profiles`."""
        bounds = np.full((self.estimates.status.size, len(self.labels), 2), np.nan)
        for indices, values in self.map_profiles(find_profile_bounds, level, mask):
            bounds[indices] = values
        return bounds

    def split_batch(self) -> list[Results]:
        """Each fit of a batch, or the one fit."""
        return [*map(self.select_fits, range(len(self.index)))] if self.is_batch else [self]

    def expanded(self) -> Results:
        """The same fit with a row for each observation."""
        if self.spec.weight_kind == "precision":
            data = self.data.rows(np.flatnonzero(self.data.weights))
        else:
            data = self.data.unweighted()
        return Results(self.spec, data, self.estimates, self.weights)

    def with_dummies(self, purpose: str) -> Results:
        """The same fit with a column for each level of any absorbed factor."""
        if self.factor and self._with_dummies is None:
            data = self.data.with_dummies(purpose)
            if self.is_batch:
                batch_data = self.select_fits(np.arange(len(self.index))).data
                data = replace(
                    data,
                    response=batch_data.response,
                    weights=batch_data.weights,
                    labels=self.index,
                )
            self._with_dummies = refit(self.spec, data)
        return self._with_dummies or self

    def with_any_dummies(self) -> Results:
        """The same, or this fit if its factor is too large for them."""
        return self.with_dummies("") if self.factor and self.data.could_have_dummies else self

    def build_rows(self, new: Any, options: dict[str, Any], *, precise: bool) -> Dataset:
        """The fitted rows or new ones. Unless `precise`, each has a precision weight of 1."""
        specs = {option: spec for option, spec in options.items() if spec is not None}
        has_precision = self.spec.weight_kind == "precision"
        if new is None and specs:
            raise ValueError(f"{next(iter(specs))}= describes new rows: give new= too.")
        if "weights" in specs and not has_precision:
            raise ValueError("Only precision weights matter to new rows. Leave out weights=.")
        if new is None:
            is_unit = has_precision and not precise
            data = replace(self.data, weights=self.weighting.counts) if is_unit else self.data
            return data if data.limits is None else replace(data, limits=None)
        weights = specs.pop("weights", self.weights)
        trials = self.data.origin.options.get("trials")
        is_named = "trials" not in specs and isinstance(trials, str)
        if is_named and match_column(str(trials), as_frame(new).columns.tolist()) is None:
            raise ValueError(
                f"The new rows have no {trials!r}, which their number of successes needs. For the "
                "probability of success, give trials=1, or use predict(new, 'mu')."
            )
        data = self.data.encode_new_rows(new, **specs)
        self.spec.check_row_options(data)
        if not (has_precision and precise):
            return data
        if weights is None or (
            isinstance(weights, str) and weights not in pd.DataFrame(data.frame)
        ):
            raise ValueError(
                "The variance of a new row depends on its precision weight. Give weights= for the "
                "new rows, as in weights=1."
            )
        return data.with_weights(weights)

    def distribution(self, data: Dataset) -> tuple[Regression, Predicted]:
        """The designs and the fitted distributions of these rows."""
        check_size("the fitted values", self.estimates.status.size * len(data.index))
        rows = self.regression if data is self.data else self.spec.regression(data)
        distribution = self.estimability.distribution(rows)
        if data is self.data or not rows.model.get_boundary_signs():
            return rows, distribution
        if self.is_batch:
            for i, finite in enumerate(self.estimates.finite):
                distribution.predictors[0][i, select_batch(rows, i).find_boundary_rows(finite)] = (
                    np.nan
                )
        else:
            reject_rows(
                "The fitted model gives an impossible mean or dispersion",
                data.index,
                rows.find_boundary_rows(self.estimates.finite),
                "Stay within the range of the data, or use a log or logit link.",
            )
        return rows, distribution

    @cached_property
    def _with_levels(self) -> WithLevels:
        assert self.factor
        return WithLevels(self, self.factor)

    def _rebuild_covariance(self) -> Covariance:
        """A large batch of wide models keeps none, so it is evaluated again at each maximum."""
        check_size("the covariances", self.estimates.params.size * len(self.labels))
        joined = Estimates.join(
            estimate_one(single.spec, single.data) for single in self.split_batch()
        )
        covariance = (joined if self.is_batch else joined.select(0)).covariance
        assert covariance
        return covariance


def refit(spec: Specification, data: Dataset) -> Results:
    """One response or a batch that has been fitted before, under another model."""
    if data.response.ndim == 2:
        return Results(spec, data, estimate_many(spec, data))
    return Results(spec, data, estimate_one(spec, data).select(0))
