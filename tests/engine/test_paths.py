"""A result depends on the data and the model, and not on the path that its batch takes."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hard_cases import draw_nb2, every_path, nb2, nb2_maximum
from scipy import optimize, stats

import jaxcount as jc
from benchmarks._paths import PATHS, use_path
from benchmarks.reliability import FAULTS, survey


def assert_same(first, second):
    assert list(first.status) == list(second.status)
    np.testing.assert_allclose(first.loglik, second.loglik, atol=1e-7)
    np.testing.assert_allclose(first.params["mean"], second.params["mean"], atol=1e-5)
    np.testing.assert_allclose(first.se["mean"], second.se["mean"], rtol=1e-4)


@pytest.mark.parametrize("path", PATHS)
def test_a_row_of_great_leverage_gets_the_highest_peak(path):
    rng = np.random.default_rng(0)
    x = np.r_[3.6, rng.normal(size=60)[1:]]
    Y = rng.negative_binomial(300, 300 / (300 + np.exp(4 + 1.7 * x)), (3000, 60))
    X = np.column_stack([np.ones(60), x])
    with use_path(path):
        fits = jc.fit_many(Y, X)
    # Where alpha is held the likelihood is concave, so these maxima need no search.
    fixed = [jc.fit_many(Y, X, alpha=alpha).loglik for alpha in (0, 3e-4, 1e-3, 2e-3, 4e-3)]
    assert (fits.loglik > np.max(fixed, axis=0) - 1e-6).all()
    for i in (606, 930, 1092):  # each has a lower peak at alpha = 0
        expected = nb2_maximum(Y[i], X, start=[4, 1.7, np.log(2e-3)])
        assert fits.loglik[i] == pytest.approx(expected.loglik, abs=1e-6)


@every_path
def test_refits_with_spikes_are_the_fits_of_their_responses(path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + 0.3 * x))) * (rng.random(400) > 0.05)
    options = {"family": "zi_nb2", "zero": "~ x"}
    fit = jc.fit("y ~ x", {"y": y, "x": x}, **options)
    with use_path(path):
        refits = jc.bootstrap(fit, 60, seed=1)
    assert_same(refits, jc.fit_many(fit.simulate(60, seed=1), "~ x", data={"x": x}, **options))
    assert refits[7].loglik == refits.loglik[7]


@every_path
def test_a_skewed_covariate_does_not_strand_a_truncated_fit(path):
    rng = np.random.default_rng(30)
    x = np.exp(2 * rng.normal(size=150))
    y = 1 + rng.poisson(np.exp(-0.5 * np.minimum(x, 4)))

    def loss(params):
        mu, alpha = np.exp(np.maximum(params[0] + params[1] * x, -30)), np.exp(params[2])
        base = stats.nbinom(mu / alpha, 1 / (1 + alpha))
        return -(base.logpmf(y) - np.log(-np.expm1(base.logpmf(0)))).sum()

    with use_path(path):
        fits = jc.fit_many([y], "~ x", data={"x": x}, family="truncated_nb1")
    expected = optimize.minimize(loss, [0.4, -0.6, -1.2], method="Nelder-Mead")
    assert fits.loglik[0] == pytest.approx(-expected.fun, abs=1e-4)


@pytest.mark.parametrize("path", PATHS)
def test_a_two_arm_trial_has_its_closed_form_as_a_frequency_table(path):
    arm = np.arange(600) % 2
    y = draw_nb2(np.random.default_rng(2), 1.0 + arm, 0.4)
    fit = jc.fit("y ~ arm", {"y": y, "arm": arm})
    Y = fit.simulate(40, seed=1)
    with use_path(path), ThreadPoolExecutor(1) as executor:
        refits = jc.bootstrap(fit, 40, seed=1, executor=executor)
    means = np.column_stack([Y[:, arm == level].mean(axis=1) for level in (0, 1)])
    np.testing.assert_allclose(np.exp(refits.params["mean"].cumsum(axis=1)), means, rtol=1e-7)
    alpha = np.exp(refits.params["dispersion"].to_numpy())
    loglik = [nb2(means[:, arm], alpha * k).logpmf(Y).sum(axis=1) for k in (1, 0.999, 1.001)]
    np.testing.assert_allclose(refits.loglik, loglik[0], atol=1e-7)
    assert (np.argmax(loglik, axis=0) == 0).all()


def test_an_accelerator_measures_the_same_replicates():
    fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
    with use_path("accelerator"):
        there = jc.gof(fit, 300, by="field", seed=1).replicates
    np.testing.assert_allclose(there, jc.gof(fit, 300, by="field", seed=1).replicates, rtol=1e-6)


@pytest.mark.parametrize("family", ["poisson", "nb2", "zi_poisson", "gamma"])
def test_random_problems_are_fitted_without_fault(family):
    tallies = survey(family, 600, size=50, rows=(8, 200)).tallies.values()
    # A continuous likelihood can be unbounded, and a fit then has to fail.
    faults = FAULTS if family == "gamma" else ("failed", *FAULTS)
    assert not any(histogram[fault] for histogram in tallies for fault in faults)
