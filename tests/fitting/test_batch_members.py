"""A batch does all that one fit does, and each member is its stored row."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import jaxcount as jc
from jaxcount.runtime import SolverPlan, use_plan

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.SeparationWarning")
RNG = np.random.default_rng(3)
DATA = pd.DataFrame({"x": RNG.normal(size=30), "g": np.resize(list("abc"), 30)})
DATA = DATA.assign(w=RNG.uniform(0.5, 2, 30), site=np.arange(30) // 4)
COUNTS = RNG.negative_binomial(3, 0.4, (4, 30))
COUNTS[1], COUNTS[2, DATA.g == "c"] = np.resize([3, 4, 4, 5], 30), 0
NEW = {"x": [0.5, 1.0], "g": ["a", "c"], "w": [1.0, 2.0]}
MODELS = {
    "nb2": {},
    "poisson": {"cluster": "site"},
    "quasipoisson": {"weights": "w", "weight_kind": "precision"},
    "gaussian": {"weights": "w", "weight_kind": "precision"},
}
NUMBERS = "aic aicc bic loglik alpha theta deviance null_deviance scale df_resid rank params se cov"
CALLS = {name: lambda fit, name=name: getattr(fit, name) for name in NUMBERS.split()} | {
    "wald intervals": lambda fit: fit.confint(0.9),
    "profile intervals": lambda fit: fit.confint(method="profile"),
    "predictions": lambda fit: fit.predict(NEW, "variance"),
    "intervals": lambda fit: fit.interval(NEW),
    "prediction intervals": lambda fit: fit.interval(NEW, "prediction"),
    "distribution": lambda fit: pd.DataFrame(fit.distribution(NEW).cdf(4)),
    "residuals": lambda fit: fit.residuals("deviance"),
    "influence": lambda fit: fit.cooks_distance(),
    "wald": lambda fit: jc.wald(fit, "x = 0.1, g[T.b]").p_value,
    "contrasts": lambda fit: jc.effects(fit, "g"),
    "slope": lambda fit: jc.effects(fit, "x", kind="ratio"),
    "dispersion test": lambda fit: jc.dispersion_test(fit).table(),
}


@pytest.mark.parametrize("family", MODELS)
def test_a_batch_gives_what_each_fit_gives_alone(family):
    options = {"family": family, **MODELS[family]}
    fits = jc.fit_many(COUNTS, "~ x + g", data=DATA, **options)
    alone = [jc.fit("y ~ x + g", DATA.assign(y=y), **options) for y in COUNTS]
    for name, call in CALLS.items():
        try:
            item = [call(fit) for fit in alone]
        except ValueError as error:
            with pytest.raises(ValueError, match=str(error)[:20]):
                call(fits)
            continue
        actual, expected = (np.ravel(np.array(values, float)) for values in (call(fits), item))
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-6, err_msg=name)


def test_a_member_is_its_row_and_is_not_refitted(monkeypatch):
    fits = jc.fit_many(pd.DataFrame(COUNTS, list("pqrs")), "~ x + g", data=DATA)
    monkeypatch.setattr("jaxcount.engine.Regression.problem", None)
    assert_array_equal(fits["r"].params, fits.params.loc["r"])
    assert_allclose(fits["r"].cov, fits.cov.loc["r"], rtol=1e-13)
    assert_allclose(fits["s"].interval(NEW), fits.interval(NEW).loc["s"])


def test_refits_have_their_own_responses():
    fit = jc.fit("y ~ x", DATA.assign(y=COUNTS[0]), family="poisson")
    refits = jc.bootstrap(fit, 5, seed=1)
    assert_allclose(
        refits.residuals("response") + refits.predict(), fit.simulate(5, seed=1), atol=1e-9
    )


def test_a_large_batch_of_wide_models_keeps_no_covariances():
    formula = "~ poly(x, 6) + g"
    kept = jc.fit_many(COUNTS, formula, data=DATA, family="quasipoisson")
    with use_plan(SolverPlan(max_covariance_elements=100)):
        light = jc.fit_many(COUNTS, formula, data=DATA, family="quasipoisson")
    assert light._results.estimates.covariance is None
    assert_allclose(light.cov, kept.cov, rtol=1e-4, atol=1e-8)
    assert_allclose(light[3].interval(), kept[3].interval(), rtol=1e-5)


def test_internals_are_off_the_public_objects():
    fits = jc.fit_many(COUNTS, "~ x", data=DATA)
    for name in ("spec", "data", "estimates", "regression", "member", "t_df", "covariance"):
        assert not hasattr(fits, name) and not hasattr(fits[0], name)


@pytest.mark.parametrize(
    "hypothesis",
    ["g", "C(g)", "mean:g = 0", ["g[T.b]", "g[T.c] = 0"], "g[T.b], g[T.b] = g[T.c]", np.eye(4)[2:]],
)
def test_every_way_to_write_a_terms_test(hypothesis):
    data = DATA.assign(y=COUNTS[0])
    expected = smf.poisson("y ~ x + g", data).fit(disp=0).wald_test("g[T.b], g[T.c]", scalar=True)
    test = jc.wald(jc.fit("y ~ x + g", data, family="poisson"), hypothesis)
    assert_allclose(
        [test.statistic, test.p_value, test.df], [expected.statistic, expected.pvalue, 2], 1e-6
    )


def test_a_terms_test_leaves_out_aliased_columns():
    data = DATA.assign(y=COUNTS[0], h=np.where((DATA.x > 0) & (DATA.g != "b"), "v", "u"))
    fit = jc.fit("y ~ g * h + poly(x, 2)", data, family="quasipoisson")
    test, row = jc.wald(fit, "h:g"), fit.table().loc["mean", "g[T.c]:h[T.v]"]
    assert test.df == (1, 23)
    assert test.p_value == pytest.approx(row.p_value)
    assert jc.wald(fit, "poly(x,2), g").df == (4, 23)


def test_a_batch_has_nan_for_what_one_fit_refuses():
    fits = jc.fit_many(COUNTS, "~ x + g", data=DATA, family="quasipoisson")
    table = jc.wald(fits, "g").table()
    assert table.p_value.isna().tolist() == [False, False, True, False]
    assert table.df[0] == (2, 26)


def test_batches_are_compared_within_each_response():
    families = ("poisson", "nb2")
    fits = {name: jc.fit_many(COUNTS, "~ x", data=DATA, family=name) for name in families}
    table = jc.compare(fits)
    for i in range(len(COUNTS)):
        expected = sorted(families, key=lambda name: fits[name].aic[i])
        assert table.loc[i].index.tolist() == expected
        assert_allclose(table.loc[i], jc.compare({name: fits[name][i] for name in families}))
