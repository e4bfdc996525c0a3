"""The likelihood, the solver and the sampler as pure functions, for the user's own JAX programs."""

from functools import partial
from typing import Annotated, Any, NamedTuple, TypedDict, Unpack

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike

from .._entry_point import entry_point
from ..families import Family
from ..model import FAR, Constant, Dense, Level, Model, ModelData
from ..numerics import namespace
from ..runtime import use_array_rules
from ..solver import Problem, Solution, Status, build_problem, project_predictors, pure
from ._specification import Specification


class ArrayOptions(TypedDict, total=False):
    """The options of `loglik`, `solve` and `sample`. Each annotation ends with its default."""

    family: Annotated[str | Family, "nb2"]
    zero: Annotated[Any, None]
    parts: Annotated[dict[str, Any] | None, None]
    link: Annotated[str | None, None]
    dispersion_link: Annotated[str, "log"]
    alpha: Annotated[float | None, None]
    offset: Annotated[Any, None]
    trials: Annotated[Any, None]


class Maximum(NamedTuple):
    """What `solve` found: a pytree of arrays, which `vmap` gives a leading axis.

    Attributes:
        params: The estimates, laid out as in `loglik`. Log alpha is minus infinity at alpha = 0,
            and the coefficient of an aliased column is NaN.
        cov: The inverse of the observed information, NaN for a parameter that is not finite.
        loglik: The log-likelihood, with all its constants.
        status: A `Status` as an integer: `converged`, `boundary`, or `failed`, when the other
            fields are NaN.

    Examples:
        >>> import jax
        >>> with jax.enable_x64():
        ...     found = jc.solve(np.array([1, 2, 3]), np.ones((3, 1)), family="poisson")
        ...     jc.Status(int(found.status)).name, round(float(found.se[0]), 3)
        ('converged', 0.408)
    """

    params: Array
    cov: Array
    loglik: Array
    status: Array

    @property
    def se(self) -> Array:
        """The standard errors."""
        return jnp.sqrt(jnp.diagonal(self.cov, axis1=-2, axis2=-1))


@entry_point
@use_array_rules()
def loglik(
    params: ArrayLike,
    y: ArrayLike,
    X: ArrayLike,
    Z: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    **options: Unpack[ArrayOptions],
) -> Array:
    """The log-likelihood with all its constants: a pure JAX function in the caller's precision.

    Args:
        params: The coefficients of `X`, then those of `Z`, then those of `zero`.
        y: The (n,) response. Counts have no derivative, and asking for one is an error.
        X: The (n, p) design of the mean. `Z` and `zero` are those of the dispersion and of the
            zero part. One that is left out is an intercept alone.
        weights: How many times each row counts. The other options are those of `fit`.

    Returns:
        One number, which is minus infinity for an impossible response or mean.

    Examples:
        >>> X, params = np.ones((3, 1)), np.zeros(1)
        >>> round(float(jc.loglik(params, np.zeros(3), X, family="poisson")), 3)
        -3.0
    """
    model, data = _read(y, X, Z, weights, options)
    predictors = _compute_predictors(params, data)
    log_probs = model.distribution(predictors, data.trials).logpmf(data.response)
    for part, sign in model.get_boundary_signs().items():
        log_probs = jnp.where(sign * predictors[part] < 0, -jnp.inf, log_probs)
    return jnp.sum(data.weights * jnp.where(data.weights == 0, 0, log_probs))


