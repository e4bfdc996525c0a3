"""Random responses with new random effects for each replicate."""

from typing import NamedTuple

import numpy as np

from ..model import LatentTerm, Model, select_batch
from ..numerics import Stream
from ..runtime import map_blocks, rowwise
from ._components import covariances
from ._draws import Block, Responses, Sampler, Seed, derive_seed_keys

# Each row forks a replicate's stream by its index, so the effects fork it far past any.
_EFFECTS_STREAM = 1 << 62


class MixedSampler(NamedTuple):
    """A `Sampler` whose predictors gain the effects of each row's groups."""

    rows: Sampler
    groupings: tuple[LatentTerm, ...]
    #: Ends in the parameters of the random effects.
    params: np.ndarray

    @property
    def model(self) -> Model:
        return self.rows.model

    @property
    def row_count(self) -> int:
        return self.rows.row_count

    def draw(self, seed: Seed, replicates: range, total_fit_count: int = 0) -> Responses:
        return self.draw_from(Block(replicates).streams(derive_seed_keys([seed])))

    def draw_from(self, streams: Stream, total_fit_count: int = 0) -> Responses:
        def draw_block(block: slice) -> Responses:
            return select_batch(self, block)._draw(Stream(streams.state[block]))

        return map_blocks(draw_block, len(streams.state), self.row_count)

    def _draw(self, streams: Stream) -> Responses:
        predictors = list(self.rows.predictors)
        for i, (term, covariance) in enumerate(
            zip(self.groupings, covariances(self.groupings, self.params))
        ):
            codes, columns = term.codes, term.columns
            rng = streams.fork(_EFFECTS_STREAM + i).fork(
                np.arange(term.column_count)[:, None, None]
            )
            noise = rowwise(_draw_normal, rng.fork(np.arange(term.group_count)))
            for j, effects in enumerate(term.correlate(noise, covariance)):
                by_row = (
                    effects[:, codes] if codes.ndim == 1 else np.take_along_axis(effects, codes, 1)
                )
                predictors[term.part] = predictors[term.part] + by_row * columns[..., j]
        return self.rows._replace(predictors=predictors).draw_from(streams)


def _draw_normal(rng: Stream) -> np.ndarray:
    return rng.normal()
