"""Whether a model can be fitted to these responses, weights and groups."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..design import Dataset, reject_rows
from ..families import LARGEST_COUNT, Poisson, QuasiPoisson
from ..model import select_batch
from ..runtime import map_blocks
from ._chunks import split_into_chunks
from ._estimators import check_estimator_width
from ._grouped import check_random
from ._offsets import check_offset_is_logged
from ._smooths import check_smooths
from ._specification import Specification


def allow_fractions(spec: Specification, data: Dataset) -> Specification:
    """A Poisson with robust errors needs only its mean (PPML), so fractions make it a quasi one."""
    is_ppml = spec.family == Poisson() and spec.cov == "sandwich" and not data.is_sparse
    if is_ppml and (data.response % 1 > 0).any():
        return replace(spec, model=replace(spec.model, family=QuasiPoisson()))
    return spec


def check_data(spec: Specification, data: Dataset) -> None:
    """Refuse data that the model of `spec` cannot be fitted to."""
    if data.is_sparse:
        for chunk in map(np.array, split_into_chunks(data)):
            check_data(spec, replace(data.select_fits(chunk), labels=pd.Index(chunk)))
        return
    spec.check_row_options(data)
    check_estimator_width(spec.estimator, len(data.designs["mean"].terms))
    if not data.weights.any(axis=-1).all():
        raise ValueError("All the weights are 0, which leaves no rows to fit.")
    _check_weights_are_clear(spec, data.weights)
    check_random(spec, data)
    check_smooths(spec, data)
    for cluster in (
        dimension for dimension in (data.cluster, data.crossed) if dimension is not None
    ):
        codes = np.where(data.weights > 0, cluster, np.nan)
        if (np.nanmin(codes, axis=-1) == np.nanmax(codes, axis=-1)).any():
            raise ValueError("cluster= needs at least two clusters.")
    _check_responses(spec, data)
    check_offset_is_logged(data, spec.model.links[0].name)


def _check_responses(spec: Specification, data: Dataset) -> None:
    family, responses = spec.family, np.atleast_2d(data.response)
    trials = np.ones(()) if data.trials is None else data.trials

    def are_possible(block: slice) -> np.ndarray:
        is_possible = family.is_possible(responses[block], select_batch(trials, block))
        return is_possible & (responses[block] <= LARGEST_COUNT) if family.discrete else is_possible

    if map_blocks(lambda block: are_possible(block).all(axis=1), *responses.shape).all():
        return
    lower_bound, upper_bound = family.support(trials)
    if not family.discrete:
        rule = "positive" if lower_bound == 0 else "finite"
    else:
        upper_text = (
            "its trials=, by default 1"
            if family.has_trials
            else f"{upper_bound:g}".replace("inf", "2^53")
        )
        rule = f"a {'' if family.quasi else 'whole '}number from {lower_bound:g} to {upper_text}"
    problem = f"In a {family.name} model {data.response_name!r} must be {rule}, but is not"
    hint = "Correct them, or choose another family."
    if family.discrete and not family.quasi and (responses % 1).any():
        quasi = "quasibinomial" if family.has_trials else "quasipoisson"
        hint = (
            "Give the successes with trials="
            if family.has_trials
            else "Round estimated counts, such as salmon's. For rates, give the counts with "
            "exposure="
        ) + f", or family={quasi!r}, which takes fractions."
    impossible = ~are_possible(slice(None)).reshape(data.response.shape)
    reject_rows(problem, data.index, impossible, hint, data.labels)


def _check_weights_are_clear(spec: Specification, weights: np.ndarray) -> None:
    if spec.weight_kind is not None or ((weights == 0) | (weights == 1)).all():
        return
    if (weights % 1).any():
        case = "are not whole numbers"
    elif spec.family.quasi or not spec.family.discrete:
        case = f"are in a {spec.family.name} model"
    elif spec.cov == "sandwich":
        case = "go with sandwich standard errors"
    else:
        return
    raise ValueError(
        f"The results depend on what weights mean when they {case}. Give weight_kind="
        "'frequency' (a row stands for w equal rows), 'precision' (its variance is divided by "
        "w, as in R's glm) or 'sampling' (survey weights, with robust errors)."
    )
