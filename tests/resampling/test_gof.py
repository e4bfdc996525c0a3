"""Goodness of fit: each statistic against SciPy, on the data and on a replicate."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hard_cases import N, design, draw_nb2, nb2, nb2_maximum, sample
from numpy.testing import assert_allclose
from scipy import stats

import jaxcount as jc
from jaxcount.fitting import refit
from jaxcount.resampling import _generator

DATA = sample()
X = design("x", DATA)
IN_A = (DATA["g"] == "a").to_numpy()


def frequencies(y, rows):
    pmf = rows.pmf(np.arange(6)[:, None])
    expected = np.vstack([pmf, 1 - pmf.sum(axis=0)])
    observed = np.minimum(y, 6) == np.arange(7)[:, None]
    return sum(
        stats.chisquare(observed[:, g].sum(axis=1), expected[:, g].sum(axis=1)).statistic
        for g in (IN_A, ~IN_A)
    )


def uniformity(y, rows):
    below = np.clip((np.linspace(0, 1, 11)[:, None] - rows.cdf(y - 1)) / rows.pmf(y), 0, 1)
    return stats.chisquare(np.diff(below.sum(axis=1))).statistic


def zeros(y, rows):
    return (np.sum(y == 0) - rows.pmf(0).sum()) / np.sqrt(np.sum(rows.pmf(0) * rows.sf(0)))


def maximum(y, rows):
    return -np.log1p(-np.prod(rows.cdf(y.max() - 1)))


def pearson(y, rows):
    return np.sum((y - rows.mean()) ** 2 / rows.var())


def own(y, rows):
    """Written for SciPy's distributions and ours alike."""
    return (abs(rows.cdf(y) - 0.5) * rows.std()).max() - rows.logpmf(y).mean()


def reference(statistic, y):
    expected = nb2_maximum(y, X)
    return statistic(np.asarray(y), nb2(expected.mu, expected.alpha))


@pytest.mark.parametrize(
    ("statistic", "scale"),
    [
        (statistic_function, 1)
        for statistic_function in (frequencies, uniformity, zeros, maximum, pearson, own)
    ]
    + [(uniformity, 1000), (maximum, 1000)],
)
def test_statistic_of_the_data_and_of_a_refitted_replicate(statistic, scale):
    data = DATA.assign(y=(DATA["y"] + (scale > 1)) * scale)
    fit = jc.fit("y ~ x", data)
    options = {"by": "g", "top": 6} if statistic is frequencies else {}
    name = statistic if statistic is own else statistic.__name__
    test = jc.gof(fit, 99, statistic=name, alternative="greater", seed=2, **options)
    assert test.statistic == pytest.approx(reference(statistic, data["y"]), rel=1e-6)
    last = reference(statistic, fit.simulate(99, seed=2)[-1])
    assert test.replicates[-1] == pytest.approx(last, rel=1e-6)
    assert test.p_value == (1 + np.sum(test.replicates >= test.statistic)) / 100
    assert test.mc_se == pytest.approx(np.sqrt(test.p_value * (1 - test.p_value) / 99))


def test_without_refits_replicates_meet_the_original_fit():
    fit, expected = jc.fit("y ~ x", DATA), nb2_maximum(DATA["y"], X)
    test = jc.gof(fit, 30, statistic="pearson", refit=False, seed=2)
    rows = nb2(expected.mu, expected.alpha)
    assert_allclose(test.replicates, [pearson(y, rows) for y in fit.simulate(30, seed=2)], 1e-6)


def test_ties_count_as_extreme():
    """With one mean, the fitted means sum to the counts in every replicate."""
    fit = jc.fit("y ~ 1", DATA, family="poisson")
    test = jc.gof(fit, 200, statistic=lambda y, rows: rows.mean().sum() / jnp.sum(y), seed=1)
    assert test.p_value == 1


@pytest.mark.parametrize("mean", [1, 30, 100_000])
def test_default_cells_keep_their_level_and_see_a_wrong_shape(mean):
    rng = np.random.default_rng(1)
    true = draw_nb2(rng, np.full((40, 400), float(mean)), 0.4)
    lumpy = rng.poisson(mean * rng.choice([0.05, 3.0], (5, 400), p=[0.6, 0.4]) + 0.5 * (mean < 2))
    fits = jc.fit_many(np.vstack([true, lumpy * (2 if mean < 2 else 1)]), np.ones((400, 1)))
    p_values = jc.gof(fits, 49, seed=1).p_value
    assert stats.kstest(p_values[:40], "uniform").pvalue > 0.01
    assert (p_values[40:] == 1 / 50).all()


