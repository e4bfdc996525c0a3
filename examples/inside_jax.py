"""jaxcount inside other JAX programs: a bootstrap by vmap, and a posterior by NumPyro."""

import jax
import numpy as np
import numpyro
import pandas as pd
from numpyro.distributions import Normal
from numpyro.infer import MCMC, NUTS

import jaxcount as jc

jax.config.update("jax_enable_x64", True)
slugs = jc.datasets.slugs()
y, X = slugs["slugs"].to_numpy(), np.column_stack([np.ones(80), slugs["field"] == "Rookery"])
estimate = jc.fit_arrays(y, X).params.to_numpy()


def refit(key):
    return jc.solve(jc.sample(key, estimate, X), X, start=estimate)


def model():
    params = numpyro.sample("params", Normal(0, 5).expand([3]))
    numpyro.factor("counts", jc.loglik(params, y, X))


refits = jax.jit(jax.vmap(refit))(jax.random.split(jax.random.key(1), 2000))
chain = MCMC(NUTS(model), num_warmup=300, num_samples=1000, progress_bar=False)
chain.run(jax.random.key(2))

draws = {"bootstrap": refits.params, "posterior": chain.get_samples()["params"]}
bounds = {
    name: np.quantile(np.asarray(estimates)[:, 1], [0.025, 0.975])
    for name, estimates in draws.items()
}
print("The log rate ratio of the Rookery")
print(pd.DataFrame(bounds, ["lower", "upper"]).T.round(2))
