"""Checks of the arguments that several plots take."""

from collections.abc import Iterable

from .._choices import check_choice
from ..fitting import Fit

#: A term's name, or `(part, term)`.
Term = str | tuple[str, str]


def check_fit(plot: str, fit: object) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(
            f"plot.{plot} needs a Fit, not {type(fit).__name__}. Of a batch, give one: fits[i]."
        )
    if fit.status == "failed":
        raise ValueError("This fit failed, so there is no model to plot.")


def find_term(term: Term, labels: Iterable[tuple[str, str]]) -> tuple[str, str]:
    """The `(part, term)` that is meant. A bare name belongs to the first part that has it."""
    labels = list(labels)
    if isinstance(term, tuple):
        check_choice("term", term, labels)
        return term
    check_choice("term", term, dict.fromkeys(name for _, name in labels))
    return next(label for label in labels if label[1] == term)


def choose_terms(fit: Fit, term: Term | None) -> list[tuple[str, str]]:
    """The one term asked for, or all that were estimated, but for a large factor's."""
    if term is None:
        return list(fit._results.labels[~fit._results.estimates.aliased])
    label = find_term(term, fit.labels)
    if label in fit.aliased:
        raise ValueError(f"{term!r} is aliased with earlier terms, so it has no estimate to plot.")
    return [label]
