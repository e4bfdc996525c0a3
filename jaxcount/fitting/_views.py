"""A mixed fit's predictions: given its groups' effects, at effects of 0, or averaged over them."""

from dataclasses import replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from .._choices import check_choice
from ..design import Dataset, Groups, RandomDesign, SerialGroups, as_frame
from ..engine import Estimates, Fitted, Regression, compute_covariance_jacobians, covariances
from ..families import LINKS, Averaged, Family
from ..inference import Errors, Estimability, LevelErrors, Predicted, ShiftErrors, Uncertainty
from ..model import LatentTerm, Model, SerialTerm, select_batch
from ._results import Results
from ._specification import build_latent_terms, build_term

RANDOM = ("conditional", "zero", "marginal")


def convert_to_variances(estimates: Estimates, groupings: tuple[LatentTerm, ...]) -> Estimates:
    """With the variances and covariances of the random effects as their parameters."""
    values = _select_entries(groupings, covariances(groupings, estimates.finite))
    params, finite = (
        np.concatenate([coordinates[..., : -values.shape[-1]], values], axis=-1)
        for coordinates in (estimates.params, estimates.finite)
    )
    return estimates._replace(params=params, finite=finite)


def _select_entries(groupings: tuple[LatentTerm, ...], matrices: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([m[..., *g.entries] for g, m in zip(groupings, matrices)], axis=-1)


class _InVariances(NamedTuple):
    """Errors of functions whose gradients end in those for the variances and covariances."""

    uncertainty: Uncertainty
    jacobian: np.ndarray

    def errors(self, gradients: np.ndarray, latent_variances: np.ndarray | float = 0.0) -> Errors:
        fixed, random = np.split(gradients, [-self.jacobian.shape[-1]], axis=-1)
        gradients = np.concatenate([fixed, random @ self.jacobian], axis=-1)
        return self.uncertainty.errors(gradients, latent_variances)

    def convert_gradients(self, gradients: np.ndarray) -> np.ndarray:
        """Return `gradients` in the fit's parameters as those that `errors` takes."""
        fixed, random = np.split(gradients, [-self.jacobian.shape[-1]], axis=-1)
        return np.concatenate([fixed, random @ np.linalg.pinv(self.jacobian)], axis=-1)


class AveragedResults(Results):
    """A mixed fit as a plain one of an `Averaged` family, whose last predictors are variances."""

    def __init__(self, fit: Results) -> None:
        assert fit.data.random
        parts = list(fit.data.random.split_by_part())
        links = *fit.spec.model.links, *[LINKS["identity"]] * len(parts)
        model = Model(reduce(Averaged, parts, fit.family), links)
        estimates = convert_to_variances(fit.estimates, fit.regression.groupings)
        super().__init__(replace(fit.spec, model=model), fit.data, estimates, fit.weights)
        self.fit = fit
        self.regression = self.regression._replace(weights=fit.regression.weights)

    def build_estimability(self, fitted: Fitted) -> Estimability:
        return self.fit.build_estimability(fitted)

    @cached_property
    def uncertainty(self) -> _InVariances:  # type: ignore[override]
        groupings = self.fit.regression.groupings
        slopes = _select_entries(
            groupings, compute_covariance_jacobians(groupings, self.fit.estimates.finite)
        )
        return _InVariances(self.fit.uncertainty, np.moveaxis(slopes, 0, -1))

    @cached_property
    def level_errors(self) -> LevelErrors:
        errors = self.fit.level_errors
        return errors._replace(slopes=self.uncertainty.convert_gradients(errors.slopes))


def averaged(fit: Results) -> Results:
    """The fit whose predictions are averaged over any random effects."""
    return AveragedResults(fit) if fit.data.random else fit


class View(NamedTuple):
    """What predicts some rows, with their designs and distributions."""

    results: Results
    rows: Regression
    distribution: Predicted
    #: Where the rows have their groups' modes: the mixed fit, and those groups.
    given: tuple[Results, tuple[LatentTerm, ...]] | None = None

    def shift_errors(self) -> ShiftErrors:
        """Return the errors of what modes or levels add to the predictors."""
        factor = self.rows.factor
        if self.given is None:
            if not factor:
                return ShiftErrors({}, {})
            variances, slopes, loadings = self.results.level_errors
            variances = variances + np.vecdot(loadings, loadings)
            return ShiftErrors({(0, 0): factor.apply(variances)}, {0: factor.apply(slopes.mT).mT})
        fit, groupings = self.given
        covariances, gradients = fit.map_posterior(
            lambda posterior, indices: posterior.shift_errors(
                *select_batch((groupings, factor), indices)
            )
        )
        if isinstance(uncertainty := self.results.uncertainty, _InVariances):
            gradients = jax.tree.map(uncertainty.convert_gradients, gradients)
        errors = ShiftErrors(covariances, gradients)
        return errors if self.results.is_batch else select_batch(errors, 0)


def build_prediction_rows(
    fit: Results, new: Any, options: dict[str, Any], random: str, *, precise: bool
) -> Dataset:
    """As `Results.build_rows`. New rows need to name their groups only if those matter."""
    check_choice("kind of random effects", random, RANDOM)
    if (
        new is not None
        and fit.data.random
        and fit.data.frame is not None
        and random != "conditional"
    ):
        new, names = as_frame(new), fit.data.grouping_columns
        new = new.assign(**{name: fit.data.frame[name].iloc[0] for name in names})
    return fit.build_rows(new, options, precise=precise)


def view(fit: Results, data: Dataset, random: str) -> View:
    """That of these rows. A group that the fit did not see is never conditioned on."""
    if data.random is None or random == "zero":
        return View(fit, *fit.distribution(data))
    if random == "marginal":
        results = averaged(fit)
        return View(results, *results.distribution(data))
    matrices = covariances(build_latent_terms(data, fit.family), fit.estimates.finite)
    groupings, remainders = zip(
        *map(partial(_split_effects, fit.family), data.random.groupings, matrices)
    )
    if all((term.codes < 0).all() for term in groupings):
        return view(fit, data, "marginal")
    shifts = fit.map_posterior(
        lambda posterior, indices: posterior.shifts(select_batch(groupings, indices))
    )
    unseen = RandomDesign.of(remainders)
    designs = {**data.designs, "random": unseen}
    for index, shift in shifts.items():
        part = fit.family.parts[index]
        designs[part] = designs[part].shifted(shift if fit.is_batch else shift[0])
    data = replace(data, designs=designs)
    results = averaged(fit) if np.nan_to_num(unseen.matrix).any() else fit
    return View(results, *results.distribution(data), (fit, groupings))


def _split_effects(
    family: Family, groups: Groups, covariance: np.ndarray
) -> tuple[LatentTerm, Groups]:
    """Return the design of the rows' effects in the fitted ones, and that of their remainders."""
    term, remainder = build_term(groups, family), groups.codes < 0
    if isinstance(groups, SerialGroups) and remainder.any():
        assert isinstance(term, SerialTerm)
        term, remainder = term.interpolate(groups.row_series, groups.row_steps, covariance)
    return term, replace(groups, columns=groups.columns * remainder[..., None])
