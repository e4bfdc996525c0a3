"""Special functions against mpmath."""

import itertools

import jax
import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcount import numerics


@pytest.fixture(autouse=True)
def precise():
    with jax.enable_x64(), mp.workdps(80):
        yield


def exact_nb(y, log_mu, log_alpha):
    mu, theta = mp.exp(log_mu), mp.exp(-log_alpha)
    ways = mp.loggamma(y + theta) - mp.loggamma(theta) - mp.loggamma(y + 1)
    return ways + y * mp.log(mu / (mu + theta)) + theta * mp.log(theta / (mu + theta))


def our_nb(y, logs):
    return numerics.negative_binomial_log_pmf(y, logs[0], jnp.exp(logs[1]))


COUNTS_AND_MEANS = [(30, 50), (0, 1e-8), (0, 40), (1, 1e-8), (2, 2.5), (1e6, 1), (1, 1e6)]
COUNTS_AND_MEANS += [(1e9, 1e9 + 3e4), (1e9, 2e9)]
THETAS = [1e-8, 1e-3, 0.4, 1, 7, 100, 1e5, 1e8, 1e12, 1e17]


def test_negative_binomial_and_two_derivatives():
    cases = list(itertools.product(COUNTS_AND_MEANS, THETAS))
    y = np.array([float(y) for (y, _), _ in cases])
    logs = np.log([(mu, 1 / theta) for (_, mu), theta in cases])
    value, gradient, hessian = (
        np.asarray(jax.jit(jax.vmap(f))(y, logs))
        for f in (our_nb, jax.grad(our_nb, 1), jax.hessian(our_nb, 1))
    )
    ours = {(0, 0): value, (1, 0): gradient[:, 0], (0, 1): gradient[:, 1]}
    ours |= {(2, 0): hessian[:, 0, 0], (1, 1): hessian[:, 0, 1], (0, 2): hessian[:, 1, 1]}
    assert (value < 0).all()
    for order, actual in ours.items():
        exact = [
            float(mp.diff(lambda a, b, y=count: exact_nb(mp.mpf(y), a, b), tuple(at), order))
            for count, at in zip(y, logs)
        ]
        rtol = 1e-10 if order == (0, 0) else 2e-7
        np.testing.assert_allclose(actual, exact, rtol=rtol, atol=1e-13, err_msg=str(order))


def test_alpha_zero_is_the_poisson_with_the_classical_score():
    y, mu = np.array([0.0, 1, 7, 30, 1e9]), np.array([2.0, 1e-3, 7.5, 50, 1e9 + 1e4])
    exact = [float(k * mp.log(m) - m - mp.loggamma(k + 1)) for k, m in zip(map(mp.mpf, y), mu)]
    value, score = jax.jvp(
        lambda alpha: numerics.negative_binomial_log_pmf(y, np.log(mu), alpha), (0.0,), (1.0,)
    )
    np.testing.assert_allclose(value, exact, rtol=1e-11)
    np.testing.assert_allclose(numerics.poisson_log_pmf(y, np.log(mu)), exact, rtol=1e-11)
    np.testing.assert_allclose(score, ((y - mu) ** 2 - y) / 2, rtol=1e-9)


def test_log_factorial():
    y = np.array([0, 0.5, 1, 2, 5, 17.25, 1e4, 1e12])
    exact = [float(mp.loggamma(mp.mpf(k) + 1)) for k in y]
    np.testing.assert_allclose(numerics.log_factorial(y), exact, rtol=1e-13, atol=2e-13)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.floats(1e-300, 1e300), st.floats(-0.999, 700).filter(lambda x: abs(x) > 1e-150))
def test_elementary_functions(positive, x):
    with jax.enable_x64():
        actual = jax.jit(_elementary)(positive, x)
    exact = mp.log(positive), mp.log1p(x), mp.expm1(x), mp.log1p(x) / x
    np.testing.assert_allclose(actual, [float(value) for value in exact], rtol=3e-15)


def _elementary(positive, x):
    return (
        numerics.log(positive),
        numerics.log1p(x),
        numerics.expm1(x),
        numerics.log1p_over(x, 1 + x),
    )
