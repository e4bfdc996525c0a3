"""Summaries of refitted replicates, from which plots take their bands."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..engine import Block, Refitter, estimates
from ..fitting import Results, Simulator, report_failures
from ..runtime import map_chunks, split

# Blocks do not depend on the number of threads, so that a seed repeats a randomised summary.
_ELEMENTS_PER_BLOCK = 1 << 16


def summarize_refits(
    fit: Results, draws: int, seed: int, summarize: Callable[[Results, int], np.ndarray]
) -> np.ndarray:
    """Return `summarize(refits, first_replicate)` for blocks of replicates, joined on axis 0.

    `refits` is a batch with a row for each observation. Failed refits are reported and left out.
    """
    simulator, expanded = Simulator.build(fit, seed), fit.expanded()
    refitter = Refitter.build(simulator.fitted)

    def summarize_block(replicates: range) -> np.ndarray | None:
        responses = np.asarray(simulator.draw(Block(replicates)))
        problem, solution = refitter.refit(responses, draws)
        if not (indices := np.flatnonzero(~solution.failed)).size:
            return None
        data = replace(expanded.data, response=responses[indices])
        maxima = estimates(fit.spec.model, problem, solution).select(indices)
        return summarize(Results(fit.spec, data, maxima), replicates.start)

    blocks = split(draws, max(_ELEMENTS_PER_BLOCK // simulator.row_count, 1))
    summaries = map_chunks(summarize_block, blocks, label="replicates", progress=True)
    if not (succeeded := [summary for summary in summaries if summary is not None]):
        raise ValueError(f"All {draws} refits failed, so there is no band. Give refit=False.")
    values = np.concatenate(succeeded)
    report_failures(draws - len(values), draws, "replicates")
    return values
