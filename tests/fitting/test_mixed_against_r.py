"""glmmTMB's fits, from tests/r/mixed.R."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from published import read_r_data

import jaxcount as jc

R = Path(__file__).parents[1] / "r"
CASES = json.loads((R / "mixed_results.json").read_text())


@pytest.mark.parametrize("name", CASES)
def test_agrees_with_glmmtmb(name):
    case = CASES[name]
    fit = jc.fit(case["formula"], read_r_data(case["data"]), small_sample=False, **case["options"])
    assert fit.status == "converged"
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-5)
    se = fit.se["mean"].to_numpy()
    assert_allclose((fit.params["mean"] - case["mean"]) / se, 0, atol=2e-3)
    assert_allclose(se, case["se"], rtol=1e-3)
    components = fit.variance_components()
    assert_allclose(np.sort(components["sd"].dropna()), np.sort(case["sd"]), rtol=1e-3)
    # Both have log sd as a parameter, though in another order, and R's correlations differ.
    for error in fit.se["random"].filter(like="log_sd"):
        assert np.isclose(error, case["other_se"], rtol=1e-3).any()


@pytest.mark.parametrize("name", ["intercept", "slope", "crossed", "zeros", "gaussian"])
def test_modes_and_predictions_agree_with_glmmtmb(name):
    case, data = CASES[name], read_r_data("seeded")
    fit = jc.fit(case["formula"], data, small_sample=False, **case["options"])
    modes = fit.random_effects().loc["g"].xs("Intercept", level="term").head(3)
    assert_allclose(modes["estimate"], case["modes"], rtol=1e-3, atol=1e-4)
    assert_allclose(modes["se"], case["mode_se"], rtol=1e-3)
    for rows in (fit.interval().head(3), fit.interval(data.head(3))):
        assert_allclose(rows["estimate"], case["predicted"], rtol=1e-3)
        assert_allclose(rows["se"], case["predicted_se"], rtol=1e-3)
