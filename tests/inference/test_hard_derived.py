"""Values derived from a fit, and fits that outlive or outgrow their frames."""

import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from hard_cases import N, design, every_entry, fit_through, nb2, nb2_maximum, poisson_glm, sample
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxcount as jc

DATA = sample()
Y, X = DATA["y"].to_numpy(), design("x", DATA)
EXPECTED = nb2_maximum(Y, X, design("z", DATA))
ROWS = nb2(EXPECTED.mu, EXPECTED.alpha)


@pytest.fixture(scope="module")
def varying():
    return jc.fit("y ~ x", DATA, dispersion="~ z")


def unit_deviances(mu, alpha):
    return 2 * (nb2(Y, alpha).logpmf(Y) - nb2(mu, alpha).logpmf(Y))


@every_entry
def test_information_criteria_count_every_parameter(entry):
    fit = fit_through(entry, "x", DATA, dispersion="~ z")
    penalties = np.array([2 * 4, 2 * 4 * N / (N - 4 - 1), 4 * np.log(N)])
    assert_allclose([fit.aic, fit.aicc, fit.bic], penalties - 2 * EXPECTED.loglik, atol=1e-5)
    assert fit.df_resid == N - 4


def test_likelihood_ratio_counts_every_parameter(varying):
    test = jc.lrtest(jc.fit("y ~ 1", DATA), varying.update(small_sample=False))
    statistic = 2 * (EXPECTED.loglik - nb2_maximum(Y, np.ones((N, 1))).loglik)
    assert test.df == 2
    assert_allclose([test.statistic, test.p_value], [statistic, stats.chi2.sf(statistic, 2)], 1e-5)


@every_entry
@pytest.mark.parametrize("family", ["poisson", "nb2"])
def test_deviance_without_an_intercept(entry, family):
    columns = design("0 + x + t", DATA)
    if family == "poisson":
        deviance = poisson_glm(Y, columns).deviance
    else:
        expected = nb2_maximum(Y, columns)
        deviance = unit_deviances(expected.mu, expected.alpha).sum()
    fit = fit_through(entry, "0 + x + t", DATA, family=family)
    assert_allclose([fit.deviance, np.sum(fit.residuals("deviance") ** 2)], deviance, rtol=1e-5)


@every_entry
def test_residuals_use_each_rows_dispersion(entry):
    fit = fit_through(entry, "x", DATA, dispersion="~ z")
    error, deviances = Y - EXPECTED.mu, unit_deviances(EXPECTED.mu, EXPECTED.alpha)
    assert_allclose(fit.residuals("response"), error, atol=1e-4)
    assert_allclose(fit.residuals("pearson"), error / ROWS.std(), atol=1e-5)
    assert_allclose(fit.residuals("deviance"), np.sign(error) * np.sqrt(deviances), atol=1e-5)
    uniform = stats.norm.cdf(fit.residuals("quantile", seed=1))
    assert (uniform > ROWS.cdf(Y - 1) - 1e-5).all()
    assert (uniform < ROWS.cdf(Y) + 1e-5).all()


def test_distribution_uses_each_rows_dispersion(varying):
    distribution = varying.distribution()
    for method in ["pmf", "logpmf", "cdf", "sf"]:
        assert_allclose(getattr(distribution, method)(Y), getattr(ROWS, method)(Y), rtol=1e-4)
    assert_array_equal(distribution.ppf(0.9), ROWS.ppf(0.9))
    assert_allclose(varying.predict(what="variance"), ROWS.var(), rtol=1e-4)
    assert_allclose(varying.predict(what="theta"), 1 / EXPECTED.alpha, rtol=1e-4)


def test_prediction_intervals_use_each_rows_dispersion(varying):
    new = pd.DataFrame({"x": 1.0, "z": [-2.0, 2.0]})
    mu, alpha = np.exp(EXPECTED.params[:2].sum()), np.exp(design("z", new) @ EXPECTED.params[2:])
    upper = varying.interval(new, kind="prediction")["upper"]
    assert_allclose(upper, nb2(mu, alpha).ppf(0.975), rtol=0.2)


def test_influence_uses_each_rows_dispersion(varying):
    basis = np.linalg.qr(X.to_numpy() * (EXPECTED.mu / ROWS.std())[:, None]).Q
    assert_allclose(varying.leverage(), np.sum(basis**2, axis=1), rtol=1e-4)


@pytest.mark.parametrize(
    ("statistic", "terms"),
    [
        ("pearson", (Y - EXPECTED.mu) ** 2 / ROWS.var()),
        ("deviance", unit_deviances(EXPECTED.mu, EXPECTED.alpha)),
    ],
)
def test_fit_statistics_use_each_rows_dispersion(varying, statistic, terms):
    test = jc.gof(varying, 20, statistic=statistic, seed=1)
    assert test.statistic == pytest.approx(terms.sum(), rel=1e-5)