def test_a_batch_has_a_labelled_p_value_for_each_response():
    rng = np.random.default_rng(1)
    Y = pd.DataFrame(
        [rng.poisson(3, N), DATA["y"].to_numpy(), np.zeros(N)], ["fits", "wide", "none"]
    )
    fits = jc.fit_many(Y, "~ x", data=DATA, family="poisson")
    test = jc.gof(fits, 199, statistic="pearson", seed=1, keep_replicates=True)
    assert test.replicates.shape == (3, 199)
    assert (
        test.p_value["wide"] == 2 * (1 + np.sum(test.replicates[1] >= test.statistic["wide"])) / 200
    )
    assert test.p_value["fits"] > 0.05
    assert list(test.p_value[["wide", "none"]]) == [2 / 200, 1]
    assert test.statistic["wide"] == pytest.approx(np.sum(fits[1].residuals("pearson") ** 2))
    assert list(test.table().index) == list(Y.index)


def test_weights_are_repeated_rows():
    weights = np.resize([2, 0, 1], N)
    weighted = jc.fit("y ~ x", DATA, weights=weights)
    repeated = jc.fit("y ~ x", DATA.loc[DATA.index.repeat(weights)])
    one, other = (jc.gof(fit, 99, by="g", seed=1) for fit in (weighted, repeated))
    assert_allclose([one.statistic, *one.replicates], [other.statistic, *other.replicates], 1e-6)


def test_default_cells_are_each_responses_own_quantiles():
    def compute_statistic(y):
        rows = stats.norm(y.mean(), y.std())
        expected = 20 * np.diff([0, *rows.cdf(np.sort(y)[[4, 9, 14]]), 1])
        return stats.chisquare([5] * 4, expected).statistic

    fit = jc.fit("x ~ 1", DATA[:20], family="gaussian")
    test = jc.gof(fit, 5, seed=1)
    responses = [DATA["x"][:20].to_numpy(), *fit.simulate(5, seed=1)]
    assert_allclose([test.statistic, *test.replicates], [*map(compute_statistic, responses)], 1e-6)


@pytest.mark.parametrize("statistic", ["pearson", "deviance"])
def test_underdispersion_is_rejected_by_default(statistic):
    y = np.random.default_rng(1).binomial(6, 0.7, N)
    fit = jc.fit("y ~ x", DATA.assign(y=y), family="poisson")
    p_values = [
        jc.gof(fit, 99, statistic=statistic, alternative=alternative, seed=1).p_value
        for alternative in (None, "less", "greater")
    ]
    assert p_values == [0.02, 0.01, 1]


def test_two_sided_stopping_waits_for_both_tails():
    fit = jc.fit("y ~ x", DATA)
    fit = fit.update(data=DATA.assign(y=fit.simulate(1, seed=5)[0]))
    full = jc.gof(fit, 299, statistic="pearson", seed=1)
    test = jc.gof(fit, 299, statistic="pearson", stop_after=5, seed=1)
    is_above = full.replicates > full.statistic
    used = 1 + max(np.flatnonzero(is_above)[4], np.flatnonzero(~is_above)[4])
    assert (test.draws, test.p_value) == (used, pytest.approx(min(10 / used, 1)))


def test_a_statistic_reads_covariates_and_estimates_in_either_backend():
    def compute_statistic(y, distribution, data, params):
        slope = (y - distribution.mean()) @ data["z"]
        return slope + params["x"] + params["mean"][0] + params["dispersion", "Intercept"]

    def compute_expected(y):
        maximum = nb2_maximum(y, X)
        coefficients = np.linalg.lstsq(X, np.log(maximum.mu))[0]
        return (y - maximum.mu) @ DATA["z"] + coefficients.sum() + np.log(np.mean(maximum.alpha))

    fit = jc.fit("y ~ x", DATA)
    expected = [*map(compute_expected, [DATA["y"].to_numpy(), *fit.simulate(2, seed=1)])]
    for backend in ("jax", "numpy"):
        test = jc.gof(fit, 2, statistic=compute_statistic, backend=backend, seed=1)
        assert_allclose([test.statistic, *test.replicates], expected, rtol=1e-5)


