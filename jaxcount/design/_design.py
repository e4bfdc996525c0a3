"""The design of one linear predictor, and reading one from a matrix."""

from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

import numpy as np

from ._absorbed import AbsorbedFactor
from ._frames import as_frame, find_column, is_table
from ._limits import check_design_size
from ._numbers import as_numbers
from ._single_precision import LinearRelations

_COLUMN_PREFIXES = {"mean": "x", "dispersion": "z", "zero": "w"}


@dataclass(frozen=True)
class Design:
    """A linear predictor is `matrix @ coefficients + offset`.

    `matrix` is (n, p) and `offset` is (n,). In a batch, either may have a leading axis of B. The
    effect of each row's level of any `factor` is added too.
    """

    matrix: np.ndarray
    offset: np.ndarray
    terms: tuple[str, ...]
    factor: AbsorbedFactor | None = field(default=None, kw_only=True)

    @property
    def coefficient_names(self) -> tuple[str, ...]:
        """`terms`, with those that dummies for any absorbed factor would have."""
        if not (factor := self.factor):
            return self.terms
        level_names = ["Intercept"] * factor.has_intercept + factor.terms
        return tuple(factor.merge(np.array(self.terms, object), np.array(level_names, object)))

    def shifted(self, offset: np.ndarray) -> Design:
        return replace(self, offset=self.offset + offset)

    def rows(self, indices: np.ndarray) -> Design:
        factor = self.factor and self.factor.with_codes(self.factor.codes[..., indices])
        matrix, offset = self.matrix[..., indices, :], self.offset[..., indices]
        return Design(matrix, offset, self.terms, factor=factor)

    def select_fits(self, i: int | np.ndarray) -> Design:
        matrix = self.matrix[i] if self.matrix.ndim == 3 else self.matrix
        offset = self.offset[i] if self.offset.ndim == 2 else self.offset
        factor = self.factor and self.factor.select_replicates(i)
        return Design(matrix, offset, self.terms, factor=factor)

    def columns(self, kept: np.ndarray) -> Design:
        """With the columns in this mask alone."""
        terms = tuple(name for name, is_kept in zip(self.terms, kept) if is_kept)
        factor = self.factor and self.factor.select_columns(kept)
        return Design(self.matrix[..., kept], self.offset, terms, factor=factor)

    def restore_relations(self, relations: LinearRelations) -> None:
        """Make exact, in place, the relations among the columns that float32 has rounded."""
        if relations.rounded_names and self.matrix.ndim == 2:
            for name, values in relations.restore(dict(zip(self.terms, self.matrix.T))).items():
                self.matrix[:, self.terms.index(name)] = values

    def centre_like(self, factor: AbsorbedFactor | None) -> Design:
        """Return this uncentred design with the centres of `factor`, if it has one."""
        if not (factor and self.factor):
            return self
        factor = factor.with_codes(self.factor.codes)
        offset = np.where(factor.is_determined, self.offset, np.nan)
        return replace(self, matrix=factor.centre(self.matrix), offset=offset, factor=factor)

    def pooled(self) -> Design:
        """With any intercept in place of the absorbed factor."""
        assert self.factor
        matrix = self.matrix + self.factor.gather_centres()
        if not self.factor.has_intercept:
            return Design(matrix, self.offset, self.terms)
        return Design(np.insert(matrix, 0, 1, axis=-1), self.offset, ("Intercept", *self.terms))

    def with_dummies(self) -> Design:
        """Return the design with a column for each level of the absorbed factor."""
        assert self.factor
        factor, matrix = self.factor, self.matrix + self.factor.gather_centres()
        codes = np.broadcast_to(factor.codes, matrix.shape[:-1])
        dummies = codes[..., None] == np.arange(len(factor.levels))
        dummies[..., 0] |= factor.has_intercept
        return Design(factor.merge(matrix, dummies), self.offset, self.coefficient_names)


def read_matrix(part: str, values: Any) -> Design:
    """The design that a matrix stands for. It may be a view of the caller's memory."""
    description = f"the {part} matrix"
    values = as_frame(values) if is_table(values) and _has_names(values) else values
    matrix = as_numbers(description, values)
    if matrix.ndim not in (1, 2, 3):
        raise ValueError(f"Expected {description} to have shape (n, p), not {matrix.shape}.")
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    *_, rows, column_count = matrix.shape
    check_design_size(description, prod(matrix.shape[:-1]), column_count)
    terms = tuple(values.columns) if _has_names(values) else _number_terms(part, column_count)
    return Design(matrix, np.zeros(rows), terms)


def read_new_matrix(part: str, values: Any, terms: tuple[str, ...]) -> Design:
    """A private copy of new rows for a design. Named columns are matched by name."""
    if _has_names(values) and terms != _number_terms(part, len(terms)):
        frame = as_frame(values)
        values = frame[[find_column(term, frame.columns.tolist()) for term in terms]]
    design = read_matrix(part, values)
    if design.matrix.shape[1:] != (len(terms),):
        raise ValueError(
            f"Expected the new {part} matrix to have shape (rows, {len(terms)}), "
            f"not {design.matrix.shape}."
        )
    return Design(np.array(design.matrix, dtype=float, order="C"), design.offset, terms)


def check_estimable(part: str, design: Design) -> None:
    if len(set(design.terms)) < len(design.terms):
        repeated = max(design.terms, key=design.terms.count)
        raise ValueError(f"Several {part} columns are named {repeated!r}. Rename the duplicates.")


def _has_names(values: Any) -> bool:
    return is_table(values) and not all(isinstance(name, int) for name in values.columns)


def _number_terms(part: str, width: int) -> tuple[str, ...]:
    return tuple(f"{_COLUMN_PREFIXES.get(part, part)}{position}" for position in range(width))
