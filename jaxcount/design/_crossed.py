"""Several large factors of the mean, and products of factors, kept as codes."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any, Self

import numpy as np
import pandas as pd

from ..runtime._plan import get_plan  # not through the package, which imports JAX
from ._absorbed import MAX_LEVELS_PER_ROW, AbsorbedFactor
from ._factors import Coded
from ._limits import is_design_allowed
from ._rows import reject_rows

#: For each absorbed term, the combinations of its factors' levels that the fitted rows have.
type Cells = dict[tuple[str, ...], np.ndarray]

# Centres come from an iterative solver, which leaves this fraction of a column's size.
_CENTRE_RTOL = 1e-9
_NULL_ATOL = 1e-6


@dataclass(frozen=True)
class AbsorbedFactors(AbsorbedFactor):
    """`codes` is (factor_count, row_count), and counts through all the factors' levels in turn.

    The data determine only sums over a row's levels, so the levels have no coefficients.
    """

    sizes: tuple[int, ...]
    #: The columns that the design would need if only its largest factor were absorbed.
    dummy_count: int
    #: Effects that sum to 0 in each fitted row, and in any other whose sum the data determine.
    null_effects: np.ndarray

    @classmethod
    def build_crossed(
        cls, cells: Cells, values: dict[str, Any], index: pd.Index, **fields: Any
    ) -> Self:
        codes, sizes = [], [len(fitted_cells) for fitted_cells in cells.values()]
        for i, (term, fitted_cells) in enumerate(cells.items()):
            term_codes = pd.Index(fitted_cells).get_indexer(_combine_codes(term, values))
            problem = f"The fitted rows lack the combination of {':'.join(term)} that is"
            reject_rows(
                problem, index, term_codes < 0, "It has no effect, so leave those rows out."
            )
            codes.append(term_codes + sum(sizes[:i]))
        column_count = fields["position"]
        return cls(
            " + ".join(map(":".join, cells)),
            levels=np.arange(sum(sizes)),
            codes=np.array(codes),
            centres=np.zeros((sum(sizes), column_count)),
            is_between=np.zeros(column_count, bool),
            has_intercept=False,
            reference=np.zeros((), int),
            sizes=tuple(sizes),
            null_effects=np.zeros(sum(sizes)),
            **fields,
        )

    @property
    def is_determined(self) -> np.ndarray:
        """Whether the fitted rows determine the sum of each of these rows' effects."""
        return np.abs(self.null_effects[self.codes].sum(axis=0)) < _NULL_ATOL

    def with_blank_codes(self, row_count: int) -> Self:
        return self.with_codes(np.zeros((len(self.sizes), row_count), int))

    def select_replicates(self, indices: int | np.ndarray) -> Self:
        return self

    def with_centres(self, matrix: np.ndarray, centres: np.ndarray, present: np.ndarray) -> Self:
        """Return the factors with the least-squares `centres` of uncentred `matrix`."""
        centred = replace(self, centres=centres)
        residuals = (matrix - centred.gather_centres())[present]
        is_between = np.abs(residuals).max(axis=0) <= _CENTRE_RTOL * np.abs(matrix).max(axis=0)
        return replace(centred, is_between=is_between)

    def centre(self, matrix: np.ndarray) -> np.ndarray:
        centred = np.subtract(matrix, self.gather_centres(), order="F")
        scale = np.abs(self.centres).max(axis=0) * len(self.sizes)
        centred[(np.abs(centred) <= _CENTRE_RTOL * scale) & self.is_between] = 0
        return centred

    def gather_centres(self) -> np.ndarray:
        return sum(self.centres.take(codes, axis=0) for codes in self.codes)


def choose_cells(
    terms: list[list[str]], values: dict[str, Any], row_count: int, dummy_count: int
) -> Cells:
    """Return the terms to absorb, if `dummy_count` columns are slow or too many for the rest."""
    plan = get_plan()
    is_slow = row_count * dummy_count**2 >= plan.min_absorbed_dummy_cost
    if is_design_allowed(row_count, dummy_count) and not is_slow:
        return {}
    cells = {
        tuple(term): np.sort(pd.unique(_combine_codes(tuple(term), values)))
        for term in terms
        if term
        and all(isinstance(values[x], Coded) and values[x].contrasts is None for x in term)
        and prod(len(values[name].levels) for name in term) < 2**63
    }
    max_level_count = MAX_LEVELS_PER_ROW * row_count
    return {
        term: fitted_cells
        for term, fitted_cells in cells.items()
        if plan.min_absorbed_level_count <= len(fitted_cells) <= max_level_count
    }


def _combine_codes(term: tuple[str, ...], values: dict[str, Any]) -> np.ndarray:
    factors = [values[name] for name in term]
    return np.ravel_multi_index([x.codes for x in factors], [len(x.levels) for x in factors])
