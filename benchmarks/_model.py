"""A true model of any family: it draws responses and scores parameters without jaxcount."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from . import _densities

COUNTS = ["poisson", "nb2", "nb1"]
PROPORTIONS = ["binomial", "betabinomial"]
CONTINUOUS = ["gaussian", "gamma", "inverse_gaussian"]
WRAPPERS = ["zi", "hurdle", "truncated"]
FAMILIES = COUNTS + [f"{w}_{c}" for w in WRAPPERS for c in COUNTS] + PROPORTIONS + CONTINUOUS
TINY = 1e-100  # stands for alpha = 0


def split(family):
    """The wrapper (or None) and the base family."""
    wrapper, _, base = family.partition("_")
    return (wrapper, base) if wrapper in WRAPPERS else (None, family)


def parts(family):
    wrapper, base = split(family)
    dispersion = [] if base in ("poisson", "binomial") else ["dispersion"]
    return ["mean", *dispersion, *(["zero"] if wrapper in ("zi", "hurdle") else [])]


@dataclass(frozen=True)
class Model:
    """Each part's design is (n, p) or (B, n, p), intercept first; `params` is (k,) or (B, k)."""

    family: str
    designs: dict[str, np.ndarray]
    params: np.ndarray
    trials: np.ndarray | None = None

    def arguments(self):
        """The keywords of `jc.fit_arrays` and `jc.fit_many`."""
        wide = {part: X for part, X in self.designs.items() if X.shape[-1] > 1}
        optional = {"Z": wide.get("dispersion"), "zero": wide.get("zero"), "trials": self.trials}
        supplied = {name: value for name, value in optional.items() if value is not None}
        return {"X": self.designs["mean"], "family": self.family, **supplied}

    def predictors(self, params=None):
        """The mean's linear predictor, alpha, and the zero part's logit."""
        params = self.params if params is None else params
        bounds = np.cumsum([X.shape[-1] for X in self.designs.values()])
        eta = {
            part: (X @ beta[..., None])[..., 0]
            for (part, X), beta in zip(self.designs.items(), np.split(params, bounds, axis=-1))
        }
        alpha = np.maximum(np.exp(eta.get("dispersion", -np.inf)), TINY)
        return eta["mean"], alpha, eta.get("zero", -np.inf)

    def draw(self, rng, draws=None):
        """A response for each row of `params`, or `draws` responses of a single model."""
        wrapper, base = split(self.family)
        eta, alpha, zero = self.predictors()
        shape = eta.shape if draws is None else (draws, *eta.shape)
        eta, alpha = np.broadcast_to(eta, shape), np.broadcast_to(alpha, shape)
        y = _draw(rng, base, eta, alpha, self.trials).astype(float)
        if wrapper in ("hurdle", "truncated"):
            again = np.nonzero(y == 0)
            while again[0].size:
                y[again] = _draw(rng, base, eta[again], alpha[again], None)
                again = tuple(index[y[again] == 0] for index in again)
        return y * (rng.random(shape) >= special.expit(zero))

    @np.errstate(all="ignore")
    def loglik(self, y, params=None):
        wrapper, base = split(self.family)
        eta, alpha, zero = self.predictors(params)
        log_p = _log_prob(base, y, eta, alpha, self.trials)
        if wrapper in ("hurdle", "truncated"):
            log_positive = np.log(-np.expm1(_log_prob(base, 0, eta, alpha, None)))
            log_p = np.where(y == 0, -np.inf, log_p - log_positive)
        if "zero" in self.designs:
            structural = np.where(y == 0, special.log_expit(zero), -np.inf)
            log_p = np.logaddexp(structural, special.log_expit(-zero) + log_p)
        return log_p.sum(axis=-1)


def usual_model(family="nb2", n=500, p=3, *, q=1, mean=3.0, arms=False):
    """Normal covariates, or two arms; alpha near 0.5; where there is a zero part, 27% zeros."""
    X = np.random.default_rng(0).standard_normal((n, p))
    X[:, 0] = 1
    if arms:
        X[:, 1] = np.arange(n) % 2
    trials = np.full(n, 10.0) if family in PROPORTIONS else None
    slopes = 0.5 * (-1) ** np.arange(p - 1) / np.sqrt(p - 1)
    coefficients = {
        "mean": [np.log(mean), *slopes],
        "dispersion": [np.log(0.5), 0.5][:q],
        "zero": [-1.0],
    }
    designs = {part: X[:, : len(coefficients[part])] for part in parts(family)}
    return Model(family, designs, np.concatenate([coefficients[k] for k in designs]), trials)


def _size(base, mu, alpha):
    return (mu if base == "nb1" else 1) / alpha


def _draw(rng, base, eta, alpha, trials):
    if base == "gaussian":
        return rng.normal(eta, np.sqrt(alpha))
    if base in PROPORTIONS:
        p = rng.beta(special.expit(eta) / alpha, special.expit(-eta) / alpha)
        return rng.binomial(trials.astype(int), p)
    mu = np.exp(eta)
    if base == "inverse_gaussian":
        return rng.wald(mu, 1 / alpha)
    size = _size(base, mu, alpha)
    rate = rng.gamma(size, mu / size)
    return rate if base == "gamma" else rng.poisson(rate)


def _log_prob(base, y, eta, alpha, trials):
    if base in PROPORTIONS:
        return _densities.beta_binomial(y, trials, eta, 1 / alpha)
    mu = eta if base == "gaussian" else np.exp(eta)
    if base in COUNTS:
        return _densities.negative_binomial(y, mu, _size(base, mu, alpha))
    return getattr(_densities, base)(y, mu, alpha)
