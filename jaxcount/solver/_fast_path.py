"""The fast path, which finishes most fits of a large batch, on the host or in a trace."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..model import BatchMask, Params
from ..numerics import namespace
from ..objectives import LooseModes, Objective, SinglePrecision, convert_to_float32
from ._local_maxima import may_have_higher_maximum
from ._newton import StepStrategy, maximise
from ._problem import Problem
from ._solution import Solution
from ._start import compute_start_values

# The decrement from which one more step nearly always meets the tolerance.
_APPROACH_TOLERANCE, _MIXED_APPROACH_TOLERANCE = 1e-4, 3e-4
# A traced batch waits for its slowest element, so all of them must meet it in that one step.
_TRACED_TARGET = 1e-6
_MAX_ITERATIONS, _MAX_MIXED_ITERATIONS = 12, 30

#: `run_fast_path`, or its traced form.
type FastPath = Callable[..., tuple[Solution, BatchMask]]


def run_fast_path(
    problem: Problem,
    start: Params | None,
    *,
    well_specified: bool,
    objective: Objective | None = None,
) -> tuple[Solution, BatchMask]:
    """Return the maxima, with slow or unusual fits as failed, and which need a multistart.

    A cheaper objective approaches them if there is one. An `objective` must equal that of
    `problem`, and can have another data layout. A mixed problem needs a `start`, and its caller
    decides on the multistart.
    """
    objective, region = objective or problem.objective, problem.build_region()
    is_traced, active = namespace(start, problem.data.response) is not np, None
    run_newton = partial(
        maximise, region=region, strategy=StepStrategy.direct, iterations=_MAX_ITERATIONS
    )
    if start is None:
        start = compute_start_values(convert_to_float32(problem.likelihood))
    if problem.is_plain:
        target = _TRACED_TARGET if is_traced else None
        approach = run_newton(
            SinglePrecision(convert_to_float32(objective)),
            start,
            tolerance=_APPROACH_TOLERANCE,
            target=target,
        )
        start, active = approach.params, approach.decrement < _APPROACH_TOLERANCE
    if not problem.is_mixed:
        solution = Solution.from_result(problem, run_newton(objective, start, active=active))
        return solution, may_have_higher_maximum(problem, solution, well_specified=well_specified)
    if not is_traced:  # where a second objective would double the compilation
        loose = LooseModes.build(objective, problem.latent)
        start = run_newton(loose, start, tolerance=_MIXED_APPROACH_TOLERANCE).params
    iterations = _MAX_ITERATIONS if is_traced else _MAX_MIXED_ITERATIONS
    result = run_newton(objective, start, strategy=StepStrategy.backtracking, iterations=iterations)
    solution = Solution.from_result(problem, result)
    return solution, solution.failed
