"""The solver and the sampler as pure JAX functions of one response, for users to transform."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap

from ..families import EXPONENT_LIMIT
from ..model import (
    BatchMask,
    BatchScalars,
    Dense,
    Model,
    ModelData,
    Params,
    PerRow,
    choose,
    select_batch,
)
from ..numerics import Stream
from ..objectives import Likelihood
from ..runtime import choose_tile_size, compute_fingerprint, map_tiles, use_array_rules
from ._fast_path import run_fast_path
from ._local_maxima import (
    APPROXIMATE_TOLERANCE,
    USUAL_START_COUNT,
    Steepness,
    generate_perturbed_starts,
    has_few_rows_per_column,
    is_concave_in_mean,
    levels_disagree,
    list_alternative_starts,
    may_mislead_mean,
)
from ._newton import TOLERANCE, StepStrategy, maximise
from ._problem import Problem
from ._solution import Solution, Status
from ._start import compute_start_values
from ._steps import Stop
from ._stops import SearchStop

_MAX_ITERATIONS = 50


def _tile_under_vmap(process_tile: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function of one response, from `process_tile(indices, first, *others)` of a batch.

    `first` is (batch, rows). Plain `vmap` would make every element wait for the slowest, and take
    both branches of a `cond`.
    """

    def call_with_current_code(*args: Any) -> Any:
        # JAX's caches identify a user's family by its fields, and not by the values that it reads.
        digest, _ = compute_fingerprint(jax.tree.structure(args))
        return _build_tiled_function(process_tile, digest or object())(*args)

    return call_with_current_code


@lru_cache(maxsize=32)
def _build_tiled_function(
    process_tile: Callable[..., Any], code_version: object
) -> Callable[..., Any]:
    @jax.jit
    @use_array_rules()
    def process_batch(first: jax.Array, *others: Any) -> Any:
        size, row_count = first.shape
        tile = choose_tile_size(row_count, size)
        return map_tiles(lambda indices: process_tile(indices, first, *others), size, tile, size)

    @custom_vmap
    def process_one(first: jax.Array, *others: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf[0], process_batch(first[None], *others))

    @process_one.def_vmap
    def _(size: int, is_batched: list, first: jax.Array, *others: Any) -> Any:
        result = process_batch(jnp.broadcast_to(first, (size, first.shape[-1])), *others)
        return result, jax.tree.map(lambda _: True, result)

    return process_one


def sample(model: Model, seed: jax.Array, predictors: list, trials: jax.Array) -> jax.Array:
    """Return a response for each row of the other arrays, from the 64 random bits of `seed`."""
    return _sample_tile(*lax.stop_gradient((trials, predictors, seed[None])), model)


@_tile_under_vmap
def _sample_tile(indices: Any, trials: Any, predictors: list, seed: Any, model: Model) -> jax.Array:
    seed, *predictors = (select_batch(array, indices) for array in (seed, *predictors))
    rng = Stream(jnp.broadcast_to(seed, trials[indices].shape)).fork(jnp.arange(trials.shape[1]))
    return model.family.sample(rng, model.distribution(predictors, trials[indices]).row)


def maximum(problem: Problem, start: Params | None) -> Solution:
    """Return the solution, as a batch of one, of a problem whose arrays have no batch axis.

    A fit that needs the host is `failed`. Derivatives follow from the implicit function theorem:
    the score stays 0 as the data change.
    """
    rest = problem.with_data(problem.data._replace(response=np.zeros(1)))
    result = _solve_tile(*lax.stop_gradient((problem.data.response, rest, start)))
    result = jax.tree.map(lambda leaf: leaf[None], result)
    params, covariance, loglik = _attach_derivatives(
        (result.params, result.covariance, result.loglik), problem.likelihood
    )
    return result._replace(params=params, covariance=covariance, loglik=loglik)


@_tile_under_vmap
def _solve_tile(indices: Any, response: PerRow, rest: Problem, start: Any) -> Solution:
    subset = select_batch(rest.with_data(rest.data._replace(response=response)), indices)
    if start is not None:
        start = jnp.broadcast_to(
            select_batch(start, indices), (subset.data.batch_size, start.shape[-1])
        )
    return _solve_with_multistart(subset, start)


def _solve_with_multistart(problem: Problem, start: Params | None) -> Solution:
    """Run the fast path, and as much of the line search and the multistart as needs no host."""
    best, needs_multistart = run_fast_path(problem, start, well_specified=False)
    needs_multistart |= best.failed
    return lax.cond(
        needs_multistart.any(),
        partial(_run_multistart, problem, needs_multistart),
        lambda best: best,
        best,
    )


class _OnlyIf(NamedTuple):
    applies: Any
    stop: Stop

    def holds(self, params: Params, value: BatchScalars) -> BatchMask:
        return self.applies & self.stop.holds(params, value)


