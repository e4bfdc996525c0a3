"""A random problem for each kind of peak that is easily missed, against SciPy's maximum."""

import jax
import numpy as np
import pytest
from hard_cases import every_path
from scipy import optimize

import jaxcount as jc
from benchmarks._model import Model
from benchmarks._paths import use_path
from benchmarks._problems import ABSENT, random_batch, select_problems

SMALL = (8, 400)
#: The family, the generator's seed, the member of its batch, and any limits on the rows.
KINDS = {
    "alpha past its link's limit": ("nb2", [103, 57000], 208),
    "one level's large means want no alpha": ("nb2", [101, 33500], 60),
    "no alpha at all, under huge means": ("nb2", [107, 66250], 123),
    "a slope of the other sign": ("nb2", [104, 15000], 18),
    "a steeper slope on a skewed covariate": ("nb2", [102, 8250], 101),
    "a small alpha competes with none": ("nb2", [21, 166], 92, SMALL),
    "a steep slope beside a well determined one": ("nb2", [1, 8], 191, (8, 300)),
    "a level's small alpha competes with none": ("nb2", [1, 319], 129, (8, 300)),
    "a slope that starts above the peak": ("nb2", [1, 528], 70, (8, 300)),
    "few rows for each level": ("nb2", [1, 1094], 182, (8, 300)),
    "levels disagree about the mean": ("nb1", [21, 29], 70, SMALL),
    "a level of few rows decides the mean": ("nb1", [21, 16], 43, SMALL),
    "a loose mean has other slopes": ("truncated_nb1", [21, 11], 145, SMALL),
}


def problem(family, seed, index, *rows):
    model, Y = random_batch(np.random.default_rng(seed), family, 250, *rows)
    return select_problems(model, index), Y[index]


def scipy_maximum(model, y, start):
    def loss(params):
        return np.nan_to_num(-model.loglik(y, params), nan=1e100, posinf=1e100)

    start = optimize.minimize(loss, start, method="Nelder-Mead", options={"maxfev": 3000}).x
    return -optimize.minimize(loss, start).fun


def above_the_truth(model, y):
    return scipy_maximum(model, y, np.where(model.params == ABSENT, -30, model.params))


def fit_on(path, model, y):
    with use_path(path):
        return jc.fit_many([y], **model.arguments(), small_sample=False)


@pytest.mark.parametrize("kind", KINDS)
def test_the_fit_is_as_high_as_the_peak_above_the_true_parameters(kind):
    model, y = problem(*KINDS[kind])
    known = above_the_truth(model, y)
    for path in ("small batch", "large batch"):
        fits = fit_on(path, model, y)
        assert fits.loglik[0] > known - 1e-5
        if fits.status[0] == "converged":
            assert fits.loglik[0] == pytest.approx(model.loglik(y, fits.params.to_numpy()[0]))


@pytest.mark.parametrize("kind", ["a slope of the other sign", "levels disagree about the mean"])
def test_the_pure_solver_does_not_vouch_for_a_lower_peak(kind):
    model, y = problem(*KINDS[kind])
    with jax.enable_x64():
        actual = jc.solve(y, **model.arguments())
    assert (
        actual.status == jc.Status.failed or float(actual.loglik) > above_the_truth(model, y) - 1e-5
    )


def test_a_climb_along_a_narrow_valley_reaches_its_end():
    model, y = problem("nb2", [108, 34750], 44)
    fits = fit_on("small batch", model, y)
    assert fits.status[0] == "separated"
    # The few rows that keep an alpha far along the valley.
    assert fits.loglik[0] > scipy_maximum(model, y, [0.53, -0.87, -0.33, -290, 3.57, -2.09]) - 1e-5


@every_path
def test_a_level_of_zeros_is_not_left_to_the_inflation_because_another_has_an_outlier(path):
    y = np.array([10, 0, 12, 0, 0, 10, 0, 27, 8, 0, 0, 2333, 0.0])
    X = np.eye(4)[[0, 3, 0, 1, 2, 3, 1, 2, 0, 3, 0, 2, 1]]
    model = Model("zi_poisson", {"mean": X, "zero": np.ones((13, 1))}, np.array([2, -30, 7, 2, 0]))
    assert fit_on(path, model, y).loglik[0] == pytest.approx(above_the_truth(model, y), abs=1e-5)
