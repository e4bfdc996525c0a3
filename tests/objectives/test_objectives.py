"""Designs, objectives and the shapes that the core's annotations promise."""

import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats

import jaxcount as jc
from jaxcount.families import LINKS, NB2, CountFamily, Part, log_factorial
from jaxcount.model import Constant, Dense, Model, ModelData, compute_orthonormal_basis
from jaxcount.solver import add_survival_counts, build_problem

SEEDS = st.integers(0, 2**32)
QUICK = settings(max_examples=40, derandomize=True, deadline=None)


@QUICK
@given(SEEDS, st.integers(1, 20), st.tuples(st.booleans(), st.booleans()))
def test_designs_multiply_as_their_matrices_do(seed, batch, is_shared):
    rng = np.random.default_rng(seed)
    X, Z = (rng.normal(size=(*[batch] * (not s), rng.integers(1, 5), 7)) for s in is_shared)
    weights, left = rng.normal(size=(batch, 7)), Dense(X).prepare_batch(batch)
    for other, matrix in ((left, X), (Dense(Z), Z), (Constant(), np.ones((1, 7)))):
        np.testing.assert_allclose(left.gram(weights, other), X * weights[:, None] @ matrix.mT)
    coefficients = rng.normal(size=(batch, left.column_count))
    np.testing.assert_allclose(
        np.vecdot(left.apply(coefficients), weights),
        np.vecdot(coefficients, left.transpose(weights)),
    )


@QUICK
@given(SEEDS, st.floats(0, 6))
def test_a_basis_is_orthonormal_and_passes_over_an_aliased_column(seed, digits):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(30, 4)) + 10**digits, rng.integers(1, 4, 30).astype(float)
    X[:, 2] = X[:, 0] if seed % 2 else X[:, 2]
    design = X @ compute_orthonormal_basis(X, weights)
    gram = design.T * weights @ design / weights.sum()
    np.testing.assert_allclose(gram, np.diag([1, 1, 1 - seed % 2, 1]), atol=1e-8)


@QUICK
@given(SEEDS, st.floats(-2, 3), st.floats(0.01, 6))
def test_a_tallied_likelihood_has_scipys_value_and_its_derivatives(seed, log_mean, level):
    rng = np.random.default_rng(seed)
    y, X = (
        rng.poisson(np.exp(log_mean), (1, 30)) * 1.0,
        np.array([np.ones(30), rng.normal(size=30)]),
    )
    data = ModelData(y, (Dense(X), Constant()), (np.zeros(1),) * 2, np.ones(30), np.ones(1))
    problem = add_survival_counts(build_problem(Model(NB2(), (LINKS["log"],) * 2), data))
    params = np.array([[log_mean, 0.3, level]])
    mu, alpha = (
        np.exp(problem.data.predictors(params)[0]),
        problem.model.links[1].parameter(level + np.zeros(1)),
    )
    actual = problem.objective.evaluate(params)
    assert problem.survival_counts is not None
    assert actual.value == pytest.approx(
        stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mu)).sum()
    )
    for j, step in enumerate(1e-5 * np.eye(3)):
        above, below = (problem.likelihood.evaluate(params + s * step) for s in (1, -1))
        slopes = [(a - b) / 2e-5 for a, b in zip(above, below)]
        np.testing.assert_allclose(actual.score[:, j], slopes[0], rtol=1e-6, atol=1e-6)
        np.testing.assert_allclose(actual.information[:, j], -slopes[1], rtol=1e-6, atol=1e-6)


class OneInflated(CountFamily):
    parts = ("mean", "ones")
    other_parts = {"ones": Part("logit", start=0.2)}  # noqa: RUF012

    def log_prob(self, y, row):
        ones = row.part("ones")
        poisson = y * row.log_mu - row.mu - log_factorial(y) + ones.log_complement
        return jnp.where(y == 1, jnp.logaddexp(poisson, ones.log), poisson)


def test_a_family_names_its_own_parts():
    rng = np.random.default_rng(3)
    x = rng.normal(size=400)
    y = np.where(rng.random(400) < 1 / (1 + np.exp(1 - x)), 1, rng.poisson(5, 400))

    def loss(params):
        chance = 1 / (1 + np.exp(-params[1] - params[2] * x))
        return -np.log(
            chance * (y == 1) + (1 - chance) * stats.poisson.pmf(y, np.exp(params[0]))
        ).sum()

    fit = jc.fit("y ~ 1", {"y": y, "x": x}, family=OneInflated(), parts={"ones": "~ x"})
    assert list(fit.params.index) == [("mean", "Intercept"), ("ones", "Intercept"), ("ones", "x")]
    np.testing.assert_allclose(fit.params, optimize.minimize(loss, [1.6, -1, 1]).x, atol=1e-4)
    assert "logit(ones)" in str(fit.summary())
    assert jc.bootstrap(fit, 20, seed=1).status.eq("converged").all()


def test_every_shape_in_the_core_is_as_annotated():
    script = """
import inspect, sys, warnings
import beartype, jaxtyping, numpy as np
import jaxcount as jc
from benchmarks._paths import use_path

# jaxtyping's import hook does not work on Python 3.15, so each function is wrapped after import.
check = jaxtyping.jaxtyped(typechecker=beartype.beartype)
layers = "jaxcount.model", "jaxcount.objectives", "jaxcount.solver"
is_checked = lambda value: value.__module__.startswith(layers)
modules = [module for name, module in sys.modules.items() if name.startswith("jaxcount.")]
classes = {c for m in modules for c in vars(m).values() if inspect.isclass(c) and is_checked(c)}
for owner in [*modules, *classes]:
    for name, value in list(vars(owner).items()):
        function = getattr(value, "__func__", value)
        if inspect.isfunction(function) and is_checked(function) and not name.startswith("__"):
            checked = check(function)
            setattr(owner, name, checked if value is function else type(value)(checked))
warnings.simplefilter("ignore")
slugs = jc.datasets.slugs()
for options in [{}, {"dispersion": "~ field"}, {"family": "poisson", "link": "identity"}]:
    fit = jc.fit("slugs ~ field", slugs[::7], **options)
    fit.confint(method="profile")
    with use_path("large batch"):
        jc.bootstrap(fit, 30, seed=1)
try:
    jc.model.Dense(np.ones((2, 5))).apply(np.ones(2))
except jaxtyping.TypeCheckError:
    print("caught")
"""
    done = subprocess.run([sys.executable, "-B", "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["caught"], done.stderr
