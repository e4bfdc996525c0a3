"""Several absorbed factors, against least squares and statsmodels with dummies."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg

import jaxcount as jc
from jaxcount.runtime import SolverPlan, use_plan

THREE_WAY = "C(i):C(t) + C(j):C(t) + C(i):C(j)"
PPML = {"family": "poisson", "cluster": "i:j", "small_sample": False}

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.SeparationWarning")


@pytest.fixture(autouse=True)
def _absorb_small_factors():
    with use_plan(SolverPlan(min_absorbed_level_count=5, min_absorbed_dummy_cost=0)):
        yield


def generate_trade(country_count=7, year_count=4, log_mean=2.0, seed=0):
    rng = np.random.default_rng(seed)
    i, j, t = np.indices((country_count, country_count, year_count)).reshape(3, -1)
    by_year, by_pair = rng.normal(size=(3, country_count, year_count)), rng.normal(size=(99, 99))
    data = pd.DataFrame({"i": i, "j": j, "t": t, "distance": by_pair[i, j]})
    data["x"], data["w"] = rng.normal(size=len(i)) + by_year[2, i, t], rng.integers(2, size=len(i))
    predictor = log_mean + 0.3 * data.x + 0.2 * data.w + 0.5 * data.distance
    mean = np.exp(predictor + by_year[0, i, t] + by_year[1, j, t])
    data["y"] = rng.poisson(mean * rng.gamma(5, 1 / 5, len(i)))
    return data[i != j].reset_index(drop=True)


def build_dummies(data, terms):
    """Return an orthonormal basis of the factors' dummies."""
    names = [[x.strip()[2] for x in term.split(":")] for term in terms.split("+")]
    return linalg.orth(np.hstack([pd.get_dummies(data.groupby(x).ngroup()) for x in names]) * 1.0)


def fit_dummies(data, terms):
    design = np.column_stack([data.x, data.w, build_dummies(data, terms)])
    clusters = {"groups": data.groupby(["i", "j"]).ngroup(), "use_correction": False}
    with warnings.catch_warnings(action="ignore"):
        model = sm.GLM(data.y, design, sm.families.Poisson())
        return model.fit(cov_type="cluster", cov_kwds=clusters, tol=1e-12)


DATA = generate_trade()


@settings(max_examples=10, derandomize=True, deadline=None)
@given(
    st.sampled_from([THREE_WAY, "C(i) + C(j)", "C(i):C(t)", "C(i):C(j) + C(j):C(t)"]),
    st.sampled_from([0.0, 3.0, 12.0]),
    st.sampled_from([0.8, 1.0]),
    st.integers(0, 1000),
)
def test_ppml_matches_statsmodels_with_dummies(terms, log_mean, fraction, seed):
    data = generate_trade(8, 5, log_mean, seed).sample(frac=fraction, random_state=seed)
    fit, fitted = jc.fit(f"y ~ x + w + {terms}", data, **PPML), fit_dummies(data, terms)
    assert_allclose(fit.predict(), fitted.mu, rtol=1e-5, atol=1e-5)
    assert 0 <= len(data) - len(fitted.params) - fit.df_resid <= (fraction < 1) * 3
    # Separated rows make statsmodels' information singular.
    is_kept = fitted.mu > 1e-7
    expected, cluster_count = fit_dummies(data[is_kept], terms), data.groupby(["i", "j"]).ngroups
    assert (fit.status == "converged") == is_kept.all()
    assert_allclose(fit.params, expected.params[:2], atol=1e-6)
    assert_allclose(fit.se, expected.bse[:2] / np.sqrt(1 - 1 / cluster_count), rtol=1e-5)


def test_levels_that_diverge_only_together_are_separated():
    data = DATA[((DATA.i < 3) == (DATA.j < 3)) | (DATA.i < 3)]
    data = data.assign(y=(data.y + 1) * ((data.i < 3) == (data.j < 3)))
    fit = jc.fit("y ~ x + w + C(i) + C(j)", data, **PPML)
    assert fit.status == "separated"
    assert_allclose(fit.params, fit_dummies(data[data.y > 0], "C(i) + C(j)").params[:2], atol=1e-6)


def test_rare_column_that_separates_beside_one_large_factor_is_infinite():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"g": np.arange(20_000) % 1100, "ban": np.arange(20_000) < 4})
    data["y"] = rng.poisson(5, len(data)) * ~data.ban
    fit = jc.fit("y ~ ban + C(g)", data, family="poisson", cluster="g")
    assert fit.status == "separated" and fit.params["mean", "ban"] == -np.inf


def test_column_that_the_factors_explain_is_aliased():
    data = DATA.assign(total=DATA.x + DATA.distance)
    fit = jc.fit(f"y ~ x + distance + total + w + {THREE_WAY}", data, **PPML)
    x, w = fit_dummies(DATA, THREE_WAY).params[:2]
    assert_allclose(fit.params, [x, np.nan, np.nan, w], atol=1e-6)


def test_column_that_separates_within_the_factors_is_infinite():
    is_zeroed = DATA.index % 17 == 0
    data = DATA.assign(y=DATA.y * ~is_zeroed, ban=is_zeroed + DATA.distance)
    fit = jc.fit(f"y ~ x + w + ban + {THREE_WAY}", data, **PPML)
    assert fit.status == "separated"
    expected = fit_dummies(DATA[~is_zeroed], THREE_WAY).params[:2]
    assert_allclose(fit.params, [*expected, -np.inf], atol=1e-5)


