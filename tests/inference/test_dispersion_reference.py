"""Pearson's statistic is far from chi-square unless the responses are nearly normal."""

import numpy as np
import pytest
from scipy import stats

import jaxcount as jc


def test_without_a_score_test_the_reference_is_simulated():
    rng = np.random.default_rng(5)

    def pearson(y):
        mean = y.mean(axis=-1)
        return 100 * y.var(axis=-1) / (mean + mean**2)

    samples = rng.negative_binomial(1, 1 / 11, (20_000, 100))
    statistics = pearson(samples)
    y = samples[np.argsort(statistics)[18_000]]
    fit = jc.fit("y ~ 1", {"y": y}, alpha=1.0)
    test = jc.dispersion_test(fit, seed=1)
    assert test.p_value == pytest.approx(0.1, abs=3 * test.mc_se)
    assert test.ratio == pytest.approx(pearson(y) / 99)
    chi_square = jc.dispersion_test(fit, method="pearson").p_value
    assert chi_square == pytest.approx(stats.chi2.sf(pearson(y), 99))
    assert chi_square < 0.06
