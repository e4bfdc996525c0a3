"""A factor without dummies gives what dummies give, and those are checked against R elsewhere."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose

import jaxcount as jc
from jaxcount.runtime import SolverPlan, use_plan

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.SeparationWarning")
FORMULA = "y ~ x + g + h"


def absorbing(max_dummy_level_count=0):
    """Absorb factors of five levels or more, by default with no fallback to dummies."""
    thresholds = {"min_absorbed_level_count": 5, "min_absorbed_dummy_cost": 0}
    return use_plan(SolverPlan(**thresholds, max_dummy_level_count=max_dummy_level_count))


def table(family="nb2", seed=0, levels=14, rows=210, empty=("g03", "g07")):
    rng = np.random.default_rng(seed)
    g = rng.permutation(np.r_[np.arange(levels).repeat(4), rng.integers(levels, size=rows)])[:rows]
    data = pd.DataFrame({"g": [f"g{item:02}" for item in g], "x": rng.normal(3, 1, rows)})
    data["h"], data["m"] = rng.choice(["a", "b", "c"], rows), rng.integers(2, 9, rows)
    data["w"], data["c"] = rng.integers(1, 4, rows), rng.integers(12, size=rows)
    eta = 0.3 * data.x + 0.3 * (data.h == "b") + rng.normal(0.3, 0.5, levels)[g]
    mu = np.exp(eta) * rng.gamma(3, 1 / 3, rows)
    if "binomial" in family:
        y = np.where(data.g == "g05", data.m, rng.binomial(data.m, mu / (4 + mu)))
    elif family in ("gaussian", "gamma", "inverse_gaussian"):
        return data.assign(y=mu)
    else:
        y = rng.poisson(mu) * (rng.random(rows) > 0.25 * family.startswith("zi"))
    y = y * ~data.g.isin(empty)
    return data.assign(y=y.clip(1) if family.startswith("truncated") else y)


def both(formula, data, **options):
    with absorbing():
        absorbed = jc.fit(formula, data, **options)
    assert "Absorbed" in absorbed.summary().facts
    return absorbed, jc.fit(formula, data, **options)


def agree(one, other, rtol=2e-5):
    assert one.index.equals(other.index)
    is_close = np.isclose(one.astype(float), other, rtol=rtol, atol=1e-6, equal_nan=True)
    differs = ~is_close.reshape(len(one), -1).all(axis=1)
    assert not differs.any(), f"{one[differs].head()}\n{other[differs].head()}"


FAMILIES = [
    *("poisson", "nb2", "nb1", "zi_nb2", "hurdle_nb2", "truncated_poisson", "quasipoisson"),
    *("binomial", "betabinomial", "gaussian", "gamma"),
]


@pytest.mark.parametrize("family", FAMILIES)
def test_every_result_is_that_of_dummies(family):
    data, trials = table(family), "m" if "binomial" in family else None
    absorbed, dense = both(FORMULA, data, family=family, trials=trials)
    assert (absorbed.status, absorbed.rank) == (dense.status, dense.rank)
    agree(absorbed.table(), dense.table())
    agree(absorbed.cov, dense.cov)
    new = data.iloc[:40].assign(x=2.5)
    agree(absorbed.interval(new), dense.interval(new))
    agree(absorbed.residuals("pearson"), dense.residuals("pearson"))
    if not family.startswith("hurdle"):  # whose levels of zeros have no mean to weigh them by
        agree(absorbed.leverage(), dense.leverage())
    assert_allclose(absorbed.null_deviance, dense.null_deviance, rtol=1e-6)
    if not family.startswith("quasi"):
        assert_allclose(absorbed.aic, dense.aic, atol=1e-6)


@pytest.mark.parametrize(
    "formula, options",
    [
        ("y ~ g", {"family": "poisson"}),
        ("y ~ 0 + g + x * h", {}),
        ("y ~ h + relevel(g, 'g05') + x + offset(log(m))", {"dispersion": "~ h"}),
        (FORMULA, {"weights": "w", "exposure": "m", "cov": "expected"}),
        (FORMULA, {"family": "quasipoisson", "weights": "w", "weight_kind": "precision"}),
        (FORMULA, {"family": "zi_poisson", "zero": "~ x", "small_sample": False}),
        (FORMULA, {"alpha": 0.3}),
    ],
)
def test_options_and_codings(formula, options):
    absorbed, dense = both(formula, table(options.get("family", "nb2"), 1), **options)
    agree(absorbed.table(), dense.table())
    agree(absorbed.fitted, dense.fitted)
    agree(pickle.loads(pickle.dumps(absorbed)).table(), dense.table())


def test_a_first_level_of_zeros_takes_the_intercept_with_it():
    absorbed, dense = both(FORMULA, table(empty=("g00", "g04")))
    assert absorbed.params["Intercept"] == -np.inf
    agree(absorbed.table(), dense.table())


def test_a_column_that_separates_within_levels():
    data = table()
    data["d"] = 1.0 * ((data.y == 0) & (data.x < 3))
    absorbed, dense = both("y ~ x + d + g", data, small_sample=False)
    assert absorbed.params["d"] == -np.inf
    agree(absorbed.table(), dense.table())
    agree(absorbed.fitted, dense.fitted)


def test_a_column_that_the_levels_explain_is_aliased():
    data = table()
    data["z"] = 0.1 * data.g.str[1:].astype(int) ** 2
    absorbed, dense = both("y ~ g + z + x", data)
    assert absorbed.aliased == [("mean", "z")]
    agree(absorbed.table(), dense.table())
    new = data.iloc[:9].assign(z=np.where(np.arange(9) < 3, 7.7, data.z[:9]), x=[np.nan, *range(8)])
    agree(absorbed.predict(new), dense.predict(new))


def test_a_fit_that_could_have_dummies_agrees_with_them_in_what_is_aliased_and_nested():
    data = table()
    data["z"] = np.sin(data.g.str[1:].astype(int))
    formulas = "y ~ z + x + g", "y ~ x + g", "y ~ x * g"
    dense = [jc.fit(formula, data, family="poisson") for formula in formulas]
    with absorbing(max_dummy_level_count=1000):
        fits = [jc.fit(formula, data, family="poisson") for formula in formulas]
    assert ["Absorbed" in fit.summary().facts for fit in fits] == [False, True, False]
    assert_allclose(jc.lrtest(*fits[1:]).p_value, jc.lrtest(*dense[1:]).p_value)


def test_a_slope_in_a_factor_s_codes_does_not_contain_it():
    data = table().assign(k=lambda data: data.g.str[1:].astype(int), q=np.arange(210) % 20)
    with absorbing(), pytest.raises(ValueError, match="not nested"):
        jc.lrtest(jc.fit("y ~ C(k)", data), jc.fit("y ~ k + C(q)", data))


@pytest.mark.parametrize("unit", [1.0, 1e20])
def test_a_gaussian_level_of_zeros_is_separated_under_the_log_link(unit):
    data = table().assign(y=lambda data: unit * data.y)
    absorbed, dense = both(FORMULA, data, family="gaussian", link="log", small_sample=False)
    assert absorbed.params["g[T.g03]"] == -np.inf
    agree(absorbed.table(), dense.table())


@pytest.mark.parametrize("absent, aliased", [("g09", "g09"), ("g00", "g13")])
def test_rows_without_weight_are_absent(absent, aliased):
    data = table()
    data["w"] *= (data.g != absent) & (data.index % 7 > 0)
    data["z"] = np.where(data.w > 0, data.g.str[1:].astype(int), data.x)
    absorbed, dense = both("y ~ g + x + z", data, weights="w")
    assert absorbed.aliased == dense.aliased == [("mean", f"g[T.{aliased}]"), ("mean", "z")]
    agree(absorbed.table(), dense.table())
    agree(absorbed.cov, dense.cov)


@pytest.mark.parametrize("options", [{"cov": "sandwich"}, {"cluster": "c"}, {"cluster": "g"}])
def test_textbook_sandwiches(options):
    absorbed, dense = both(FORMULA, table(), small_sample=False, **options)
    agree(absorbed.summary().table, dense.table().loc[absorbed.summary().table.index])
    assert absorbed.se.filter(like="g[T.").isna().all()


def test_a_sandwich_allows_for_the_levels_that_cut_across_its_clusters():
    """With two rows in a level, HC0 sees half of the variance."""
    rng, g = np.random.default_rng(2), np.arange(3000).repeat(2)
    data = pd.DataFrame({"g": g, "x": rng.normal(size=6000), "y": rng.normal(size=6000)})
    options = [{}, {"cov": "sandwich"}, {"cluster": "g"}]
    exact, *robust = (jc.fit("y ~ x + C(g)", data, family="gaussian", **o).se["x"] for o in options)
    x, y = (np.diff(data[name].to_numpy().reshape(-1, 2)).ravel() for name in "xy")
    assert_allclose(exact, np.sqrt((y @ y - (x @ y) ** 2 / (x @ x)) / 2999 / (x @ x)), rtol=1e-7)
    assert_allclose(robust, exact, rtol=0.06)


def test_tests_and_profiles():
    data = table()
    absorbed, dense = both(FORMULA, data)
    for formula in ("y ~ g + h", "y ~ x + h"):
        one, other = both("y ~ g + h", data) if "g" in formula else [jc.fit(formula, data)] * 2
        actual, expected = jc.lrtest(one, absorbed), jc.lrtest(other, dense)
        assert_allclose([actual.p_value, *actual.df], [expected.p_value, *expected.df], rtol=1e-5)
    with pytest.raises(ValueError, match="not nested"):
        jc.lrtest(jc.fit("y ~ w", data), absorbed)
    z = (absorbed.params["x"] + 0.3) / absorbed.se["x"]
    assert_allclose(jc.wald(absorbed, "x = -0.3").statistic, z**2)
    assert_allclose(jc.wald(absorbed, "h").p_value, jc.wald(dense, "h").p_value, rtol=1e-6)
    assert_allclose(jc.wald(absorbed, "g[T.g02]").p_value, jc.wald(dense, "g[T.g02]").p_value)
    others = absorbed.summary().table.index
    with absorbing():
        limits = absorbed.confint(method="profile")
    agree(limits.loc[others], dense.confint(method="profile").loc[others], 1e-3)


@pytest.mark.parametrize("family, empty", [("nb2", ("g03",)), ("nb2", ()), ("zi_poisson", ())])
def test_reporting(family, empty):
    absorbed, dense = both("y ~ x * h + g", table(family, empty=empty), family=family)
    reports = [
        lambda fit: jc.anova(fit).select_dtypes("number"),
        lambda fit: jc.effects(fit, "x", by="h"),
        lambda fit: jc.effects(fit, "h", kind="ratio"),
        lambda fit: jc.effects(fit, "h", at={"g": ["g01", "g02"]}),
        lambda fit: jc.means(fit, "h").table(),
        lambda fit: jc.means(fit, "h", at={"g": ["g01", "g02"]}).table(),
        lambda fit: jc.means(fit, "h").contrasts(),
    ]
    for report in reports:
        with absorbing():
            actual = report(absorbed)
        agree(actual, report(dense), 1e-4)
    agree(jc.effects(absorbed, "g"), jc.effects(dense, "g"))
    agree(jc.means(absorbed, "g").table(), jc.means(dense, "g").table())
    shown = jc.tabulate({"model": absorbed})
    assert shown.equals(jc.tabulate({"model": dense}).loc[shown.index])


@pytest.mark.parametrize("options", [{}, {"resample": "cases"}])
def test_a_bootstrap_has_the_same_refits(options):
    data = table(rows=280)
    fits = both(FORMULA, data)
    actual, expected = (jc.bootstrap(fit, 200, seed=1, **options) for fit in fits)
    agree(actual.params, expected.params)
    agree(actual.se, expected.se)
    agree(actual[3].table(), expected[3].table())
    agree(actual.interval(data[:5]), expected.interval(data[:5]))
    for method in ("percentile", "studentized", "bca"):
        agree(actual.confint(method=method), expected.confint(method=method), 1e-4)


def test_goodness_of_fit():
    actual, expected = (jc.check_fit(fit, 60, seed=1) for fit in both(FORMULA, table()))
    for name in expected:
        assert_allclose(actual[name].replicates, expected[name].replicates, rtol=1e-5, atol=2e-4)


def test_a_batch():
    data, responses = table(), np.array([table(seed=seed).y for seed in range(9)])
    with absorbing():
        absorbed = jc.fit_many(responses, "~ x + g + h", data=data)
    dense = jc.fit_many(responses, "~ x + g + h", data=data)
    agree(absorbed.table().drop(columns="status"), dense.table().drop(columns="status"))
    agree(absorbed.interval(data[:7]), dense.interval(data[:7]))
    agree(absorbed[4].table(), dense[4].table())
    assert absorbed.status.equals(dense.status)


def test_a_hundred_thousand_levels_give_the_conditional_likelihood_s_estimate():
    """Given a pair's total, its second count is binomial, with the slope as its log odds."""
    rng, levels = np.random.default_rng(3), 100_000
    counts = rng.poisson(np.exp(rng.normal(size=(levels, 1)) + np.array([0, 0.3])))
    data = {"y": counts.ravel(), "t": [0, 1] * levels, "g": np.arange(levels).repeat(2)}
    with pytest.warns(jc.SeparationWarning, match="more"):
        fit = jc.fit("y ~ 0 + C(g) + t", data, family="poisson")
    before, after = counts.sum(axis=0)
    assert_allclose(fit.params["t"], np.log(after / before), rtol=1e-8)
    assert_allclose(fit.se["t"], np.sqrt(1 / before + 1 / after), rtol=1e-6)
    means = counts.sum(axis=1, keepdims=True) * np.array([before, after]) / (before + after)
    assert_allclose(np.exp(fit.params.iloc[:levels]), means[:, 0], rtol=1e-7)
    assert_allclose(fit.loglik, scipy.stats.poisson.logpmf(counts, means).sum(), rtol=1e-11)
    assert (fit.status, fit.rank, fit.cov.shape) == ("separated", levels + 1, (1, 1))
    with pytest.raises(ValueError, match="estimator='firth' needs a column for each"):
        fit.update(estimator="firth")


