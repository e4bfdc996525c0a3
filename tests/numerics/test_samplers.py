"""Draws against exact distributions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from jaxcount.engine import Sampler
from jaxcount.families import FAMILIES, LINKS
from jaxcount.model import FAR, Model
from jaxcount.numerics import AliasTables, Stream
from jaxcount.runtime import get_chunk_size, map_chunks, split

ROWS, REPLICATES = 128, 4000
NB2 = Model(FAMILIES["nb2"], (LINKS["log"],) * 2)


def draws(mu, alpha, tabulated):
    """Directly, or by table if one fits."""
    predictors = [np.full(ROWS, np.log(mu)), np.full(ROWS, np.log(alpha) if alpha else -FAR)]
    sampler = Sampler.build(NB2, predictors, np.ones(ROWS))
    sampler = sampler if tabulated else sampler._replace(tables=None)

    def draw(selected):
        return sampler.draw(1, selected)

    return np.concatenate(list(map_chunks(draw, split(REPLICATES, get_chunk_size(ROWS)))))


@pytest.mark.parametrize("tabulated", [True, False])
@pytest.mark.parametrize("alpha", [0, 1e-6, 0.3, 5, 1e3])
@pytest.mark.parametrize("mu", [1e-8, 1e-3, 0.7, 9.9, 45, 3000, 1e6, 1e9])
def test_counts_have_the_exact_distribution_out_to_the_far_tails(mu, alpha, tabulated):
    exact = stats.nbinom(1 / alpha, 1 / (1 + alpha * mu)) if alpha else stats.poisson(mu)
    y = np.sort(draws(mu, alpha, tabulated), axis=None)
    tails = np.array([1e-5, 1e-4, 1e-3, 1e-2])
    edges = np.unique(exact.ppf(np.r_[tails, np.linspace(0.05, 0.95, 19), 1 - tails]))
    above = len(y) - np.searchsorted(y, edges, side="right")
    chance = stats.binom(len(y), exact.sf(edges))
    assert (y == np.round(y)).all()
    assert np.minimum(chance.cdf(above), chance.sf(above - 1)).min() > 1e-5


@pytest.mark.parametrize("tabulated", [True, False])
def test_rows_and_replicates_are_uncorrelated(tabulated):
    y = draws(5, 0.3, tabulated)
    z = (y - y.mean()) / y.std()
    between_rows = (z.T @ z / REPLICATES)[np.triu_indices(ROWS, 1)] * REPLICATES**0.5
    assert stats.kstest(between_rows, "norm").pvalue > 1e-3
    assert abs((z[1:] * z[:-1]).mean()) * z.size**0.5 < 4


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from([0, 1e-30, 1e-9, 0.1, 0.5, 1, 1, 3, 7.3]), min_size=8, max_size=8),
        min_size=1,
        max_size=5,
    )
)
def test_an_alias_table_holds_its_probabilities(weights):
    probs = np.array(weights) + 1e-200
    probs /= probs.sum(axis=1, keepdims=True)
    words = AliasTables.build([probs]).words[: probs.size].reshape(probs.shape)
    keep, alias = (words >> np.uint64(12)) / 2.0**52, (words & np.uint64(4095)).astype(int)
    fixed = [kept + np.bincount(others, 1 - kept, 8) for kept, others in zip(keep, alias)]
    np.testing.assert_allclose(np.array(fixed) / 8, probs, atol=1e-14)


def test_streams_are_splitmix64():
    """The first outputs for seed 1234567, from the algorithm's definition in whole numbers."""
    states = [(1234567 + i * 0x9E3779B97F4A7C15) % 2**64 for i in (1, 2, 3)]

    def mix(z):
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        return z ^ z >> 31

    with jax.enable_x64():
        bits = Stream(jnp.array(np.array(states, np.uint64))).bits()
    assert bits.tolist() == list(map(mix, states))
