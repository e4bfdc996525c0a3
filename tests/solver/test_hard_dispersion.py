"""Samples whose best alpha is zero, for all rows or for some, or only seems to be."""

import numpy as np
import pandas as pd
import pytest
from hard_cases import (
    N,
    assert_at_maximum,
    design,
    every_entry,
    fit_through,
    nb2,
    nb2_maximum,
    poisson_glm,
    sample,
)
from numpy.testing import assert_allclose
from scipy import stats

import jaxcount as jc

DATA = sample()
X = design("x", DATA)
STEADY = pd.DataFrame({"y": [3, 4, 5] * 10})
IS_STEADY = (DATA["g"] == "b").to_numpy()
ONE_STEADY_GROUP = DATA.assign(y=np.where(IS_STEADY, np.resize([3, 4, 5], N), DATA["y"]))
TWO_PEAKS = [
    {
        "x": [-0.6, 0.6, -1.9, 0.5, 1.4, -0.2, -0.6, 2.7, 0.0, 1.4],
        "y": [2, 0, 1, 0, 19, 6, 0, 94, 1, 12],
    },
    {
        "x": [-1.0, 0.5, -1.2, -2.2, -0.2, 0.1, -1.4, 2.1, -0.4, 1.0],
        "y": [3, 1, 1, 0, 0, 0, 0, 45, 1, 14],
    },
]


def overdispersion_score(y, mu):
    """Twice the slope of the NB2 log-likelihood in alpha at zero."""
    return np.sum(np.asarray((y - mu) ** 2 - y), axis=-1)


def assert_is_poisson(fit, y, X):
    expected = poisson_glm(y, X)
    assert fit.status == "boundary"
    assert fit.alpha == 0
    assert fit.params["dispersion"].item() == -np.inf
    assert np.isnan(fit.se["dispersion"].item())
    assert fit.loglik == pytest.approx(expected.llf, abs=1e-7)
    assert_allclose(fit.params["mean"], expected.params, atol=1e-6)
    assert_allclose(fit.se["mean"], expected.bse, rtol=1e-5)


@every_entry
def test_underdispersed_counts_get_the_poisson_fit(entry):
    fit = fit_through(entry, "1", STEADY)
    assert_is_poisson(fit, STEADY["y"], np.ones((30, 1)))
    assert fit.theta == np.inf
    assert_allclose(fit.predict(what="variance"), 4, rtol=1e-6)
    assert_allclose(fit.distribution().pmf(2), stats.poisson.pmf(2, 4), rtol=1e-6)


def test_about_half_of_poisson_samples_end_on_the_boundary():
    Y = np.random.default_rng(1).poisson(np.exp(1 + 0.3 * DATA["x"]), (100, N))
    fits = jc.fit_many(Y, X)
    peers = [poisson_glm(y, X) for y in Y]
    falls = overdispersion_score(Y, np.array([peer.mu for peer in peers])) < 0
    assert 40 < falls.sum() < 75
    assert list(fits.status) == list(np.where(falls, "boundary", "converged"))
    assert (fits.loglik > np.array([peer.llf for peer in peers]) - 1e-7).all()
    for i in np.flatnonzero(falls)[:5]:
        assert_is_poisson(fits[int(i)], Y[i], X)


def test_boundary_replicates_stay_in_the_bootstrap():
    fit = jc.fit("y ~ 1", STEADY)
    Y, refits = fit.simulate(1000, seed=1), jc.bootstrap(fit, 1000, seed=1)
    assert refits.status.isin(["boundary", "converged"]).all()
    assert_allclose(refits.params["mean"]["Intercept"], np.log(Y.mean(axis=1)), atol=1e-6)

    score = overdispersion_score(Y, Y.mean(axis=1, keepdims=True))
    clear = np.abs(score) > 1e-6
    assert list((refits.status == "boundary")[clear]) == list(score[clear] < 0)

    intervals = refits.confint(method="percentile")
    assert_allclose(intervals.iloc[0], np.log(np.quantile(Y.mean(axis=1), [0.025, 0.975])), 0, 0.02)
    lower, upper = intervals.loc[("dispersion", "Intercept")]
    assert lower == -np.inf
    assert np.isfinite(upper)


