"""Tables of conditions, intervals and checks in methods, and the measures of rsimsum."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jaxcount as jc


def build_scenario(n=30, slope=0.4):
    def draw_covariates(rng, size):
        return {"x": rng.normal(size=size)}

    mean = {"Intercept": 1.5, "x": slope}
    return jc.Scenario("y ~ x", n=n, alpha=0.5, mean=mean, covariates=draw_covariates)


def run_study(methods=None, replicates=6, **options):
    options |= {"replicates": replicates, "seed": 1, "progress": False}
    return jc.study(build_scenario, methods=methods, **options)


def test_table_of_conditions_gives_those_cells_of_the_full_grid():
    table = pd.DataFrame({"n": [20, 30], "slope": [0.5, 0.1]})
    expected = run_study(grid=table.to_dict("list")).performance().merge(table)
    for grid in (table, table.to_dict("records")):
        assert_frame_equal(run_study(grid=grid).performance(), expected)
    power = jc.power(build_scenario, "x", n=[20, 30], grid=table[["slope"]], replicates=6, seed=1)
    assert power[["n", "slope"]].to_numpy().tolist() == [[20, 0.5], [20, 0.1], [30, 0.5], [30, 0.1]]


@pytest.mark.parametrize(
    ("grid", "message"),
    [([{"n": 9}, {"n": 9}], "repeats"), ([{"n": 9}, {"slope": 1}], "same names"), ([], "row for")],
)
def test_bad_table_of_conditions_is_refused(grid, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run_study(grid=grid)


def test_intervals_are_those_of_each_replicates_own_fit(tmp_path):
    methods = {
        "profile": jc.Method("y ~ x", interval="profile", level=0.9),
        "percentile": jc.Method("y ~ x", interval="percentile", draws=399, level=0.9),
    }
    study = run_study(methods, checkpoint=tmp_path)
    table = jc.Study.open(tmp_path).estimates(0.9).query("replicate == 3 and term == 'x'")
    fit = jc.fit("y ~ x", study.sample(3))
    profile, percentile = table[["lower", "upper"]].to_numpy()
    assert_allclose(profile, fit.confint(0.9, "profile").loc["mean", "x"], rtol=1e-4)
    expected = jc.bootstrap(fit, 399, seed=2).confint(0.9, "percentile").loc["mean", "x"]
    assert_allclose(percentile, expected, atol=0.06)
    with pytest.raises(ValueError, match=r"level=0.9, not 0.95"):
        study.performance()


def test_check_fit_and_one_sided_tests_run_as_methods():
    methods = {
        "check": jc.Method("y ~ x", family="poisson", check=jc.check_fit, draws=39),
        "less": jc.Method("y ~ x", wald="x", alternative="less"),
    }
    table = run_study(methods, grid={"n": [120]}).performance().query("part == 'test'")
    assert table[["term", "rejection"]].to_numpy().tolist() == [["check", 1], ["wald", 0]]


@pytest.mark.parametrize(
    "options",
    [{"interval": "bca"}, {"check": jc.check_fit}, {"alternative": "less"}, {"level": 0.9}],
)
def test_incomplete_method_is_refused(options):
    with pytest.raises(ValueError, match=r"draws=|wald=|performance"):
        jc.Method("y ~ x", **options)


def test_measures_follow_morris_white_and_crowther_and_the_zip_plot_shows_the_misses():
    study = run_study(jc.Method("y ~ x", family="poisson"), replicates=200)
    row, table = study.performance().iloc[1], study.estimates().query("term == 'x'")
    errors, variances, count = table["estimate"] - 0.4, table["se"] ** 2, 200
    ratio = 100 * np.sqrt(variances.mean()) / errors.std()
    spread = variances.var() / (4 * count * variances.mean() ** 2) + 1 / (2 * (count - 1))
    average = table["estimate"].mean()
    expected = {
        "relative_bias": errors.mean() / 0.4,
        "relative_bias_mcse": errors.sem() / 0.4,
        "mse": (errors**2).mean(),
        "mse_mcse": (errors**2).sem(),
        "model_se_error": ratio - 100,
        "model_se_error_mcse": ratio * np.sqrt(spread),
        "unbiased_coverage": ((table["lower"] <= average) & (average <= table["upper"])).mean(),
    }
    assert row[[*expected]].to_dict() == pytest.approx(expected)
    [lines] = jc.plot.zip(study, ax=Figure().subplots()).collections
    is_covered = (lines.get_colors() == lines.get_colors()[0]).all(axis=1)
    assert is_covered.mean() == pytest.approx(row["coverage"])
    assert is_covered[: is_covered.sum()].all()
