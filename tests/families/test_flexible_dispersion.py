"""COM-Poisson, generalised Poisson and NB-P, against glmmTMB, statsmodels and direct sums."""

import json
from functools import cache
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from statsmodels.discrete.discrete_model import NegativeBinomialP

import jaxcount as jc
from jaxcount.families import FAMILIES, LINKS, Parameter, Row, RowDistribution, Stream

R_DIRECTORY = Path(__file__).parents[1] / "r"
DATA = pd.read_csv(R_DIRECTORY / "families_data.csv")
CASES = json.loads((R_DIRECTORY / "families_results.json").read_text())


def compute_log_pmf(name, mu, alpha):
    """Return the textbook log-probabilities of 0, 1, 2, ..., far into the upper tail."""
    counts = np.arange(int(60 * mu + 100 * alpha + 200))
    log_factorials = special.gammaln(counts + 1)
    if name == "generalized_poisson":
        theta = mu / np.sqrt(alpha)
        rates = np.maximum(theta + (1 - alpha**-0.5) * counts, 1e-300)
        return np.log(theta) + (counts - 1) * np.log(rates) - rates - log_factorials

    def compute_mean_error(log_rate):
        return special.softmax(counts * log_rate - log_factorials / alpha) @ counts - mu

    log_rate = optimize.brentq(compute_mean_error, -30, np.log(mu + 2) / alpha + 5, xtol=1e-15)
    return special.log_softmax(counts * log_rate - log_factorials / alpha)


def build_row(mu, alpha):
    return Row(*(Parameter(LINKS["log"], jnp.log(x)) for x in (mu, alpha)))


@cache
def compile_distribution(name):
    def evaluate(y, mu, alpha):
        rows = RowDistribution(FAMILIES[name], build_row(mu, alpha))
        return rows.logpmf(y), *rows.tails(y), rows.mean(), rows.var()

    return jax.enable_x64()(jax.jit(evaluate))


@cache
def compile_sampler(name):
    def draw(mu, alpha):
        rng = Stream(jnp.uint64(7)).fork(np.arange(20_000))
        return FAMILIES[name].sample(rng, build_row(jnp.full(1, mu), jnp.full(1, alpha)))

    return jax.enable_x64()(jax.jit(draw))


@pytest.mark.parametrize("name", ["com_poisson", "generalized_poisson"])
@settings(max_examples=40, derandomize=True, deadline=None)
@given(log_mu=st.floats(-5, 7), log_alpha=st.floats(-3, 7))
def test_distribution_matches_direct_sums(name, log_mu, log_alpha):
    mu, alpha = np.exp([log_mu, log_alpha])
    if name == "generalized_poisson" and alpha < 1:
        mu += 20 + 3 / alpha  # since the textbook formula does not sum to 1 at a smaller mean
    log_pmf = compute_log_pmf(name, mu, alpha)
    pmf = np.exp(log_pmf)
    below, above = pmf.cumsum(), np.append(pmf[::-1].cumsum()[-2::-1], 0)
    y = np.searchsorted(below, [1e-9, 0.01, 0.45, 0.6, 0.99, 1 - 1e-9])
    variance = pmf @ (np.arange(len(pmf)) - mu) ** 2
    actual = compile_distribution(name)(1.0 * y, mu, alpha)
    assert_allclose(actual[0], log_pmf[y], atol=1e-9)
    for values, expected in zip(actual[1:], (below[y], above[y], mu, variance)):
        assert_allclose(values, expected, rtol=1e-8, atol=1e-20)


@pytest.mark.parametrize(("mu", "alpha"), [(0.01, 0.3), (0.7, 0.4), (3.3, 0.02), (6.0, 0.3)])
def test_generalized_poisson_sums_to_1_where_the_textbook_formula_does_not(mu, alpha):
    y = np.arange(40.0)
    log_pmf, below, _, mean, variance = compile_distribution("generalized_poisson")(y, mu, alpha)
    pmf = np.exp(log_pmf)
    assert_allclose(below, pmf.cumsum(), rtol=1e-10)
    assert_allclose([1, mean, variance], [pmf.sum(), pmf @ y, pmf @ (y - float(mean)) ** 2])


@pytest.mark.parametrize("name", ["com_poisson", "generalized_poisson"])
@pytest.mark.parametrize(
    ("mu", "alpha"), [(30, 0.3), (390, 0.01), (700, 0.2), (300, 40), (90, 300)]
)
def test_draws_follow_the_directly_summed_cdf(name, mu, alpha):
    y = np.asarray(compile_sampler(name)(float(mu), float(alpha))).astype(int)
    pmf = np.exp(compute_log_pmf(name, mu, alpha))
    uniform = pmf.cumsum()[y] - pmf[y] * np.random.default_rng(1).random(len(y))
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['family']}, {case['formula']}")
def test_fit_matches_glmmtmb(case):
    options = {name: case[name] for name in ("family", "dispersion")}
    fit, count = jc.fit(case["formula"], DATA, small_sample=False, **options), len(case["params"])
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-6)
    assert_allclose(fit.params.iloc[:count], case["params"], atol=1e-5)
    assert_allclose(fit.se.iloc[: len(case["se"])], case["se"], rtol=1e-4)


def test_nbp_maximises_statsmodels_likelihood_and_contains_nb1_and_nb2():
    fit = jc.fit("over ~ x", DATA, family="nbp")
    *slopes, log_alpha, power = fit.params
    design, params = np.c_[np.ones(len(DATA)), DATA.x], [*slopes, np.exp(log_alpha)]
    logliks = []
    for shift in (-0.01, 0, 0.01):
        model = NegativeBinomialP(DATA.over, design, p=power + shift)
        logliks.append(model.fit(params, method="newton", disp=0).llf)
    assert fit.loglik == pytest.approx(logliks[1], abs=1e-7)
    assert np.argmax(logliks) == 1
    for family in ("nb1", "nb2"):
        test = jc.lrtest(fit.update(family=family), fit)
        assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1))


def test_poisson_lies_inside_the_range_of_alpha():
    fit = jc.fit("under ~ x", DATA, family="generalized_poisson")
    poisson = fit.update(family="poisson")
    assert fit.update(alpha=1).loglik == pytest.approx(poisson.loglik)
    test = jc.lrtest(poisson, fit)
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1))


def test_nbp_without_overdispersion_is_the_poisson():
    data = {"x": np.arange(40) % 4, "y": np.resize([2, 4, 8, 16, 3, 5, 9, 15], 40)}
    with pytest.warns(jc.SeparationWarning):
        fit = jc.fit("y ~ x", data, family="nbp")
    poisson = fit.update(family="poisson")
    assert (fit.alpha, fit.loglik) == (0, pytest.approx(poisson.loglik))
    assert_allclose(fit.params["mean"], poisson.params["mean"], rtol=1e-6)
