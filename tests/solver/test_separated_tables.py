"""Separation, against a linear program and a fit of the rows that remain."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hard_cases import BATCH_PATHS, design, every_entry, fit_through
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import linalg, optimize, special, stats

pytestmark = pytest.mark.filterwarnings("ignore::jaxcount.SeparationWarning")


def separated_rows(X, sides):
    """The rows that some direction moves to their side (+-1) without moving those of side 0."""
    movable = np.flatnonzero(sides)
    slack = np.eye(len(X))[:, movable]
    constraints = np.hstack([-sides[:, None] * X, slack])
    actual = optimize.linprog(
        np.r_[np.zeros(X.shape[1]), -np.ones(len(movable))],
        A_ub=constraints[movable],
        b_ub=np.zeros(len(movable)),
        A_eq=np.hstack([X, 0 * slack])[sides == 0],
        b_eq=np.zeros(len(X) - len(movable)),
        bounds=[(None, None)] * X.shape[1] + [(0, 1)] * len(movable),
    )
    return slack @ actual.x[X.shape[1] :] > 0.5


def limit_of_means(y, X, family):
    sides = np.where(y == 0, -1, int(family == "binomial"))
    gone = separated_rows(X, sides)
    means = np.where(gone, y, np.nan)
    if not gone.all():
        model = sm.families.Binomial() if family == "binomial" else sm.families.Poisson()
        with warnings.catch_warnings(action="ignore"):
            means[~gone] = sm.GLM(y[~gone], linalg.orth(X[~gone], 1e-9), model).fit(tol=1e-12).mu
    return means, gone.any()


def random_table(rng, family):
    n = rng.integers(8, 40)
    data = pd.DataFrame(
        {name: rng.permutation(np.resize(list("pqrs")[: rng.integers(2, 5)], n)) for name in "abc"}
    )
    data["x"] = rng.integers(0, 3, n) if rng.random() < 0.5 else rng.normal(size=n)
    terms = rng.choice(["x + a + b", "a * b", "x + a * b + c", "a * x + b", "a + b + c"])
    X = design(terms, data).to_numpy(float)
    eta = X @ rng.normal(0, 1.2, X.shape[1]) - 0.7
    is_binomial = family == "binomial"
    y = rng.binomial(1, special.expit(eta)) if is_binomial else rng.poisson(np.exp(eta.clip(max=4)))
    return data.assign(y=y), terms, X


def check_table(seed, family, entry):
    rng = np.random.default_rng(seed)
    data, terms, X = random_table(rng, family)
    means, is_separated = limit_of_means(data["y"].to_numpy(), X, family)
    for order in (np.arange(len(data)), rng.permutation(len(data))):
        fit = fit_through(entry, terms, data.iloc[order].reset_index(drop=True), family=family)
        assert fit.status == ("separated" if is_separated else "converged")
        np.testing.assert_allclose(fit.predict(), means[order], rtol=1e-5, atol=1e-7)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["poisson", "binomial"]),
    st.sampled_from(["fit", *BATCH_PATHS[:3]]),
)
@example(90440, "binomial", "fit")  # a row so far out that its score underflows
def test_random_tables_in_any_order(seed, family, entry):
    check_table(seed, family, entry)


@every_entry
def test_a_row_that_stays_finite_between_two_open_coefficients(entry):
    data = pd.DataFrame(
        {"y": [2, 3, 0, 0, 1], "x": [0, 0, 1, 1, 0], "a": list("ppqpq"), "b": list("uuuvv")}
    )
    fit = fit_through(entry, "x + a + b", data, family="poisson")
    np.testing.assert_allclose(fit.predict(), [2.5, 2.5, 0, 0, 1], atol=1e-8)
    assert fit.deviance == pytest.approx(0.201355, abs=1e-6)


def test_hundreds_of_empty_levels():
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(300), 3)
    data = pd.DataFrame({"y": rng.poisson(4, 900) * (group % 2 == 0), "g": group})
    fit = fit_through("fit", "C(g)", data, family="poisson")
    means = data.groupby("g")["y"].mean().to_numpy()
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(fit.params.iloc[1:], np.log(means[1:] / means[0]), atol=1e-7)


def test_an_empty_level_is_not_left_to_the_zero_part():
    x = [-1.45, -1.07, -0.64, -0.44, 0.02, 0.2, 0.21, 0.25, 0.57, 0.72, 0.77, 1.75]
    y = [0, 0, 0, 2, 39, 0, 20, 1, 76, 0, 39, 0]
    data = pd.DataFrame({"y": y, "x": x, "g": list("abbacacacbcb"), "h": list("uvvvvuvuuuvu")})
    fit = fit_through("fit", "x + g * h", data, family="zi_poisson", zero="~ x")
    means, _ = limit_of_means(
        data["y"].to_numpy(), design("x + g * h", data).to_numpy(float), "poisson"
    )
    assert fit.loglik > stats.poisson.logpmf(y, means).sum() - 1e-7
    assert (fit.predict()[data["g"] == "b"] == 0).all()
