"""Studies against plain loops over `fit`, closed forms and the published simulation."""

import jax.monitoring
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats

import jaxcount as jc
from jaxcount.studies import _run

FORMULA = "y ~ x + b"
METHODS = {"poisson": jc.Method(FORMULA, family="poisson"), "nb": jc.Method(FORMULA)}
WALD = ["estimate", "se", "statistic", "p_value", "lower", "upper"]


def covariates(rng, size):
    return {
        "x": rng.normal(size=size),
        "b": rng.normal(size=size),
        "t": rng.uniform(0.5, 2, size),
        "g": rng.choice(["low", "mid", "top"], size),
        "site": np.arange(size[0]) % 8,
    }


def normals(rng, size):
    return {"x": rng.normal(size=size), "b": rng.normal(size=size)}


def scenario(n=48, alpha=0.3, slope=0.6, covariates=covariates):
    mean = {"Intercept": 0.9, "x": slope, "b": 0.0}
    return jc.Scenario(FORMULA, n=n, alpha=alpha, mean=mean, covariates=covariates)


def by_term(table):
    return table.set_index(["method", "part", "term"]).sort_index()


def test_published_study_of_500_rows():
    result = jc.study(scenario(500, covariates=normals), methods=METHODS, replicates=3000, seed=1)
    table = by_term(result.performance())
    poisson, nb = table.loc["poisson", "mean", "b"], table.loc["nb", "mean", "b"]
    assert abs(nb.bias) < 3.5 * nb.bias_mcse and abs(poisson.bias) < 3.5 * poisson.bias_mcse
    assert nb.empirical_se == pytest.approx(0.036, abs=0.003)
    assert nb.empirical_se < poisson.empirical_se < 1.25 * nb.empirical_se
    assert nb.model_se == pytest.approx(nb.empirical_se, rel=0.05)
    assert poisson.model_se < 0.7 * poisson.empirical_se
    assert nb.rejection == pytest.approx(0.05, abs=0.015) and poisson.rejection > 0.15
    assert (table.converged == 3000).all()
    last = result.estimates().query("method == 'nb' and replicate == 2999")
    assert_allclose(last[WALD], jc.fit(FORMULA, result.sample(2999)).table(), rtol=1e-4, atol=1e-6)


def test_other_values_and_a_neighbouring_size_compile_nothing():
    def run(**grid):
        def cell(**settings):
            return scenario(**settings, covariates=normals)

        jc.study(cell, grid=grid, methods=METHODS, replicates=400, seed=1)

    def listen(event, seconds, **_):
        compiled.append(event == "/jax/core/compile/backend_compile_duration")

    compiled = []
    run(n=[500], alpha=[0.0, 0.3])
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        run(n=[480, 500], alpha=[0.2, 1.0], slope=[0.4])
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not any(compiled)


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (FORMULA, {}),
        ("y ~ center(x) + bs(t, df=3) + g", {"family": "poisson"}),
        ("y ~ x", {"family": "quasipoisson", "exposure": "t"}),
        ("y ~ x", {"family": "poisson", "cluster": "site"}),
        ("y ~ x", {"family": "poisson", "cluster": "g"}),
        ("log1p(y) ~ x", {"family": "gaussian"}),
    ],
)
def test_each_replicate_is_the_single_fit_of_its_data(formula, options, fixed):
    source = pd.DataFrame(covariates(np.random.default_rng(0), (48,))) if fixed else covariates
    method = jc.Method(formula, **options)
    result = jc.study(scenario(covariates=source), methods=method, replicates=4, seed=2)
    for i, rows in result.estimates().groupby("replicate"):
        alone = jc.fit(formula, result.sample(i), **options)
        assert list(zip(rows.part, rows.term)) == list(alone.labels)
        assert_allclose(rows[WALD], alone.table()[WALD], rtol=1e-4, atol=1e-6)
        assert (rows.status == alone.status).all()