def test_tiny_p_values_keep_their_digits():
    data = DATA.assign(y=np.repeat([50, 110], N // 2))
    small, large = (jc.fit(formula, data, family="poisson") for formula in ["y ~ 1", "y ~ g"])
    wald = np.log(110 / 50) ** 2 / (1 / 2000 + 1 / 4400)
    ratio = 2 * (2000 * np.log(50 / 80) + 4400 * np.log(110 / 80))
    p_values = [
        large.table()["p_value"].iloc[1],
        jc.wald(
            jc.fit("y ~ b", data.assign(b=data["y"] // 100), family="poisson"), "b = 0"
        ).p_value,
        jc.lrtest(small, large).p_value,
    ]
    expected = stats.chi2.sf([wald, wald, ratio], 1)
    assert ((expected > 0) & (expected < 1e-180)).all()
    assert_allclose(p_values, expected, rtol=1e-3)


def test_awkward_replicates_are_never_dropped_or_redrawn():
    data = pd.DataFrame({"y": [0, 0, 9, 0, 1, 0, 0, 40, 0, 2], "x": np.linspace(-1, 1, 10)})
    fit = jc.fit("y ~ x", data, dispersion="~ x")
    draws = fit.simulate(1000, seed=1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        refits = jc.bootstrap(fit, 1000, seed=1)
    failed = (refits.status == "failed").to_numpy()
    assert len(refits.params) == len(failed) == 1000
    assert [warning.category for warning in caught] == [jc.ConvergenceWarning] * int(failed.any())
    assert all(str(failed.sum()) in str(warning.message) for warning in caught)
    for i in np.flatnonzero(refits.status == "converged")[-10:]:
        loglik = refits[int(i)].distribution().logpmf(draws[i]).sum()
        assert refits.loglik.iloc[i] == pytest.approx(loglik, abs=1e-6)


def test_markup_in_names_stays_text():
    data = DATA.rename(columns={"x": "<script>"})
    summary = jc.fit("y ~ `<script>`", data).summary()
    assert "<script>" in str(summary)
    assert "<script>" not in summary._repr_html_()
    assert "&lt;script&gt;" in summary._repr_html_()


def test_fit_opens_in_a_new_process(tmp_path):
    fit = jc.fit("y ~ center(x) + g", DATA, dispersion="~ log(t)", exposure="t")
    path = tmp_path / "fit.pickle"
    path.write_bytes(pickle.dumps((fit, DATA[:3])))
    script = (
        "import pathlib, pickle, sys; path = pathlib.Path(sys.argv[1]);"
        "fit, new = pickle.loads(path.read_bytes());"
        "path.write_bytes(pickle.dumps((fit.table(), fit.predict(new), fit.simulate(5, seed=1))))"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True, timeout=120)
    table, predictions, draws = pickle.loads(path.read_bytes())
    pd.testing.assert_frame_equal(table, fit.table())
    assert_allclose(predictions, fit.predict()[:3])
    assert_array_equal(draws, fit.simulate(5, seed=1))


def test_changing_the_frame_does_not_change_the_fit():
    def results(fit):
        test = jc.gof(fit, 20, by="g", seed=1)
        derived = [fit.predict(), fit.residuals("pearson"), jc.effects(fit, "x")["estimate"]]
        return np.concatenate([*derived, [fit.null_deviance, test.statistic, test.p_value]])

    data = DATA.copy()
    fit = jc.fit("y ~ x", data, exposure="t")
    data.loc[:, ["y", "x", "t"]] = 1
    del data["g"]
    assert_allclose(results(fit), results(jc.fit("y ~ x", DATA, exposure="t")))


def test_changing_the_arrays_does_not_change_the_fit():
    y, columns, offset = Y.astype(float), np.array(X), np.zeros(N)
    fit = jc.fit_arrays(y, columns, offset=offset)
    y[:], columns[:], offset[:] = 0, 0, 1
    assert_allclose(fit.residuals("response"), Y - nb2_maximum(Y, X).mu, atol=1e-4)


def test_splines_keep_their_knots_for_new_rows():
    fit = jc.fit("y ~ bs(x, df=4)", DATA, dispersion="~ bs(t, df=3)")
    new = DATA.iloc[[5, 40, 61]]
    for name in ["mean", "alpha"]:
        assert_allclose(fit.predict(new, what=name), fit.predict(what=name)[new.index], rtol=1e-9)


def test_nan_in_new_data_stays_in_its_row(varying):
    new = DATA[:3].assign(x=DATA["x"][:3] * [1, np.nan, 1]).set_axis(["p", "q", "p"])
    for result in [varying.predict(new), varying.interval(new)["estimate"]]:
        assert list(result.index) == ["p", "q", "p"]
        assert_allclose(result, EXPECTED.mu[:3] * [1, np.nan, 1], rtol=1e-5)


@every_entry
@pytest.mark.parametrize("family", ["poisson", "nb2"])
@pytest.mark.parametrize("value", [-1, 2.5])
def test_impossible_count_names_its_row(entry, family, value):
    data = DATA.assign(y=np.where(np.arange(N) == 17, value, Y))
    with pytest.raises(ValueError, match=r"\b17\b"):
        fit_through(entry, "x", data, family=family)


@every_entry
def test_quasipoisson_accepts_fractions(entry):
    fit = fit_through(entry, "x", DATA.assign(y=Y / 4), family="quasipoisson")
    full_result = poisson_glm(Y, X)
    assert_allclose(fit.params["mean"], full_result.params - [np.log(4), 0], atol=1e-6)
    assert fit.scale == pytest.approx(full_result.pearson_chi2 / (N - 2) / 4, rel=1e-6)


@every_entry
def test_misspelt_names_get_the_nearest_valid_one(entry):
    with pytest.raises(TypeError, match=r"\bexposure\b"):
        fit_through(entry, "x", DATA, exposur=DATA["t"].to_numpy())
    with pytest.raises(ValueError, match="mean 'poisson'"):
        fit_through(entry, "x", DATA, family="poison")


def test_fits_of_different_rows_are_not_compared():
    gaps = DATA.assign(x=DATA["x"].drop(3), z=DATA["z"].drop(4))
    small = jc.fit("y ~ 1", gaps.drop(4))
    large = jc.fit("y ~ x", gaps)
    assert small.nobs == large.nobs == N - 1
    with pytest.raises(ValueError, match="rows"):
        jc.lrtest(small, large)
    with pytest.raises(ValueError, match="rows"):
        jc.compare({"small": small, "large": large})
