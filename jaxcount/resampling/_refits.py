"""A bootstrap's refits, by either scheme. Their data are not kept, since the seed gives them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from operator import attrgetter
from typing import Any, Self

import numpy as np
import pandas as pd

from ..design import AbsorbedFactor, Dataset, check_size
from ..engine import Block, Estimates, Fitted, Refits, Refitter, Regression, Responses, coefficients
from ..fitting import Results, Simulator, Specification
from ..inference import (
    Correction,
    Estimability,
    Reference,
    Satterthwaite,
    Weighting,
    estimate,
    needs_cr2,
)
from ..runtime import map_chunks
from ._resamples import Copies, Jackknife, Resamples, count_units, get_cluster_codes
from ._reweighted import Reweighter, expand_resamples, repeated
from ._simulation import ParentBatch, Simulation, Source, Summarise

# In standard errors: a step so short that any function of the parameters is linear over it.
_NUDGE = 1e-3
#: Coefficients, and the effects of any large factor.
type _Perturbed = tuple[np.ndarray, np.ndarray]


class BootstrapResults(Results, ABC):
    """The `draws` refits of each of the parent's responses in turn."""

    def __init__(self, parent: Results, simulation: Simulation, estimates: Estimates) -> None:
        spec = parent.spec.select_fits(np.arange(len(estimates.status)) // simulation.draws)
        super().__init__(spec, parent.data, estimates, parent.weights)
        del self.data  # which is made when it is needed
        self.parent, self.draws = parent, simulation.draws
        self.simulation = Simulation(simulation.draws, simulation.seed)
        if parent.is_batch:
            self.spec = parent.spec.select_fits(self.parent_indices)

    @classmethod
    def run(cls, parent: Results, simulation: Simulation) -> Self:
        draws, responses = simulation.draws, parent.estimates.status.size
        parent_batches = simulation.parent_batches([parent], draws, cls._list_shapes(parent))
        chunks = simulation.map_parent_batches(
            partial(cls._refit, draws * responses), parent_batches
        )
        if not parent.is_batch:
            return cls(parent, simulation, chunks[0])
        positions = np.concatenate(
            [np.zeros(0, int), *(parent_batch.positions for parent_batch in parent_batches)]
        )
        # A failed fit stands for its own refits.
        if (failed := np.setdiff1d(np.arange(responses), positions)).size:
            chunks.append(parent.estimates.select(failed.repeat(draws)).to_keep(draws * responses))
        order = np.argsort(np.concatenate([positions, failed]).repeat(draws), stable=True)
        return cls(parent, simulation, Estimates.join(chunks).select(order))

    @cached_property
    def data(self) -> Dataset:  # type: ignore[override]
        """The parent's, with neither the refits' responses nor their weights."""
        rows = self._select_rows(self.parent)
        if not rows.is_batch:
            return rows.data
        check_size("the refits' data", len(self.index) * len(rows.data.index))
        return rows.data.select_fits(self.parent_indices)

    @property
    def terms(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        return self.parent.terms

    @property
    def factor(self) -> AbsorbedFactor | None:
        return self.parent.factor

    @cached_property
    def index(self) -> pd.Index:
        if not self.parent.is_batch:
            return pd.RangeIndex(self.draws)
        responses = self.parent.index
        names = [responses.name or "response", "replicate"]
        return pd.MultiIndex.from_product(
            [responses.to_flat_index(), range(self.draws)], None, names
        )

    @cached_property
    def estimability(self) -> Estimability:
        return Estimability(self.fitted)

    @cached_property
    def correction(self) -> Correction | None:
        """Refits have as many rows as their parent, so they need one only if it does."""
        return self.parent.correction and super().correction

    @property
    def parent_indices(self) -> np.ndarray:
        return np.arange(len(self.index)) // self.draws

    def split_by_replicate(self, values: np.ndarray) -> np.ndarray:
        """Return (refits, m) values as (draws, responses, m)."""
        return values.reshape(-1, self.draws, values.shape[-1]).swapaxes(0, 1)

    def _repeat_for_refits(self, values: np.ndarray) -> np.ndarray:
        """From a number for each response, or one for them all."""
        return np.broadcast_to(values, self.parent.estimates.status.size).repeat(self.draws)

    def select_fits(self, i: int | np.ndarray) -> Results:
        if isinstance(i, np.ndarray):
            data = replace(self.data, response=self.response, weights=self.weighting.values)
            return Results(
                self.spec.select_fits(i),
                data.select_fits(i),
                self.estimates.select(i),
                self.weights,
            )
        parent_index, replicate = divmod(i, self.draws)
        fit, source = self._source_of(parent_index)
        [drawn] = map_chunks(source.draw, [Block(range(replicate, replicate + 1))])
        data = self._with_replicate(fit, np.asarray(drawn)[0])
        return Results(self.spec.select_fits(i), data, self.estimates.select(i), self.weights)

    def compute_accelerations(
        self, of: Callable[[np.ndarray], np.ndarray]
    ) -> list[tuple[Any, np.ndarray]]:
        """Yield each parent batch's positions, and BCa's acceleration of each function."""
        return [
            (parent_batch.positions, self._compute_acceleration(of(params).swapaxes(0, 1)))
            for parent_batch, params in self._perturbed
        ]

    @cached_property
    def drawn(self) -> np.ndarray:
        """All that was drawn. A failed fit has zeros."""
        row_count = len(self.data.index)
        check_size("the replicates' data", len(self.index) * row_count)
        values = np.zeros((len(self.index) // self.draws, self.draws, row_count))
        for parent_batch in self._parent_batches:
            source = self._build_source(parent_batch.fits[0], *parent_batch.seeds)
            block = Block(range(self.draws), np.arange(len(parent_batch.seeds)))
            chunks = self.simulation.run(source, _as_drawn, [block], 0)
            values[parent_batch.positions] = np.concatenate(chunks).reshape(
                -1, self.draws, row_count
            )
        return values.reshape(-1, row_count)

    @cached_property
    def _parent_batches(self) -> list[ParentBatch]:
        return self.simulation.parent_batches(
            [self.parent], self.draws, self._list_shapes(self.parent)
        )

    @cached_property
    def _perturbed(self) -> list[tuple[ParentBatch, np.ndarray]]:
        """(fits, perturbations, k) parameters, whose spread shows how skewed the scores are."""

        def process_batch(
            simulation: Simulation, parent_batch: ParentBatch
        ) -> tuple[ParentBatch, np.ndarray]:
            [(source, summarise, replicates)] = map_chunks(self._build_perturbation, [parent_batch])
            block = Block(replicates, np.arange(fits := len(parent_batch.seeds)))
            total_fit_count, shown = (
                len(replicates) * self.parent.estimates.status.size,
                self.parent.coefficients,
            )
            check_size("the perturbations of method='bca'", total_fit_count * len(shown.labels))
            chunks = simulation.run(source, summarise, [block], total_fit_count)
            params = shown.convert_estimates(*map(np.concatenate, zip(*chunks)))
            return parent_batch, params.reshape(fits, len(replicates), -1)

        return self.simulation.map_parent_batches(process_batch, self._parent_batches)

    @cached_property
    def _source_of(self) -> Callable[[int], tuple[Results, Source]]:
        return _Sources(self.parent, self.simulation.seeds(self.parent), type(self)._build_source)

    @classmethod
    def _refit(
        cls, total_fit_count: int, simulation: Simulation, parent_batch: ParentBatch
    ) -> Estimates:
        source = cls._build_source(parent_batch.fits[0], *parent_batch.seeds)
        refit = partial(_to_keep, cls._build_refitter(parent_batch.fits[0], source))
        block = Block(range(simulation.draws), np.arange(len(parent_batch.seeds)))
        return Estimates.join(simulation.run(source, refit, [block], total_fit_count))

    @staticmethod
    def _list_shapes(parent: Results) -> np.ndarray | None:
        """Those of `Simulation.parent_batches`."""
        return None

    @staticmethod
    def _select_rows(fit: Results) -> Results:
        """The fit with the rows that its refits have."""
        return fit

    @staticmethod
    @abstractmethod
    def _build_source(fit: Results, *seeds: Any) -> Source: ...

    @staticmethod
    @abstractmethod
    def _build_refitter(fit: Results, source: Any) -> Summarise[Estimates]: ...

    @abstractmethod
    def _with_replicate(self, fit: Results, drawn: np.ndarray) -> Dataset: ...

    @abstractmethod
    def _build_perturbation(
        self, parent_batch: ParentBatch
    ) -> tuple[Source, Summarise[_Perturbed], range]: ...

    @abstractmethod
    def _compute_acceleration(self, values: np.ndarray) -> np.ndarray: ...


class Simulated(BootstrapResults):
    """Of responses drawn from the fitted model."""

    @cached_property
    def response(self) -> np.ndarray:
        if (self.data.weights != 1).any() and self.data.weights.ndim == 2:
            raise ValueError(
                "The responses have weights of their own, so their replicates have different "
                "rows. Take one refit at a time, as in refits[0]."
            )
        return self.drawn

    @staticmethod
    def _select_rows(fit: Results) -> Results:
        return fit.expanded() if fit.data.weights.ndim == 1 else fit

    @staticmethod
    def _build_source(fit: Results, *seeds: Any) -> Simulator:
        return Simulator.build(fit, *seeds)

    @staticmethod
    def _build_refitter(fit: Results, source: Simulator) -> Summarise[Estimates]:
        return partial(_refit_responses, fit.spec, Refitter.build(source.fitted))

    def _with_replicate(self, fit: Results, drawn: np.ndarray) -> Dataset:
        return replace(fit.expanded().data, response=np.array(drawn))

    def _build_perturbation(
        self, parent_batch: ParentBatch
    ) -> tuple[Source, Summarise[_Perturbed], range]:
        source = Simulator.build(parent_batch.fits[0], *parent_batch.seeds)
        original = Refitter.build(source.fitted).refit_original()
        return source, partial(_step_along_scores, self.spec, original), range(self.draws)

    def _compute_acceleration(self, values: np.ndarray) -> np.ndarray:
        """A sixth of the skewness of the score in the least favourable direction (Efron, 1987)."""
        return _compute_skewness(values) / 6


class Resampled(BootstrapResults):
    """Of the fit's own cases or clusters. Arrays by row are of the original rows."""

    @cached_property
    def weighting(self) -> Weighting:
        return repeated(self.parent, self.drawn, self.parent_indices)

    @property
    def observations(self) -> np.ndarray:
        if get_cluster_codes(self.parent) is None and self.regression.trials.all():
            return self._repeat_for_refits(self.parent.observations)
        return super().observations

    @property
    def response(self) -> np.ndarray:
        return np.broadcast_to(self.data.response, (len(self.index), len(self.data.index)))

    @property
    def fitted(self) -> Fitted:
        if self.data.random:
            raise ValueError(
                "Each resample has its own groups, and so its own random effects. Take the refits "
                "one at a time, as in refits[0]."
            )
        return self.estimability.fitted

    @cached_property
    def estimability(self) -> Estimability:
        regression = self.regression._replace(weights=self.weighting.on_likelihood)
        return Estimability(Fitted(regression, self.response, self.estimates))

    @cached_property
    def _grouped_rows(self) -> tuple[Regression, np.ndarray]:
        if not self.data.random:
            return super()._grouped_rows
        check_size("the resampled designs", self.drawn.size * len(self.labels))
        rows = expand_resamples(self.parent, self.drawn, self.parent_indices)
        return rows.regression, rows.weighting.counts

    @cached_property
    def _sandwich_reference(self) -> Reference | None:
        if self.data.cluster is None:
            return super()._sandwich_reference
        check_size("the resampled designs", self.drawn.size * len(self.labels))
        regression, response, weighting, cluster = expand_resamples(
            self.parent, self.drawn, self.parent_indices
        )
        uses_cr2 = needs_cr2(self.spec.small_sample, weighting.counts, cluster, self._mean_rank)
        fitted = Fitted(regression, response, self.estimates)
        return (
            Satterthwaite(fitted, self.covariance, weighting.counts, cluster, uses_cr2)
            if uses_cr2.any()
            else None
        )

    def select_fits(self, i: int | np.ndarray) -> Results:
        if isinstance(i, np.ndarray) and (
            get_cluster_codes(self.parent) is not None or self.weighting.kind != "frequency"
        ):
            raise ValueError("Take the refits of these resamples one at a time, as in refits[0].")
        return super().select_fits(i)

    @staticmethod
    def _list_shapes(parent: Results) -> np.ndarray:
        units = count_units(parent).sum(axis=1, keepdims=True)
        return np.broadcast_to(units, (parent.estimates.status.size, 1))

    @staticmethod
    def _build_source(fit: Results, *seeds: Any) -> Resamples:
        return Resamples.build(fit, *seeds)

    @staticmethod
    def _build_refitter(fit: Results, source: Any) -> Summarise[Estimates]:
        return Reweighter.build(fit, fit.spec.cov).refit

    def _with_replicate(self, fit: Results, drawn: np.ndarray) -> Dataset:
        data = fit.data
        if (cluster := get_cluster_codes(fit)) is not None:
            return _copy_clusters(data, Copies.build(drawn[None], cluster))
        if (fit.weighting.counts > 1).any():
            return replace(data, weights=drawn)
        return data.rows(np.arange(len(drawn)).repeat(drawn.astype(int)))

    def _build_perturbation(
        self, parent_batch: ParentBatch
    ) -> tuple[Source, Summarise[_Perturbed], range]:
        source = Jackknife.build(parent_batch.fits[0], *parent_batch.seeds)
        refit = Reweighter.build(parent_batch.fits[0], "hessian").refit
        get_estimates = attrgetter("params", "levels")
        return source, lambda *chunk: get_estimates(refit(*chunk)), source.replicates

    def _compute_acceleration(self, values: np.ndarray) -> np.ndarray:
        """From the jackknife, in which leaving a unit out reverses its influence."""
        return -_compute_skewness(values) / (6 * np.sqrt(len(values)))


class _Sources:
    """Each response's fit and source. The last is kept, since refits are often taken in order."""

    def __init__(self, parent: Results, seeds: list, build: Callable[..., Source]) -> None:
        self.parent, self.seeds, self.build = parent, seeds, build
        self.last: dict[int, tuple[Results, Source]] = {}

    def __call__(self, parent_index: int) -> tuple[Results, Source]:
        if parent_index not in (last := self.last):
            fit = self.parent.select_fits(parent_index) if self.parent.is_batch else self.parent
            last = self.last = {parent_index: (fit, self.build(fit, self.seeds[parent_index]))}
        return last[parent_index]


def _copy_clusters(data: Dataset, copies: Copies) -> Dataset:
    """Return one resample, in which each copy is a cluster or group with a number of its own."""
    data = data.rows(copies.rows[0])
    if not data.random:
        return replace(data, cluster=copies.cluster[0])
    return data.with_groups([copies.separate_groups(g.codes)[0] for g in data.random.groupings])


def _as_drawn(parent_indices: np.ndarray, drawn: np.ndarray, total_fit_count: int) -> np.ndarray:
    return np.asarray(drawn)


def _to_keep(
    refit: Summarise[Estimates], parent_indices: np.ndarray, drawn: Any, total_fit_count: int
) -> Estimates:
    return refit(parent_indices, drawn, total_fit_count).to_keep(total_fit_count)


def _refit_responses(
    spec: Specification,
    refitter: Refitter,
    parent_indices: np.ndarray,
    responses: Responses,
    total_fit_count: int,
) -> Estimates:
    return estimate(
        spec.model, *refitter.take(parent_indices).refit(responses, total_fit_count), spec.cov
    )


def _step_along_scores(
    spec: Specification,
    original: Refits,
    parent_indices: np.ndarray,
    responses: Responses,
    total_fit_count: int,
) -> _Perturbed:
    """Return the estimates after a short scoring step toward each response."""
    refits = original.take(parent_indices)
    step, level_step = refits.compute_scoring_step(np.asarray(responses))
    problem, solution = refits
    params = coefficients(spec.model, problem, solution.params + _NUDGE * step)[0]
    return params, np.nan_to_num(solution.levels, posinf=0, neginf=0) + _NUDGE * level_step


def _compute_skewness(values: np.ndarray) -> np.ndarray:
    """Along the first axis, and 0 for a constant."""
    centred = values - values.mean(axis=0)
    variance = (centred**2).mean(axis=0)
    return (centred**3).mean(axis=0) / np.where(variance == 0, 1, variance) ** 1.5