@entry_point
@use_array_rules()
def solve(
    y: ArrayLike,
    X: ArrayLike,
    Z: ArrayLike | None = None,
    *,
    weights: ArrayLike | None = None,
    start: ArrayLike | None = None,
    **options: Unpack[ArrayOptions],
) -> Maximum:
    """Maximise `loglik`, under `jit`, `vmap` and `grad`. It needs `jax.enable_x64()`.

    The result is differentiable in `X`, `offset` and `weights`, by the implicit function
    theorem. A fit with an infinite coefficient, other than that of a constant alpha or
    zero-inflation, is `failed` here, and so is an impossible response, or a fit whose other maxima
    only the host can judge: give it to `fit_arrays`.

    Args:
        y: The (n,) response. `X`, `Z`, `weights` and the other options are those of `loglik`.
        start: Parameters near the answer, such as those that `y` was drawn from, to save time.

    Returns:
        A `Maximum`: a pytree of `params`, `cov`, `loglik` and `status`.

    Examples:
        >>> import jax
        >>> with jax.enable_x64():
        ...     found = jc.solve(np.array([1, 2, 3]), np.ones((3, 1)), family="poisson")
        >>> np.exp(found.params).round(3).tolist()
        [2.0]
    """
    _require_x64("solve")
    return _solve(*_read(y, X, Z, weights, options), start)


def _solve(model: Model, data: ModelData, start: ArrayLike | None, first_part: int = 1) -> Maximum:
    for part, design in list(enumerate(data.designs))[first_part:]:
        # Only an intercept alone can reach 0, and a traced column shows that only when it runs.
        if design.column_count == 1 and isinstance(design.columns, jax.core.Tracer):
            constant = data._replace(
                designs=(*data.designs[:part], Constant(), *data.designs[part + 1 :])
            )
            either = (
                partial(_solve, model, model_data, start, part + 1)
                for model_data in (constant, data)
            )
            return jax.lax.cond((design.columns == 1).all(), *either)
    is_possible = model.family.is_possible(data.response, data.trials) | (data.weights == 0)
    problem, first = build_problem(model, data), None
    if start is not None:
        batch_of_one = problem.with_data(problem.data._replace(response=data.response[None]))
        first = project_predictors(
            batch_of_one.likelihood, model.links, _compute_predictors(start, data)
        )[0]
    solution = pure.maximum(problem, first)
    return _convert_solution(
        model, problem, solution, is_possible.all() & (data.weights >= 0).all()
    )


@entry_point
@use_array_rules()
def sample(
    key: Array,
    params: ArrayLike,
    X: ArrayLike,
    Z: ArrayLike | None = None,
    **options: Unpack[ArrayOptions],
) -> Array:
    """Draw a response from the model, under `jit` and `vmap`. It needs `jax.enable_x64()`.

    Args:
        key: A key of `jax.random`.
        params: The coefficients. They, `X`, `Z` and the options are those of `loglik`.

    Returns:
        An exact draw for each of the n rows, in float64.

    Examples:
        >>> import jax
        >>> X, params = np.ones((3, 1)), np.zeros(1)
        >>> with jax.enable_x64():
        ...     jc.sample(jax.random.key(1), params, X, family="poisson").shape
        (3,)
    """
    _require_x64("sample")
    model, data = _read(np.zeros(np.shape(X)[:1]), X, Z, None, options)
    if model.family.quasi:
        raise ValueError(f"{model.family.name} has no distribution to draw from.")
    predictors = [
        jnp.broadcast_to(predictor, data.row_count)
        for predictor in _compute_predictors(params, data)
    ]
    seed, trials = (
        jax.random.bits(key, dtype=jnp.uint64),
        jnp.broadcast_to(data.trials, data.row_count),
    )
    drawn = pure.sample(model, seed, predictors, trials)
    is_valid = ~jnp.isnan(sum(predictors))
    for part, sign in model.get_boundary_signs().items():
        is_valid &= sign * predictors[part] >= 0
    return jnp.where(is_valid, drawn, jnp.nan)


def _require_x64(function: str) -> None:
    if jnp.result_type(float) != jnp.float64:
        raise ValueError(
            f"jc.{function} needs float64. Call it, and any jit around it, inside "
            "`with jax.enable_x64():`, or set jax_enable_x64."
        )


