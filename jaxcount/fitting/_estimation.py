"""From a model and its data to estimates, for one response or for a batch in chunks."""

from collections.abc import Callable

from ..design import Dataset
from ..engine import Estimates
from ..inference import estimate
from ..model import select_batch
from ..runtime import map_chunks
from ..solver import Problem, Solution, solve
from ._chunks import split_into_chunks
from ._specification import Specification


def estimate_one(
    spec: Specification, data: Dataset, solver: Callable[[Problem], Solution] = solve
) -> Estimates:
    """As a batch of one."""
    problem, counts = (
        spec.regression(data).problem(data.response[None]),
        spec.weighting(data).counts,
    )
    return estimate(spec.model, problem, solver(problem), spec.cov, counts, spec.dependence(data))


def estimate_many(
    spec: Specification, data: Dataset, progress: bool = False, total_fit_count: int | None = None
) -> Estimates:
    """`total_fit_count` is the number of fits in all, if these are part of more."""
    regression, count = spec.regression(data), len(data.response)

    def fit_chunk(chunk: range) -> Estimates:
        batch_indices = slice(chunk.start, chunk.stop)
        problem = select_batch(regression, batch_indices).problem(data.response[batch_indices])
        solution = solve(problem, total_fit_count=total_fit_count or count)
        counts = spec.weighting(data).select_fits(batch_indices).counts
        dependence = spec.dependence(data, batch_indices)
        return estimate(spec.model, problem, solution, spec.cov, counts, dependence).to_keep(count)

    return Estimates.join(
        map_chunks(fit_chunk, split_into_chunks(data), label="fits", progress=progress)
    )
