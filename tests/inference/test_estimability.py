"""What the data do not determine is NaN, and what they do keeps its value and its variance."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

import jaxcount as jc

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.SeparationWarning")
CELLS = {"y": [2, 4, 5, 7, 8, 10], "g": list("aaaabb"), "h": list("uuvvuu")}
ALL_CELLS = {"g": list("aabb"), "h": list("uvuv")}


def poisson(formula, data, **options):
    return jc.fit(formula, data, family="poisson", **options)


def test_an_empty_cell_is_nan_everywhere():
    fit = poisson("y ~ g * h", CELLS)
    assert_allclose(fit.predict(ALL_CELLS), [3, 6, 9, np.nan])
    assert_allclose(fit.interval(ALL_CELLS).se, np.sqrt([1.5, 3, 4.5, np.nan]))
    refits = jc.bootstrap(fit, 39, seed=1)
    for actual in (
        fit.predict(ALL_CELLS, "link"),
        fit.predict(ALL_CELLS, "variance"),
        fit.distribution(ALL_CELLS).cdf(3),
        *fit.interval(ALL_CELLS, "prediction").to_numpy().T,
        *refits.interval(ALL_CELLS).to_numpy().T,
        refits.predict(ALL_CELLS).iloc[0],
    ):
        assert_array_equal(np.isnan(actual), [False, False, False, True])
    assert jc.effects(fit, "g").isna().all(axis=None)


def test_a_plot_leaves_an_empty_cell_blank():
    import matplotlib.figure

    ax = matplotlib.figure.Figure().subplots()
    jc.plot.effect(poisson("y ~ g * h", CELLS), "g", by="h", ax=ax)
    assert_allclose([line.get_ydata() for line in ax.lines], [[3, 9], [6, np.nan]])


def test_a_mean_needs_no_estimate_of_its_dispersion():
    data = pd.DataFrame(CELLS | {"y": [0, 9, 1, 20, 2, 30]})
    fit = jc.fit("y ~ g + h", data, dispersion="~ g * h")
    assert np.isfinite(fit.interval(ALL_CELLS)).all(axis=None)
    for name in ("alpha", "variance"):
        assert fit.predict(ALL_CELLS, name).isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize("origin", [0, 2000, 1.7e9])
def test_rows_that_keep_an_alias_are_predicted(origin):
    x = origin + np.arange(0.0, 6000, 1000)
    fit = poisson("y ~ x + z", {"y": CELLS["y"], "x": x, "z": 3 * x + 1})
    new = {"x": [origin + 1e4] * 2, "z": 3 * (origin + 1e4) + np.array([1, 101])}
    expected = poisson("y ~ x", {"y": CELLS["y"], "x": x}).predict(new)[0]
    assert_allclose(fit.predict(new), [expected, np.nan], rtol=1e-6)


def test_a_limit_is_predicted_only_where_every_way_to_it_agrees():
    fit = jc.fit("y ~ x", {"y": [0, 0, 1, 1], "x": [1, 2, 4, 5]}, family="binomial")
    assert_array_equal(fit.predict({"x": [0, 2, 2.5, 3.9, 4, 9]}), [0, 0, np.nan, np.nan, 1, 1])


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6))
def test_limits_agree_with_a_linear_program(seed):
    rng = np.random.default_rng(seed)
    X, new = (np.column_stack([np.ones(n), rng.normal(size=(n, 2))]) for n in (8, 20))
    y = X @ rng.normal(size=3) > 0
    constraints = {"A_ub": -X * (2 * y - 1)[:, None], "b_ub": np.zeros(8), "bounds": (-1, 1)}
    never_falls, never_rises = (
        np.array([linprog(sign * row, **constraints).fun > -1e-9 for row in new])
        for sign in (1, -1)
    )
    expected = np.select([never_falls, never_rises], [1, 0], np.nan)
    assert_array_equal(jc.fit_arrays(1 * y, X, family="binomial").predict(new), expected)


def test_a_hurdles_empty_group_has_a_mean_but_no_mu():
    data = {"y": [0, 2, 5, 1, 0, 0], "g": list("aaaabb")}
    fit = jc.fit("y ~ g", data, family="hurdle_poisson", zero="~ g")
    assert_allclose(fit.predict({"g": ["a", "b"]}), [2, 0])
    assert fit.predict({"g": ["a", "b"]}, "mu").isna().tolist() == [False, True]


def test_a_contrast_of_infinite_coefficients_keeps_its_variance():
    fit = poisson("y ~ g", {"y": [0, 0, 2, 4, 5, 7], "g": list("aabbcc")})
    assert np.isinf(fit.params).all()
    expected = np.log(2) ** 2 / (1 / 6 + 1 / 12)
    assert jc.wald(fit, "g[T.c] = g[T.b]").statistic == pytest.approx(expected)
    assert_allclose(fit.interval({"g": list("abc")}).se, np.sqrt([np.nan, 1.5, 3]))
    for hypothesis in ("g", "g[T.c] = 2 * g[T.b]"):
        with pytest.raises(ValueError, match="lrtest"):
            jc.wald(fit, hypothesis)


@pytest.mark.parametrize("options", [{}, {"cov": "sandwich"}, {"cov": "expected"}])
def test_variances_do_not_depend_on_the_origin_of_a_polynomial(options):
    year = np.repeat(np.arange(2010, 2021), 10)
    data = pd.DataFrame({"y": np.random.default_rng(0).poisson(5, 110), "t": year})
    formula, new = "y ~ t + I(t^2) + I(t^3)", pd.DataFrame({"t": [2010, 2015]})
    raw, centred = (poisson(formula, data - [0, origin], **options) for origin in (0, 2015))
    if not options:
        assert_allclose(raw.interval(new).se, [0.628374, 0.346312], rtol=1e-5)
    assert_allclose(raw.interval(new), centred.interval(new - 2015), rtol=1e-5)
    assert_allclose(jc.effects(raw, "t").se, jc.effects(centred, "t").se, rtol=1e-4)
    combined = [jc.wald(fit, "t, I(t^2), I(t^3)").statistic for fit in (raw, centred)]
    assert combined[0] == pytest.approx(combined[1], rel=1e-5)


def test_prediction_intervals_take_memory_near_the_results_size():
    fit = poisson("y ~ x", {"y": [0, 1, 0, 0, 1, 0], "x": [0, 1, 2, 3, 4, 5]})
    new = {"x": np.linspace(0, 5, 50_000)}
    tracemalloc.start()
    actual = fit.interval(new, "prediction")
    maximum = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert maximum < 60e6
    assert_allclose(actual.iloc[[0, -1]], fit.interval({"x": [0, 5]}, "prediction"))


def test_an_effect_that_takes_a_mean_to_infinity_is_infinite():
    data = {"y": [2, 3, 1, 0, 0, 4], "x": [1, 3, 5, 1, 2, 3], "g": list("aaabbb")}
    effect = jc.effects(poisson("y ~ x * g", data), "g").iloc[0]
    assert effect.estimate == np.inf
    assert np.isnan(effect.se)


def test_an_empty_cell_has_no_effect_even_beside_a_limit():
    fit = poisson("y ~ g * h", CELLS | {"y": [2, 4, 5, 7, 0, 0]})
    assert np.isnan(jc.effects(fit, "g").estimate.item())