def test_too_many_levels_are_refused():
    data = {"y": np.ones(200_002), "g": np.arange(100_001).repeat(2)}
    with pytest.raises(ValueError, match="100,001 levels"):
        jc.fit("y ~ C(g)", data)


@pytest.mark.parametrize("family", ["poisson", "nb2", "binomial"])
def test_covariate_that_separates_gives_what_dummies_give(family):
    data = table(family, empty=())
    data["t"] = np.arange(len(data)) % 5 == 0
    data["y"] *= ~data["t"]
    options = {"family": family, "small_sample": False}
    absorbed, dense = both(
        "y ~ x + t + g", data, trials="m" if family == "binomial" else None, **options
    )
    new = data.head(12).assign(t=[True, False] * 6)
    reports = [
        lambda fit: jc.effects(fit, "t", kind="ratio"),
        lambda fit: jc.means(fit, "t").table(),
        lambda fit: jc.means(fit, "t").contrasts(),
        lambda fit: fit.interval(new),
    ]
    for report in reports:
        with absorbing():
            actual = report(absorbed)
        agree(actual, report(dense), 1e-4)
    assert jc.effects(absorbed, "t", kind="ratio")["estimate"].item() == 0


@pytest.mark.parametrize("level_count", [12, 1500])
def test_means_leave_out_a_level_of_zeros(level_count):
    g, t = np.divmod(np.arange(2 * level_count), 2)
    responses = (1 + g % 7) * (1 + 2 * t) * np.array([g != 5, g >= 0])
    fits = jc.fit_many(responses, "~ t + C(g)", data={"t": t, "g": g}, family="poisson")
    tables = jc.means(fits, "t").table()
    for index, y in enumerate(responses):
        expected = scipy.stats.gmean(y[y > 0].reshape(-1, 2))
        assert_allclose(tables.loc[index, "estimate"], expected, rtol=1e-6)
    assert tables["omitted_levels"].tolist() == [1, 1, 0, 0]
    agree(jc.means(fits[0], "t").table(), tables.loc[0])


