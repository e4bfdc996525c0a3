"""A known model from which replicates are drawn."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from .._choices import check_choice, check_integer
from .._entry_point import entry_point
from ..design import Dataset, Design, reject_rows, split_sides
from ..engine import MixedSampler, Sampler
from ..families import LARGEST_COUNT, Family
from ..fitting import Fit, Specification
from ..model import FAR
from ..runtime import get_chunk_size
from ._covariates import Covariates
from ._drawn import Drawn
from ._from_fit import CENSORED_COLUMN, build_scenario_arguments, get_analysis_options
from ._function_scenario import FunctionScenario
from ._identity import compute_key
from ._method import Method
from ._model import to_part_options
from ._outcomes import Label
from ._protocols import AnyMethod, AnyScenario, Truths
from ._random import Components, read_random
from ._truth import Truth

Coefficients = Mapping[str, float]
Part = tuple[str, Coefficients] | Coefficients
_ROUNDING_ERROR, _BOUNDARY_TOLERANCE = 1e-12, 1e-8
_MAX_LISTED_TERMS = 10


class Scenario(AnyScenario):
    """A model with known coefficients, and the covariates on which it is simulated.

    Each part's parameter is the inverse link of its design times its coefficients, as in `fit`.

    Args:
        formula: The response's name and the mean's terms, as in `"y ~ x + g"`.
        mean: The coefficient of each term, on the scale of the link, named as in `Fit.params`.
        n: The number of rows. A table of covariates has its own.
        covariates: A table, which is held fixed, or a function of a NumPy `Generator` and the
            shape `(n,)`, which gives a dict of columns or a table for one replicate.
        family: As in `fit`, and so are `truncation`, `link` and `dispersion_link`.
        censor_at: Record this count and any above it as this count, and mark those rows in a
            column `censored`.
        alpha: The dispersion, if it is the same for all rows.
        dispersion: A formula with its coefficients, as in `("~ x", {"Intercept": 0, "x": 1})`.
            For an intercept alone the coefficients are enough.
        zero: Likewise, for the logit of a zero in a zero-inflated or hurdle family.
        parts: Likewise, by name, for each further part of a family of your own.
        random: For each grouping of the formula's random effects, the sd of each term, as in
            `{"g": {"Intercept": 0.5, "x": 0.2, ("Intercept", "x"): 0.3}}`, where a pair of terms
            has their correlation, 0 by default. Each replicate has new effects.
        offset: A covariate's name or a number, and so are `exposure` and `trials`.

    Attributes:
        n: The number of rows.
        method: The `Method` that fits the true model.
        coefficients: For each part, the coefficient of each term.

    Examples:
        >>> arms = lambda rng, size: {"t": np.resize([0, 1], size)}
        >>> truth = {"Intercept": 1.0, "t": 0.5}
        >>> trial = jc.Scenario("y ~ t", n=30, mean=truth, covariates=arms, family="poisson")
        >>> trial.sample(seed=1).shape
        (30, 2)
    """

    @entry_point
    def __init__(
        self,
        formula: str,
        *,
        mean: Coefficients,
        n: int | None = None,
        covariates: Any = None,
        family: str | Family = "nb2",
        truncation: tuple[int | None, int | None] | None = None,
        censor_at: int | None = None,
        alpha: float | None = None,
        dispersion: Part | None = None,
        zero: Part | None = None,
        parts: Mapping[str, Part] | None = None,
        random: Components | None = None,
        link: str | None = None,
        dispersion_link: str = "log",
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
    ) -> None:
        spec = Specification.build(
            family, link, dispersion_link, alpha, parts=parts, truncation=truncation
        )
        spec.require_likelihood("a scenario")
        if alpha is not None and (dispersion is not None or dispersion_link != "log"):
            raise ValueError("Give alpha=, or dispersion= with its link, but not both.")
        if alpha is not None:
            dispersion = {"Intercept": np.log(alpha) if alpha else -np.inf}
        arguments = {"mean": (formula, mean), "dispersion": dispersion, "zero": zero}
        truths = _read_parts(spec.family, arguments | dict(parts or {}))
        self._options = {
            "family": family if truncation is None else spec.family,
            "link": link,
            "dispersion_link": dispersion_link,
            "offset": offset,
            "exposure": exposure,
            "trials": trials,
        }
        texts = {part: text for part, (text, _) in truths.items() if part != "mean"}
        self._true_method = Method(formula, **to_part_options(texts), **self._options)
        self.method, self._censor_at = self._true_method, censor_at
        self._response_name = _read_response_name(formula)
        self._covariates = Covariates(covariates, n, self._response_name)
        self.n, self._piloted = self._covariates.rows, set()
        if censor_at is not None:
            check_integer("censor_at", censor_at)
            if CENSORED_COLUMN in (self._response_name, *self._covariates.pilot().columns):
                raise ValueError(f"censor_at= adds a column {CENSORED_COLUMN!r}. Rename the other.")
            self.method = self.method._with_options({"censored": CENSORED_COLUMN})
        pilot = self._build_pilot_dataset({part: values for part, (_, values) in truths.items()})
        self.coefficients = {
            part: _read_coefficients(spec, part, values, pilot.designs[part].coefficient_names)
            for part, (_, values) in truths.items()
        }
        if parameters := read_random(random, pilot, spec.family):
            self.coefficients["random"] = parameters
        self._random = deepcopy(random)
        self._compute_predictors(pilot)
        self._set_key({})

    @classmethod
    @entry_point
    def from_fit(
        cls,
        fit: Fit,
        *,
        n: int | None = None,
        mean: Coefficients | None = None,
        resample: str | None = None,
    ) -> Self:
        """The scenario in which a fit to pilot data is the truth.

        Args:
            fit: A fit to a formula and a table.
            n: Draw this many of the pilot's rows, with replacement, for each replicate.
                By default its rows are held fixed.
            mean: Coefficients to use in place of the estimates, such as the effect to detect.
            resample: For a fit with random effects, how the `n` rows are drawn. `"clusters"` takes
                whole groups, each as a new one, so that a larger trial has more groups. `"cases"`
                takes rows, so that it has the pilot's groups with more rows in each.

        Returns:
            A scenario with the fit's formulas, family and estimates, whose `method` analyses each
            replicate as the fit did, with its estimator and covariance.

        Examples:
            >>> pilot = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> planned = jc.Scenario.from_fit(pilot, n=200, mean={"field[T.Rookery]": 0.4})
            >>> planned.sample(seed=1).shape
            (200, 2)
        """
        scenario = cls(**build_scenario_arguments(fit, n, mean or {}, resample))
        scenario.method = scenario.method._with_options(get_analysis_options(fit, n is None))
        pilot_key = compute_key(fit._results.response, fit._results.spec.estimator)
        labels = {
            *((part, term) for term in terms) for part, terms in scenario.coefficients.items()
        }
        scenario._set_key(
            dict.fromkeys(labels - {("mean", term) for term in mean or {}}, pilot_key)
        )
        return scenario

    @staticmethod
    @entry_point
    def from_function(
        generate: Callable[[np.random.Generator], Any], *, truth: Mapping[Any, float] | None = None
    ) -> AnyScenario:
        """Any way of making data.

        Args:
            generate: Takes a NumPy `Generator`, draws from it alone, and returns one replicate as
                a dict of columns or a table. The number of rows may vary, and values may be
                missing.
            truth: The true value of each target, by its term or by `(part, term)`.

        Returns:
            A scenario for `study`, `power` or `sample_size`, which then need a `Method`.

        Examples:
            >>> generate = lambda rng: {"y": rng.poisson(rng.lognormal(size=30))}
            >>> scenario = jc.Scenario.from_function(generate, truth={"Intercept": 0.5})
            >>> scenario.sample(seed=1).shape
            (30, 1)
        """
        return FunctionScenario(generate, {} if truth is None else truth)

    @entry_point
    def replace(
        self,
        *,
        n: int | None = None,
        mean: Coefficients | None = None,
        dispersion: Coefficients | None = None,
        zero: Coefficients | None = None,
        parts: Mapping[str, Coefficients] | None = None,
        random: Components | None = None,
    ) -> Self:
        """This scenario with some changes.

        Args:
            n: Another number of rows, unless the covariates are a table.
            mean: New values for some coefficients, and so are `dispersion` and `zero`.
            parts: The same, by name, for a family's further parts.
            random: New values for some standard deviations and correlations.

        Returns:
            A new scenario, whose draws are independent of this one's.

        Examples:
            >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
            >>> scenario.replace(n=50, mean={"Intercept": 2.0}).coefficients
            {'mean': {'Intercept': 2.0}}
        """
        changes = {"mean": mean, "dispersion": dispersion, "zero": zero, **(parts or {})}
        truths: dict[str, Any] = {part: values for part, values in changes.items() if values}
        for part, text in self._true_method._model.formulas.items():
            truths[part] = text, {**self.coefficients[part], **truths.get(part, {})}
        old, new = self._random or {}, random or {}
        formula, values = truths.pop("mean")
        scenario = type(self)(
            formula,
            mean=values,
            n=self.n if n is None else n,
            covariates=self._covariates.declared,
            censor_at=self._censor_at,
            random={g: {**old.get(g, {}), **new.get(g, {})} for g in (*old, *new)},
            **to_part_options(truths),
            **self._options,
        )
        scenario.method = self.method
        scenario._set_key(
            {
                (part, term): pilot_key
                for (part, term), pilot_key in self._pilot_keys.items()
                if scenario.coefficients[part][term] == self.coefficients[part][term]
            }
        )
        return scenario

    def _build_pilot_dataset(self, coefficients: dict[str, Coefficients]) -> Dataset:
        """Return the true model's pilot data, extended if `coefficients` name unseen levels."""
        model = self._true_method._model
        data = model.dataset(self._covariates.pilot())
        has_unseen_terms = any(
            dict(values).keys() - data.designs[part].coefficient_names
            for part, values in coefficients.items()
        )
        if not (has_unseen_terms and self._covariates.redrawn):
            return data
        column_count = sum(len(design.terms) for design in data.designs.values())
        return model.dataset(self._covariates.draw_long_pilot(column_count))

    def _set_key(self, pilot_keys: dict[Label, str]) -> None:
        """Make the key that seeds the draws, which rounding error must not change.

        A coefficient in `pilot_keys` is an estimate, and the key of its data stands for it.
        """
        self._pilot_keys, self._is_estimated = pilot_keys, bool(pilot_keys)
        coefficients = {
            part: {
                term: pilot_keys.get((part, term), 0 if abs(value) < _ROUNDING_ERROR else value)
                for term, value in values.items()
            }
            for part, values in self.coefficients.items()
        }
        censoring = [] if self._censor_at is None else [self._censor_at]
        self.key = compute_key(
            self._true_method.key, self.n, coefficients, self._covariates.key, *censoring
        )

    def _draw_pilot(self) -> Drawn:
        pilot = self._covariates.pilot()
        if self._censor_at is None:
            return pilot
        return replace(pilot, columns=pilot.columns | {CENSORED_COLUMN: np.zeros((1, self.n))})

    def _build_truths(self, pilot: Drawn) -> Callable[[AnyMethod], Truths]:
        data = self._true_method._model.dataset(pilot)
        return Truth(
            self._true_method._model, self.coefficients, pilot, data, self._compute_predictors(data)
        ).of

    def _list_user_code(self) -> list[Any]:
        source = self._covariates.source
        return [source if callable(source) else None, *self._true_method._list_user_code()]

    def _draw(self, seed: int, numbers: range) -> Drawn:
        drawn = self._covariates.draw(self._derive_seed("covariates", seed), numbers)
        chunks = drawn.split_chunks(get_chunk_size(self.n))  # all that this device draws at once
        dtype = int if self._true_method._model.spec.family.discrete else float
        responses = [self._draw_responses(seed, values) for values in chunks]
        response = np.concatenate(responses, dtype=dtype, casting="unsafe")
        columns = {self._response_name: response, **drawn.columns}
        if (limit := self._censor_at) is not None:
            columns |= {self._response_name: response.clip(max=limit)}
            columns[CENSORED_COLUMN] = response >= limit
        return replace(drawn, columns=columns, has_response=True)

    def _draw_responses(self, seed: int, drawn: Drawn) -> np.ndarray:
        spec, data = self._true_method._model.spec, self._true_method._model.dataset(drawn)
        predictors = self._compute_predictors(data)
        if self._covariates.redrawn:
            # Replicates that happen to be alike must be drawn as any others, not from tables.
            predictors[0] = np.broadcast_to(predictors[0], data.response.shape)
        rows = spec.regression(data)
        sampler: Sampler | MixedSampler
        if rows.groupings:
            params = np.array([*self.coefficients["random"].values()])
            plain = Sampler(spec.model, predictors, rows.trials, None)
            sampler = MixedSampler(plain, rows.groupings, params)
        else:
            sampler = Sampler.build(spec.model, predictors, rows.trials)
        response = np.asarray(sampler.draw(self._derive_seed("response", seed), drawn.numbers))
        if spec.family.discrete and not response.max() <= LARGEST_COUNT:
            raise ValueError(
                "The scenario gives counts above 2^53. Its coefficients must be on the scale of "
                "the link, which for counts is usually the logarithm."
            )
        return response

    def _compute_predictors(self, data: Dataset) -> list[np.ndarray]:
        """Each part's true predictor, for the data set of the true model."""
        predictors = [
            _compute_predictor(data.designs[part], self.coefficients[part])
            for part in data.formulas
        ]
        for index, sign in self._true_method._model.spec.model.get_boundary_signs().items():
            problem = f"The scenario gives an impossible {list(self.coefficients)[index]}"
            hint = "Change its coefficients, or use a log or logit link."
            # A fit on the boundary gives some rows a predictor of 0, up to rounding error.
            # If every row is on it, the largest predictor is rounding error too.
            tolerance = _BOUNDARY_TOLERANCE * np.abs(predictors[index]).max() + np.finfo(float).eps
            reject_rows(problem, data.index, sign * predictors[index] < -tolerance, hint)
            predictors[index] = sign * np.maximum(sign * predictors[index], 0)
        return predictors

    def __repr__(self) -> str:
        family, formula = (
            self._true_method._model.spec.family.name,
            self._true_method._model.formulas["mean"],
        )
        return f"<Scenario: {family}, {formula}, {self.n:,} rows>"


