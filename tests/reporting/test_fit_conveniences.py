"""Updating a fit, and reading its coefficients, ratios and probabilities."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxcount as jc

RNG = np.random.default_rng(3)
DATA = pd.DataFrame({"x": RNG.normal(size=40), "z": RNG.normal(size=40), "g": list("ab") * 20})
DATA = DATA.assign(y=RNG.negative_binomial(3, 0.4, 40), n=30, gappy=DATA.z.where(DATA.index > 4))


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ x", ". ~ . + g", "y ~ x + g"),
        ("y ~ x + gappy", "~ . - gappy", "y ~ x"),
        ("y ~ x + z", "~ . * g", "y ~ (x + z) * g"),
        ("y ~ 0 + g", "I(2 * y) ~ . + I(0.5 * x)", "I(2 * y) ~ 0 + g + I(0.5 * x)"),
        ("y ~ x", "y ~ g", "y ~ g"),
    ],
)
def test_an_update_is_the_fit_of_the_new_formula(old, change, new):
    data, exposure = DATA.copy(), np.linspace(1, 2, 40)
    fit = jc.fit(old, data, family="poisson", exposure=exposure)
    fresh = jc.fit(new, data, family="poisson", exposure=exposure)
    data.loc[:, "y"], exposure[:] = 0, 5
    pd.testing.assert_frame_equal(fit.update(change).table(), fresh.table())
    restored = pickle.loads(pickle.dumps(fit))
    pd.testing.assert_frame_equal(restored.update(change, data=DATA).table(), fresh.table())
    assert fit.formula == old


def test_an_update_changes_and_removes_options():
    fit = jc.fit("y ~ x", DATA, dispersion="~ g")
    assert list(fit.update(dispersion="~ . + z").params["dispersion"].index[1:]) == ["g[T.b]", "z"]
    changed = fit.update(family="binomial", trials="n", dispersion=None, data=DATA[:30])
    assert changed.loglik == jc.fit("y ~ x", DATA[:30], family="binomial", trials="n").loglik
    with pytest.raises(TypeError, match="Did you mean 'family'"):
        fit.update(famly="nb1")


def test_arrays_and_batches_are_updated_too():
    X, Y = DATA[["n", "x"]], pd.DataFrame([DATA.y, DATA.y[::-1].values], ["p", "q"])
    fit = jc.fit_arrays(DATA.y, X)
    assert fit.formula is None
    assert fit.update(family="poisson").params.equals(
        jc.fit_arrays(DATA.y, X, family="poisson").params
    )
    fits = jc.fit_many(Y, "~ x", data=DATA)
    assert fits.update("~ . + g").params.equals(jc.fit_many(Y, "~ x + g", data=DATA).params)
    with pytest.raises(ValueError, match="Give X="):
        fit.update("~ x")
    with pytest.raises(ValueError, match="member"):
        fits[0].update("~ 1")


def test_a_bare_term_is_the_means():
    fit, fits = jc.fit("y ~ x + z", DATA), jc.fit_many([DATA.y], "~ x", data=DATA)
    assert fit.params["x"] == fit.params["mean", "x"] == fit.params["mean"]["x"]
    assert fit.se["dispersion:Intercept"] == fit.se.iloc[-1]
    assert_array_equal(fit.params[["z", "x"]], fit.params.iloc[[2, 1]])
    assert fits.params["x"].equals(fits.params["mean", "x"])
    with pytest.raises(KeyError, match="Did you mean 'Intercept'"):
        fit.params["intercept"]


def test_ratios_are_those_of_the_groups_means():
    fit = jc.fit("y ~ g", DATA, family="poisson")
    a, b = DATA.groupby("g").y.sum()
    se = np.sqrt(1 / a + 1 / b)
    actual = fit.table(exponentiate=True).iloc[1]
    expected = b / a * np.array([1, se, *np.exp(stats.norm.interval(0.95, scale=se))])
    assert_allclose(actual[["estimate", "se", "lower", "upper"]], expected, rtol=1e-6)
    assert actual.p_value == fit.table().p_value.iloc[1]
    with pytest.raises(ValueError, match="identity link"):
        fit.update(link="identity").table(exponentiate=True)


def test_no_p_value_is_zero():
    assert 0 < jc.fit("I(100 * y) ~ 1", DATA, family="poisson").table().p_value.item() < 1e-300


def test_probabilities_by_row_and_count():
    fit, fits = (
        jc.fit("y ~ x", DATA, family="poisson"),
        jc.fit_many([DATA.n, DATA.y], "~ x", data=DATA, family="poisson"),
    )
    expected = stats.poisson.pmf(np.arange(DATA.y.max() + 1), fit.fitted.to_numpy()[:, None])
    assert_allclose(fit.probabilities(), expected)
    assert_allclose(fits.probabilities(DATA[3:6], [0, 2]).loc[1], expected[3:6, [0, 2]], rtol=1e-6)


def test_a_probability_of_success_needs_no_trials():
    fit = jc.fit("y ~ 1", DATA, family="binomial", trials="n")
    assert fit.predict({"x": [0]}, "mu").item() == pytest.approx(DATA.y.mean() / 30)
    with pytest.raises(ValueError, match="give trials=1"):
        fit.interval({"x": [0]})


def test_a_fractional_count_is_pointed_to_a_quasi_family():
    with pytest.raises(ValueError, match="quasipoisson"):
        jc.fit("I(y / 2) ~ x", DATA, family="poisson")
