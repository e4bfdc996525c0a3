"""Agreement with R, whose results `r/reference.R` wrote beside itself, and with statsmodels."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jaxcount as jc

R_DIRECTORY = Path(__file__).parents[1] / "r"
DATA = pd.read_csv(R_DIRECTORY / "data.csv")
R = json.loads((R_DIRECTORY / "results.json").read_text())
WITH_ROWS = [name for name, result in R["expected"].items() if "leverage" in result]


@cache
def fit_like(group, name):
    """Our fit of the model that R fitted, and R's result."""
    result = R[group][name]
    options = dict(result["call"], **({"cov": "expected"} if group != "observed" else {}))
    return jc.fit(options.pop("formula"), DATA, small_sample=False, **options), result


def statsmodels_fit(family, terms, **options):
    """statsmodels' Poisson or NB2 fit of the column named after the family."""
    model = {"poisson": smf.poisson, "nb2": smf.negativebinomial}[family]
    model = model(f"{family} ~ {terms}", DATA)
    start = model.fit(disp=False, maxiter=500).params
    return model.fit(start.to_numpy(), method="newton", tol=1e-12, disp=False, **options)


@pytest.mark.parametrize("name", R["observed"])
def test_maximum_and_observed_information(name):
    fit, r = fit_like("observed", name)
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(r["loglik"], abs=1e-6)
    assert_allclose(fit.params, r["params"], atol=1e-5)
    assert_allclose(fit.se, r["se"], rtol=1e-4)


@pytest.mark.parametrize("name", [name for name, r in R["observed"].items() if "cov" in r])
def test_covariance_across_parts(name):
    fit, r = fit_like("observed", name)
    scale = np.outer(r["se"], r["se"])
    assert_allclose(fit.cov / scale, r["cov"] / scale, atol=1e-4)


@pytest.mark.parametrize(
    ("group", "name"),
    [(group, name) for group in ["observed", "expected", "quasi"] for name in R[group]],
)
def test_predicted_mean_is_the_expected_response(group, name):
    fit, r = fit_like(group, name)
    rows = len(r["mean"])
    assert_allclose(fit.predict()[:rows], r["mean"], rtol=2e-5)
    assert_allclose(fit.predict(DATA[:rows]), r["mean"], rtol=2e-5)


@pytest.mark.parametrize(
    ("name", "power"), [("gaussian", 0), ("nb1", 1), ("gamma", 2), ("inverse_gaussian", 3)]
)
def test_variance_in_terms_of_alpha(name, power):
    fit, r = fit_like("observed", name)
    alpha = np.exp(r["params"][4] + r["params"][5] * DATA["z"])
    factor = 1 + alpha if name == "nb1" else alpha
    assert_allclose(fit.predict(what="variance"), factor * fit.predict() ** power, rtol=1e-4)


@pytest.mark.parametrize("name", ["zi_poisson", "hurdle_poisson"])
def test_zero_part_is_constant_by_default(name):
    fit = jc.fit(f"{name} ~ x + g", DATA, family=name, exposure="t")
    assert list(fit.params["zero"].index) == ["Intercept"]
    assert fit.loglik < R["observed"][name]["loglik"]


@pytest.mark.parametrize("name", R["expected"])
def test_expected_information_is_what_glm_prints(name):
    fit, r = fit_like("expected", name)
    assert fit.status == "converged"
    assert_allclose([fit.loglik, fit.aic, fit.bic], [r["loglik"], r["aic"], r["bic"]], atol=1e-5)
    assert_allclose(fit.params["mean"], r["params"], atol=1e-5)
    assert_allclose(fit.se["mean"], r["se"], rtol=1e-4)


@pytest.mark.parametrize("name", ["nb2", "nb2_identity"])
def test_theta_is_what_glm_nb_prints(name):
    fit, r = fit_like("expected", name)
    assert fit.theta == pytest.approx(r["theta"], rel=1e-5)
    assert fit.theta * fit.se["dispersion"].item() == pytest.approx(r["theta_se"], rel=1e-3)


@pytest.mark.parametrize(
    ("group", "name"), [(group, name) for group in ["expected", "quasi"] for name in R[group]]
)
def test_deviances(group, name):
    fit, r = fit_like(group, name)
    assert fit.deviance == pytest.approx(r["deviance"], rel=1e-5)
    assert fit.null_deviance == pytest.approx(r["null_deviance"], rel=1e-5)


