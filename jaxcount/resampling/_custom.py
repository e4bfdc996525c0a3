"""A user's statistic, in JAX or in NumPy, and the extra arguments that it can ask for."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._choices import check_choice
from ..engine import Statistic, map_posterior_blocks
from ..families import RowDistribution
from ..fitting import Distribution, Results
from ..inference import Predicted
from ..numerics import namespace
from ._observations import Check, Evaluate, Observations
from ._outcomes import Tail
from ._sample import Sample

_EXTRA_ARGUMENTS = ("data", "params", "random_effects")


def build_custom_check(function: Callable[..., Any], fit: Results, backend: str) -> Check:
    names = _list_extra_arguments(function)
    if "random_effects" in names and not fit.data.random:
        raise ValueError("The statistic takes random_effects, but this model has none.")
    columns = _read_columns(fit) if "data" in names else {}
    prepare = partial(_prepare, function, names, columns, backend)
    return Check(prepare, Tail("auto", unit=0), same_rows="data" in names)


def _list_extra_arguments(function: Callable[..., Any]) -> tuple[str, ...]:
    """Return the required parameters after `(y, distribution)`."""
    try:
        signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    except ValueError:  # a built-in function may have no signature
        return ()
    names = tuple(
        parameter.name
        for parameter in list(signature.parameters.values())[2:]
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    )
    for name in names:
        check_choice("parameter of the statistic", name, _EXTRA_ARGUMENTS, TypeError)
    return names


def _read_columns(fit: Results) -> dict[str, np.ndarray]:
    """Return the table's columns or, for a fit to matrices, theirs by term."""
    if (frame := fit.data.frame) is not None:
        return {name: column.to_numpy() for name, column in frame.items()}
    designs = [design for part, design in fit.data.designs.items() if part in fit.family.parts]
    if any(design.matrix.ndim == 3 for design in designs):
        raise ValueError(
            "The statistic takes data, but each response has a design of its own. Test the "
            "responses one at a time, as in gof(fits[i])."
        )
    return {
        term: column
        for part_design in designs
        for term, column in zip(part_design.terms, part_design.matrix.T)
    }


@dataclass(frozen=True, eq=False)
class _Call:
    """Calls the user's function for one response. It is hashable, as a signature must be."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    data: dict[str, np.ndarray]
    #: The index or slice of the estimates for each key of `params`.
    param_indices: dict[Any, int | slice]
    #: The slice of the modes and its (levels, terms) shape, for each grouping.
    effect_layouts: dict[str, tuple[slice, tuple[int, int]]]

    def __call__(self, y: Any, distribution: Any, estimates: dict[str, Any]) -> Any:
        extras: dict[str, Any] = {"data": self.data} if "data" in self.names else {}
        if (params := estimates.get("params")) is not None:
            extras["params"] = {key: params[index] for key, index in self.param_indices.items()}
        if (modes := estimates.get("random_effects")) is not None:
            extras["random_effects"] = {
                name: modes[indices].reshape(shape)
                for name, (indices, shape) in self.effect_layouts.items()
            }
        value = self.function(y, distribution, **extras)
        if value is None:
            raise ValueError("The statistic must return a number or a vector, not None.")
        value = namespace(y).asarray(value, float)
        if value.squeeze().ndim > 1 or not value.size:
            raise ValueError(
                f"The statistic must return a number or a vector, not shape {value.shape}."
            )
        return value.reshape(-1)

    def compute_estimates(self, sample: Sample) -> dict[str, np.ndarray]:
        """Return the (batch, k) estimates and modes, if the function takes them."""
        estimates = {"params": sample.fitted.estimates.params} if "params" in self.names else {}
        if "random_effects" in self.names:
            modes = map_posterior_blocks(sample.fitted, lambda posterior, _: posterior.effects()[0])
            estimates["random_effects"] = modes
        return estimates


def _prepare(
    function: Callable[..., Any],
    names: tuple[str, ...],
    columns: dict[str, np.ndarray],
    backend: str,
    observations: Observations,
) -> Evaluate:
    fit, labels = observations.fit, list(observations.fit.labels)
    indices: dict[Any, int | slice] = {t: i for i, (part, t) in enumerate(labels) if part == "mean"}
    indices |= {label: i for i, label in enumerate(labels)}
    start = 0
    for part, terms in fit.terms:
        indices[part], start = slice(start, start + len(terms)), start + len(terms)
    layouts, start = {}, 0
    for groups in fit.data.random.groupings if fit.data.random else ():
        shape = len(groups.labels), len(groups.terms)
        layouts[groups.name] = slice(start, start := start + shape[0] * shape[1]), shape
    data = {name: column[observations.row_indices[0]] for name, column in columns.items()}
    call = _Call(function, names, data, indices, layouts)
    return partial(_evaluate_in_jax if backend == "jax" else _evaluate_in_numpy, call)


class _Traced(Statistic):
    """Maps the user's function over the batch, without the padded rows."""

    call: _Call = eqx.field(static=True)
    row_count: int = eqx.field(static=True)
    estimates: dict[str, np.ndarray]

    def map_batch_arrays(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        return replace(self, estimates=jax.tree.map(change, self.estimates))

    def __call__(self, y: Array, distribution: RowDistribution, weights: Array) -> Array:
        def evaluate(y: Array, row: Any, estimates: dict[str, Any]) -> Array:
            return self.call(y, distribution._replace(row=row), estimates)

        def remove_padding(leaf: Array) -> Array:
            return jnp.broadcast_to(leaf, y.shape)[:, : self.row_count]

        y, row = jax.tree.map(remove_padding, (y, distribution.row))
        return jax.vmap(evaluate)(y, row, self.estimates)


def _evaluate_in_jax(call: _Call, sample: Sample) -> np.ndarray:
    row_count = sample.refits.problem.data.response.shape[1]
    try:
        return sample.measure(_Traced(call, row_count, call.compute_estimates(sample)))
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise TypeError(
            f"The statistic cannot be traced by JAX ({type(error).__name__}). For a function that "
            "uses NumPy, SciPy or Python's control flow, give backend='numpy'."
        ) from error


def _evaluate_in_numpy(call: _Call, sample: Sample) -> np.ndarray:
    estimates, values = call.compute_estimates(sample), {}
    # A failed fit has no distribution to pass.
    for i in np.flatnonzero(~sample.refits.solution.failed).tolist():
        model, response, predictors, trials = sample.rows.take(i)
        predictors = [np.broadcast_to(predictor, response.shape) for predictor in predictors]
        distribution = Distribution(Predicted(model, predictors, trials))
        values[i] = call(response.copy(), distribution, {k: v[i] for k, v in estimates.items()})
    if len(lengths := {len(value) for value in values.values()}) > 1:
        raise ValueError(
            f"The statistic must return a vector of one length, but gave {sorted(lengths)}."
        )
    result = np.full((len(sample.parent_indices), max(lengths, default=1)), np.nan)
    for i, value in values.items():
        result[i] = value
    return result
