"""Poisson fits of fractional responses with robust errors, against statsmodels."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import jaxcount as jc

RNG = np.random.default_rng(3)
DATA = pd.DataFrame({"x": RNG.normal(size=400), "origin": RNG.choice(list("abcdefgh"), 400)})
DATA["year"] = RNG.integers(2001, 2009, 400)
DATA["y"] = RNG.gamma(2, np.exp(0.5 * DATA.x)) * (RNG.random(400) > 0.2)
PAIRS = DATA.origin + DATA.year.astype(str)


def test_fractions_clustered_by_a_product_match_statsmodels():
    fit = jc.fit("y ~ x", DATA, family="poisson", cluster="origin:year", small_sample=False)
    options = {"groups": PAIRS.factorize()[0], "use_correction": False}
    expected = smf.poisson("y ~ x", DATA).fit(cov_type="cluster", cov_kwds=options, disp=0)
    assert_allclose(fit.params, expected.params)
    cluster_count = PAIRS.nunique()
    assert_allclose(fit.se, expected.bse * np.sqrt(cluster_count / (cluster_count - 1)))
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).update().table(), fit.table())


def test_row_with_a_missing_factor_of_the_product_is_dropped():
    data = DATA.assign(year=DATA.year.where(DATA.index > 4))
    fit = jc.fit("y ~ x", data, family="poisson", cluster="origin:year")
    expected = jc.fit("y ~ x", DATA[5:], family="quasipoisson", cluster=PAIRS[5:])
    assert_frame_equal(fit.table(), expected.table())


def test_fractions_need_robust_errors():
    with pytest.raises(ValueError, match="whole number"):
        jc.fit("y ~ x", DATA, family="poisson")


def test_tabulate_keeps_and_drops_terms():
    fits = {"ppml": jc.fit("y ~ x + origin + C(year)", DATA, family="poisson", cov="sandwich")}
    for options in ({"keep": ["Intercept", "x"]}, {"drop": ["origin", "C(year)"]}):
        assert_frame_equal(
            jc.tabulate(fits, **options).loc["mean"],
            jc.tabulate(fits).loc["mean"].loc[["Intercept", "x"]],
        )
    with pytest.raises(ValueError, match="origin"):
        jc.tabulate(fits, drop="orign")
