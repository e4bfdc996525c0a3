"""Tables of a fit's random effects, and of their standard deviations and correlations."""

import numpy as np
import pandas as pd

from .._choices import check_choice
from ..design import Groups, check_size
from ._labels import label_table
from ._results import Results


def get_groupings(results: Results, purpose: str) -> tuple[Groups, ...]:
    if results.data.random is None:
        raise ValueError(f"This model has no random effects, so no {purpose}. Add, say, (1 | g).")
    return results.data.random.groupings


def variance_components(
    results: Results, level: float, method: str, wald: pd.DataFrame
) -> pd.DataFrame:
    """`wald` has the intervals of all the parameters."""
    check_choice("method", method, ("wald", "profile"))
    groupings = get_groupings(results, "variance components")
    names = [(groups.name, term) for groups in groupings for term in groups.components]
    is_sd = np.concatenate([np.equal(*groups.entries) for groups in groupings])
    params, components = results.estimates.params, slice(-len(names), None)
    limits = wald[["lower", "upper"]].to_numpy().reshape(results.estimates.status.size, -1, 2)
    limits = limits[:, results.coefficients.locate(np.arange(params.shape[-1]))]
    mask = np.isnan(limits) | (method == "profile")
    mask[:, : components.start] = False
    limits = np.where(mask, results.find_profile_bounds(level, np.moveaxis(mask, -1, 0)), limits)

    @np.errstate(over="ignore")
    def to_natural_scale(values: np.ndarray) -> np.ndarray:
        sds, correlations = np.exp(values[..., components]), np.tanh(values[..., components])
        return np.where(is_sd, sds, correlations)

    estimate = to_natural_scale(params)
    lower, upper = to_natural_scale(limits[..., 0]), to_natural_scale(limits[..., 1])
    kinds = {
        "sd": np.where(is_sd, estimate, np.nan),
        "correlation": np.where(is_sd, np.nan, estimate),
    }
    index = pd.MultiIndex.from_tuples(names, names=["group", "term"])
    return label_table(results, kinds | {"lower": lower, "upper": upper}, index)


def random_effects(results: Results) -> pd.DataFrame:
    groupings = get_groupings(results, "modes to give")
    names = [(g.name, level, term) for g in groupings for level in g.labels for term in g.terms]
    check_size("the random effects", len(names) * results.estimates.params.size)
    modes, variances, gradients = results.map_posterior(lambda posterior, _: posterior.effects())
    arrays = (gradients, variances) if results.is_batch else (gradients[0], variances[0])
    index = pd.MultiIndex.from_tuples(names, names=["group", "level", "term"])
    return label_table(
        results, {"estimate": modes, "se": results.uncertainty.compute_se(*arrays)}, index
    )
