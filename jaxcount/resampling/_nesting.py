"""Whether one model is a special case of another, judged by what each can fit."""

from typing import NamedTuple

import numpy as np

from ..engine import Regression
from ..families import Family
from ..fitting import Results
from ..model import spans
from ..solver import find_distinct_rows
from ._random_nesting import count_added_effects


class Nesting(NamedTuple):
    """The larger model's parts that are 0 in the smaller, and whether each is a single number."""

    vanished: tuple[str, ...]
    constant: bool


def check_same_rows(first: Results, second: Results) -> None:
    """Refuse fits whose likelihoods are of different data."""
    a, b = first.data, second.data
    if len(a.index) != len(b.index) or not (a.dropped == b.dropped == 0 or a.index.equals(b.index)):
        raise ValueError(
            f"The models were fitted to different rows ({len(a.index):,} and {len(b.index):,} of "
            "them). Drop rows with missing values before fitting either."
        )
    if not (
        a.has_response_of(b)
        and np.array_equal(a.weights, b.weights)
        and first.weighting.kind == second.weighting.kind
    ):
        raise ValueError(
            "The models must have the same responses and weights, with the rows in the same order. "
            "The likelihoods of different data, such as y and log(y), cannot be compared."
        )
    if first.family.discrete != second.family.discrete:
        raise ValueError("A family for counts cannot be compared with a continuous one.")


def find_nesting(small: Results, large: Results) -> Nesting | None:
    """How `small` lies within `large`, or `None` if it does not."""
    (inner, inner_parts), (outer, outer_parts) = (
        _get_effective_family(small),
        _get_effective_family(large),
    )
    removed = [part for part in outer_parts if part not in inner_parts]
    reductions = [outer]
    for part in removed:
        reductions = [*family.list_reductions(part) for family in reductions]
    a, b = small.regression, large.regression
    if inner not in reductions or not np.array_equal(a.trials, b.trials):
        return None
    ones = np.ones((a.weights.shape[-1], 1))
    if not all(spans(b.matrices[outer_parts[part]], ones, b.weights) for part in removed):
        return None
    if not all(_is_within(a, i, b, outer_parts[part]) for part, i in inner_parts.items()):
        return None
    if (added := count_added_effects(a, b)) is None:
        return None
    # Any other part is fixed inside its range, which leaves the reference a chi-square.
    vanished = tuple(part for part in removed if part in outer.vanishing_parts)
    freed = [outer_parts[part] for part in vanished]
    return Nesting(
        vanished + ("random",) * added, all(spans(ones, b.matrices[j], b.weights) for j in freed)
    )


def _get_effective_family(fit: Results) -> tuple[Family, dict[str, int]]:
    """The family, which is a simpler one if alpha is held at 0, and where its parts are."""
    family, parts = fit.family, {part: i for i, part in enumerate(fit.family.parts)}
    if np.all(fit.spec.alpha == 0) and (simpler := family.without("dispersion")):
        return simpler, {part: parts[part] for part in simpler.parts}
    return family, parts


def _is_within(small: Regression, i: int, large: Regression, j: int) -> bool:
    """Whether part j of `large` can give the rows every value that part i of `small` can."""
    inner, outer, weights = small.matrices[i], large.matrices[j], large.weights
    if i == 0 and (small.factor or large.factor):
        return _is_within_levels(small, large)
    if small.model.links[i] == large.model.links[j]:
        # An alpha for each response is a view that repeats it, and is not expanded here.
        a, b = (x if x.strides[-1] else x[..., :1] for x in (small.offsets[i], large.offsets[j]))
        difference = np.where(np.abs(a - b) > 1e-12 * np.abs(b), a - b, 0)[..., None]
        difference = (
            difference if difference.shape[-2] > 1 else np.full((1, 1), 1.0 * difference.any())
        )
        return spans(outer, inner, weights) and spans(outer, difference, weights)
    # Under another link, only a free value for each kind of row is the same model.
    if inner.ndim > 2 or small.offsets[i].ndim > 1:
        return False
    examples, kinds = find_distinct_rows(np.vstack([inner.T, small.offsets[i]]))
    if len(examples) > outer.shape[-1]:
        return False
    groups = np.eye(len(examples))[kinds]
    return spans(outer, groups, weights) and spans(outer, large.offsets[j][..., None], weights)


def _is_within_levels(small: Regression, large: Regression) -> bool:
    """The same for means of which either has a large factor."""
    factor, weights = large.factor, large.weights
    if not factor or small.model.links[0] != large.model.links[0]:
        return False
    difference = (small.offsets[0] - large.offsets[0])[..., None]
    outer = factor.within(large.matrices[0], weights)
    inner_matrices = [small.matrices[0], difference]
    if small.factor:  # whose span is within the other's if one generic element is
        effects = np.random.default_rng(0).standard_normal(small.factor.size)
        inner_matrices.append(small.factor.apply(effects)[..., None])
    for inner in inner_matrices:
        left = factor.within(inner, weights)
        left *= np.abs(left).max(axis=-2, keepdims=True) > 1e-9 * np.abs(inner).max(
            -2, keepdims=True
        )
        if not spans(outer, left, weights):
            return False
    return True
