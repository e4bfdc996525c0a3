from itertools import product

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxcount.numerics import log, reciprocal
from jaxcount.runtime import compute_partials, run_compiled

KEYS = [key for order in range(5) for key in product(range(2), repeat=order)]
X, Y = np.array([0.3, 1.7]), np.array([2.0, 0.6])


def compute_with_rules(x, y):
    return log(1 + x * y) * jnp.exp(-x) + reciprocal(y) * x


def compute_with_loop(x, y):
    power = jax.lax.fori_loop(0, 3, lambda _, total: total * (x + y), jnp.ones_like(x))
    return jax.lax.cond((x > 0).all(), lambda: power * jnp.sin(y), lambda: x)


def compute_all_partials(x, y, kernel):
    return compute_partials(kernel, (x, y), KEYS)


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (compute_with_rules, lambda x, y: mpmath.log(1 + x * y) * mpmath.exp(-x) + x / y),
        (compute_with_loop, lambda x, y: (x + y) ** 3 * mpmath.sin(y)),
    ],
)
def test_partials_up_to_the_fourth_order_match_mpmath(function, reference):
    partials = run_compiled(compute_all_partials, X, Y, kernel=function)
    for key in KEYS:
        orders = key.count(0), key.count(1)
        expected = [float(mpmath.diff(reference, point, orders)) for point in zip(X, Y)]
        assert_allclose(partials[key], expected, rtol=1e-11, atol=1e-12)


def test_a_partial_that_vanishes_has_the_shape_of_the_result():
    def compute_product(x, y):
        return x * jax.lax.stop_gradient(y)

    partials = compute_partials(compute_product, (2.0, jnp.ones(3)), [(0,), (1,), (0, 0)])
    assert {key: values.tolist() for key, values in partials.items()} == {
        (0,): [1, 1, 1],
        (1,): [0, 0, 0],
        (0, 0): [0, 0, 0],
    }


def test_a_partial_keeps_the_rules_that_differentiate_it_further():
    def compute_slope(x):
        return compute_partials(lambda y: y * log(x * y), [3.0], [(0,)])[0,]

    assert jax.grad(compute_slope)(4.0) == pytest.approx(1 / 4)


def test_equal_functions_with_different_rules_stay_distinct():
    def build_identity(slope):
        identity = jax.custom_jvp(lambda x: x)
        identity.defjvps(lambda tangent, _, x: slope * tangent)
        return identity

    def compute_sum(x):
        return build_identity(2.0)(x) + build_identity(5.0)(x)

    assert compute_partials(compute_sum, [1.0], [(0,)])[0,] == 7
