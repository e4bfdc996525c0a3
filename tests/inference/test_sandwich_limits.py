"""A sandwich gives no number where it sees no variance, and nothing model-based undoes it."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import jaxcount as jc

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(80, 5)), columns=list("abcde"))
DATA = DATA.assign(y=RNG.negative_binomial(2, 0.3, 80), g=np.resize(list("pqrs"), 80))


def clustered(formula, data=DATA, **options):
    return jc.fit(formula, data, family="poisson", cluster="g", **options)


def peer_se(formula):
    options = {"groups": DATA["g"].factorize()[0], "use_correction": False}
    fit = smf.poisson(formula, DATA).fit(disp=0, cov_type="cluster", cov_kwds=options)
    return fit.bse * np.sqrt(4 / 3)


def test_a_mean_for_each_cluster_has_no_clustered_error():
    fit = clustered("y ~ g", {"y": [2, 4, 3, 5, 4, 3], "g": list("aaabbb")})
    for se in (fit.se, fit.interval().se, jc.effects(fit, "g").se, fit.cov):
        assert se.isna().all(axis=None)
    assert "2 clusters" in fit.summary().notes[0]
    with pytest.raises(ValueError, match="2 clusters"):
        jc.wald(fit, "g")


def test_cluster_effects_have_no_error_while_a_slope_keeps_its_own():
    se = clustered("y ~ a + g", small_sample=False).se["mean"]
    assert se.drop("a").isna().all()
    assert se["a"] == pytest.approx(peer_se("y ~ a + g")["a"])


def test_one_treated_cluster_or_one_row_in_a_level_has_no_error():
    one_cluster = clustered("y ~ t", DATA.assign(t=1 * (DATA["g"] == "p")))
    one_row = jc.fit("y ~ t", DATA.assign(t=1 * (DATA.index == DATA.y.idxmax())), cov="sandwich")
    for fit in (one_cluster, one_row):
        assert fit.se["mean"].isna().tolist() == [False, True]


def test_no_more_restrictions_than_clusters_less_one():
    formula = "y ~ a + b + c + d + e"
    fit = clustered(formula, small_sample=False)
    assert_allclose(fit.se, peer_se(formula), rtol=1e-6)
    assert jc.wald(fit, "a, b, c").statistic > 0
    for hypothesis in ("a, b, c, d", "a, b, c, d, e"):
        with pytest.raises(ValueError, match="4 clusters"):
            jc.wald(fit, hypothesis)
    fits = jc.fit_many([DATA.y] * 2, formula[2:], data=DATA, family="poisson", cluster="g")
    assert jc.wald(fits, "a, b, c, d").p_value.isna().all()


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.confint(method="profile"),
        lambda fit: fit.profile(),
        lambda fit: jc.lrtest(jc.fit("y ~ 1", DATA, family="poisson"), fit),
        lambda fit: jc.bootstrap(fit, resample="parametric"),
        lambda fit: jc.Method("y ~ a", cov="sandwich", null=jc.Method("y ~ 1")),
        lambda fit: jc.Method("y ~ a", null=jc.Method("y ~ 1", cov="sandwich")),
    ],
)
def test_what_trusts_the_likelihood_refuses_a_sandwich(call):
    with pytest.raises(ValueError, match="sandwich"):
        call(jc.fit("y ~ a", DATA, family="poisson", cov="sandwich"))
