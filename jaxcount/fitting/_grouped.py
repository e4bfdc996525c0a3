"""Which models can have random effects or absorb a factor, and how large they may be."""

import numpy as np

from ..design import AbsorbedFactors, Dataset, check_levels, is_design_allowed
from ..model import (
    LatentTerm,
    SerialTerm,
    compute_orthonormal_basis,
    find_confounded,
    select_batch,
)
from ._crossed import centre_within_factors, find_obstacle
from ._specification import Specification, build_factor, build_latent_terms

#: Of the effects outside the leading blocks, which share a dense matrix.
MAX_DENSE_EFFECTS = 2_000
#: Of the stack that holds that matrix for each parameter, and of the rows' pairs of effects.
MAX_EFFECT_CELLS = 50_000_000


def as_components(params: np.ndarray, data: Dataset) -> dict[str, dict[str, float]]:
    """Each grouping's standard deviations and correlations, from one fit's parameters."""
    if data.random is None:
        return {}
    values = iter(params[-len(data.random.terms) :])
    return {
        groups.name: {
            term: float((np.exp if term in groups.terms else np.tanh)(next(values)))
            for term in groups.components
        }
        for groups in data.random.groupings
    }


def reject_random_effects(data: Dataset, feature: str, hint: str) -> None:
    if data.random:
        raise ValueError(f"{feature} is not supported for a model with random effects. {hint}")


def with_dummies_if_needed(spec: Specification, data: Dataset, *requests: str | bool) -> Dataset:
    """The data as this model can take them. Anything else `requests` for needs dummies too."""
    if isinstance(data.factor, AbsorbedFactors):
        # Dummies give predictions their errors, except from a sandwich.
        may_have_dummies = is_design_allowed(len(data.index), data.factor.dummy_count)
        obstacle = find_obstacle(
            spec, data, *requests, may_have_dummies and spec.cov != "sandwich" and "dummies"
        )
        if not obstacle:
            return centre_within_factors(data)
        data = data.drop_crossed_factors(obstacle)
    if not data.factor:
        return data
    needs = (
        *requests,
        spec.estimator == "firth" and "estimator='firth'",
        spec.nodes not in (None, 1) and "nodes=",
        bool(spec.model.get_boundary_signs()) and "a link that can give impossible values",
        data.could_have_dummies and _differs_from_dummies(spec, data) and "this model",
    )
    for purpose in filter(None, needs):
        return data.with_dummies(str(purpose))
    others = sum(len(design.terms) for design in data.designs.values())
    check_levels(data.factor.name, len(data.factor.levels), others)
    return data


def _differs_from_dummies(spec: Specification, data: Dataset) -> bool:
    """Dummies alias a level, and not a column before them that the levels explain. They also give
    robust errors to the levels that cut across clusters, and allow quadrature."""
    assert data.factor
    if data.random:
        return True
    before = data.designs["mean"].matrix[..., : data.factor.position]
    if before.size and not compute_orthonormal_basis(before, data.weights).any(axis=-2).all():
        return True
    factor = build_factor(data.factor)
    is_nested = data.cluster is not None and factor.lies_within(data.cluster, data.weights).all()
    return spec.cov == "sandwich" and not is_nested


