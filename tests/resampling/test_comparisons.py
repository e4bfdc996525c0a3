"""Likelihood-ratio, Wald and dispersion tests, and profile intervals at their limits."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from hard_cases import N, design, nb2, nb2_maximum, poisson_glm, sample
from numpy.testing import assert_allclose
from scipy import optimize, stats

import jaxcount as jc

DATA = sample().assign(x2=lambda d: 3 - 2 * d["x"], b=lambda d: 1.0 * (d["g"] == "b"))
POISSON = {"family": "poisson"}
CUT = stats.chi2.ppf(0.95, 1) / 2


def fit(terms, options=None):
    return jc.fit(f"y ~ {terms}", DATA, small_sample=False, **options or {})


@pytest.mark.parametrize(
    ("small", "large", "df", "reference"),
    [
        (("x",), ("x2 + z",), 1, "against chi-square"),
        (("x + offset(z)",), ("x + z",), 1, "against chi-square"),
        (("x", {"exposure": "t"}), ("x + log(t)",), 1, "against chi-square"),
        (("1", {"link": "identity"}), ("x",), 1, "against chi-square"),
        (("g", {"link": "sqrt"}), ("b + x",), 1, "against chi-square"),
        (("x", {"alpha": 0.3}), ("x",), 1, "against chi-square"),
        (("x",), ("x + x2 + z", {"dispersion": "~ g"}), 2, "against chi-square"),
        (("x", {"alpha": 0}), ("x",), 1, "mixture"),
        (("1", POISSON), ("x", {"family": "nb1"}), 2, "mixture"),
        (("x", POISSON), ("x", {"family": "zi_poisson"}), 1, "mixture"),
        (("x",), ("x", {"family": "zi_nb2"}), 1, "mixture"),
        (("x", {"family": "hurdle_poisson"}), ("x", {"family": "hurdle_nb2"}), 1, "mixture"),
    ],
)
def test_nesting_is_judged_by_what_the_models_can_fit(small, large, df, reference):
    small, large = fit(*small), fit(*large)
    test, statistic = jc.lrtest(small, large), 2 * (large.loglik - small.loglik)
    p_value = stats.chi2.sf(statistic, df)
    if reference == "mixture":
        p_value = (p_value + (stats.chi2.sf(statistic, df - 1) if df > 1 else statistic < 1e-7)) / 2
    assert test.df == df
    assert reference in test.method
    assert test.p_value == pytest.approx(p_value, rel=1e-4)


@pytest.mark.parametrize(
    ("small", "large", "words"),
    [
        (("x",), ("z + g",), "not nested"),
        (("x", {"exposure": "t"}), ("x + z",), "not nested"),
        (("t", {"link": "sqrt"}), ("t + z",), "not nested"),
        (("x", {"family": "nb1"}), ("x + z",), "not nested"),
        (("x", POISSON), ("x", {"family": "hurdle_poisson"}), "not nested"),
        (("x + z",), ("x",), "smaller one first"),
        (("x",), ("x2",), "the same"),
        (("x",), ("x", {"family": "gaussian"}), "continuous"),
        (("x", {"family": "quasipoisson"}), ("x + z", {"family": "quasipoisson"}), "likelihood"),
    ],
)
def test_refused_pairs(small, large, words):
    with pytest.raises(ValueError, match=words):
        jc.lrtest(fit(*small), fit(*large))


def test_poisson_against_a_dispersion_design_is_simulated():
    test = jc.lrtest(fit("x", POISSON), fit("x", {"dispersion": "~ g"}), seed=1)
    assert (test.draws, test.failed, test.p_value) == (9999, 0, 1e-4)
    # Two nearly independent boundary tests: the statistic is 0 a little over a quarter of the time.
    assert 0.25 < np.mean(test.replicates == 0) < 0.42
    assert test.replicates.min() == 0


def test_simulated_ratios_are_those_of_the_replicates():
    small = fit("x")
    test = jc.lrtest(small, fit("x + z"), draws=1999, seed=1)
    y = small.simulate(1999, seed=1)[-1]
    gain = nb2_maximum(y, design("x + z", DATA)).loglik - nb2_maximum(y, design("x", DATA)).loglik
    assert test.replicates[-1] == pytest.approx(2 * gain, abs=1e-6)
    assert test.p_value == pytest.approx(stats.chi2.sf(test.statistic, 1), abs=0.04)


def test_batches_are_tested_response_by_response():
    Y = np.random.default_rng(1).poisson(np.exp(1 + 0.1 * DATA["x"]), (6, N))
    small, large = (jc.fit_many(Y, terms, data=DATA, **POISSON) for terms in ("~ 1", "~ x"))
    gains = [poisson_glm(y, design("x", DATA)).llf - poisson_glm(y, np.ones(N)).llf for y in Y]
    expected = stats.chi2.sf(2 * np.array(gains), 1)
    assert_allclose(jc.lrtest(small, large).p_value, expected, rtol=1e-6)
    assert_allclose(jc.lrtest(small, large, draws=999, seed=1).p_value, expected, atol=0.05)


@pytest.mark.parametrize(
    ("hypothesis", "peer_hypothesis"),
    [
        ("x = 0, z = 2*x + 1e-1", "x = 0, z = 2*x + 0.1"),
        ("g[T.b] + x:z = 0.5", "g[T.b] + x:z = 0.5"),
        ("mean:x - `z`", "x - z = 0"),
    ],
)
def test_wald_and_f_tests_agree_with_statsmodels(hypothesis, peer_hypothesis):
    peer = (
        smf.poisson("y ~ x * z + g", DATA).fit(disp=False).wald_test(peer_hypothesis, scalar=True)
    )
    test = jc.wald(fit("x * z + g", POISSON), hypothesis)
    assert_allclose([test.statistic, test.p_value], [peer.statistic, peer.pvalue], rtol=1e-6)
    quasi = fit("x * z + g", {"family": "quasipoisson"})
    f = peer.statistic / quasi.scale / test.df
    assert jc.wald(quasi, hypothesis).p_value == pytest.approx(
        stats.f.sf(f, test.df, N - 5), rel=1e-6
    )


def test_wald_reaches_other_parts_and_refuses_nonsense():
    varying = fit("x", {"dispersion": "~ z"})
    expected = nb2_maximum(DATA["y"], design("x", DATA), design("z", DATA))
    statistic = (expected.params[3] / expected.se[3]) ** 2
    assert jc.wald(varying, "dispersion:z = 0").statistic == pytest.approx(statistic, rel=1e-4)
    for hypothesis, words in [
        ("xx = 0", "'x'"),
        ("x = 0, 2*x = 1", "contradict"),
        ("x*x", "linear"),
    ]:
        with pytest.raises(ValueError, match=words):
            jc.wald(varying, hypothesis)


def test_score_test_of_overdispersion_is_deans():
    peer = smf.poisson("y ~ x", DATA).fit(disp=False).get_diagnostic().test_dispersion()
    test = jc.dispersion_test(fit("x", POISSON))
    assert_allclose([test.statistic, 2 * test.p_value], [peer.statistic[1], peer.pvalue[1]], 1e-5)


def test_score_test_of_proportions_is_tarones():
    y, trials = np.array([57, 113, 56, 121, 153]), np.array([200, 180, 150, 210, 260])
    p = y.sum() / trials.sum()
    z = (np.sum((y - trials * p) ** 2) / (p * (1 - p)) - trials.sum()) / np.sqrt(
        2 * trials @ (trials - 1)
    )
    binomial = jc.fit("y ~ 1", {"y": y}, family="binomial", trials=trials, small_sample=False)
    assert jc.dispersion_test(binomial).statistic == pytest.approx(z)


def test_profile_of_alpha_reaches_the_boundary():
    y = np.tile([1, 2, 4, 4, 5, 8], 5)
    result = jc.fit("y ~ 1", {"y": y}, small_sample=False)
    upper = optimize.brentq(
        lambda a: nb2(4, np.exp(a)).logpmf(y).sum() - result.loglik + CUT, -2, 2
    )
    assert result.status == "converged"
    assert_allclose(result.confint(method="profile").iloc[1], [-np.inf, upper], atol=1e-5)


@pytest.mark.parametrize("link", ["log", "identity", "inverse"])
def test_profile_from_the_boundary_under_each_link(link):
    y = np.tile([3, 4, 5], 10)
    result = jc.fit("y ~ 1", {"y": y}, dispersion_link=link, small_sample=False)
    alpha = optimize.brentq(lambda a: nb2(4, a).logpmf(y).sum() - result.loglik + CUT, 1e-4, 2)
    expected = {
        "log": [-np.inf, np.log(alpha)],
        "identity": [0, alpha],
        "inverse": [1 / alpha, np.inf],
    }
    assert_allclose(result.confint(method="profile").iloc[1], expected[link], rtol=1e-5)


def test_profile_of_a_group_on_the_boundary():
    steady = np.resize([3, 4, 5], N // 2)
    data = DATA.assign(y=np.r_[DATA["y"][: N // 2], steady])
    result = jc.fit("y ~ g", data, dispersion="~ 0 + g")
    top = stats.poisson.logpmf(steady, steady.mean()).sum()
    upper = optimize.brentq(
        lambda a: nb2(steady.mean(), np.exp(a)).logpmf(steady).sum() - top + CUT, -9, 2
    )
    assert_allclose(result.confint(method="profile").iloc[3], [-np.inf, upper], atol=1e-4)


def test_profile_stops_at_the_edge_of_an_identity_link():
    data = DATA.assign(y=DATA["y"] * DATA["b"])
    result = jc.fit("y ~ g", data, family="poisson", link="identity")
    assert_allclose(result.confint(method="profile").iloc[0], [0, CUT / (N / 2)], atol=1e-5)


def test_profile_curve_is_the_likelihood_with_one_term_held():
    curve = fit("x", POISSON).profile(points=4).loc["mean"].loc["x"]
    expected = [
        poisson_glm(DATA["y"], np.ones(N), value * DATA["x"]).llf for value in curve["value"]
    ]
    assert len(curve) == 7
    assert_allclose(curve["loglik"], expected, atol=1e-7)
