"""The thresholds that route a job to an execution path. No estimate depends on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass(frozen=True)
class SolverPlan:
    """The job sizes from which each optimisation amortises its compilation.

    A job's element count is its number of fits times their rows, over all of its chunks.
    """

    #: A smaller batch always takes the path of a single fit.
    min_batch_size: int = 8
    #: To replace sums over rows by sums over a histogram of the counts.
    min_histogram_elements: float = 50_000
    #: To approach each maximum in float32 with no line search.
    min_fast_path_elements: float = 1_000_000
    #: The same for a mixed model, whose fast path approximates the modes instead.
    min_mixed_fast_path_elements: float = 20_000
    #: To trace the whole fast path into one executable, on a CPU and on an accelerator.
    min_traced_elements: float = 5_000_000
    min_accelerator_elements: float = 1_000_000
    #: The same for a mixed or REML solver, which takes longer to compile.
    min_traced_latent_elements: float = 100_000_000
    min_accelerator_latent_elements: float = 10_000_000
    #: The host's overhead for each fit that those two paths save, as an equivalent row count.
    fast_path_rows_per_fit: int = 20
    traced_rows_per_fit: int = 200
    #: A traced solver holds the product of each pair of columns for each row.
    max_traced_parameter_count: int = 48
    max_traced_product_count: int = 1 << 24
    #: The most entries in the curvature of a traced solver's latent effects.
    max_traced_matrix_size: int = 1 << 14
    #: A block of nested groups takes this many times the work of a dense corner of its size.
    nested_block_cost: float = 2
    #: With more parameters, matrix products beat a loop over the rows on a CPU.
    max_row_loop_parameter_count: int = 16
    #: With fewer rows, a replicate's own moments are a better start than its parent's estimates.
    min_warm_start_row_count: int = 64
    #: The most elements and fits in one chunk, on a CPU and on an accelerator.
    max_chunk_elements: int = 1 << 20
    max_chunk_size: int = 1 << 13
    max_accelerator_chunk_elements: int = 1 << 25
    max_accelerator_chunk_size: int = 1 << 16
    #: The most elements that a traced executable processes at once on a CPU, within its cache.
    max_tile_elements: int = 1 << 14
    #: A batch of wide models whose covariances have more entries recomputes them when needed.
    max_covariance_elements: int = 1 << 25
    #: A factor is absorbed from this many levels, if dummies would also take several seconds:
    #: their cost is the row count times the square of the level count.
    min_absorbed_level_count: int = 100
    min_absorbed_dummy_cost: float = 2e9
    #: An absorbed factor with more levels gets no dummies, even for an operation that needs them.
    max_dummy_level_count: int = 1_000
    #: If set, a CPU stands in for an accelerator with this many bytes of memory.
    stand_in_memory_bytes: int | None = None


_DEFAULT_PLAN = SolverPlan()
_plan = ContextVar("solver_plan", default=_DEFAULT_PLAN)


def get_plan() -> SolverPlan:
    """Return the plan of the current context, which worker threads and processes inherit."""
    return _plan.get()


@contextmanager
def use_plan(plan: SolverPlan) -> Iterator[None]:
    """Route the enclosed jobs by `plan`."""
    with _plan.set(plan):
        yield
