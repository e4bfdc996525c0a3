"""The studies in `version1/` to `version3/`. A new format gets a new directory beside them."""

import sys

import jaxcount as jc


def scenario(alpha):
    mean, arms = {"Intercept": 1.0, "arm": 0.5}, {"arm": [0, 1] * 15}
    return jc.Scenario("y ~ arm", mean=mean, alpha=alpha, covariates=arms)


def own(data):
    if data.y[0] % 2:
        raise ValueError("The first count is odd.")
    return {"y": {"estimate": data.y.median(), "lower": data.y.min(), "upper": data.y.max()}}


VERSION_1 = {
    "quasi": jc.Method("y ~ arm", family="quasipoisson"),
    "nb": jc.Method("y ~ arm", null=jc.Method("y ~ 1"), small_sample=False),
}
VERSION_2 = VERSION_1 | {"own": jc.Method.from_function(own)}


def run(folder, methods, replicates):
    options = {"methods": methods, "replicates": replicates, "seed": 1, "checkpoint": folder}
    return jc.study(scenario, grid={"alpha": [0.0, 0.5]}, **options)


if __name__ == "__main__":
    run(sys.argv[1], VERSION_2, 4)
    estimates = run(sys.argv[1], VERSION_2, 6).estimates()
    estimates.to_csv(f"{sys.argv[1]}.csv", index=False, float_format="%.10g")
