"""A model to fit to replicates."""

from typing import Any, NamedTuple, Self

from ..design import Dataset, split_sides
from ..fitting import (
    FitOptions,
    Fits,
    Specification,
    fit_dataset,
    split_options,
    with_dummies_if_needed,
)
from ._drawn import Drawn


class Model(NamedTuple):
    spec: Specification
    formulas: dict[str, str]
    row_options: dict[str, Any]

    @classmethod
    def build(
        cls, formula: str, dispersion: str | None, zero: str | None, options: FitOptions
    ) -> Self:
        spec, row_options = split_options(options)
        formulas = spec.parts(formula, dispersion, zero, "~ 1")
        for part, text in formulas.items():
            if bool(split_sides(text)[0]) != (part == "mean"):
                example = "y ~ x" if part == "mean" else "~ x"
                raise ValueError(f"The {part} formula must look like {example!r}, not {text!r}.")
        return cls(spec, formulas, row_options)

    def dataset(self, drawn: Drawn) -> Dataset:
        """Return the replicates' designs as the formulas give them, before any centring."""
        data = drawn.dataset(self.formulas, **self.row_options)
        self.spec.check_row_options(data)
        return data

    def prepare_dataset(self, drawn: Drawn) -> Dataset:
        """Return the replicates as `fit` would pass each to the solver."""
        return with_dummies_if_needed(self.spec, self.dataset(drawn).centre_within_levels())

    def fit(self, drawn: Drawn, total_fit_count: int) -> Fits:
        return fit_dataset(self.spec, self.prepare_dataset(drawn), total_fit_count=total_fit_count)


def to_part_options(by_part: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that give these parts: `dispersion=`, `zero=` and `parts=`."""
    options = {part: value for part, value in by_part.items() if part in ("dispersion", "zero")}
    others = {part: value for part, value in by_part.items() if part not in options}
    return options | ({"parts": others} if others else {})
