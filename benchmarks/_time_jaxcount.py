"""jaxcount's side of each speed case. A function runs once, in a process of its own.

Each returns `cold` (the first call), `seconds` (warm, a replicate), `replicates` and `failed`,
and where it can an answer for the peers to reproduce. `scale` multiplies the draws on a GPU.
"""

import warnings

import jax
import numpy as np

import jaxcount as jc

from . import _study
from ._cases import FORMULA, frame
from ._measure import median_seconds, peak_megabytes, timed
from ._report import verdict

CHECKED = 5
warnings.simplefilter("ignore", jc.ConvergenceWarning)


def bootstrap(case, scale):
    setup, parent = _parent(case)
    draws = case.draws * scale
    timing, refits = _time(lambda: _refit(parent, draws), draws, setup)
    return timing | _answer(parent.simulate(CHECKED, seed=1), refits)


def million(case, scale):
    setup, parent = _parent(case)
    first, _ = timed(_refit, parent, 20_000)
    seconds, refits = timed(_refit, parent, case.draws)
    return {
        "cold": setup + first,
        "seconds": seconds / case.draws,
        "replicates": case.draws,
        "failed": _failed(refits),
        "note": verdict("memory under 1.5 GB", peak_megabytes() < 1500),
    }


def fresh(case, scale):
    """The caller times the whole process."""
    parent = jc.fit(FORMULA, frame(*case.data()))
    return {"replicates": case.draws, "failed": _failed(_refit(parent, case.draws))}


def gof(case, scale):
    setup, parent = _parent(case)
    draws = case.draws * scale
    timing, test = _time(lambda: jc.gof(parent, draws, seed=1, progress=False), draws, setup)
    return timing | {"failed": int(test.failed)}


def fit_many(case, scale):
    model, Y = case.data()
    timing, fits = _time(lambda: jc.fit_many(Y, **model.arguments(), progress=False), len(Y))
    return timing | _answer(Y[:CHECKED], fits)


def fit(case, scale):
    model, y = case.data()
    before = peak_megabytes()
    cold, result = timed(jc.fit_arrays, y, **model.arguments())
    added = (peak_megabytes() - before) * 2**20 / model.designs["mean"].nbytes
    timing = _time(lambda: _with_se(jc.fit_arrays(y, **model.arguments())))[0] | {"cold": cold}
    note = verdict(f"adds {added:.1f} times the design to memory, under 4", added < 4)
    return timing | _answer(y[None], result) | {"note": note}


def formula(case, scale):
    model, y = case.data()
    data = frame(model, y)
    timing, result = _time(lambda: _with_se(jc.fit(FORMULA, data)), repeats=101)
    return timing | _answer(y[None], result)


def profile(case, scale):
    setup, parent = _parent(case)
    timing, limits = _time(lambda: parent.confint(method="profile"), setup=setup, repeats=11)
    failed = int(limits.isna().any(axis=None))
    return timing | {"failed": failed, "limits": limits[["lower", "upper"]].to_numpy()}


def study(case, scale):
    draws = case.draws * scale
    grid = {"n": [500], "alpha": [0.3], "slope": [0.6]}
    timing, failed = _time(lambda: _study.run(grid, draws), draws)
    return timing | {"failed": failed}


def grid(case, scale):
    """The caller times the whole process."""
    methods = {
        family: jc.Method("y ~ x + b", family=family, null=jc.Method("y ~ x", family=family))
        for family in ("poisson", "nb2", "nb1")
    }
    cells = {"n": [16, 30, 60, 100], "alpha": [0.1, 0.5, 1.5], "slope": [0.5]}
    options = {"methods": methods, "replicates": case.draws, "seed": 1, "progress": False}
    table = jc.study(_study.scenario, grid=cells, **options).performance()
    return {"replicates": case.draws, "failed": int(table.query("part == 'test'")["failed"].sum())}


def boundary(case, scale):
    model, y = case.data()
    X = model.designs["mean"]
    fits = jc.fit_arrays(y, X), jc.fit_arrays(y, X, family="zi_nb2", zero=X)
    timing, test = _time(
        lambda: jc.lrtest(*fits, draws=case.draws, seed=1, progress=False), case.draws
    )
    return timing | {"failed": int(test.failed)}


def pure(case, scale):
    jax.config.update("jax_enable_x64", True)
    model, draws = case.model(), case.draws * scale
    X, keys = model.designs["mean"], jax.random.split(jax.random.key(1), draws)

    @jax.jit
    @jax.vmap
    def refit(key):
        return jc.solve(jc.sample(key, model.params, X), X, start=model.params)

    timing, solution = _time(lambda: jax.device_get(refit(keys)), draws)
    responses = np.stack([jc.sample(key, model.params, X) for key in keys[:CHECKED]])
    failed = int(np.sum(solution.status == jc.Status.failed))
    return timing | _answer(responses, solution) | {"failed": failed}


def _parent(case):
    model, y = case.data()
    return timed(jc.fit_arrays, y, **model.arguments())


def _refit(parent, draws):
    return _with_se(jc.bootstrap(parent, draws, seed=1, progress=False))


def _with_se(result):
    _ = result.se  # on the clock even if it is computed lazily
    return result


def _time(call, replicates=1, setup=0.0, repeats=3):
    first, result = timed(call)
    seconds = median_seconds(call, repeats) / replicates
    return {"cold": setup + first, "seconds": seconds, "replicates": replicates}, result


def _failed(fits):
    return int(np.sum(fits.status == "failed"))


def _answer(responses, fits):
    count = len(responses)
    return {
        "failed": _failed(fits),
        "responses": np.asarray(responses),
        "params": np.atleast_2d(fits.params)[:count],
        "loglik": np.atleast_1d(fits.loglik)[:count],
    }