def test_measures_follow_morris_white_and_crowther():
    result = jc.study(scenario(), methods=METHODS["poisson"], replicates=40, seed=3)
    fits = [smf.poisson(FORMULA, result.sample(i)).fit(disp=0) for i in range(40)]
    estimate, se = np.array([(fit.params["x"], fit.bse["x"]) for fit in fits]).T
    covered = np.mean([np.prod(fit.conf_int(0.1).loc["x"] - 0.6) < 0 for fit in fits])
    rejected = np.mean([fit.pvalues["x"] <= 0.1 for fit in fits])
    spread, squares = estimate.std(ddof=1), (estimate - 0.6) ** 2
    model_se, rmse = np.sqrt(np.mean(se**2)), np.sqrt(squares.mean())
    expected = {
        "average": (estimate.mean(), stats.sem(estimate)),
        "bias": (estimate.mean() - 0.6, stats.sem(estimate)),
        "empirical_se": (spread, spread / np.sqrt(2 * 39)),
        "model_se": (model_se, np.sqrt(np.var(se**2, ddof=1) / (4 * 40 * model_se**2))),
        "rmse": (rmse, stats.sem(squares) / (2 * rmse)),
        "coverage": (covered, np.sqrt(covered * (1 - covered) / 40)),
        "width": (2 * stats.norm.ppf(0.95) * se.mean(), 2 * stats.norm.ppf(0.95) * stats.sem(se)),
        "rejection": (rejected, np.sqrt(rejected * (1 - rejected) / 40)),
    }
    row = result.performance(0.9).set_index("term").loc["x"]
    for name, values in expected.items():
        assert (row[name], row[f"{name}_mcse"]) == pytest.approx(values, rel=1e-5), name


def test_a_boundary_estimate_counts_as_not_covering():
    result = jc.study(scenario(20, alpha=0.2), replicates=60, seed=4)
    row, finite = (
        by_term(result.performance(finite_only=only)).loc["model", "dispersion", "Intercept"]
        for only in (False, True)
    )
    item = result.estimates().query("part == 'dispersion'")
    covering = ((item.lower < np.log(0.2)) & (np.log(0.2) < item.upper)).sum()
    assert 5 < row.boundary == (item.estimate == -np.inf).sum() == 60 - row.n_estimates
    assert (row.coverage, finite.coverage) == (covering / 60, covering / row.converged)
    assert finite.average == pytest.approx(item.estimate[np.isfinite(item.estimate)].mean())


def test_separated_replicates_count_in_every_measure():
    arms = {"arm": np.arange(20) % 2}
    rare = jc.Scenario(
        "y ~ arm", family="poisson", mean={"Intercept": 0, "arm": -2}, covariates=arms
    )
    result = jc.study(rare, replicates=41, seed=5)
    totals = np.array([result.sample(i).groupby("arm").y.sum() for i in range(41)])
    with np.errstate(divide="ignore"):
        errors = np.log(totals[:, 1] / totals[:, 0]) + 2
    row, finite = (result.performance(finite_only=only).iloc[1] for only in (False, True))
    assert 0 < np.isinf(errors).sum() == row.separated == 41 - row.n_estimates
    assert row.bias == -np.inf and (row[["empirical_se", "rmse", "width"]] == np.inf).all()
    assert row.median_bias == pytest.approx(np.median(errors), abs=1e-6)
    assert finite.bias == pytest.approx(errors[np.isfinite(errors)].mean())
    ax = jc.plot.performance(result, "bias", ax=Figure().subplots())
    assert [text.get_text() for text in ax.texts] == ["-∞"]


def test_failed_fits_are_counted_and_warned_of_once():
    # A constant response leaves a normal model no variance, so its likelihood has no maximum.
    coins = jc.Scenario("y ~ 1", n=3, family="binomial", mean={"Intercept": 0})
    with pytest.warns(jc.ConvergenceWarning) as warned:
        result = jc.study(
            coins, methods=jc.Method("y ~ 1", family="gaussian"), replicates=20, seed=1
        )
    constant = sum(result.sample(i).y.nunique() == 1 for i in range(20))
    assert [item.filename for item in warned] == [__file__]
    assert 0 < constant == result.performance().failed[0]


def test_more_cells_methods_and_replicates_change_none_that_exist():
    small = jc.study(scenario, grid={"alpha": [0.3]}, methods=METHODS["nb"], replicates=5, seed=6)
    grid = {"n": [40, 48], "alpha": [1, 3 * 0.1]}
    large = jc.study(scenario, grid=grid, methods=METHODS, replicates=9, seed=6)
    same = large.estimates().query("n == 48 and alpha < 1 and method == 'nb' and replicate < 5")
    assert_allclose(same[WALD], small.estimates()[WALD], rtol=1e-5)
    assert_frame_equal(small.sample(4), large.sample(4, n=48, alpha=3 * 0.1))
    assert not small.sample(4).x.equals(large.sample(4, n=48, alpha=1).x)
    assert list(large.performance().columns[:6]) == [*grid, "method", "part", "term", "truth"]


TESTS = {
    "lr": jc.Method(FORMULA, null=METHODS["poisson"]),
    "bootstrap": jc.Method(FORMULA, null=jc.Method("y ~ x"), draws=9),
    "gof": jc.Method(FORMULA, family="poisson", gof="pearson", draws=19),
}


