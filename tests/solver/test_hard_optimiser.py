"""Badly scaled designs, extreme counts and maxima on an edge."""

import numpy as np
import pandas as pd
import pytest
from hard_cases import (
    N,
    assert_at_maximum,
    design,
    draw_nb2,
    every_entry,
    fit_through,
    nb2_maximum,
    poisson_glm,
    sample,
)
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxcount as jc

DATA = sample()
X = design("x", DATA)
SPREAD = np.linspace(0, 1, N)


@every_entry
@pytest.mark.parametrize("factor", [1e9, 1e-9])
def test_units_of_a_column_do_not_matter(entry, factor):
    expected = nb2_maximum(DATA["y"], X, design("z", DATA))
    data = DATA.assign(x=DATA["x"] * factor, z=DATA["z"] / factor)
    fit = fit_through(entry, "x", data, dispersion="~ z")
    units = np.array([1, factor, 1, 1 / factor])
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-6)
    assert_allclose(fit.predict(), expected.mu, rtol=1e-5)
    assert_allclose(fit.params * units, expected.params, atol=1e-5)
    assert_allclose(fit.se * units, expected.se, rtol=1e-4)


def test_units_of_a_column_do_not_matter_to_the_bootstrap():
    tidy, huge = (
        jc.bootstrap(jc.fit("y ~ x", DATA.assign(x=DATA["x"] * factor)), 200, seed=1)
        for factor in (1, 1e9)
    )
    assert list(huge.status) == list(tidy.status)
    assert_allclose(huge.loglik, tidy.loglik, atol=1e-6)
    assert_allclose(huge.params * [1, 1e9, 1], tidy.params, atol=1e-5)


@every_entry
def test_calendar_year_with_its_square(entry):
    year = 2010 + np.round(3 * DATA["x"])
    expected = nb2_maximum(DATA["y"], np.vander((year - 2010) / 3, 3))
    fit = fit_through(entry, "year + I(year**2)", DATA.assign(year=year))
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-6)
    assert_allclose(fit.predict(), expected.mu, rtol=1e-5)
    assert fit.se["mean"].iloc[2] == pytest.approx(expected.se[0] / 9, rel=1e-4)


@every_entry
@pytest.mark.parametrize(
    "log_mean",
    [15 + 0.5 * DATA["x"].to_numpy(), np.log(10) * (-3 + 10 * SPREAD)],
    ids=["millions", "ten orders of magnitude"],
)
def test_extreme_means(entry, log_mean):
    y = draw_nb2(np.random.default_rng(1), np.exp(log_mean), 0.3)
    data = DATA.assign(y=y, x=log_mean - log_mean.mean())
    assert_at_maximum(fit_through(entry, "x", data), nb2_maximum(y, design("x", data)))


def test_bootstrap_of_counts_in_the_millions():
    y = draw_nb2(np.random.default_rng(1), np.exp(15 + 0.5 * DATA["x"]), 0.3)
    fit = jc.fit("y ~ x", DATA.assign(y=y))
    Y, refits = fit.simulate(200, seed=1), jc.bootstrap(fit, 200, seed=1)
    assert (refits.status == "converged").all()
    for i in (0, 199):
        assert_at_maximum(refits[i], nb2_maximum(Y[i], X))


@every_entry
def test_units_of_exposure_move_only_the_intercept(entry):
    expected = nb2_maximum(DATA["y"], X, offset=np.log(DATA["t"]))
    expected.params[0] -= np.log(1e6)
    assert_at_maximum(fit_through(entry, "x", DATA, exposure=1e6 * DATA["t"].to_numpy()), expected)


@every_entry
def test_one_count_of_a_million_among_ones(entry):
    y = np.where(np.arange(N) == 7, 10**6, 1)
    data = DATA.assign(y=y)
    expected = nb2_maximum(y, X, start=[np.log(y.mean()), 0, 2])
    assert_at_maximum(fit_through(entry, "x", data), expected)
    poisson = fit_through(entry, "x", data, family="poisson")
    assert poisson.status == "converged"
    assert_allclose(poisson.params, poisson_glm(y, X).params, atol=1e-5)


