"""What each coefficient of a method estimates, when the data come from a scenario."""

import re

import numpy as np

from ..design import Dataset, parse_response
from ..families import Bounded, Censored, Family, Hurdle, Link, Truncated, ZeroInflated
from ..inference import Predicted
from ..model import FAR
from ._drawn import Drawn
from ._exact_coefficients import solve_exactly
from ._method import Method
from ._model import Model
from ._protocols import NO_TRUTH, AnyMethod, TrueValue, Truths

# Under other links, leaving out even an independent covariate changes what a slope means.
_COLLAPSIBLE = ("log", "identity")


class Truth:
    """A scenario's true predictors on its pilot replicates, to hold methods' designs against."""

    def __init__(
        self,
        model: Model,
        coefficients: dict[str, dict[str, float]],
        pilot: Drawn,
        data: Dataset,
        predictors: list[np.ndarray],
    ) -> None:
        self.coefficients, self.pilot, self.data = coefficients, pilot, data
        spec = model.spec
        self.family = spec.family
        self.links = dict(zip(self.family.parts, spec.model.links))
        self.predictors = dict(zip(self.family.parts, predictors))
        self.distribution = Predicted(spec.model, predictors, spec.regression(data).trials)

    def of(self, method: AnyMethod) -> Truths:
        """The true value of each `(part, term)`, and where it comes from."""
        if not isinstance(method, Method):
            return {
                (part, term): TrueValue(value, "name")
                for part, values in self.coefficients.items()
                for term, value in values.items()
            }
        truths = dict.fromkeys(method._list_targets(self.pilot), NO_TRUTH)
        data, spec = method._model.prepare_dataset(self.pilot), method._model.spec
        text, response = data.formulas["mean"], self.data.response_name
        if response not in parse_response(text, (response, *self.pilot.columns)).columns:
            raise ValueError(f"The left side of {text!r} must use the response, {response!r}.")
        if data.response_name != response:
            return truths
        links = dict(zip(spec.family.parts, spec.model.links))
        family = spec.family.base if isinstance(spec.family, Censored) else spec.family
        omitted = self._list_omitted_effects(data)
        for part, design in data.designs.items():
            values, source = None, "model"
            if design is data.random:
                values = self._find_random_truths(family, links["mean"], data)
            elif not omitted:
                values = self._solve_exact_coefficients(family, part, links[part], data)
            if values is None:
                values, source = self._match_by_name(family, part, links[part], data), "name"
            for term, value in zip(design.coefficient_names, values):
                truths[part, term] = (
                    NO_TRUTH if np.isnan(value) else TrueValue(float(value), source)
                )
            if part == "mean" and source == "name":
                break  # the other parts absorb what the mean misses
        return truths

    def _list_omitted_effects(self, data: Dataset) -> list[str]:
        """The true random effects that a method lacks. Its coefficients average over them."""
        true, fitted_terms = (
            self.coefficients.get("random", {}),
            data.random.terms if data.random else (),
        )
        return [
            n for n, x in true.items() if "log_sd(" in n and x > -np.inf and n not in fitted_terms
        ]

    def _find_random_truths(self, family: Family, link: Link, data: Dataset) -> np.ndarray:
        """An effect that the scenario lacks has an sd of 0, and so no correlations."""
        assert data.random
        true, terms = self.coefficients.get("random", {}), data.random.terms
        if not self._is_alike(family, "mean", link) or _get_base_family(family) != _get_base_family(
            self.family
        ):
            return np.full(len(terms), np.nan)
        return np.array([true.get(n, -np.inf if "log_sd(" in n else np.nan) for n in terms])

    def _is_alike(self, family: Family, part: str, link: Link) -> bool:
        return link == self.links.get(part) and self._has_same_part(family, part)

    @np.errstate(all="ignore")
    def _solve_exact_coefficients(
        self, family: Family, part: str, link: Link, data: Dataset
    ) -> np.ndarray | None:
        """The coefficients that give the true parameter in every row, if any do."""
        design, named = data.designs[part], {}
        terms = design.coefficient_names
        if self._is_alike(family, part, link):
            named, predictor = self.coefficients[part], self.predictors[part]
            target = np.where(np.abs(predictor) > FAR / 2, predictor * np.inf, predictor)
        else:
            target = link.predictor(self._compute_parameter(family, part, data))
        if np.isinf(target).all() and np.ptp(np.sign(target)) == 0:
            return np.where(np.array(terms) == "Intercept", target.flat[0], np.nan)
        guess = np.nan_to_num([named.get(term, 0.0) for term in terms])
        return solve_exactly(design, target, guess)

    def _match_by_name(self, family: Family, part: str, link: Link, data: Dataset) -> np.ndarray:
        """The scenario's slopes, where both models have the same terms in their variables."""
        terms = data.designs[part].coefficient_names
        if not (self._is_alike(family, part, link) and link.name in _COLLAPSIBLE):
            return np.full(len(terms), np.nan)
        true, fitted_variables = (
            self._list_variables(self.data, part),
            self._list_variables(data, part),
        )
        differing = set[str]().union(
            *((true | fitted_variables)[term] for term in true.keys() ^ fitted_variables.keys())
        )
        if link.name == "log" and any(
            "(Intercept |" not in n for n in self._list_omitted_effects(data)
        ):
            differing |= set(self.data.variables["random"])  # a random slope bends the average
        return np.array(
            [
                self.coefficients[part][term]
                if fitted_variables[term] and not fitted_variables[term] & differing
                else np.nan
                for term in terms
            ]
        )

    @staticmethod
    def _list_variables(data: Dataset, part: str) -> dict[str, set[str]]:
        """The data's columns that go into each column of a design."""
        formula = data.origin.encoders[part].formula
        return {
            term: {
                column
                for expression in formula.expressions
                if re.search(rf"(^|:){re.escape(expression.name)}($|[:\[])", term)
                for column in expression.columns
            }
            for term in data.designs[part].coefficient_names
        }

    def _has_same_part(self, family: Family, part: str) -> bool:
        """Whether this part is the same parameter in `family` as in the true one."""
        true = self.family
        if part not in true.parts:
            return False
        if part == "zero":
            return type(family) is type(true)
        if part == "dispersion" and _get_base_family(family) != _get_base_family(true):
            return False
        # Positive counts follow the base family, whatever is done to the zeros.
        sees_base = isinstance(family, Hurdle | Truncated) or type(family) is type(true)
        return family.has_trials == true.has_trials and (
            sees_base or true is _get_base_family(true)
        )

    def _compute_parameter(self, family: Family, part: str, data: Dataset) -> np.ndarray:
        """Each row's true value of this part of `family`, or NaN."""
        true = self.family
        if self._has_same_part(family, part) and self.links[part].name == "log":
            return np.exp(self.predictors[part])  # which needs no compiled program
        if self._has_same_part(family, part):
            return self.distribution.parameter(part)
        if part == "mean" and family is _get_base_family(family):
            return self.distribution.mean() / (1 if data.trials is None else data.trials)
        if part == "zero" and isinstance(family, Hurdle):
            return self.distribution.pmf(0)
        if part == "zero":
            absent = true is _get_base_family(true) and true.discrete
        else:
            absent = part == "dispersion" and self._lacks_dispersion(family)
        return np.array(0.0 if absent else np.nan)

    def _lacks_dispersion(self, family: Family) -> bool:
        """Whether the data come from `family` with its alpha at 0."""
        base = _get_base_family(self.family)
        is_zero = self.coefficients.get("dispersion", {}).get("Intercept") == -np.inf
        true = base.without("dispersion") if is_zero else base
        is_nested = "dispersion" in family.vanishing_parts and self._has_same_part(family, "mean")
        return is_nested and bool(_get_base_family(family).without("dispersion") == true)


def _get_base_family(family: Family) -> Family:
    return (
        family.base if isinstance(family, ZeroInflated | Hurdle | Truncated | Bounded) else family
    )
