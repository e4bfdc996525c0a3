"""Simulation, tests, studies and plots of models with random effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxcount as jc
from benchmarks.mixed_reliability import survey

P = {"family": "poisson"}
CLINIC = np.arange(10).repeat(8)
TRIAL = pd.DataFrame({"clinic": CLINIC, "t": CLINIC % 2, "x": np.tile(np.linspace(-1, 1, 8), 10)})
SCENARIO = jc.Scenario(
    "y ~ t + (1 | clinic)",
    mean={"Intercept": 1.5, "t": 0},
    covariates=TRIAL,
    random={"clinic": {"Intercept": 0.6}},
    **P,
)
DATA = SCENARIO.sample(seed=0)


@pytest.fixture(scope="module")
def fit():
    return jc.fit("y ~ t + (1 | clinic)", DATA, **P)


def test_simulation_draws_new_correlated_effects():
    random = {"clinic": {"Intercept": 2.0, "x": 1.0, ("x", "Intercept"): -0.5}}
    options = {"covariates": TRIAL, "family": "gaussian", "alpha": 0.25, "random": random}
    scenario = jc.Scenario("y ~ (x | clinic)", mean={"Intercept": 0}, **options)
    fit = jc.fit("y ~ (x | clinic)", scenario.sample(seed=1), family="gaussian")
    actual, z = fit.variance_components(), np.c_[np.ones(8), TRIAL.x[:8]]
    sd, correlation = actual["sd"].to_numpy()[:2], actual["correlation"].iloc[2]
    expected = z @ (np.outer(sd, sd) * [[1, correlation], [correlation, 1]]) @ z.T
    covariance = np.cov(fit.simulate(20_000, seed=0)[:, :16].T)
    assert_allclose(
        covariance[:8, :8], expected + fit.alpha * np.eye(8), atol=0.04 * expected.max()
    )
    assert_allclose(covariance[:8, 8:], 0, atol=0.04 * expected.max())
    rows = np.array([scenario.sample(seed=2, replicate=i).y for i in range(60)]).reshape(-1, 8)
    assert_allclose(np.cov(rows.T), z @ [[4, -1], [-1, 1]] @ z.T + 0.25 * np.eye(8), atol=0.9)
    again = jc.Scenario.from_fit(fit).coefficients["random"]
    assert_allclose([*again.values()], fit.params["random"])


def test_a_refit_is_the_fit_of_its_replicate():
    fit = jc.fit("y ~ t + (x | clinic)", DATA, **P)
    refits, responses = jc.bootstrap(fit, 40, seed=3), fit.simulate(40, seed=3)
    fits = jc.fit_many(responses, "~ t + (x | clinic)", data=DATA, **P)
    assert set(refits.status) == {"converged", "boundary"}
    assert_array_equal(refits.status, fits.status)
    assert_allclose(refits.loglik, fits.loglik, atol=1e-7)
    assert_allclose(refits.se["mean"], fits.se["mean"], rtol=1e-4)
    assert_array_equal(responses[:3], fit.simulate(3, seed=3))


def test_bootstrap_intervals(fit):
    refits, new = jc.bootstrap(fit, 199, seed=0), {"t": [0]}
    params = refits.params.to_numpy()
    means = np.exp(params[:, 0] + np.exp(2 * params[:, 2]) / 2)
    actual, wald = (item.interval(new, random="marginal").iloc[0] for item in (refits, fit))
    assert actual["se"] == pytest.approx(means.std(ddof=1))
    assert actual["lower"] <= wald["lower"] < wald["upper"] <= actual["upper"]
    # Maximum likelihood underestimates an sd, which BCa allows for.
    assert (
        refits.confint(method="bca").iloc[2] > refits.confint(method="percentile").iloc[2]
    ).all()
    with pytest.raises(ValueError, match="new random effects"):
        refits.interval()
    with pytest.raises(ValueError, match="random effects link those of a group"):
        jc.bootstrap(fit, 9, resample="cases")


def test_a_variance_is_tested_at_its_boundary(fit):
    plain, slope = jc.fit("y ~ t", DATA, **P), jc.fit("y ~ t + (x | clinic)", DATA, **P)
    test = jc.lrtest(plain, fit)
    assert test.p_value == pytest.approx(stats.chi2.sf(2 * (fit.loglik - plain.loglik), 1) / 2)
    test = jc.lrtest(fit, slope)
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, [1, 2]).mean())
    assert jc.lrtest(plain, slope, draws=19, seed=0).p_value == 0.05
    assert jc.compare({"plain": plain, "mixed": fit})["k"].to_dict() == {"mixed": 3, "plain": 2}
    with pytest.raises(ValueError, match="not nested"):
        jc.lrtest(fit, jc.fit("y ~ t + x + (1 | x)", DATA, **P))
    with pytest.raises(ValueError, match="smaller one first"):
        jc.lrtest(slope, fit)


def test_goodness_of_fit_sees_variance_within_groups(fit):
    noisy = DATA.assign(y=DATA.y * np.tile([0, 2], 40))
    assert jc.gof(fit, 49, seed=0).p_value > 0.05
    assert jc.dispersion_test(fit, draws=49, seed=0).p_value > 0.05
    assert jc.dispersion_test(fit.update(data=noisy), draws=49, seed=0).p_value == 0.02


def test_ten_clusters_keep_the_size_of_a_test():
    formula = "y ~ t + (1 | clinic)"
    methods = {
        "default": jc.Method(formula, **P),
        "ratio": jc.Method(formula, null=jc.Method("y ~ (1 | clinic)", **P), **P),
        "textbook": jc.Method(formula, small_sample=False, **P),
    }
    actual = jc.study(SCENARIO, methods=methods, replicates=2000, seed=0).performance()
    rates = actual.reset_index().set_index(["method", "term"])
    assert 0.035 < rates.loc[("default", "t"), "rejection"] < 0.07
    assert 0.035 < rates.loc[("ratio", "lrtest"), "rejection"] < 0.07
    assert rates.loc[("textbook", "t"), "rejection"] > 0.09
    assert rates.loc[("default", "log_sd(Intercept | clinic)"), "truth"] == np.log(0.6)


def test_groups_may_differ_between_replicates():
    def generate(rng):
        g = rng.integers(rng.integers(5, 9), size=rng.integers(30, 40))
        x = rng.normal(size=len(g))
        return {
            "g": g * 7,
            "x": x,
            "y": rng.poisson(np.exp(1 + rng.normal(size=9)[g] * (1 + x / 3))),
        }

    formula = "y ~ x + (x || g)"
    methods = {
        "batch": jc.Method(formula, **P),
        "alone": jc.Method.from_function(lambda data: jc.fit(formula, data, **P).table()),
    }
    study = jc.study(jc.Scenario.from_function(generate), methods=methods, replicates=6, seed=0)
    actual = study.estimates().reset_index().groupby("method", observed=True)
    batch, alone = (actual.get_group(name)[["estimate", "se", "p_value"]][:24] for name in methods)
    assert_allclose(batch[["estimate", "se"]], alone[["estimate", "se"]], rtol=1e-4)


def test_sample_size_in_groups():
    def trial(n):
        clinics = {"clinic": np.arange(n).repeat(4), "t": np.arange(n).repeat(4) % 2}
        options = {"covariates": clinics, "random": {"clinic": {"Intercept": 1.0}}, "alpha": 1.0}
        mean = {"Intercept": 0, "t": 1.0}
        return jc.Scenario("y ~ t + (1 | clinic)", mean=mean, family="gaussian", **options)

    # A t test of the clinics' means, whose variance is 1.25, needs 21 in each arm.
    actual = jc.sample_size(trial, "t", replicates=300, bounds=(20, 100), seed=0)
    assert actual.lower - 2 <= 42 <= actual.upper + 2


@pytest.mark.parametrize(
    ("random", "message"),
    [
        (None, "no sd for"),
        ({"site": {"Intercept": 1}}, "grouping"),
        ({"clinic": {"Intercept": -1}}, "an sd, 0 or more"),
        ({"clinic": {"Intercept": 1, "x": 1}}, "random term"),
    ],
)
def test_a_scenario_needs_each_sd(random, message):
    with pytest.raises(ValueError, match=message):
        jc.Scenario("y ~ (1 | clinic)", mean={"Intercept": 0}, covariates=TRIAL, random=random, **P)


def test_plots_average_over_the_effects(fit):
    points = [line.get_ydata() for line in jc.plot.effect(fit, "t").lines if len(line.get_ydata())]
    assert_allclose(points[-1], fit.predict({"t": [0, 1]}, random="marginal"))
    for draw in (jc.plot.rootogram, jc.plot.qq, jc.plot.residuals, jc.plot.profile):
        assert np.ravel(draw(fit))[0].figure.axes[0].has_data()


def test_reports_take_mixed_fits(fit):
    ratio = jc.lrtest(fit.update("~ . - t"), fit)
    assert jc.anova(fit)["p_value"].item() == pytest.approx(ratio.p_value)
    assert jc.anova(fit, test="wald")["p_value"].item() == pytest.approx(
        fit.table().p_value.iloc[1]
    )
    typical = fit.interval({"t": [0, 1]}, random="zero")
    assert_allclose(jc.means(fit, "t").table()[typical.columns], typical)
    gaussian = jc.fit("y ~ t + (x | clinic)", DATA, family="gaussian")
    assert jc.anova(gaussian)["test"].item() == "lr"
    assert jc.tabulate({"mixed": fit}).loc["random"].shape == (1, 1)


def test_the_reliability_benchmark_runs():
    tallies, kept = survey(problems=12, seed=1, size=2, subset=1)
    assert len(kept) == 1
    for histogram in tallies.values():
        assert (histogram.total(), histogram["failed"], histogram["below no effects"]) == (2, 0, 0)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("(1 | clinic)", {}),
        ("(1 | clinic)", {"estimator": "reml"}),
        ("(1 | clinic / ward)", {}),
        ("(x | clinic)", {"weights": "w"}),
    ],
)
def test_each_copy_of_a_resampled_group_has_its_own_effect(terms, options):
    data = DATA.assign(ward=np.arange(80) // 4, w=1 + np.arange(80) % 2).drop([0, 1, 2, 17])
    formula, options = f"y ~ t + {terms}", options | P
    refits = jc.bootstrap(jc.fit(formula, data, **options), 39, resample="clusters", seed=1)
    for index, times in enumerate(refits.resamples()[:3]):
        copies = [
            data[times > copy].assign(clinic=lambda d, copy=copy: d.clinic + 100 * copy)
            for copy in range(times.max())
        ]
        expected = jc.fit(formula, pd.concat(copies, ignore_index=True), **options)
        assert refits.loglik[index] == pytest.approx(expected.loglik, abs=1e-6)
        assert_allclose(refits[index].table().loc["mean"], expected.table().loc["mean"], 2e-3)
        assert_allclose(refits.se.loc[index, "mean"], expected.se["mean"], rtol=2e-3)
        assert_allclose(np.sort(refits[index].fitted), np.sort(expected.fitted), rtol=1e-3)
        marginal = expected.predict(data[:3], random="marginal")
        assert_allclose(refits[index].predict(data[:3]), marginal, rtol=1e-3)
    for method in (None, "bca"):
        lower, upper = refits.confint(0.8, method).loc["mean", "t"]
        assert lower < refits.parent.params["t"] < upper
    with pytest.raises(ValueError, match="one at a time"):
        refits.random_effects()


def test_crossed_groups_cannot_be_resampled():
    fit = jc.fit("y ~ (1 | clinic) + (1 | day)", DATA.assign(day=np.arange(80) % 8), **P)
    with pytest.raises(ValueError, match="crossed or serial random effects link them"):
        jc.bootstrap(fit, 9, resample="clusters")
