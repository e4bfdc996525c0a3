"""jaxcount's side of the resampling benchmarks. `scale` shrinks a job.

Each returns the seconds of its first call and of a warm one.
"""

import numpy as np
import pandas as pd
from jax.scipy.stats import nbinom

import jaxcount as jc

from . import _study
from ._genes import PASILLA
from ._measure import timed
from .mixed import table

QUIET = {"seed": 1, "progress": False}
#: The truth of the study in which a family is chosen.
CHOICE = {"n": 200, "alpha": 0.3, "mean": np.array([0.9, 0.6, 0.0])}


class OwnNB2(jc.families.CountFamily):
    def log_prob(self, y, row):
        return nbinom.logpmf(y, 1 / row.alpha, 1 / (1 + row.alpha * row.mu))


def many_lrtests(scale):
    null, full, _ = _two_arms(int(250 * scale), 10, 0)
    return _twice(lambda: jc.lrtest(null, full, draws=199, **QUIET))


def many_gofs(scale):
    full = _two_arms(int(250 * scale), 10, 0)[1]
    return _twice(lambda: jc.gof(full, 199, **QUIET))


def wide_gof(scale):
    fit = jc.fit_arrays(*regression(15_000))
    return _twice(lambda: jc.gof(fit, int(2000 * scale), **QUIET))


def time_slugs_gof(scale):
    fit = jc.fit("slugs ~ 1", jc.datasets.slugs(), dispersion="~ field")
    return _twice(lambda: jc.gof(fit, int(10_000 * scale), by="field", top=10, **QUIET))


def time_batch_profiles(scale):
    fits = _two_arms(int(1000 * scale), 20, 0)[1]
    return _twice(lambda: fits.confint(method="profile"))


def time_own_family(scale):
    fit = jc.fit_arrays(*regression(300, 200), family=OwnNB2())
    return _twice(lambda: jc.bootstrap(fit, max(int(20 * scale), 2), **QUIET))


def time_mixed_reports(scale):
    fit = jc.fit("y ~ x + t + (1 | g)", table("intercept", 500, 50))
    return _twice(lambda: (fit.random_effects(), jc.anova(fit)))


def stopping(scale):
    """Only a first call, as a user makes it, and what it found."""
    null, full, changed = _two_arms(int(10_000 * scale), 12, 0.05)
    seconds, test = timed(jc.lrtest, null, full, draws=9999, stop_after=10, **QUIET)
    level = (test.p_value[~changed] <= 0.05).mean()
    return {"first": seconds, "least": test.p_value.min(), "level": level}


def cases(scale, cov):
    fit, draws = jc.fit_arrays(*regression(3), cov=cov), int(20_000 * scale)
    return _twice(lambda: jc.bootstrap(fit, draws, resample="cases", **QUIET).se, draws)


def choose(scale):
    """Also the seconds of the same study with the two fits and nothing else."""
    replicates = int(40_000 * scale)
    scenario = _study.scenario(CHOICE["n"], CHOICE["alpha"], CHOICE["mean"][1])

    def study(function):
        method = jc.Method.from_function(function, batched=True)
        return _twice(
            lambda: jc.study(scenario, methods=method, replicates=replicates, **QUIET), replicates
        )

    return study(_choose_then_test) | {"fits": study(_fits_alone)["warm"]}


def regression(mean, n=500):
    rng = np.random.default_rng(1)
    X = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    return rng.negative_binomial(3, 3 / (3 + mean * np.exp(X @ [0, 0.4, -0.2]))), X


def _both_fits(batch):
    return batch.fit(_study.FORMULA, family="poisson"), batch.fit(_study.FORMULA)


def _fits_alone(batch):
    return {"b": {"estimate": _both_fits(batch)[1].params["mean", "b"]}}


def _choose_then_test(batch):
    simple, wide = _both_fits(batch)
    tests = jc.wald(wide, "b").p_value, jc.wald(simple, "b").p_value
    return {"b": {"p_value": np.where(wide.aic < simple.aic, *tests)}}


def _two_arms(responses, n, share_changed):
    rng, arm = np.random.default_rng(1), np.arange(n) % 2
    changed = np.arange(responses) < share_changed * responses
    mu = np.exp(rng.uniform(1.5, 4, (responses, 1)) + 2 * np.outer(changed, arm))
    Y, X = rng.negative_binomial(5, 5 / (5 + mu)), np.column_stack([np.ones(n), arm])
    return jc.fit_many(Y, X[:, :1], progress=False), jc.fit_many(Y, X, progress=False), changed


def _twice(call, replicates=1):
    return {"first": timed(call)[0], "warm": timed(call)[0] / replicates}


def check_cost(scale):
    """Return the warm seconds of `check_fit`, and of the bootstrap alone."""
    fit = jc.fit_arrays(*regression(3))
    times = _twice(lambda: jc.check_fit(fit, 999, **QUIET))
    return times | {"bootstrap": _twice(lambda: jc.bootstrap(fit, 999, **QUIET))["warm"]}


def check_genes(scale, path):
    """Return the seconds of a first `check_fit` of pasilla's genes with 30 or more reads."""
    counts = pd.read_csv(path, sep="\t", index_col=0).to_numpy()
    counts = counts[counts.sum(axis=1) >= 30][:: round(1 / scale)]
    fits = jc.fit_many(counts, "~ paired + treated", data=PASILLA, exposure="depth", progress=False)
    return {"first": timed(jc.check_fit, fits, 199, **QUIET)[0], "genes": len(counts)}
