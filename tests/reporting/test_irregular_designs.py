"""Tests of terms, means and contrasts where a design has nested terms, steps or a zero part."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxcount as jc
from tests.published import read_mixed_data

POISSON = {"family": "poisson"}
NESTED = pd.DataFrame(
    {
        "route": ["inj"] * 6 + ["oral"] * 9,
        "drug": np.repeat([*"ABCDE"], 3),
        "y": [4, 6, 5, 9, 11, 10, 2, 3, 1, 7, 8, 6, 12, 14, 13],
    }
)
#: Each drug's total. The log of a Poisson mean has the variance 1 / total.
TOTALS = np.array([15, 30, 6, 21, 39])


@pytest.mark.parametrize("formula", ["y ~ route + drug", "y ~ drug + route"])
def test_wald_test_of_a_term_takes_only_what_is_estimable(formula):
    table = jc.anova(jc.fit(formula, NESTED, **POISSON), test="wald").loc["mean"]
    expected = sum(
        totals @ (np.log(totals) - np.average(np.log(totals), weights=totals)) ** 2
        for totals in (TOTALS[:2], TOTALS[2:])
    )
    assert table.df.to_dict() == {"route": 0, "drug": 3}
    assert table.statistic["drug"] == pytest.approx(expected)
    assert np.isnan(table.p_value["route"])


def test_means_average_over_the_nested_levels_that_exist():
    table = jc.means(jc.fit("y ~ route / drug", NESTED, **POISSON), "route").table()
    for row, totals in zip(table.itertuples(), (TOTALS[:2], TOTALS[2:]), strict=True):
        assert row.estimate == pytest.approx(stats.gmean(totals / 3))
        assert row.se == pytest.approx(row.estimate * np.sqrt(np.sum(1 / totals)) / len(totals))


def test_adjustment_counts_only_the_contrasts_that_exist():
    fit = jc.fit("y ~ route / drug", NESTED, **POISSON)
    table = jc.means(fit, "drug", by="route").contrasts().dropna(subset="estimate")
    first, second = TOTALS[[[0, 2, 2, 3], [1, 3, 4, 4]]]
    z = np.abs(np.log(first / second)) / np.sqrt(1 / first + 1 / second)
    expected = stats.studentized_range.sf(np.sqrt(2) * z, [2, 3, 3, 3], np.inf)
    assert_allclose(table.p_value, expected, rtol=1e-4)


def test_means_average_over_the_steps_of_a_cut():
    data = {"g": [*"ababab"], "x": [1, 2, 4, 5, 8, 9], "y": [2, 4, 4, 8, 32, 64]}
    fit = jc.fit("y ~ g + cut(x, c(0, 3, 6, 10))", data, **POISSON)
    expected = stats.gmean([[2, 4], [4, 8], [32, 64]])
    assert_allclose(jc.means(fit, "g").table().estimate, expected)


def test_means_with_a_zero_part_average_the_expected_responses():
    data = read_mixed_data("Salamanders")
    fit = jc.fit("count ~ spp + mined", data, family="zi_nb2", zero="~ spp + mined")
    cells = data[["spp", "mined"]].drop_duplicates()
    expected = fit.predict(cells).groupby(cells["mined"]).mean()
    means = jc.means(fit, "mined")
    assert_allclose(means.table().estimate, expected)
    assert means.contrasts().p_value.item() < 1e-6


@pytest.mark.parametrize("reference_size", [2, 6, 200])
def test_dunnetts_contrasts_allow_for_the_size_of_the_reference_group(reference_size):
    rng = np.random.default_rng(1)
    samples = [rng.normal(size=reference_size), *rng.normal(0.9, size=(5, 6))]
    group = np.repeat([*"abcdef"], [len(sample) for sample in samples])
    fit = jc.fit("y ~ g", {"y": np.concatenate(samples), "g": group}, family="gaussian")
    expected = stats.dunnett(*samples[1:], control=samples[0], rng=1).pvalue
    assert_allclose(jc.means(fit, "g").contrasts("reference").p_value, expected, atol=2e-3)


def test_tables_give_the_reference_distribution_of_each_test():
    fit = jc.fit("y ~ drug", NESTED, family="quasipoisson")
    means = jc.means(fit, "drug")
    for table in (fit.table(), means.table(), means.contrasts(), jc.effects(fit, "drug")):
        assert (table["df"] == 10).all()
    assert jc.anova(fit).statistic_name.item() == "F"
    poisson = fit.update(**POISSON)
    assert "df" not in poisson.table()
    assert jc.anova(poisson).statistic_name.item() == "chi-square"
