"""A scenario's random effects, as standard deviations and correlations."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from .._choices import check_choice
from ..design import Dataset, Groups
from ..engine import covariances
from ..families import Family
from ..fitting import build_latent_terms

#: For each grouping: the sd of each term, and the correlation of any pair of terms.
Components = Mapping[str, Mapping[Any, float]]


@np.errstate(divide="ignore")
def read_random(random: Components | None, data: Dataset, family: Family) -> dict[str, float]:
    """The parameters of the part "random". A correlation that is left out is 0."""
    groupings = data.random.groupings if data.random else ()
    if not groupings and random:
        raise ValueError("random= needs a formula with random effects, as in 'y ~ x + (1 | g)'.")
    random = {} if random is None else random
    if not (isinstance(random, Mapping) and all(hasattr(v, "items") for v in random.values())):
        raise TypeError("random needs each effect's sd, as in random={'g': {'Intercept': 0.5}}.")
    for name in random:
        check_choice("grouping", name, [item.name for item in groupings])
    params: dict[str, float] = {}
    for groups in groupings:
        values = {
            _read_term(key, groups): value for key, value in random.get(groups.name, {}).items()
        }
        if missing := [term for term in groups.terms if term not in values]:
            raise ValueError(
                f"random= has no sd for {missing} of {groups.name!r}. Give each one, even if 0, as "
                f"in random={{{groups.name!r}: {{{missing[0]!r}: 0.5}}}}."
            )
        for term, name in zip(groups.components, groups.names):
            value, is_sd = values.get(term, 0.0), term in groups.terms
            if not (
                isinstance(value, Real) and (0 <= value < np.inf if is_sd else abs(value) <= 1)
            ):
                rule = "an sd, 0 or more" if is_sd else "a correlation, from -1 to 1"
                raise ValueError(f"{term!r} of {groups.name!r} must be {rule}, not {value!r}.")
            params[name] = float(np.log(value) if is_sd else np.arctanh(value))
    for groups, covariance in zip(
        groupings, covariances(build_latent_terms(data, family), np.array([*params.values()]))
    ):
        if np.linalg.eigvalsh(covariance)[0] < -1e-12 * covariance.max():
            raise ValueError(f"No effects of {groups.name!r} can have all of those correlations.")
    return params


def _read_term(key: Any, groups: Groups) -> str:
    """A pair of terms, in either order, stands for their correlation."""
    if isinstance(key, tuple):
        orders = [f"cor({', '.join(map(str, pair))})" for pair in (key, key[::-1])]
        key = orders[orders[1] in groups.components]
    check_choice(f"random term of {groups.name!r}:", key, groups.components)
    return key
