"""Which models absorb several large factors, and the centring of their other columns."""

from dataclasses import replace

import numpy as np

from ..design import AbsorbedFactors, Dataset, check_levels
from ._specification import Specification, build_factor


def find_obstacle(spec: Specification, data: Dataset, *requests: str | bool) -> str:
    """Return what keeps this model from absorbing several factors, if anything does."""
    link = spec.model.links[0].name
    obstacles = (
        *requests,
        bool(data.random) and "a model with random effects",
        spec.estimator != "ml" and f"estimator={spec.estimator!r}",
        bool(data.smooths) and "a model with smooths",
        link not in spec.family.concave_links and f"{spec.family.name} with the {link} link",
        bool(spec.model.get_boundary_signs()) and "a link that can give impossible values",
    )
    return str(next(filter(None, obstacles), ""))


def centre_within_factors(data: Dataset) -> Dataset:
    """Return newly built data with the mean's columns orthogonal to the factors' levels."""
    absorbed, mean = data.factor, data.designs["mean"]
    assert isinstance(absorbed, AbsorbedFactors)
    others = sum(len(design.terms) for design in data.designs.values())
    check_levels(absorbed.name, len(absorbed.levels), others)
    factors, is_present = build_factor(absorbed), np.atleast_2d(data.weights > 0).any(axis=0)
    # The part of any effects that the rows cannot see is a generic element of the null space.
    effects = np.random.default_rng(0).standard_normal(factors.size)
    columns = [factors.apply(effects), *mean.matrix.T]
    identified_effects, *centres = (factors.project(column, 1.0 * is_present) for column in columns)
    absorbed = absorbed.with_centres(
        mean.matrix, np.reshape(centres, (-1, factors.size)).T, is_present
    )
    mean = mean.centre_like(replace(absorbed, null_effects=effects - identified_effects))
    return replace(
        data, designs=data.designs | {"mean": replace(mean, offset=data.designs["mean"].offset)}
    )
