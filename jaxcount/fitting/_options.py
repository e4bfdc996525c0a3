"""The options that every way of fitting takes. Each annotation ends with the option's default."""

from typing import Annotated, Any, TypedDict

from ..families import Family
from ._specification import Specification


class RowOptions(TypedDict, total=False):
    """The options that give each row a value: a column's name, or an array."""

    offset: Annotated[Any, None]
    exposure: Annotated[Any, None]
    weights: Annotated[Any, None]
    trials: Annotated[Any, None]
    censored: Annotated[Any, None]
    cluster: Annotated[Any, None]
    time: Annotated[Any, None]
    group: Annotated[Any, None]


class ModelOptions(TypedDict, total=False):
    """The options that say which model to fit, and how."""

    family: Annotated[str | Family, "nb2"]
    truncation: Annotated[tuple[int | None, int | None] | None, None]
    link: Annotated[str | None, None]
    dispersion_link: Annotated[str, "log"]
    alpha: Annotated[float | None, None]
    estimator: Annotated[str | None, None]
    nodes: Annotated[int | None, None]
    cov: Annotated[str | None, None]
    lags: Annotated[int | None, None]
    weight_kind: Annotated[str | None, None]
    small_sample: Annotated[bool | None, None]
    parts: Annotated[dict[str, Any] | None, None]


class FitOptions(ModelOptions, RowOptions, total=False):
    """The options of `fit`, `fit_arrays`, `fit_many` and `Method`, which `fit` describes."""


def split_options(options: FitOptions) -> tuple[Specification, dict[str, Any]]:
    """The checked model, and every row option by name."""
    model: dict[str, Any] = dict(options)
    rows = {name: model.pop(name, None) for name in RowOptions.__annotations__}
    if model.get("weight_kind") is not None and rows["weights"] is None:
        raise ValueError("weight_kind= says what weights= means. Give weights= too.")
    if model.get("cov") != "hac" and (rows["time"] is not None or rows["group"] is not None):
        raise ValueError("time= and group= describe the series of cov='hac'. Give cov= and lags=.")
    model |= {"clustered": rows["cluster"] is not None, "is_censored": rows["censored"] is not None}
    return Specification.build(**model), rows
