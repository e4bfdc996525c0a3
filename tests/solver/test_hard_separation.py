"""Estimates that do not exist: infinite ones, and those of aliased columns."""

import numpy as np
import pandas as pd
import pytest
from hard_cases import N, design, every_entry, fit_through, nb2_maximum, poisson_glm, sample
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import jaxcount as jc

DATA = sample()
IN_A = (DATA["g"] == "a").to_numpy()
EMPTY_B = DATA.assign(y=DATA["y"] * IN_A)


def separated(entry, mean, data, *, names, **options):
    """A separated fit. A single one warns once and names the terms; a batch has its statuses."""
    if entry not in ("fit", "fit_arrays"):
        fit = fit_through(entry, mean, data, **options)
    else:
        with pytest.warns(jc.SeparationWarning) as caught:
            fit = fit_through(entry, mean, data, **options)
        assert len(caught) == 1
        assert all(name in str(caught[0].message) for name in names)
    assert fit.status == "separated"
    assert fit.table().loc["mean"].loc[names, ["se", "p_value"]].isna().all(axis=None)
    return fit


def maximum_on(rows):
    return nb2_maximum(DATA["y"][rows], design("x", DATA)[rows])


def assert_fits_the_other_rows(fit, rows):
    expected = maximum_on(rows)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-6)
    assert fit.params["mean"]["x"] == pytest.approx(expected.params[1], abs=1e-5)
    assert fit.se["mean"]["x"] == pytest.approx(expected.se[1], rel=1e-4)
    assert fit.alpha == pytest.approx(expected.alpha[0], rel=1e-5)
    assert_allclose(fit.predict()[rows], expected.mu, rtol=1e-5)
    assert_allclose(fit.predict()[~rows], 0, atol=1e-12)


@every_entry
def test_level_with_only_zeros(entry):
    fit = separated(entry, "x + g", EMPTY_B, names=["g[T.b]"])
    assert fit.params["mean"]["g[T.b]"] == -np.inf
    assert fit.params["mean"]["Intercept"] == pytest.approx(maximum_on(IN_A).params[0], abs=1e-5)
    assert_fits_the_other_rows(fit, IN_A)


@every_entry
def test_reference_level_with_only_zeros(entry):
    fit = separated(entry, "x + g", DATA.assign(y=DATA["y"] * ~IN_A), names=["Intercept", "g[T.b]"])
    assert list(fit.params["mean"][["Intercept", "g[T.b]"]]) == [-np.inf, np.inf]
    assert_fits_the_other_rows(fit, ~IN_A)


@every_entry
def test_columns_collinear_on_the_positive_rows_only(entry):
    apart = (DATA["y"] == 0).to_numpy() & IN_A
    data = DATA.assign(twin=DATA["x"] + apart * DATA["t"])
    fit = separated(entry, "x + twin", data, names=["x", "twin"])
    expected = maximum_on(~apart)
    assert list(fit.params["mean"][["x", "twin"]]) == [np.inf, -np.inf]
    assert fit.params["mean"]["Intercept"] == pytest.approx(expected.params[0], abs=1e-5)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-6)
    assert_allclose(fit.predict()[~apart], expected.mu, rtol=1e-5)
    assert_allclose(fit.predict()[apart], 0, atol=1e-12)


@every_entry
def test_zero_rows_that_pull_both_ways_are_not_separation(entry):
    data = DATA.assign(twin=DATA["x"] + (DATA["y"] == 0) * np.where(IN_A, 1, -1))
    fit = fit_through(entry, "x + twin", data)
    assert fit.status == "converged"
    assert_allclose(fit.params, nb2_maximum(data["y"], design("x + twin", data)).params, atol=1e-5)


def test_separated_fit_predicts_and_simulates():
    fit = separated("fit", "x + g", EMPTY_B, names=["g[T.b]"])
    at_zero = np.exp(maximum_on(IN_A).params[0])
    assert_allclose(fit.predict({"x": [0.0, 0.0], "g": ["a", "b"]}), [at_zero, 0], 1e-5, 1e-12)
    Y = fit.simulate(200, seed=1)
    assert not Y[:, ~IN_A].any()
    assert Y[:, IN_A].mean() == pytest.approx(maximum_on(IN_A).mu.mean(), rel=0.06)


def test_likelihood_ratio_of_a_separated_term():
    large = separated("fit", "x + g", EMPTY_B, names=["g[T.b]"])
    test = jc.lrtest(jc.fit("y ~ x", EMPTY_B), large)
    gain = maximum_on(IN_A).loglik - nb2_maximum(EMPTY_B["y"], design("x", DATA)).loglik
    assert test.df == 1
    assert_allclose([test.statistic, test.p_value], [2 * gain, stats.chi2.sf(2 * gain, 1)], 1e-4)


def test_profile_interval_of_a_separated_term_has_one_finite_end():
    fit = separated("fit", "g", EMPTY_B, names=["g[T.b]"], family="poisson")
    total, cut = EMPTY_B["y"].sum(), stats.chi2.ppf(0.95, 1) / 2
    intervals = fit.confint(method="profile").loc["mean"]
    assert_allclose(intervals.loc["g[T.b]"], [-np.inf, np.log(np.expm1(cut / total))], atol=1e-4)
    steps = [optimize.brentq(lambda d: total * (np.expm1(d) - d) - cut, 0, end) for end in (-1, 1)]
    assert_allclose(intervals.loc["Intercept"], np.log(total / IN_A.sum()) + steps, atol=1e-4)