@pytest.mark.parametrize("level_count", [120, 1100])
@pytest.mark.parametrize(("family", "cause"), [("binomial", "slopes"), ("nb2", "variance")])
def test_maximum_likelihood_with_few_rows_for_each_level_must_be_chosen(level_count, family, cause):
    rng, g = np.random.default_rng(1), np.arange(level_count).repeat(3)
    y = rng.integers(2 if family == "binomial" else 20, size=len(g))
    data = {"y": y, "x": rng.normal(size=len(g)), "g": g}
    with pytest.raises(ValueError, match=f"estimates the {cause}.*estimator='ml'"):
        jc.fit("y ~ x + C(g)", data, family=family)
    assert np.isfinite(jc.fit("y ~ x + C(g)", data, family=family, estimator="ml").params["x"])


def test_interval_for_a_dispersion_allows_for_the_levels():
    rng, g = np.random.default_rng(1), np.arange(2000).repeat(40)
    y = rng.negative_binomial(2, 2 / (2 + np.exp(3 + 0.5 * rng.normal(size=2000))[g]))
    lower, upper = jc.fit("y ~ C(g)", {"y": y, "g": g}).confint().iloc[-1]
    assert lower < np.log(0.5) < upper < lower + 0.07


@pytest.mark.parametrize("level_sd", [0, 1])
def test_complete_separation_is_reported_as_separated(level_sd):
    rng, g = np.random.default_rng(0), np.arange(1100).repeat(4)
    x = rng.normal(size=len(g))
    data = {"y": 1 * (x > level_sd * rng.normal(size=1100)[g]), "x": x, "g": g}
    fit = jc.fit("y ~ x + C(g)", data, family="binomial", estimator="ml")
    assert (fit.status, fit.params["x"]) == ("separated", np.inf)
    assert fit.loglik == pytest.approx(0, abs=1e-8)
    assert_allclose(fit.fitted, data["y"], atol=1e-8)
    # Between a level's last failure and its first success, the data do not give the threshold.
    ordered = np.sort(x.reshape(-1, 4))
    failure_counts = 4 - data["y"].reshape(-1, 4).sum(axis=1)
    level = int(np.argmax(failure_counts == 2))
    assert fit.predict({"x": [ordered[level, 1:3].mean()], "g": [level]}).isna().all()


