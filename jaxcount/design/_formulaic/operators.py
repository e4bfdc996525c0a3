"""A formula's tokens, and its operators multiplied out as R does."""

from copy import copy
from functools import cached_property, reduce
from operator import mul

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Operator, OrderedSet, Term

from .._limits import check_design_size
from .._syntax import Token, build_syntax_error

type Terms = OrderedSet[Term]
_BETWEEN_STAR_AND_COLON = 250


def read_tokens(text: str) -> tuple[Token, ...]:
    try:
        return tuple(
            Token(token.token, token.kind.value, token.source_start) for token in tokenize(text)
        )
    except FormulaicError as error:
        raise build_syntax_error(text, str(error).splitlines()[0]) from error


def multiply_out(text: str, disguised: str) -> list[list[str]]:
    """The placeholders in each term, once `*`, `-`, `^` and brackets are multiplied out."""
    parser = DefaultFormulaParser(operator_resolver=_ROperators())
    try:
        parsed = SimpleFormula(Formula(disguised, _parser=parser))
    except FormulaicError as error:
        raise build_syntax_error(text, "Check its operators and brackets.") from error
    terms = [[factor.expr for factor in term.factors if factor.expr != "1"] for term in parsed]
    if not all(name.startswith("v") for term in terms for name in term):
        raise build_syntax_error(text, "Put arithmetic in I(), as in I(2 * x).")
    return terms


class _ROperators(DefaultOperatorResolver):
    @cached_property
    def operators(self) -> list[Operator]:
        operators = [copy(operator) for operator in super().operators]
        for operator in operators:
            if operator.symbol == "in":
                operator.precedence, operator._to_terms = _BETWEEN_STAR_AND_COLON, _expand_nesting
            elif operator.symbol in ("^", "**"):
                operator._to_terms = _expand_power
        return operators


def _expand_nesting(inner: Terms, outer: Terms) -> Terms:
    """Unlike `outer / inner`, `inner %in% outer` does not add `outer` itself."""
    return OrderedSet(reduce(mul, outer, term) for term in inner)


def _expand_power(terms: Terms, exponent: Terms) -> Terms:
    """Interactions up to an order, which stop as soon as there are too many."""
    order = " + ".join(map(str, exponent))
    if not order.isdigit() or int(order) < 1:
        raise FormulaicError("The power must be a whole number.")
    crossed = terms
    for _ in range(min(int(order), len(terms)) - 1):
        wider: dict[Term, None] = {}
        for left in crossed:
            wider |= dict.fromkeys(left * right for right in terms)
            check_design_size("the formula", 0, len(wider))
        crossed = OrderedSet(wider)
    return crossed
