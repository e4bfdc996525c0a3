"""The call that made a fit, kept so that it can be made again with changes."""

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial, wraps
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd

from ..design import Dataset, Origin, SparseResponses, as_frame, revise_formula
from ..families import as_family

_RESPONSES = ("y", "Y")
_PARTS = {"formula": "mean", "X": "mean", "Z": "dispersion"} | {
    part: part for part in ("dispersion", "zero")
}
#: The part that each option describes. It goes when a new family has no such part.
_OWNERS = _PARTS | {"alpha": "dispersion", "dispersion_link": "dispersion"}


@dataclass(frozen=True)
class Call:
    """Private copies of the arguments, except `dataset_names`, which the data set has."""

    function: str
    arguments: dict[str, Any]
    dataset_names: tuple[str, ...]
    origin: Origin

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the columns that the model does not use, as the data set's does."""
        arguments = dict(self.arguments)
        if arguments.get("data") is not None:
            arguments["data"] = self.origin.select_used_columns(arguments["data"])
        return vars(self) | {"arguments": arguments}

    def repeat(self, data: Dataset, formula: str | None, changes: dict[str, Any]) -> Any:
        arguments: dict[str, Any] = {name: _restore(data, name) for name in self.dataset_names}
        arguments |= self.arguments
        if formula is not None:
            if "data" not in arguments | changes:
                raise ValueError("This model was fitted to arrays. Give X= in place of a formula.")
            changes = {"formula" if "formula" in arguments else "X": formula} | changes
        if changes.get("family") is not None:
            parts = as_family(changes["family"]).parts
            arguments = {n: x for n, x in arguments.items() if _OWNERS.get(n, "mean") in parts}
            other_parts = {n: x for n, x in (arguments.get("parts") or {}).items() if n in parts}
            arguments["parts"] = other_parts or None
        if changes.get("parts"):
            revised = {part: _revise(data, part, value) for part, value in changes["parts"].items()}
            changes = changes | {"parts": {**(arguments.get("parts") or {}), **revised}}
        for name, value in changes.items():
            arguments[name] = _revise(data, _PARTS[name], value) if name in _PARTS else value
        return getattr(import_module("._entry", __package__), self.function)(**arguments)


def record_call[**Arguments, Result: Any](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Give the fit that `function` returns what `update` needs."""
    names = list(inspect.signature(function).parameters)

    @wraps(function)
    def call_and_record(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        fit = function(*args, **options)
        arguments = dict(zip(names, args)) | options
        dataset_names = tuple(
            name for name in arguments if _is_held(fit._results.data, name, arguments[name])
        )
        copies = {
            name: as_frame(value).copy()
            if name == "data" and value is not None
            else deepcopy(value)
            for name, value in arguments.items()
            if name not in dataset_names
        }
        fit._results.call = Call(function.__name__, copies, dataset_names, fit._results.data.origin)
        return fit

    return call_and_record


def _revise(data: Dataset, part: str, design: Any) -> Any:
    """Return a part's new `design`, with the old formula in place of any dot."""
    is_formula = isinstance(design, str)
    return revise_formula(data.formulas.get(part, "~ 1"), design) if is_formula else design


def _is_held(data: Dataset, name: str, value: Any) -> bool:
    is_bulky = name in ("data", *_RESPONSES) or (name in _PARTS and not isinstance(value, str))
    return is_bulky and value is not None and not (data.dropped or data.is_sparse)


def _restore(data: Dataset, name: str) -> np.ndarray | pd.DataFrame | pd.Series | None:
    if name == "data":
        return data.frame
    if name == "y":
        return pd.Series(data.response, data.index, name=data.response_name)
    table = partial(pd.DataFrame, copy=False)
    if name == "Y":
        if isinstance(data.response, SparseResponses):
            return data.response.matrix
        return table(data.response, data.labels, data.index)
    design = data.designs[_PARTS[name]]
    return (
        table(design.matrix, data.index, design.terms) if design.matrix.ndim == 2 else design.matrix
    )
