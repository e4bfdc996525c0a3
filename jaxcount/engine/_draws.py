"""Random responses. Replicate i depends on the seed and on i, and on nothing else."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._entry_point import get_call_token
from ..model import Model, check_normalization, select_batch
from ..numerics import WIDEST_TABLE, AliasTables, Stream, namespace
from ..runtime import BLOCK, is_on_cpu, map_blocks, rowwise, run_compiled, share, split
from ..solver import Resident, amortises_tracing, choose_padding, find_distinct_rows

# A table ends where probabilities fall below exp(-42), a hundredth of what 53 bits resolve.
_MIN_LOG_PROBABILITY = -42.0
_MAX_TABLE_ENTRY_COUNT = 1 << 22
# With few rows, tables cost more to build than they save, so none of those may be wider than this.
# With more rows, it limits the mean width.
_MAX_MEAN_TABLE_WIDTH, _MIN_ROWS_FOR_WIDE_TABLES = 4096, 256
# The logarithm of a mean from which sorting the rows saves more than it costs.
_MIN_SORTED_LOG_MEAN = 4.0

#: An integer, or several where one call needs independent sets of replicates.
Seed = int | tuple[int, ...]
#: (replicates, rows). `Resident` responses may stand in for them.
type Responses = np.ndarray


def derive_seed_keys(seeds: Iterable[Seed]) -> np.ndarray:
    """Return the state from which all of each seed's replicates fork."""
    return np.concatenate([np.random.SeedSequence(s).generate_state(1, np.uint64) for s in seeds])


