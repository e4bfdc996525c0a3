"""Trees in Hawaiian plots: figures from a University of Hawaii course, and exact ones from R."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from published import assert_printed

import jaxcount as jc

PLOTS = Path(__file__).resolve().parents[3] / "shared" / "data" / "hawaii_plots.csv"
AREA, IMPACT = "nspp ~ log(Plot_Area)", "nspp ~ log(Plot_Area) + hii"

pytestmark = pytest.mark.skipif(not PLOTS.exists(), reason="the plots are not distributed")


@cache
def model(formula, **options):
    return jc.fit(formula, pd.read_csv(PLOTS), **options)


def test_area_alone():
    assert_printed(model(AREA, family="poisson").loglik, "-1185.718")
    assert_printed([model(AREA).loglik, model(AREA).theta], "-1162.635 9.01476")


def test_overdispersion_halves_the_printed_p_value():
    test = jc.lrtest(model(AREA, family="poisson"), model(AREA))
    assert_printed([test.statistic, 2 * test.p_value], "46.1659 1.0865e-11")


def test_human_impact():
    fit = model(IMPACT)
    assert_printed([fit.loglik, fit.theta], "-1153.187 10.0798")
    assert_printed(fit.params["mean"], "-2.170621 0.506788 0.0133592")
    assert_printed(fit.se["mean"], "0.34423 0.05021 0.003033")


def test_likelihood_ratio_for_human_impact():
    test = jc.lrtest(model(AREA), model(IMPACT))
    assert_printed([test.statistic, test.p_value], "18.8950 1.3811e-05")


def test_wald_intervals_from_expected_information():
    intervals = model(IMPACT, cov="expected").confint().loc["mean"]
    assert_printed(intervals, "-2.84664 -1.49460 0.40813 0.60545 0.007531 0.019188")


def test_profile_intervals_refit_theta():
    intervals = model(IMPACT).confint(method="profile").loc["mean"]
    assert_printed(intervals, "-2.85624 -1.50546 0.40978 0.60678 0.007396 0.019315")


def test_profile_intervals_with_alpha_fixed():
    fit = model(IMPACT, alpha=float(model(IMPACT).alpha))
    printed = [[-2.8561, -1.5067], [0.4100, 0.6068], [0.0074, 0.0193]]
    np.testing.assert_allclose(fit.confint(method="profile").loc["mean"], printed, atol=1e-4)
