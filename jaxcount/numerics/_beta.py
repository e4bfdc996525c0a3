"""The incomplete beta function, from which the count and gamma distribution functions follow."""

import jax.numpy as jnp
from jax import Array, lax

from ._elementary import log1p_over, polynomial

_MAX_TERMS = 100_000
# The normal tail over the density, to 7.5e-8 of a probability (Abramowitz and Stegun, 26.2.17).
_MILLS_SCALE = 0.2316419
_MILLS = [0.319381530, -0.356563782, 1.781477937, -1.821255978, 1.330274429]
# Within this many standard deviations of the mean, a saddlepoint's terms cancel.
_CENTRAL = 1e-3


def compute_beta_tails(a: Array, b: Array, x: Array, y: Array, front: Array) -> tuple[Array, Array]:
    """I_x(a, b) and its complement, the smaller of them to full relative accuracy.

    The caller supplies y = 1 - x and front = x^a y^b / B(a, b), which it can form without
    cancellation. This continued fraction (DLMF 8.17.22, two terms at a time) then stays accurate
    when a or b is astronomically large, so it covers the Poisson and gamma limits too.
    """
    a, b, x, y = jnp.broadcast_arrays(a, b, x, y)
    swap = (a + 1) * y < (b + 1) * x
    a, b, x, y = (jnp.where(swap, q, p) for p, q in ((a, b), (b, a), (x, y), (y, x)))
    distance = a * y - b * x + 1

    def take_lentz_step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        m, fraction, c, d, active = state
        inverse = 1 / (a + 2 * m - 1)
        shared = m * (b - m) * x * inverse
        numerator = (a + m - 1) * inverse * ((a + b + m - 1) * x) * shared
        denominator = m + shared + (a + m) / (a + 2 * m + 1) * (distance + m * (1 + y))
        c, d = denominator + numerator / c, 1 / (denominator + numerator * d)
        fraction = jnp.where(active, fraction * c * d, fraction)
        return m + 1, fraction, c, d, active & (jnp.abs(c * d - 1) > 1e-15)

    first = a / (a + 1) * distance
    active = (front > 0) & (first > 0)
    start: tuple[Array, ...] = jnp.ones((), a.dtype), first, first, jnp.zeros_like(first), active
    _, fraction, *_ = lax.while_loop(
        lambda state: state[-1].any() & (state[0] < _MAX_TERMS), take_lentz_step, start
    )
    tail = jnp.where(front == 0, 0, jnp.minimum(front / fraction, 1))
    return jnp.where(swap, 1 - tail, tail), jnp.where(swap, tail, 1 - tail)


def compute_saddlepoint_cdf(y: Array, mu: Array, inverse_size: Array) -> Array:
    """A negative binomial's P(Y <= y) with no loop, by Lugannani and Rice's formula.

    It is Phi(w) + phi(w) (1 / w - 1 / u), where w is the signed root of the deviance at y + 1 and
    u is its Wald statistic. The error is under 0.01 if the size is 1 or more, and falls with it.
    """
    count = y + 1
    difference, at_count, at_mean = count - mu, 1 + inverse_size * count, 1 + inverse_size * mu
    over_count, over_mean = difference / (mu * at_count), difference / at_mean
    deviance = 2 * (
        count * over_count * log1p_over(over_count, count * at_mean / (mu * at_count))
        - over_mean * log1p_over(inverse_size * over_mean, at_count / at_mean)
    )
    precision = lax.rsqrt(count * at_count)
    u = over_mean * at_count * precision
    w = jnp.sign(difference) * jnp.sqrt(jnp.maximum(deviance, 0))
    skew = jnp.where(jnp.abs(u) < _CENTRAL, (at_count - 2) * precision / 3, (u - w) / (u * w))
    t = 1 / (1 + _MILLS_SCALE * jnp.abs(w))
    mills, density = t * polynomial(t, _MILLS), jnp.exp(-w * w / 2) * (2 * jnp.pi) ** -0.5
    return jnp.clip((w > 0) + density * (jnp.where(w > 0, -mills, mills) + skew), 0, 1)
