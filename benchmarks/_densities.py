"""Log-probabilities in NumPy and SciPy, independent of jaxcount, accurate as alpha goes to 0.

The count densities are in saddle-point form, so that huge counts and sizes do not cancel.
"""

import numpy as np
from scipy import special


def negative_binomial(y, mu, size):
    """Mean `mu` and variance mu + mu^2 / size; a huge size gives the Poisson."""
    k = np.maximum(y, 1)
    positive = (
        _compute_stirling_error(k + size)
        - _compute_stirling_error(size)
        - _compute_stirling_error(k)
        - (np.log(2 * np.pi * k) + np.log1p(k / size)) / 2
        + size * _log_ratio(k + size, mu + size, k - mu)
        + k * _log_ratio(mu * (k + size), k * (mu + size), size * (mu - k))
    )
    return np.where(y == 0, -size * np.logaddexp(0, np.log(mu) - np.log(size)), positive)


def beta_binomial(y, trials, logit, size):
    """Beta shapes that sum to `size`; a huge size gives the binomial."""
    total = special.gammaln(trials + 1) - _log_rising(size, trials)
    for count, log_p in (y, special.log_expit(logit)), (trials - y, special.log_expit(-logit)):
        shape = size * np.exp(log_p)
        total = total + count * log_p + _log_rising(shape, count) - special.gammaln(count + 1)
    return total


def gaussian(y, mu, alpha):
    return -(np.log(2 * np.pi * alpha) + (y - mu) ** 2 / alpha) / 2


def gamma(y, mu, alpha):
    kernel = (_log_ratio(y, mu, y - mu) - (y - mu) / mu) / alpha
    return kernel - np.log(y) - np.log(2 * np.pi * alpha) / 2 - _compute_stirling_error(1 / alpha)


def inverse_gaussian(y, mu, alpha):
    return -(np.log(2 * np.pi * alpha * y**3) + (y / mu - 1) ** 2 / (alpha * y)) / 2


def _compute_stirling_error(x):
    """log Gamma(x) less Stirling's approximation."""
    small, u = np.minimum(x, 30), 1 / np.maximum(x, 30)
    direct = special.gammaln(small) - (small - 0.5) * np.log(small) + small - np.log(2 * np.pi) / 2
    return np.where(x < 30, direct, u * (1 / 12 - u * u * (1 / 360 - u * u / 1260)))


def _log_rising(a, k):
    """log(Gamma(a + k) / (Gamma(a) a^k))."""
    return (
        (a + k - 0.5) * np.log1p(k / a)
        - k
        + _compute_stirling_error(a + k)
        - _compute_stirling_error(a)
    )


def _log_ratio(top, bottom, difference):
    relative = difference / bottom
    return np.where(relative > -0.5, np.log1p(np.maximum(relative, -0.5)), np.log(top / bottom))
