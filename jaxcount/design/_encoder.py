"""A formula and columns to a design, in the same way for training rows and new ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from ._absorbed import AbsorbedFactor, choose_absorbed_factor
from ._crossed import AbsorbedFactors, Cells, choose_cells
from ._design import Design
from ._evaluation import State
from ._expressions import Expression
from ._factors import LOGICAL, Coded, Factor, check_undeclared_factor
from ._formula import Formula, Term
from ._frames import Columns, is_numeric_column, plain, read_columns, take_rows
from ._limits import MAX_DESIGN_COLUMNS, check_design_size
from ._numbers import as_numbers
from ._rows import reject_rows
from ._rowwise import is_row_by_row
from ._single_precision import LinearRelations, is_single_precision
lazy from ._formulaic.coding import as_columns, code_terms

# Up to here, even the widest basis takes under 200 MB.
_MANY_ROWS = 20_000
_WITHOUT_DUMMIES = (
    " Factors of the mean, and their products, may be larger if they have the default contrasts and"
    " are terms of their own."
)

#: For each expression, by its name: its levels, or `None` if it is numeric.
type Levels = dict[str, Sequence[Any] | None]


@dataclass(frozen=True)
class Encoder:
    """Learns factor levels and the state of transforms at its first call, and reuses them.

    Both are keyed by the expression's name.
    """

    formula: Formula
    levels: Levels = field(default_factory=dict)
    states: dict[str, State] = field(default_factory=dict)
    widths: dict[Term, int] = field(default_factory=dict)  # how many columns each term has
    #: Whether a large factor may go without dummies, and the name of any that does.
    may_absorb: bool = False
    absorbed: set[str] = field(default_factory=set)
    relations: LinearRelations = field(default_factory=LinearRelations)
    #: The same for several factors and their products, which take the place of that one.
    may_cross: bool = False
    crossed: Cells = field(default_factory=dict)

    def read(self, frame: pd.DataFrame, steps: Columns) -> Columns:
        """The formula's columns, and its steps, which are worked out unless among `steps`."""
        columns = read_columns(frame, self.formula.columns) | steps
        computed: Columns = {}
        for variable in self.formula.variables:
            computed |= variable.evaluate_steps(columns, self.get_state(variable))
        return columns | computed

    def record_precision(self, frame: pd.DataFrame) -> None:
        """Record which of the formula's columns are float32 in the training `frame`."""
        self.relations.rounded_names |= {
            expression.name
            for expression in self.formula.expressions
            if expression.code is None and is_single_precision(frame[expression.columns[0]].dtype)
        }

    def copy_without_state(self) -> Encoder:
        """Return an encoder with the same columns, which learns its transforms from other rows."""
        relations = LinearRelations(self.relations.rounded_names)
        return Encoder(self.formula, self.levels, absorbed=self.absorbed, relations=relations)

    def copy_with_dummies(self, factor: AbsorbedFactor) -> Encoder:
        """Return an encoder that gives dummies to the `factor` that this one absorbs."""
        term = next(t for t in self.widths if [variable.name for variable in t] == [factor.name])
        widths = self.widths | {term: len(factor.terms)} | ({(): 1} if factor.has_intercept else {})
        return replace(self, may_absorb=False, absorbed=set(), widths=widths)

    def encode(self, columns: Columns, index: pd.Index, replicate_count: int = 1) -> Design:
        """Return the design of complete rows, which stack `replicate_count` tables of one length.

        The columns beside an absorbed factor are not centred.
        """
        for name in self.formula.required:
            if name in columns and columns[name].dtype == float:
                infinite = np.isinf(columns[name].to_numpy())
                reject_rows(f"{name!r} is infinite", index, infinite, "Correct or drop them.")
        terms = [[expression.name for expression in term] for term in self.formula.terms]
        if len(index) > _MANY_ROWS and any(
            candidate.code for candidate in self.formula.expressions
        ):
            self._check_size_on_a_sample(terms, columns, index)
        values = self._evaluate_expressions(columns, index)
        values |= self.relations.restore({n: v for n, v in values.items() if type(v) is np.ndarray})
        values |= _drop_redundant_spline_columns(terms, values)
        large, other_terms = self._split_large_factor(terms, values, len(index), replicate_count)
        dummy_count = _count_min_columns(other_terms, values)
        if self.may_cross and not self.widths:
            cells = choose_cells(terms, values, len(index), dummy_count)
            self.crossed.update(cells if cells.keys() - {(large,)} else {})
        if self.crossed:
            # An absorbed product spans its margins.
            is_spanned = [any(set(term) <= set(x) for x in self.crossed) for term in terms]
            large, other_terms = None, [[], *compress(terms, np.logical_not(is_spanned))]
        terms = other_terms
        _check_size(terms, values, len(index))
        if all(_is_plain(term, values, [] in terms) for term in terms):
            matrix, names, widths = _multiply_out(terms, values, len(index))
        else:
            _check_margins(terms, {name for name in values if isinstance(values[name], Coded)})
            used = {name: values[name] for name in values if any(name in x for x in terms)}
            matrix, names, widths = code_terms(terms, used, len(index))
        check_design_size("the formula", len(index), len(names))
        by_term = dict(zip(map(tuple, terms), widths))
        if large or self.crossed:
            matrix, names, by_term[()] = matrix[:, 1:], names[1:], 0
        if not self.widths:
            for term in self.formula.terms:
                self.widths[term] = by_term.get(tuple(candidate.name for candidate in term), 0)
        offset = np.zeros(len(index))
        for candidate in self.formula.offsets:
            offset += read_finite_vector(
                candidate.name, candidate.evaluate(columns, self.get_state(candidate)), index
            )
        if self.crossed:
            expressions = [x for x in self.formula.expressions if x.name in chain(*self.crossed)]
            factors = AbsorbedFactors.build_crossed(
                self.crossed,
                values,
                index,
                columns=Formula((tuple(expressions),)).columns,
                position=len(names),
                dummy_count=dummy_count,
            )
            return Design(matrix, offset, names, factor=factors)
        if not large:
            return Design(matrix, offset, names)
        self.absorbed.add(large)
        factor = AbsorbedFactor.build(large, values[large], self.widths)
        return Design(matrix, offset, names, factor=factor)

    def dependent_on_rows(self, columns: Columns) -> list[Expression]:
        """The expressions whose value in one of these rows changes with the others."""
        variables = self.formula.variables
        return [
            variable
            for variable in variables
            if not is_row_by_row(variable, columns, self.get_state(variable))
        ]

    def _check_size_on_a_sample(
        self, terms: list[list[str]], columns: Columns, index: pd.Index
    ) -> None:
        """Bases that are too wide only together are refused before any is built in full."""
        rows = np.linspace(0, len(index) - 1, 2 * MAX_DESIGN_COLUMNS).astype(int)
        try:
            values = Encoder(self.formula)._evaluate_expressions(
                take_rows(columns, rows), index[rows]
            )
        except ValueError, TypeError:
            return  # Either the sample is too small, or all the rows give the proper error.
        if self.may_absorb or self.absorbed or self.crossed:
            # A sample cannot tell which factor has the most levels.
            factors = [[name] for name, value in values.items() if isinstance(value, Coded)]
            terms = [term for term in terms if not all([name] in factors for name in term)]
        _check_size(terms, values, len(index))

    def _split_large_factor(
        self, terms: list[list[str]], values: dict[str, Any], rows: int, replicate_count: int
    ) -> tuple[str | None, list[list[str]]]:
        """Any factor to absorb. The other terms are then coded as they are after an intercept."""
        if self.widths or not self.may_absorb:
            large = next(iter(self.absorbed), None)
        else:
            shape = replicate_count, rows // replicate_count
            large = choose_absorbed_factor(terms, values, shape, _count_min_columns(terms, values))
        if large is None:
            return None, terms
        return large, [[], *(term for term in terms if term not in ([], [large]))]

    def _evaluate_expressions(self, columns: Columns, index: pd.Index) -> dict[str, Any]:
        return {
            expression.name: self._evaluate_expression(expression, columns, index)
            for expression in self.formula.expressions
        }

    def get_state(self, expression: Expression) -> State:
        return self.states.setdefault(expression.name, {})

    def _evaluate_expression(
        self, expression: Expression, columns: Columns, index: pd.Index
    ) -> Any:
        """A vector of numbers, a dict of several, or a coded factor."""
        name, value = expression.name, expression.evaluate(columns, self.get_state(expression))
        if isinstance(value, dict) or np.ndim(value) == 2:
            basis = as_columns(value)
            for vector in basis.values():
                read_finite_vector(name, vector, index)
            return basis
        if name not in self.levels:
            self.levels[name] = _find_levels(name, value)
        if (levels := self.levels[name]) is None:
            return read_finite_vector(name, value, index)
        return (value if isinstance(value, Factor) else Factor(value)).encode(name, levels, index)


