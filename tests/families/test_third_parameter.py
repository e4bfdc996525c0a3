"""A family of the user's with a third parameter works in every function. SciPy is the reference."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxcount as jc
from jaxcount.families import NB2, CountFamily, Part, ZeroInflated
from jaxcount.numerics import negative_binomial_log_pmf


class PowerNB(CountFamily):
    """Variance mu + alpha mu^power."""

    parts = ("mean", "dispersion", "power")
    other_parts = frozendict(power=Part("identity", start=1.5))

    def log_prob(self, y, row):
        excess = row.alpha * jnp.exp((row.part("power").value - 2) * row.log_mu)
        return negative_binomial_log_pmf(y, row.log_mu, excess)

    def without(self, part):
        return NB2() if part == "power" else None


def build_distribution(x, intercept, slope, log_alpha, power):
    mean = np.exp(intercept + slope * x)
    size = mean ** (2 - power) / np.exp(log_alpha)
    return stats.nbinom(size, size / (size + mean))


X = np.random.default_rng(1).uniform(-1.5, 1.5, 400)
TRUTH = 1.5, 0.8, 0.0, 1.4
DATA = pd.DataFrame({"x": X, "y": build_distribution(X, *TRUTH).rvs(random_state=2)})


@pytest.fixture(scope="module")
def fit():
    return jc.fit("y ~ x", DATA, family=PowerNB())


def test_lrtest_against_an_interior_value_has_a_plain_chi_square(fit):
    expected = optimize.minimize(lambda p: -build_distribution(X, *p).logpmf(DATA.y).sum(), TRUTH)
    assert_allclose(fit.params, expected.x, atol=1e-3)
    null = fit.update(family="nb2")
    p_value = stats.chi2.sf(2 * (-expected.fun - null.loglik), 1)
    assert jc.lrtest(null, fit).p_value == pytest.approx(p_value, rel=1e-3)


def test_predict_and_update_take_the_part_by_name(fit):
    assert_allclose(fit.predict(what="power"), fit.params["power", "Intercept"])
    larger = fit.update(parts={"power": "~ . + x"})
    intercept, slope = larger.params["power"]
    assert_allclose(larger.predict({"x": [0, 2]}, "power"), [intercept, intercept + 2 * slope])
    assert larger.update(family="poisson").labels.unique("part").tolist() == ["mean"]


def test_zero_inflation_keeps_the_part():
    y = DATA.y * (np.arange(len(X)) % 4 > 0)

    def compute_loss(params):
        inflation = special.expit(params[-1])
        sampled = (1 - inflation) * build_distribution(X, *params[:-1]).pmf(y)
        return -np.log(sampled + inflation * (y == 0)).sum()

    fit = jc.fit("y ~ x", DATA.assign(y=y), family=ZeroInflated(PowerNB()))
    assert_allclose(fit.params, optimize.minimize(compute_loss, [*TRUTH, -1]).x, atol=2e-3)


def test_scenario_draws_with_the_part(fit):
    options = {"covariates": DATA[["x"]], "family": PowerNB(), "alpha": 1.0}
    options["mean"] = {"Intercept": 1.5, "x": 0.8}
    with pytest.raises(ValueError, match=r"needs parts=\{'power'"):
        jc.Scenario("y ~ x", **options)
    scenario = jc.Scenario("y ~ x", parts={"power": ("~ x", {"Intercept": 2, "x": 0})}, **options)
    scenario = scenario.replace(parts={"power": {"Intercept": 1.4}})
    draws = np.array([scenario.sample(seed=1, replicate=index).y for index in range(20)])
    expected = build_distribution(X, *TRUTH)
    assert ((draws - expected.mean()) ** 2 / expected.var()).mean() == pytest.approx(1, abs=0.08)
    table = jc.study(jc.Scenario.from_fit(fit), replicates=20, seed=1).performance()
    assert_allclose(table["truth"], fit.params)
