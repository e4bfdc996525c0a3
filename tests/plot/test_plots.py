"""What each plot draws, against SciPy and closed forms."""

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxcount as jc
from benchmarks._analyses import generate_analysis
from jaxcount import plot

mpl.use("Agg")

NURSERY = [25, 5, 2, 2, 2, 1, 1, 1, 0, 0, 1]
ROOKERY = [9, 9, 8, 5, 2, 4, 1, 0, 1, 1, 0]


@pytest.fixture(autouse=True)
def rendered_and_closed():
    """Every figure must render without a warning, and leave matplotlib's settings alone."""
    settings = dict(mpl.rcParams)
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()
    finally:
        plt.close("all")
    assert dict(mpl.rcParams) == settings


@pytest.fixture(scope="module")
def models():
    slugs = jc.datasets.slugs()
    return {
        "A": jc.fit("slugs ~ 1", slugs, family="poisson"),
        "B": jc.fit("slugs ~ field", slugs, family="poisson"),
        "C": jc.fit("slugs ~ 1", slugs),
        "D": jc.fit("slugs ~ field", slugs),
        "E": jc.fit("slugs ~ 1", slugs, dispersion="~ field"),
        "F": jc.fit("slugs ~ field", slugs, dispersion="~ field"),
    }


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(20)
    frame = pd.DataFrame(
        {
            "x": rng.normal(size=81),
            "z": rng.normal(size=81),
            "g": rng.choice(["a", "b"], 81, p=[0.3, 0.7]),
            "time": rng.uniform(1, 4, 81),
            "w": rng.integers(0, 4, 81),
        }
    )
    return frame.assign(y=rng.poisson(frame["time"] * np.exp(0.5 + 0.4 * frame["x"])))


def heights(ax):
    return np.array([bar.get_height() for bar in ax.containers[0]])


def ticks(ax):
    return [text.get_text() for text in ax.get_xticklabels()]


def steps(ax):
    return next(patch for patch in ax.patches if isinstance(patch, StepPatch)).get_data()


def band(collection):
    """x, lower and upper."""
    corners = pd.DataFrame(collection.get_paths()[0].vertices).groupby(0)[1]
    return corners.min().index.to_numpy(), corners.min().to_numpy(), corners.max().to_numpy()


def test_frequencies_of_slugs_are_the_published_ones(models):
    nursery, rookery = plot.frequencies(models["E"], by="field", top=10).axes
    published = [0.24418, 0.24294, 0.18454, 0.1257, 0.08069, 0.0499, 0.03008, 0.01779, 0.01037]
    assert_array_equal([heights(nursery), heights(rookery)], [NURSERY, ROOKERY])
    assert_allclose(rookery.lines[0].get_ydata() / 40, [*published, 0.00598, 0.00782], atol=1e-5)
    assert_array_equal(rookery.lines[0].get_xdata(), range(11))
    assert rookery.get_title() == "field = Rookery"
    assert ticks(rookery) == [*"0123456789", "10+"]


def test_frequencies_allow_for_weights_and_exposure(data):
    fit = jc.fit("y ~ 1", data, family="poisson", weights="w", exposure="time")
    ax = plot.frequencies(fit, top=6)
    mean = data["time"] * (data["w"] @ data["y"]) / (data["w"] @ data["time"])
    chances = [*(stats.poisson.pmf(k, mean) for k in range(6)), stats.poisson.sf(5, mean)]
    assert_allclose(heights(ax), np.bincount(data["y"].clip(upper=6), data["w"]))
    assert_allclose(ax.lines[0].get_ydata(), np.array(chances) @ data["w"], rtol=1e-6)