@pytest.mark.parametrize("name", R["quasi"])
def test_quasi_families(name):
    fit, r = fit_like("quasi", name)
    assert fit.scale == pytest.approx(r["scale"], rel=1e-6)
    assert_allclose(fit.params["mean"], r["params"], atol=1e-6)
    assert_allclose(fit.se["mean"], r["se"], rtol=1e-5)
    assert_allclose(fit.table()["p_value"]["mean"], r["p_value"], rtol=1e-3)


@pytest.mark.parametrize("kind", ["pearson", "deviance"])
@pytest.mark.parametrize("name", WITH_ROWS)
def test_residuals(name, kind):
    fit, r = fit_like("expected", name)
    assert_allclose(fit.residuals(kind), r[f"{kind}_residuals"], atol=1e-5)


@pytest.mark.parametrize("measure", ["leverage", "cooks_distance"])
@pytest.mark.parametrize("name", WITH_ROWS)
def test_influence(name, measure):
    fit, r = fit_like("expected", name)
    values = getattr(fit, measure)()
    assert values.index.equals(DATA.index)
    assert_allclose(values, r[measure], rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize(("name", "options"), [("plain", {}), ("clustered", {"cluster": "site"})])
def test_poisson_sandwich(name, options):
    options = {"cov": "sandwich", "small_sample": False, **options}
    fit = jc.fit("poisson ~ x + g", DATA, family="poisson", exposure="t", **options)
    assert_allclose(fit.cov, R["robust"][name], rtol=1e-5, atol=1e-9)


@pytest.mark.parametrize("cluster", [None, "site"])
def test_nb2_sandwich(cluster):
    groups = DATA[cluster].to_numpy() if cluster else np.arange(len(DATA))
    keywords = {"groups": groups, "use_correction": False}
    peer = statsmodels_fit("nb2", "x + z + w", cov_type="cluster", cov_kwds=keywords)
    clusters = len(set(groups))
    factor = clusters / (clusters - 1) if cluster else 1
    to_log_alpha = np.diag([1, 1, 1, 1, 1 / peer.params["alpha"]])
    expected = factor * to_log_alpha @ peer.cov_params().to_numpy() @ to_log_alpha
    fit = jc.fit("nb2 ~ x + z + w", DATA, cov="sandwich", cluster=cluster, small_sample=False)
    assert_allclose(fit.cov, expected, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("family", ["poisson", "nb2"])
def test_average_derivative(family):
    peer = statsmodels_fit(family, "x + g").get_margeff().summary_frame().loc["x"]
    fit = jc.fit(f"{family} ~ x + g", DATA, family=family)
    effect = jc.effects(fit, "x", kind="difference")
    assert list(effect.columns) == list(fit.table().columns)
    columns = ["estimate", "se", "statistic", "lower", "upper"]
    assert_allclose(effect[columns], [peer.iloc[[0, 1, 2, 4, 5]]], rtol=1e-4)


@pytest.mark.parametrize("family", ["poisson", "nb2"])
def test_contrast_of_two_levels(family):
    peer = statsmodels_fit(family, "I(g == 'b') + x + z").get_margeff(dummy=True)
    data = DATA.assign(arm=np.where(DATA["g"] == "b", "treated", "control"))
    fit = jc.fit(f"{family} ~ arm + x + z", data, family=family)
    effect = jc.effects(fit, "arm", kind="difference")
    assert_allclose(effect[["estimate", "se"]], [[peer.margeff[0], peer.margeff_se[0]]], rtol=1e-4)


def test_contrasts_of_three_levels_use_each_rows_exposure():
    fit, r = fit_like("observed", "nb2")
    intercept, slope, *levels = r["params"][:4]
    reference = np.mean(DATA["t"] * np.exp(intercept + slope * DATA["x"]))
    effect = jc.effects(fit, "g", kind="difference")
    assert_allclose(effect["estimate"], reference * np.expm1(levels), rtol=1e-4)


@pytest.mark.parametrize(("column", "terms"), [("x", slice(1, 2)), ("g", slice(2, 4))])
def test_rate_ratios(column, terms):
    fit, r = fit_like("observed", "nb2")
    ratio = np.exp(r["params"][terms])
    effect = jc.effects(fit, column, kind="ratio")
    assert_allclose(effect["estimate"], ratio, rtol=1e-5)
    assert_allclose(effect["se"], ratio * r["se"][terms], rtol=1e-4)