def _drop_redundant_spline_columns(
    terms: list[list[str]], values: dict[str, Any]
) -> dict[str, Any]:
    """A cubic regression spline's columns sum to 1, so it loses one where a factor would."""
    margins = [set(term) for term in terms]
    return {
        name: dict(list(basis.items())[:-1])
        for name, basis in values.items()
        if name.startswith(("cr(", "cs(", "cc("))
        and np.allclose(sum(basis.values()), 1)
        and all(margin - {name} in margins for margin in margins)
    }


def _check_size(terms: list[list[str]], values: dict[str, Any], rows: int) -> None:
    """Bound the number of columns from below, without building any."""
    for term in terms:
        description = f"the term {':'.join(term) or 'Intercept'!r}"
        hint = _WITHOUT_DUMMIES * any(isinstance(values[name], Coded) for name in term)
        check_design_size(
            description, rows, prod(_count_columns(values[name], 0) for name in term), hint
        )
    check_design_size("the formula", rows, _count_min_columns(terms, values))


def _count_min_columns(terms: list[list[str]], values: dict[str, Any]) -> int:
    return sum(prod(_count_columns(values[name], 1) for name in term) for term in terms)


def _count_columns(value: Any, dropped_levels: int) -> int:
    if isinstance(value, Coded):
        return len(value.levels) - dropped_levels
    return len(value) if isinstance(value, dict) else 1


