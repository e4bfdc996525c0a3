"""A method that is any function of a replicate, or of a batch of them."""

from collections.abc import Callable, Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd

from .._choices import check_choice
from .._entry_point import entry_point
from ..fitting import Fit, FitOptions, Fits
from ..solver import Status
from ._attempt import ReturnError
from ._drawn import Drawn
from ._identity import compute_key, compute_seed
from ._model import Model
from ._outcomes import FIELDS, Label, Outcomes, read_label
from ._protocols import AnyMethod, Run


class _ReplicateFits(Fits):
    """Its labels depend on how a study is split into chunks, so an integer is a position."""

    def __getitem__(self, key: Any) -> Fit:
        return self.iloc[key]


class Batch:
    """Some replicates of a scenario, as a batched method's function receives them.

    Shorter replicates are padded to the longest. `len(batch)` is the number of replicates.

    Attributes:
        numbers: The replicates' numbers in the study.
        seed: For `lrtest` and `gof`, which then draw for each replicate by its own number.

    Examples:
        >>> def average(batch):
        ...     return {"Intercept": {"estimate": np.log(batch["y"].mean(axis=1))}}
        >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
        >>> method = jc.Method.from_function(average, batched=True)
        >>> len(jc.study(scenario, methods=method, replicates=20, seed=1).estimates())
        20
    """

    def __init__(self, drawn: Drawn, run: Run) -> None:
        self._drawn, self._run = drawn, run
        self.numbers, self.seed = drawn.numbers, run.method_seed

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, name: str) -> np.ndarray:
        """A copy of a column, (replicates, rows), with NaN as padding."""
        check_choice("column", name, self._drawn.columns)
        present = self.present
        values = np.broadcast_to(np.asarray(self._drawn.columns[name]), present.shape)
        if present.all():
            return values.copy()
        return np.where(
            present, values.astype(float if values.dtype.kind in "biuf" else object), np.nan
        )

    @property
    def present(self) -> np.ndarray:
        """(replicates, rows): False where a row is padding."""
        present = self._drawn.present
        return np.ones((len(self), self._drawn.rows), bool) if present is None else present.copy()

    @entry_point
    def fit(
        self,
        formula: str,
        *,
        dispersion: str | None = "~ 1",
        zero: str | None = None,
        **options: Unpack[FitOptions],
    ) -> Fits:
        """Fit one model to each replicate.

        Args:
            formula: As in `fit`, and so are `dispersion`, `zero` and the other options. One that
                has a value for each row may be a (replicates, rows) array.

        Returns:
            `Fits`, with a fit for each replicate.

        Examples:
            >>> def quasi(batch):
            ...     fits = batch.fit("y ~ 1", family="quasipoisson")
            ...     return {"scale": {"estimate": fits.scale}}
            >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
            >>> method = jc.Method.from_function(quasi, batched=True)
            >>> jc.study(scenario, methods=method, replicates=3, seed=1).estimates().shape[0]
            3
        """
        model, scenario = Model.build(formula, dispersion, zero, options), self._run.scenario
        # The pilot settles the factors' levels, so that every batch has the same terms.
        if (formulas := tuple(model.formulas.values())) not in scenario._piloted:
            scenario._draw_pilot().dataset(model.formulas)
            scenario._piloted.add(formulas)
        return _ReplicateFits(model.fit(self._drawn, self._run.total_fit_count)._results)


class FunctionMethod(AnyMethod):
    """What `Method.from_function` returns."""

    def __init__(self, function: Callable[[Any], Any], batched: bool) -> None:
        if not callable(function):
            raise TypeError(f"from_function needs a function of the data, not {function!r}.")
        self.function, self._batched = function, bool(batched)

    @property
    def key(self) -> str:
        return compute_key("function")

    def _list_targets(self, pilot: Drawn) -> None:
        return None

    def _list_user_code(self) -> list[Any]:
        return [self.function]

    def _analyse(self, drawn: Drawn, run: Run) -> Outcomes:
        count, first = len(drawn.numbers), drawn.numbers.start
        if self._batched:
            targets = _read_targets(self.function(Batch(drawn, run)), (count,))
        else:
            data = drawn.frame(0)
            data.attrs["seed"] = compute_seed(str(run.method_seed), str(first))
            targets = _read_targets(self.function(data), ())
        return Outcomes(first, np.full(count, Status.converged, np.int8), targets, {})

    def __repr__(self) -> str:
        return f"<Method: {getattr(self.function, '__name__', 'a function')}>"


def _read_targets(returned: Any, shape: tuple[int, ...]) -> dict[Label, dict[str, np.ndarray]]:
    if isinstance(returned, pd.DataFrame) and not shape:
        returned = returned.to_dict("index")
    if not isinstance(returned, Mapping) or not all(
        isinstance(fields, Mapping | pd.Series | pd.DataFrame) for fields in returned.values()
    ):
        raise ReturnError(
            "A method's function must return a dict for each target, as in "
            f"{{'x': {{'estimate': ..., 'se': ...}}}}, not {returned!r:.200}."
        )
    try:
        return {read_label(name): _read_fields(fields, shape) for name, fields in returned.items()}
    except (TypeError, ValueError) as error:
        raise ReturnError(f"Could not read what the method's function returned. {error}") from None


def _read_fields(fields: Any, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    values = {field: _read(field, returned, shape) for field, returned in fields.items()}
    is_impossible = {
        "se must not be negative": values.get("se", np.nan) < 0,
        "df must be positive": values.get("df", np.nan) <= 0,
        "lower must not exceed upper": values.get("lower", np.nan) > values.get("upper", np.nan),
    }
    for rule, mask in is_impossible.items():
        if np.any(mask):
            example = {field: column[np.argmax(mask)].item() for field, column in values.items()}
            raise ValueError(f"{rule}; got {example}.")
    return values


def _read(field: str, returned: Any, shape: tuple[int, ...]) -> np.ndarray:
    check_choice("field", field, FIELDS)
    values = np.array(returned, float)
    if values.shape != shape and (shape or values.size != 1):
        expected = f"a value for each replicate, {shape}" if shape else "one number"
        raise ValueError(f"{field} must be {expected}, but has shape {values.shape}.")
    if field == "p_value" and ((values < 0) | (values > 1 + 1e-9)).any():
        raise ValueError("A p_value must lie between 0 and 1.")
    return values.ravel()
