"""`solve`, `sample` and `loglik` under the user's own transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from hard_cases import nb2_maximum
from scipy import stats

import jaxcount as jc

RNG = np.random.default_rng(5)
N = 120
X = np.column_stack([np.ones(N), RNG.normal(size=N)])
Y = RNG.negative_binomial(2, 2 / (2 + np.exp(X @ [1.0, 0.5]))).astype(float)


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def test_a_bootstrap_under_jit_and_vmap_gives_the_estimates_of_fit_many():
    def refit(key):
        y = jc.sample(key, jnp.array([1.0, 0.5, np.log(0.05)]), X)
        return y, jc.solve(y, X)

    responses, actual = jax.jit(jax.vmap(refit))(jax.random.split(jax.random.key(1), 300))
    fits = jc.fit_many(responses, X)
    assert set(fits.status) == {"converged", "boundary"}
    assert [jc.Status(code).name for code in actual.status.tolist()] == list(fits.status)
    np.testing.assert_allclose(actual.params, fits.params, atol=1e-5)
    np.testing.assert_allclose(actual.se, fits.se, rtol=1e-3)
    np.testing.assert_allclose(actual.loglik, fits.loglik, atol=1e-8)
    mu = np.exp(X @ [1.0, 0.5])
    exact = stats.nbinom(20, 20 / (20 + mu))
    uniform = exact.cdf(responses - 1) + RNG.random(responses.shape) * exact.pmf(responses)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-3


def test_derivatives_follow_the_maximum():
    def answers(offset, weights, X):
        actual = jc.solve(Y, X, offset=offset, weights=weights)
        return jnp.concatenate([actual.params, actual.se, actual.loglik[None]])

    def exact(offset, X):
        expected = nb2_maximum(Y, X, offset=offset)
        return np.r_[expected.params, expected.se, expected.loglik]

    offset, change, step = 0.1 * X[:, 1] ** 2, RNG.normal(size=(N, 3)), 1e-3
    by_offset, by_weights, by_design = jax.jit(jax.jacrev(answers, (0, 1, 2)))(
        offset, np.ones(N), X
    )
    above, below = (
        exact(offset + sign * step * change[:, 0], X + sign * step * change[:, 1:])
        for sign in (1, -1)
    )
    actual = by_offset @ change[:, 0] + np.einsum("kij,ij->k", by_design, change[:, 1:])
    np.testing.assert_allclose(actual, (above - below) / (2 * step), rtol=2e-3, atol=1e-5)
    # Scaling every weight leaves the estimates, and scales the likelihood and the information.
    at = exact(offset, X)
    np.testing.assert_allclose(
        by_weights.sum(axis=1), at * [0, 0, 0, -0.5, -0.5, -0.5, 1], atol=1e-5
    )


def test_designs_can_be_mapped_over_and_what_cannot_be_vouched_for_fails():
    x = np.arange(8.0) % 2
    designs = np.stack([np.c_[np.ones(8), x]] * 3 + [np.c_[np.ones(8), np.ones(8)]])
    y = np.array([[1, 2, 3, 4, 2, 6, 0, 3], [1, 0] * 4, [1.5, 2] * 4, [1, 3] * 4])
    actual = jax.vmap(lambda y, X: jc.solve(y, X, family="poisson"))(y, designs)
    expected = sm.GLM(y[0], designs[0], sm.families.Poisson()).fit()
    assert actual.status.tolist() == [0, jc.Status.failed, jc.Status.failed, 0]
    np.testing.assert_allclose(actual.params[0], expected.params, atol=1e-8)
    np.testing.assert_allclose(actual.cov[0], expected.cov_params(), rtol=1e-4)
    assert np.isnan(actual.params[1:3]).all()
    np.testing.assert_allclose(actual.params[3], [np.log(2), np.nan])


@pytest.mark.parametrize(
    ("options", "params"),
    [
        ({"family": "zi_poisson", "zero": X}, [1.5, 0.5, -1, 0.5]),
        ({"family": "binomial", "link": "probit", "trials": 9}, [0.2, 0.5]),
    ],
    ids=lambda parameter: parameter["family"] if isinstance(parameter, dict) else "",
)
def test_other_families(options, params):
    y = jc.sample(jax.random.key(2), jnp.array(params, float), X, **options)
    actual = jax.jit(lambda y: jc.solve(y, X, start=params, **options))(y)
    fit = jc.fit_arrays(y, X, **options)
    np.testing.assert_allclose(actual.params, fit.params, atol=1e-6)
    assert np.abs((actual.params - np.array(params)) / actual.se).max() < 4


def test_a_traced_column_of_ones_reaches_alpha_zero():
    actual = jax.jit(jc.solve)(np.array([3.0, 4, 5] * 4), np.ones((12, 1)), np.ones((12, 1)))
    assert actual.status == jc.Status.boundary
    np.testing.assert_allclose(actual.params, [np.log(4), -np.inf])
    np.testing.assert_allclose(actual.se, [48**-0.5, np.nan], rtol=1e-4)


def test_only_a_continuous_response_has_a_derivative():
    params = np.array([1.0, 0.5, -1.0])
    with pytest.raises(TypeError, match="whole numbers"):
        jax.grad(jc.loglik, 1)(params, Y, X)
    slope = jax.jit(jax.grad(lambda y: jc.loglik(params, y, X, family="gamma")))(Y + 1)
    np.testing.assert_allclose(slope, (np.e - 1) / (Y + 1) - np.e / np.exp(X @ params[:2]))


def test_float32_is_refused_by_name():
    with jax.enable_x64(False), pytest.raises(ValueError, match="enable_x64"):
        jc.solve(Y, X)
