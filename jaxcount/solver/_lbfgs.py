"""An independent check: the same likelihood, maximised by jaxopt's L-BFGS."""

import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime import get_host_device, use_array_rules, use_library_settings
from ._line_search import solve_with_line_search
from ._local_maxima import list_alternative_starts
from ._problem import Problem
from ._solution import Solution, Status
from ._start import compute_start_values

_MAX_SHORTFALL = 1e-5


def solve_by_lbfgs(problem: Problem) -> Solution:
    """Fit one response. Newton's method only checks the result, which fails if it is lower."""
    try:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            import jaxopt
    except ImportError as error:
        raise ImportError("solver='lbfgs' needs jaxopt: install jaxcount[lbfgs].") from error
    (model, data), bounded = problem.likelihood, problem.bounded

    def to_coordinates(free: Any) -> Any:
        return jnp.where(bounded, free * free, free)[None]

    def compute_loss(free: jax.Array) -> jax.Array:
        predictors = data.predictors(to_coordinates(free))
        log_probs = model.log_prob(jnp.asarray(data.response), predictors, jnp.asarray(data.trials))
        return -(data.weights * log_probs).sum() / data.weights.sum()

    first = compute_start_values(problem.likelihood)
    starts = np.concatenate([first, *list_alternative_starts(problem, first)])
    starts[:, bounded] = np.sqrt(starts[:, bounded] + 1e-3)
    with use_library_settings(), use_array_rules(), jax.default_device(get_host_device()):
        run = jax.jit(jaxopt.LBFGS(compute_loss, tol=1e-10, maxiter=2000, history_size=30).run)
        results = [run(start).params for start in starts]
        losses = np.nan_to_num([jax.jit(compute_loss)(end) for end in results], nan=np.inf)
        params, loglik = (
            np.array(to_coordinates(results[losses.argmin()])),
            -losses.min() * data.weights.sum(),
        )
    checked = solve_with_line_search(problem, params)
    if checked.status[0] == Status.converged and checked.loglik[0] - loglik < _MAX_SHORTFALL:
        return checked._replace(params=params, loglik=np.array([loglik]))
    return checked.raise_status(Status.failed, ~(checked.loglik - loglik < _MAX_SHORTFALL))