@every_entry
@pytest.mark.parametrize("steady_is_reference", [False, True])
def test_one_underdispersed_group(entry, steady_is_reference):
    data = ONE_STEADY_GROUP.assign(g=np.where(steady_is_reference == IS_STEADY, "a", "b"))
    steady, patchy = data["y"][IS_STEADY], data["y"][~IS_STEADY]
    expected = nb2_maximum(patchy, np.ones((len(patchy), 1)))
    fit = fit_through(entry, "g", data, dispersion="~ g")
    assert fit.status == "boundary"
    steady_loglik = stats.poisson.logpmf(steady, steady.mean()).sum()
    assert fit.loglik == pytest.approx(expected.loglik + steady_loglik, abs=1e-6)
    assert_allclose(fit.predict(), np.where(IS_STEADY, steady.mean(), patchy.mean()), rtol=1e-6)
    assert_allclose(fit.predict(what="alpha"), np.where(IS_STEADY, 0, expected.alpha[0]), rtol=1e-5)
    assert fit.se["mean"].iloc[1] == pytest.approx(
        np.hypot(expected.se[0], steady.sum() ** -0.5), 1e-4
    )


@pytest.fixture(scope="module")
def partly_poisson():
    return jc.fit("y ~ g", ONE_STEADY_GROUP, dispersion="~ g")


def test_partial_boundary_predicts_new_rows(partly_poisson):
    alpha = partly_poisson.predict({"g": ["b", "a"]}, what="alpha")
    assert_allclose(alpha, [0, nb2_maximum(DATA["y"][:40], np.ones((40, 1))).alpha[0]], rtol=1e-5)


def test_partial_boundary_simulates_each_groups_variance(partly_poisson):
    Y = partly_poisson.simulate(2000, seed=1)
    variance = partly_poisson.predict(what="variance")
    assert_allclose(Y[:, IS_STEADY].var(), ONE_STEADY_GROUP["y"][IS_STEADY].mean(), rtol=0.03)
    assert_allclose(Y[:, ~IS_STEADY].var(), variance.iloc[0], rtol=0.05)


def test_partial_boundary_bootstraps(partly_poisson):
    Y, refits = partly_poisson.simulate(1000, seed=1), jc.bootstrap(partly_poisson, 1000, seed=1)
    assert set(map(str, refits.status)) == {"boundary", "converged"}
    ratio = Y[:, IS_STEADY].mean(axis=1) / Y[:, ~IS_STEADY].mean(axis=1)
    assert_allclose(refits.params["mean"]["g[T.b]"], np.log(ratio), atol=1e-5)


@every_entry
@pytest.mark.parametrize("columns", TWO_PEAKS)
def test_higher_peak_inside_beats_a_local_one_at_zero(entry, columns):
    data = pd.DataFrame(columns)
    poisson, inside = (f(data["y"], design("x", data)) for f in (poisson_glm, nb2_maximum))
    assert overdispersion_score(data["y"], poisson.mu) < 0
    assert inside.loglik > poisson.llf + 0.5
    assert_at_maximum(fit_through(entry, "x", data), inside)


@every_entry
def test_overdispersion_at_one_end_of_a_covariate_beats_none_at_all(entry):
    data = pd.DataFrame(
        {"y": np.random.default_rng(2930).poisson(2, 60), "z": np.linspace(-2, 2, 60)}
    )
    y, ones = data["y"], np.ones((60, 1))
    assert y.var() < y.mean()
    steep = nb2(y.mean(), np.exp(np.maximum(-17.9 - 9.6 * data["z"], -15))).logpmf(y).sum()
    assert steep > poisson_glm(y, ones).llf + 1
    assert fit_through(entry, "1", data, dispersion="z").loglik > steep


def test_no_refit_of_a_tiny_sample_ends_below_the_truth_or_poisson():
    data = pd.DataFrame(TWO_PEAKS[0])
    fit = jc.fit("y ~ x", data)
    Y, refits = fit.simulate(1000, seed=1), jc.bootstrap(fit, 1000, seed=1)
    truth = nb2(fit.predict().to_numpy(), fit.alpha).logpmf(Y).sum(axis=1)
    assert (refits.loglik > truth - 1e-5).all()
    assert (refits.loglik > jc.fit_many(Y, design("x", data), family="poisson").loglik - 1e-5).all()
