"""How many patients it takes to show that a treatment cuts the rate of exacerbations by a quarter.

With a year's follow-up for everyone there is a formula, which the simulation should match. When
some patients leave early there is none, and the trial must be larger. Needs statsmodels.
"""

import numpy as np
from scipy.optimize import brentq
from statsmodels.stats.rates import power_negbin_ratio_2indep

import jaxcount as jc

CONTROL_RATE, RATIO, ALPHA = 1.2, 0.75, 0.5


def full_follow_up(rng, size):
    return {"treated": np.arange(size[0]) % 2, "years": np.ones(size)}


def with_dropout(rng, size):
    return full_follow_up(rng, size) | {"years": np.minimum(rng.exponential(2, size), 1)}


def trial(patients):
    mean = {"Intercept": np.log(CONTROL_RATE), "treated": np.log(RATIO)}
    return jc.Scenario(
        "events ~ treated", n=600, mean=mean, alpha=ALPHA, exposure="years", covariates=patients
    )


def analytic_power(n):
    rates = CONTROL_RATE * RATIO, CONTROL_RATE
    return power_negbin_ratio_2indep(*rates, n / 2, dispersion=ALPHA).power


print(f"statsmodels' formula: n = {brentq(lambda n: analytic_power(n) - 0.8, 10, 10_000):.0f}")
for title, patients in (("Full follow-up", full_follow_up), ("With dropout", with_dropout)):
    print(f"\n{title}")
    print(jc.sample_size(trial(patients), "treated", target=0.8, seed=1))
