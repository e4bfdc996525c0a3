"""Penalised smooths. mgcv's fits are in tests/r."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import jaxcount as jc
from jaxcount.runtime import SolverPlan, use_plan

R_DIRECTORY = Path(__file__).parents[1] / "r"
DATA = pd.read_csv(R_DIRECTORY / "smooths_data.csv")
RESULTS = json.loads((R_DIRECTORY / "smooths_results.json").read_text())
NEW = pd.DataFrame(RESULTS["new"]).astype({"site": int})
GRID = pd.DataFrame({"x": np.linspace(0.02, 0.98, 25), "z": 0.0})


@pytest.fixture(scope="module")
def fit():
    return jc.fit("over ~ s(x) + z", DATA)


@pytest.mark.parametrize("case", RESULTS["cases"], ids=lambda x: f"{x['family']}, {x['formula']}")
def test_fit_matches_mgcv(case):
    fit = jc.fit(case["formula"], DATA, family=case["family"], dispersion=case["dispersion"])
    # For the others, mgcv has another convention for the dispersion, the information or `by=`.
    is_same = case["family"] in ("poisson", "binomial", "gaussian")
    is_same &= "by=z" not in case["formula"] and "|" not in case["formula"]
    tolerance = 1e-3 if is_same else 0.04
    interval = fit.interval(NEW, random="zero")
    mean = interval["estimate"]
    slope = {"gaussian": 1, "binomial": mean * (1 - mean)}.get(case["family"], mean)
    assert fit.status == "converged"
    assert_allclose(fit.smooths()["edf"], case["edf"], atol=tolerance)
    assert_allclose(fit.smooths()["p_value"], case["p_value"], atol=2e-4)
    assert_allclose(fit.predict(NEW, "link", random="zero"), case["link"], atol=tolerance / 4)
    assert_allclose(interval["se"] / slope, case["se"], rtol=tolerance)


def test_intervals_cover_the_curve_and_the_test_holds_its_level():
    rng, truth = np.random.default_rng(1), np.exp(1 + np.sin(6 * GRID.x.to_numpy()))
    responses = rng.poisson(np.exp(1 + np.sin(6 * DATA.x.to_numpy())), (200, len(DATA)))
    fits = jc.fit_many(responses, "~ s(x) + s(z)", data=DATA, family="poisson")
    lower, upper = fits.interval(GRID)[["lower", "upper"]].to_numpy().T.reshape(2, 200, -1)
    assert 0.93 < np.mean((lower < truth) & (truth < upper)) < 0.99
    assert 0.01 < (fits.smooths().xs("s(z)", level="term")["p_value"] < 0.05).mean() < 0.09


def test_straight_line_is_the_unpenalised_fit():
    formulas = "success ~ s(x) + s(z)", "success ~ s(x) + z"
    smooth, linear = (jc.fit(formula, DATA, family="binomial") for formula in formulas)
    assert smooth.rank == pytest.approx(linear.rank, abs=1e-3)
    assert smooth.aic == pytest.approx(linear.aic, abs=2e-3)
    assert_allclose(smooth.fitted, linear.fitted, atol=1e-4)


def test_bootstrap_keeps_the_curve_and_equals_single_fits(fit):
    refits, responses = jc.bootstrap(fit, 40, seed=1), fit.simulate(40, seed=1)
    assert_allclose(np.log(refits.predict(GRID)).mean(), np.log(fit.predict(GRID)), atol=0.15)
    single = fit.update(data=DATA.assign(over=responses[7]))
    assert_allclose(refits.predict(GRID).loc[7], single.predict(GRID), rtol=1e-3)
    assert refits.rank[7] == pytest.approx(single.rank, abs=2e-3)
    assert refits.loglik[7] == pytest.approx(single.loglik, abs=2e-3)


def test_loglik_is_that_of_the_fitted_distribution(fit):
    assert fit.loglik == pytest.approx(fit.distribution().logpmf(DATA.over).sum())


def test_fit_does_not_depend_on_units_or_on_how_rows_are_repeated(fit):
    rescaled = fit.update(data=DATA.assign(x=1e9 + 1e6 * DATA.x))
    assert_allclose(rescaled.fitted, fit.fitted, rtol=1e-3)
    weights = np.resize([1, 3], len(DATA))
    for family in ("poisson", "quasipoisson"):
        weighted = fit.update(family=family, weights=weights, weight_kind="frequency")
        repeated = fit.update(family=family, data=DATA.loc[DATA.index.repeat(weights)])
        assert_allclose(weighted.interval(GRID), repeated.interval(GRID), rtol=1e-3)


def test_absorbed_factor_equals_its_dummies():
    expected = jc.fit("grouped ~ C(site) + s(x)", DATA, family="poisson")
    with use_plan(SolverPlan(min_absorbed_level_count=5, min_absorbed_dummy_cost=0)):
        absorbed = expected.update()
    assert absorbed._results.factor
    assert_allclose(absorbed.fitted, expected.fitted, rtol=1e-3)
    assert_allclose(absorbed.smooths()["edf"], expected.smooths()["edf"], atol=2e-3)


def test_reports_and_resampling_take_smooths(fit):
    table = jc.anova(fit).loc["mean"]
    assert table.loc["s(x)", "p_value"] == fit.smooths()["p_value"].item()
    assert jc.wald(fit, "s(x)").p_value == fit.smooths()["p_value"].item()
    assert table.loc["z", "p_value"] == pytest.approx(fit.table().loc[("mean", "z"), "p_value"])
    assert "edf" in str(fit.summary()) and "[linear]" not in str(fit.summary())
    assert jc.lrtest(fit.update("~ x + z"), fit, draws=19, seed=1).p_value == 1 / 20
    assert jc.check_fit(fit, 19, seed=1).p_value > 0.05
    means = jc.means(fit, "x", at={"x": [0.5], "z": [0.0]}).table()
    assert_allclose(means["estimate"], fit.predict({"x": [0.5], "z": [0.0]}))
    assert jc.plot.effect(fit, "x", ax=Figure().subplots()).has_data()
    assert_allclose(pickle.loads(pickle.dumps(fit)).smooths(), fit.smooths())
    for bounds in (
        fit.confint(method="profile"),
        jc.bootstrap(fit, 39, resample="cases", seed=1).confint(),
    ):
        assert_allclose(bounds.loc[("mean", "z")], fit.confint().loc[("mean", "z")], atol=0.06)


def test_study_estimates_the_slope_beside_a_smooth(fit):
    study = jc.study(jc.Scenario.from_fit(fit), replicates=20, seed=1, progress=False)
    row = study.performance().query("term == 'z'").iloc[0]
    assert row["failed"] == 0
    assert abs(row["bias"]) < 0.04


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ("s(x):g", {}, "each smooth on its own"),
        ("I(2 * s(x))", {}, "each smooth on its own"),
        ("(s(x) | site)", {}, "by=g"),
        ("s(x, z)", {}, "one variable"),
        ("s(g)", {}, "needs numbers"),
        ("s(success)", {}, "needs 3 distinct values"),
        ("s(site, k=26)", {}, "distinct values, 25"),
        ("s(x, bs='tp')", {}, "bs"),
        ("s(day, bs='cc', knots=[0, 300])", {}, "outside the cycle"),
        ("s(x)", {"cluster": "site"}, "robust"),
        ("s(x)", {"estimator": "firth"}, "firth"),
    ],
)
def test_unsupported_smooth_is_refused(terms, options, message):
    with pytest.raises(ValueError, match=message):
        jc.fit(f"count ~ {terms}", DATA, **options)
