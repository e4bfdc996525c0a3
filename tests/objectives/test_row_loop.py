"""The traced row loop equals the host's likelihood, which is checked against SciPy elsewhere."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from jaxcount.families import FAMILIES, LINKS
from jaxcount.model import Constant, Dense, Model, ModelData
from jaxcount.objectives import build_row_loops
from jaxcount.runtime import call_with_shared_subexpressions, run_compiled
from jaxcount.solver import add_survival_counts, build_problem, compute_start_values

BATCH_SIZE, ROW_COUNT = 5, 24


def evaluate_row_loop(problem, params):
    return build_row_loops(problem.objective).evaluate(params)


@pytest.mark.parametrize(
    ("family_name", "link", "is_shared", "is_second_part_constant"),
    [
        ("nb2", "log", True, True),
        ("nb1", "log", False, False),
        ("zi_poisson", "log", False, True),
        ("poisson", "identity", True, True),
        ("binomial", "probit", False, True),
        ("gamma", "log", True, False),
    ],
)
@settings(max_examples=15, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32), log_mean=st.floats(-1, 14), row_count=st.integers(6, ROW_COUNT))
def test_row_loop_equals_the_likelihood(
    family_name, link, is_shared, is_second_part_constant, seed, log_mean, row_count
):
    rng, family = np.random.default_rng(seed), FAMILIES[family_name]
    shape = (ROW_COUNT,) if is_shared else (BATCH_SIZE, ROW_COUNT)
    design = Dense(np.stack([np.ones(shape), rng.normal(size=shape)], axis=-2))
    y = 1.0 + rng.negative_binomial(3, 3 / (3 + np.exp(log_mean)), (BATCH_SIZE, ROW_COUNT))
    weights = rng.integers(1, 4, shape) * (np.arange(ROW_COUNT) < row_count) * 1.0
    others = [Constant() if is_second_part_constant else design for _ in family.parts[1:]]
    offsets = (0.1 * rng.normal(size=shape), *[np.zeros(1)] * len(others))
    trials = y + rng.integers(1, 9, y.shape) if family.has_trials else np.ones(1)
    links = [link, *({"zero": "logit"}.get(part, "log") for part in family.parts[1:])]
    model = Model(family, tuple(LINKS[name] for name in links))
    problem = build_problem(model, ModelData(y, (design, *others), offsets, weights, trials))
    # Each width of a histogram would be another executable.
    problem = add_survival_counts(problem) if 4 < y.max() < 16 else problem
    params = compute_start_values(problem.likelihood)
    params[0] *= -1  # outside the domain of the identity link
    params[:, problem.bounded] = np.abs(params[:, problem.bounded])
    expected = problem.objective.evaluate(params)
    value, score, information = map(np.asarray, run_compiled(evaluate_row_loop, problem, params))
    assert_allclose(value, expected.value, rtol=1e-10)
    for actual, reference in [(score, expected.score), (information, expected.information)]:
        assert_allclose(actual[1:], reference[1:], atol=1e-9 * (1 + np.abs(reference[1:]).max()))


def test_shared_subexpressions_keep_the_results_of_control_flow_and_constants():
    table = np.array([2.0, 3.0, 5.0])

    def compute_outputs(x, y):
        shared = jnp.sin(x) * jnp.asarray(table)[y]
        low, high = jax.lax.cond(x > 0, lambda: (shared, -shared), lambda: (-shared, shared))
        total = jax.lax.fori_loop(0, y, lambda _, total: total + jnp.sin(x), 0.0)
        return {"low": low + total, "high": jax.nn.relu(high), "constant": 1.5, "input": x}

    for x, y in [(0.5, 2), (-0.5, 1)]:
        actual = jax.jit(lambda *a: call_with_shared_subexpressions(compute_outputs, *a))(x, y)
        shared = abs(np.sin(x)) * table[y]
        expected = {"low": shared + y * np.sin(x), "high": 0, "constant": 1.5, "input": x}
        assert actual == pytest.approx(expected, rel=1e-6)