@pytest.mark.parametrize("family", ["poisson", "nb2"])
def test_separated_replicates_stay_in_the_bootstrap(family):
    y = np.where(IN_A, DATA["y"], np.arange(N) == N - 1)
    fit = jc.fit("y ~ g", DATA.assign(y=y), family=family)
    Y, refits = fit.simulate(1000, seed=1), jc.bootstrap(fit, 1000, seed=1)
    ratio = Y[:, ~IN_A].sum(axis=1) / Y[:, IN_A].sum(axis=1)
    assert 300 < np.sum(ratio == 0) < 450
    assert_array_equal(refits.status == "separated", ratio == 0)
    with np.errstate(divide="ignore"):
        assert_allclose(refits.params["mean"]["g[T.b]"], np.log(ratio), atol=1e-5)
    assert_allclose(refits.params["mean"]["Intercept"], np.log(Y[:, IN_A].mean(axis=1)), atol=1e-5)
    assert np.isfinite(refits.confint().loc[("mean", "g[T.b]")]).all()
    lower, upper = refits.confint(method="percentile").loc[("mean", "g[T.b]")]
    assert lower == -np.inf
    assert upper == pytest.approx(np.log(np.quantile(ratio, 0.975)), abs=0.05)


@every_entry
def test_saturated_model_is_an_ordinary_fit(entry):
    data = pd.DataFrame({"y": [1, 5, 20, 300], "g": list("abcd")})
    fit = fit_through(entry, "g", data, family="poisson")
    assert fit.status == "converged"
    assert fit.df_resid == 0
    assert fit.deviance == pytest.approx(0, abs=1e-8)
    assert_allclose(fit.params, np.log([1, 5, 20, 300]), atol=1e-6)
    assert_allclose(fit.se, np.sqrt([1, 1 + 1 / 5, 1 + 1 / 20, 1 + 1 / 300]), rtol=1e-5)


ALIASES = DATA.assign(
    copy=2 * DATA["x"], h=np.where(IN_A & (DATA["z"] > 0), "v", "u"), shifted=1 - DATA["z"]
)
ALIASED = {
    "duplicate": (("x + copy", "~ 1"), ("x", "~ 1"), ("mean", "copy")),
    "empty cell": (("g * h", "~ 1"), ("g + h", "~ 1"), ("mean", "g[T.b]:h[T.v]")),
    "dispersion duplicate": (("x", "~ z + shifted"), ("x", "~ z"), ("dispersion", "shifted")),
    "dispersion empty cell": (("x", "~ g * h"), ("x", "~ g + h"), ("dispersion", "g[T.b]:h[T.v]")),
}


@every_entry
@pytest.mark.parametrize("case", ALIASED)
def test_aliased_term_is_nan_and_the_rest_is_the_reduced_model(entry, case):
    (mean, dispersion), reduced, label = ALIASED[case]
    expected = nb2_maximum(DATA["y"], *(design(formula, ALIASES) for formula in reduced))
    fit = fit_through(entry, mean, ALIASES, dispersion=dispersion)
    assert fit.status == "converged"
    assert list(fit.aliased) == [label]
    assert fit.table().loc[label].isna().all()
    assert_allclose(fit.params.drop(label), expected.params, atol=1e-5)
    assert_allclose(fit.se.drop(label), expected.se, rtol=1e-4)
    assert fit.aic == pytest.approx(2 * len(expected.params) - 2 * expected.loglik, abs=1e-5)
    assert_allclose(fit.predict(), expected.mu, rtol=1e-5)


@pytest.mark.parametrize("case", ["duplicate", "dispersion duplicate"])
def test_aliased_fit_resamples_as_the_reduced_model(case):
    *models, label = ALIASED[case]
    full, reduced = (jc.fit(f"y ~ {mean}", ALIASES, dispersion=other) for mean, other in models)
    assert full.df_resid == reduced.df_resid
    assert label[1] in str(full.summary())
    assert_allclose(full.predict(ALIASES[:3]), reduced.predict()[:3], rtol=1e-6)
    assert_array_equal(full.simulate(20, seed=1), reduced.simulate(20, seed=1))
    refits, expected = (jc.bootstrap(fit, 20, seed=1).params for fit in (full, reduced))
    assert refits[label].isna().all()
    assert_allclose(refits[expected.columns], expected, atol=1e-5)


@every_entry
def test_nearly_collinear_columns_are_not_aliased(entry):
    data = DATA.assign(near=DATA["x"] + 1e-5 * DATA["z"])
    fit = fit_through(entry, "x + near", data, family="poisson")
    assert not fit.aliased
    assert fit.loglik == pytest.approx(poisson_glm(DATA["y"], design("x + z", DATA)).llf, abs=1e-6)


@every_entry
def test_no_rows_are_refused_and_columns_beyond_the_rows_are_aliased(entry):
    with pytest.raises(ValueError, match="rows"):
        fit_through(entry, "x + z + t", DATA[:0])
    fit = fit_through(entry, "x + z + t", DATA[:2].assign(y=[2, 7]), family="poisson")
    assert fit.aliased == [("mean", "z"), ("mean", "t")]
    np.testing.assert_allclose(fit.predict(), [2, 7])
