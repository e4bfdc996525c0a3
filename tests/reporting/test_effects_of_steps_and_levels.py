"""Effects of columns that enter in steps, and of factors with many levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import jaxcount as jc
from jaxcount.design import Dataset

AGES = {"y": [2, 4, 3, 3, 6, 5, 7, 6], "age": [30, 40, 50, 60, 65, 70, 75, 80], "z": [0, 1] * 4}


@pytest.mark.parametrize(
    "term",
    [
        "I(age >= 65)",
        "I(age > 62)",
        "I(1.0 * (age >= 65))",
        "np.floor(age / 62)",
        "np.sign(age - 61)",
    ],
)
def test_a_step_has_the_effect_of_the_step(term):
    fit = jc.fit(f"y ~ {term}", AGES, family="poisson")
    difference, ratio = (jc.effects(fit, "age", kind=kind) for kind in ("difference", "ratio"))
    assert difference.index.item() == "age: [65, 80] - [30, 60]"
    assert_allclose(difference[["estimate", "se"]].iloc[0], [3, 1.5])
    assert ratio.estimate.item() == pytest.approx(2)


@pytest.mark.parametrize(
    "terms", ["age + I(age > 62)", "I(age * (age > 62))", "I(age % 13)", "I(age > 62 + 10 * z)"]
)
def test_a_step_with_a_slope_is_refused(terms):
    with pytest.raises(ValueError, match="jumps"):
        jc.effects(jc.fit(f"y ~ {terms}", AGES, family="poisson"), "age")


@pytest.mark.parametrize(
    "term", ["I((age - 62) * (age > 62))", "np.abs(age - 52)", "log(age)", "bs(age, df=4)"]
)
def test_a_bend_is_no_step(term):
    fit = jc.fit(f"y ~ {term}", AGES, family="poisson")
    low, high = (np.clip(np.add(AGES["age"], step), 30, 80) for step in (-1e-5, 1e-5))
    slopes = (fit.predict({"age": high}) - fit.predict({"age": low})) / (high - low)
    assert jc.effects(fit, "age").estimate.item() == pytest.approx(slopes.mean(), rel=1e-4)


def table(levels, rows):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.arange(rows) % levels, "x": rng.normal(size=rows)})
    return data.assign(h=rng.integers(2, size=rows), y=rng.poisson(np.exp(2 + data.x / 3)))


@pytest.mark.parametrize("terms", ["C(g) + x", "C(g) * h + x", "C(g) * x + h"])
def test_contrasts_are_the_delta_method_on_each_level_in_turn(terms):
    import patsy
    import statsmodels.api as sm

    data = table(4, 80)
    design = patsy.dmatrix(terms, data)
    peer = sm.GLM(data.y, design, sm.families.Poisson()).fit()
    matrices = [np.asarray(patsy.dmatrix(design.design_info, data.assign(g=g))) for g in range(4)]
    means = np.array([np.exp(matrix @ peer.params) for matrix in matrices])
    gradients = np.array([mean @ matrix / 80 for mean, matrix in zip(means, matrices)])
    gaps = gradients[1:] - gradients[0]
    actual = jc.effects(jc.fit(f"y ~ {terms}", data, family="poisson"), "g")
    assert_allclose(actual.estimate, means.mean(axis=1)[1:] - means[0].mean(), rtol=1e-5)
    assert_allclose(actual.se, np.sqrt(np.diag(gaps @ peer.cov_params() @ gaps.T)), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::jaxcount.SeparationWarning")
def test_many_levels_need_no_design_for_each(monkeypatch):
    data = table(200, 1000)
    data.loc[data.g % 10 == 9, "y"] = 0
    fit, built, with_values = (
        jc.fit("y ~ C(g) + x", data, family="poisson"),
        [],
        Dataset.with_values,
    )

    def counting(self, *args):
        built.append(len(self.index))
        return with_values(self, *args)

    monkeypatch.setattr(Dataset, "with_values", counting)
    actual = jc.effects(fit, "g", kind="ratio")
    assert sum(built) < 2 * len(data)
    assert_allclose(actual.estimate, np.exp(fit.params.iloc[1:-1]), rtol=1e-6)
    assert_allclose(actual.statistic, fit.table().statistic.iloc[1:-1], rtol=1e-5)
