"""A wrapper for zeros, around a base family whose recurrence ignores the previous probability."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxcount as jc
from jaxcount.families import FAMILIES, LINKS, Hurdle, Truncated, ZeroInflated
from jaxcount.model import Model
from jaxcount.runtime import rowwise

DRAW_COUNT = 4000


class Geometric(jc.families.CountFamily):
    parts = ("mean",)

    def log_prob(self, y, row):
        return y * row.log_mu - (y + 1) * jnp.log1p(row.mu)


def compute_wrapped_cdf(wrapper, base, counts):
    """The probability of the zero part is 1 / 2."""
    positive = (base.cdf(counts) - base.cdf(0)).clip(0) / base.sf(0)
    cdfs = {ZeroInflated: 0.5 + 0.5 * base.cdf(counts), Hurdle: 0.5 + 0.5 * positive}
    return cdfs.get(wrapper, positive) * (counts >= 0)


def compute_second_prob(model, predictors):
    family, row = model.distribution(predictors, None)
    next_prob = family.recurrence(row)
    return next_prob(jnp.array(2.0), next_prob(jnp.array(1.0), jnp.exp(family.log_prob_zero(row))))


def build_model(family):
    return Model(family, tuple(LINKS["logit" if x == "zero" else "log"] for x in family.parts))


@pytest.mark.parametrize("wrapper", [ZeroInflated, Hurdle, Truncated])
@pytest.mark.parametrize("mean", [2.5, 60.0])
def test_draws_without_tables_follow_the_distribution(wrapper, mean):
    model = build_model(wrapper(Geometric()))
    predictors = [np.full((1, DRAW_COUNT), np.log(mean)), np.zeros(1)][: len(model.links)]
    draws = jc.engine.Sampler(model, predictors, np.ones(1), None).draw(1, range(1))[0]
    base = stats.geom(1 / (1 + mean), loc=-1)
    lower, upper = (compute_wrapped_cdf(wrapper, base, x) for x in (draws - 1, draws))
    uniform = lower + np.random.default_rng(1).random(DRAW_COUNT) * (upper - lower)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("wrapper", [ZeroInflated, Hurdle, Truncated])
@pytest.mark.parametrize("name", ["poisson", "generalized_poisson", "com_poisson"])
def test_the_recurrence_is_that_of_a_wrapped_poisson_at_alpha_one(wrapper, name):
    model = build_model(wrapper(FAMILIES[name]))
    predictors = [np.log([2.5]), *np.zeros((len(model.links) - 1, 1))]
    expected = np.diff(compute_wrapped_cdf(wrapper, stats.poisson(2.5), np.array([1, 2])))
    assert rowwise(compute_second_prob, model, predictors) == pytest.approx(expected, rel=1e-10)
