"""The joint likelihood-ratio test of correlated responses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import jaxcount as jc

ARM = np.arange(24) % 2


def run_joint_test(Y, family, draws, **options):
    null, full = (jc.fit_many(Y, f, data={"arm": ARM}, family=family) for f in ("~ 1", "~ arm"))
    return jc.lrtest(null, full, draws=draws, joint=True, seed=1, **options)


def test_statistic_is_the_sum_of_the_deviances_and_finds_the_changed_response():
    Y = np.random.default_rng(1).poisson(5 + 8 * np.outer(np.arange(6) == 2, ARM))
    totals = np.column_stack([Y[:, arm == ARM].sum(axis=1) for arm in (0, 1)])
    expected = 2 * special.xlogy(totals, totals / totals.mean(axis=1, keepdims=True)).sum(axis=1)
    test = run_joint_test(pd.DataFrame(Y, [*"abcdef"]), "poisson", 99)
    table = test.table()
    assert_allclose(table["statistic"], expected, atol=1e-6)
    assert (test.statistic, test.df, test.p_value) == (pytest.approx(expected.sum()), 6, 0.01)
    assert list(table.index[table["adjusted_p_value"] <= 0.05]) == ["c"]
    assert (table["adjusted_p_value"] >= table["p_value"]).all()
    assert "Sum" in repr(test)


def test_copies_of_a_response_count_as_one():
    y = np.random.default_rng(2).normal(0.4 * ARM)
    test = run_joint_test(np.array([y, 2 * y, 1 - y]), "gaussian", 999)
    assert_allclose(test.table()[["p_value", "adjusted_p_value"]], test.p_value)
    expected = stats.ttest_ind(y[ARM == 0], y[ARM == 1]).pvalue
    assert test.p_value == pytest.approx(expected, abs=3 * test.mc_se)


def test_joint_test_rejects_what_it_cannot_resample():
    fit = jc.fit("y ~ arm", {"y": np.arange(24), "arm": ARM}, family="poisson")
    with pytest.raises(ValueError, match="fit_many"):
        jc.lrtest(fit.update("~ 1"), fit, joint=True)
    with pytest.raises(ValueError, match="stop_after"):
        run_joint_test(np.ones((2, 24)), "poisson", 9, stop_after=3)