def _run_multistart(problem: Problem, needs_multistart: BatchMask, best: Solution) -> Solution:
    """Run the host's starts in one loop, which compiles sooner than one for each kind."""
    first, is_uncertain = compute_start_values(problem.likelihood), may_mislead_mean(problem, best)
    # From each other start the mean converges in one run, and the rest in the next.
    others = list_alternative_starts(problem, first)
    starts = [first, *(start for start in others for _ in range(2))]
    may_degenerate = bool((problem.vanishing & ~problem.bounded).any())
    default_starts = [
        needs_multistart & (is_uncertain | (run_index <= 2 * USUAL_START_COUNT))
        for run_index in range(len(starts))
    ]

    def run_from_start(run_index: jax.Array, state: tuple[Solution, Params, BatchMask]) -> tuple:
        best, last, needs_host = state
        perturbed = list(generate_perturbed_starts(problem, first, best))
        start = jnp.stack([*starts, *(start for _, start in perturbed)])[run_index]
        is_needed = jnp.stack(
            [*default_starts, *(needs_multistart & mask for mask, _ in perturbed)]
        )[run_index]
        is_perturbed, stop_rule = run_index >= len(starts), SearchStop.of(problem, best)
        is_mean_only, resuming = (
            ~is_perturbed & (run_index % 2 == 1),
            ~is_perturbed & (run_index % 2 == 0) & (run_index > 0),
        )
        result = maximise(
            problem.objective,
            jnp.where(resuming, last, start),
            problem.build_region()._replace(
                fixed=problem.fixed | (~problem.of_mean & is_mean_only),
                stop=_OnlyIf(is_perturbed, stop_rule),
            ),
            StepStrategy.cautious,
            iterations=_MAX_ITERATIONS,
            tolerance=jnp.where(is_mean_only, APPROXIMATE_TOLERANCE, TOLERANCE),  # type: ignore[arg-type]
            active=is_needed,
        )
        solution = Solution.from_result(problem, result)
        # The host takes other steps where the likelihood is not concave, and follows to its end a
        # run that fails here or diverges toward a degenerate maximum.
        is_steep = stop_rule.steepness.exceeds(result.params)
        is_lost = ~is_perturbed & (is_steep | (may_degenerate & jnp.isinf(result.decrement)))
        is_higher = is_perturbed & stop_rule.has_passed(result.params, result.value)
        needs_host |= is_needed & ~is_mean_only & (is_lost | is_higher)
        counts: Any = is_needed & ~is_mean_only & ~is_perturbed
        return choose(counts, best.select_higher(solution), best), result.params, needs_host

    run_count = len(starts) + len(list(generate_perturbed_starts(problem, first, best)))
    best, _, needs_host = lax.fori_loop(
        0, run_count, run_from_start, (best, first, needs_multistart & False)
    )
    return best.raise_status(
        Status.failed, needs_host | _needs_host(problem, best.params, needs_multistart)
    )


def _needs_host(problem: Problem, params: Params, needs_multistart: BatchMask) -> BatchMask:
    """Return whether the host would try other levels or slopes, or check a link's clipping."""
    data, needs = problem.data, has_few_rows_per_column(problem)
    if (problem.vanishing & ~problem.bounded).any():
        needs = needs | Steepness.of(problem).exceeds(params)
    if problem.model.links[0].name == "log" and not is_concave_in_mean(problem):
        needs = needs | (abs(data.predictors(params)[0]) > EXPONENT_LIMIT).any(axis=1)
    return (needs_multistart & needs) | levels_disagree(
        problem, params, needs_multistart & _has_levels(data)
    )


def _has_levels(data: ModelData) -> Any:
    """Return whether the most typical row of any design but the mean's has a duplicate."""
    result: Any = False
    for design in data.designs[1:]:
        if isinstance(design, Dense):
            distance = jnp.where(data.weights > 0, jnp.square(design.columns).sum(axis=-2), jnp.inf)
            is_nearest = jnp.isclose(distance, distance.min(axis=-1, keepdims=True), 1e-10, 0)
            result = result | ((data.weights * is_nearest).sum(axis=-1) > 1)
    return result


@jax.custom_jvp
def _attach_derivatives(result: tuple, likelihood: Likelihood) -> tuple:
    return result


@_attach_derivatives.defjvp
def _differentiate_implicitly(primals: tuple, tangents: tuple) -> tuple:
    params, covariance, _ = result = _attach_derivatives(*primals)
    (model, data), change = primals[1], tangents[1].data

    def evaluate(params: Params, data: ModelData) -> Any:
        if model.family.discrete:
            response, trials = lax.stop_gradient((data.response, data.trials))
            data = data._replace(response=response, trials=trials)
        return Likelihood(model, data).evaluate(params)

    with use_array_rules():
        direct = jax.jvp(partial(evaluate, params), (data,), (change,))[1]
        move = jnp.matvec(covariance, direct.score)
        indirect = jax.jvp(partial(evaluate, data=data), (params,), (move,))[1]
        covariance_dot = -covariance @ (direct.information + indirect.information) @ covariance
    return result, (move, covariance_dot, direct.value)