def test_effects_by_each_of_many_levels_have_their_closed_form():
    rng, g = np.random.default_rng(0), np.arange(1100).repeat(4)
    data = pd.DataFrame({"x": rng.normal(size=len(g)), "t": np.arange(len(g)) % 2, "g": g})
    data["y"] = 1 + rng.poisson(np.exp(1 + 0.3 * data.x + 0.2 * data.t))
    fit = jc.fit("y ~ x + t + C(g)", data, family="poisson")
    slopes = fit.params["x"] * fit.fitted.groupby(g).mean()
    assert_allclose(jc.effects(fit, "x", by="g")["estimate"], slopes, rtol=1e-6)
    differences = (fit.predict(data.assign(t=1)) - fit.predict(data.assign(t=0))).groupby(g).mean()
    assert_allclose(jc.effects(fit, "t", by="g")["estimate"], differences, rtol=1e-6)


def add_site_effects(data, nested=False):
    """Sites `c` cross the levels, or else are halves of them."""
    sites = data.g + data.index.map(lambda row: "ab"[row % 2]) if nested else data.c
    codes = pd.factorize(sites)[0]
    multipliers = np.random.default_rng(1).choice([1, 1, 2, 4], codes.max() + 1)[codes]
    return data.assign(c=sites, y=data.y * multipliers, t=codes % 2)


