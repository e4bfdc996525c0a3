"""Burglaries against income, simulated from a negative binomial and fitted in three ways.

All three fits find the mean. Only the negative binomial finds how the variance grows with it.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxcount as jc

INTERCEPT, SLOPE, THETA = 5.5, -0.06, 5

rng = np.random.default_rng(2016)
income = rng.uniform(30, 100, 500)
mean = np.exp(INTERCEPT + SLOPE * income)
blocks = {"income": income, "burglaries": rng.negative_binomial(THETA, THETA / (THETA + mean))}

fits = {
    family: jc.fit("burglaries ~ income", blocks, family=family)
    for family in ("poisson", "quasipoisson", "nb2")
}

print(f"The slope of income, which is truly {SLOPE}")
slopes = pd.DataFrame({name: fit.table().loc["mean", "income"] for name, fit in fits.items()})
print(slopes.T[["estimate", "se", "lower", "upper"]].round(4))
print(f"\nThe quasi-Poisson scale is {fits['quasipoisson'].scale:.2f}.")
print(f"The negative binomial's theta is {fits['nb2'].theta:.2f}, and truly {THETA}.")

print("\nThe variance of the number of burglaries")
new = pd.DataFrame({"income": [30, 50, 70, 100]}).set_index("income", drop=False)
true_mean = np.exp(INTERCEPT + SLOPE * new["income"])
variances = pd.DataFrame({name: fit.predict(new, "variance") for name, fit in fits.items()})
print(variances.assign(truth=true_mean + true_mean**2 / THETA).round(2))

figure, axes = plt.subplots(2, 2, figsize=(10, 7), sharey="row", layout="constrained")
for family, (above, below) in zip(("poisson", "nb2"), axes.T):
    jc.plot.effect(fits[family], "income", kind="prediction", ax=above)
    above.set_title(f"{family}, with its 95% prediction interval")
    jc.plot.residuals(fits[family], seed=1, ax=below)
figure.savefig("burglaries.png")
