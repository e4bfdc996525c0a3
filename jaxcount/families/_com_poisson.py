"""The Conway-Maxwell-Poisson distribution, parameterised by its mean (Huang, 2017).

P(y) is proportional to exp(theta S + nu T), with nu = 1 / alpha. S is y and T is a Poisson's
log-probability, each less its value at the integer nearest to the mean, so that nothing cancels.
Every derivative of the log normaliser in theta and nu is a joint cumulant of S and T. They are
summed once, outside the differentiated code.
"""

from functools import partial
from math import comb
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ..numerics import (
    NODE_COUNT,
    Stream,
    build_sum_nodes,
    log,
    log1p,
    poisson_log_pmf,
    sample_log_concave,
)
from ._base import Row
from ._smooth_count import LogProb, SmoothCountFamily

type _Cumulants = dict[tuple[int, ...], Array]

# Laplace's approximation needs four derivatives, and those of theta need one order more.
_MAX_CUMULANT_ORDER = 5
# Terms below exp(-40) times the largest are left out of the normaliser.
_LOG_TAIL = 40.0
# From this nu / (mu + 1) up, only the two integers around the mean have any probability.
_MAX_RELATIVE_NU = 100.0
_MAX_ITERATIONS = 30
# Small counts need only this many terms.
_SHORT_NODE_COUNT = 48


class _Distribution(NamedTuple):
    centre: Array
    theta: Array
    nu: Array
    cumulants: _Cumulants

    def get_cumulant(self, *orders: int) -> Array:
        return _get_cumulant(orders, self.cumulants, self.theta, self.nu)

    def log_prob(self, y: Array) -> Array:
        s, t = _compute_statistics(y, self.centre)
        return self.theta * s + self.nu * t - self.get_cumulant(0, 0)


class COMPoisson(SmoothCountFamily):
    """P(y) is proportional to lambda^y / y!^(1 / alpha), with lambda such that the mean is mu."""

    name = "com_poisson"
    variance_formula = "about alpha * mu"
    is_expensive = True

    def build_log_prob(self, row: Row) -> LogProb:
        return _build_distribution(row).log_prob

    def moments(self, row: Row) -> tuple[Array, Array]:
        return row.mu, _build_distribution(row).get_cumulant(2, 0)

    def sample_wide(self, rng: Stream, row: Row) -> Array:
        distribution = _build_distribution(row)
        # P(y) / P(y - 1) is exp(theta) (rate / y)^nu.
        rate = jnp.maximum(distribution.centre, 1)
        mode = jnp.floor(rate * jnp.exp(distribution.theta / distribution.nu))
        return sample_log_concave(rng, distribution.log_prob, mode)


def _build_distribution(row: Row) -> _Distribution:
    mu = row.mu + row.zeros().astype(row.mu.dtype)
    nu = jnp.minimum(1 / row.alpha, _MAX_RELATIVE_NU * (mu + 1))
    centre, theta, cumulants = _solve_distribution(*lax.stop_gradient((mu, nu)))
    return _Distribution(centre, _get_theta(theta, cumulants, mu, nu), nu, cumulants)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _get_cumulant(orders: tuple[int, ...], cumulants: _Cumulants, theta: Array, nu: Array) -> Array:
    """Return one of `cumulants`, as a function of the `theta` and `nu` that gave them."""
    return cumulants[orders]


@_get_cumulant.defjvp
def _differentiate_cumulant(orders: tuple[int, int], primals: tuple, tangents: tuple) -> tuple:
    (a, b), (_, d_theta, d_nu) = orders, tangents
    value, by_theta, by_nu = (_get_cumulant(x, *primals) for x in (orders, (a + 1, b), (a, b + 1)))
    return value, by_theta * d_theta + by_nu * d_nu


@jax.custom_jvp
def _get_theta(theta: Array, cumulants: _Cumulants, mu: Array, nu: Array) -> Array:
    """Return `theta`, as a function of the `mu` and `nu` for which it was solved."""
    return theta


@_get_theta.defjvp
def _differentiate_theta(primals: tuple, tangents: tuple) -> tuple:
    (_, cumulants, _, nu), (*_, d_mu, d_nu) = primals, tangents
    theta = _get_theta(*primals)
    variance, covariance = (_get_cumulant(x, cumulants, theta, nu) for x in ((2, 0), (1, 1)))
    return theta, (d_mu - covariance * d_nu) / variance