def _read_parts(family: Family, arguments: dict[str, Any]) -> dict[str, tuple[str, Any]]:
    parts = {}
    # In the family's order, which is that of the predictors.
    for part, spec in (dict.fromkeys(family.parts) | arguments).items():
        if spec is None and part in family.parts:
            option = f"parts={{{part!r}: ...}}" if part in family.other_parts else f"{part}="
            alternative = "alpha= or " if part == "dispersion" else ""
            raise ValueError(f"A {family.name} scenario needs {alternative}{option}.")
        if spec is None:
            continue
        if part not in family.parts:
            raise ValueError(f"{family.name} has no {part} part. Leave out {part}=.")
        parts[part] = spec if isinstance(spec, tuple) and len(spec) == 2 else ("~ 1", spec)
        if not isinstance(parts[part][1], Mapping | pd.Series):
            example = "{'Intercept': 0.0, 'x': 0.5}"
            example = example if part == "mean" else f"('~ x', {example})"
            raise TypeError(f"{part} needs a coefficient for each term, as in {part}={example}.")
    return parts


def _read_coefficients(
    spec: Specification, part: str, values: Coefficients, terms: tuple[str, ...]
) -> dict[str, float]:
    values, known_terms = dict(values), set(terms)
    for term in (term for term in values if term not in known_terms):
        check_choice(f"{part} term", term, terms)
    if missing := [term for term in terms if term not in values]:
        listed = f"{missing[:_MAX_LISTED_TERMS]}"
        if len(missing) > _MAX_LISTED_TERMS:
            listed += f" and {len(missing) - _MAX_LISTED_TERMS:,} more terms"
        raise ValueError(f"{part} has no coefficient for {listed}. Give each one, even if 0.")
    with np.errstate(divide="ignore"):
        at_zero = spec.model.links[spec.family.parts.index(part)].predictor(np.zeros(()))
    for term, value in values.items():
        vanishes = term == "Intercept" and part in spec.family.vanishing_parts
        if not isinstance(value, Real) or not (
            np.isfinite(value) or (vanishes and value == at_zero)
        ):
            raise ValueError(f"The {part} coefficient {term!r} must be finite, not {value!r}.")
    return {term: float(values[term]) for term in terms}


def _read_response_name(formula: str) -> str:
    left = split_sides(formula)[0]
    if not (left.startswith("`") or left.replace(".", "_").isidentifier()):
        raise ValueError(
            f"A scenario's response must be a plain name, as in 'y ~ x', not {left!r}."
        )
    return left.strip("`")


def _compute_predictor(design: Design, coefficients: dict[str, float]) -> np.ndarray:
    """Return the predictor of an uncentred design.

    It is summed column by column, since a matrix product would round differently in another batch.
    An absorbed factor is added where its dummies would be, so that no draw depends on absorption.
    """
    values = np.clip(list(coefficients.values()), -FAR, FAR)
    slopes = np.delete(values, design.factor.coefficient_indices) if design.factor else values
    summands = list(zip(np.moveaxis(design.matrix, -1, 0), slopes))
    if factor := design.factor:
        effects = values[factor.coefficient_indices]
        intercept = effects[0] * factor.has_intercept
        effects[0] -= intercept
        summands.insert(factor.position, (effects[factor.codes], 1))
        summands.insert(0, (1, intercept))
    return sum((column * value for column, value in summands), design.offset)
