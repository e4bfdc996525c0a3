"""Serial effects, smooths and flexible families on real data, against tests/r/real_data.R."""

import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose
from published import read_r_data

import jaxcount as jc

R_DIRECTORY = Path(__file__).parents[1] / "r"
RESULTS = json.loads((R_DIRECTORY / "real_data_results.json").read_text())


# The Salamanders' COM-Poisson is at its geometric limit, which glmmTMB approaches too.
@pytest.mark.filterwarnings("ignore::jaxcount.SeparationWarning")
@pytest.mark.parametrize("name", RESULTS["mixed"])
def test_fit_matches_glmmtmb(name):
    case = RESULTS["mixed"][name]
    fit = jc.fit(case["formula"], read_r_data(case["data"]), small_sample=False, **case["options"])
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-5)
    assert_allclose(fit.params["mean"], case["mean"], atol=1e-4)
    assert_allclose(fit.se["mean"], case["se"], rtol=1e-4)
    assert_allclose(fit.predict()[:5], case["fitted"], rtol=1e-4)


@pytest.mark.parametrize("name", RESULTS["smooths"])
def test_fit_matches_mgcv(name):
    case = RESULTS["smooths"][name]
    fit = jc.fit(case["formula"], read_r_data(case["data"]), family=case["family"])
    assert_allclose(fit.smooths()["edf"], case["edf"], atol=5e-3)
    assert_allclose(fit.predict()[:192:10], case["fitted"], rtol=5e-4)
