"""Simulated tests for many responses as one flat batch, and stopping them early."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxcount as jc
from benchmarks._paths import use_path
from jaxcount.fitting import fit_dataset
from jaxcount.numerics import compute_saddlepoint_cdf
from jaxcount.resampling import _frequencies, _simulated, _simulation
from jaxcount.solver import Resident

X = np.column_stack([np.ones(10), np.arange(10) % 2])
# Some are drawn from tables and some directly, and the last is separated.
MEANS = np.array([0.3, 2, 8, 30, 150, 900, 15000, 5])[:, None] * np.ones(10)
Y = np.random.default_rng(5).negative_binomial(3, 3 / (3 + MEANS))
Y[-1, ::2] = 0


@pytest.fixture(scope="module")
def models():
    return jc.fit_many(Y, X[:, :1]), jc.fit_many(Y, X)


@pytest.mark.parametrize("path", ["small batch", "large batch"])
def test_a_seed_gives_the_p_values_of_version_0_1(models, path):
    with use_path(path):
        test = jc.lrtest(*models, draws=199, seed=4)
    assert_allclose(200 * test.p_value, [21, 12, 56, 73, 145, 42, 181, 1])


@pytest.mark.parametrize(
    "options", [{}, {"by": np.arange(10) < 4}, {"refit": False}, {"statistic": "maximum"}]
)
@pytest.mark.parametrize("own_weights", [False, True])
def test_a_response_has_the_p_value_that_it_would_have_alone(options, own_weights):
    rng = np.random.default_rng(1)
    designs = X + [0, 1] * rng.normal(size=(8, 10, 1))
    weights = 1.0 * np.array([np.roll(np.arange(10) % 3, i % 3) for i in range(8)])

    def p_values(subset):
        fits = jc.fit_many(pd.DataFrame(Y)[subset], designs[subset])
        if own_weights:  # as a study's replicates can have
            fits = fit_dataset(
                fits._results.spec, replace(fits._results.data, weights=weights[subset])
            )
        return jc.gof(fits, 49, seed=2, **options).p_value

    full_result = p_values(slice(8))
    assert all(p_values(slice(i, i + 1))[i] == full_result[i] for i in (1, 3, 6))


def test_on_an_accelerator_responses_stay_there(monkeypatch):
    fits = jc.fit_many(Y[2:5], X, family="poisson")
    expected = jc.gof(fits, 99, top=4, seed=1)
    monkeypatch.setattr(Resident, "__array__", lambda *_: pytest.fail("The responses came back."))
    with use_path("accelerator"):
        assert_array_equal(jc.gof(fits, 99, top=4, seed=1).p_value, expected.p_value)


@pytest.mark.parametrize("enough", [1, 10, 150, 600])
def test_stopping_is_besag_and_cliffords_rule(enough):
    small, large = jc.fit_arrays(Y[2], X[:, :1]), jc.fit_arrays(Y[2], X)
    full = jc.lrtest(small, large, draws=999, seed=1)
    test = jc.lrtest(small, large, draws=999, stop_after=enough, seed=1)
    extreme = np.flatnonzero(full.replicates >= full.statistic - 1e-7)
    used = extreme[enough - 1] + 1 if len(extreme) >= enough else 999
    assert test.draws == used
    assert test.p_value == (enough / used if len(extreme) >= enough else full.p_value)
    assert_allclose(test.replicates, full.replicates[:used], atol=1e-7)


def test_stopping_depends_on_no_chunk_round_or_worker(models, monkeypatch):
    expected = jc.gof(models[1], 300, stop_after=7, seed=3).table()
    assert expected["draws"].nunique() > 3
    monkeypatch.setattr(_simulated, "_MIN_ROUND_SIZE", 1)
    monkeypatch.setattr(_simulation, "get_chunk_size", lambda length: 32)
    with ThreadPoolExecutor(2) as pool:
        actual = jc.gof(models[1], 300, stop_after=7, seed=3, executor=pool).table()
    pd.testing.assert_frame_equal(actual, expected)


def test_a_stopped_test_holds_its_level_in_a_study():
    scenario = jc.Scenario.from_function(
        lambda rng: {"t": np.arange(12) % 2, "y": rng.negative_binomial(4, 0.2, 12)}, truth={}
    )
    method = jc.Method("y ~ t", null=jc.Method("y ~ 1"), draws=999, stop_after=5)
    result = jc.study(scenario, methods={"stopped": method}, replicates=600, seed=1)
    p_values = result.estimates().query("term == 'lrtest'")["p_value"]
    assert len(p_values) == 600
    for level in (0.05, 0.25):
        assert stats.binomtest((p_values <= level).sum(), 600, level).pvalue > 0.01


def test_stop_after_is_checked(models):
    with pytest.raises(ValueError, match="stop_after"):
        jc.gof(models[1], 99, stop_after=0)
    with pytest.raises(ValueError, match="draws="):
        jc.Method("y ~ t", null=jc.Method("y ~ 1"), stop_after=10)


@pytest.mark.parametrize(("size", "error"), [(1, 0.01), (10, 2e-4), (1e4, 1e-6), (np.inf, 1e-6)])
@pytest.mark.parametrize("mean", [15_000, 1e9])
def test_the_saddlepoint_is_close_to_scipys_cdf(mean, size, error):
    expected = stats.poisson(mean) if size == np.inf else stats.nbinom(size, size / (size + mean))
    y = np.append(expected.ppf(np.linspace(0.001, 0.999, 99)), [mean - 2, mean - 1, mean])
    with jax.enable_x64():
        assert_allclose(
            jax.jit(compute_saddlepoint_cdf)(y, 1.0 * mean, 1 / size), expected.cdf(y), atol=error
        )


@pytest.mark.parametrize(("family", "size"), [("nb2", 2), ("nb2", 20), ("zi_nb2", 5)])
def test_approximate_frequencies_are_close_to_the_exact_ones(family, size, monkeypatch):
    rng = np.random.default_rng(3)
    x = rng.normal(size=160)
    y = rng.negative_binomial(size, size / (size + 15_000 * np.exp(0.3 * x)))
    fit = jc.fit(
        "y ~ x", {"x": x, "y": y * (rng.random(160) > 0.2 * (family != "nb2"))}, family=family
    )
    quick = jc.gof(fit, 30, seed=1)
    monkeypatch.setattr(_frequencies, "_MAX_APPROXIMATION_ERROR", 0)
    exact = jc.gof(fit, 30, seed=1)
    assert quick.statistic == pytest.approx(exact.statistic, rel=0.05)
    assert 1e-9 < np.abs(quick.replicates / exact.replicates - 1).max() < 0.05
