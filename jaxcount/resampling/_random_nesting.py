"""Whether one model's random effects are a special case of another's."""

import numpy as np

from ..engine import Fitted, Regression
from ..model import LatentTerm, SerialTerm, spans


def count_added_effects(small: Regression, large: Regression) -> int | None:
    """How many of the larger model's variances are 0 in the smaller. `None` if it is not within."""
    for inner in small.groupings:
        part = small.model.family.parts[inner.part]
        hosts = [term for term in large.groupings if large.model.family.parts[term.part] == part]
        hosts = [x for x in hosts if isinstance(x, type(inner)) and _is_alike(x, inner)]
        outer = [term.columns[..., block] for term in hosts for block in term.blocks]
        for block in inner.blocks:
            if not any(spans(term, inner.columns[..., block], large.weights) for term in outer):
                return None
    # Without an AR(1) term both of its scales are 0. Independent effects are its rho = 0.
    new_series = [
        term
        for term in large.groupings
        if isinstance(term, SerialTerm) and not any(_is_alike(term, x) for x in small.groupings)
    ]
    added = sum(term.column_count for term in large.groupings) - sum(
        x.column_count for x in small.groupings
    )
    return added + len(new_series)


def _is_alike(first: LatentTerm, second: LatentTerm) -> bool:
    return first.is_within(second) and second.is_within(first)


def build_tested_functions(small: Fitted, large: Fitted) -> np.ndarray:
    """Functions of the larger model's working coordinates whose span is 0 in the smaller's mean."""
    inner, outer = (
        rows.matrices[0] @ estimates.basis[..., rows.slices[0], rows.slices[0]]
        for rows, _, estimates in (small, large)
    )
    weights = large.regression.weights
    weighted = outer.mT * (weights / weights.sum(axis=-1, keepdims=True))[..., None, :]
    overlap = weighted @ inner
    functions = (weighted @ outer - overlap @ overlap.mT).round(8)
    others = large.estimates.params.shape[-1] - functions.shape[-1]
    return np.concatenate([functions, np.zeros((*functions.shape[:-1], others))], axis=-1)
