"""What a failed check means, and which change of model it suggests."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..families import NB1, NB2, Hurdle, ZeroInflated
from ..fitting import Results
from ..resampling import LINEAR_PREDICTOR
from ..solver import Status


class Finding(NamedTuple):
    check: str
    #: Whether the statistic, or a vector's most extreme component, exceeds most replicates.
    is_high: bool
    variable: str
    p_value: float


# For a high statistic and a low one. A high cumulative sum has its excess at small values.
_DIRECTIONS = {
    "frequencies": ("worse than simulated", "better than simulated"),
    "uniformity": ("worse than simulated", "better than simulated"),
    "zeros": ("too many", "too few"),
    "maximum": ("too large", "too small"),
    "dispersion": ("too much variance", "too little variance"),
    "mean": ("along {}", "along {}"),
    "dispersion_trend": ("falls with {}", "rises with {}"),
    "autocorrelation": ("positive", "negative"),
    "random_effects": ("shape of {}", "shape of {}"),
    "grouping": ("groups differ", "groups alike"),
}
# A fault in the structure also distorts the distribution, but not the reverse.
_STRUCTURE_CHECKS = ("mean", "grouping", "autocorrelation", "random_effects")
_SHAPE_CHECKS = ("zeros", "dispersion_trend", "maximum", "dispersion", "uniformity", "frequencies")


def describe_direction(finding: Finding) -> str:
    return _DIRECTIONS[finding.check][not finding.is_high].format(finding.variable)


def sort_by_cause(findings: Iterable[Finding], fit: Results) -> list[Finding]:
    """Put first the findings that can cause the others, and merge those with the same advice."""
    # Without a dispersion parameter, a wrong variance explains any wrong shape.
    first = () if _estimates_dispersion(fit) else ("dispersion",)
    order = [*_STRUCTURE_CHECKS, *first, *_SHAPE_CHECKS]

    def rank_finding(finding: Finding) -> tuple[float, int]:
        is_structural = finding.check in _STRUCTURE_CHECKS
        return finding.p_value if is_structural else 1, order.index(finding.check)

    ordered = sorted(findings, key=rank_finding)
    if {"uniformity", "frequencies"} <= {finding.check for finding in ordered}:
        ordered.pop()
    return ordered


def write_advice(finding: Finding, fit: Results, columns: Mapping[str, str]) -> str:
    """Return the fault and its remedy. `columns` has the names given as `time=` and `group=`."""
    time, group = columns.get("time", "time"), columns.get("group", "group")
    match finding.check:
        case "mean":
            return _advise_on_mean(finding.variable, fit)
        case "grouping":
            return f"Rows with the same {group} are correlated. Add (1 | {group}) to the formula."
        case "autocorrelation":
            return (
                f"Residuals at successive times have a {describe_direction(finding)} correlation, "
                f"so the standard errors are wrong. Add a trend, a season or ar1(0 + {time} | "
                f"{columns.get('group', 1)}), or fit with cov='hac', time={time!r}."
            )
        case "random_effects":
            return (
                f"The random effects ({finding.variable}) are not normal. Look for outlying groups "
                "with plot.random_effects, and add a covariate that explains them, or fit the "
                "groups as a fixed factor."
            )
        case "dispersion":
            return _advise_on_dispersion(finding.is_high, fit)
        case "zeros":
            return _advise_on_zeros(finding.is_high, fit)
        case "dispersion_trend":
            return _advise_on_trend(finding, fit)
        case "maximum":
            return (
                "The largest response is too large for the model. Check it for an error, or try "
                f"a heavier tail with {_suggest_family(fit)}."
            )
    return (
        "The distribution has the wrong shape. See where with plot.rootogram or plot.qq, and try "
        f"{_suggest_family(fit)}."
    )


def _estimates_dispersion(fit: Results) -> bool:
    return "dispersion" in fit.data.designs


def _suggest_family(fit: Results) -> str:
    """Name a family of the same kind with more variance, or another variance function."""
    family = fit.family
    if not family.discrete:
        return "another family or a transformed response"
    if family.has_trials:
        return "a dispersion= formula" if _estimates_dispersion(fit) else "family='betabinomial'"
    base = getattr(family, "base", family)
    name = "nb1" if isinstance(base, NB2) and not isinstance(base, NB1) else "nb2"
    return f"family='{getattr(family, 'prefix', '')}{name}'"


def _advise_on_mean(variable: str, fit: Results) -> str:
    if variable == LINEAR_PREDICTOR:
        return (
            "The residuals have a pattern along the linear predictor. Try an interaction, a "
            "nonlinear term or another link, and check any exposure."
        )
    problem = f"The residuals have a pattern along {variable}."
    if variable not in (*fit.data.variables["mean"], *fit.data.designs["mean"].terms):
        return f"{problem} Add it to the mean's terms."
    return f"{problem} Try a nonlinear term, such as s({variable})."


def _advise_on_dispersion(is_high: bool, fit: Results) -> str:
    if not _estimates_dispersion(fit) and is_high:
        hint = _suggest_family(fit) if fit.spec.alpha is None else "leaving out alpha="
        return (
            "The responses vary more than the model allows, so its standard errors are too "
            f"small. Try {hint}."
        )
    if is_high:
        return (
            "The variance is too large, although the dispersion is estimated. Look for outliers "
            f"with plot.residuals, or try {_suggest_family(fit)}."
        )
    # Underdispersed counts put the estimate of alpha at 0.
    if _estimates_dispersion(fit) and fit.estimates.status == Status.converged:
        return (
            "The estimated dispersion overstates the variance, so the distribution has the wrong "
            "shape. See where with plot.qq, and try another family or a zero part."
        )
    family = "quasibinomial" if fit.family.has_trials else "com_poisson"
    bounded = "" if fit.family.has_trials else ", or 'binomial' if the counts have an upper bound"
    return (
        "The responses vary less than the model allows, so its standard errors are too large. "
        f"Try family='{getattr(fit.family, 'prefix', '')}{family}'{bounded}."
    )


def _advise_on_zeros(is_high: bool, fit: Results) -> str:
    family = fit.family
    problem = f"There are too {'many' if is_high else 'few'} zeros."
    if isinstance(family, Hurdle) or (isinstance(family, ZeroInflated) and is_high):
        return f"{problem} Add covariates to the zero= formula."
    if family.has_trials:
        return f"{problem} Try {_suggest_family(fit)}."
    base = getattr(family, "base", family).name
    if is_high:
        return f"{problem} Try family='zi_{base}' or 'hurdle_{base}'."
    return f"{problem} Try family='hurdle_{base}', or 'truncated_{base}' if 0 cannot be observed."


def _advise_on_trend(finding: Finding, fit: Results) -> str:
    is_mean = finding.variable == LINEAR_PREDICTOR
    named = finding._replace(variable="the linear predictor") if is_mean else finding
    problem = f"The dispersion {describe_direction(named)}."
    formula = (
        "a dispersion= formula with the mean's terms"
        if is_mean
        else f"dispersion='~ {finding.variable}'"
    )
    if "dispersion" not in fit.family.parts:
        return f"{problem} Try {_suggest_family(fit)} with {formula}."
    if is_mean and fit.family.discrete and not fit.family.has_trials:
        return f"{problem} Try {formula}, or {_suggest_family(fit)}."
    return f"{problem} Try {formula}."
