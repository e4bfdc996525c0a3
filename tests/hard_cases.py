"""What the hard-case tests share: one sample, every way to fit it, and answers without jaxcount."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import IS_FULL
from formulaic import model_matrix
from scipy import optimize, special, stats

import jaxcount as jc
from benchmarks._paths import PATHS, use_path

N = 80
# The specialised paths compile for each shape, so they take the hard cases only when asked to.
BATCH_PATHS = PATHS if IS_FULL else ("small batch", "tallies", "large batch")
every_path = pytest.mark.parametrize("path", BATCH_PATHS)
every_entry = pytest.mark.parametrize("entry", ["fit", "fit_arrays", *BATCH_PATHS])


def draw_nb2(rng, mu, alpha):
    return rng.poisson(mu * rng.gamma(1 / alpha, alpha, np.shape(mu)))


def sample():
    """Overdispersed counts `y`, numbers `x` and `z`, a factor `g` and an exposure `t`."""
    rng = np.random.default_rng(1)
    x, z, t = rng.normal(size=N), rng.normal(size=N), rng.uniform(0.5, 2, N)
    y = draw_nb2(rng, t * np.exp(1.2 + 0.5 * x), np.exp(-0.5 + 0.5 * z))
    return pd.DataFrame({"y": y, "x": x, "z": z, "t": t, "g": np.repeat(["a", "b"], N // 2)})


def design(formula, data):
    return pd.DataFrame(model_matrix(formula, data))


def fit_through(entry, mean, data, *, dispersion=None, **options):
    """Fit column `y` by formula, from arrays, or as a stored member of a batch on some path."""
    options = {"small_sample": False, **options}
    if entry == "fit":
        parts = {"dispersion": dispersion} if dispersion else {}
        return jc.fit(f"y ~ {mean}", data, **parts, **options)
    y, X = data["y"].to_numpy(), design(mean, data)
    Z = design(dispersion, data) if dispersion else None
    if entry == "fit_arrays":
        return jc.fit_arrays(y, X, Z, **options)
    with use_path(entry):
        return jc.fit_many(y[None], X, Z, **options)[0]


def poisson_glm(y, X, offset=None):
    model = sm.GLM(np.asarray(y), np.asarray(X), sm.families.Poisson(), offset=offset)
    return model.fit(tol=1e-11, tol_criterion="params")


def nb2(mu, alpha):
    return stats.nbinom(1 / alpha, 1 / (1 + alpha * mu))


def nb2_maximum(y, X, Z=None, *, offset=0.0, dispersion_offset=0.0, start=None):
    """An interior maximum of the NB2 likelihood, by SciPy on the textbook score."""
    y, X = np.asarray(y, float), np.asarray(X, float)
    Z = np.ones((len(y), 1)) if Z is None else np.asarray(Z, float)
    offset, dispersion_offset, p = np.asarray(offset), np.asarray(dispersion_offset), X.shape[1]

    def moments(params):
        return np.exp(X @ params[:p] + offset), np.exp(Z @ params[p:] + dispersion_offset)

    def loss(params):
        return -nb2(*moments(params)).logpmf(y).sum()

    def gradient(params):
        mu, alpha = moments(params)
        by_mean = (y - mu) / (1 + alpha * mu)
        difference = (
            np.log1p(alpha * mu) - special.digamma(y + 1 / alpha) + special.digamma(1 / alpha)
        )
        return -np.r_[X.T @ by_mean, Z.T @ (difference / alpha + by_mean)]

    if start is None:
        start = np.r_[np.linalg.lstsq(X, np.log(y + 0.5) - offset)[0], np.zeros(Z.shape[1])]
    with np.errstate(all="ignore"):
        params = optimize.minimize(loss, start, jac=gradient).x
        params = optimize.root(gradient, params, tol=1e-13).x
    steps = 1e-5 * np.eye(len(params))
    hessian = np.array([gradient(params + h) - gradient(params - h) for h in steps]) / 2e-5
    assert np.abs(gradient(params)).max() < 1e-5, "the reference did not converge"
    mu, alpha = moments(params)
    se = np.sqrt(np.diag(np.linalg.inv(hessian)))
    return SimpleNamespace(params=params, se=se, loglik=-loss(params), mu=mu, alpha=alpha)


def assert_at_maximum(fit, expected):
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-6)
    np.testing.assert_allclose(fit.params, expected.params, atol=1e-5)
    np.testing.assert_allclose(fit._results.estimates.se, expected.se, rtol=1e-4)
