"""What `power` tests, and how each replicate's p-value follows from its outcomes."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import scipy

from .._choices import check_choice
from ..runtime import map_chunks
from ._attempt import TRIAL_REPLICATES, Attempt
from ._method import Method
from ._outcomes import Label, Outcomes, format_label, read_label
from ._protocols import Run
from ._run import Cell

Term = str | Label | list[str]
_SIGNS = {"two-sided": 0, "greater": 1, "less": -1}


@dataclass(frozen=True)
class Hypothesis:
    """A test of a target against a margin, of a whole term, or with no term the method's own."""

    term: Term | None
    alternative: str
    margin: float
    significance: float

    def __post_init__(self) -> None:
        check_choice("alternative", self.alternative, _SIGNS)
        check_probability("significance", self.significance, 0.05)
        if not isinstance(self.margin, Real) or not np.isfinite(self.margin):
            raise ValueError(f"margin must be a finite number, not {self.margin!r}.")

    @property
    def sign(self) -> int:
        return _SIGNS[self.alternative]

    def apply(self, cell: Cell) -> tuple[Cell, Label]:
        """The cell with a method that makes this test, and the target that holds its result."""
        [method], [analysis] = cell.methods, cell.analyses
        if not isinstance(method, Method):
            return cell, self._find_by_running(cell)
        if isinstance(self.term, list) or self._is_joint(cell, method):
            method = method._with_wald_test(self._format_joint_hypothesis())
            analysis = analysis._replace(method_key=method.key, test="wald")
            cell = cell._replace(methods=[method], analyses=[analysis])
        elif self.term is not None:
            return cell, read_label(self.term)
        if self.sign or self.margin:
            raise ValueError("alternative= and margin= belong to one coefficient's test. Name one.")
        if method.test is None:
            terms = [*map(format_label, analysis.truth)]
            raise ValueError(f"Name the term to test, from {terms}, or give a method with a test.")
        return cell, ("test", method.test)

    @np.errstate(all="ignore")
    def p_values(self, label: Label, outcomes: Outcomes) -> np.ndarray:
        fields = outcomes.targets.get(label, {})
        if "p_value" in fields and not (self.sign or self.margin):
            return fields["p_value"]
        if not {"estimate", "se"} <= fields.keys():
            return np.full(len(outcomes.status), np.nan)
        statistic = (fields["estimate"] - self.margin) / fields["se"]
        evidence = self.sign * statistic if self.sign else np.abs(statistic)
        df = fields.get("df")
        tail = scipy.special.ndtr(-evidence) if df is None else scipy.special.stdtr(df, -evidence)
        return tail if self.sign else 2 * tail

    def _is_joint(self, cell: Cell, method: Method) -> bool:
        if self.term is None or (label := read_label(self.term)) in cell.analyses[0].truth:
            return False
        encoders = method._model.dataset(cell.scenario._draw_pilot()).origin.encoders
        whole_terms = [
            (part, ":".join(names))
            for part, encoder in encoders.items()
            for term in encoder.formula.terms
            if term
            for names in (
                [expression.name for expression in term],
                [n for expression in term for n in expression.columns],
            )
        ]
        if "=" not in label[1]:
            _check_label(label, [*cell.analyses[0].truth, *whole_terms])
        return True

    def _format_joint_hypothesis(self) -> str | list[str]:
        if isinstance(self.term, list):
            return self.term
        part, term = read_label(self.term)
        return term if part == "mean" else f"{part}:{term}"

    def _find_by_running(self, cell: Cell) -> Label:
        def analyse(numbers: range) -> Outcomes:
            attempt = Attempt(cell.methods[0], Run(cell.scenario, 0, len(numbers)))
            return attempt.analyse(cell.scenario._draw(0, numbers))

        [trial] = map_chunks(analyse, [range(TRIAL_REPLICATES)])
        if self.term is None and len(trial.targets) != 1:
            raise ValueError(f"Name the term to test, from {[*map(format_label, trial.targets)]}.")
        label = next(iter(trial.targets)) if self.term is None else read_label(self.term)
        _check_label(label, trial.targets)
        fields = trial.targets[label].keys()
        if not (
            {"estimate", "se"} <= fields or ("p_value" in fields and not (self.sign or self.margin))
        ):
            raise ValueError(
                f"To test {format_label(label)!r}, the method must return its estimate and se. "
                "A p_value is enough only without alternative= and margin=."
            )
        return label


def _check_label(label: Label, valid_labels: Iterable[Label]) -> None:
    check_choice("term", format_label(label), dict.fromkeys(map(format_label, valid_labels)))


def check_probability(option: str, value: Any, example: float) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{option} must lie between 0 and 1, as in {example}, not {value!r}.")
