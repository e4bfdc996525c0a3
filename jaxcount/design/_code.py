"""The code in a formula, written in Python or with R's habits, to an expression."""

import ast
import keyword
import re
from collections.abc import Callable
from functools import reduce
from itertools import count

from jaxcount._choices import check_choice

from ._expressions import Expression, Step, alias
from ._frames import find_column, match_column
from ._functions import FUNCTION_NAMES, STATEFUL

_STRING = r""" "(?:\\.|[^"\\])*" | '(?:\\.|[^'\\])*' """
_PIECE = re.compile(
    rf"""
      (?P<quoted> `[^`]*` | \bQ\(\s*(?:"[^"]*"|'[^']*')\s*\) ) | {_STRING} | %in%
    | (?<![\w.]) (?P<word>[^\W\d][\w.]*+) (?: (?=(?P<option>\s*=[^=])) | (?=(?P<call>\s*\()?) )
    | (?P<caret>\^)
    """,
    re.VERBOSE,
)
# Python's words bind as R's symbols do: less tightly than comparisons.
# `%in%` binds more tightly than `*`, so it stands as `@` until `_Membership` has regrouped it.
_R_LOGIC = {"&": " and ", "|": " or ", "!": " not ", "%": " @ "}
_LOGIC = re.compile(rf"{_STRING} | &&? | \|\|? | !(?!=) | %in%", re.VERBOSE)
_ALIAS = re.compile(r"_column(\d+)_")
_SYNONYMS = {"as.factor": "factor", "ordered": "factor", "as.ordered": "factor"}
_INSTEAD = {
    "%%": "Write R's a %% b as (a % b).",
    "%/%": "Write R's a %/% b as (a // b).",
    "$": "Name a column without its table: x, not data$x.",
    ":": "Write a range such as 1:3 as c(1, 2, 3).",
}
_NOT_FUNCTIONS = {
    "cbind": "Join its columns with +.",
    "interaction": "Write a:b.",
    "as.logical": "Write I(x != 0).",
    "lag": "Write x.shift(1).",
    "rank": "Write x.rank().",
}

_WINDOWS = {"rolling", "expanding", "ewm"}
_ABOUT_GAPS = {
    *("isna", "isnull", "notna", "notnull", "isnan", "is_na", "fillna", "nan_to_num"),
    *("combine_first", "ffill", "bfill", "interpolate", "cut"),
    *("shift", "diff", "pct_change", "cumsum", "cumprod", "cummin", "cummax", "cumcount"),
}
_CHOICES = {"ifelse", "where", "mask"}
_TAKE_LABELS = {"C", "factor", "relevel", "as_character", "I", "ifelse", "s"}


def read_code(source: str, headers: tuple[str, ...]) -> Expression:
    """Read code in which `^` is a power and columns may have any name."""
    spellings: dict[str, str] = {}

    def refer_to(name: str, spelling: str) -> str:
        header = find_column(name, headers)
        spellings.setdefault(header, spelling)
        return alias(list(spellings).index(header))

    def translate(token_match: re.Match[str]) -> str:
        if quoted := token_match["quoted"]:
            name = quoted[1:-1] if quoted[0] == "`" else quoted[2:-1].strip()[1:-1]
            return refer_to(name, quoted)
        if word := token_match["word"]:
            called = token_match["call"] is not None
            if called and word in _SYNONYMS:
                return _SYNONYMS[word]
            if token_match["option"] or (called and word.replace(".", "_") in FUNCTION_NAMES):
                if "." in word:
                    dotted[word.replace(".", "_")] = word
                return word.replace(".", "_")
            column = _find_leading_column(word, headers, called=called)
            # Anywhere but in raw=T or b == T, it is more likely a misspelt column.
            is_value = re.search(r"(?<![<>])=\s*$", source[: token_match.start()])
            if word in ("T", "F") and not (column or is_value):
                raise ValueError(
                    f"There is no column {word!r} for {source}. For a logical, write TRUE or FALSE."
                )
            return refer_to(column, column) + word.removeprefix(column) if column else word
        return "**" if token_match["caret"] else token_match[0]

    def format_node(node: ast.AST) -> str:
        text = ast.unparse(node).replace(" ** ", "^" if "^" in source else " ** ")
        for identifier, dotted_name in dotted.items():
            text = text.replace(identifier, dotted_name)
        return _ALIAS.sub(lambda match: list(spellings.values())[int(match[1])], text)

    dotted: dict[str, str] = {}
    symbolic = _PIECE.sub(translate, source).strip()
    worded = _LOGIC.sub(
        lambda token_match: _R_LOGIC.get(token_match[0][0], token_match[0]), symbolic
    )
    try:
        tree = ast.parse(worded.strip(), mode="eval")
    except SyntaxError as error:
        advice = next((text for symbol, text in _INSTEAD.items() if symbol in source), "")
        raise ValueError(f"Could not read {source!r}: {error.msg}. {advice}".strip()) from error
    only_in_r = re.search(r"&&|\|\||!(?!=)|%in%", re.sub(_STRING, "", symbolic, flags=re.VERBOSE))
    name = " ".join(source.split()) if only_in_r else format_node(ast.parse(symbolic, mode="eval"))
    safeguards = _Safeguards()
    steps = _Steps(len(spellings), lambda node: Step(format_node(node), safeguards.rewrite(node)))
    code = safeguards.rewrite(steps.visit(_Membership().visit(tree)))
    return Expression(name, tuple(spellings), code, tuple(steps.found))


