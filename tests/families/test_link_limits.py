"""Log-probabilities go on falling past the largest alpha that a link gives."""

import jax
import jax.numpy as jnp
import mpmath as mp
import pytest

from jaxcount.families import FAMILIES, LINKS, Parameter, Row

TRIALS = 7


def negative_binomial(y, mu, size):
    rising = mp.loggamma(y + size) - mp.loggamma(size) - mp.loggamma(y + 1)
    return rising - size * mp.log1p(mu / size) - y * mp.log1p(size / mu)


def exact(name, y, eta, log_alpha):
    mu, alpha = mp.exp(eta), mp.exp(log_alpha)
    if name == "gaussian":
        return -(mp.log(2 * mp.pi * alpha) + (y - eta) ** 2 / alpha) / 2
    if name == "inverse_gaussian":
        return -(mp.log(2 * mp.pi * alpha * y**3) + (y / mu - 1) ** 2 / (alpha * y)) / 2
    if name == "gamma":
        return (mp.log(y / (alpha * mu)) - y / mu) / alpha - mp.log(y) - mp.loggamma(1 / alpha)
    if name == "betabinomial":
        a, b = mu / (1 + mu) / alpha, 1 / (1 + mu) / alpha
        return mp.log(mp.binomial(TRIALS, y) * mp.beta(y + a, TRIALS - y + b) / mp.beta(a, b))
    size = (mu if name.endswith("1") else 1) / alpha
    positive = -mp.expm1(negative_binomial(0, mu, size)) if name.startswith("truncated") else 1
    return negative_binomial(y, mu, size) - mp.log(positive)


def check(name, y, *predictors):
    family = FAMILIES[name]

    def log_prob(eta, log_alpha):
        mean, alpha = Parameter(LINKS[family.links[0]], eta), Parameter(LINKS["log"], log_alpha)
        return family.log_prob(
            jnp.array(y, float), Row(mean, alpha, trials=jnp.array(1.0 * TRIALS))
        )

    with jax.enable_x64(), mp.workdps(400):
        value, slope = jax.jvp(log_prob, predictors, (0.0, 1.0))
        expected = exact(name, y, *map(mp.mpf, predictors))
        further = exact(name, y, mp.mpf(predictors[0]), predictors[1] + mp.mpf(1e-20))
        assert float(value) == pytest.approx(float(expected), abs=1e-9)
        assert float(slope) == pytest.approx(float((further - expected) * 1e20), abs=1e-9)


@pytest.mark.parametrize(
    "name", [n for n, f in FAMILIES.items() if f.parts[-1] == "dispersion" and "poisson" not in n]
)
def test_a_vast_alpha_costs_what_it_should(name):
    for y in (1, 3):
        for log_alpha in (60.0, 130.0, 400.0):
            check(name, y, 1.5, log_alpha)


@pytest.mark.parametrize("eta, log_alpha", [(-300.0, 301.0), (-120.0, 118.0), (150.0, 4.0)])
def test_truncated_counts_depend_on_a_mean_past_its_limits(eta, log_alpha):
    check("truncated_nb2", 3, eta, log_alpha)
