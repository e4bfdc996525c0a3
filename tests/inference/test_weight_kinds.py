"""The three meanings of weights, against R's glm, sandwich and survey (tests/r/weights.R)."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxcount as jc

R_DIRECTORY = Path(__file__).parents[1] / "r"
DATA, R = (pd.read_csv(R_DIRECTORY / f"weights_{name}.csv") for name in ("data", "results"))
N = len(DATA)
MODELS = {
    "poisson": ("count", {}),
    "quasipoisson": ("count", {}),
    "binomial": ("successes", {"trials": "trials"}),
    "quasibinomial": ("successes", {"trials": "trials"}),
    "gaussian": ("size", {}),
    "gamma": ("size", {}),
    "inverse_gaussian": ("size", {}),
}
every_glm = pytest.mark.parametrize("family", MODELS)
# R's sandwiches use the expected information, which is the observed one under these links.
canonical = pytest.mark.parametrize("family", list(MODELS)[:5])


def weighted(family, kind, data=DATA, **options):
    response, custom = MODELS.get(family, ("count", {}))
    options = {
        "weights": "copies" if kind == "frequency" else "w",
        "small_sample": False,
        **custom,
        **options,
    }
    return jc.fit(f"{response} ~ x + g", data, family=family, weight_kind=kind, **options)


def assert_as_in_r(family, kind, **actual):
    for name, values in actual.items():
        rows = R[(R.family == family) & (R.kind == kind) & (R.name == name)]
        assert len(rows)
        assert_allclose(values, rows.value.to_numpy().squeeze(), rtol=2e-5, err_msg=name)


@every_glm
def test_precision_weights_are_rs_prior_weights(family):
    fit = weighted(family, "precision", cov="expected")
    alpha = 1 if fit.family.discrete else fit.alpha
    pearson = fit.residuals("pearson") * np.sqrt(alpha)
    scale = np.sum(pearson**2) / (N - 3)
    assert fit.nobs == N
    assert_as_in_r(
        family,
        "precision",
        params=fit.params["mean"],
        unit_se=fit.se["mean"] / np.sqrt(alpha * fit.scale),
        deviance=fit.deviance,
        null_deviance=fit.null_deviance,
        pearson=pearson[:5],
        deviance_residuals=fit.residuals("deviance")[:5],
        leverage=fit.leverage()[:5],
        cooks=fit.cooks_distance()[:5] * (1 if fit.family.discrete else alpha / scale),
    )
    if fit.family.quasi:
        assert_as_in_r(family, "precision", scale=fit.scale)
    elif family in ("poisson", "binomial", "gaussian"):
        assert_as_in_r(family, "precision", loglik=fit.loglik)


def test_precision_weights_in_nb2_are_those_of_glm_nb():
    fit = weighted("nb2", "precision", cov="expected")
    actual = {"params": fit.params["mean"], "se": fit.se["mean"], "theta": fit.theta}
    assert_as_in_r("nb2", "precision", **actual, loglik=fit.loglik)


def test_precision_weights_divide_a_gammas_dispersion():
    fit = weighted("gamma", "precision")
    shape = DATA["w"] / fit.alpha
    rows = stats.gamma(shape, scale=fit.predict() / shape)
    assert fit.loglik == pytest.approx(rows.logpdf(DATA["size"]).sum())
    assert fit.bic == pytest.approx(4 * np.log(N) - 2 * fit.loglik)
    assert_allclose(fit.predict(DATA, "variance"), rows.var())
    assert_allclose(fit.residuals(), stats.norm.ppf(rows.cdf(DATA["size"])), atol=1e-6)
    assert stats.kstest(rows.cdf(fit.simulate(200, seed=1)).ravel(), "uniform").pvalue > 0.01


def test_a_prediction_interval_uses_the_new_rows_precision():
    fit, new = weighted("gaussian", "precision"), {"x": [1], "g": ["b"]}
    for actual in (
        fit.interval(new | {"w": [4]}, "prediction"),
        fit.interval(new, "prediction", weights=4),
    ):
        assert_as_in_r("gaussian", "precision", prediction=actual.drop(columns="se").iloc[0])
    assert np.isfinite(fit.interval(new)).all(axis=None)
    with pytest.raises(ValueError, match="Give weights="):
        fit.interval(new, "prediction")


@canonical
def test_sandwiches_with_precision_weights(family):
    plain, clustered = (
        weighted(family, "precision", cov="sandwich", cluster=c) for c in (None, "site")
    )
    assert_as_in_r(family, "precision", sandwich=plain.se["mean"], clustered=clustered.se["mean"])


@canonical
def test_sampling_weights_are_surveys(family):
    fit = weighted(family, "sampling")
    assert fit.nobs == N
    assert_as_in_r(
        family,
        "sampling",
        params=fit.params["mean"],
        se=fit.se["mean"] * np.sqrt(N / (N - 1)),
        clustered=weighted(family, "sampling", cluster="site").se["mean"],
    )


@canonical
def test_frequency_weights_are_repeated_rows(family):
    fit = weighted(family, "frequency", cov="sandwich")
    assert_as_in_r(family, "frequency", params=fit.params["mean"], sandwich=fit.se["mean"])


@pytest.mark.parametrize("unit", [1e-9, 1e9])
@pytest.mark.parametrize(
    ("family", "kind"),
    [("quasipoisson", "precision"), ("gaussian", "precision"), ("nb2", "sampling")],
)
def test_only_the_ratios_of_these_weights_matter(family, kind, unit):
    fit, scaled = (weighted(family, kind, weights=DATA["w"] * item) for item in (1, unit))
    assert_allclose(scaled.table().loc["mean"], fit.table().loc["mean"], rtol=1e-5)
    assert_allclose(jc.effects(scaled, "x"), jc.effects(fit, "x"), rtol=1e-5)


@pytest.mark.parametrize("kind", ["precision", "sampling"])
@pytest.mark.parametrize("family", ["quasipoisson", "gaussian"])
def test_a_row_of_no_weight_is_absent(family, kind):
    padded = weighted(family, kind, weights=DATA["w"] * (DATA.index >= 5))
    fewer = weighted(family, kind, DATA[5:])
    assert_allclose(padded.table(), fewer.table(), rtol=1e-5)
    assert padded.df_resid == fewer.df_resid
    assert padded.deviance == pytest.approx(fewer.deviance)


@pytest.mark.parametrize(("kind", "shares"), [("precision", None), ("sampling", DATA["w"])])
def test_effects_average_over_the_population(kind, shares):
    fit = weighted("poisson", kind)
    gaps = fit.predict(DATA.assign(g="b")) - fit.predict(DATA.assign(g="a"))
    assert jc.effects(fit, "g").estimate.item() == pytest.approx(np.average(gaps, weights=shares))


RATES = {"n": [12, 30, 9, 41, 25, 14], "e": [100, 200, 100, 200, 300, 100], "x": [0, 1] * 3}
SHARES = {"s": [2, 15, 9, 30], "n": [20, 30, 40, 50]}
SURVEY = {"y": [0, 1, 2, 3, 9], "w": [100, 200, 300, 200, 100]}


@pytest.mark.parametrize(
    ("formula", "data", "options", "kind", "se"),
    [
        ("I(n / e) ~ x", RATES, {"family": "quasipoisson", "weights": "e"}, "precision", 0.172258),
        ("I(s / n) ~ 1", SHARES, {"family": "quasibinomial", "weights": "n"}, "precision", 0.4692),
        (
            "y ~ 1",
            SURVEY,
            {"family": "poisson", "weights": "w", "cov": "sandwich"},
            "sampling",
            0.3404,
        ),
        ("y ~ 1", SURVEY, {"family": "gaussian", "weights": "w"}, "sampling", 0.3404 * 23 / 9),
        ("y ~ 1", SURVEY, {"family": "poisson", "weights": 0.5}, "precision", 7.5**-0.5),
    ],
)
def test_weights_must_say_what_they_mean_where_it_matters(formula, data, options, kind, se):
    with pytest.raises(ValueError, match=r"'frequency'.*'precision'.*'sampling'"):
        jc.fit(formula, data, **options)
    fit = jc.fit(formula, data, weight_kind=kind, small_sample=False, **options)
    assert fit.se["mean"].iloc[-1] == pytest.approx(se, rel=2e-4)


@pytest.mark.parametrize(
    ("family", "kind", "call"),
    [
        ("poisson", "sampling", lambda fit: fit.aic),
        ("poisson", "sampling", lambda fit: fit.simulate(1)),
        ("poisson", "sampling", lambda fit: fit.confint(method="profile")),
        ("poisson", "sampling", jc.dispersion_test),
        ("poisson", "precision", lambda fit: jc.bootstrap(fit, resample="parametric")),
        ("poisson", "precision", lambda fit: fit.interval(kind="prediction")),
        ("poisson", "precision", lambda fit: fit.residuals("quantile")),
        ("gaussian", "precision", jc.Scenario.from_fit),
        ("zi_nb2", "precision", None),
    ],
)
def test_what_has_no_meaning_is_refused_by_name(family, kind, call):
    with pytest.raises(ValueError, match=kind):
        call(weighted(family, kind))


def test_the_summary_shows_the_weights_and_the_real_number_of_rows():
    facts = jc.fit("y ~ 1", SURVEY, family="poisson", weights="w").summary().facts
    assert facts["Weights"] == "w (frequency), sum 900"
    assert facts["Rows"].startswith("5, counted as 900")
    assert "Log-likelihood" not in weighted("nb2", "sampling").summary().facts
