"""What goes wrong when a Poisson regression is fitted to overdispersed counts.

The design is Keith Goldfeld's: the counts are NB2 and depend on x, and b is pure noise. Both
models estimate b's coefficient without bias, but the Poisson's standard error is far too small,
so its test finds an effect much more often than one time in twenty.
"""

import jaxcount as jc

FORMULA = "y ~ x + b"


def covariates(rng, size):
    return {"x": rng.normal(size=size), "b": rng.normal(size=size)}


def scenario(alpha):
    mean = {"Intercept": 0.9, "x": 0.6, "b": 0.0}
    return jc.Scenario(FORMULA, n=500, alpha=alpha, mean=mean, covariates=covariates)


result = jc.study(
    scenario,
    grid={"alpha": [0.0, 0.3]},
    methods={
        "poisson": jc.Method(FORMULA, family="poisson"),
        "sandwich": jc.Method(FORMULA, family="poisson", cov="sandwich"),
        "nb2": jc.Method(FORMULA),
    },
    replicates=5000,
    seed=1,
)
table = result.performance().query("term == 'b'").set_index(["alpha", "method"])
measures = ["bias", "empirical_se", "model_se", "coverage", "rejection", "rejection_mcse"]
print(table[[*measures, "boundary", "failed"]].round(4).to_string())