def check_random(spec: Specification, data: Dataset) -> None:
    """Refuse random effects that this model cannot have, or that these data cannot inform."""
    groupings = build_latent_terms(data, spec.family)
    if spec.nodes not in (None, 1) and (
        [term.is_scalar for term in groupings] != [True] or spec.estimator != "ml"
    ):
        raise ValueError(
            "nodes= needs a formula with one scalar random effect, such as (1 | g), and "
            "estimator='ml'. Leave it out for Laplace's approximation."
        )
    if data.random is None:
        return
    _check_model(spec)
    present = data.weights > 0
    for groups, grouping in zip(data.random.groupings, groupings):
        codes = np.where(present, groups.codes, np.nan)
        if (np.nanmin(codes, axis=-1) == np.nanmax(codes, axis=-1)).any():
            raise ValueError(
                f"Random effects need at least two groups, and {groups.name!r} has one."
            )
        if isinstance(grouping, SerialTerm):
            if not grouping.gaps.any(axis=-1).all():
                raise ValueError(
                    f"{groups.name} needs a series with at least two times, and each has one."
                )
            continue
        if (aliased := ~grouping.compute_basis(data.weights).any(axis=-2)).any():
            term = groups.terms[np.nonzero(aliased)[-1][0]]
            raise ValueError(
                f"The random effect {term!r} of {groups.name!r} is 0 in every row, or the others "
                "of its term explain it. Leave it out."
            )
        if (
            data.factor
            and groups.part == "mean"
            and "Intercept" in groups.terms
            and _explains_groups(data, groups.codes)
        ):
            raise ValueError(
                f"The levels of {data.factor.name!r} explain every {groups.name!r}, so the data "
                "cannot identify the variance of its random intercept. Leave out one of the two."
            )
        is_alone = grouping.group_count == data.weights.shape[-1] and data.weights.max() <= 1
        is_binary = spec.family.has_trials and (data.trials is None or data.trials.max() <= 1)
        is_normal = spec.family.name == "gaussian" and spec.alpha is None
        if groups.part != "mean":
            is_binary, is_normal = groups.part == "zero", False
        if is_alone and "Intercept" in groups.terms and (is_binary or is_normal):
            raise ValueError(
                f"Each {groups.name!r} has one row, so its effect cannot be told from the variance "
                f"of a {'single trial' if is_binary else 'Gaussian'}. Leave it out."
            )
    _check_size(spec, data)
    _check_identifiable(data, groupings)


def _explains_groups(data: Dataset, codes: np.ndarray) -> bool:
    assert data.factor
    factor = build_factor(data.factor)
    return bool(factor.lies_within(codes, data.weights).all())


def _check_identifiable(data: Dataset, groupings: tuple[LatentTerm, ...]) -> None:
    """Refuse variances and covariances of which one changes the likelihood just as others do."""
    assert data.random
    # An AR(1) term's covariance is not linear in its parameters, so this check does not apply.
    pairs = [x for x in zip(data.random.groupings, groupings) if not isinstance(x[1], SerialTerm)]
    if sum(len(groups.names) for groups, _ in pairs) <= 1:
        return
    # The replicates of a study have the same kind of design, so the one with most rows stands in.
    index = int(np.atleast_2d(data.weights).sum(axis=1).argmax())
    weights = np.atleast_2d(data.weights)[index]
    is_confounded = find_confounded(select_batch(tuple(term for _, term in pairs), index), weights)
    if is_confounded.any():
        names = [n for (groups, _), mask in zip(pairs, is_confounded) if mask for n in groups.names]
        raise ValueError(
            f"The data cannot tell apart the parameters {names}. That happens if two groupings "
            "have the same groups, so leave one out; or if a random slope's column is constant "
            "within groups, so for a variance in each arm write (0 + C(arm) || g)."
        )


def _check_model(spec: Specification) -> None:
    spec.require_likelihood("a random effect")
    if spec.cov != "hessian" or spec.estimator == "firth":
        option = "cluster=" if spec.clustered else f"cov={spec.cov!r}"
        raise ValueError(
            f"Random effects are not supported with "
            f"{'estimator=' + repr(spec.estimator) if spec.estimator == 'firth' else option}. "
            "Leave out one or the other."
        )
    for part in spec.model.get_boundary_signs():
        raise ValueError(
            f"Random effects are not supported with the {spec.model.links[part].name} link for the "
            f"{spec.family.parts[part]}, which can give impossible values. Use the default link."
        )


def _check_size(spec: Specification, data: Dataset) -> None:
    latent, widths = spec.regression(data).latent, [len(x.terms) for x in data.designs.values()]
    layout = latent.layout.append_dense(widths.pop(0) if spec.estimator == "reml" else 0)
    pattern, row_width = layout.pattern, sum(term.column_count for term in latent.terms)
    element_count = max(pattern.size * sum(widths), len(data.index) * row_width**2)
    if pattern.corner_width > MAX_DENSE_EFFECTS or element_count > MAX_EFFECT_CELLS:
        raise ValueError(
            f"Too large: the random effects need {element_count:,} numbers, with "
            f"{pattern.corner_width:,} of them in a dense matrix. The limits are "
            f"{MAX_EFFECT_CELLS:,} and {MAX_DENSE_EFFECTS:,}. Use fewer groupings, terms or inner "
            "groups."
        )
