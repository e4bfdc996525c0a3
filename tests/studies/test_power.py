"""Power and sample size against analytic answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from statsmodels.stats.rates import power_negbin_ratio_2indep

import jaxcount as jc
from jaxcount.studies._search import Search


def arms(rng, size):
    return {"arm": np.arange(size[0]) % 2}


def trial(n=500, ratio=0.75):
    mean = {"Intercept": np.log(1.2), "arm": np.log(ratio)}
    return jc.Scenario("y ~ arm", n=n, mean=mean, alpha=0.5, covariates=arms)


def analytic(n, ratio=0.75, **options):
    return power_negbin_ratio_2indep(1.2 * ratio, 1.2, n / 2, dispersion=0.5, **options).power


@pytest.mark.parametrize(
    ("ratio", "power_options", "peer_options"),
    [
        (0.75, {}, {}),
        (0.8, {"alternative": "less"}, {"alternative": "smaller"}),
        (
            1.3,
            {"alternative": "greater", "significance": 0.01},
            {"alternative": "larger", "alpha": 0.01},
        ),
        (
            1.0,
            {"alternative": "less", "margin": np.log(1.25)},
            {"alternative": "smaller", "value": 1.25},
        ),
    ],
)
def test_power_agrees_with_statsmodels(ratio, power_options, peer_options):
    [row] = jc.power(
        trial(ratio=ratio), "arm", replicates=3000, seed=1, **power_options
    ).itertuples()
    assert row.n == 500
    assert row.power == pytest.approx(analytic(500, ratio, **peer_options), abs=0.03)
    exact = stats.binomtest(row.rejected, 3000).proportion_ci()
    assert (row.lower, row.upper) == pytest.approx(exact)


def test_power_is_the_rejection_rate_of_the_study():
    options = {"grid": {"n": [20, 30], "ratio": [0.5]}, "replicates": 50, "seed": 2}
    method = jc.Method("y ~ arm", null=jc.Method("y ~ 1"))
    rows = jc.study(trial, methods=method, **options).performance()
    for term, tested in (("arm", "arm"), (None, "lrtest")):
        table = jc.power(trial, term, method=method, **options)
        expected = rows[rows.term == tested]
        assert list(table.columns[:5]) == ["n", "ratio", "power", "lower", "upper"]
        assert table.rejected.tolist() == (expected.rejection * expected.n_tests).round().tolist()
        assert table.undecided.tolist() == (50 - expected.n_tests).tolist()


def test_a_replicate_without_a_p_value_does_not_reject():
    method = jc.Method("y ~ arm", family="poisson")
    [row] = jc.power(trial(20, 1e-9), "arm", method=method, replicates=10, seed=3).itertuples()
    assert (row.power, row.lower, row.undecided, row.separated) == (0, 0, 10, 10)


def test_sample_size_agrees_with_statsmodels():
    expected = optimize.brentq(lambda n: analytic(n) - 0.8, 10, 10_000)
    actual = jc.sample_size(trial(600), "arm", replicates=3000, seed=4)
    assert actual.n == pytest.approx(expected, rel=0.05) and actual.n % 2 == 0
    assert 0.9 * actual.n < actual.lower < actual.n < actual.upper < 1.1 * actual.n
    assert actual.power == pytest.approx(0.8, abs=0.03)
    assert actual.type_i_error == pytest.approx(0.05, abs=0.015)
    assert actual.curve.set_index("n").power[actual.n] == actual.power
    assert actual.curve.n.is_monotonic_increasing and f"{actual.n}" in repr(actual)


def exact_search(curve, seed, sizes=range(10, 100_000, 2)):
    """A search of a known power curve, whose rejections are binomial."""

    def simulate(n, replicates):
        rejected = rng.binomial(replicates, curve(np.array(n)))
        bounds = [stats.binomtest(count, replicates).proportion_ci() for count in rejected]
        columns = {"n": n, "rejected": rejected, "replicates": replicates}
        return pd.DataFrame(bounds, columns=["lower", "upper"]).assign(
            power=rejected / replicates, **columns
        )

    rng = np.random.default_rng(seed)
    search = Search(simulate, 0.8, sizes, 2000)
    return search.refine(search.bracket(100))


@pytest.mark.parametrize("answer", [25, 4000])
def test_the_interval_for_n_covers_the_answer(answer):
    def curve(n):
        return stats.norm.cdf(np.sqrt(n / answer) * (1.96 + stats.norm.ppf(0.8)) - 1.96)

    intervals = [exact_search(curve, seed)[1:] for seed in range(40)]
    assert sum(lower <= answer <= upper for lower, upper in intervals) >= 34


@pytest.mark.parametrize(
    ("level", "message"), [(0.3, "only 0.* at n = 99,998"), (0.99, "already"), (0.8, "not rise")]
)
def test_a_flat_power_curve_is_reported(level, message):
    with pytest.raises(ValueError, match=message):
        exact_search(lambda n: np.full(len(n), level), seed=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"term": "Arm"}, "Did you mean 'arm'"),
        ({"term": None}, "Name the term"),
        ({"term": None, "margin": 1}, "Name one"),
        ({"alternative": "smaller"}, "Unknown alternative"),
        ({"significance": 5}, "between 0 and 1"),
        ({"target": 80}, "between 0 and 1"),
        ({"alternative": "greater"}, "No n gives this power"),
        ({"margin": np.log(0.75)}, "No n gives this power"),
        ({"bounds": (50, 20)}, "three or more multiples"),
        ({"bounds": (10, 30)}, "is only"),
        ({"term": None, "method": jc.Method("y ~ arm", null=jc.Method("y ~ 1"))}, "Give null="),
        ({"method": jc.Method("y ~ arm", link="identity"), "margin": 0.1}, "Give null="),
    ],
)
def test_a_bad_search_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jc.sample_size(trial, **{"term": "arm", "replicates": 100, "seed": 1} | options)
