"""Distributions for the response, and the pieces from which to write another.

Examples:
    >>> family = jc.families.Hurdle(jc.families.Poisson())
    >>> jc.fit("slugs ~ field", jc.datasets.slugs(), family=family).family.name
    'hurdle_poisson'
"""

from .._choices import check_choice
from ..numerics import Stream, log_factorial, sample_log_gamma, sample_poisson
from ._averaged import Averaged
from ._base import Family, Parameter, Part, Row
from ._binomial import BetaBinomial, Binomial, QuasiBinomial
from ._bounded import Bounded, truncate
from ._censored import CENSORING_PART, Censored, censor
from ._com_poisson import COMPoisson
from ._continuous import Gamma, Gaussian, InverseGaussian
from ._count import LARGEST_COUNT, CountFamily
from ._distribution import RowDistribution
from ._generalized_poisson import GeneralizedPoisson
from ._links import EXPONENT_LIMIT, LINKS, Link
from ._negative_binomial import NB1, NB2, NBP
from ._poisson import Poisson, QuasiPoisson
from ._zeros import Hurdle, Truncated, ZeroInflated

_COUNTS = (Poisson(), NB2(), NB1(), NBP(), GeneralizedPoisson(), COMPoisson())
FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        *_COUNTS,
        QuasiPoisson(),
        *(wrapper(base) for wrapper in (ZeroInflated, Hurdle, Truncated) for base in _COUNTS),
        Binomial(),
        QuasiBinomial(),
        BetaBinomial(),
        Gaussian(),
        Gamma(),
        InverseGaussian(),
    )
}


def as_family(family: str | Family) -> Family:
    """The family with this name, or the family itself."""
    if isinstance(family, Family):
        return family
    if not isinstance(family, str):
        raise TypeError(f"family must be a name or an instance of Family, not {family!r}.")
    check_choice("family", family, FAMILIES)
    return FAMILIES[family]


__all__ = [
    "CENSORING_PART",
    "EXPONENT_LIMIT",
    "FAMILIES",
    "LARGEST_COUNT",
    "LINKS",
    "NB1",
    "NB2",
    "NBP",
    "Averaged",
    "BetaBinomial",
    "Binomial",
    "Bounded",
    "COMPoisson",
    "Censored",
    "CountFamily",
    "Family",
    "Gamma",
    "Gaussian",
    "GeneralizedPoisson",
    "Hurdle",
    "InverseGaussian",
    "Link",
    "Parameter",
    "Part",
    "Poisson",
    "QuasiBinomial",
    "QuasiPoisson",
    "Row",
    "RowDistribution",
    "Stream",
    "Truncated",
    "ZeroInflated",
    "as_family",
    "censor",
    "log_factorial",
    "sample_log_gamma",
    "sample_poisson",
    "truncate",
]
