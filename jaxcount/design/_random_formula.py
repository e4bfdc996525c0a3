"""Random terms in lme4's and glmmTMB's syntax."""

import re
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from ._formula import INTERCEPT_ONLY, Formula, Term, parse_predictors
from ._syntax import build_syntax_error
from ._tokens import tokenize

_UNSUPPORTED_STRUCTURES = "ou|exp|gau|mat|cs|homcs|toep|us|diag|homdiag|rr|propto"


type Structure = Literal["correlated", "independent", "ar1"]


class RandomTerm(NamedTuple):
    """`(effects | group)`, `(effects || group)` or `ar1(0 + time | series)`."""

    effects: Formula
    #: For AR(1) effects, the series and then the time.
    group: Term
    structure: Structure
    #: The distributional parameter whose formula has it.
    part: str

    @property
    def name(self) -> str:
        """That of its grouping, which outside the mean includes the part."""
        names = [expression.name for expression in self.group]
        name = ":".join(names)
        if self.structure == "ar1":
            name = f"ar1({names[-1]} | {':'.join(names[:-1]) or 1})"
        return name + f" ({self.part})" * (self.part != "mean")

    @property
    def label_columns(self) -> set[str]:
        """The columns whose values tell independent sets of its effects apart."""
        expressions = self.group[:-1] if self.structure == "ar1" else self.group
        return {name for expression in expressions for name in expression.columns}

    def is_same(self, other: RandomTerm) -> bool:
        is_same_group = set(self.group) == set(other.group)
        return is_same_group and self._replace(group=other.group) == other


def split_random(text: str) -> tuple[str, list[tuple[str, str, Structure, bool]]]:
    """The formula without its random terms, and each one's effects, group, structure and minus."""
    if not isinstance(text, str) or not re.search(r"\||\bar1\(", text):
        return text, []
    terms: list[tuple[str, str, Structure]] = []
    spans, bars = [], []
    opened: list[int] = []
    for token in tokenize(text):
        if token.kind == "python" and (
            name := re.match(rf"({_UNSUPPORTED_STRUCTURES})\(.*\|", token.text)
        ):
            raise build_syntax_error(
                text,
                f"The covariance structure {name[1]}() is not supported. Write (1 + x | g) for "
                "correlated effects, (1 + x || g), or ar1(0 + time | g).",
            )
        if token.kind == "python" and token.text.startswith("ar1(") and not opened:
            time, bar, series = token.text[len("ar1(") : -1].partition("|")
            terms.append((time, series if bar else "1", "ar1"))
            start = text.index(token.text, token.start)
            spans.append((start, start + len(token.text)))
        if token.kind == "operator" and "|" in token.text and len(opened) == 1:
            bars.append(text.index("|", token.start))
        elif token.text == "(":
            opened.append(token.start)
        elif token.text == ")" and opened:
            start = opened.pop()
            if bars and not opened:
                group, bars = text[bars[0] + 1 : token.start], bars[:1]
                terms.append(
                    (
                        text[start + 1 : bars.pop()],
                        group.removeprefix("|"),
                        "independent" if group[:1] == "|" else "correlated",
                    )
                )
                spans.append((start, token.start + 1))
    fixed = text
    signed: list[tuple[str, str, Structure, bool]] = []
    for term, (start, end) in zip(terms[::-1], spans[::-1]):
        before, after = fixed[:start].rstrip(), fixed[end:]
        if before[-1:] not in "+-~" or after.lstrip()[:1] not in "+-":
            raise build_syntax_error(
                text, f"Add the random term on its own: '+ {text[start:end]}'."
            )
        signed.insert(0, (*term, before.endswith("-")))
        fixed = before[:-1] + after if before.endswith(("+", "-")) else f"{before} 1{after}"
    return fixed, signed


def parse_parts(
    formulas: dict[str, str], headers: tuple[str, ...], reserved: frozenset[str]
) -> dict[str, Formula]:
    """Each part's formula, and that of the part "random" if any has such terms."""
    parsed = {}
    terms: list[RandomTerm] = []
    for part, text in formulas.items():
        fixed, written = split_random(text)
        for effects, groups, structure, is_removed in written:
            left, right = (parse_predictors(e, headers, reserved) for e in (effects, f"0+{groups}"))
            if structure == "ar1":
                left, right = INTERCEPT_ONLY, _append_time(text, right, left)
            if left.offsets or right.offsets or not (left.terms and all(right.terms or [()])):
                raise build_syntax_error(
                    text, "A random term needs effects and a group, as in (1 | g)."
                )
            if any(x.is_smooth for x in (*left.expressions, *right.expressions)):
                raise build_syntax_error(text, "For a curve in each group, write g + s(x, by=g).")
            new_terms = [RandomTerm(left, group, structure, part) for group in right.terms]
            if is_removed:
                terms = [term for term in terms if not any(map(term.is_same, new_terms))]
            else:
                terms += new_terms
        grouping = {name for term in terms for item in term.group for name in item.columns}
        parsed[part] = parse_predictors(fixed, headers, reserved | grouping)
    if terms:
        used = [*(item for term in terms for item in term.effects.terms), *(t.group for t in terms)]
        parsed["random"] = RandomFormula(tuple(dict.fromkeys(used)), random=tuple(terms))
    return parsed


def _append_time(text: str, series: Formula, time: Formula) -> Formula:
    if len(time.variables) != 1 or time.variables[0] in series.variables:
        raise build_syntax_error(
            text, "ar1() needs one column of times and another of series, as in ar1(0 + time | g)."
        )
    return replace(
        series,
        terms=tuple((*term, *time.variables) for term in series.terms),
        offsets=series.offsets + time.offsets,
    )


@dataclass(frozen=True)
class RandomFormula(Formula):
    """Its `terms` are all that its `random` ones read."""

    random: tuple[RandomTerm, ...] = ()

    @property
    def products(self) -> tuple[Term, ...]:
        """A covariance multiplies two of a term's effects."""
        return tuple(term.effects.expressions for term in self.random)

    @property
    def groups(self) -> dict[str, list[RandomTerm]]:
        """The terms of each grouping, by its name."""
        groupings: dict[object, list[RandomTerm]] = {}
        for term in self.random:
            key = term.name if term.structure == "ar1" else (frozenset(term.group), term.part)
            groupings.setdefault(key, []).append(term)
        return {terms[0].name: terms for terms in groupings.values()}