def _read(y: Any, X: Any, Z: Any, weights: Any, options: ArrayOptions) -> tuple[Model, ModelData]:
    arguments: dict[str, Any] = dict(options)
    zero, offset, trials = (arguments.pop(name, None) for name in ("zero", "offset", "trials"))
    spec = Specification.build(**arguments)
    family, y = spec.family, jnp.asarray(y, float)
    matrices = {
        part: None if matrix is None else _as_floats(matrix)
        for part, matrix in spec.parts(X, Z, zero, None).items()
    }
    shapes = [matrix.shape for matrix in matrices.values() if matrix is not None]
    if y.ndim != 1 or any(len(shape) != 2 or shape[0] != y.size for shape in shapes):
        raise ValueError(f"y must be (n,) and each design (n, p), not {y.shape} and {shapes}.")

    def per_row(values: Any, default: Any) -> Any:
        return default if values is None else jnp.broadcast_to(jnp.asarray(values, float), y.shape)

    designs, offsets = [], []
    for part in family.parts:
        matrix = matrices.get(part)
        designs.append(Constant(int(part in matrices)) if matrix is None else Dense(matrix.T))
        fixed = 0.0 if part in matrices else np.log(spec.alpha) if spec.alpha else -FAR
        offsets.append(per_row(offset if part == "mean" else None, np.full(1, fixed)))
    trials = per_row(trials, np.ones(1))
    if family.discrete:
        y, trials = (
            _stop_count_gradient(y),
            _stop_count_gradient(trials) if isinstance(trials, Array) else trials,
        )
    data = ModelData(y, tuple(designs), tuple(offsets), per_row(weights, np.ones(y.size)), trials)
    return spec.model, data


def _as_floats(matrix: Any) -> Any:
    """A design that is known while tracing stays NumPy's, so that it is prepared only once."""
    return namespace(matrix).asarray(matrix, jnp.result_type(float))


@jax.custom_jvp
def _stop_count_gradient(counts: Array) -> Array:
    return counts


def _pass_tangent(primals: tuple, tangents: tuple) -> tuple:
    if not isinstance(tangents[0], SymbolicZero):
        raise TypeError(
            "Counts and trials are whole numbers, so nothing has a derivative in them. "
            "Differentiate in another argument, or pass them through jax.lax.stop_gradient."
        )
    return primals[0], tangents[0]


_stop_count_gradient.defjvp(_pass_tangent, symbolic_zeros=True)


def _compute_predictors(params: Any, data: ModelData) -> list:
    params, column_count = jnp.asarray(params, float), data.slices[-1].stop
    if params.shape != (column_count,):
        raise ValueError(
            f"params must have shape ({column_count},), one for each column, not {params.shape}."
        )
    # Log alpha is minus infinity at a boundary, and 0 times that must be 0.
    finite = jnp.where(jnp.isinf(params), jnp.sign(params) * FAR, params)
    return [predictor[0] for predictor in jax.tree.map(jnp.asarray, data).predictors(finite[None])]


def _convert_solution(model: Model, problem: Problem, solution: Solution, is_valid: Any) -> Maximum:
    working = solution.params[0]
    vanished = problem.bounded & (working <= 0)

    def coefficients(working: Array) -> Array:
        values = jnp.matvec(problem.basis, working)
        for link, level, columns in zip(model.links, problem.model.links, problem.data.slices):
            if isinstance(level, Level):
                values = values.at[columns].set(link.predictor(level.parameter(working[columns])))
        return values

    # Away from the bound, where an infinite slope would spoil every other derivative.
    inside = jnp.where(vanished, 1, working)
    params = jnp.where(vanished, coefficients(jax.lax.stop_gradient(working)), coefficients(inside))
    jacobian = jax.jacfwd(coefficients)(inside)
    failed = solution.failed[0] | ~is_valid
    unknown = vanished | problem.fixed | failed
    return Maximum(
        jnp.where(problem.fixed | failed, jnp.nan, params),
        jnp.where(
            unknown | unknown[:, None], jnp.nan, jacobian @ solution.covariance[0] @ jacobian.T
        ),
        jnp.where(failed, jnp.nan, solution.loglik[0]),
        solution.raise_status(Status.failed, failed[None]).status[0],
    )
