"""The options that say which model to fit, checked once for every way of calling."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from .._choices import check_choice, check_integer, check_level
from ..design import AbsorbedFactor, AbsorbedFactors, Dataset, Groups, SerialGroups
from ..engine import Regression
from ..families import CENSORING_PART, LINKS, Averaged, Family, as_family, censor, truncate
from ..inference import COVARIANCES, WEIGHT_KINDS, Dependence, Weighting, build_timeline
from ..model import FAR, CrossedFactors, LargeFactor, LatentTerm, Model, SerialTerm
from ..solver import Estimator
from ._estimators import check_estimator

MAX_NODES = 100
_DISPERSION_LINKS = ("log", "identity", "inverse")


@dataclass(frozen=True)
class Specification:
    """A model, with how its covariance is estimated. `alpha` is its dispersion, if held fixed.

    A batch may have an `alpha` for each response. Shared ones have `alpha_df`, the degrees of
    freedom of the tests that hold them fixed.
    """

    model: Model
    alpha: float | np.ndarray | None
    cov: str
    clustered: bool = False
    weight_kind: str | None = None
    other_designs: Mapping[str, Any] = field(default_factory=dict)
    estimator: str = "ml"
    small_sample: bool | None = None
    #: Those of `cov="hac"`, which is a sandwich like any other.
    lags: int | None = None
    alpha_df: np.ndarray | None = None
    nodes: int | None = None

    @classmethod
    def build(
        cls,
        family: str | Family = "nb2",
        link: str | None = None,
        dispersion_link: str = "log",
        alpha: float | None = None,
        cov: str | None = None,
        clustered: bool = False,
        weight_kind: str | None = None,
        parts: Mapping[str, Any] | None = None,
        estimator: str | None = None,
        small_sample: bool | None = None,
        lags: int | None = None,
        nodes: int | None = None,
        truncation: Any = None,
        is_censored: bool = False,
    ) -> Self:
        family, estimator = as_family(family), "ml" if estimator is None else estimator
        family = family if truncation is None else truncate(family, truncation)
        family = censor(family) if is_censored else family
        link = family.links[0] if link is None else link
        robust = "cluster=" if clustered else "weight_kind='sampling'" * (weight_kind == "sampling")
        cov = cov or ("sandwich" if robust else "expected" if estimator == "firth" else "hessian")
        check_choice(f"{family.name} link", link, family.links)
        check_choice("dispersion_link", dispersion_link, _DISPERSION_LINKS)
        check_choice("cov", cov, COVARIANCES)
        if not isinstance(small_sample, bool | np.bool_ | None):
            raise TypeError(f"small_sample must be None, True or False, not {small_sample!r}.")
        small_sample = None if small_sample is None else bool(small_sample)
        if cov == "hac" or lags is not None:
            _check_lags(cov, lags, clustered)
            cov = "sandwich"
        if robust and cov != "sandwich":
            raise ValueError(f"{robust} needs cov='sandwich', not {cov!r}.")
        if "dispersion" not in family.parts and (alpha is not None or dispersion_link != "log"):
            raise ValueError(
                f"{family.name} has no dispersion. Leave out alpha= and dispersion_link=."
            )
        if alpha is not None:
            may_vanish = "dispersion" in family.vanishing_parts
            if not isinstance(alpha, Real) or not (
                0 < alpha < np.inf or (alpha == 0 and may_vanish)
            ):
                bound = "0 or more" if may_vanish else "positive"
                raise ValueError(f"alpha must be one finite number, {bound}, not {alpha!r}.")
            alpha, dispersion_link = float(alpha), "log"
        if weight_kind is not None:
            _check_weight_kind(weight_kind, family, dispersion_link)
        names = {"mean": link, "dispersion": dispersion_link, "zero": "logit"}
        names |= {name: part.link for name, part in family.other_parts.items()}
        for name in parts or {}:
            check_choice(f"other part of {family.name}", name, family.other_parts)
        model = Model(family, tuple(LINKS[names[part]] for part in family.parts))
        if nodes is not None:
            check_integer("nodes", nodes)
            if nodes > MAX_NODES:
                raise ValueError(f"nodes may be {MAX_NODES} at most, not {nodes:,}.")
        check_estimator(estimator, model, weight_kind)
        return cls(
            model,
            alpha,
            cov,
            clustered,
            weight_kind,
            dict(parts or {}),
            estimator=estimator,
            small_sample=small_sample,
            lags=lags,
            nodes=nodes,
        )

    @property
    def family(self) -> Family:
        return self.model.family

    @property
    def has_distribution(self) -> bool:
        """Whether the model gives a row more than a mean and a variance."""
        return not (self.family.quasi or (self.weight_kind == "precision" and self.family.discrete))

    def select_fits(self, i: int | np.ndarray) -> Self:
        """That of some responses of a batch."""
        if not isinstance(self.alpha, np.ndarray):
            return self
        df = None if self.alpha_df is None else np.asarray(self.alpha_df[i])
        return replace(self, alpha=self.alpha[i], alpha_df=df)

    def parts(self, mean: Any, dispersion: Any, zero: Any, constant: Any) -> dict[str, Any]:
        """The formula or matrix of each estimated part, with `constant` where none was given."""
        estimated = [p for p in self.family.parts if p != "dispersion" or self.alpha is None]
        specs = {"mean": mean}
        for part, spec in (("dispersion", dispersion), ("zero", zero)):
            is_default = is_constant(spec)
            if part in estimated:
                specs[part] = constant if is_default else spec
            elif part in self.family.parts and not is_default:
                raise ValueError("alpha= holds the dispersion fixed, so it can have no design.")
            elif not is_default or (part == "zero" and spec is not None):
                example = "nb2" if part == "dispersion" else "zi_nb2"
                raise ValueError(
                    f"{self.family.name} has no {part} part. Leave it out, or choose a family "
                    f"that has one, such as {example!r}."
                )
        specs |= {part: self.other_designs.get(part, constant) for part in self.family.other_parts}
        specs.pop(CENSORING_PART, None)
        return {part: specs[part] for part in self.family.parts if part in specs}

    def weighting(self, data: Dataset) -> Weighting:
        return Weighting(data.weights, self.weight_kind or "frequency", self.family)

    def dependence(self, data: Dataset, batch_indices: slice = slice(None)) -> Dependence:
        timeline = None
        if self.lags is not None:
            is_present = self.weighting(data).select_fits(batch_indices).counts > 0
            timeline = build_timeline(is_present, self.lags, **data.select_series(batch_indices))
        cluster = data.select_clusters(batch_indices)
        return Dependence(cluster, data.crossed, self.lags, self.small_sample, timeline)

    def regression(self, data: Dataset) -> Regression:
        rows, weighting = len(data.index), self.weighting(data)
        matrices = {part: design.matrix for part, design in data.designs.items()}
        offsets = {part: design.offset for part, design in data.designs.items()}
        for part, matrix in data.random.split_by_part().items() if data.random else ():
            matrices[f"random {part}"], offsets[f"random {part}"] = matrix, offsets["random"]
        if self.alpha is not None:
            matrices["dispersion"] = np.zeros((rows, 0))
            with np.errstate(divide="ignore"):
                log_alpha = np.asarray(np.maximum(np.log(self.alpha), -FAR))
            offsets["dispersion"] = np.broadcast_to(log_alpha[..., None], (*log_alpha.shape, rows))
        matrices[CENSORING_PART] = np.zeros((rows, 0))
        offsets[CENSORING_PART] = (
            np.broadcast_to(FAR, rows) if data.limits is None else data.limits.clip(0, FAR)
        )
        if weighting.divides_alpha:
            precision = np.where(data.weights == 0, 1, data.weights)
            offsets["dispersion"] = offsets["dispersion"] - np.log(precision)
        return Regression(
            self.model,
            tuple(matrices[part] for part in self.family.parts),
            tuple(offsets[part] for part in self.family.parts),
            weighting.on_likelihood,
            np.ones(rows) if data.trials is None else data.trials,
            Estimator[self.estimator],
            groupings=()
            if isinstance(self.family, Averaged)
            else build_latent_terms(data, self.family),
            nodes=self.nodes,
            factor=build_factor(data.factor) if data.factor else None,
            smooths=_mark_penalised(data),
        )

    def check_row_options(self, data: Dataset) -> None:
        """Refuse row options that do not suit the model."""
        family, link = self.family, self.model.links[0].name
        if data.trials is not None and not family.has_trials:
            raise ValueError(f"trials= is for the binomial families, not {family.name}.")
        if data.has_exposure and link not in ("log", "cloglog"):
            raise ValueError(f"exposure= needs a log link, not {link!r}. Use offset= instead.")

    def check_interval(self, kind: str, level: float) -> None:
        check_choice("kind of interval", kind, ("confidence", "prediction"))
        check_level(level)
        if kind == "prediction":
            self.require_distribution("a prediction interval")

    def require_distribution(self, purpose: str) -> None:
        self._reject_quasi(purpose)
        if not self.has_distribution:
            raise ValueError(
                f"No {self.family.name} distribution has its variance divided by a precision "
                f"weight, and {purpose} needs one. Fit the counts with exposure= or trials=, or "
                "give weight_kind='frequency' if the weights count rows."
            )

    def require_likelihood(self, purpose: str) -> None:
        self._reject_quasi(purpose)
        if self.weight_kind == "sampling":
            raise ValueError(
                f"With weight_kind='sampling' there is no likelihood of the data, which {purpose} "
                "needs. Use table() and wald(), which are robust."
            )

    def require_simulable(self, purpose: str) -> None:
        """Refuse a model that does not say how the whole response was drawn."""
        self.require_likelihood(purpose)
        self.require_distribution(purpose)
        self._reject_clusters(purpose)

    def require_model_based(self, purpose: str) -> None:
        """Refuse to take errors from a likelihood that the fit's own errors do not trust."""
        self.require_likelihood(purpose)
        self._reject_clusters(purpose)
        if self.cov == "sandwich":
            raise ValueError(
                f"This fit has sandwich standard errors, but {purpose} takes the family's variance "
                "to be right. Use the robust table() and wald(), or fit again without cov=."
            )

    def _reject_quasi(self, purpose: str) -> None:
        if self.family.quasi:
            raise ValueError(
                f"{self.family.name} has no likelihood, which {purpose} needs. Fit a family such "
                "as nb2 or betabinomial. For tests, table() and wald() need no likelihood."
            )

    def _reject_clusters(self, purpose: str) -> None:
        if self.clustered:
            raise ValueError(
                f"This fit has clusters, but {purpose} takes rows to be independent. Use the "
                "clustered table() and wald(), or fit again without cluster=."
            )