def test_new_rows_are_predicted_where_the_fitted_rows_connect_their_levels(tmp_path):
    is_fitted = (DATA.i < 3) == (DATA.j < 3)
    fit = jc.fit("y ~ x + w + C(i) + C(j)", DATA[is_fitted], **PPML)
    jc.save_fit(fit, tmp_path / "fit.json")
    expected = fit_dummies(DATA[is_fitted], "C(i) + C(j)").mu
    for predictions in (fit.predict(DATA), jc.load_fit(tmp_path / "fit.json").predict(DATA)):
        assert_allclose(predictions[is_fitted], expected, rtol=1e-6)
        assert predictions[~is_fitted].isna().all()
    with pytest.raises(ValueError, match=r"lack the combination of C\(i\):C\(j\)"):
        jc.fit(f"y ~ x + {THREE_WAY}", DATA, **PPML).predict(DATA.assign(j=DATA.i))


def test_means_average_the_predictors_of_the_fitted_rows():
    fit, expected = jc.fit(f"y ~ x + w + {THREE_WAY}", DATA, **PPML), fit_dummies(DATA, THREE_WAY)
    logs = np.log(expected.mu).mean() + (np.arange(2) - DATA.w.mean()) * expected.params.iloc[1]
    assert_allclose(jc.means(fit, "w").table()["estimate"], np.exp(logs), rtol=1e-6)


def test_resampled_clusters_equal_single_fits():
    fit = jc.fit(f"y ~ x + w + {THREE_WAY}", generate_trade(9), **PPML)
    refits = jc.bootstrap(fit, 4, seed=1, resample="clusters")
    expected = fit_dummies(refits[2]._results.data.frame, THREE_WAY)
    assert_allclose(refits.params.iloc[2], expected.params[:2], atol=1e-5)


def test_factors_too_large_for_dummies_are_absorbed_in_any_concave_model():
    rng = np.random.default_rng(1)
    data = pd.DataFrame(rng.integers(1100, size=(20_000, 2)), columns=["i", "j"])
    data["x"] = rng.normal(size=len(data))
    data["y"] = rng.poisson(np.exp(2 + 0.3 * data.x + np.sin(data.i) + np.cos(data.j)))
    fit = jc.fit("y ~ x + C(i) + C(j)", data, family="poisson")
    assert abs(fit.params.item() - 0.3) < 3 * fit.se.item()
    assert_allclose(jc.bootstrap(fit, 20, seed=1).params.std(), fit.se, rtol=0.4)
    assert jc.lrtest(fit.update(". ~ . - C(j)"), fit).df == 1099
    with pytest.raises(ValueError, match="estimator='reml' cannot absorb several factors"):
        fit.update(family="nb2", estimator="reml")


def test_model_based_fit_keeps_dummies_where_they_fit():
    fit = jc.fit("y ~ x + C(i) + C(j)", DATA, family="poisson")
    assert fit.se.notna().all() and len(fit.params) == 14


def test_cr2_includes_the_leverage_of_levels_that_cut_across_clusters():
    formula, options = "y ~ x + w + C(i):C(t) + C(j):C(t)", PPML | {"small_sample": True}
    fit = jc.fit(formula, DATA, **options)
    design = np.column_stack([DATA.x, DATA.w, build_dummies(DATA, "C(i):C(t) + C(j):C(t)")])
    root_mean = np.sqrt(fit.fitted.to_numpy())
    rows, residuals = design * root_mean[:, None], DATA.y.to_numpy() / root_mean - root_mean
    bread, scores = np.linalg.inv(rows.T @ rows), []
    for indices in DATA.groupby(["i", "j"]).indices.values():
        complement = np.eye(len(indices)) - rows[indices] @ bread @ rows[indices].T
        adjusted = np.linalg.solve(linalg.sqrtm(complement), residuals[indices])
        scores.append(bread[:2] @ rows[indices].T @ adjusted)
    assert_allclose(fit.se, np.linalg.norm(scores, axis=0), rtol=1e-5)
    with use_plan(SolverPlan()):
        with_dummies = jc.fit(formula, DATA, **options).table().loc[fit.labels]
    assert_allclose(fit.table()["df"], with_dummies["df"], rtol=1e-4)
    batch = jc.fit_many(np.tile(DATA.y, (2, 1)), formula[2:], data=DATA, **options)
    assert_allclose(batch.table()[["se", "df"]], np.tile(fit.table()[["se", "df"]], (2, 1)), 1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
def test_what_a_sandwich_cannot_see_has_no_error_in_any_unit(unit):
    data = DATA.assign(y=unit * DATA.y, z=np.exp(DATA.x))
    fit = jc.fit("y ~ log(z) + C(i):C(t) + C(j):C(t)", data, **PPML)
    assert fit.interval(data.head())["se"].isna().all()
    assert jc.effects(fit, "z")["estimate"].item() > 0
    assert jc.anova(fit)["statistic"].iloc[0] == pytest.approx((fit.params / fit.se).item() ** 2)
    with use_plan(SolverPlan()):
        errors = jc.fit("y ~ x + C(i)", data, family="poisson", cluster="i").se
    assert np.isfinite(errors).tolist() == [term == "x" for _, term in errors.index]
