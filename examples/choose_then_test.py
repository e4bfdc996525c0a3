"""Choosing among four count models by AIC and then testing, after Campbell (2021).

The counts are Poisson and x has no effect. He found that AIC picks the Poisson in 84% of data sets
and NB2 in 3.6%, and that the test of x after the choice has a size of 0.050.
"""

import numpy as np

import jaxcount as jc

REPLICATES = 200
ZERO_PARTS = {"poisson": None, "nb2": None, "zi_poisson": "~ x", "zi_nb2": "~ x"}


def generate(rng):
    return {"x": rng.normal(scale=10, size=50), "y": rng.poisson(np.exp(0.5), 50)}


def choose_then_test(batch):
    aic, p_values = [], []
    for family, zero in ZERO_PARTS.items():
        fits = batch.fit("y ~ x", family=family, zero=zero, small_sample=False)
        aic.append(fits.aic.fillna(np.inf))
        p_values.append(jc.wald(fits, ["x", "zero:x"] if zero else "x").p_value)
    chosen = np.argmin(aic, axis=0)
    shares = {("chosen", family): {"estimate": chosen == i} for i, family in enumerate(ZERO_PARTS)}
    return {"x": {"p_value": np.choose(chosen, p_values)}, **shares}


result = jc.study(
    jc.Scenario.from_function(generate, truth={"x": 0.0}),
    methods=jc.Method.from_function(choose_then_test, batched=True),
    replicates=REPLICATES,
    seed=1,
)
table = result.performance().set_index(["part", "term"])
print(table.loc["chosen", ["average", "average_mcse"]].round(3).to_string())
print(table.loc["mean", ["rejection", "rejection_mcse"]].round(3).to_string())
