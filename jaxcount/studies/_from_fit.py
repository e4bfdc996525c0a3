"""A fit to pilot data, as the arguments of a scenario."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._choices import check_choice
from ..design import Dataset
from ..families import EXPONENT_LIMIT, Censored, Family
from ..fitting import Fit, Results, Specification, as_components, build_latent_terms
from ..model import FAR
from ._covariates import DeclaredCovariates
from ._model import to_part_options

CENSORED_COLUMN = "censored"


def build_scenario_arguments(
    fit: Fit, n: int | None, mean: Mapping[str, float], resample: str | None
) -> dict[str, Any]:
    if not isinstance(fit, Fit) or fit._results.data.frame is None or not fit.formula:
        raise TypeError("from_fit takes a Fit that was made from a formula and a table.")
    if fit._results.data.crossed_columns:
        fit = Fit(fit._results.with_dummies("a scenario"))
    results = fit._results
    results.spec.require_simulable("a scenario")
    if results.spec.weight_kind == "precision":
        raise ValueError("A scenario has no precision weights. Fit a dispersion= formula instead.")
    results.require_common_limit()
    if fit.status in ("failed", "separated"):
        raise ValueError(f"The fit's status is {fit.status!r}, so it cannot be the truth.")
    data = results.data.unweighted()
    learns = any(any(e.states.values()) for e in data.origin.encoders.values())
    has_other_rows = n is not None or not data.index.equals(results.data.origin.index)
    if (learns and n is not None) or (has_other_rows and results.data.dependent_on_rows):
        raise ValueError(
            "The formula learns from its data, as center(), splines and lags do, so its "
            "coefficients would mean something else on other rows. Make those terms columns, and "
            "fit again."
        )
    frame, options = _with_options_as_columns(data)
    limit = np.inf if data.limits is None else data.limits[0]
    if (name := options.pop("censored", None)) is not None:
        frame = frame.drop(columns=name)
    links = dict(zip(fit.family.parts, (link.name for link in results.spec.model.links)))
    params = pd.Series(_get_true_coefficients(results), fit.labels)
    others: dict[str, Any] = {
        part: (text, dict(params[part])) for part, text in data.formulas.items()
    }
    formula, estimates = others.pop("mean")
    # A few resamples may all lack a level, most of all where there are many small ones.
    levels = dict(data.origin.encoders["mean"].levels)
    return {
        "formula": formula,
        "mean": {**estimates, **mean},
        "n": n,
        "covariates": DeclaredCovariates(
            _build_covariate_source(frame, data, fit.family, n, resample), levels
        ),
        "family": fit.family.base if isinstance(fit.family, Censored) else fit.family,
        "censor_at": int(limit) if np.isfinite(limit) else None,
        "alpha": results.spec.alpha,
        "link": links["mean"],
        "dispersion_link": links.get("dispersion", "log"),
        "random": as_components(results.estimates.finite, data),
        **to_part_options(others),
        **options,
    }


def get_analysis_options(fit: Fit, has_fixed_rows: bool) -> dict[str, Any]:
    """Return the options of `fit` that say how it was analysed, where they are not the defaults."""
    spec = fit._results.spec
    default = Specification.build(spec.family)
    names = ("alpha", "estimator", "cov", "lags", "small_sample", "nodes")
    options = {n: getattr(spec, n) for n in names if getattr(spec, n) != getattr(default, n)}
    if spec.lags is not None:
        # Rows that are drawn again have no times, and are independent.
        options |= {"cov": "hac", **(fit._results.expanded().data.series if has_fixed_rows else {})}
    return options


def _get_true_coefficients(results: Results) -> np.ndarray:
    """Return coefficients that give each row its fitted parameters, for a scenario.

    Only an intercept may be infinite there. So where a part is 0 in some rows, its coefficients
    move along the fit's direction until it is negligible in those rows.
    """
    estimates, regression = results.estimates, results.regression
    coefficients = np.where(np.isinf(estimates.params), estimates.params, estimates.finite)
    parts = zip(regression.matrices, regression.slices, results.fitted.predictors())
    for matrix, columns, predictor in parts:
        is_intercept = (matrix == 1).all(axis=0) & ~estimates.aliased[columns]
        if (predictor == -FAR).all() and is_intercept.any():
            coefficients[columns] = np.where(is_intercept, -np.inf, 0)
        elif matrix.shape[1] > 1 or not is_intercept.any():
            finite, direction = estimates.finite[columns], estimates.direction[columns]
            speeds = np.abs(matrix @ direction)[np.abs(predictor) == FAR]
            distance = EXPONENT_LIMIT + np.abs(matrix @ finite).max()
            coefficients[columns] = finite + direction * distance / speeds.min(initial=np.inf)
    coefficients = results.coefficients.convert_estimates(coefficients, estimates.levels)
    # A level with no weight has no estimate, and no row of the scenario is in it.
    return np.where(np.isnan(coefficients), 0, coefficients)


def _with_options_as_columns(data: Dataset) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Offsets, exposures and trials that were arrays must follow their rows in a resample."""
    assert data.frame is not None
    frame, options = data.frame.copy(), dict(data.origin.options)
    for option, spec in data.origin.options.items():
        if isinstance(spec, np.ndarray):
            options[option] = f"{option}_" if option in frame else option
            frame[options[option]] = spec
    return frame, options


