"""Offsets, exposures and frequency weights reach everything that is derived from a fit."""

import numpy as np
import pytest
from hard_cases import (
    N,
    assert_at_maximum,
    design,
    every_entry,
    fit_through,
    nb2_maximum,
    poisson_glm,
    sample,
)
from numpy.testing import assert_allclose, assert_array_equal

import jaxcount as jc

DATA = sample().assign(root=lambda d: np.sqrt(d["t"]), log_t=lambda d: np.log(d["t"]))
X, T, LOG_T = design("x", DATA), DATA["t"].to_numpy(), DATA["log_t"].to_numpy()
EXPECTED = nb2_maximum(DATA["y"], X, offset=LOG_T)
WEIGHTS = np.resize([1, 2, 0, 1], N)
REPEATED = DATA.iloc[np.repeat(np.arange(N), WEIGHTS)].reset_index(drop=True)
SPELLINGS = {
    "in the formula": ("y ~ x + offset(log(t))", {}),
    "exposure": ("y ~ x", {"exposure": "t"}),
    "offset": ("y ~ x", {"offset": "log_t"}),
    "both kinds": ("y ~ x + offset(log(root))", {"exposure": "root"}),
}


@pytest.fixture(scope="module", params=SPELLINGS)
def spelling(request):
    return SPELLINGS[request.param]


@pytest.fixture(scope="module")
def rates(spelling):
    formula, options = spelling
    return jc.fit(formula, DATA, **options)


def test_fit_uses_the_offset(rates):
    assert_at_maximum(rates, EXPECTED)


def test_null_model_keeps_the_offset(spelling):
    formula, options = spelling
    fit = jc.fit(formula, DATA, family="poisson", **options)
    null = poisson_glm(DATA["y"], np.ones((N, 1)), LOG_T)
    assert fit.null_deviance == pytest.approx(null.deviance, rel=1e-7)


def test_predictions_use_the_new_rows_offset(rates):
    new = DATA[:3].assign(t=4 * T[:3], root=2 * np.sqrt(T[:3]), log_t=np.log(4 * T[:3]))
    assert_allclose(rates.predict(), EXPECTED.mu, rtol=1e-5)
    assert_allclose(rates.predict(new), 4 * EXPECTED.mu[:3], rtol=1e-5)
    assert_allclose(rates.interval(new)["estimate"], 4 * EXPECTED.mu[:3], rtol=1e-5)
    assert_allclose(rates.distribution(new).mean(), 4 * EXPECTED.mu[:3], rtol=1e-5)


def test_effects_use_the_offset(rates):
    effect = jc.effects(rates, "x", kind="difference")["estimate"]
    assert_allclose(effect, [EXPECTED.params[1] * EXPECTED.mu.mean()], rtol=1e-5)


def test_simulation_and_bootstrap_use_the_offset(rates):
    Y, refits = rates.simulate(2000, seed=1), jc.bootstrap(rates, 20, seed=1)
    se = np.sqrt(EXPECTED.mu * (1 + EXPECTED.alpha * EXPECTED.mu) / len(Y))
    assert (np.abs(Y.mean(axis=0) - EXPECTED.mu) < 4.5 * se).all()
    for i in (0, 19):
        assert_at_maximum(refits[i], nb2_maximum(Y[i], X, offset=LOG_T))


@every_entry
@pytest.mark.parametrize(
    "options",
    [{"exposure": T}, {"offset": LOG_T}, {"exposure": np.sqrt(T), "offset": LOG_T / 2}],
    ids=["exposure", "offset", "both"],
)
def test_offsets_as_arrays(entry, options):
    assert_at_maximum(fit_through(entry, "x", DATA, **options), EXPECTED)


def test_each_response_of_a_batch_has_its_own_offset():
    fits = jc.fit_many(np.tile(DATA["y"], (2, 1)), X, offset=np.array([LOG_T, np.zeros(N)]))
    assert_at_maximum(fits[0], EXPECTED)
    assert_at_maximum(fits[1], nb2_maximum(DATA["y"], X))


