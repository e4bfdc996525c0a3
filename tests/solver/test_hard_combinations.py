"""Features of the analysis, each on a model or state that strains it."""

import jax
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hard_cases import sample
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxcount as jc
from benchmarks._model import Model

DATA = sample()


@pytest.mark.parametrize("dispersion_link", ["log", "inverse"])
def test_truncated_counts_at_the_log_series_limit(dispersion_link):
    y = np.array([1] * 40 + [2] * 8 + [3, 3, 3, 5, 9, 20, 50])
    with pytest.warns(jc.SeparationWarning):
        fit = jc.fit("y ~ 1", {"y": y}, family="truncated_nb2", dispersion_link=dispersion_link)
    p = optimize.brentq(lambda p: stats.logser.mean(p) - y.mean(), 0.1, 0.99)
    assert fit.se.isna().all()
    assert fit.loglik == pytest.approx(stats.logser.logpmf(y, p).sum(), abs=1e-6)
    assert_allclose(fit.distribution().pmf(y), stats.logser.pmf(y, p), rtol=1e-4)
    assert_allclose(fit.predict(), y.mean(), rtol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{"family": name} for name in ("zi_poisson", "hurdle_nb1", "gaussian", "betabinomial")]
    + [{"link": "sqrt"}, {"family": "binomial", "link": "cloglog"}],
    ids=str,
)
def test_reverse_mode_gradients_equal_forward_ones(options):
    params = np.full(len(jc.families.as_family(options.get("family", "nb2")).parts), 0.8)

    def loglik(params):
        return jc.loglik(params, np.arange(4), np.ones((4, 1)), trials=3, **options)

    with jax.enable_x64():
        reverse, forward = (jax.jit(mode(loglik))(params) for mode in (jax.grad, jax.jacfwd))
    assert np.isfinite(reverse).all()
    assert_allclose(reverse, forward)


def test_loglik_of_a_negative_mean_is_minus_infinity():
    assert (
        jc.loglik([-1.0], np.zeros(2), np.ones((2, 1)), family="poisson", link="identity")
        == -np.inf
    )


def test_rows_without_trials_are_not_observations():
    data = pd.DataFrame({"k": [0, 0, 0, 1, 4, 2, 5], "m": [0, 0, 0, 5, 5, 5, 5]})
    fit = jc.fit("k ~ 1", data, family="quasibinomial", trials="m")
    scale = np.sum((data["k"][3:] - 3) ** 2) / (5 * 0.6 * 0.4) / 3
    assert (fit.nobs, fit.df_resid) == (4, 3)
    assert_allclose([fit.scale, fit.se.item()], [scale, np.sqrt(scale / (20 * 0.6 * 0.4))])
    assert not fit.interval().iloc[0].any()


def test_effect_of_a_separated_level_has_no_standard_error_but_others_do():
    with pytest.warns(jc.SeparationWarning):
        fit = jc.fit("y ~ x + g", DATA.assign(y=DATA["y"] * (DATA["g"] == "a")), family="poisson")
    assert jc.effects(fit, "g")[["se", "p_value", "lower"]].isna().all(axis=None)
    ratio = jc.effects(fit, "x", kind="ratio")
    assert_allclose(ratio["se"] / ratio["estimate"], fit.se["mean"]["x"], rtol=1e-5)


def test_effects_that_the_design_cannot_tell_are_nan():
    unseen = jc.fit("y ~ x + g", DATA, weights=1.0 * (DATA["g"] == "a"))
    assert jc.effects(unseen, "g").isna().all(axis=None)
    twice, once = jc.fit("y ~ x + I(2 * x)", DATA), jc.fit("y ~ x", DATA)
    assert_allclose(jc.effects(twice, "x"), jc.effects(once, "x"), rtol=1e-5)