def _find_leading_column(word: str, headers: tuple[str, ...], *, called: bool) -> str | None:
    """The column that a dotted word starts with, as in `median.income` or `x.mean`, if any."""
    segments = word.split(".")
    for length in range(len(segments) - called, 0, -1):
        if match_column(prefix := ".".join(segments[:length]), headers):
            return prefix
    if segments[0] in FUNCTION_NAMES or keyword.iskeyword(word):
        return None
    if called and word in _NOT_FUNCTIONS:
        raise ValueError(f"A formula has no {word}(). {_NOT_FUNCTIONS[word]}")
    if called and (len(segments) == 1 or keyword.iskeyword(segments[0])):
        check_choice("function", word, (name.replace("_", ".") for name in FUNCTION_NAMES))
    return word.rpartition(".")[0] if called else word


class _Membership(ast.NodeTransformer):
    """Rewrites `a * b @ c`, which stands for R's `a * b %in% c`, as `a * (b in c)`."""

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.op, ast.MatMult):
            return node
        left = node.left
        # A left operand in parentheses starts after the expression does.
        is_bare = getattr(left, "col_offset", None) == node.col_offset
        if is_bare and isinstance(left, ast.BinOp) and isinstance(left.op, ast.Mult | ast.Div):
            left.right = ast.Compare(left.right, [ast.In()], [node.right])
            return left
        return ast.Compare(left, [ast.In()], [node.right])


class _Steps(ast.NodeTransformer):
    """Takes out the outermost calls that make or fill gaps, and leaves an alias for each."""

    def __init__(self, columns: int, make_step: Callable[[ast.Call], Step]) -> None:
        self.columns, self.make_step = columns, make_step
        self.found: list[Step] = []

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if not (_is_about_gaps(node) and _reads_data(node)):
            return self.generic_visit(node)
        self.found.append(self.make_step(node))
        return ast.Name(alias(self.columns + len(self.found) - 1))


def _is_about_gaps(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    if _get_called_name(node) in _CHOICES and node.args:
        return any(map(_is_about_gaps, ast.walk(node.args[0])))
    return (
        _get_called_name(node) in _ABOUT_GAPS
        or _get_called_name(getattr(node.func, "value", None)) in _WINDOWS
    )


class _Safeguards(ast.NodeTransformer):
    """Rewrites code that NumPy would refuse or misread, in terms of an `Evaluation`, `_run`."""

    def __init__(self) -> None:
        self.keys = count()

    def rewrite(self, node: ast.AST) -> str:
        return ast.unparse(self.visit(node))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if ast.unparse(node.func) == "np.where" and len(node.args) == 3:
            node.func = ast.Name("ifelse")
        self.generic_visit(node)
        node.keywords = [keyword for keyword in node.keywords if keyword.arg != "na_rm"]
        if _get_called_name(node) not in _TAKE_LABELS:
            node.args = [_call("real", arg) if _reads_data(arg) else arg for arg in node.args]
        if isinstance(node.func, ast.Name) and node.func.id in STATEFUL:
            state = _call("get_state", ast.Constant(next(self.keys)))
            node.keywords.append(ast.keyword("_state", state))
        return self._wrap_in_cache(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        return self._wrap_in_cache(node)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        node.left = _call("number", node.left)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("negate", node.operand)
        node.operand = _call("number", node.operand)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        method = "both" if isinstance(node.op, ast.And) else "either"
        return reduce(lambda left, right: _call(method, left, right), node.values)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        pairs = zip(node.ops, (node.left, *node.comparators), node.comparators)
        tests = [_call("compare", ast.Constant(type(op).__name__), a, b) for op, a, b in pairs]
        return reduce(lambda left, right: _call("both", left, right), tests)

    def _wrap_in_cache(self, node: ast.expr) -> ast.expr:
        if not _reads_data(node):
            return node
        later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), node)
        return _call("remember", ast.Constant(next(self.keys)), later)


def _call(method: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(ast.Name("_run"), method), list(arguments), [])


def _get_called_name(node: ast.AST | None) -> str | None:
    """The name of the function or method, if this is a call."""
    function = getattr(node, "func", None)
    return getattr(function, "id", None) or getattr(function, "attr", None)


def _reads_data(node: ast.AST) -> bool:
    return any(isinstance(child, ast.Name) and _ALIAS.match(child.id) for child in ast.walk(node))