@pytest.mark.parametrize("method", ["predict", "interval", "distribution"])
@pytest.mark.parametrize(("name", "values"), [("offset", LOG_T), ("exposure", T)])
def test_new_rows_never_borrow_an_array_offset(method, name, values):
    fit = jc.fit("y ~ x", DATA, **{name: values})
    with pytest.raises(ValueError, match=name):
        getattr(fit, method)(DATA)
    assert_allclose(fit.predict(DATA, **{name: values[::-1]}), EXPECTED.mu / T * T[::-1], rtol=1e-5)


def test_offset_in_the_dispersion_formula():
    expected = nb2_maximum(DATA["y"], X, dispersion_offset=LOG_T)
    fit = jc.fit("y ~ x", DATA, dispersion="~ 1 + offset(log(t))")
    assert_at_maximum(fit, expected)
    assert_allclose(fit.predict(DATA[:3]), expected.mu[:3], rtol=1e-5)
    assert_allclose(fit.predict(DATA[:3], what="alpha"), expected.alpha[:3], rtol=1e-5)
    refit = nb2_maximum(fit.simulate(20, seed=1)[0], X, dispersion_offset=LOG_T)
    assert_at_maximum(jc.bootstrap(fit, 20, seed=1)[0], refit)


def test_constant_dispersion_offset_moves_only_the_dispersion():
    expected = nb2_maximum(DATA["y"], X)
    expected.params[-1] -= 2
    assert_at_maximum(jc.fit("y ~ x", DATA.assign(c=2.0), dispersion="~ offset(c)"), expected)


@every_entry
@pytest.mark.parametrize(("name", "value"), [("exposure", 0), ("exposure", -1), ("weights", -1)])
def test_impossible_exposures_and_weights_name_the_rows(entry, name, value):
    values = np.ones(N)
    values[[17, 43]] = value
    with pytest.raises(ValueError, match=r"\b17\b.*\b43\b") as caught:
        fit_through(entry, "x", DATA, **{name: values})
    assert name in str(caught.value).lower()


@every_entry
def test_whole_weights_repeat_rows(entry):
    expected = nb2_maximum(REPEATED["y"], design("x", REPEATED))
    assert_at_maximum(fit_through(entry, "x", DATA, weights=WEIGHTS), expected)


@pytest.mark.parametrize("family", ["nb2", "quasipoisson"])
@pytest.mark.parametrize("attribute", ["nobs", "df_resid", "deviance", "null_deviance", "se"])
def test_weights_count_as_rows(family, attribute):
    weighted = jc.fit("y ~ x", DATA, family=family, weights=2 * WEIGHTS, weight_kind="frequency")
    repeated = jc.fit("y ~ x", DATA.iloc[np.repeat(np.arange(N), 2 * WEIGHTS)], family=family)
    assert_allclose(getattr(weighted, attribute), getattr(repeated, attribute), rtol=1e-5)


def test_whole_weights_resample_as_repeated_rows():
    weighted = jc.fit("y ~ x", DATA.assign(w=WEIGHTS), weights="w", exposure="t")
    repeated = jc.fit("y ~ x", REPEATED, exposure="t")
    assert_array_equal(weighted.simulate(200, seed=1), repeated.simulate(200, seed=1))
    refits, expected = (jc.bootstrap(fit, 200, seed=1) for fit in (weighted, repeated))
    assert_allclose(refits.params, expected.params, atol=1e-5)
    assert_allclose(refits.se, expected.se, rtol=1e-4)


@pytest.mark.parametrize("resample", ["simulate", "bootstrap", "gof"])
def test_fractional_weights_fit_but_do_not_simulate(resample):
    fit = jc.fit("y ~ x", DATA, weights=np.full(N, 0.5), weight_kind="frequency")
    assert fit.loglik == pytest.approx(nb2_maximum(DATA["y"], X).loglik / 2, abs=1e-6)
    with pytest.raises(ValueError, match="weights"):
        fit.simulate(20) if resample == "simulate" else getattr(jc, resample)(fit, 20)