def _build_covariate_source(
    frame: pd.DataFrame, data: Dataset, family: Family, n: int | None, resample: str | None
) -> Any:
    if resample is not None:
        check_choice("resample", resample, ("cases", "clusters") if data.random else ("cases",))
        if n is None:
            raise ValueError("resample= needs n=, the number of rows to draw.")
    if n is None:
        return frame
    if data.random and resample is None:
        raise ValueError(
            "With random effects, say what n= adds: resample='clusters' for more groups like the "
            "pilot's, or resample='cases' for more rows in the pilot's own groups."
        )
    if resample != "clusters":
        # A column that gives each row a group of its own must do so for each copy of a row too.
        row_names = [name for name in data.grouping_columns if frame[name].is_unique]
        return partial(_resample_cases, frame, row_names)
    labels = [term.label_columns & set(data.grouping_columns) for term in data.random_terms]
    groupings = [term.independent_term for term in build_latent_terms(data, family)]
    outer = min(groupings, key=lambda term: term.group_count)
    # Two copies of a cluster must share no effect, so each grouping must lie within the outer one
    # and have a label that is free to change.
    if not (all(labels) and all(term.is_within(outer) for term in groupings)):
        raise ValueError(
            "resample='clusters' needs nested groups, named by columns that are not predictors "
            "too. For other designs, give Scenario covariates of your own."
        )
    codes = {
        name: pd.factorize(frame[name])[0]
        for name in data.grouping_columns
        if any(name in x for x in labels)
    }
    cluster_rows = list(frame.groupby(outer.codes).indices.values())
    return partial(_resample_clusters, frame, cluster_rows, codes)


def _resample_clusters(
    frame: pd.DataFrame,
    cluster_rows: list[np.ndarray],
    codes: dict[str, np.ndarray],
    rng: np.random.Generator,
    size: tuple[int],
) -> pd.DataFrame:
    """The last cluster is cut short. Labels count from 0, so that replicates share most of them."""
    sizes = np.array([*map(len, cluster_rows)])
    drawn = rng.integers(len(cluster_rows), size=-(-size[0] // sizes.min()))
    drawn = drawn[: np.searchsorted(sizes[drawn].cumsum(), size[0]) + 1]
    rows = np.concatenate([cluster_rows[i] for i in drawn])[: size[0]]
    copies = np.repeat(np.arange(len(drawn)), sizes[drawn])[: size[0]] * len(frame)
    labels = {
        name: pd.factorize(copies + column_codes[rows])[0] for name, column_codes in codes.items()
    }
    return frame.take(rows).assign(**labels)


def _resample_cases(
    frame: pd.DataFrame, row_names: list[str], rng: np.random.Generator, size: tuple[int]
) -> pd.DataFrame:
    rows = frame.take(rng.integers(len(frame), size=size))
    return rows.assign(**dict.fromkeys(row_names, np.arange(size[0]))) if row_names else rows
