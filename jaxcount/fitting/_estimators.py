"""What `estimator=` may be, and the models for which each has a meaning."""

from .._choices import check_choice
from ..model import Model
from ..solver import Estimator

#: The Hessian of Firth's penalty takes the cube of this in memory.
MAX_FIRTH_COLUMNS = 300


def check_estimator(estimator: str, model: Model, weight_kind: str | None) -> None:
    check_choice("estimator", estimator, Estimator.__members__)
    family, link = model.family, model.links[0].name
    if estimator == "ml":
        return
    if family.quasi or weight_kind == "sampling":
        cause = family.name if family.quasi else "a fit with weight_kind='sampling'"
        raise ValueError(
            f"estimator={estimator!r} adjusts a likelihood, and {cause} has none. Use 'ml'."
        )
    if estimator == "firth" and not (family.exponential and family.discrete):
        raise ValueError(
            "estimator='firth' is for the GLMs of counts (binomial, poisson and nb2), not "
            f"{family.name}. Use one of those, or estimator='reml'."
        )
    if estimator == "firth" and 0 in model.get_boundary_signs():
        raise ValueError(
            f"estimator='firth' needs a link that keeps every mean possible, and {link!r} does "
            f"not. Use link={family.links[0]!r}."
        )


def check_estimator_width(estimator: str, columns: int) -> None:
    if estimator == "firth" and columns > MAX_FIRTH_COLUMNS:
        raise ValueError(
            f"Too large: the mean has {columns:,} columns, and the limit of estimator='firth' is "
            f"{MAX_FIRTH_COLUMNS}. Use fewer terms, or pool rare levels."
        )
