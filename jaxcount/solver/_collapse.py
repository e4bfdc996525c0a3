"""The same likelihoods in fewer terms, from histograms of the counts."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from ..model import Array, Constant, ModelData, select_batch
from ..runtime import map_blocks, round_up_batch_size, round_up_size
from ._problem import Problem

# A bin costs about a tenth of the row that it replaces. Wider histograms lose digits.
_MAX_BINS_PER_ROW, _MAX_BIN_COUNT = 5, 4096
# So few rows cost no more than a histogram, each width of which would be another executable.
_MAX_DIRECT_ROW_COUNT = 16
# Up to here, a matrix product is quicker than a running sum.
_MAX_PRODUCT_WIDTH = 128
# A frequency table needs a kind of row for every so many rows, or fewer.
_MIN_ROWS_PER_KIND = 32


def find_distinct_rows(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of one row of each kind, and every row's kind, for (c, n) `columns`."""
    order = np.lexsort(columns)
    is_first = np.append(True, (columns[:, order[1:]] != columns[:, order[:-1]]).any(axis=0))
    kinds = np.empty(len(order), np.int32)
    kinds[order] = is_first.cumsum() - 1
    return order[is_first], kinds


def _compute_histograms(
    problem: Problem, first_bins: np.ndarray | int, bin_count: int
) -> np.ndarray:
    """Return the (batch, bins) total weights. A row's bin is its `first_bins` plus its count."""
    data = problem.data
    is_unweighted = data.weights.ndim == 1 and (data.weights == 1).all()

    def count_block(block: slice) -> np.ndarray:
        subset = select_batch(data, block)
        bins = np.empty((subset.batch_size, subset.row_count), np.intp)
        bins[...] = subset.response
        bins += np.arange(0, subset.batch_size * bin_count, bin_count)[:, None]
        if np.ndim(first_bins):
            bins += first_bins
        weights = None if is_unweighted else np.broadcast_to(subset.weights, bins.shape).ravel()
        totals = np.bincount(bins.ravel(), weights, subset.batch_size * bin_count)
        return totals.reshape(-1, bin_count).astype(float, copy=False)

    return map_blocks(count_block, data.batch_size, data.row_count)


def collapse_to_frequency_table(problem: Problem) -> Problem:
    """Return `problem` with a row for each kind of row and count, if that is much shorter."""
    data, family = problem.data, problem.model.family
    arrays = [*(design.columns for design in data.designs), *data.offsets, data.trials]
    is_shared = problem.basis.ndim == 2 and all(
        array.ndim == 1 for array in arrays[len(data.designs) :]
    )
    if (
        not family.discrete
        or family.quasi
        or not is_shared
        or data.row_count < 2 * _MIN_ROWS_PER_KIND
    ):
        return problem
    columns = np.vstack([np.broadcast_to(a, (*a.shape[:-1], data.row_count)) for a in arrays])
    if len(np.unique(columns.sum(axis=0))) > data.row_count // _MIN_ROWS_PER_KIND:
        return problem
    (examples, kinds), values = (
        find_distinct_rows(columns),
        round_up_batch_size(int(data.response.max()) + 1),
    )
    if (bin_count := len(examples) * values) > data.row_count // 2:
        return problem
    kind, value = np.divmod(np.arange(bin_count), values)
    table = data._replace(response=np.zeros(1)).select_rows(examples[kind])
    response = np.clip(value, *family.support(table.trials)).astype(float)
    weights = _compute_histograms(problem, kinds * values, bin_count)
    return problem.with_data(table._replace(response=response, weights=weights))


def get_max_bin_count(problem: Problem) -> int:
    """Return the widest histogram that would save work, or 0 if the model cannot use one."""
    data, family = problem.data, problem.model.family
    if family.split() is None or data.row_count <= _MAX_DIRECT_ROW_COUNT:
        return 0
    part = family.parts.index("dispersion")
    if not isinstance(data.designs[part], Constant) or data.offsets[part].shape[-1] > 1:
        return 0
    if any(term.part == part for term in problem.latent.terms):
        return 0
    return min(_MAX_BINS_PER_ROW * data.row_count, _MAX_BIN_COUNT)


def add_survival_counts(problem: Problem) -> Problem:
    """Return `problem` with what `HistogramLikelihood` needs, if its family and counts suit it."""
    if not (max_bin_count := get_max_bin_count(problem)):
        return problem
    if (bin_count := round_up_size(int(problem.data.response.max()) + 1)) > max_bin_count:
        return problem
    frequencies = _compute_histograms(problem, 0, bin_count)
    if bin_count <= _MAX_PRODUCT_WIDTH:
        return problem._replace(survival_counts=frequencies @ np.tri(bin_count, bin_count - 1, -1))
    return problem._replace(survival_counts=frequencies[:, ::-1].cumsum(axis=1)[:, -2::-1])


def trace_survival_counts(data: ModelData, bin_count: int) -> Array:
    """Return the same in a trace. Those of a response with a count of `bin_count` are wrong."""
    bins = jnp.minimum(data.response, bin_count - 1).astype(np.int32)
    # With the batch last, as a row loop reads them.
    indices = bins * data.batch_size + np.arange(data.batch_size, dtype=np.int32)[:, None]
    frequencies = (
        jnp.zeros(bin_count * data.batch_size)
        .at[indices]
        .add(data.weights, mode="promise_in_bounds")
    )
    rows = frequencies.reshape(bin_count, -1)
    _, totals = lax.scan(lambda total, row: (total + row, total), 0 * rows[0], rows, reverse=True)
    return totals.T
