"""A fit in words and a table, as text and as HTML."""

from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from ..families import NB1, NBP, COMPoisson, Family, GeneralizedPoisson
from ._base import BaseFit
from ._grouped import as_components
from ._results import Results

_PARAMETERS = {"mean": "mu", "dispersion": "alpha", "zero": "P(zero)"}
_COVARIANCES = {
    "hessian": "observed information",
    "expected": "expected information",
    "sandwich": "sandwich",
}
_ESTIMATORS = {
    "reml": "REML (Cox-Reid); the log-likelihood is the restricted one",
    "firth": "Firth; the log-likelihood includes Jeffreys' penalty",
}
_STATUS_NOTES = {
    "boundary": "The maximum is on the boundary of the {parts} part, for some or all rows.",
    "separated": "Some estimates are infinite or undetermined.",
    "failed": "No maximum was found.",
}


def format_p_value(p_value: float, digits: int = 3) -> str:
    """One that has underflowed is not 0."""
    return "<1e-300" if p_value < 1e-300 else f"{p_value:.{digits}g}"


@dataclass(frozen=True, repr=False)
class Summary:
    """Prints as text, and displays as HTML in a notebook."""

    facts: dict[str, str]
    table: pd.DataFrame
    notes: list[str]

    def _format_table(self) -> pd.DataFrame:
        formats = {"statistic": "{:.2f}".format, "p_value": format_p_value}
        return self.table.apply(
            lambda column: column.map(formats.get(column.name, "{:.5g}".format))
        )

    def __repr__(self) -> str:
        width = max(map(len, self.facts))
        facts = "\n".join(f"{name:{width}}  {value}" for name, value in self.facts.items())
        table = "\n".join(map(str.rstrip, self._format_table().to_string().splitlines()))
        return "\n\n".join([facts, table, *self.notes])

    def _repr_html_(self) -> str:
        left = 'style="text-align: left"'
        facts = "".join(
            f"<tr><th {left}>{escape(name)}</th><td {left}>{escape(value)}</td></tr>"
            for name, value in self.facts.items()
        )
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return f"<table>{facts}</table>{self._format_table().to_html(border=0)}{notes}"


def explain_missing_sandwich(results: Results) -> str:
    """Why a sandwich can have no variance for something."""
    unit = "cluster" if results.spec.clustered else "row"
    return (
        f"A sandwich from {results.clusters:,} {unit}s cannot estimate the variance of what one "
        f"{unit} alone informs or no residual varies with, nor of more than "
        f"{results.clusters - 1:,} quantities at once."
    )


def _format_range(df: np.ndarray | None) -> str:
    finite = np.empty(0) if df is None else df[np.isfinite(df)]
    if not finite.size:
        return ""
    return f" on {' to '.join(dict.fromkeys(f'{x:.4g}' for x in (finite.min(), finite.max())))} df"


