"""Several models side by side."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from .._choices import check_choice, check_kind
from .._entry_point import entry_point
from ..fitting import Fit, Fits, build_ordered_index, convert_to_natural_scales, label_table

_MEASURES = {"nobs": "{:,.10g}", "loglik": "{:.2f}", "aic": "{:.2f}"}


@entry_point
def tabulate(
    fits: Mapping[str, Fit] | Mapping[str, Fits],
    *,
    exponentiate: bool = False,
    level: float = 0.95,
    cell: str = "{estimate} ({lower}, {upper})",
    keep: str | Sequence[str] = "",
    drop: str | Sequence[str] = (),
) -> pd.DataFrame:
    """A table of text with a column for each model, for `print`, `to_latex` or `to_csv`.

    Args:
        fits: Named fits, or named batches of the same responses.
        exponentiate: As in `Fit.table`, and so is `level`. Random effects then have their
            standard deviations and correlations.
        cell: The format of a coefficient, in the columns of `Fit.table`. A number with no format
            of its own has three significant figures.
        keep: Show only the terms whose names contain this text, or one of these.
        drop: Leave out such terms.

    Returns:
        A row for each `(part, term)` of any model, and then the part `"fit"`: `nobs`, `loglik` and
        `aic`. What a model does not have is blank, and what it cannot estimate is `n/a`. A large
        factor's levels and a smooth's coefficients are left out.

    Examples:
        >>> nb2 = jc.fit("slugs ~ field", jc.datasets.slugs())
        >>> models = {"poisson": nb2.update(family="poisson"), "nb2": nb2}
        >>> jc.tabulate(models, cell="{estimate:.2f} ({se:.2f})").iloc[1].tolist()
        ['0.58 (0.17)', '0.58 (0.31)']
    """
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError("tabulate takes a dict of named fits, as in {'poisson': a, 'nb2': b}.")
    first = next(iter(fits.values()))
    for fit in fits.values():
        check_kind("tabulate", fit, Fits if isinstance(first, Fits) else Fit)
        if isinstance(fit, Fits) and not fit.index.equals(first._results.index):
            raise ValueError("The batches must have the same responses, in the same order.")
    labels = dict.fromkeys(label for fit in fits.values() for label in fit._results.labels)
    bases = {
        x._results.labels[i]
        for x in fits.values()
        for s in x._results.data.smooths
        for i in s.indices
    }
    hidden = bases | _match_terms("drop", drop, labels)
    is_retained = _match_terms("keep", keep, labels)
    labels = dict.fromkeys(x for x in labels if x in is_retained and x not in hidden)
    parts = [*dict.fromkeys(part for part, _ in labels)]
    rows = sorted(labels, key=lambda label: parts.index(label[0]))
    rows += [("fit", name) for name in _MEASURES]
    index = build_ordered_index(rows, ["part", "term"])
    columns = {}
    for name, fit in fits.items():
        texts = np.full((fit._results.rank.size, len(index)), "", object)
        fit_labels, table = fit._results.labels, fit.table(level, exponentiate=exponentiate)
        fit_labels = fit_labels[fit_labels.isin(rows)]
        table = table[np.tile(fit.labels.isin(fit_labels), len(texts))]
        cells = [_format(cell, row) for row in table.to_dict("records")]
        texts[:, index.get_indexer(fit_labels)] = np.reshape(cells, (len(texts), len(fit_labels)))
        has_likelihood = not fit.family.quasi and fit._results.spec.weight_kind != "sampling"
        for measure in _MEASURES if has_likelihood else ["nobs"]:
            values = np.atleast_1d(getattr(fit, measure))
            texts[:, index.get_loc(("fit", measure))] = [*map(_MEASURES[measure].format, values)]
        columns[name] = texts
    index = convert_to_natural_scales(index) if exponentiate else index
    return _TextTable(label_table(first._results, columns, index))


def _match_terms(
    option: str, texts: str | Sequence[str], labels: Collection[tuple[str, str]]
) -> set[tuple[str, str]]:
    matches = set()
    for text in [texts] if isinstance(texts, str) else texts:
        matches |= (fit_matches := {label for label in labels if text in label[1]})
        if labels and not fit_matches:
            check_choice(f"term in {option}=", text, [term for _, term in labels])
    return matches


class _TextTable(pd.DataFrame):
    """A table of text, which stays text in LaTeX."""

    @property
    def _constructor(self) -> type[_TextTable]:
        return _TextTable

    def to_latex(self, *args: Any, escape: bool = True, **options: Any) -> str | None:
        return super().to_latex(*args, escape=escape, **options)


class _Number(float):
    """Written as a paper would, unless the cell gives it a format."""

    def __format__(self, spec: str) -> str:
        if np.isnan(self):
            return "n/a"
        if not spec and 99.95 <= abs(self) < 1e6:
            return f"{float(self):.0f}"
        return format(float(self), spec or "#.3g")


def _format(cell: str, row: dict[str, float]) -> str:
    values = {name: _Number(x) if isinstance(x, float) else x for name, x in row.items()}
    try:
        return "n/a" if np.isnan(row["estimate"]) else cell.format(**values)
    except (KeyError, IndexError) as error:
        raise ValueError(f"cell= may use only {list(row)}, as in '{{se:.2f}}'.") from error
