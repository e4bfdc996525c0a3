"""Tests of a whole factor in a small experiment, after Szöcs and Schäfer (2015).

Six groups of three have NB2 counts with theta 4. They found that the NB2 likelihood-ratio test
rejects a true null 14% of the time at a mean of 16, and the Poisson's 84%, while a parametric
bootstrap and an F test of log counts keep to 5%. Halving four groups' means is detected by the
NB2 likelihood ratio 49% of the time.
"""

import numpy as np
from scipy.stats import f_oneway

import jaxcount as jc

REPLICATES = 100
GROUPS = {"dose": np.repeat(list("abcdef"), 3)}


def scenario(mean, ratio):
    effects = {f"dose[T.{dose}]": np.log(ratio) * (dose != "b") for dose in "bcdef"}
    coefficients = {"Intercept": np.log(mean), **effects}
    return jc.Scenario("y ~ dose", mean=coefficients, alpha=1 / 4, covariates=GROUPS)


def likelihood_ratio(family, draws=None):
    null = jc.Method("y ~ 1", family=family)
    return jc.Method("y ~ dose", family=family, null=null, draws=draws, small_sample=False)


def anova_of_logs(batch):
    groups = np.split(np.log(2 * batch["y"] + 1), 6, axis=1)
    return {("test", "F"): {"p_value": f_oneway(*groups, axis=1).pvalue}}


result = jc.study(
    scenario,
    grid={"ratio": [1, 0.5], "mean": [16]},
    methods={
        "nb2": likelihood_ratio("nb2"),
        "poisson": likelihood_ratio("poisson"),
        "nb2 bootstrap": likelihood_ratio("nb2", draws=19),
        "quasipoisson": jc.Method("y ~ dose", family="quasipoisson", wald="dose"),
        "log counts": jc.Method.from_function(anova_of_logs, batched=True),
    },
    replicates=REPLICATES,
    seed=1,
)
tests = result.performance().query("part == 'test'").set_index(["ratio", "mean", "method"])
print(tests[["rejection", "rejection_mcse", "failed"]].round(3).to_string())
