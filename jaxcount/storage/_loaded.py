"""A fit whose statistics are read from a record, where others compute them from their rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..design import Dataset
from ..engine import Covariance, Estimates, Fitted, Modes, Posterior
from ..fitting import FittedModel, Results, Specification, averaged
from ..inference import (
    ByCoefficient,
    Correction,
    Errors,
    Estimability,
    LevelErrors,
    Strata,
    Uncertainty,
    VarianceBounds,
)
from ..model import Arrowhead, Chain, LatentEffects, LatentTerm, Layout, SerialTerm
from ..solver import Status
from ._encoding import Record


class LoadedFit(FittedModel[float, pd.Series]):
    """A fit from `load_fit`. It has a `Fit`'s tables, and its predictions for `new` rows.

    It holds no data, so it has no residuals, and cannot be refitted, simulated or tested.

    Examples:
        >>> jc.save_fit(jc.fit("slugs ~ field", jc.datasets.slugs()), "slugs.json.gz")
        >>> jc.load_fit("slugs.json.gz")
        <LoadedFit: nb2, slugs ~ field, converged>
    """

    @property
    def status(self) -> str:
        """`"converged"`, `"boundary"` or `"separated"`."""
        return Status(int(self._results.estimates.status)).name

    def __repr__(self) -> str:
        return f"<LoadedFit: {self.family.name}, {self.formula or 'matrices'}, {self.status}>"


def describe_results(results: Results) -> Record:
    """Return the record of `LoadedResults`."""
    is_mixed = bool(results.data.random)
    return {
        "estimates": results.estimates,
        "errors": results.errors,
        "observations": results.observations,
        "total_weight": results.regression.weights.sum(),
        "scale": results.scale,
        "allowance": results.correction,
        "strata": results.strata,
        "variance_bounds": results.variance_bounds,
        "level_errors": results.level_errors if results.factor else None,
        "estimability": results.estimability.describe(),
        "marginal_estimability": averaged(results).estimability.describe() if is_mixed else None,
        "effects": _describe_effects(Posterior(results.fitted)) if is_mixed else None,
    }


class LoadedResults(Results):
    """Its `data` have one placeholder row, from which nothing may be computed."""

    def __init__(self, spec: Specification, data: Dataset, weights: Any, record: Record) -> None:
        super().__init__(spec, data, _build_arrays(Estimates, record["estimates"]), weights)
        self.record, total_weight = record, np.full(1, record["total_weight"])
        self.regression = self.regression._replace(weights=total_weight)
        self.pearson_ratio = np.asarray(record["scale"])
        self.errors = _build_arrays(Errors, record["errors"])
        self.correction = _build_arrays(Correction, record["allowance"])
        self.strata = _build_arrays(Strata, record["strata"])
        self.variance_bounds = _build_arrays(VarianceBounds, record["variance_bounds"])
        self.level_errors = _build_arrays(LevelErrors, record["level_errors"])
        if spec.cov == "sandwich":
            # Satterthwaite's degrees of freedom for any other function would need the rows.
            df = self.errors.df
            reference = None if df is None else ByCoefficient(np.where(np.isnan(df), np.inf, df))
            self.uncertainty = Uncertainty(self.covariance, reference, lacks_latent_errors=True)
        self.modes = record["effects"] and _build_effects(**record["effects"])

    @property
    def observations(self) -> np.ndarray:
        return np.asarray(self.record["observations"])

    def build_estimability(self, fitted: Fitted) -> Estimability:
        is_marginal = fitted.regression.model.family != self.family
        key = "marginal_estimability" if is_marginal else "estimability"
        return Estimability.restore(fitted, **self.record[key])

    def map_posterior[Result](self, function: Callable[[Modes, slice], Result]) -> Result:
        return function(self.modes, slice(None))

    def build_rows(self, new: Any, options: dict[str, Any], *, precise: bool) -> Dataset:
        if new is None:
            raise ValueError("A loaded fit holds no rows of data. Give a table of rows as new=.")
        return super().build_rows(new, options, precise=precise)

    def find_max_response(self) -> int:
        raise ValueError("A loaded fit holds no responses. Give counts=, as in counts=range(10).")


def _build_arrays(cls: Callable[..., Any], record: Record | None) -> Any:
    """Return a named tuple of arrays and of any `covariance`, or `None` if there is no record."""
    if record is None:
        return None
    fields = {name: x if x is None else np.asarray(x) for name, x in record.items()}
    if "covariance" in record:
        fields["covariance"] = _build_arrays(Covariance, record["covariance"])
    return cls(**fields)


def _describe_effects(posterior: Posterior) -> Record:
    def describe_latent(latent: LatentEffects) -> Record:
        codes = np.zeros(1, int)
        terms = [
            replace(x, codes=codes, columns=np.ones((1, x.column_count))) for x in latent.terms
        ]
        record = {"terms": terms, "bases": latent.bases, "layout": latent.layout}
        return record | {"is_chain": isinstance(latent.pattern, Chain)}

    latents = {name: describe_latent(getattr(posterior, name)) for name in ("latent", "random")}
    return latents | {x: getattr(posterior, x) for x in ("values", "covariance", "jacobian")}


def _build_effects(latent: Record, random: Record, **arrays: np.ndarray) -> Modes:
    def build_latent(
        terms: list[Record], bases: tuple, layout: Record, is_chain: bool = False
    ) -> LatentEffects:
        pattern = (Chain if is_chain else Arrowhead)(**layout["pattern"])
        return LatentEffects(
            tuple((SerialTerm if "steps" in x else LatentTerm)(**x) for x in terms),
            bases,
            Layout(pattern, layout["indices"], layout["order"]),
        )

    return Modes(build_latent(**latent), build_latent(**random), **arrays)
