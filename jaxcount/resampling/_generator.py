"""The model that generates a test's replicates, and a second level of replicates from theirs."""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from ..engine import Block, Estimates, Fitted, MixedSampler, Refitter, Responses, Sampler, Seed
from ..fitting import Results, Simulator, expand_observations, refit
from ..inference import Weighting, sum_weighted
from ..numerics import Stream
from ..solver import Status
from ._sample import Sample
from ._simulation import Source

# From this many observations for each parameter, the bias of a dispersion leaves tests their level.
_MIN_OBSERVATIONS_PER_PARAMETER = 10
# Rows fork a replicate's stream by their index, and random effects from 1 << 62.
_SECOND_LEVEL_STREAM = 1 << 61


def should_use_reml(fit: Results, calibrate: bool | None) -> np.ndarray:
    """Return whether to simulate each response from its REML estimates.

    With few rows, maximum likelihood makes a dispersion much too small. The distribution of a
    statistic of misfit depends on it, so replicates with that dispersion give a liberal test.
    """
    is_biased = fit.spec.estimator == "ml" and "dispersion" in fit.data.designs
    # Outside the exponential families, compiling REML can take over a minute. So can its search for
    # the mean's mode under a link that allows several, or one on a boundary.
    link = fit.spec.model.links[0]
    is_quick = fit.family.exponential and (link.unitless or link.name in fit.family.concave_links)
    is_requested = is_quick if calibrate is None else calibrate
    is_small = fit.observations < _MIN_OBSERVATIONS_PER_PARAMETER * fit.rank
    is_supported = not (fit.data.random or fit.data.smooths or fit.data.crossed_columns)
    applies = bool(is_biased and is_requested and is_supported)
    if not (applies and is_small.any()):
        return np.zeros(fit.estimates.status.size, bool)
    # With fewer nonzero responses than parameters, REML's dispersion may have no finite estimate.
    return np.atleast_1d(is_small & (fit.measure_fits(_count_nonzero_responses) >= fit.rank))


def _count_nonzero_responses(fitted: Fitted, weighting: Weighting) -> np.ndarray:
    return sum_weighted(fitted.response != 0, weighting.counts)


def build_generating_fit(fit: Results, use_reml: np.ndarray) -> Results:
    """Return `fit` with REML estimates where `use_reml`, unless that fit fails."""
    if not (indices := np.flatnonzero(use_reml)).size:
        return fit
    subset = fit.select_fits(indices) if fit.is_batch else fit
    adjusted = refit(replace(fit.spec, estimator="reml"), subset.data)
    is_usable = adjusted.estimates.status != Status.failed
    if not fit.is_batch:
        return adjusted if is_usable else Results(adjusted.spec, fit.data, fit.estimates)
    joined = Estimates.join(x.estimates._replace(covariance=None) for x in (fit, adjusted))
    positions = np.arange(len(use_reml))
    positions[indices[is_usable]] = len(use_reml) + np.flatnonzero(is_usable)
    return Results(adjusted.spec, fit.data, joined.select(positions))


class Generator(NamedTuple):
    """Draws a parent batch's replicates, and keeps their random streams for the second level."""

    #: It draws from the generating fits, and has the fits themselves as `fitted`.
    simulator: Simulator
    source: Source
    #: If `source` has REML estimates and there is a second level, it refits the replicates alike.
    reml_refitter: Refitter | None = None

    @classmethod
    def build(
        cls, fit: Results, generating: Results, seeds: list[Seed], use_reml: bool, calibrate: bool
    ) -> Self:
        # If any response of the whole batch uses REML, `generating` has that estimator for all.
        source = Simulator.build(generating if use_reml else fit, *seeds)
        if not use_reml:
            return cls(source, source)
        simulator = source._replace(fitted=expand_observations(fit))
        return cls(simulator, source, Refitter.build(source.fitted) if calibrate else None)

    @property
    def row_count(self) -> int:
        return self.source.row_count

    def draw(self, block: Block, total_fit_count: int = 0) -> tuple[Responses, Stream]:
        return self.source.draw(block, total_fit_count), block.streams(self.simulator.keys)


def draw_second_level(
    sample: Sample, streams: Stream, reml_refitter: Refitter | None
) -> tuple[np.ndarray, Responses | None]:
    """Draw a response from each replicate's own fit. Return those that have one, and the draws."""
    if reml_refitter is not None:
        parents, responses = sample.parent_indices, sample.rows.response
        refits = reml_refitter.take(parents).refit(responses, len(parents))
        sample = Sample(refits, sample.regression, parents)
    if not (indices := np.flatnonzero(~sample.refits.solution.failed)).size:
        return indices, None
    fitted = sample.fitted.select_fits(indices)
    sampler: Sampler | MixedSampler
    sampler = rows = Sampler(
        fitted.regression.model, fitted.predictors(), fitted.regression.trials, None
    )
    if groupings := fitted.regression.groupings:
        sampler = MixedSampler(rows, groupings, fitted.estimates.finite)
    return indices, sampler.draw_from(Stream(streams.state[indices]).fork(_SECOND_LEVEL_STREAM))