def _mark_penalised(data: Dataset) -> np.ndarray | None:
    if not data.smooths:
        return None
    indices = np.arange(sum(len(design.terms) for design in data.designs.values()))
    return np.array([np.isin(indices, smooth.penalised_indices) for smooth in data.smooths])


def build_factor(absorbed: AbsorbedFactor) -> LargeFactor:
    if isinstance(absorbed, AbsorbedFactors):
        return CrossedFactors(absorbed.codes, len(absorbed.levels), sizes=absorbed.sizes)
    return LargeFactor(absorbed.codes, len(absorbed.levels))


def build_latent_terms(data: Dataset, family: Family) -> tuple[LatentTerm, ...]:
    return tuple(build_term(x, family) for x in (data.random.groupings if data.random else ()))


def build_term(groups: Groups, family: Family) -> LatentTerm:
    arrays, part = (
        (groups.codes, len(groups.labels), groups.columns),
        family.parts.index(groups.part),
    )
    if isinstance(groups, SerialGroups):
        return SerialTerm(*arrays, part=part, series=groups.series, steps=groups.steps)
    return LatentTerm(*arrays, tuple(zip(*groups.entries.tolist())), part)


def is_constant(design: Any) -> bool:
    """Whether a part's formula or matrix was left as an intercept alone."""
    return design is None or (isinstance(design, str) and design.replace(" ", "") == "~1")


def _check_lags(cov: str, lags: int | None, clustered: bool) -> None:
    if cov != "hac" or lags is None:
        raise ValueError(
            "cov='hac' and lags= go together: give both, as in cov='hac', lags=4 for rows that "
            "may be dependent up to 4 apart."
        )
    if clustered:
        raise ValueError("cov='hac' takes a panel's series as group=, and not as cluster=.")
    check_integer("lags", lags, 0)


def _check_weight_kind(kind: str, family: Family, dispersion_link: str) -> None:
    check_choice("weight_kind", kind, WEIGHT_KINDS)
    if kind == "precision" and not family.exponential:
        raise ValueError(
            f"weight_kind='precision' divides the variance of a GLM, and {family.name} is not one. "
            "Give 'frequency' or 'sampling', or use exposure= or trials=."
        )
    if kind == "precision" and not family.discrete and dispersion_link != "log":
        raise ValueError("Precision weights divide alpha, which needs dispersion_link='log'.")