def summarise(fit: BaseFit[float, pd.Series], status: str) -> Summary:
    results = fit._results
    family, data, spec, weighting = fit.family, results.data, results.spec, results.weighting
    facts = {"Family": family.name, "Variance": family.variance_formula}
    for part, link in zip(family.parts, spec.model.links):
        if part in data.designs:
            terms = data.formulas.get(part) or "~ " + " + ".join(data.designs[part].terms)
            parameter = "p" if part == "mean" and family.has_trials else _PARAMETERS.get(part, part)
            facts[part.capitalize()] = f"{terms}   [{link.name}({parameter})]"
    if data.random:
        counts = ", ".join(f"{len(g.labels):,} of {g.name}" for g in data.random.groupings)
        nodes = results.node_counts.item()
        method = "Laplace's approximation" if nodes == 1 else f"{nodes} adaptive nodes"
        facts["Groups"] = f"{counts}, integrated by {method}"
        for name, components in as_components(results.estimates.params, data).items():
            facts[f"Effects of {name}"] = ", ".join(
                f"{term if term.startswith('cor(') else f'sd({term})'} {value:.4g}"
                for term, value in components.items()
            )
    for (part, name), row in fit.smooths().iterrows() if data.smooths else ():
        label = name if part == "mean" else f"{name} ({part})"
        facts[label] = f"edf {row['edf']:.3g}, p-value {format_p_value(row['p_value'])}"
    if data.factor:
        hint = "" if data.crossed_columns else "; see table()"
        facts["Absorbed"] = f"{len(data.factor.levels):,} levels of {data.factor.name}{hint}"
    if spec.estimator != "ml":
        facts["Estimator"] = _ESTIMATORS[spec.estimator]
    for option, spec_value in data.origin.options.items():
        facts[option.capitalize()] = (
            "an array" if isinstance(spec_value, np.ndarray) else str(spec_value)
        )
    if spec.weight_kind or (data.weights != 1).any():
        source = "an array" if results.weights is None else str(results.weights)
        facts["Weights"] = f"{source} ({weighting.kind}), sum {data.weights.sum():,.10g}"
    if results.has_constant_alpha:
        fixed_note = "" if spec.alpha is None else " (held fixed)"
        fixed_note = (
            fixed_note if spec.alpha_df is None else " (shrunk toward the responses' trend)"
        )
        theta = f", theta = 1/alpha {fit.theta:.6g}" if _has_theta(family) else ""
        facts["Alpha"] = f"{fit.alpha:.6g}{theta}{fixed_note}"
    dropped = f" ({data.dropped:,} dropped for missing values)" if data.dropped else ""
    counted = "" if fit.nobs == len(data.index) else f", counted as {fit.nobs:,.10g}"
    if data.limits is not None:
        facts["Censored"] += f" ({np.count_nonzero(data.response >= data.limits):,} rows)"
    facts["Rows"] = (
        f"{len(data.index):,}{dropped}{counted}, residual df {round(fit.df_resid, 2):,.10g}"
    )
    if family.quasi:
        facts["Scale"] = f"{fit.scale:.5g}, deviance {fit.deviance:.2f}"
    elif spec.weight_kind != "sampling":
        facts["Log-likelihood"] = f"{fit.loglik:.4f}, AIC {fit.aic:.2f}, BIC {fit.bic:.2f}"
    clusters = "" if data.cluster is None else f", {results.clusters:,} clusters"
    if data.crossed is not None:
        clusters += f" by {len(np.unique(data.crossed[data.weights > 0])):,}"
    lags = "" if spec.lags is None else f" (Newey-West, lags={spec.lags})"
    facts["Standard errors"] = _COVARIANCES[spec.cov] + lags + clusters
    if results.correction_description:
        facts["Tests"] = (
            f"t{_format_range(results.errors.df)}, with {results.correction_description}"
        )
    facts["Status"] = status

    estimates = results.estimates
    without_errors = results.labels[np.isnan(estimates.se) & ~estimates.aliased]
    parts = " and ".join(without_errors.unique("part")) or "mean or dispersion"
    notes = [_STATUS_NOTES[status].format(parts=parts)] if status in _STATUS_NOTES else []
    if status == "separated" and spec.cov != "sandwich" and not family.quasi:
        notes[0] += " Use profile intervals and LR tests."
    if estimates.aliased.any():
        names = ", ".join(f"{term} ({part})" for part, term in results.labels[estimates.aliased])
        others = f"{data.factor.name} or earlier terms" if data.factor else "earlier terms"
        notes.append(f"Aliased with {others}, and left out: {names}.")
    if is_infinite := np.count_nonzero(np.isinf(estimates.levels)):
        notes.append(
            f"Levels with an infinite effect, as when all their counts are 0: {is_infinite:,}."
        )
    if spec.cov == "sandwich" and (np.isnan(estimates.se) & np.isfinite(estimates.params)).any():
        notes.append(f"Some standard errors are missing. {explain_missing_sandwich(results)}")
    labels = results.labels.delete([*smooth.indices for smooth in data.smooths])
    return Summary(facts, fit.table().loc[labels, :"upper"], notes)


def _has_theta(family: Family) -> bool:
    """Return whether 1 / alpha is a parameter in common use, as NB2's size is."""
    while hasattr(family, "base"):
        family = family.base
    return not isinstance(family, NB1 | NBP | COMPoisson | GeneralizedPoisson)
