"""The text of a formula to its response, terms and offsets."""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache

from ._code import read_code
from ._expressions import Expression, read_column
from ._limits import check_design_size
from ._syntax import Token, build_syntax_error
from ._tokens import tokenize
lazy from ._formulaic.operators import multiply_out

Term = tuple[Expression, ...]


@dataclass(frozen=True)
class Formula:
    """A right-hand side. A term is a product of expressions; the intercept is the empty one."""

    terms: tuple[Term, ...]
    offsets: tuple[Expression, ...] = ()

    @cached_property
    def expressions(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(expression for term in self.terms for expression in term))

    @cached_property
    def variables(self) -> tuple[Expression, ...]:
        return (*self.expressions, *self.offsets)

    @property
    def products(self) -> tuple[Term, ...]:
        """The sets of expressions that act together on a predictor."""
        return (*self.terms, *zip(self.offsets))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(name for variable in self.variables for name in variable.columns)
        )

    @cached_property
    def required(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(name for variable in self.variables for name in variable.required)
        )


INTERCEPT_ONLY = Formula(terms=((),))


def split_sides(text: str) -> tuple[str, str]:
    """The text on each side of the tilde. Without a tilde, it is all the right-hand side."""
    if not isinstance(text, str):
        raise TypeError(f"A formula must be text such as 'y ~ x', not {type(text).__name__}.")
    for token in tokenize(text):
        if token.kind == "operator" and "~" in token.text:
            tilde = text.index("~", token.start)
            return text[:tilde].strip(), text[tilde + 1 :].strip()
    return "", text.strip()


def revise_formula(old: str, new: str) -> str:
    """`new`, in which a dot is that side of `old`, as in R's `update`. So is no left side."""
    (old_left, old_right), (left, right) = split_sides(old), split_sides(new)
    for token in reversed(tokenize(right)):
        if token.text == ".":
            before, after = right[: token.start], right[token.start + 1 :]
            is_added_to = not before and after.strip()[:1] in "+-"
            right = before + (old_right if is_added_to else f"({old_right})") + after
    return f"{old_left if left in ('', '.') else left} ~ {right}".strip()


@lru_cache(maxsize=256)
def parse_response(text: str, headers: tuple[str, ...]) -> Expression:
    """The left-hand side of a formula."""
    tokens = tokenize(split_sides(text)[0])
    if len(tokens) == 1 and (pair := re.fullmatch(r"cbind\((.+),(.+)\)", tokens[0].text)):
        successes, failures = map(str.strip, pair.groups())
        total = re.fullmatch(rf"(.+?)\s*-\s*{re.escape(successes)}", failures)
        trials = repr(total[1]) if total else f"data[{successes!r}] + data[{failures!r}]"
        raise ValueError(
            f"In place of {tokens[0].text}, write '{successes} ~ {split_sides(text)[1]}' with "
            f"trials={trials} and a binomial family."
        )
    if len(tokens) != 1:
        raise ValueError(
            f"The formula {text!r} needs one response on its left, as in 'y ~ x'. Put a name with "
            "spaces in `backticks`, arithmetic in I(), and a binomial's totals in trials=."
        )
    return _read(tokens[0], headers)