@pytest.mark.parametrize("family", ["nb2", "zi_nb2", "gaussian"])
def test_reml_equals_that_with_dummies(family):
    absorbed, dummies = both(FORMULA, table(family), family=family, estimator="reml")
    agree(absorbed.table(), dummies.table())


@pytest.mark.parametrize("estimator", ["ml", "reml"])
@pytest.mark.parametrize(
    ("family", "terms", "nested"),
    [("poisson", "(1 | c)", False), ("nb2", "(1 | c)", True), ("gaussian", "t + (x || c)", False)],
)
def test_random_effects_equal_those_with_dummies(family, terms, nested, estimator):
    # The restricted likelihood of an infinite coefficient is defined only up to a constant.
    data = add_site_effects(table(family, empty=["g03"] * (estimator == "ml")), nested)
    options = {"family": family, "estimator": estimator, "nodes": 1, "small_sample": False}
    absorbed, dummies = both(f"{FORMULA} + {terms}", data, **options)
    assert absorbed.loglik == pytest.approx(dummies.loglik, abs=1e-6)
    agree(absorbed.params, dummies.params)
    # Under ML, the levels' information leaves out that of the determinant.
    rtol = 2e-5 if estimator == "reml" else 1e-2
    agree(absorbed.se, dummies.se, rtol)
    agree(absorbed.random_effects(), dummies.random_effects(), rtol)
    agree(absorbed.variance_components(), dummies.variance_components(), rtol)
    for random in ("conditional", "zero", "marginal"):
        agree(*(fit.interval(data[:9], random=random) for fit in (absorbed, dummies)), rtol)


def test_a_treatment_of_twelve_sites_has_ten_degrees_of_freedom():
    data = add_site_effects(table("gaussian"))
    fit, _ = both(f"{FORMULA} + t + (1 | c)", data, family="gaussian", estimator="reml")
    assert fit.table().df["mean", "t"] == pytest.approx(10, rel=0.02)


def test_a_bootstrap_with_random_effects_has_the_refits_of_dummies():
    data = add_site_effects(table("poisson", empty=()))
    fits = both(f"{FORMULA} + (1 | c)", data, family="poisson", nodes=1)
    absorbed, dummies = (jc.bootstrap(fit, 39, seed=1) for fit in fits)
    assert_allclose(absorbed.params, dummies.params, rtol=1e-4, atol=1e-5)
    agree(*(x.confint(0.8, "bca").loc[[("mean", "x")]] for x in (absorbed, dummies)), rtol=0.03)
    agree(*(jc.effects(fit, "x")[["estimate", "se"]] for fit in fits), rtol=1e-2)


def test_random_intercept_that_the_levels_explain_is_refused():
    data = table().assign(region=lambda data: data.g < "g06")
    with absorbing(), pytest.raises(ValueError, match="explain every 'region'"):
        jc.fit(f"{FORMULA} + (1 | region)", data)