def test_effect_of_a_skewed_covariate_that_includes_zero():
    x = np.r_[0, np.geomspace(1, 1e7, len(DATA) - 1)]
    fit = jc.fit("y ~ log(x + 1)", DATA.assign(x=x), family="poisson")
    expected = np.mean(fit.predict() * fit.params.iloc[1] / (x + 1))
    assert jc.effects(fit, "x")["estimate"].item() == pytest.approx(expected, rel=1e-4)


def test_gaussian_prediction_interval_is_the_t_interval():
    expected = smf.ols("t ~ x", DATA[:6]).fit().get_prediction(DATA[6:9]).conf_int(obs=True)
    actual = jc.fit("t ~ x", DATA[:6], family="gaussian").interval(DATA[6:9], kind="prediction")
    assert_allclose(actual[["lower", "upper"]], expected, atol=1e-3)


def test_interval_for_a_truncated_mean_stays_above_one():
    fit = jc.fit("y ~ 1", {"y": [1] * 18 + [2, 2]}, family="truncated_poisson")
    assert (fit.interval()["lower"] == 1).all()


def test_expected_information_refuses_an_endless_sum():
    with pytest.raises(ValueError, match="hessian"):
        jc.fit("y ~ 1", {"y": np.array([3, 5, 9, 14, 7]) * 10**6}, family="nb1", cov="expected")


def test_a_model_with_no_parameters():
    formula = "y ~ 0 + offset(log(t))"
    fit = jc.fit(formula, DATA, family="poisson")
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(DATA["y"], DATA["t"]).sum())
    assert fit.confint(method="profile").empty
    assert jc.fit(formula, DATA, family="poisson", cluster="g").cov.empty
    assert jc.gof(fit, 99, seed=1).p_value == 0.01


def test_a_small_sample_tries_each_level_at_the_boundary():
    """The last level is nearly exact, and the mean follows it once its alpha is 0."""
    rng, g = np.random.default_rng(0), np.arange(12) % 3
    X, Z = np.column_stack([np.ones(12), np.arange(12) % 2]), np.eye(3)[g]
    mu, alpha = np.exp(X @ [10, 0.5]), np.array([0.02, 0.01, 1e-12])[g]
    Y = rng.poisson(mu * rng.gamma(1 / alpha, alpha, (300, 12)))
    truth = np.where(
        g < 2, stats.nbinom.logpmf(Y, 1 / alpha, 1 / (1 + alpha * mu)), stats.poisson.logpmf(Y, mu)
    )
    assert (jc.fit_many(Y, X, Z).loglik > truth.sum(axis=1)).all()


def test_a_peak_with_an_alpha_past_its_links_limit_has_its_true_height():
    data = {
        "y": [197014, 88651, 6, 36559, 1636],
        "x": [-2.252, -0.817, -0.492, -2.522, 1.5],
        "z": [-0.025, 0.288, 0.797, 0.429, 2.567],
    }
    fit = jc.fit("y ~ x", data, family="truncated_nb2", dispersion="~ z", small_sample=False)
    X, Z = (np.column_stack([np.ones(5), data[name]]) for name in "xz")
    model, y = Model("truncated_nb2", {"mean": X, "dispersion": Z}, None), np.array(data["y"])
    assert fit.status == "converged"
    assert (Z @ fit.params["dispersion"]).max() > jc.families.EXPONENT_LIMIT
    expected = optimize.minimize(lambda p: -model.loglik(y, p), fit.params, method="Nelder-Mead")
    assert fit.loglik == pytest.approx(-expected.fun, abs=1e-6)


def test_gamma_responses_that_span_a_hundred_orders_of_magnitude():
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(21), rng.normal(size=(21, 3))])
    Y = rng.gamma(1 / 30, 30 * 1e5, (200, 21))
    fits = jc.fit_many(Y, X, family="gamma")
    alpha = np.exp(fits.params["dispersion"].to_numpy())
    mu = np.exp(fits.params["mean"].to_numpy() @ X.T)
    assert_allclose(fits.loglik, stats.gamma.logpdf(Y, 1 / alpha, scale=alpha * mu).sum(axis=1))
    assert_allclose((Y / mu - 1) @ X, 0, atol=1e-4)