class Block(NamedTuple):
    """The same replicates of each of some fits, as one flat batch. A fit's are consecutive."""

    replicates: range
    fits: np.ndarray = np.zeros(1, int)

    @property
    def size(self) -> int:
        return len(self.fits) * len(self.replicates)

    @property
    def parent_indices(self) -> np.ndarray:
        """The fit that each batch element belongs to."""
        return self.fits.repeat(len(self.replicates))

    def streams(self, keys: Any) -> Stream:
        """Return (size, 1) streams, from a key for each fit."""
        numbers = np.arange(self.replicates.start, self.replicates.stop)
        return Stream(Stream(keys[self.fits, None]).fork(0).fork(numbers).state.reshape(-1, 1))

    def split(self, max_size: int) -> list[Block]:
        """Return blocks of at most `max_size`, in the order of the flat batch."""
        replicates, fits = self
        if len(fits) > 1 and len(replicates) <= max_size:
            chunks = share(len(fits), max_size // len(replicates))
            return [Block(replicates, fits[chunk.start : chunk.stop]) for chunk in chunks]
        chunks = share(len(replicates), max_size)
        return [Block(replicates[p.start : p.stop], fit) for fit in fits[:, None] for p in chunks]


def _tabulate(
    model: Model, predictors: Sequence[np.ndarray], trials: np.ndarray
) -> tuple[AliasTables | None, np.ndarray]:
    """Return alias tables for (rows,) or (fits, rows), and which fits are small enough to have
    them.
    """
    arrays = np.stack(np.broadcast_arrays(*predictors, trials))
    shape, row_count = arrays.shape[1:], arrays.shape[-1]
    flat = arrays.reshape(len(arrays), -1)
    examples, kinds = find_distinct_rows(np.vstack([flat, np.arange(flat.shape[1]) // row_count]))
    parent_indices = examples // row_count

    def compute_log_probs(counts: np.ndarray, indices: np.ndarray) -> np.ndarray:
        *row_predictors, trials = flat[:, examples[indices], None]
        lower, upper = model.family.support(trials)
        values = rowwise(Model.log_prob, model, counts, row_predictors, trials)
        return np.where((counts >= lower) & (counts <= upper), values, -np.inf)

    tabulated = np.bincount(parent_indices) * 16 <= _MAX_TABLE_ENTRY_COUNT
    if not tabulated.any():
        return None, tabulated
    max_width = WIDEST_TABLE if row_count >= _MIN_ROWS_FOR_WIDE_TABLES else _MAX_MEAN_TABLE_WIDTH
    widths = 1 << np.arange(2, max_width.bit_length())
    is_needed = compute_log_probs(widths, np.arange(len(examples))) > _MIN_LOG_PROBABILITY
    needed = np.where(is_needed, 2 * widths, widths[0]).max(axis=1)
    tabulated &= np.bincount(parent_indices, needed) <= min(
        _MAX_TABLE_ENTRY_COUNT, _MAX_MEAN_TABLE_WIDTH * row_count
    )
    tabulated[parent_indices[needed > max_width]] = False
    order, blocks = [], []
    for width in np.unique(needed[tabulated[parent_indices]]):
        same_width = np.flatnonzero((needed == width) & tabulated[parent_indices])
        # Empty if a narrower distribution of the same fit has already failed the check below.
        for indices in (same_width[rows] for rows in split(len(same_width), BLOCK // width)):
            probs = np.exp(compute_log_probs(np.arange(width), indices))
            # A narrow distribution can lie between the widths that were tried.
            sums_to_one = np.abs(probs.sum(axis=1) - 1) < 1e-11
            tabulated[parent_indices[indices[~sums_to_one]]] = False
            order.append(indices)
            blocks.append(np.where(sums_to_one[:, None], probs, 1))
    if not tabulated.any():
        return None, tabulated
    position, built = np.zeros(len(examples), int), np.concatenate(order)
    position[built] = np.arange(len(built))
    return AliasTables.build(blocks).select(position[kinds].reshape(shape)), tabulated


class Sampler(NamedTuple):
    """Draws responses from the rows' distributions."""

    model: Model
    predictors: list[np.ndarray]  # each (rows,) or (batch, rows)
    trials: np.ndarray
    tables: AliasTables | None
    #: (batch, 1), where only some fits have tables.
    tabulated: np.ndarray | None = None

    @classmethod
    def build(cls, model: Model, predictors: Sequence[np.ndarray], trials: np.ndarray) -> Self:
        """Return a sampler for replicates with shared distributions or with separate ones."""
        sampler = cls(model, list(predictors), trials, None)
        if not sampler._is_shared:
            return sampler
        rows = np.array(np.broadcast_arrays(*predictors, trials), float)
        return sampler._replace(
            tables=_build_shared_tables(model, rows.tobytes(), get_call_token())
        )

    def with_tables(self) -> Self:
        """Prepare for many draws. Whether a fit gets tables depends on that fit alone."""
        if not self.model.family.discrete or self.model.family.is_expensive:
            return self
        tables, has_tables = _tabulate(self.model, self.predictors, self.trials)
        is_mixed = has_tables.any() and not has_tables.all()
        return self._replace(tables=tables, tabulated=has_tables[:, None] if is_mixed else None)

    @property
    def row_count(self) -> int:
        return self.predictors[0].shape[-1]

    def draw(self, seed: Seed, replicates: range, total_fit_count: int = 0) -> Responses:
        return self.draw_from(Block(replicates).streams(derive_seed_keys([seed])), total_fit_count)

    def draw_from(self, streams: Stream, total_fit_count: int = 0) -> Responses:
        """The responses are resident if a traced solver will take `total_fit_count` fits."""
        count, row_count = len(streams.state), self.row_count
        # On a CPU, only table look-ups gain by a separate executable.
        only_looks_up = self.tables is not None and self.tabulated is None
        if not amortises_tracing(total_fit_count, row_count) or (is_on_cpu() and not only_looks_up):
            if self.tables is None and self.model.family.discrete and self._is_shared:
                return self._draw_sorted_rows(streams)
            return map_blocks(
                lambda block: _draw(select_batch(self, block), Stream(streams.state[block])),
                count,
                row_count,
            )
        padding = choose_padding(count, row_count)
        inputs = self._map(padding.pad_rows), jax.tree.map(padding.pad_batch, streams)
        padded = run_compiled(_look_up_by_row if is_on_cpu() else _draw, *inputs)
        return Resident(padded, (count, row_count))

    @property
    def _is_shared(self) -> bool:
        return all(array.ndim == 1 for array in (*self.predictors, self.trials))

    def _draw_sorted_rows(self, streams: Stream) -> np.ndarray:
        """Draw rows in order of their means, since a block searches up to its largest count."""
        order = np.argsort(self.predictors[0])
        model, predictors, trials, *_ = self._map(lambda array: array[order, None])
        rng = Stream(streams.state.T).fork(order[:, None])
        drawn = np.empty((len(streams.state), self.row_count))
        drawn[:, order] = rowwise(_sample, rng, model, predictors, trials, loops=True).T
        check_normalization(model, predictors, trials, drawn)
        return drawn

    def _map(self, function: Callable[[np.ndarray], np.ndarray]) -> Sampler:
        """Return it with `function` applied to each array that has the rows as its last axis."""
        tables = self.tables and AliasTables(self.tables.words, *map(function, self.tables[1:]))
        predictors, tabulated = jax.tree.map(function, (self.predictors, self.tabulated))
        return Sampler(self.model, predictors, function(self.trials), tables, tabulated)


@lru_cache(maxsize=2)
def _build_shared_tables(model: Model, rows: bytes, call_token: object) -> AliasTables | None:
    """Each chunk of a study with fixed covariates needs the same ones."""
    *predictors, trials = np.frombuffer(rows).reshape(len(model.links) + 1, -1)
    return Sampler(model, predictors, trials, None).with_tables().tables


def _draw(sampler: Sampler, streams: Stream) -> np.ndarray:
    rng = streams.fork(np.arange(sampler.row_count))
    model, predictors, trials, tables, tabulated = sampler
    if tables is not None:
        values = rowwise(_look_up, rng, tables.first, tables.last_value, shared=(tables.words,))
        if tabulated is None:
            return values
    has_search_loop = model.family.discrete
    if has_search_loop and namespace(rng.state) is np and _has_long_searches(model, predictors[0]):
        direct = _sample_in_order(rng, model, predictors, trials)
    else:
        direct = rowwise(_sample, rng, model, predictors, trials, loops=has_search_loop)
    if namespace(direct) is np:
        check_normalization(model, predictors, trials, direct)
    return direct if tables is None else namespace(direct).where(tabulated, values, direct)


def _look_up_by_row(sampler: Sampler, streams: Stream) -> Any:
    """Return what `_draw` does from tables alone, reading each row's table while it is cached."""
    assert sampler.tables
    words, *by_row = sampler.tables
    rng = Stream(streams.state.T).fork(np.arange(sampler.row_count)[:, None])
    tables = AliasTables(words, *(jnp.atleast_2d(values).T for values in by_row))
    return lax.optimization_barrier(tables.sample(rng).astype(np.uint16)).T.astype(float)


def _has_long_searches(model: Model, mean: np.ndarray) -> bool:
    return model.links[0].name == "log" and mean.max() > _MIN_SORTED_LOG_MEAN


def _sample_in_order(rng: Stream, model: Model, predictors: list, trials: np.ndarray) -> np.ndarray:
    """Draw in order of the means, since a block searches up to its largest count."""
    shape = rng.state.shape
    # A sort of bytes takes one pass, and an eighth of a logarithm is close enough.
    coarse = (8 * predictors[0]).clip(-127, 127)
    order = np.argsort(np.broadcast_to(coarse.astype(np.int8), shape), axis=None, stable=True)

    def reorder(values: np.ndarray) -> np.ndarray:
        is_constant = values.ndim == 1 and (values == values[0]).all()
        return values[:1] if is_constant else np.broadcast_to(values, shape).ravel()[order]

    rng, predictors, trials = jax.tree.map(reorder, (rng, predictors, trials))
    drawn = np.empty(len(order))
    drawn[order] = rowwise(_sample, rng, model, predictors, trials, loops=True)
    return drawn.reshape(shape)


def _look_up(rng: Stream, first: np.ndarray, last: np.ndarray, words: np.ndarray) -> Any:
    return AliasTables(words, first, last).sample(rng).astype(float)


def _sample(rng: Stream, model: Model, predictors: list, trials: jax.Array) -> Any:
    return model.family.sample(rng, model.distribution(predictors, trials).row)