@lru_cache(maxsize=256)
def parse_predictors(text: str, headers: tuple[str, ...], reserved: frozenset[str]) -> Formula:
    """The right-hand side of a formula. A dot is every column that has no other role."""
    tokens = tokenize(split_sides(text)[1])
    _check_grammar(text, tokens)
    _check_numbers(text, tokens)
    written = {token.text: _read(token, headers) for token in tokens if token.is_variable}
    offsets = tuple(
        dict.fromkeys(candidate for candidate in written.values() if candidate.is_offset)
    )
    taken = reserved.union(*(offset.columns for offset in offsets))

    # formulaic sees placeholders alone, since it would misread `^` and unusual names.
    placeholders: dict[Expression, str] = {}

    def add_placeholder(expression: Expression) -> str:
        return placeholders.setdefault(expression, f"v{len(placeholders)}")

    def substitute_token(token: Token) -> str:
        if token.is_variable:
            return add_placeholder(written[token.text])
        if token.text == ".":
            others = [name for name in headers if name not in taken]
            check_design_size(f"the dot in {text!r}", 0, len(others))
            return f"({' + '.join(add_placeholder(read_column(n, headers)) for n in others) or 1})"
        return "%in%" if token.text == "in" else token.text

    expanded = _expand(text, [substitute_token(token) for token in tokens])
    expressions = {name: expression for expression, name in placeholders.items()}
    terms = [tuple(expressions[name] for name in term) for term in expanded]
    for offset in offsets:
        if [term for term in terms if offset in term] != [(offset,)]:
            raise ValueError(f"In {text!r}, add the offset on its own: '+ {offset.name}'.")
        terms.remove((offset,))
    _check_smooths(text, [*terms, offsets])
    return Formula(tuple(terms), offsets)


def _check_smooths(text: str, terms: list[Term]) -> None:
    """Only a term that is a smooth alone gets its penalty."""
    for term in terms:
        for expression in term:
            calls = len(re.findall(r"(?<![\w.])s\(", expression.code or ""))
            if calls > (len(term) == 1 and expression.is_smooth):
                raise build_syntax_error(
                    text,
                    "Add each smooth on its own. For a curve in each group, write g + s(x, by=g).",
                )


def _expand(text: str, segments: list[str]) -> list[list[str]]:
    """The placeholders in each term."""
    disguised = " ".join(segments)
    if re.fullmatch(r"(1|v\d+)( \+ v\d+)*", disguised):
        return [[], *([name] for name in dict.fromkeys(segments[::2]) if name != "1")]
    return multiply_out(text, disguised)


def _check_grammar(text: str, tokens: tuple[Token, ...]) -> None:
    if not tokens:
        raise build_syntax_error(text, "Its right-hand side is empty; write '~ 1' for a constant.")
    for token, following in zip(tokens, (*tokens[1:], None)):
        if token.kind == "operator" and {"|", "~"} & set(token.text):
            raise build_syntax_error(
                text,
                "Put a random term in brackets, as in + (1 | g), and give the other parts as "
                "dispersion= and zero=. For fixed effects as in fixest, add C(a) + C(b):C(c).",
            )
        if following and token.is_variable and following.text in ("^", "**"):
            hint = f"For a power, write I({token.text}^2), and for a product of factors, C(a):C(b)."
            raise build_syntax_error(text, hint)
        if token.text == "::":
            raise build_syntax_error(
                text, "Leave out the package's name: ns(x, 3), not splines::ns(x, 3)."
            )
        if token.kind == "python" and token.text.startswith("."):
            raise build_syntax_error(
                text, "Put a chain of calls in I(), as in I(x.rolling(3).mean())."
            )
        if following and token.kind == following.kind == "name":
            raise build_syntax_error(
                text, f"Join terms with +, or quote a name: `{token.text} {following.text}`."
            )


def _check_numbers(text: str, tokens: tuple[Token, ...]) -> None:
    """R and formulaic read `1/x` and `z * (x - 1)` differently, and neither as arithmetic."""
    segments, depth = ["+", *(token.text for token in tokens), "+"], 0
    for before, token, after in zip(segments, tokens, segments[2:]):
        depth += (token.text == "(") - (token.text == ")")
        is_added = depth == 0 and set(before + after) <= set("+-")
        if token.kind == "value" and not is_added and before not in ("^", "**"):
            raise build_syntax_error(
                text,
                "Put arithmetic in I(), as in I(1 / x), and add or remove the intercept on its "
                "own, outside any brackets.",
            )


def _read(token: Token, headers: tuple[str, ...]) -> Expression:
    return (read_code if token.kind == "python" else read_column)(token.text, headers)
