"""What every family promises, a user's own included."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from conftest import IS_FULL
from numpy.testing import assert_allclose
from scipy import integrate, stats

import jaxcount as jc
from benchmarks._model import FAMILIES as MODELLED_FAMILIES
from benchmarks._model import usual_model


class Geometric(jc.families.CountFamily):
    """A family that has only a log-probability."""

    parts = ("mean",)

    def log_prob(self, y, row):
        return y * row.log_mu - (y + 1) * jnp.log1p(row.mu)


# Each is slow to compile, and its wrapper and its base are both among the others.
SLOW_FAMILIES = ("zi_nb1", "hurdle_nb1", "hurdle_nb2", "truncated_nb1", "truncated_nb2")
FAMILIES = {name: name for name in MODELLED_FAMILIES}
FAMILIES["own"] = Geometric()
N = 256


def pytest_generate_tests(metafunc):
    takes_all = IS_FULL or metafunc.function is test_loglik_is_that_of_an_independent_formula
    names = [name for name in FAMILIES if takes_all or name not in SLOW_FAMILIES]
    metafunc.parametrize("name", names, scope="module")


@cache
def problem(name):
    """An independently drawn sample, the true model, and the options that fit it."""
    model = usual_model("nb2" if name == "own" else name, N, 2, mean=4.0)
    if name == "own":
        model.params[-1] = 0
    options = model.arguments() | {"family": FAMILIES[name]}
    return model.draw(np.random.default_rng(1)), model, options


@cache
def fitted(name):
    y, _, options = problem(name)
    return jc.fit_arrays(y, small_sample=False, **options)


def three_rows(name):
    options = problem(name)[2]
    trials = {"trials": options["trials"][:3]} if "trials" in options else {}
    return fitted(name).distribution(options["X"][:3], **trials)


def test_loglik_is_that_of_an_independent_formula(name):
    (y, model, _), fit = problem(name), fitted(name)
    params = np.append(fit.params, 0.0) if name == "own" else fit.params.to_numpy()
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(model.loglik(y, params), abs=1e-8)


def test_probabilities_cdf_and_moments_agree(name):
    rows = three_rows(name)
    if fitted(name).family.discrete:
        y = np.arange(-1.0, 300)[:, None]

        def running_total(terms):
            return np.cumsum(terms, axis=0)
    else:
        y = np.linspace(-10, 12, 20_001) if name == "gaussian" else np.geomspace(1e-8, 2e3, 20_001)
        y = y[:, None]

        def running_total(terms):
            return integrate.cumulative_simpson(terms, x=y[:, 0], axis=0, initial=0)

    pmf = rows.pmf(y)
    assert_allclose(running_total(pmf)[-1], 1, atol=1e-9)
    assert_allclose(rows.cdf(y[::7]), running_total(pmf)[::7], atol=1e-9)
    assert_allclose(rows.sf(y[::7]), 1 - running_total(pmf)[::7], atol=1e-9)
    assert_allclose(rows.mean(), running_total(y * pmf)[-1], rtol=1e-8)
    assert_allclose(rows.var(), running_total((y - rows.mean()) ** 2 * pmf)[-1], rtol=1e-8)
    q = np.array([[1e-6], [0.3], [0.9], [1 - 1e-6]])
    assert (rows.cdf(rows.ppf(q)) >= q * (1 - 1e-9)).all()
    assert (rows.cdf(rows.ppf(q) - 1e-6) < q).all()


@pytest.mark.parametrize("shape", [(N,), (100, N)], ids=["by table", "directly"])
def test_draws_follow_the_cdf(name, shape):
    fit = fitted(name)
    predictors = [np.broadcast_to(item, shape) for item in fit._results.fitted.predictors()]
    sampler = jc.engine.Sampler.build(
        fit._results.spec.model, predictors, fit._results.regression.trials
    )
    Y = sampler.draw(1, range(100))
    upper = fit.distribution().cdf(Y)
    lower = fit.distribution().cdf(Y - 1) if fit.family.discrete else upper
    uniform = lower + np.random.default_rng(1).random(Y.shape) * (upper - lower)
    assert stats.kstest(uniform.ravel(), "uniform").pvalue > 1e-3


def test_autodiff_agrees_with_finite_differences(name):
    (y, _, options), fit = problem(name), fitted(name)
    params, steps = fit.params.to_numpy(), 1e-3 * np.eye(len(fit.params))
    with jax.enable_x64():
        f = jax.jit(lambda p: jc.loglik(p, y, **options))
        slope = [f(params + h) - f(params - h) for h in steps]
        curvature = [
            [
                f(params + h + g) - f(params + h - g) - f(params - h + g) + f(params - h - g)
                for g in steps
            ]
            for h in steps
        ]
    assert_allclose(np.array(slope) / 2e-3, 0, atol=1e-3)
    assert_allclose(np.linalg.inv(fit.cov), -np.array(curvature) / 4e-6, rtol=1e-4, atol=1e-3)


def test_a_constant_offset_moves_only_the_intercept(name):
    y, _, options = problem(name)
    moved = jc.fit_arrays(y, offset=0.7, **options)
    assert_allclose(
        moved.params + 0.7 * np.eye(len(moved.params))[0], fitted(name).params, atol=1e-6
    )


def test_weights_equal_repeated_rows(name):
    y, _, options = problem(name)
    weights = np.resize([0, 1, 3], N)
    rows = np.repeat(np.arange(N), weights)
    repeated = {
        key: value[rows] if key in ("X", "trials") else value for key, value in options.items()
    }
    pd.testing.assert_frame_equal(
        jc.fit_arrays(y, weights=weights, weight_kind="frequency", **options).table(),
        jc.fit_arrays(y[rows], **repeated).table(),
        rtol=1e-4,
    )


@cache
def refits(name):
    return jc.bootstrap(fitted(name), 1000, seed=1)


def test_a_batch_equals_a_loop(name):
    batch, options = refits(name), problem(name)[2]
    Y = fitted(name).simulate(1000, seed=1)
    for i in (0, 500, 999):
        single = jc.fit_arrays(Y[i], small_sample=False, **options)
        assert batch.loglik[i] == pytest.approx(single.loglik, abs=1e-7)
        assert_allclose(batch.params.loc[i], single.params, atol=1e-5)
        assert_allclose(batch.se.loc[i], single.se, rtol=1e-4)


def test_known_parameters_are_recovered_with_nominal_coverage(name):
    truth, table = fitted(name).params, refits(name).table()
    assert not (table["status"] == "failed").any()
    for label, value in truth.items():
        custom = table.xs(label, level=("part", "term"))
        assert 0.92 < ((custom["lower"] < value) & (value < custom["upper"])).mean() < 0.98
        assert abs(custom["estimate"].median() - value) < 0.25 * custom["se"].median()


def test_the_rest_of_the_analysis_runs_on_it(name):
    (y, _, options), fit = problem(name), fitted(name)
    X = options["X"]
    for end in fit.confint(method="profile").iloc[1]:
        fixed = jc.fit_arrays(y, offset=end * X[:, 1], **options | {"X": X[:, :1]})
        assert 2 * (fit.loglik - fixed.loglik) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=1e-5)
    flat = jc.fit_arrays(y, **options | {"X": X[:, :1]})
    wald = (fit.params / fit.se).iloc[1] ** 2
    assert jc.lrtest(flat, fit).statistic == pytest.approx(wald, rel=0.5)
    p_values = jc.gof(jc.fit_many(fit.simulate(12, seed=1), **options), 49, seed=1).p_value
    assert 0.25 < p_values.mean() < 0.8
    assert stats.kstest(fit.residuals(seed=1), "norm").pvalue > 0.01
    expected = jc.fit_arrays(y, cov="expected", **options)
    assert_allclose(expected.se, fit.se, rtol=0.15)
