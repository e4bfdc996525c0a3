"""The fast path as one executable for one shape: for accelerators, and for very large jobs."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..model import Array, BatchMask, Params, select_batch
from ..objectives import build_row_loops, count_nodes
from ..runtime import (
    get_chunk_size,
    get_plan,
    is_on_cpu,
    map_tiles,
    round_up_batch_size,
    run_compiled,
)
from ._collapse import get_max_bin_count, trace_survival_counts
from ._fast_path import run_fast_path
from ._problem import Estimator, Problem
from ._resident import LANE_COUNT, Padding
from ._solution import Solution, Status

# So that the chunks of a job share one executable, a histogram's width follows the mean of the
# responses' largest counts, which varies little. It must also hold this fraction of them.
_BINS_PER_LARGEST_COUNT, _MIN_BINNED_FRACTION, _MIN_BIN_COUNT = 3, 0.95, 64


def amortises_tracing(fit_count: int, row_count: int, parameter_count: int = 1) -> bool:
    """Return whether a job of this size is worth an executable for its shape."""
    plan = get_plan()
    min_elements = plan.min_traced_elements if is_on_cpu() else plan.min_accelerator_elements
    return (
        0 < parameter_count <= plan.max_traced_parameter_count
        and parameter_count**2 * row_count <= plan.max_traced_product_count
        and fit_count * (row_count + plan.traced_rows_per_fit) >= min_elements
    )


def should_trace(problem: Problem, fit_count: int) -> bool:
    """Latent terms must be random effects that the batch shares, mostly under Laplace's method."""
    latent, row_count, plan = problem.latent, problem.data.row_count, get_plan()
    if not amortises_tracing(fit_count, row_count, len(problem.bounded)):
        return False
    min_elements = (
        plan.min_traced_latent_elements if is_on_cpu() else plan.min_accelerator_latent_elements
    )
    return problem.is_plain or (
        problem.estimator is not Estimator.firth
        and not (latent.factor or latent.serial_terms or problem.penalty)
        and fit_count > 1
        and fit_count * row_count >= min_elements
        and latent.pattern.size <= plan.max_traced_matrix_size
        and latent.is_shared
        and _needs_quadrature(problem).mean() < 0.5
    )


def choose_padding(batch_size: int, row_count: int) -> Padding:
    """A CPU skips the tiles that it does not need. An accelerator computes all that it is given."""
    return Padding(
        max(round_up_batch_size(batch_size), get_chunk_size(row_count) if is_on_cpu() else 0),
        row_count,
    )


def solve_traced(
    problem: Problem, start: Params | None, *, well_specified: bool
) -> tuple[Solution, BatchMask]:
    """Return what `run_fast_path` does."""
    batch_size, is_unsupported = problem.data.batch_size, _needs_quadrature(problem)
    padding = choose_padding(batch_size, problem.data.row_count)
    is_narrow = len(problem.bounded) <= get_plan().max_row_loop_parameter_count
    has_row_loop = (
        is_on_cpu() and is_narrow and problem.is_plain and padding.batch_size >= LANE_COUNT
    )
    bin_count, overflows = _choose_bin_count(problem)
    is_unsupported |= overflows
    problem = problem._replace(latent=replace(problem.latent, nodes=1))
    results = run_compiled(
        _solve_tiles,
        padding.pad_problem(problem),
        None if start is None else padding.pad_batch(start),
        batch_size,
        tile_size=LANE_COUNT if has_row_loop else padding.tile_size,
        bin_count=bin_count,
        has_row_loop=has_row_loop,
        well_specified=well_specified,
    )
    params, covariance, loglik, status, needs_multistart = (
        np.asarray(array)[:batch_size] for array in results
    )
    zeros = np.zeros_like(params)
    solution = Solution(params, zeros, covariance, loglik, status, zeros, zeros[:, :0], zeros)
    return solution.raise_status(Status.failed, is_unsupported), needs_multistart


def _choose_bin_count(problem: Problem) -> tuple[int, BatchMask]:
    """Return the width of the histograms, or 0 for none, and which responses overflow it."""
    if is_on_cpu() and (max_bin_count := get_max_bin_count(problem)):
        largest = np.atleast_2d(problem.data.response).max(axis=1)
        if (quantile := np.quantile(largest, _MIN_BINNED_FRACTION)) < max_bin_count:
            width = max(min(_BINS_PER_LARGEST_COUNT * largest.mean(), max_bin_count), quantile + 1)
            bin_count = round_up_batch_size(max(int(width), _MIN_BIN_COUNT))
            return bin_count, largest >= bin_count
    return 0, np.zeros(1, bool)


def _needs_quadrature(problem: Problem) -> BatchMask:
    latent = problem.latent
    nodes = latent.nodes if problem.estimator is Estimator.ml else 1
    return count_nodes(problem.model.family, problem.data, latent.terms, nodes) > 1


def _solve_tiles(
    problem: Problem,
    start: Params | None,
    batch_size: Any,
    tile_size: int,
    bin_count: int,
    has_row_loop: bool,
    well_specified: bool,
) -> tuple[Array, ...]:
    def solve_tile(indices: Any) -> tuple[Any, ...]:
        tile, tile_start = select_batch((problem, start), indices)
        if bin_count:
            tile = tile._replace(survival_counts=trace_survival_counts(tile.data, bin_count))
        objective = build_row_loops(tile.objective) if has_row_loop else None
        solution, needs_multistart = run_fast_path(
            tile, tile_start, well_specified=well_specified, objective=objective
        )
        params, _, covariance, loglik, status, *_ = solution
        return params, covariance, loglik, status, needs_multistart

    return map_tiles(solve_tile, problem.data.batch_size, tile_size, batch_size)
