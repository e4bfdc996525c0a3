"""Replicate responses from a fitted model."""

import secrets
from typing import NamedTuple, Self

import numpy as np

from .._choices import check_integer
from ..design import check_size
from ..engine import Block, Fitted, MixedSampler, Responses, Sampler, Seed, derive_seed_keys
from ..model import select_batch
from ..runtime import get_chunk_size, map_chunks
from ..solver import Status
from ._results import Results


def choose_seed(seed: int | None) -> int:
    """The user's seed, or a fresh one that a result can keep."""
    if seed is None:
        return secrets.randbits(63)
    check_integer("seed", seed, 0)
    return int(seed)


def expand_observations(fit: Results) -> Fitted:
    """A fit with a row for each observation. The fits of a batch must have equally many."""
    if fit.data.weights.ndim == 1:
        return fit.expanded().fitted
    counts = fit.weighting.counts
    if (counts % 1).any():
        raise ValueError("Weights count repeated rows, so only whole ones can be simulated.")
    check_size("the design with its weights expanded", int(counts.sum()) * len(fit.labels))
    batch_size, row_count = counts.shape
    flat = np.tile(np.arange(row_count), batch_size).repeat(counts.astype(int).ravel())
    rows = flat.reshape(batch_size, -1)
    regression = fit.regression.gather(rows)._replace(weights=np.ones(rows.shape[1]))
    return Fitted(regression, np.take_along_axis(fit.response, rows, axis=1), fit.estimates)


class Simulator(NamedTuple):
    """A fit or a batch with its weights expanded into rows, and the sampler for those rows."""

    fitted: Fitted
    sampler: Sampler | MixedSampler
    keys: np.ndarray  # from each fit's seed

    @classmethod
    def build(cls, fit: Results, *seeds: Seed) -> Self:
        """With a seed for each fit."""
        fit.spec.require_simulable("simulation")
        if (fit.estimates.status == Status.failed).any():
            raise ValueError("This fit failed, so there is no model to simulate from.")
        fit.require_common_limit()
        fitted = expand_observations(fit)
        sampler = Sampler(fit.spec.model, fitted.predictors(), fitted.regression.trials, None)
        if groupings := fitted.regression.groupings:
            mixed = MixedSampler(sampler, groupings, fit.estimates.finite)
            return cls(fitted, mixed, derive_seed_keys(seeds))
        return cls(fitted, sampler.with_tables(), derive_seed_keys(seeds))

    @property
    def row_count(self) -> int:
        return self.sampler.row_count

    def draw(self, block: Block, total_fit_count: int = 0) -> Responses:
        """Draw `block`, as part of a job of `total_fit_count` refits."""
        return select_batch(self.sampler, block.parent_indices).draw_from(
            block.streams(self.keys), total_fit_count
        )

    def chunks(self, replicates: range) -> list[range]:
        return [
            block.replicates for block in Block(replicates).split(get_chunk_size(self.row_count))
        ]

    def responses(self, replicates: range) -> np.ndarray:
        """Those of a single fit, as integers if they are counts."""
        discrete = self.fitted.regression.model.family.discrete
        responses = np.empty((len(replicates), self.row_count), int if discrete else float)

        def draw(chunk: range) -> None:
            drawn = np.asarray(self.draw(Block(chunk)))
            if discrete and drawn.max() >= 2.0**63:
                raise ValueError("The fitted model gives counts too large for 64-bit integers.")
            responses[chunk.start - replicates.start : chunk.stop - replicates.start] = drawn

        list(map_chunks(draw, self.chunks(replicates)))
        return responses
