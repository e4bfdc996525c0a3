"""The plans that send a job of any size down one of the solver's paths, to compare them."""

from copy import replace
from math import inf

from jaxcount.runtime import SolverPlan, is_on_cpu, use_plan

_SMALL_BATCH = SolverPlan(
    min_batch_size=0,
    min_histogram_elements=inf,
    min_fast_path_elements=inf,
    min_traced_elements=inf,
    min_accelerator_elements=inf,
)
_HISTOGRAMS = replace(_SMALL_BATCH, min_histogram_elements=0)
_FAST_PATH = replace(_HISTOGRAMS, min_fast_path_elements=0, min_mixed_fast_path_elements=0)
_TRACED = replace(_FAST_PATH, min_traced_elements=0, min_accelerator_elements=0)
_PLANS = {
    "small batch": _SMALL_BATCH,
    "tallies": _HISTOGRAMS,
    "large batch": _FAST_PATH,
    "specialised": _TRACED,
    "accelerator": _TRACED,
}
PATHS = tuple(_PLANS)


def use_path(path, memory_bytes=1 << 30, traces_latent=False):
    """Without an accelerator, the CPU stands in for one that has `memory_bytes`.

    Mixed and REML solvers compile slowly, so only `traces_latent` has them traced too.
    """
    needs_stand_in = path == "accelerator" and is_on_cpu()
    plan = replace(_PLANS[path], stand_in_memory_bytes=memory_bytes if needs_stand_in else None)
    if traces_latent:
        plan = replace(plan, min_traced_latent_elements=0, min_accelerator_latent_elements=0)
    return use_plan(plan)
