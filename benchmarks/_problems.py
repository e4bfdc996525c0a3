"""Random regression problems, a batch of one shape at a time, each with its own true parameters."""

from dataclasses import replace

import numpy as np

from ._model import CONTINUOUS, PROPORTIONS, Model, parts, split

ROWS = (8, 2000)
COLUMNS = ((2, 1), (4, 1), (2, 2), (3, 3))  # of the mean and of the other parts
LOG_MEAN = np.log([0.05, 1e6])
LOG_ALPHA = np.log([1e-4, 20])
ABSENT = -1000.0  # a coefficient whose exponential is exactly 0


def random_batch(rng, family, size, rows=ROWS, columns=COLUMNS):
    """A model with `size` sets of parameters, and a response for each.

    Half of the batches share their designs; in the others each response has its own. Half are
    drawn from the model, and the others have outliers or come from another family.
    """
    n = round(_log_uniform(rng, *rows))
    p, q = columns[rng.integers(len(columns))]
    stack = (size,) if rng.random() < 0.5 else ()
    proportion = family in PROPORTIONS
    settings = {
        "mean": ((*stack, n, p), (-4, 4) if proportion else LOG_MEAN),
        "dispersion": ((*stack, n, q), LOG_ALPHA),
        "zero": ((n, q), (-3, 1.5)),
    }
    designs, coefficients = {}, {}
    for part in parts(family):
        shape, limits = settings[part]
        factor = rng.random() < 0.5
        designs[part] = _design(rng, shape, factor)
        coefficients[part] = beta = _coefficients(rng, designs[part], size, *limits)
        if part != "mean" and family not in CONTINUOUS:
            may_vanish = part == "dispersion" or family.startswith("zi")
            beta[may_vanish & (rng.random(size) < 0.15), 0] = ABSENT
            beta[may_vanish & (rng.random(size) < 0.1) & factor & (q > 1), -1] = ABSENT
    if family == "inverse_gaussian":  # so that the range applies to variance / mean^2
        coefficients["dispersion"][:, 0] -= coefficients["mean"][:, 0]
    trials = np.ceil(rng.uniform(1, _log_uniform(rng, 2, 1000), n)) if proportion else None
    model = Model(family, designs, np.hstack(list(coefficients.values())), trials)
    spoil = (None, None, _with_outliers, _from_another_family)[rng.integers(4)]
    Y = model.draw(rng)
    return model, Y if spoil is None else _within_support(model, spoil(rng, model, Y))


def _with_outliers(rng, model, Y):
    selected = rng.random(Y.shape) < rng.uniform(0, 3, (len(Y), 1)) / Y.shape[1]
    return np.where(selected, (Y + 1) * np.exp(rng.normal(0, 2, Y.shape)), Y)


def _from_another_family(rng, model, Y):
    """The other variance law, extra zeros, lognormal mixing, or too little variance."""
    eta = model.predictors()[0]
    kind = rng.integers(4)
    if kind == 0 and "nb" in model.family:
        swap = {"1": "2", "2": "1"}[model.family[-1]]
        return replace(model, family=model.family[:-1] + swap).draw(rng)
    if kind == 1 and model.family not in CONTINUOUS:
        return Y * (rng.random(Y.shape) > rng.uniform(0, 0.4, (len(Y), 1)))
    if kind == 2 or model.family in (*CONTINUOUS, *PROPORTIONS):
        return Y * np.exp(rng.normal(size=Y.shape) * rng.uniform(0, 1, (len(Y), 1)))
    return (Y + np.exp(eta)) / 2


def _within_support(model, Y):
    if model.family in CONTINUOUS:
        return Y
    minimum = split(model.family)[0] == "truncated"
    return np.clip(Y.round(), minimum, np.inf if model.trials is None else model.trials)


def select_problems(model, i):
    """Problem i of a batch, or a slice of them, as a model of its own."""
    designs = {part: X[i].copy() if X.ndim == 3 else X for part, X in model.designs.items()}
    return Model(model.family, designs, model.params[i], model.trials)


def _log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def _design(rng, shape, factor):
    *stack, n, p = shape
    if factor:
        levels = rng.permuted(np.broadcast_to(np.arange(n) % p, (*stack, n)), axis=-1)
        X = np.eye(p)[levels]
        if p == 4 and rng.random() < 0.3:  # two crossed factors, with one cell empty
            X[..., 3] = 0
    else:
        X = rng.standard_normal(shape)
        kind = rng.integers(4)
        if kind == 0:  # skewed
            X = np.exp(rng.uniform(0.5, 2) * X)
        elif kind == 1:  # one row with great leverage
            X[..., 0, -1] = rng.uniform(3, 8)
    X[..., 0] = 1
    return X


def _coefficients(rng, X, size, low, high):
    """A uniform intercept, and slopes shrunk where needed to keep every row within the limits."""
    intercept = rng.uniform(low, high, (size, 1))
    slopes = rng.normal(0, 0.7, (size, X.shape[-1] - 1)) * rng.choice([1, 2.5], (size, 1))
    reach = np.abs(X[..., 1:] @ slopes[..., None]).max(axis=1)
    room = np.minimum(intercept - low, high - intercept)
    return np.hstack([intercept, slopes * room / np.maximum(reach, room)])