def _check_margins(terms: list[list[str]], factors: set[str]) -> None:
    """Refuse the formulas for which R and Python's packages build different models.

    In `x:z + x:g`, R takes `x:z` to supply `x`, and so gives the first level of `g` no slope.
    """
    uses = [(i, name) for i, term in enumerate(terms) for name in term if name in factors]
    # Without an intercept, R keeps every level of the first factor.
    for i, factor in uses if [] in terms else uses[1:]:
        margin = [name for name in terms[i] if name != factor]
        wider = [term for term in terms[:i] if set(margin) <= set(term)]
        if margin and wider and not any(set(term) - set(margin) <= factors for term in wider):
            raise ValueError(
                f"The terms {':'.join(wider[0])} and {':'.join(terms[i])} need the term that they "
                f"share: without it, R would leave out a level of {factor}. Add "
                f"'+ {':'.join(margin)}' to the formula."
            )


def _is_plain(term: list[str], values: dict[str, Any], has_intercept: bool) -> bool:
    """Whether a term is a product of vectors, or a factor's differences from its first level."""
    if len(term) == 1 and isinstance(value := values[term[0]], Coded):
        return has_intercept and value.contrasts is None
    return all(type(values[name]) is np.ndarray for name in term)


def _multiply_out(
    terms: list[list[str]], values: dict[str, Any], rows: int
) -> tuple[np.ndarray, tuple[str, ...], list[int]]:
    """Plain terms need no formulaic, which is slow to load and to call."""
    factors = [values[t[0]] if t and isinstance(values[t[0]], Coded) else None for t in terms]
    widths = [len(factor.levels) - 1 if factor else 1 for factor in factors]
    matrix = np.empty((rows, sum(widths)), order="F")
    names: list[str] = []
    for term, factor in zip(terms, factors):
        if factor is None:
            matrix[:, len(names)] = prod(values[name] for name in term)
            names.append(":".join(term) or "Intercept")
            continue
        for code, level in enumerate(factor.levels[1:], start=1):
            matrix[:, len(names)] = factor.codes == code
            names.append(term[0] if factor.levels == LOGICAL else f"{term[0]}[T.{level}]")
    return matrix, tuple(names), widths


def _find_levels(name: str, value: Any) -> Sequence[Any] | None:
    if isinstance(value, Factor):
        return value.find_levels(name)
    if getattr(value, "dtype", None) == np.float64 or np.ndim(value) == 0:
        return None
    column = plain(pd.Series(value))
    if is_numeric_column(column):
        return LOGICAL if column.dtype.kind == "b" else None
    check_undeclared_factor(name, column)
    return Factor(column).find_levels(name)


def read_finite_vector(name: str, value: Any, index: pd.Index) -> np.ndarray:
    """The value of an expression as one finite float64 for each row."""
    vector = as_numbers(repr(name), value).astype(float, copy=False)
    if vector.shape not in ((), (len(index),)):
        raise ValueError(f"{name!r} must give one number a row, not shape {vector.shape}.")
    vector = np.broadcast_to(vector, len(index))
    hint = "Look there for an infinite value, a division by zero, or a log or root out of range."
    reject_rows(f"{name!r} is not finite", index, ~np.isfinite(vector), hint)
    return vector