def _compute_statistics(y: Array, centre: Array) -> tuple[Array, Array]:
    log_rate = log(jnp.maximum(centre, 1))
    t = poisson_log_pmf(y, log_rate) - poisson_log_pmf(centre, log_rate)
    # Rounding must not disturb a probability near 1, whose complement a truncated family needs.
    return y - centre, jnp.where((y <= 1) & (centre <= 1), 0, t)


@jax.jit
def _solve_distribution(mu: Array, nu: Array) -> tuple[Array, Array, _Cumulants]:
    """Return the centre, the theta that gives the mean `mu`, and the cumulants."""
    spread = _LOG_TAIL / nu
    # Bernstein's inequality bounds both tails, and so does a geometric distribution's.
    above = spread / 3 + jnp.sqrt(spread * (spread / 9 + 2 * (mu + 1)))
    upper = jnp.ceil(mu + jnp.minimum(above, _LOG_TAIL * (mu + 1)))
    lower = jnp.maximum(jnp.floor(mu - jnp.sqrt(2 * spread * mu) - 1 / nu) - 1, 0)

    def solve(node_count: int) -> tuple[Array, Array, _Cumulants]:
        nodes, weights = build_sum_nodes(lower, jnp.maximum(upper, lower + (NODE_COUNT - 1)))
        return _solve_on_nodes(mu, nu, nodes[:node_count], weights[:node_count])

    is_short = (upper - lower < _SHORT_NODE_COUNT).all()
    return lax.cond(is_short, partial(solve, _SHORT_NODE_COUNT), partial(solve, NODE_COUNT))


def _solve_on_nodes(
    mu: Array, nu: Array, nodes: Array, weights: Array
) -> tuple[Array, Array, _Cumulants]:
    s, t = _compute_statistics(nodes, centre := jnp.round(mu))

    def compute_terms(theta: Array) -> Array:
        return weights * jnp.exp(theta * s + nu * t)

    def improve_theta(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Newton's method equates the logarithms of the mean excesses above and below mu.

        Their difference is nearly linear in theta, however narrow the distribution is.
        """
        theta, error, iteration = state
        excesses = compute_terms(theta) * (nodes - mu)
        sides = jnp.maximum(excesses, 0), jnp.maximum(-excesses, 0)
        (high, high_s), (low, low_s) = ((x.sum(axis=0), (x * s).sum(axis=0)) for x in sides)
        residual = jnp.where(error > tolerance, log(high / low), 0)
        return theta - residual / (high_s / high - low_s / low), jnp.abs(residual), iteration + 1

    tolerance = jnp.finfo(mu.dtype).eps ** 0.5
    # This start is exact for a Poisson, for a geometric distribution, and as mu vanishes.
    start = nu * log((mu + 1) / jnp.maximum(centre, 1)) - log1p(1 / mu)
    theta = lax.while_loop(
        lambda state: (state[1] > tolerance).any() & (state[2] < _MAX_ITERATIONS),
        improve_theta,
        (start, jnp.ones_like(start), jnp.zeros((), int)),
    )[0]
    return centre, theta, _sum_cumulants(compute_terms(theta), s, t)


def _sum_cumulants(terms: Array, s: Array, t: Array) -> _Cumulants:
    """The compiler drops the cumulants that no derivative reads."""
    excess = (terms[0] - 1) + terms[1:].sum(axis=0)
    orders = [(a, n - a) for n in range(1, _MAX_CUMULANT_ORDER + 1) for a in range(n + 1)]
    moments = {(a, b): (terms * s**a * t**b).sum(axis=0) / (1 + excess) for a, b in orders}
    cumulants: _Cumulants = {(0, 0): log1p(excess)}
    for a, b in orders:
        # One factor, of S if there is any, is in the cumulant of every term of the recursion.
        c, d = (1, 0) if a else (0, 1)
        cumulants[a, b] = moments[a, b] - sum(
            comb(a - c, i) * comb(b - d, j) * cumulants[a - i, b - j] * moments[i, j]
            for i in range(a - c + 1)
            for j in range(b - d + 1)
            if i or j
        )
    return cumulants