def test_large_counts_are_grouped_in_round_ranges():
    y = np.random.default_rng(21).poisson(100_000, 2000)
    ax = plot.frequencies(jc.fit("y ~ 1", {"y": y}, family="poisson"))
    edges = 100 * ax.lines[0].get_xdata()[:-1]
    assert 10 <= len(edges) <= 30
    assert (ticks(ax)[0], ticks(ax)[-1]) == (f"≤ {edges[0]:,.0f}", f"> {edges[-1]:,.0f}")
    assert ax.get_xticks()[ticks(ax).index("100,000")] == 1000.5
    assert_array_equal(heights(ax).cumsum(), [*((y <= edge).sum() for edge in edges), 2000])
    expected = 2000 * np.append(stats.poisson.cdf(edges, y.mean()), 1)
    assert_allclose(ax.lines[0].get_ydata().cumsum(), expected, rtol=1e-5)


def test_wide_cells_are_equal_from_zero():
    y = np.append(np.zeros(30), np.random.default_rng(22).negative_binomial(1, 0.01, 50) + 1)
    ax = plot.frequencies(jc.fit("y ~ 1", {"y": y}))
    width = int(ticks(ax)[0].removeprefix("0\N{EN DASH}")) + 1
    assert_array_equal(heights(ax)[:5], np.bincount((y // width).astype(int))[:5])
    assert (np.diff(ax.lines[0].get_ydata()[:-1]) < 0).all()


def test_a_zero_part_keeps_its_zeros_apart_and_the_line_joins_only_equal_cells():
    y = np.append(np.zeros(30), np.random.default_rng(22).negative_binomial(1, 0.01, 50) + 1)
    ax = plot.frequencies(jc.fit("y ~ 1", {"y": y}, family="hurdle_nb2"))
    points, line = ax.lines
    assert (ticks(ax)[0], heights(ax)[0]) == ("0", 30)
    assert_allclose(points.get_ydata()[0], 30, rtol=1e-6)
    assert_array_equal(line.get_xydata(), points.get_xydata()[1:-1])


def test_random_effects_are_sorted_and_named():
    data = {"y": [0, 1, 2, 5, 9, 7, 2, 3, 4], "g": [*"aaabbbccc"]}
    fit = jc.fit("y ~ (1 | g)", data, family="poisson")
    ax, table = plot.random_effects(fit, level=0.9), fit.random_effects().iloc[[0, 2, 1]]
    assert ticks(ax) == ["a", "c", "b"]
    bounds = np.array(ax.collections[0].get_segments())[..., 1].T
    assert_allclose(bounds, stats.norm.interval(0.9, table["estimate"], table["se"]))


def test_a_few_large_responses_do_not_squash_an_effect():
    x = np.arange(100)
    ax = plot.effect(jc.fit("y ~ x", {"x": x, "y": np.where(x == 50, 300, x % 7)}), "x")
    assert ax.get_ylim()[1] < 30
    assert_allclose(ax.collections[-1].get_offsets(), [[50, ax.get_ylim()[1]]])


def test_a_date_is_an_axis_and_not_a_factor():
    data = pd.DataFrame({"day": pd.date_range("2020", periods=200), "x": np.arange(200) % 3})
    fit = jc.fit("y ~ I((day - day.min()).dt.days) + x", data.assign(y=np.arange(200) // 20))
    line = plot.effect(fit, "day").lines[0]
    assert_allclose(
        line.get_ydata(), fit.predict({"day": pd.to_datetime(line.get_xdata(), unit="D"), "x": 1})
    )
    assert "day = 2020-04-09" in plot.effect(fit, "x", points=False).get_title()
    assert plot.residuals(fit, against="day", seed=1).get_xlabel() == "day"


def test_residuals_against_a_factor_that_the_model_lacks():
    slugs = jc.datasets.slugs()
    ax = plot.residuals(jc.fit("slugs ~ 1", slugs), "response", against="field")
    assert ticks(ax) == ["Nursery", "Rookery"]
    assert_allclose(ax.lines[-1].get_ydata(), [-0.5, 0.5], atol=1e-6)


@pytest.mark.parametrize(
    ("family", "y", "ends"),
    [
        ("truncated_poisson", [1, 1, 2, 4], ("1", "4+")),
        ("binomial", [0, 1, 1, 0], ("0", "1")),
        ("poisson", [500, 500, 500, 500], ("≤ 500", "502+")),
        ("gaussian", [-0.42, 0.1, 0.2, 0.47], ("≤ \N{MINUS SIGN}0.5", "> 0.4")),
    ],
)
def test_cells_cover_the_support(family, y, ends):
    ax = plot.frequencies(jc.fit("y ~ 1", {"y": y}, family=family))
    assert (ticks(ax)[0], ticks(ax)[-1]) == ends
    assert_allclose([heights(ax).sum(), ax.lines[0].get_ydata().sum()], 4)


def test_rootogram_hangs_bars_within_a_binomial_band():
    table = {"y": np.arange(11), "tiles": np.add(NURSERY, ROOKERY)}
    fit = jc.fit("y ~ 1", table, family="poisson", weights="tiles")
    ax = plot.rootogram(fit, top=5, draws=3999, refit=False, seed=1)
    chances = np.diff(stats.poisson.cdf(range(5), 1.775), prepend=0, append=1)
    tops = np.sqrt(80 * chances)
    assert_allclose([bar.get_y() for bar in ax.containers[0]], tops, rtol=1e-6)
    assert_allclose(heights(ax), -np.sqrt([34, 14, 10, 7, 4, 11]))
    for drawn, fraction in [(steps(ax).values, 0.025), (steps(ax).baseline, 0.975)]:
        assert_allclose((tops - drawn) ** 2, stats.binom.ppf(fraction, 80, chances), atol=1.001)


def test_rootogram_band_is_that_of_the_fits_own_simulations(models):
    rookery = plot.rootogram(models["E"], by="field", draws=39, refit=False, seed=3).axes[1]
    in_rookery = (jc.datasets.slugs()["field"] == "Rookery").to_numpy()
    zeros = (models["E"].simulate(39, seed=3)[:, in_rookery] == 0).sum(axis=1)
    top, drawn = rookery.lines[0].get_ydata()[0], steps(rookery)
    assert_allclose(top - [drawn.values[0], drawn.baseline[0]], np.sqrt([zeros.min(), zeros.max()]))


def test_qq_draws_each_weighted_row_within_the_band_of_order_statistics(data):
    fit = jc.fit("z ~ 1", data, family="gaussian", weights="w", weight_kind="frequency")
    ax = plot.qq(fit, refit=False, seed=1)
    z = np.sort(data["z"].repeat(data["w"]))
    n = len(z)
    normal = stats.norm.ppf((np.arange(n) + 0.5) / n)
    assert_allclose(ax.collections[1].get_offsets().T, [normal, stats.zscore(z)], atol=1e-5)
    x, lower, upper = band(ax.collections[0])
    rank = np.round(stats.norm.cdf(x) * n + 0.5)
    exact = stats.beta(rank, n + 1 - rank)
    assert_allclose(exact.cdf(stats.norm.cdf(lower)), 0.025, atol=0.01)
    assert_allclose(exact.cdf(stats.norm.cdf(upper)), 0.975, atol=0.01)


def test_qq_band_is_that_of_refitted_replicates(data):
    fit = jc.fit("z ~ 1", data, family="gaussian")
    x, lower, upper = band(plot.qq(fit, draws=39, seed=1).collections[0])
    ranks = np.round(stats.norm.cdf(x) * 81 - 0.5).astype(int)
    expected = np.sort(stats.zscore(fit.simulate(39, seed=1), axis=1))[:, ranks]
    assert_allclose([lower, upper], [expected.min(axis=0), expected.max(axis=0)], atol=1e-5)


def test_rootogram_band_hangs_each_replicate_from_its_own_refit(models):
    drawn = steps(plot.rootogram(models["A"], top=3, draws=39, seed=3))
    Y = models["A"].simulate(39, seed=3)
    expected = np.diff(stats.poisson.cdf([0, 1, 2, np.inf], Y.mean(axis=1)[:, None]), prepend=0)
    bounds = np.sqrt(80 * expected) - np.sqrt([np.bincount(y.clip(0, 3)) for y in Y])
    assert_allclose(
        [drawn.baseline, drawn.values], [bounds.min(axis=0), bounds.max(axis=0)], atol=1e-6
    )


def test_check_panels_show_each_statistic_and_its_envelope(data):
    result = jc.check_fit(jc.fit("y ~ x", data, family="poisson"), 39, seed=1)
    axes = dict(zip(result, result.plot_checks().axes, strict=True))
    assert axes["zeros"].lines[0].get_xdata()[0] == result["zeros"].statistic
    variable = result.table().loc["mean", "direction"].removeprefix("along ")
    expected = result.compute_envelopes()["mean"].loc[variable]
    assert_allclose(axes["mean"].lines[1].get_ydata(), expected["observed"])
    assert_allclose(band(axes["mean"].collections[0])[1:], expected[["lower", "upper"]].T)


def test_effect_holds_other_columns_at_the_given_values(data):
    fit = jc.fit("y ~ x + z + g", data, family="poisson")
    x, y = plot.effect(fit, "x", at={"z": 2, "g": "a"}).lines[0].get_data()
    assert_allclose(y, np.exp(fit.params["Intercept"] + fit.params["x"] * x + 2 * fit.params["z"]))
    for at, message in [({"x": 0}, "held variable"), ({"g": "c"}, "level"), ({"z": [0, 1]}, "one")]:
        with pytest.raises(ValueError, match=message):
            plot.effect(fit, "x", at=at)


def test_series_is_in_time_order_within_the_fitted_quantiles(data):
    fit = jc.fit("y ~ 1", data, family="poisson", exposure="time")
    ax, times = plot.series(fit, "time", level=0.9), np.sort(data["time"])
    mean = times * data["y"].sum() / times.sum()
    assert_allclose(ax.lines[0].get_data(), [times, mean])
    assert_allclose(band(ax.collections[0])[1:], stats.poisson.interval(0.9, mean))
    with pytest.raises(TypeError, match="numbers or dates"):
        plot.series(fit, "g")


def test_autocorrelation_is_that_of_the_residuals_in_time_order(data):
    fit = jc.fit("z ~ 1", data, family="gaussian")
    ax = plot.autocorrelation(fit, "time", lags=5, draws=39, seed=1)
    z = stats.zscore(data.sort_values("time")["z"].to_numpy())
    assert_allclose(ax.lines[1].get_ydata(), np.correlate(z, z, "full")[81:86] / 81, atol=1e-6)


def test_qq_of_counts_shows_the_fits_residuals(models):
    drawn = plot.qq(models["E"], seed=5).collections[1].get_offsets()[:, 1]
    assert_allclose(drawn, np.sort(models["E"].residuals(seed=5)))


def test_residuals_of_a_quasi_family_are_pearsons():
    slugs = jc.datasets.slugs()
    ax = plot.residuals(jc.fit("slugs ~ field", slugs, family="quasipoisson"))
    mean = slugs.groupby("field", observed=True)["slugs"].transform("mean")
    pearson = (slugs["slugs"] - mean) / np.sqrt(mean)
    assert_allclose(ax.collections[0].get_offsets().T, [mean, pearson], atol=1e-6)
    assert_allclose(ax.lines[1].get_xydata(), [[1.275, 0], [2.275, 0]], atol=1e-6)
    assert ax.get_ylabel() == "Pearson residual"


def test_residual_dots_follow_the_weights(data):
    ax = plot.residuals(jc.fit("y ~ x", data, family="poisson", weights="w"), "response")
    sizes, weights = ax.collections[0].get_sizes(), data["w"][data["w"] > 0]
    assert_allclose(sizes / sizes.min(), weights)


@pytest.mark.parametrize("exposure_by_name", [True, False])
def test_effect_is_a_rate_at_typical_values(data, exposure_by_name):
    exposure = "time" if exposure_by_name else data["time"].to_numpy()
    fit = jc.fit("y ~ x + z + g", data, family="poisson", exposure=exposure)
    ax = plot.effect(fit, "x", level=0.9)
    x, lower, upper = band(ax.collections[1])
    rows = pd.DataFrame({"Intercept": 1, "x": x, "z": data["z"].median(), "g[T.b]": 1})
    rows = rows[fit.params["mean"].index].to_numpy()
    centre = rows @ fit.params.to_numpy()
    reach = stats.norm.ppf(0.95) * np.sqrt(np.diag(rows @ fit.cov.to_numpy() @ rows.T))
    assert_allclose(x[[0, -1]], [data["x"].min(), data["x"].max()])
    assert_allclose(ax.lines[0].get_ydata(), np.exp(centre))
    assert_allclose([lower, upper], np.exp([centre - reach, centre + reach]))
    assert_allclose(ax.collections[0].get_offsets().T, [data["x"], data["y"] / data["time"]])
    assert "g = b" in ax.get_title() and "time" not in ax.get_title()
    alpha = ax.collections[0].get_alpha()
    assert_array_equal(alpha == alpha.max(), data["g"] == "b")


def test_effect_has_a_curve_for_each_level_or_three_for_a_number(data):
    fit = jc.fit("y ~ x + z + g", data, family="poisson")
    a, b = plot.effect(fit, "x", by="g").lines
    slope, difference = fit.params["mean"][["x", "g[T.b]"]]
    a_level, b_level = (np.log(line.get_ydata()) - slope * line.get_xdata() for line in (a, b))
    assert_allclose(b_level - a_level, difference)
    assert a.get_xdata()[-1] == data["x"][data["g"] == "a"].max()
    assert len(plot.effect(fit, "g", by="z").get_legend().get_texts()) == 3


def test_effect_of_a_factor_takes_a_bootstraps_interval(models):
    refits = jc.bootstrap(models["B"], 199, seed=1)
    ax = plot.effect(refits, "field")
    expected = refits.interval({"field": ["Nursery", "Rookery"]})[["lower", "upper"]]
    assert ticks(ax) == ["Nursery", "Rookery"]
    assert_allclose(ax.lines[0].get_ydata(), [1.275, 2.275])
    assert_allclose(np.array(ax.collections[1].get_segments())[..., 1], expected)


def test_effect_of_trials_is_a_proportion():
    table = {"y": [2, 6, 9, 15], "n": [10, 20, 10, 20], "g": list("aabb")}
    ax = plot.effect(jc.fit("y ~ g", table, family="binomial", trials="n"), "g")
    assert_allclose(ax.lines[0].get_ydata(), [8 / 30, 24 / 30])
    assert_allclose(ax.collections[0].get_offsets()[:, 1], [0.2, 0.3, 0.9, 0.75])
    assert ax.get_ylabel() == "y / n"


def test_profile_of_a_poisson_mean_is_the_closed_form(models):
    def drop(value):
        return 142 * (value - np.log(1.775)) - 80 * (np.exp(value) - 1.775)

    curve, _, cutoff, bounds = plot.profile(models["A"], level=0.9).lines
    assert_allclose(curve.get_ydata(), drop(curve.get_xdata()), atol=1e-6)
    assert_allclose([*drop(bounds.get_xdata()), *cutoff.get_ydata()], -stats.chi2.ppf(0.9, 1) / 2)
    assert curve.get_ydata()[[0, -1]].max() < cutoff.get_ydata()[0]


def test_a_term_is_the_means_unless_only_another_part_has_it(models):
    fit = models["E"]
    names = [ax.get_xlabel() for ax in plot.profile(fit).axes]
    assert names == ["Intercept (mean)", "Intercept (dispersion)", "field[T.Rookery] (dispersion)"]
    terms = ["Intercept", ("dispersion", "Intercept"), "field[T.Rookery]"]
    assert [plot.profile(fit, term=term).get_xlabel() for term in terms] == names


def test_a_narrow_interval_is_written_with_enough_figures():
    fit = jc.fit("y ~ 1", {"y": np.full(100, 100_000)}, family="poisson")
    assert plot.profile(fit).get_title().endswith("95% interval 11.51231 to 11.51355")


def test_boundary_estimates_are_shown_not_dropped():
    fit = jc.fit("y ~ 1", {"y": [2, 3, 2, 3, 1, 2, 4, 1]})
    term, refits = ("dispersion", "Intercept"), jc.bootstrap(fit, 499, seed=1)
    assert "interval \N{MINUS SIGN}∞ to" in plot.profile(fit, term=term).get_title()

    ax = plot.bootstrap(refits, term=term)
    # The estimate of alpha is 0 where the variance is under the mean. A tie may round either way.
    y = fit.simulate(499, seed=1)
    excess = y.var(axis=1) - y.mean(axis=1)
    assert (excess < 0).sum() <= heights(ax)[0] <= (excess <= 0).sum()
    assert heights(ax).sum() + steps(ax).values.sum() == 499
    assert ax.lines[0].get_xdata()[0] == ax.get_xticks()[ticks(ax).index("\N{MINUS SIGN}∞")]


def test_bootstrap_marks_the_estimate_and_the_studentized_interval(models):
    ax = plot.bootstrap(jc.bootstrap(models["A"], 199, seed=1))
    means = models["A"].simulate(199, seed=1).mean(axis=1)
    # The standard error of a Poisson's log mean is 1 / sqrt(n mean).
    bounds = np.sort(np.log(1.775) - np.log(means / 1.775) * np.sqrt(means / 1.775))
    marked = [line.get_xdata()[0] for line in ax.lines]
    assert_allclose(marked, [np.log(1.775), bounds[4], bounds[-5]], atol=1e-6)
    assert steps(ax).values.sum() == 199


def test_far_infinite_and_failed_replicates_get_their_own_bars():
    replicates = np.array([*np.linspace(0, 1, 500), 1e9, 1e12, np.inf, np.nan, np.nan, np.nan])
    ax = plot.bootstrap(jc.Test(1e10, 0.01, None, "Some test", replicates=replicates))
    assert ticks(ax)[-3:] == ["> 1", "∞", "NaN"]
    assert_array_equal(heights(ax), [2, 1, 3])
    assert ax.lines[0].get_xdata()[0] == ax.get_xticks()[-3]


def test_whole_replicates_get_a_bin_each():
    replicates = np.repeat([0.0, 1, 2, 4], [40, 30, 20, 10])
    ax = plot.bootstrap(jc.Test(2.0, 0.3, None, "Some test", replicates=replicates))
    assert_array_equal(steps(ax).values, [40, 30, 20, 0, 10])
    assert ax.get_title() == "Some test\nObserved 2, p = 0.3"


def arrows(ax):
    """The label of each arrow, by the names at its ends."""
    ax.figure.canvas.draw()
    boxes = {text.get_bbox_patch(): text.get_text().split("\n")[0] for text in ax.texts}
    tails = [boxes[arrow.patchA] for arrow in ax.patches if arrow.patchA]
    heads = [boxes[arrow.patchB] for arrow in ax.patches if arrow.patchB]
    labels = [text.get_text() for text in ax.texts if "AIC" not in text.get_text()]
    return {tail + head: label for tail, head, label in zip(tails, heads, labels, strict=True)}


def test_hierarchy_of_slugs_has_only_the_direct_nestings(models):
    def p(small, large):
        boundary = small in "AB" and large in "CD"
        tail = stats.chi2.sf(2 * (models[large].loglik - models[small].loglik), 1)
        return f"p = {tail / (1 + boundary):.2g}"

    direct = ["AB", "AC", "BD", "CD", "CE", "DF", "EF"]
    assert arrows(plot.hierarchy(models)) == {pair: p(*pair) for pair in direct}


def test_hierarchy_with_equal_unrelated_and_distant_models(models):
    selected = {name: models[name] for name in "BCEF"} | {"G": models["C"]}
    assert set(arrows(plot.hierarchy(selected, draws=19, seed=1))) == {"BF", "CE", "GE", "EF"}
    assert arrows(plot.hierarchy({"D": models["D"], "E": models["E"]})) == {}


def error_bars(container):
    """x, y, lower and upper."""
    line, _, (bars,) = container
    return [*line.get_xydata().T, *np.array(bars.get_segments())[..., 1].T]


@pytest.fixture
def performance():
    levels = [[200, 50], [0.0, 0.3], ["_poisson", "$nb^$"], ["mean"], ["Intercept", "x"]]
    index = pd.MultiIndex.from_product(levels, names=["n", "alpha", "method", "part", "term"])
    columns = {"bias": np.arange(16.0), "bias_mcse": 0.5}
    return pd.DataFrame(columns, index).reset_index()


def test_performance_has_a_panel_for_the_rest_of_the_grid(performance):
    first, second = plot.performance(performance, "bias").axes
    assert (first.get_title(), second.get_title()) == ("alpha = 0", "alpha = 0.3")
    expected = [[50, 200], [15, 7], [14.02, 6.02], [15.98, 7.98]]
    assert_allclose(error_bars(second.containers[1]), expected, atol=1e-4)
    assert [text.get_text() for text in second.get_legend().get_texts()] == ["_poisson", "$nb^$"]

    ax = plot.performance(performance.query("n == 50"), "bias", x="alpha", term="Intercept")
    assert_allclose(error_bars(ax.containers[0])[:2], [[0, 0.3], [8, 12]])


def test_performance_keeps_shares_within_0_and_1_and_omits_methods_without_the_measure(performance):
    rows = performance.query("alpha == 0").assign(coverage_mcse=0.02)
    ax = plot.performance(rows.assign(coverage=np.where(rows.method == "_poisson", 0.99, np.nan)))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_poisson"]
    assert_allclose(error_bars(ax.containers[0])[3], 1)


def test_performance_without_a_grid_compares_the_methods(performance):
    ax = plot.performance(performance.iloc[:4, 2:], "bias")
    assert ticks(ax) == ["_poisson", "$nb^$"]


def test_power_has_a_curve_for_the_rest_of_the_grid():
    table = pd.DataFrame({"n": [80, 20] * 2, "b": [1, 1, 2, 2], "power": [0.5, 0.2, 0.9, 0.4]})
    table = table.assign(lower=table["power"] - 0.02, upper=table["power"] + 0.01)
    curve = plot.power(table).containers[1]
    assert curve.get_label() == "b = 2"
    assert_allclose(error_bars(curve), [[20, 80], [0.4, 0.9], [0.38, 0.88], [0.41, 0.91]])


def scenario(n):
    def arms(rng, size):
        return {"treated": rng.integers(0, 2, size)}

    mean = {"Intercept": 1.0, "treated": 0.3}
    return jc.Scenario("y ~ treated", n=n, family="poisson", mean=mean, covariates=arms)


def test_performance_of_a_study_is_at_the_level_asked_for():
    result = jc.study(scenario, grid={"n": [50, 60]}, replicates=200, seed=1)
    ax = plot.performance(result, level=0.8)
    rows = result.estimates(0.8).query("term == 'treated'")
    covered = ((rows["lower"] <= 0.3) & (rows["upper"] >= 0.3)).groupby(rows["n"]).mean()
    reach = stats.norm.ppf(0.975) * np.sqrt(covered * (1 - covered) / 200)
    expected = [[50, 60], covered, covered - reach, covered + reach]
    assert_allclose(error_bars(ax.containers[0]), expected)
    assert ax.lines[0].get_ydata()[0] == 0.8


def test_power_marks_the_answer_of_a_sample_size_search():
    actual = jc.sample_size(scenario(100), "treated", replicates=200, seed=1)
    ax = plot.power(actual)
    assert_array_equal(error_bars(ax.containers[0])[0], np.sort(actual.curve["n"]))
    assert (ax.lines[-1].get_xdata()[0], ax.lines[-2].get_ydata()[0]) == (actual.n, 0.8)


def test_names_are_never_read_as_formulas_or_hidden(data):
    """Each name is invalid mathtext, so it would raise when the figure is rendered."""
    named = pd.DataFrame(
        {"$y^$": data["y"], "$x^$": data["x"], "$g^$": data["g"].map({"a": "_a", "b": "$b^$"})}
    )
    fit = jc.fit("`$y^$` ~ `$x^$` + `$g^$`", named, family="poisson")
    legend = plot.effect(fit, "$x^$", by="$g^$").get_legend()
    assert {text.get_text() for text in legend.get_texts()} == {"_a", "$b^$"}
    plot.effect(fit, "$g^$")
    plot.effect(fit, "$x^$")
    plot.frequencies(fit, by="$g^$")
    plot.residuals(fit)
    plot.profile(fit)
    plot.hierarchy({"$m^$": fit})


@pytest.mark.parametrize("name", ["frequencies", "rootogram", "qq", "residuals", "profile"])
def test_given_axes_are_used_and_no_figure_is_opened(models, name):
    ax = Figure().subplots()
    assert getattr(plot, name)(models["A"], ax=ax) is ax
    assert ax.has_data()
    assert not plt.get_fignums()


@pytest.mark.parametrize("name", ["frequencies", "rootogram", "qq", "profile"])
def test_plots_that_need_a_likelihood_refuse_a_quasi_family(name):
    fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="quasipoisson")
    with pytest.raises(ValueError, match="no likelihood"):
        getattr(plot, name)(fit)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: plot.frequencies(m["E"], by="field", ax=Figure().subplots()), "one panel"),
        (lambda m: plot.frequencies(m["E"], by=np.arange(80)), "80 panels"),
        (lambda m: plot.frequencies(m["E"], by="feild"), "field"),
        (lambda m: plot.frequencies(m["E"], top=10**6), "200 at most"),
        (lambda m: plot.frequencies(m["E"], tpo=3), "Did you mean 'top'"),
        (lambda m: plot.random_effects(m["E"]), "no random effects"),
        (lambda m: plot.qq(m), "needs a Fit"),
        (lambda m: plot.qq(m["E"], level=95), "as in 0.95"),
        (lambda m: plot.qq(m["E"], ax="left"), "one matplotlib Axes"),
        (lambda m: plot.effect(m["B"], "feild"), "Did you mean 'field'"),
        (lambda m: plot.effect(m["B"], "field", by="field"), "other variable"),
        (lambda m: plot.profile(m["B"], term="field"), r"field\[T.Rookery\]"),
        (lambda m: plot.bootstrap(m["E"]), "needs a Bootstrap"),
        (lambda m: plot.bootstrap(jc.lrtest(m["A"], m["B"])), "draws="),
        (lambda m: plot.hierarchy(list(m.values())), "dict of named fits"),
        (lambda m: plot.performance(m["E"]), "result of a study"),
        (lambda m: plot.power(m["E"].table()), "lacks the columns"),
    ],
)
def test_bad_input_is_refused_before_a_figure_is_opened(models, call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(models)
    assert not plt.get_fignums()


def test_residuals_against_undetermined_fitted_values_name_the_cause():
    analysis = generate_analysis(6067, 2975)  # zi_nb1, with no count above 0
    with pytest.warns(jc.SeparationWarning):
        fit = jc.fit(analysis.formula, analysis.data, **analysis.options)
    with pytest.raises(ValueError, match=r"nothing to plot\. The fit's status is 'separated'"):
        plot.residuals(fit)
