"""The peers written in Python. Parameters come back as jaxcount has them, with log alpha."""

import warnings

import numpy as np

from ._cases import FORMULA, frame
from ._measure import timed


def statsmodels_fit(y, X, start=None):
    """Newton's method from a warm start; otherwise the default, BFGS from a Poisson fit."""
    from statsmodels.discrete.discrete_model import NegativeBinomial

    options = {} if start is None else {"start_params": start, "method": "newton"}
    return _statsmodels(lambda: NegativeBinomial(y, X), **options)


def statsmodels(case, responses, budget):
    import statsmodels.discrete.discrete_model  # noqa: F401  (imported off the clock)

    model, rng = case.model(), np.random.default_rng(1)
    X, start = model.designs["mean"], np.append(model.params[:-1], np.exp(model.params[-1]))
    eta, alpha, _ = model.predictors()
    size, p = 1 / alpha, 1 / (1 + alpha * np.exp(eta))
    timing = _time(
        lambda: statsmodels_fit(rng.negative_binomial(size, p), X, start)["converged"], budget
    )
    return timing | {"params": [statsmodels_fit(y, X, start)["params"] for y in responses]}


def statsmodels_formula(case, responses, budget):
    from statsmodels.formula.api import negativebinomial

    data = frame(*case.data())

    def fit():
        return _statsmodels(lambda: negativebinomial(FORMULA, data))

    return _time(lambda: fit()["converged"], budget) | {"params": [fit()["params"]]}


def textbook(case, responses, budget, batch=128):
    """vmap of jax.random, jaxopt's BFGS from the truth, and jax.hessian."""
    import jax
    import jax.numpy as jnp
    import jaxopt
    from jax.scipy.special import gammaln

    jax.config.update("jax_enable_x64", True)
    model = case.model()
    X, (eta, alpha, _) = model.designs["mean"], model.predictors()
    keys = iter(jax.random.split(jax.random.key(1), (10_000, batch)))

    def loss(params, y):
        eta, theta = X @ params[:-1], jnp.exp(-params[-1])
        rising = gammaln(y + theta) - gammaln(theta) + theta * jnp.log(theta)
        return -jnp.mean(rising + y * eta - (y + theta) * jnp.log(theta + jnp.exp(eta)))

    def refit(y):
        params, state = jaxopt.BFGS(loss, tol=1e-6).run(jnp.asarray(model.params), y)
        se = jnp.sqrt(jnp.diag(jnp.linalg.inv(len(y) * jax.hessian(loss)(params, y))))
        return params, (state.error < 1e-4) & jnp.isfinite(se).all()

    @jax.jit
    @jax.vmap
    def replicate(key):
        first, second = jax.random.split(key)
        rate = jax.random.gamma(first, 1 / alpha) * alpha * np.exp(eta)
        return refit(jax.random.poisson(second, rate).astype(float))[1]

    timing = _time(lambda: np.asarray(replicate(next(keys))), budget)
    return timing | {"params": np.asarray(jax.jit(jax.vmap(refit))(responses.astype(float))[0])}


def _statsmodels(build, **options):
    with warnings.catch_warnings(action="ignore"):
        try:
            fit = build().fit(disp=0, maxiter=200, **options)
            params = np.array(fit.params)
            params[-1] = np.log(params[-1])
            valid = np.isfinite(params).all() and np.isfinite(fit.bse).all()
            return {"params": params, "converged": bool(fit.mle_retvals["converged"] and valid)}
        except ValueError, ArithmeticError:
            return {"params": None, "converged": False}


def _time(replicate, budget):
    """Repeat for `budget` seconds a call that says whether its fit, or each fit, converged."""
    cold, _ = timed(replicate)
    elapsed, runs = 0.0, []
    while elapsed < budget:
        runs.append(timed(replicate))
        elapsed += runs[-1][0]
    converged = np.hstack([result for _, result in runs])
    return {
        "cold": cold,
        "seconds": elapsed / converged.size,
        "replicates": converged.size,
        "failed": int(np.sum(~converged)),
    }