def test_a_statistic_reads_each_refits_random_effects():
    data = DATA.assign(site=np.arange(N) % 8, y=DATA["y"] * (1 + np.arange(N) % 8))
    fit = jc.fit("y ~ x + (1 | site)", data, family="poisson", nodes=1)
    test = jc.gof(
        fit, 2, statistic=lambda y, _, random_effects: random_effects["site"][:, 0], seed=1
    )
    refit = fit.update(data=data.assign(y=fit.simulate(2, seed=1)[1]))
    assert_allclose(test.replicates[1], refit.random_effects()["estimate"], atol=1e-5)


def test_a_dict_of_statistics_shares_its_refits_and_adjusts_for_their_correlation():
    def compute_skew(y, distribution):
        return stats.skew(y)

    fit = jc.fit("y ~ x", DATA)
    statistics = {"skew": compute_skew, "twice": lambda y, _: 2 * stats.skew(y)}
    tests = jc.gof(fit, 99, statistic=statistics, backend="numpy", seed=1)
    replicates = stats.skew(fit.simulate(99, seed=1), axis=1)
    assert_allclose(tests["twice"].replicates, 2 * replicates)
    assert tests.p_value == (1 + np.sum(replicates >= stats.skew(DATA["y"]))) / 100
    with pytest.raises(TypeError, match="backend='numpy'"):
        jc.gof(fit, 9, statistic=lambda y, _: np.asarray(y).max())


def test_a_vector_has_the_p_value_of_the_global_rank_test():
    fit = jc.fit("y ~ x", DATA)
    test = jc.gof(fit, 199, statistic=lambda y, rows: (y - rows.mean())[:6], seed=1)
    envelope = test.compute_envelope(0.9)
    curves = np.vstack([envelope["observed"], test.replicates])
    ranks = np.minimum(stats.rankdata(curves, axis=0), stats.rankdata(-curves, axis=0)).min(axis=1)
    assert np.mean(ranks < ranks[0]) < test.p_value <= np.mean(ranks <= ranks[0])
    is_inside = (curves >= envelope["lower"].to_numpy()) & (curves <= envelope["upper"].to_numpy())
    assert is_inside.all(axis=1).sum() == 180


def test_a_response_whose_reml_fit_fails_is_simulated_from_its_own_estimates(monkeypatch):
    def refit_with_first_failed(spec, data):
        results = refit(spec, data)
        results.estimates.status[0] = jc.Status.failed
        return results

    monkeypatch.setattr(_generator, "refit", refit_with_first_failed)
    fits = jc.fit_many([[1, 7, 3, 2, 9, 20]] * 2, np.eye(2).repeat(3, axis=0))
    options = {"statistic": lambda y, _: y.var(), "keep_replicates": True, "seed": 1}
    default, plain = (jc.gof(fits, 9, calibrate=flag, **options) for flag in (None, False))
    assert list((default.replicates == plain.replicates).all(axis=1)) == [True, False]


def test_calibration_removes_the_bias_of_a_second_estimation():
    """Simulation multiplies a variance by chi-square(6) / 7, or from REML by chi-square(6) / 6."""
    fit = jc.fit("x ~ 1", DATA[:7], family="gaussian")
    options = {"statistic": lambda y, _: jnp.log(y.var()), "seed": 1}
    log_chi_square = stats.chi2(6).expect(np.log)
    biases = {False: log_chi_square - np.log(7), None: log_chi_square - np.log(6), True: 0}
    for calibrate, expected in biases.items():
        test = jc.gof(fit, 3999, calibrate=calibrate, **options)
        assert test.replicates.mean() - test.statistic == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"statistic": "zero"}, "'zeros'"),
        ({"statistic": "pearson", "by": "g"}, "frequencies"),
        ({"by": "group"}, "group"),
        ({"top": 10**9}, "at most"),
        ({"statistic": lambda y, rows: y.reshape(2, -1)}, "a number or a vector"),
        ({"statistic": lambda y, rows: y[y > 3], "backend": "numpy"}, "one length"),
        ({"statistic": lambda y, rows, random_effects: 0}, "has none"),
        ({"statistic": ["zeros", "zeros"]}, "several entries"),
        ({"statistic": []}, "empty"),
        ({"statistic": "mean", "stop_after": 3}, "single number"),
        ({"statistic": "autocorrelation"}, "needs time="),
        ({"statistic": "random_effects"}, "needs group="),
        ({"time": "t"}, "time= belongs to"),
        ({"alternative": "two.sided"}, "'two-sided'"),
        ({"calibrate": True, "refit": False}, "refit=True"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(ValueError, match=words):
        jc.gof(jc.fit("y ~ x", DATA), 9, **options)
