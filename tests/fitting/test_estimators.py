"""REML and Firth's estimator, against R, closed forms and direct maximisation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxcount as jc

R = Path(__file__).parents[1] / "r"
DATA = pd.read_csv(R / "estimators_data.csv")
X = np.column_stack([np.ones(36), DATA.x, DATA.g == "b", DATA.g == "c"])


def from_r(package, name):
    return pd.read_csv(R / f"estimators_{package}.csv").query("name == @name")


@pytest.mark.parametrize(
    ("name", "response", "options"),
    [
        ("nb2", "y", {}),
        ("nb2_dispersion", "y", {"dispersion": "~ x"}),
        ("nb1", "y", {"family": "nb1"}),
        ("zi_nb2", "z", {"family": "zi_nb2"}),
        ("gamma", "v", {"family": "gamma"}),
        ("gaussian", "v", {"family": "gaussian"}),
    ],
)
def test_reml_is_that_of_glmmtmb(name, response, options):
    fit = jc.fit(f"{response} ~ x + g", DATA, estimator="reml", small_sample=False, **options)
    expected = from_r("glmmTMB", name)
    assert fit.status == "converged"
    assert_allclose(fit.params["mean"], expected.estimate, atol=2e-5)
    assert_allclose(fit.se["mean"], expected.se, rtol=1e-4)
    assert_allclose(fit.loglik, expected.loglik, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "response", "options"),
    [
        ("logit", "split", {"family": "binomial"}),
        ("probit", "s", {"family": "binomial", "link": "probit", "trials": "m"}),
        ("cloglog", "split", {"family": "binomial", "link": "cloglog"}),
        ("poisson", "none", {"family": "poisson"}),
    ],
)
def test_firth_is_that_of_brglm2_and_finite_under_separation(name, response, options):
    fit = jc.fit(f"{response} ~ x + g", DATA, estimator="firth", **options)
    expected = from_r("brglm2", name)
    assert fit.status == "converged"
    assert_allclose(fit.params, expected.estimate, atol=1e-5)
    assert_allclose(fit.se, expected.se, rtol=1e-5)


def test_firth_with_a_dispersion_is_the_direct_maximum():
    def penalised(params):
        mu, alpha = np.exp(X @ params[:4]), np.exp(params[4])
        loglik = stats.nbinom.logpmf(DATA.none, 1 / alpha, 1 / (1 + alpha * mu)).sum()
        return loglik + np.linalg.slogdet(X.T * (mu / (1 + alpha * mu)) @ X)[1] / 2

    direct = optimize.minimize(lambda params: -penalised(params), np.zeros(5))
    fit = jc.fit("none ~ x + g", DATA, estimator="firth")
    assert_allclose(fit.params, direct.x, atol=1e-4)
    assert_allclose(fit.loglik, -direct.fun, atol=1e-7)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(1, 9)), min_size=2, max_size=4))
def test_firth_adds_a_half_to_each_cell_of_a_saturated_table(cells):
    successes, trials = np.array([(min(cell), cell[1]) for cell in cells]).T
    design = np.eye(len(cells))[:, [0, *range(len(cells))]]
    fit = jc.fit_arrays(successes, design, family="binomial", trials=trials, estimator="firth")
    assert_allclose(fit.params.dropna(), special.logit((successes + 0.5) / (trials + 1)), atol=1e-7)


def test_reml_of_a_gaussian_is_the_residual_variance_in_any_units():
    variance = np.linalg.lstsq(X, DATA.v)[1][0] / 32
    for unit in (1e-6, 1e8):
        fit = jc.fit_arrays(DATA.v * unit, X, family="gaussian", estimator="reml")
        assert_allclose(fit.alpha, variance * unit**2, rtol=1e-7)


def test_reml_gives_a_gaussian_the_intervals_of_least_squares():
    ml, reml = (
        jc.fit("v ~ x + g", DATA[:9], family="gaussian", estimator=e) for e in ("ml", "reml")
    )
    for method in ("wald", "profile"):
        assert_allclose(reml.confint(method=method)[:4], ml.confint()[:4], atol=1e-4)


def test_reml_leaves_out_a_level_that_is_separated():
    with pytest.warns(jc.SeparationWarning):
        fit = jc.fit("none ~ x + g", DATA, estimator="reml")
    rest = jc.fit("none ~ x + g", DATA[DATA.g != "c"], estimator="reml")
    assert fit.params["mean", "g[T.c]"] == -np.inf
    assert_allclose(fit.params[rest.labels], rest.params, atol=1e-6)


@pytest.mark.parametrize("estimator", ["reml", "firth"])
def test_a_batch_and_a_bootstrap_give_what_single_fits_do(estimator):
    fit = jc.fit_arrays(DATA.y, X, estimator=estimator)
    responses = fit.simulate(12, seed=1)
    item = [jc.fit_arrays(y, X, estimator=estimator).params for y in responses[:3]]
    assert_allclose(jc.fit_many(responses, X, estimator=estimator).params[:3], item, atol=1e-6)
    assert_allclose(jc.bootstrap(fit, 12, seed=1).params[:3], item, atol=1e-6)


def test_frequency_weights_repeat_rows():
    weights = np.arange(36) % 3
    for estimator in ("reml", "firth"):
        weighted = jc.fit("y ~ x", DATA, weights=weights, estimator=estimator)
        repeated = jc.fit("y ~ x", DATA.loc[DATA.index.repeat(weights)], estimator=estimator)
        assert_allclose([*weighted.params, weighted.loglik], [*repeated.params, repeated.loglik])


def test_firths_ratio_holds_the_larger_models_penalty_and_agrees_with_its_profile():
    def penalised(beta):
        p = special.expit(X[:, [0, 2, 3]] @ beta)
        log_det = np.linalg.slogdet(X.T * (p * (1 - p)) @ X)[1]
        return stats.bernoulli.logpmf(DATA.split, p).sum() + log_det / 2

    options = {"family": "binomial", "estimator": "firth"}
    small, large = (jc.fit(f"split ~ {terms}", DATA, **options) for terms in ("g", "x + g"))
    null = -optimize.minimize(lambda beta: -penalised(beta), np.zeros(3)).fun
    test = jc.lrtest(small, large)
    assert_allclose(test.statistic, 2 * (large.loglik - null), rtol=1e-7)
    limits = large.confint(1 - test.p_value, method="profile").loc["mean", "x"]
    assert abs(limits.lower) < 1e-3
    assert np.isfinite(large.confint(method="profile")).all(axis=None)
    batches = (jc.fit_many([DATA.split] * 2, item, **options) for item in (X[:, [0, 2, 3]], X))
    assert_allclose(jc.lrtest(*batches).statistic, test.statistic)


def test_only_like_objectives_are_compared():
    def fit(formula="y ~ x + g", estimator="reml", **options):
        return jc.fit(formula, DATA, estimator=estimator, small_sample=False, **options)

    gain = np.subtract(
        *(from_r("glmmTMB", item).loglik.iloc[0] for item in ("nb2_dispersion", "nb2"))
    )
    test = jc.lrtest(fit("y ~ g + x"), fit(dispersion="~ x"))
    assert_allclose(test.statistic, 2 * gain, atol=1e-5)
    with pytest.raises(ValueError, match="the same one"):
        jc.lrtest(fit("y ~ x"), fit())
    with pytest.raises(ValueError, match="same estimator"):
        jc.lrtest(fit("y ~ x", "ml"), fit())
    with pytest.raises(ValueError, match="Firth's penalty"):
        jc.compare({"a": fit("y ~ x", "firth"), "b": fit(estimator="firth")})


def test_the_default_estimator_leaves_a_methods_key_alone():
    keys = [jc.Method("y ~ x", estimator=item).key for item in ("ml", "reml", "firth")]
    assert keys[0] == jc.Method("y ~ x").key
    assert len(set(keys)) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "REML "}, "estimator"),
        ({"estimator": "reml", "family": "quasipoisson"}, "quasipoisson has none"),
        ({"estimator": "firth", "family": "zi_nb2"}, "not zi_nb2"),
        ({"estimator": "firth", "link": "identity"}, "link='log'"),
        ({"estimator": "firth", "weights": "m", "weight_kind": "sampling"}, "sampling"),
        ({"estimator": "reml", "solver": "lbfgs"}, "lbfgs"),
    ],
)
def test_an_estimator_is_refused_where_it_has_no_meaning(options, message):
    with pytest.raises(ValueError, match=message):
        jc.fit("y ~ x", DATA, **options)


def test_reml_of_sparse_genes_is_separated_wherever_maximum_likelihood_is():
    design = {"paired": [0, 0, 1, 1, 0, 1, 1], "treated": [0, 0, 0, 0, 1, 1, 1]}
    counts = np.random.default_rng(1).poisson(0.3, (24, 7))
    ml, reml = (
        jc.fit_many(counts, "~ paired + treated", data=design, estimator=name)
        for name in ("ml", "reml")
    )
    is_separated = ml.status == "separated"
    assert is_separated.sum() >= 10 and reml.status[is_separated].eq("separated").all()


def test_reml_has_no_finite_dispersion_with_fewer_positive_counts_than_coefficients():
    data = {"y": [0, 0, 0, 1, 1, 0, 0], "a": [0, 0, 1, 1, 0, 1, 1], "b": [0, 0, 0, 0, 1, 1, 1]}
    exposure = [13.97, 21.91, 8.36, 9.84, 18.67, 9.57, 10.34]
    with pytest.warns(jc.SeparationWarning):
        fit = jc.fit("y ~ a + b", data, exposure=exposure, estimator="reml")
    assert fit.status == "separated" and not np.isfinite(fit.params["dispersion"].item())
