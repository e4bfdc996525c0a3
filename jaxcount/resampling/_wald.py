"""Wald tests of terms and of linear hypotheses."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
lazy from formulaic.errors import FormulaicError
lazy from formulaic.utils.constraints import LinearConstraints

from .._choices import check_choice, check_kind
from .._entry_point import entry_point
from ..fitting import Fit, Fits, Results, explain_missing_sandwich, label_numbers, span_terms
from ._ranks import ALTERNATIVES
from ._test import Test

_NUMBER = r"(?<![\w.])(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])"
# What a factor or a basis adds to its name for each column, as in g[T.b]:poly(x, 2)[1].
_COLUMN_SUFFIX = re.compile(r"\[.*?\](?=:|$)")
_CALL = r"\w\((?:[^()]|\([^()]*\))*\)"
_FACTOR_CALL = re.compile(r"\b(?:C|factor)\((\w+)\)")


@entry_point
def wald(
    fit: Fit | Fits,
    hypothesis: str | Sequence[str] | ArrayLike,
    *,
    values: ArrayLike | None = None,
    alternative: str = "two-sided",
) -> Test:
    """Test linear hypotheses together, with the fit's covariance.

    The reference is chi-square, or F in a quasi family or with a small-sample correction. In a
    batch, a response whose estimates cannot be tested has NaN.

    Args:
        fit: One fit, or a batch for a p-value for each response.
        hypothesis: Equations, as in `"x = 0, b = 2*x"`; a term, as in `"g"` or `"g:x"`, for all
            of it that the other terms do not explain; a list of those; or a matrix with a column
            for each parameter. A bare name is the mean's: write `dispersion:z` or `zero:z` for
            another part's.
        values: What a matrix times the parameters is under the hypothesis. The default is 0.
        alternative: For a single equation or coefficient, `"greater"` or `"less"` tests whether
            its left side is greater or less than its right. The `statistic` is unchanged.

    Returns:
        A `Test`, with its `statistic`, `df` and `p_value`.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> round(jc.wald(fit, "field").statistic, 2)
        10.96
    """
    check_kind("wald", fit, Fit, Fits)
    check_choice("alternative", alternative, ALTERNATIVES)
    results, texts = fit._results, [hypothesis] if isinstance(hypothesis, str) else hypothesis
    if results.factor and _may_name(results.factor.name, texts):
        results = results.with_dummies("a Wald test of its levels, of the intercept or of a matrix")
    estimates = results.estimates
    if isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts):
        if values is not None:
            raise ValueError("values= goes with a matrix. Write the value in, as in 'x = 1'.")
        matrix, targets, is_term = _read_texts(results.labels, [*map(str, texts)])
        name = ", ".join(map(str, texts))
    else:
        matrix, targets = _read_matrix(results.labels, hypothesis, values)
        is_term, name = np.zeros(len(matrix), bool), f"{len(matrix)} linear hypotheses"
    # Each column in its own units, so that the rank does not depend on them.
    scaled = matrix / np.maximum(np.abs(matrix).max(axis=0), 1e-300)
    size = np.linalg.norm(scaled, axis=1, keepdims=True)
    if not size.all() or np.linalg.matrix_rank(scaled / size) < len(matrix):
        raise ValueError(f"Some hypotheses in {name!r} repeat or contradict the others.")
    if alternative != "two-sided" and len(matrix) > 1:
        raise ValueError(
            f"alternative={alternative!r} needs a single hypothesis, but {name!r} has "
            f"{len(matrix)}. Test one equation, such as 'x = 0'."
        )

    # A whole term stands for its estimable functions, which do not depend on the order of terms.
    gradients = np.broadcast_to(matrix, (*estimates.status.shape, *matrix.shape)).copy()
    term_columns = matrix[is_term].argmax(axis=1).tolist()
    gradients[..., is_term, :] = span_terms(results, term_columns)
    has_estimate = ~(estimates.aliased & matrix[~is_term].any(axis=0)).any(axis=-1)
    has_estimate &= gradients.any(axis=(-2, -1))
    if ((matrix != 0).any(axis=0) & ~np.isfinite(estimates.params)).any():
        has_estimate &= results.estimability.is_finite(matrix) & ~np.isnan(estimates.loglik)
    gaps = np.matvec(gradients, estimates.finite) - targets
    test = results.uncertainty.run_wald_test(gradients, gaps)
    statistic, p_value = (np.where(has_estimate, field, np.nan) for field in test[:2])
    if not results.is_batch and np.isnan(statistic):
        raise ValueError(_explain_failure(results, matrix, bool(has_estimate)))
    if alternative != "two-sided":
        is_above = estimates.finite @ matrix[0] > targets[0]
        smaller_tail, larger_tail = p_value / 2, 1 - p_value / 2
        p_value = np.where(is_above == (alternative == "greater"), smaller_tail, larger_tail)
        name += f" ({alternative})"

    observed, p_value, df = (label_numbers(results, x) for x in (statistic, p_value, test.tested))
    if test.df is None:
        return Test(observed, p_value, df, f"Wald test of {name}")
    correction = results.correction_description
    method = f"F test of {name}" + f", with {correction}" * bool(correction)
    return Test(observed, p_value, (df, label_numbers(results, test.df)), method)


def _may_name(factor: str, texts: object) -> bool:
    if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
        return True
    name = re.escape(_normalize_term(factor))
    pattern = rf"(?<![\w.])(?<!dispersion:)(?<!zero:)({name}|Intercept)(?![\w.])"
    return any(re.search(pattern, re.sub(r"[\s`]", "", text)) for text in texts)


def _explain_failure(results: Results, matrix: np.ndarray, has_estimate: bool) -> str:
    if has_estimate and results.spec.cov == "sandwich":
        return f"A Wald test is not possible. {explain_missing_sandwich(results)} Test fewer terms."
    used = matrix.any(axis=0)
    lacking = used & np.isnan(results.estimates.se)
    if not lacking.any() and results.estimates.aliased.any():
        return f"The other terms explain all of {list(results.labels[used])}, so it has no test."
    return (
        f"{list(results.labels[lacking if lacking.any() else used])} have no finite estimate and "
        "standard error, so a Wald test is not possible. Use lrtest()."
    )


def _read_matrix(
    labels: pd.MultiIndex, hypothesis: object, values: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(hypothesis, pd.DataFrame) and not isinstance(hypothesis.columns, pd.RangeIndex):
        indices = _index_labels(labels) | {label: i for i, label in enumerate(labels)}
        for name in hypothesis.columns:
            check_choice("term", name, indices)
        selection = np.eye(len(labels))[[indices[name] for name in hypothesis.columns]]
        hypothesis = hypothesis.to_numpy(float) @ selection
    try:
        matrix = np.atleast_2d(np.asarray(hypothesis, float))
        targets = np.broadcast_to(np.asarray(0 if values is None else values, float), len(matrix))
    except (TypeError, ValueError) as error:
        raise TypeError(
            "A hypothesis is text, a list of texts, or a matrix of numbers with one of values= for "
            "each row."
        ) from error
    if matrix.shape[1:] != (len(labels),) or not matrix.size:
        raise ValueError(
            f"The matrix needs a row for each hypothesis and {len(labels)} columns, one for each "
            f"parameter of every part, not the shape {matrix.shape}."
        )
    if not (np.isfinite(matrix).all() and np.isfinite(targets).all()):
        raise ValueError("The matrix and values= must be finite.")
    return matrix, targets


def _read_texts(labels: pd.MultiIndex, texts: list[str]) -> tuple[np.ndarray, ...]:
    """The matrix, its values, and the rows that a whole term gave, which may be aliased."""
    terms: dict[str, list[int]] = {}
    indices = _index_labels(labels)
    for name, i in indices.items():
        terms.setdefault(_normalize_term(_COLUMN_SUFFIX.sub("", name)), []).append(i)
    rows = []
    for text in _split(",".join(texts), indices):
        if text not in indices and (columns := terms.get(_normalize_term(text))):
            rows += [(np.eye(1, len(labels), i)[0], 0.0, True) for i in dict.fromkeys(columns)]
        else:
            rows += [
                (row, value, False)
                for row, value in zip(*_parse_equations(indices, len(labels), text))
            ]
    if not rows:
        raise ValueError("Give at least one hypothesis, such as 'x = 0'.")
    return tuple(map(np.array, zip(*rows)))


def _split(text: str, names: Iterable[str]) -> list[str]:
    """At the commas that are not within a name or a call."""
    compound_names = sorted((name for name in names if "," in name), key=len, reverse=True)
    chunks = re.findall(f"(?:{'|'.join([*map(re.escape, compound_names), _CALL, '[^,]'])})+", text)
    return [chunk.strip() for chunk in chunks if chunk.strip()]


def _normalize_term(name: str) -> str:
    """The same for every way of writing a term."""
    plain = _FACTOR_CALL.sub(r"\1", re.sub(r"[\s`]|=\s*0\s*$", "", name))
    return ":".join(sorted(plain.split(":")))


def _index_labels(labels: pd.MultiIndex) -> dict[str, int]:
    indices = {f"{part}:{term}": i for i, (part, term) in enumerate(labels)}
    return indices | {term: i for i, (part, term) in enumerate(labels) if part == "mean"}


def _parse_equations(
    indices: dict[str, int], width: int, text: str
) -> tuple[np.ndarray, np.ndarray]:
    """Terms may hold any character, so they are given plain names before formulaic parses."""
    name_pattern = "|".join(map(re.escape, sorted(indices, key=len, reverse=True)))

    def rename(match: re.Match[str]) -> str:
        if match["number"]:
            return np.format_float_positional(float(match["number"]), trim="-")
        name = match["known"] or match["other"]
        check_choice("term", name, indices)
        return f"b{indices[name]}"

    pattern = (
        rf"`?(?P<known>{name_pattern})`?(?![\w.:\[])"
        rf"|(?P<number>{_NUMBER})|(?P<other>[^-+*/=,()\s]+)"
    )
    try:
        names = [f"b{i}" for i in range(width)]
        # formulaic would read "= -" as one operator.
        spelled = re.sub(r"=\s*(?=[-+])", "= 0 ", re.sub(pattern, rename, text))
        parsed = LinearConstraints.from_spec(spelled, names)
    except (FormulaicError, RuntimeError) as error:
        raise ValueError(
            f"Could not read {text!r} as linear hypotheses, such as 'x = 0, b = 2*x'."
        ) from error
    return parsed.constraint_matrix, parsed.constraint_values