@every_entry
@pytest.mark.parametrize(("link", "power"), [("identity", 1), ("sqrt", 2)])
def test_small_mean_inside_the_valid_region(entry, link, power):
    y = np.r_[1, np.zeros(N // 2 - 1, int), 100 + DATA["y"][N // 2 :]]
    means = np.array([y[: N // 2].mean(), y[N // 2 :].mean()])
    fit = fit_through(entry, "g", DATA.assign(y=y), family="poisson", link=link)
    assert fit.status == "converged"
    assert_allclose(np.cumsum(fit.params), means ** (1 / power), rtol=1e-5)


@every_entry
@pytest.mark.parametrize(("link", "power"), [("identity", 1), ("sqrt", 2)])
def test_maximum_on_the_edge_of_the_valid_region(entry, link, power):
    """The free line would start below zero, so the best valid one passes through the origin."""
    y = np.floor(120 * np.maximum(SPREAD - 0.4, 0) ** 2).astype(int)
    mu = SPREAD**power * y.sum() / np.sum(SPREAD**power)
    fit = fit_through(entry, "x", DATA.assign(y=y, x=SPREAD), family="poisson", link=link)
    assert fit.status == "boundary"
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, mu).sum(), abs=1e-5)
    assert (fit.predict(what="link") >= 0).all()
    assert_allclose(fit.predict(), mu, atol=1e-4)


def test_refits_near_the_edge_are_valid_maxima():
    y = np.random.default_rng(1).poisson(0.2 + 5 * SPREAD)
    fit = jc.fit("y ~ x", DATA.assign(y=y, x=SPREAD), family="poisson", link="identity")
    Y, refits = fit.simulate(200, seed=1), jc.bootstrap(fit, 200, seed=1)
    assert set(map(str, refits.status)) == {"boundary", "converged"}
    assert (refits.params["mean"]["Intercept"] >= 0).all()

    def loss(fraction, y):
        """The fitted means sum to the counts, which leaves one free parameter."""
        return -stats.poisson.logpmf(y, y.mean() * (fraction + 2 * (1 - fraction) * SPREAD)).sum()

    for y, loglik in zip(Y, refits.loglik):
        best = optimize.minimize_scalar(loss, bounds=(0, 1), args=(y,), options={"xatol": 1e-10})
        assert loglik == pytest.approx(-best.fun, abs=1e-5)


def test_each_member_of_a_batch_has_its_own_status():
    ordinary = draw_nb2(np.random.default_rng(1), np.tile(np.exp(1 + DATA["x"]), (6, 1)), 0.7)
    wild = np.where(np.arange(N) == 7, 10**6, 1)
    fits = jc.fit_many(np.vstack([np.zeros(N, int), np.full(N, 4), wild, ordinary]), X)
    assert list(fits.status) == ["separated", "boundary", *["converged"] * 7]
    assert_allclose(fits.loglik[:2], [0, N * stats.poisson.logpmf(4, 4)], atol=1e-6)
    assert_allclose(fits.params[3:], jc.fit_many(ordinary, X).params, atol=1e-6)
    for i, y in enumerate(ordinary, start=3):
        assert_at_maximum(fits[i], nb2_maximum(y, X))


def test_converged_refits_have_no_gradient_left():
    fit = jc.fit("y ~ x", DATA, dispersion="~ z")
    Y, refits = fit.simulate(200, seed=1), jc.bootstrap(fit, 200, seed=1)
    converged = np.flatnonzero(refits.status == "converged")
    assert len(converged) > 190
    assert np.isfinite(refits.se.iloc[converged]).all(axis=None)
    for i in converged[:20]:
        start = refits.params.iloc[i].to_numpy()
        assert_at_maximum(refits[int(i)], nb2_maximum(Y[i], X, design("z", DATA), start=start))


@every_entry
def test_a_zero_may_have_an_astronomical_mean(entry):
    """Beside an alpha of 100, a mean of exp(147) costs this sample's third row little."""
    rows = [
        (0, 1.865, 1.043, 1.393, 0.334),
        (222, -1.907, 0.810, 0.604, 1.433),
        (0, -1.743, -2.643, 0.023, 1.085),
        (4, 0.700, -0.135, -0.145, -0.684),
        (26, -0.959, 0.486, 1.390, -1.918),
        (568, -0.495, -0.739, -0.599, 0.253),
        (0, 0.415, -0.807, -1.521, 1.206),
        (69, 0.552, -0.155, 0.711, -0.939),
        (0, -1.028, 1.836, 0.059, 0.344),
        (6, -0.334, 0.228, 0.314, 0.004),
        (0, 1.620, -0.525, -0.015, -0.574),
        (0, 0.833, 0.523, 0.422, -0.837),
    ]
    data = pd.DataFrame(rows, columns=["y", "a", "b", "c", "d"])
    designs = design("a + b", data), design("c + d", data)
    expected = nb2_maximum(data["y"], *designs, start=[7.2, -17.3, -42.2, 1.7, -5.3, 3.0])
    assert expected.mu.max() > np.exp(140)
    assert_at_maximum(fit_through(entry, "a + b", data, dispersion="c + d"), expected)
