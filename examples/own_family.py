"""A family of your own: the generalised Poisson, with mean mu and variance mu (1 + alpha)^2.

Only `log_prob` is required. Derivatives come from autodiff, and everything else from those.
"""

import jax.numpy as jnp
from jax import lax

import jaxcount as jc
from jaxcount.families import CountFamily, Poisson, log_factorial, sample_poisson


class GeneralisedPoisson(CountFamily):
    """All the members of a branching process: Poisson founders, each with Poisson offspring."""

    variance_formula = "mu * (1 + alpha)^2"
    # These two say that alpha = 0 is allowed and is the Poisson, which lrtest needs to know.
    vanishing_parts = ("dispersion",)

    def without(self, part):
        return Poisson()

    def rates(self, row):
        """The expected numbers of founders, and of each member's offspring."""
        return row.mu / (1 + row.alpha), row.alpha / (1 + row.alpha)

    def log_prob(self, y, row):
        founders, offspring = self.rates(row)
        rate = founders + offspring * y
        return jnp.log(founders) + (y - 1) * jnp.log(rate) - rate - log_factorial(y)

    def sample(self, rng, row):
        founders, offspring = self.rates(row)

        def breed(state):
            generation, living, total = state
            born = sample_poisson(rng.fork(generation), offspring * living)
            return generation + 1, born, total + born

        first = sample_poisson(rng.fork(0), founders)
        return lax.while_loop(lambda state: state[1].any(), breed, (1, first, first))[2]


slugs = jc.datasets.slugs()
fit = jc.fit("slugs ~ field", slugs, family=GeneralisedPoisson())
print(fit.summary())

print("\nProfile-likelihood intervals")
print(fit.confint(method="profile").round(3))
print("\nBootstrap intervals")
print(jc.bootstrap(fit, 1999, seed=1).confint().round(3))

print()
print(jc.gof(fit, 1999, by="field", seed=1))
print()
print(jc.lrtest(jc.fit("slugs ~ field", slugs, family="poisson"), fit))

jc.plot.rootogram(fit, by="field", seed=1).figure.savefig("own-family.png")
