"""The replicate runner of resampling and studies: draw a chunk of replicates, and summarise each.

A batch of fits is taken in parent batches. Each is prepared at once, and its (fit, replicate) pairs
are one flat batch. A single fit is the parent batch of one.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

from .._choices import check_integer
from ..design import check_size
from ..engine import Block, Seed
from ..fitting import Results, choose_seed
from ..runtime import get_chunk_size, get_portable_chunk_size, map_tasks
from ..solver import Status, find_distinct_rows

#: From the fit that owns each replicate, what was drawn, and the refits in the whole job.
type Summarise[Result] = Callable[[np.ndarray, Any, int], Result]

#: For tests that simulate though the user did not ask for it, so that they are repeatable.
DEFAULT_SEED = 0
# Each row of a parent batch may have an alias table of 32 kB.
_ROWS_PER_PARENT_BATCH = 1 << 12


class Source(Protocol):
    """Draws `length` numbers for each replicate: responses, or how often each row is taken."""

    @property
    def row_count(self) -> int: ...

    def draw(self, block: Block, total_fit_count: int = 0) -> np.ndarray: ...


class ParentBatch(NamedTuple):
    """Some responses, all with as many observations, under each of the models."""

    positions: np.ndarray
    seeds: list[Seed]
    fits: list[Results]


@dataclass(frozen=True)
class Simulation:
    draws: int
    seed: int
    progress: bool = False
    executor: Any = None

    @classmethod
    def build(cls, draws: int, seed: int | None, progress: bool, executor: Any) -> Self:
        check_integer("draws", draws)
        check_size("the replicates", draws)
        return cls(int(draws), choose_seed(seed), progress, executor)

    def get_chunk_size(self, row_count: int) -> int:
        """Return the most replicates in a chunk. An executor's devices are unknown here."""
        return (get_chunk_size if self.executor is None else get_portable_chunk_size)(row_count)

    def run_jobs[Chunk, Result](
        self,
        jobs: Sequence[tuple[Callable[[Chunk], Result], Sequence[Chunk]]],
        label: str = "replicates",
        size: Callable[[Any], int] = len,
    ) -> Generator[tuple[int, Result]]:
        """Yield each job's index with its `work(chunk)`, in order, for `jobs` of (work, chunks).

        All share one progress bar, in which a chunk counts as `size(chunk)`.
        """
        tasks = [(work, chunk) for work, chunks in jobs for chunk in chunks]
        indices = [index for index, (_, chunks) in enumerate(jobs) for _ in chunks]
        results = map_tasks(
            tasks, size=size, label=label, progress=self.progress, executor=self.executor
        )
        with closing(results):
            yield from zip(indices, results, strict=True)

    def run[Result](
        self,
        source: Source,
        summarise: Summarise[Result],
        blocks: Sequence[Block],
        total_fit_count: int,
    ) -> list[Result]:
        """Return the result of `summarise` for each chunk of the blocks, in order."""
        max_size = self.get_chunk_size(source.row_count)
        chunks = [chunk for block in blocks for chunk in block.split(max_size)]
        work = partial(_run_block, source, summarise, total_fit_count)
        results = self.run_jobs([(work, chunks)], size=lambda chunk: chunk.size)
        return [summary for _, summaries in results for summary in summaries]

    def seeds(self, fit: Results) -> list[Seed]:
        """A response's is from its label if they are numbered, so that a batch can be split."""
        if not fit.is_batch:
            return [self.seed]
        is_numbered = isinstance(index := fit.index, pd.RangeIndex) and index.min() >= 0
        return [(self.seed, n + 1) for n in (index.tolist() if is_numbered else range(len(index)))]

    def parent_batches(
        self, fits: Sequence[Results], at_once: int, shapes: np.ndarray | None = None
    ) -> list[ParentBatch]:
        """The responses whose fits did not fail, in groups that fill a chunk.

        Args:
            fits: The same responses under each model.
            at_once: How many replicates of a response are drawn together.
            shapes: (responses, any) numbers that must agree within a parent batch.
        """
        seeds, first = self.seeds(fits[0]), fits[0]
        if not first.is_batch:
            return [ParentBatch(np.zeros(1, int), seeds, list(fits))]
        lengths = np.broadcast_to(first.weighting.counts.sum(axis=-1), len(seeds))
        kinds = find_distinct_rows(np.vstack([lengths, *([] if shapes is None else [shapes.T])]))[1]
        for fit in fits:
            kinds[fit.estimates.status == Status.failed] = -1
        batches = []
        for kind, alike in pd.Series(kinds).groupby(kinds).indices.items():
            if kind == -1:
                continue
            row_count = max(int(lengths[alike[0]]), len(first.data.index))
            size = max(
                min(get_chunk_size(row_count) // at_once, _ROWS_PER_PARENT_BATCH // row_count), 1
            )
            count = -(-len(alike) // size)
            # Dealt in turn, since neighbours tend to need equally much work.
            for indices in (alike[turn::count] for turn in range(count)):
                subsets = [_select(fit, indices) for fit in fits]
                batches.append(ParentBatch(indices, [seeds[i] for i in indices], subsets))
        return batches

    def map_parent_batches[Result](
        self,
        work: Callable[[Simulation, ParentBatch], Result],
        parent_batches: Sequence[ParentBatch],
    ) -> list[Result]:
        """Threads or workers share the parent batches or, if there is only one, its chunks."""
        if len(parent_batches) == 1:
            return [work(self, parent_batches[0])]
        task = partial(work, Simulation(self.draws, self.seed)), parent_batches
        results = self.run_jobs([task], "responses", lambda parent_batch: len(parent_batch.seeds))
        return [result for _, result in results]


def _run_block[Result](
    source: Source, summarise: Summarise[Result], total_fit_count: int, block: Block
) -> list[Result]:
    """A worker's device may take less at once than it was sent."""
    max_size = get_chunk_size(source.row_count)
    chunks = block.split(max_size) if block.size > max_size else [block]
    return [
        summarise(chunk.parent_indices, source.draw(chunk, total_fit_count), total_fit_count)
        for chunk in chunks
    ]


def _select(fit: Results, positions: np.ndarray) -> Results:
    """Some of a batch, with no axis for what they share."""
    if len(positions) == 1:
        return fit.select_fits(int(positions[0]))
    subset = fit.select_fits(positions)
    if (weights := subset.data.weights).ndim == 2 and (weights == weights[0]).all():
        return Results(subset.spec, replace(subset.data, weights=weights[0]), subset.estimates)
    return subset
