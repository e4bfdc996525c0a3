"""Random effects against closed forms and numerical integration, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats

import jaxcount as jc
from benchmarks.mixed_reliability import random_batch
from jaxcount.runtime import SolverPlan, use_plan

P = {"family": "poisson"}


def grouped(seed=0, groups=12, rows=120, sd=0.7, slope=0.0):
    rng = np.random.default_rng(seed)
    g = np.sort(np.append(np.arange(groups), rng.integers(groups, size=rows - groups)))
    data = pd.DataFrame({"g": g, "h": rng.integers(4, size=rows), "x": rng.normal(size=rows)})
    data["t"] = g % 2
    effects = (sd * rng.normal(size=groups))[g] + (slope * rng.normal(size=groups))[g] * data.x
    data["y"] = rng.poisson(np.exp(1 + 0.3 * data.x + effects))
    return data


DATA = grouped(slope=0.4)


@pytest.fixture(scope="module")
def fit():
    return jc.fit("y ~ x + t + (1 | g)", DATA, **P)


def expect(function, sd):
    """Of a function of a normal effect."""
    return integrate.quad(
        lambda b: function(b) * stats.norm.pdf(b, 0, sd),
        -9 * sd,
        9 * sd,
        epsabs=0,
        limit=400,
        points=sd * np.arange(-4, 5),
    )[0]


@settings(max_examples=14, derandomize=True, deadline=None)
@given(
    st.sampled_from(
        [
            ("(1 | g)", 1),
            ("(1 | g)", 3),
            ("(0 + x | g)", 4),
            ("(x | g)", 1),
            ("(x || g) + (1 | h)", 1),
            ("(x | g) + (x | h)", 1),
            ("(1 | h / g)", 1),
        ]
    ),
    st.integers(0, 1000),
)
def test_score_and_information_are_the_derivatives(structure, seed):
    model = jc.fit(f"y ~ x + {structure[0]}", DATA, dispersion="~ t", nodes=structure[1])._results
    width = len(model.labels)
    steps = 1e-5 * np.concatenate([np.zeros((1, width)), np.eye(width), -np.eye(width)])
    problem = model.regression.problem(np.tile(model.response, (len(steps), 1)))
    at = np.random.default_rng(seed).uniform(-0.7, 0.7, width)
    value, score, information = problem.objective.evaluate(at + steps)
    assert_allclose(score[0], np.subtract(*np.split(value[1:], 2)) / 2e-5, atol=1e-5, rtol=1e-6)
    assert_allclose(-information[0], np.subtract(*np.split(score[1:], 2)) / 2e-5, 1e-5, 1e-4)


def test_quadrature_is_the_integral():
    data = grouped(groups=8, rows=20, sd=1.5)
    fit = jc.fit("y ~ x + (1 | g)", data, nodes=40, **P)
    a, b, log_sd = fit.params

    def likelihood(rows):
        y, eta = rows.y.to_numpy(), a + b * rows.x.to_numpy()
        return expect(lambda u: stats.poisson.pmf(y, np.exp(eta + u)).prod(), np.exp(log_sd))

    exact = sum(np.log(likelihood(rows)) for _, rows in data.groupby("g"))
    assert fit.loglik == pytest.approx(exact, abs=1e-7)
    assert abs(jc.fit("y ~ x + (1 | g)", data, **P).loglik - exact) > 1e-3


def test_a_variance_of_zero_gives_the_fit_without_it():
    data = pd.DataFrame({"y": [2, 3, 4, 5] * 5, "x": [0, 1, 2, 4] * 5, "g": np.arange(20) // 4})
    plain = jc.fit("y ~ x", data, **P)
    for term in ("(1 | g)", "(x | g)"):
        fit = jc.fit(f"y ~ x + {term}", data, small_sample=False, **P)
        assert fit.status == "boundary"
        assert fit.loglik == pytest.approx(plain.loglik, abs=1e-9)
        assert_allclose(fit.table().loc["mean"], plain.table().loc["mean"], rtol=1e-5, atol=1e-7)
        assert_allclose(fit.interval(), plain.interval(), rtol=1e-6)
        first = fit.variance_components().iloc[0]
        assert first["sd"] == first["lower"] == 0 < first["upper"] < 1
    assert jc.lrtest(plain, jc.fit("y ~ x + (1 | g)", data, **P)).p_value == 1


@pytest.mark.parametrize("batch, batch_index", [(371, 19), (389, 22)])
def test_no_peak_between_a_dispersion_and_row_effects_is_taken_for_the_highest(batch, batch_index):
    data, responses = random_batch(np.random.default_rng([301, batch]), "each row", "nb2", 100)
    fit = jc.fit("y ~ x + t + (1 | row)", data.assign(y=responses[batch_index]), nodes=1)
    bounds = fit.update("y ~ x + t").loglik, fit.update(family="poisson").loglik
    assert_allclose(fit.loglik, max(bounds), atol=1e-6)


def test_the_search_reaches_the_corner_with_neither_dispersion_nor_effects():
    data, responses = random_batch(np.random.default_rng([302, 926]), "independent", "nb2", 100)
    fit = jc.fit("y ~ x + t + (1 + x || g)", data.assign(y=responses[5]))
    assert_allclose(fit.loglik, fit.update("y ~ x + t", **P).loglik, atol=1e-6)


def test_a_correlation_of_one_is_a_boundary():
    x, b = np.tile([-1.0, 0, 1], 8), np.linspace(-1, 1, 8).repeat(3)
    data = {"y": np.exp(4 + b * (1 + 0.5 * x)).round(), "x": x, "g": b}
    fit = jc.fit("y ~ x + (x | g)", data, **P)
    actual = fit.variance_components()
    assert fit.status == "boundary"
    assert actual["correlation"].iloc[2] == actual["upper"].iloc[2] == 1 > actual["lower"].iloc[2]
    assert actual["sd"].iloc[1] / actual["sd"].iloc[0] == pytest.approx(0.5, abs=0.02)
    assert (jc.bootstrap(fit, 20, seed=0).status != "failed").all()


def test_marginal_predictions_are_integrals(fit):
    new = pd.DataFrame({"x": [-4.0, 0, 15], "t": 1})
    eta, sd = fit.predict(new, "link", random="zero"), np.exp(fit.params.iloc[-1])
    assert_allclose(fit.predict(new, random="zero"), np.exp(eta))
    mean = np.exp(eta + sd**2 / 2)
    assert_allclose(fit.predict(new, random="marginal"), mean, rtol=1e-9)
    assert_allclose(fit.predict(new, "mu", random="marginal"), mean, rtol=1e-9)
    rows = fit.distribution(new, random="marginal")
    assert_allclose(rows.var(), mean + mean**2 * np.expm1(sd**2), rtol=1e-9)
    for y in (0, 3, 200):
        for custom, exact in ((rows.pmf, stats.poisson.pmf), (rows.cdf, stats.poisson.cdf)):
            expected = [expect(lambda b: exact(y, np.exp(e + b)), sd) for e in eta]  # noqa: B023
            assert_allclose(custom(y), expected, rtol=1e-5, atol=1e-10)
    gradient = np.array([1, 0, 1, sd**2])
    se = mean[1] * np.sqrt(gradient @ fit.cov @ gradient)
    assert fit.interval(new, random="marginal")["se"][1] == pytest.approx(se, rel=1e-6)


def test_an_unseen_group_is_marginal(fit):
    new = pd.DataFrame({"x": 0.5, "t": 1, "g": [3, 99, np.nan]})
    for kind in ("confidence", "prediction"):
        actual = fit.interval(new, kind)
        assert_allclose(actual.iloc[0], fit.interval(new.head(1), kind).iloc[0], rtol=1e-6)
        assert_allclose(actual.iloc[1], fit.interval(new, kind, random="marginal").iloc[1], 1e-6)
        assert actual.iloc[2].isna().all()
    mode = fit.random_effects().loc[("g", 3, "Intercept"), "estimate"]
    assert fit.predict(new)[0] == pytest.approx(fit.predict(new, random="zero")[0] * np.exp(mode))
    with pytest.raises(ValueError, match="where the fit has 3"):
        fit.predict(new.assign(g="3"))


def test_effects_average_over_random_slopes():
    fit = jc.fit("y ~ x + t + (x | g) + (0 + t | h)", DATA, **P)

    def average(**columns):
        return fit.predict(DATA.assign(**columns), random="marginal").mean()

    assert jc.effects(fit, "t")["estimate"].item() == pytest.approx(average(t=1) - average(t=0))
    assert jc.effects(fit, "x", by="t").index.unique("t").tolist() == [0, 1]
    slope = (average(x=DATA.x + 1e-5) - average(x=DATA.x - 1e-5)) / 2e-5
    assert jc.effects(fit, "x")["estimate"].item() == pytest.approx(slope, rel=1e-5)


def test_profiles_of_a_balanced_gaussian_model():
    rng, groups, size = np.random.default_rng(1), 8, 5
    y = 50 * (rng.normal(size=(groups, 1)) + rng.normal(size=(groups, size)))
    data = {"y": y.ravel(), "g": np.arange(groups).repeat(size)}
    fit = jc.fit("y ~ (1 | g)", data, family="gaussian")

    def fall(log_sd):
        def deviance(log_variance):
            covariance = np.exp(2 * log_sd) + np.exp(log_variance) * np.eye(size)
            return -2 * stats.multivariate_normal(cov=covariance).logpdf(y - y.mean()).sum()

        return optimize.minimize_scalar(deviance, (6, 9)).fun + 2 * fit.loglik

    bounds = fit.update(small_sample=False).confint(method="profile")
    assert_allclose([*map(fall, bounds.iloc[-1])], stats.chi2.ppf(0.95, 1), rtol=1e-3)
    curve = fit.profile(points=3).loc["random"]
    assert_allclose([*map(fall, curve["value"])], 2 * (fit.loglik - curve["loglik"]), atol=1e-5)


@pytest.mark.parametrize("estimator", ["ml", "reml"])
def test_few_groups_give_the_split_plot_analysis(estimator):
    rng, g = np.random.default_rng(2), np.arange(8).repeat(4)
    data = pd.DataFrame({"g": g, "t": g % 2, "x": np.tile([-1, 1], 16)})
    data["y"] = 2 * rng.normal(size=8)[g] + rng.normal(size=32)
    options = {"family": "gaussian", "estimator": estimator, "small_sample": True}
    fit = jc.fit("y ~ t + x + (1 | g)", data, **options)
    means = data.groupby("g").y.mean()
    between = stats.ttest_ind(means[1::2], means[::2])
    within = jc.fit("y ~ x + C(g)", data, family="gaussian").table().loc[("mean", "x")]
    assert fit.table().loc[("mean", "t"), "p_value"] == pytest.approx(between.pvalue, rel=1e-5)
    assert jc.wald(fit, "t").p_value == pytest.approx(between.pvalue, rel=1e-5)
    assert_allclose(fit.table().loc[("mean", "x")], within, rtol=1e-5)
    bounds = fit.confint(method="profile").loc[("mean", "t")]
    assert_allclose(bounds, between.confidence_interval(), rtol=1e-3)
    if estimator == "ml":
        small = jc.fit("y ~ x + (1 | g)", data, **options)
        assert jc.lrtest(small, fit).p_value == pytest.approx(between.pvalue, rel=1e-5)


def test_separation_leaves_the_other_estimates():
    data = DATA.assign(y=DATA.y * (DATA.h > 0), lost=DATA.h == 0)
    for estimator in ("ml", "reml"):
        options = {"estimator": estimator, "small_sample": False, **P}
        with pytest.warns(jc.SeparationWarning):
            fit = jc.fit("y ~ x + lost + (1 | g)", data, **options)
        rest = jc.fit("y ~ x + (1 | g)", data[data.h > 0], **options)
        assert fit.params["mean", "lost"] == -np.inf
        assert_allclose(fit.table().drop(("mean", "lost")), rest.table(), rtol=1e-4)
        assert (fit.predict(random="marginal")[data.lost] == 0).all()


def test_spellings_and_units_give_the_same_fit():
    slope = jc.fit("y ~ x + (1 + x | g)", DATA, **P)
    shuffled = DATA.sample(frac=1, random_state=0).assign(g=lambda d: "site " + d.g.astype(str))
    for formula, data in [
        ("y~(x|g)+x", shuffled),
        ("y ~ x + I(2 * x) + (x | factor(g))", DATA),
        ("y ~ . + (x | g)", DATA[["y", "x", "g"]].assign(x=2000 + 1e-2 * DATA.x)),
        ("y ~ x + (1 | h) + (x | `my g`) - (1|h)", DATA.rename(columns={"g": "my g"})),
    ]:
        same = jc.fit(formula, data, **P)
        assert same.loglik == pytest.approx(slope.loglik, abs=1e-7)
        assert_allclose(same.predict().sort_index(), slope.predict(), rtol=1e-4)
    pairs = [("(x || g)", "(1 | g) + (0 + x | g)"), ("(1 | h / g)", "(1 | g:h) + (1 | h)")]
    for pair in pairs:
        one, other = (jc.fit(f"y ~ x + {item}", DATA, **P).loglik for item in pair)
        assert one == pytest.approx(other, abs=1e-8)
    assert slope.update(". ~ . - (1 + x | g)").labels.unique("part").tolist() == ["mean"]


def test_weights_are_repeated_rows_and_gaps_are_dropped():
    data = DATA.assign(w=np.arange(120) % 3, g=DATA.g.mask(DATA.index == 4))
    fit = jc.fit("y ~ x + (1 | g)", data, weights="w", **P)
    repeated = jc.fit("y ~ x + (1 | g)", data.loc[data.index.repeat(data.w)].dropna(), **P)
    assert_allclose(fit.table(), repeated.table(), rtol=1e-6)
    assert_array_equal(fit.simulate(2, seed=0), repeated.simulate(2, seed=0))


def test_a_batch_is_its_members(fit):
    responses = fit.simulate(4, seed=0)
    responses[3] = 3
    fits = jc.fit_many(responses, "~ x + (x | g) + (1 | h)", data=DATA, **P)
    for i in (0, 3):
        one = jc.fit("y ~ x + (x | g) + (1 | h)", DATA.assign(y=responses[i]), **P)
        assert fits.status[i] == one.status
        for single in (
            lambda f: f.table().iloc[:, :2],
            lambda f: f.random_effects(),
            lambda f: f.interval(DATA.head(3)),
            lambda f: jc.effects(f, "x")[["estimate", "se"]],
        ):
            assert_allclose(single(fits).loc[i], single(one), rtol=1e-4, atol=1e-7)


def test_quantile_residuals_are_standard_normal():
    """With an effect for each row, those at the modes have an sd near 0.6."""
    fit = jc.fit("y ~ x + (1 | g)", grouped(groups=2000, rows=2000, sd=1), nodes=15, **P)
    assert stats.kstest(fit.residuals(seed=0), "norm").pvalue > 0.01
    assert fit.residuals("pearson").std() < 0.7


def test_the_summary_names_the_groups(fit):
    text = str(fit.summary())
    assert "12 of g" in text and "few groups" in text
    assert f"sd(Intercept) {fit.variance_components()['sd'].item():.4g}" in text


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ ou(x + 0 | g)", {}, r"ou\(\) is not supported"),
        ("y ~ x + 1 | g", {}, "in brackets"),
        ("y ~ x * (1 | g)", {}, "on its own"),
        ("y ~ (0 | g)", {}, "needs effects and a group"),
        ("y ~ (1 | g) + (x | g)", {}, "two random effects"),
        ("y ~ (1 | one)", {}, "at least two groups"),
        ("y ~ (one | g)", {}, "the others of its term explain it"),
        ("y ~ (1 | x)", {"family": "gaussian"}, "has one row"),
        ("t ~ (1 | x)", {"family": "binomial"}, "has one row"),
        ("y ~ (1 | untidy)", {}, "differ only by"),
        ("y ~ (C(g) | h)", {}, "Too large"),
        ("y ~ (x | g)", {"nodes": 5}, "one scalar random effect"),
        ("y ~ x", {"nodes": 5}, "one scalar random effect"),
        ("y ~ (1 | g)", {"nodes": 0}, "nodes"),
        ("y ~ (1 | g)", {"family": "quasipoisson"}, "no likelihood"),
        ("y ~ (1 | g)", {"cluster": "g"}, "not supported with cluster="),
        ("y ~ (1 | g)", {"estimator": "firth", **P}, "not supported with estimator='firth'"),
        ("y ~ (1 | g)", {"link": "identity"}, "identity link"),
        ("y ~ (1 | g)", {"solver": "lbfgs"}, "lbfgs"),
    ],
)
def test_what_is_not_supported_is_refused(formula, options, message):
    data = DATA.assign(one=1, untidy=np.array(["a", "A ", "b", "c"])[DATA.h])
    with pytest.raises(ValueError, match=message):
        jc.fit(formula, data, **options)


@pytest.mark.parametrize("estimator", ["ml", "reml"])
def test_nested_blocks_give_what_a_dense_corner_does(estimator):
    data = grouped(3, groups=30, rows=400, slope=0.4)
    data["a"], data["k"] = np.sqrt(3 * data.g).astype(int), data.index % 2
    data["y"] += np.random.default_rng(0).poisson(data.a % 3 * (1 + data.h) * (1 + data.k * data.t))
    actual = []
    for cost in (0, 10**6):
        with use_plan(SolverPlan(nested_block_cost=cost)):
            fit = jc.fit(
                "y ~ x + (1 | a) + (x | g) + (1 | g:k) + (1 | h)", data, estimator=estimator, **P
            )
            actual.append(
                (fit.table(), fit.random_effects(), fit.interval(data[:9].assign(k=[0, 1, 2] * 3)))
            )
    for nested, dense in zip(*actual):
        assert_allclose(nested, dense, rtol=1e-5, atol=1e-7)


def test_small_groups_share_a_block_as_wide_as_the_largest():
    data = grouped(4, groups=90, rows=500)
    data["a"] = (data.g // 2).clip(lower=8)
    actual = []
    for cost in (0, 10**6):
        with use_plan(SolverPlan(nested_block_cost=cost)):
            fit = jc.fit("y ~ x + (1 | a) + (1 | g)", data.assign(y=data.y * (1 + data.a % 4)), **P)
            actual.append((fit.table(), fit.random_effects()))
            assert np.isfinite(fit.residuals(seed=1)).all()
    for nested, dense in zip(*actual):
        assert_allclose(nested, dense, rtol=1e-5, atol=1e-7)


def test_update_removes_one_of_the_terms_that_a_slash_stands_for():
    nested = jc.fit("y ~ x + (1 | g / h)", DATA, **P)
    for removed, left in (("(1 | h:g)", "(1 | g)"), ("(1|g)", "(1 | g:h)")):
        expected = jc.fit(f"y ~ x + {left}", DATA, **P)
        assert_allclose(nested.update(f". ~ . - {removed}").loglik, expected.loglik)
    assert nested.random_effects().loc["g:h"].index[0][0] == (0, 0)


def test_thousands_of_nested_groups_give_the_analysis_of_variance():
    rng, shape = np.random.default_rng(1), (3000, 3, 2)
    y = sum(rng.normal(size=size) for size in ((3000, 1, 1), (3000, 3, 1), shape))
    a, b, _ = np.indices(shape).reshape(3, -1)
    data = {"y": y.ravel(), "a": a, "b": b}
    fit = jc.fit("y ~ (1 | a / b)", data, family="gaussian")
    within, inner = y.var(axis=2, ddof=1).mean(), y.mean(axis=2).var(axis=1, ddof=1).mean()
    variances = y.mean(axis=(1, 2)).var() - inner / 3, inner - within / 2
    assert_allclose([*fit.variance_components()["sd"] ** 2, fit.alpha], [*variances, within], 1e-6)


def test_too_many_crossed_effects_are_refused():
    rows = np.arange(10_000)
    with pytest.raises(ValueError, match="Too large: the random effects"):
        jc.fit("y ~ (1 | a) + (1 | b)", {"y": rows % 3, "a": rows % 3001, "b": rows % 2999})


def test_reml_without_coefficients_is_maximum_likelihood():
    ml, reml = (jc.fit("y ~ 0 + (1 | g)", DATA, estimator=item, **P) for item in ("ml", "reml"))
    assert reml.loglik == ml.loglik


def test_profile_of_a_fit_to_zeros_alone_bounds_nothing_from_below():
    data = {"y": np.zeros(12), "g": np.arange(12) % 3}
    with pytest.warns(jc.SeparationWarning):
        fit = jc.fit("y ~ (1 | g)", data, **P)
    assert fit.confint(method="profile")["lower"].tolist() == [-np.inf, -np.inf]


def test_se_of_a_fit_with_few_groups_is_that_of_its_table_and_covariance():
    fit = jc.fit("y ~ x + (1 | g)", grouped(groups=4, rows=60), **P)
    assert_allclose(fit.se, fit.table().se)
    assert_allclose(fit.se**2, np.diag(fit.cov))
    assert (
        fit.se["mean", "Intercept"] > 1.05 * fit.update(small_sample=False).se["mean", "Intercept"]
    )
