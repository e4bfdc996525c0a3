"""The simulation study that the benchmarks run: Poisson and NB2 fitted to redrawn covariates."""

import jaxcount as jc

FORMULA = "y ~ x + b"


def covariates(rng, size):
    return {"x": rng.normal(size=size), "b": rng.normal(size=size)}


def scenario(n, alpha, slope):
    mean = {"Intercept": 0.9, "x": slope, "b": 0.0}
    return jc.Scenario(FORMULA, n=n, family="nb2", alpha=alpha, mean=mean, covariates=covariates)


def run(grid, replicates):
    """Run and summarise the study; return the number of failed fits."""
    methods = {family: jc.Method(FORMULA, family=family) for family in ("poisson", "nb2")}
    result = jc.study(
        scenario, grid=grid, methods=methods, replicates=replicates, seed=1, progress=False
    )
    return int(result.performance().groupby([*grid, "method"])["failed"].first().sum())
