"""A dispersion for each response of a batch: given by the user, or shared among them."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..design import Dataset, as_numbers, check_response_labels
from ..inference import PILOT_ALPHA, compute_adjusted_likelihoods, shrink
from ..model import select_batch
from ..runtime import map_chunks
from ._chunks import split_into_chunks
from ._data_checks import check_data
from ._grouped import reject_random_effects
from ._smooths import reject_smooths
from ._specification import Specification, is_constant

_FEWEST_SHARING = 10


def with_given_alphas(spec: Specification, data: Dataset, alphas: Any) -> Specification:
    """The model with each response's alpha held at its own value."""
    values, count = np.array(as_numbers("alpha", alphas), float), len(data.response)
    if values.shape != (count,):
        raise ValueError(
            f"alpha must be one number, or one for each of the {count:,} responses, not an array "
            f"of shape {values.shape}."
        )
    assert data.labels is not None
    check_response_labels("alpha", alphas, data.labels)
    may_vanish = "dispersion" in spec.family.vanishing_parts
    if (
        wrong := np.flatnonzero(
            ~np.isfinite(values) | (values < 0) | (values == 0) & (not may_vanish)
        )
    ).size:
        raise ValueError(
            f"Each alpha must be finite and {'0 or more' if may_vanish else 'positive'}, but that "
            f"at position {wrong[0]} is {values[wrong[0]]}."
        )
    return replace(spec, alpha=values)


def check_can_share(spec: Specification, dispersion_design: Any) -> None:
    conflicts = {
        f"family={spec.family.name!r}": spec.family.name != "nb2",
        f"link={spec.model.links[0].name!r}": spec.model.links[0].name != "log",
        "alpha=": spec.alpha is not None,
        "a design for the dispersion": not is_constant(dispersion_design),
        "dispersion_link=": any(link.name != "log" for link in spec.model.links[1:]),
        f"estimator={spec.estimator!r}": spec.estimator == "firth",
        f"cov={spec.cov!r}": spec.cov not in ("hessian", "expected"),
        "precision weights": spec.weight_kind == "precision",
    }
    for option in filter(conflicts.get, conflicts):
        raise ValueError(
            "share_dispersion=True estimates one alpha for each response of an nb2 model with a "
            f"log link, and does not go with {option}. Leave out one of them."
        )


def with_shared_alphas(spec: Specification, data: Dataset, progress: bool) -> Specification:
    """The model with each response's alpha held at its empirical Bayes estimate."""
    reject_random_effects(data, "share_dispersion=True", "Leave it out.")
    reject_smooths(data, "share_dispersion=True")
    check_data(spec, data)
    pilot = replace(spec, alpha=PILOT_ALPHA, estimator="ml")
    regression = pilot.regression(data)

    def tabulate(chunk: range) -> tuple[np.ndarray, ...]:
        batch_indices = slice(chunk.start, chunk.stop)
        problem = select_batch(regression, batch_indices).problem(data.response[batch_indices])
        means = problem.data.average(problem.data.response)[:, 0]
        residual_df = data.weights.sum() - np.count_nonzero(~problem.fixed, axis=-1)
        return compute_adjusted_likelihoods(problem), means, np.atleast_1d(residual_df)

    chunks = map_chunks(tabulate, split_into_chunks(data), label="dispersions", progress=progress)
    likelihoods, means, residual_df = map(np.concatenate, zip(*chunks))
    if residual_df.max() < 1:
        raise ValueError(
            "The mean has a coefficient for each sample, so no replicates are left from which to "
            "estimate dispersions. Use fewer terms, or give alpha=."
        )
    if (nonzero_count := np.count_nonzero(means)) < _FEWEST_SHARING:
        raise ValueError(
            f"share_dispersion=True needs {_FEWEST_SHARING} or more responses that are not all "
            f"zeros, and there are {nonzero_count}. Use estimator='reml' instead."
        )
    alpha, df = shrink(likelihoods, means, residual_df.max())
    return replace(pilot, alpha=alpha, alpha_df=df)