@settings(deadline=None, max_examples=4, derandomize=True)
@given(size=st.integers(1, 4), seed=st.integers(0, 2**70))
def test_chunks_change_nothing(size, seed):
    full_result = jc.study(scenario(), methods=TESTS, replicates=5, seed=seed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_run, "_choose_chunk_size", lambda *_: size)
        chunked = jc.study(scenario(), methods=TESTS, replicates=5, seed=seed)
    assert_frame_equal(chunked.estimates(), full_result.estimates(), rtol=1e-5, atol=1e-7)


def test_a_likelihood_ratio_test_is_that_of_the_single_fits():
    result = jc.study(scenario(alpha=0.1), methods=TESTS["lr"], replicates=8, seed=7)
    samples = map(result.sample, range(8))
    tests = [jc.lrtest(jc.fit(FORMULA, d, family="poisson"), jc.fit(FORMULA, d)) for d in samples]
    p_values = np.array([test.p_value for test in tests])
    assert_allclose(result.estimates().query("part == 'test'").p_value, p_values, rtol=1e-5)
    row = by_term(result.performance()).loc["model", "test", "lrtest"]
    assert (row.rejection, row.n_tests, row.n_estimates) == (np.mean(p_values <= 0.05), 8, 0)


def test_the_groups_of_a_test_of_fit_may_be_redrawn():
    options = {"by": "g", "top": 4, "draws": 9}
    method = jc.Method("y ~ x", family="poisson", gof="frequencies", **options)
    result = jc.study(scenario(), methods=method, replicates=2, seed=7)
    fits = (jc.fit("y ~ x", result.sample(i), family="poisson") for i in range(2))
    expected = [jc.gof(fit, **options).statistic for fit in fits]
    assert_allclose(result.estimates().query("part == 'test'").statistic, expected, rtol=1e-5)


def test_a_bootstrap_test_has_its_size_and_some_power():
    result = jc.study(scenario, grid={"alpha": [0, 1]}, methods=TESTS["gof"], replicates=80, seed=8)
    size, power = result.performance(0.9).query("part == 'test'").rejection
    assert 0.01 < size < 0.22 and power > 0.95


def test_a_fresh_seed_is_kept():
    first = jc.study(scenario(), replicates=2)
    again = jc.study(scenario(), replicates=2, seed=first.seed)
    assert_frame_equal(first.estimates(), again.estimates())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"replicates": 0}, ValueError, "replicates must be 1 or more"),
        ({"replicates": 10**9}, ValueError, "Too large"),
        ({"replicate": 5}, TypeError, "Did you mean 'replicates'"),
        ({"grid": {"n": range(1, 200), "slope": range(200)}}, ValueError, "39,800 cells"),
        ({"grid": {"n": 50}}, TypeError, "list of values"),
        ({"grid": {"n": [50, 50]}}, ValueError, "distinct"),
        ({"grid": {"n": []}}, ValueError, "one or more"),
        ({"grid": {"covariates": [normals]}}, TypeError, "Put a label"),
        ({"grid": {"bias": [1]}}, ValueError, "own column 'bias'"),
        ({"grid": {"alpha": [1, -1]}}, ValueError, "at {'alpha': -1}"),
        ({"methods": {"a": FORMULA}}, TypeError, "dict of names to Methods"),
        ({"methods": {"a": jc.Method("y ~ z")}}, ValueError, "(?s)column 'z'.*'method': 'a'"),
        ({"methods": jc.Method("count ~ x")}, ValueError, "column 'count'"),
        ({"methods": jc.Method("b ~ x")}, ValueError, "must use the response"),
        ({"methods": jc.Method("y ~ x", null=jc.Method("y ~ b"))}, ValueError, "not nested"),
        ({"executor": "dask"}, TypeError, "executor must be"),
    ],
)
def test_a_bad_study_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        jc.study(scenario, **{"replicates": 2, "seed": 1} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gof": "zeros"}, "needs draws="),
        ({"draws": 9}, "belongs to a test"),
        ({"by": "g"}, "belong to gof"),
        ({"null": "y ~ 1"}, "null must be a Method"),
        ({"null": METHODS["nb"], "gof": "zeros", "draws": 9}, "one test"),
        ({"family": "quasipoisson", "null": METHODS["nb"]}, "no likelihood"),
        ({"dispersion": "y ~ x"}, "must look like '~ x'"),
    ],
)
def test_a_bad_method_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        jc.Method(FORMULA, **options)


def test_a_sample_needs_one_cell_and_one_of_its_replicates():
    result = jc.study(scenario(), grid={"n": [40, 48]}, replicates=2, seed=1)
    assert len(result.sample(1, n=40)) == 40
    with pytest.raises(ValueError, match="matches 2 cells"):
        result.sample(0)
    with pytest.raises(ValueError, match="from 0 to 1"):
        result.sample(2, n=40)
