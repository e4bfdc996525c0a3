"""Tests by simulation: any number of statistics from one set of refits, for a fit or a batch."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from .._choices import check_integer
from ..design import check_size
from ..engine import Block, Refitter, Responses
from ..fitting import Results, report_failures
from ..numerics import Stream
from ..runtime import map_chunks
from ._generator import Generator, build_generating_fit, draw_second_level
from ._outcomes import Outcome, Tail, join_outcomes, summarize_replicates, summarize_stopped
from ._ranks import calibrate_replicates, mark_extreme
from ._sample import Sample
from ._simulation import ParentBatch, Simulation, Source

# A round of fewer replicates than this, in all, costs nearly as much.
_MIN_ROUND_SIZE = 256

#: From the parent indices, the responses and the refits in the whole job: a (batch, components)
#: array for each statistic, and the fits of the model that is simulated.
type Measure = Callable[[np.ndarray, Responses, int], tuple[list[np.ndarray], Sample]]


class Measures(NamedTuple):
    """Each statistic's (fits, components) observed values, and the function for replicates."""

    observed: list[np.ndarray]
    measure: Measure
    #: Draws the replicates, if they are not to be simulated from the fit.
    source: Source | None = None


@dataclass(frozen=True)
class SimulatedTests:
    """The options of a set of tests that share their replicates.

    Attributes:
        prepare: Takes a parent batch's simulator and its fits under each model.
        tails: For each statistic, which values are extreme.
        stop_after: Stop once this many replicates of the only statistic are as extreme.
        calibrate: Whether to use the fast double bootstrap.
        use_reml: For each response, whether to simulate from its REML estimates.
        keep_replicates: Whether the outcomes hold the replicates.
        same_rows: Whether `prepare` takes only responses that have the same weights.
    """

    prepare: Callable[..., Measures]
    tails: Sequence[Tail]
    stop_after: int | None
    calibrate: bool
    use_reml: np.ndarray
    keep_replicates: bool
    same_rows: bool = False

    def describe(self) -> str:
        name = "fast double bootstrap" if self.calibrate else "parametric bootstrap"
        return f"{name} from REML estimates" if self.use_reml.any() else name

    def run(self, simulation: Simulation, fits: Sequence[Results]) -> list[Outcome]:
        """Simulate from the first of `fits`, and return an outcome for each statistic."""
        draws, weights, response_count = simulation.draws, fits[0].data.weights, len(self.use_reml)
        if self.stop_after is not None:
            check_integer("stop_after", self.stop_after)
        if self.keep_replicates:
            check_size("the replicates", response_count * draws)
        shapes = self.use_reml[:, None]
        if self.same_rows and weights.ndim == 2:
            shapes = np.hstack([shapes, weights])
        parent_batches = simulation.parent_batches(
            [*fits, build_generating_fit(fits[0], self.use_reml)],
            min(2 * (self.stop_after or draws), draws),
            shapes,
        )
        by_parent_batch = simulation.map_parent_batches(self._run_parent_batch, parent_batches)
        positions = [parent_batch.positions for parent_batch in parent_batches]
        outcomes = [
            join_outcomes(
                [batch_outcomes[i] for batch_outcomes in by_parent_batch],
                positions,
                response_count,
            )
            for i in range(len(self.tails))
        ]
        # A failed refit is NaN in every statistic, and a user's statistic may be in others too.
        failed_counts = np.min([outcome.failed for outcome in outcomes], axis=0)
        report_failures(failed_counts.sum(), outcomes[0].draws.sum(), "replicates")
        return outcomes

    def _run_parent_batch(self, simulation: Simulation, parent_batch: ParentBatch) -> list[Outcome]:
        [(generator, (observed, measure, source))] = map_chunks(
            self._prepare_parent_batch, [parent_batch]
        )
        generator = generator._replace(source=source or generator.source)
        measure_chunk = partial(_measure_levels, measure, self.calibrate, generator.reml_refitter)
        widths = [values.shape[1] for values in observed]
        tails = list(map(Tail.resolve, self.tails, widths))

        def simulate(block: Block, total_fit_count: int) -> np.ndarray:
            """Return (levels, fits, components, replicates) values of all statistics."""
            check_size("the replicates' statistics", block.size * sum(widths))
            chunks = simulation.run(generator, measure_chunk, [block], total_fit_count)
            values = np.concatenate(chunks, axis=1)
            return values.reshape(len(values), len(block.fits), -1, sum(widths)).mT

        if self.stop_after is not None:
            if widths != [1]:
                raise ValueError(
                    "stop_after= needs one statistic that is a single number. Leave it out for "
                    "several statistics or a vector."
                )
            return [
                self._run_until_stopped(simulate, observed[0][:, 0], tails[0], simulation.draws)
            ]
        block = Block(range(simulation.draws), np.arange(len(parent_batch.seeds)))
        levels = simulate(block, len(self.use_reml) * simulation.draws)
        replicates = map(_combine_levels, np.split(levels, np.cumsum(widths)[:-1], 2), tails)
        return summarize_replicates(observed, list(replicates), tails, self.keep_replicates)

    def _prepare_parent_batch(self, parent_batch: ParentBatch) -> tuple[Generator, Measures]:
        *fits, generating = parent_batch.fits
        use_reml = self.use_reml[parent_batch.positions[0]]
        generator = Generator.build(
            fits[0], generating, parent_batch.seeds, use_reml, self.calibrate
        )
        return generator, self.prepare(generator.simulator, *fits)

    def _run_until_stopped(
        self,
        simulate: Callable[[Block, int], np.ndarray],
        observed: np.ndarray,
        tail: Tail,
        draws: int,
    ) -> Outcome:
        """Draw each fit's replicates in order, until `stop_after` are as extreme in each tail."""
        assert self.stop_after
        fit_count, total = len(observed), 0
        active, used = np.arange(fit_count), [[] for _ in observed]  # type: ignore[var-annotated]
        counts = np.zeros((tail.count, fit_count), int)
        for replicates in _split_rounds(
            draws, max(2 * self.stop_after, _MIN_ROUND_SIZE // fit_count)
        ):
            total += len(active) * len(replicates)
            total_fit_count = len(self.use_reml) * total // fit_count
            levels = simulate(Block(replicates, active), total_fit_count)[:, :, 0]
            is_extreme = mark_extreme(observed[active], levels[0], *tail)
            counts_before = counts[:, active, None] + is_extreme.cumsum(axis=-1) - is_extreme
            is_used = counts_before.min(axis=0) < self.stop_after
            counts[:, active] += np.count_nonzero(is_used & is_extreme, axis=-1)
            for fit, values, count in zip(active, levels.swapaxes(0, 1), is_used.sum(axis=1)):
                used[fit].append(values[:, :count])
            if not (active := active[counts[:, active].min(axis=0) < self.stop_after]).size:
                break
        is_stopped = counts.min(axis=0) >= self.stop_after
        values_by_fit = [_combine_levels(np.hstack(rounds), tail) for rounds in used]
        kept_count = draws if self.keep_replicates else None
        return summarize_stopped(observed, values_by_fit, tail, is_stopped, kept_count)


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_ | None):
        raise TypeError(f"{name} must be True, False or None, not {value!r}.")


def _split_rounds(draws: int, first_size: int) -> Iterator[range]:
    """Each round doubles the replicates so far, and so ends half of the true models' tests."""
    start, stop = 0, first_size
    while start < draws:
        yield range(start, min(stop, draws))
        start, stop = stop, 2 * stop


def _combine_levels(levels: np.ndarray, tail: Tail) -> np.ndarray:
    return levels[0] if len(levels) == 1 else calibrate_replicates(levels[0], levels[1], *tail)


def _measure_levels(
    measure: Measure,
    calibrate: bool,
    reml_refitter: Refitter | None,
    parent_indices: np.ndarray,
    drawn: tuple[Responses, Stream],
    total_fit_count: int,
) -> np.ndarray:
    """Return (levels, batch, components) values: the replicates', and those of one draw of each."""
    responses, streams = drawn
    statistics, sample = measure(parent_indices, responses, total_fit_count)
    first = np.hstack(statistics)
    if not calibrate:
        return first[None]
    second = np.full_like(first, np.nan)
    indices, redrawn = draw_second_level(sample, streams, reml_refitter)
    if redrawn is not None:
        second[indices] = np.hstack(measure(parent_indices[indices], redrawn, total_fit_count)[0])
    return np.stack([first, second])
