"""A likelihood whose expensive term is summed over a histogram of the counts."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

import jax
import numpy as np
from jaxtyping import Float

from ..families import Family
from ..model import Array, Model, ModelData, Params, assign
from ._likelihood import Evaluation, Likelihood, Objective

#: For each j = 0, 1, ..., the total weight of the rows whose count exceeds j.
SurvivalCounts = Float[Array, "batch counts"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HistogramLikelihood:
    """The two terms of `Family.split`. With one dispersion, the second needs only the counts."""

    by_row: Objective
    by_count: Likelihood
    #: The indices of the dispersion's coordinates, of which there is at most one.
    indices: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def build(
        cls,
        likelihood: Likelihood,
        survival_counts: SurvivalCounts,
        wrap: Callable[[Likelihood], Objective],
    ) -> HistogramLikelihood:
        """`wrap` builds the objective of the term that is summed over rows."""
        (model, data), part = likelihood, likelihood.model.family.parts.index("dispersion")
        by_row, by_count = _split_family(model.family)
        counts = np.arange(survival_counts.shape[1], dtype=float)
        designs, offsets = (data.designs[part],), (data.offsets[part],)
        table = ModelData(counts, designs, offsets, survival_counts, np.ones(1))
        return cls(
            wrap(Likelihood(Model(by_row, model.links), data)),
            Likelihood(Model(by_count, (model.links[part],)), table),
            tuple(range(data.slices[part].start, data.slices[part].stop)),
        )

    def evaluate(self, params: Params) -> Evaluation:
        value, score, information = self.by_row.evaluate(params)
        counts = self.by_count.evaluate(params[:, list(self.indices)])
        for index in self.indices:
            score = assign(score, np.s_[:, index], score[:, index] + counts.score[:, 0])
            entry = np.s_[:, index, index]
            information = assign(
                information, entry, information[entry] + counts.information[:, 0, 0]
            )
        return Evaluation(value + counts.value, score, information)


@lru_cache(maxsize=64)
def _split_family(family: Family) -> tuple[Family, Family]:
    """Return the same objects each time, since they are part of an executable's key."""
    terms = family.split()
    assert terms
    return terms
