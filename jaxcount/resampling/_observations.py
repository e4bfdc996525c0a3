"""The observations that statistics are prepared for, and the covariates that describe them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..fitting import Results
from ._outcomes import Tail
from ._sample import Sample


@dataclass(frozen=True)
class Observations:
    """A parent batch, whose frequency weights are expanded into a row for each observation."""

    fit: Results
    #: The observed responses and their fits.
    sample: Sample

    @cached_property
    def row_indices(self) -> np.ndarray:
        """(fits or 1, observations): the row of the data that each observation comes from."""
        counts = np.atleast_2d(self.fit.weighting.counts).astype(int)
        indices = np.tile(np.arange(counts.shape[1]), len(counts))
        return indices.repeat(counts.ravel()).reshape(len(counts), -1)

    def expand(self, values: np.ndarray) -> np.ndarray:
        """Return (rows,) or (fits, rows) `values` as (fits or 1, observations)."""
        return np.take_along_axis(np.atleast_2d(values), self.row_indices, axis=1)


#: Returns a number or a vector for each response of a sample.
type Evaluate = Callable[[Sample], np.ndarray]


class Check(NamedTuple):
    """A statistic and how to test it."""

    prepare: Callable[[Observations], Evaluate]
    tail: Tail
    #: A vector's `(variable, position)` for each component, if they have names.
    components: pd.Index | None = None
    #: Whether `prepare` takes only responses that have the same weights.
    same_rows: bool = False


def list_covariates(fit: Results) -> list[str]:
    """Return the names of the model's covariates that vary among the rows."""
    return [name for name, values in read_covariates(fit).items() if np.ptp(values, axis=-1).any()]


def read_covariates(fit: Results) -> dict[str, np.ndarray]:
    """Return (rows,) or (fits, rows) numbers that order each covariate of the model.

    They are a formula's variables, with a factor in the order of its levels, or a matrix's columns.
    """
    data = fit.data
    covariates: dict[str, np.ndarray] = {}
    for part in fit.family.parts:
        if (design := data.designs.get(part)) is None:
            continue
        if data.frame is None or part not in data.origin.encoders or design.matrix.ndim == 3:
            covariates |= dict(zip(design.terms, np.moveaxis(design.matrix, -1, 0)))
            continue
        for name in data.variables[part]:
            column = data.present(name)
            covariates[name] = np.full(len(data.index), -1)
            covariates[name][column.index] = pd.factorize(column, sort=True)[0]
    return covariates


def skip_preparation(evaluate: Evaluate, _: Observations) -> Evaluate:
    return evaluate
