"""Crawley's slugs: the figures of Jack Weiss's ecology lectures, and exact ones from R."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from published import assert_printed
from scipy import stats

import jaxcount as jc

MODELS = {
    "A": ("slugs ~ 1", {"family": "poisson"}),
    "B": ("slugs ~ field", {"family": "poisson"}),
    "C": ("slugs ~ 1", {}),
    "D": ("slugs ~ field", {}),
    "E": ("slugs ~ 1", {"dispersion": "~ field"}),
    "F": ("slugs ~ field", {"dispersion": "~ field"}),
}
LOGLIK = {
    "A": "-176.838309",
    "B": "-171.127529",
    "C": "-144.398044",
    "D": "-142.674982",
    "E": "-138.239780",
    "F": "-137.125272",
}


@cache
def model(name, **changes):
    formula, options = MODELS[name]
    return jc.fit(formula, jc.datasets.slugs(), **(options | changes))


def statistic(small, large):
    return 2 * (float(LOGLIK[large]) - float(LOGLIK[small]))


def test_frequency_table():
    slugs = jc.datasets.slugs()
    table = pd.crosstab(slugs["field"], slugs["slugs"])
    assert list(table.columns) == list(range(11))
    assert list(table.loc["Nursery"]) == [25, 5, 2, 2, 2, 1, 1, 1, 0, 0, 1]
    assert list(table.loc["Rookery"]) == [9, 9, 8, 5, 2, 4, 1, 0, 1, 1, 0]


@pytest.mark.parametrize("name", MODELS)
def test_loglik(name):
    assert model(name).status == "converged"
    assert_printed(model(name).loglik, LOGLIK[name])


@pytest.mark.parametrize(
    ("name", "attribute", "figures"),
    [
        ("B", "params", "0.242946 0.579034"),
        ("C", "params", "0.573800 0.334680"),
        ("D", "params", "0.242946 0.579034 0.240886"),
        ("E", "params", "0.737824 1.383890 -2.024606"),
        ("F", "params", "0.242946 0.579034 1.258464 -1.915437"),
        ("C", "se", "0.156560 0.274303"),
        ("D", "se", "0.226754 0.306946 0.285199"),
        ("E", "se", "0.148455 0.384120 0.603928"),
        ("F", "se", "0.328037 0.362709 0.395312 0.605154"),
        ("A", "deviance", "224.86"),
        ("B", "deviance", "213.44"),
        ("B", "null_deviance", "224.86"),
        ("C", "theta", "0.715567"),
        ("D", "theta", "0.785931"),
        ("E", "aic", "282.4796"),
        ("E", "bic", "289.6256"),
        ("F", "aic", "282.2505"),
        ("F", "bic", "291.7787"),
    ],
)
def test_figure(name, attribute, figures):
    assert_printed(getattr(model(name), attribute), figures)


def test_parameters_are_labelled_by_part_and_term():
    terms = ["Intercept", "field[T.Rookery]"]
    labels = [(part, term) for part in ["mean", "dispersion"] for term in terms]
    assert list(model("F").params.index) == labels


def test_comparison_table():
    table = jc.compare({name: model(name) for name in MODELS})
    assert list(table.loc[list(MODELS), "k"]) == [1, 2, 2, 3, 3, 4]
    assert_printed(table.loc[["E", "F"], ["aic", "bic"]], "282.4796 289.6256 282.2505 291.7787")


@pytest.mark.parametrize(
    ("small", "large", "figures"), [("A", "B", "11.422 0.000726"), ("C", "D", "3.44612 0.063400")]
)
def test_printed_likelihood_ratios(small, large, figures):
    test = jc.lrtest(model(small), model(large))
    assert test.df == 1
    assert_printed([test.statistic, test.p_value], figures)


@pytest.mark.parametrize(
    ("small", "large", "rejects"), [("C", "E", True), ("D", "F", True), ("E", "F", False)]
)
def test_every_path_ends_at_e(small, large, rejects):
    p_value = jc.lrtest(model(small), model(large)).p_value
    assert p_value == pytest.approx(stats.chi2.sf(statistic(small, large), 1), rel=1e-4)
    assert (p_value < 0.05) == rejects


@pytest.mark.parametrize(("small", "large"), ["AC", "BD"])
def test_poisson_lies_on_the_boundary(small, large):
    p_value = jc.lrtest(model(small), model(large)).p_value
    np.testing.assert_allclose(p_value, stats.chi2.sf(statistic(small, large), 1) / 2, rtol=1e-4)


@pytest.mark.parametrize(("small", "large"), ["DE", "ED"])
def test_d_and_e_are_not_nested(small, large):
    with pytest.raises(ValueError, match="nested"):
        jc.lrtest(model(small), model(large))


@pytest.mark.parametrize(
    ("name", "figures"), [("E", "2.0914 0.2506 1.6472"), ("F", "1.2750 1.0000 0.2841 1.6448")]
)
def test_linear_in_mean_and_theta(name, figures):
    fit = model(name, link="identity", dispersion_link="inverse")
    assert_printed(fit.params, figures)
    assert_printed(fit.loglik, LOGLIK[name])


def test_rookery_probabilities():
    rookery = model("E").distribution(pd.DataFrame({"field": ["Rookery"]}))
    assert_printed(
        [*(rookery.pmf(count) for count in range(10)), rookery.sf(9)],
        "0.24418 0.24294 0.18454 0.12570 0.08069 0.04990 0.03008 0.01779 0.01037 0.00598 0.00782",
    )


@pytest.mark.parametrize(("refit", "p_value"), [(False, 0.97), (True, 0.92)])
def test_e_fits_the_frequencies(refit, p_value):
    test = jc.gof(model("E"), 4000, by="field", top=10, refit=refit, seed=1)
    assert_printed(test.statistic, "9.673395")
    assert test.p_value == pytest.approx(p_value, abs=0.005 + 3 * test.mc_se)
    assert test.failed == 0


def test_b_does_not_fit_the_frequencies():
    assert jc.gof(model("B"), 2000, by="field", top=10, seed=1).p_value < 0.01


def test_quasipoisson():
    fit = model("B", family="quasipoisson")
    assert_printed(fit.scale, "3.1731")
    assert_printed(fit.se["mean"], "0.24943 0.31159")
    assert_printed(fit.table().loc[("mean", "field[T.Rookery]"), "p_value"], "0.06689")
