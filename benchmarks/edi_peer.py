"""Time edi-kernels on a task from the speed benchmark.

It is under the GPL and has no build for jaxcount's Python, so this script runs in an environment
of its own, and imports nothing else from the project: python edi_peer.py EXCHANGE_FILE
"""

import pickle
import resource
import sys
import time
from functools import partial
from itertools import product
from pathlib import Path

import edi_kernels
import numpy as np

ALGORITHMS = {
    "poisson": ("irls", "lbfgs"),
    "nb2": ("lbfgs", "newton_raphson"),
    "zi_nb2": ("lbfgs", "newton_raphson"),
}
TUNING_REPLICATES = 100


def fit_response(family, X, y, algorithm, start):
    """Return the parameters, in jaxcount's order and scale, and whether they have errors."""
    options = {"optimization_alg": algorithm, "smart_cold_start": start is None}
    p = X.shape[1]
    if family == "poisson":
        beta = None if start is None else start[:p]
        result = edi_kernels.fast_poisson_regression(X, y * 1.0, warm_start_beta=beta, **options)
        params, covariance = result["b"], np.linalg.inv(result["XtWX"])
    elif family == "nb2":
        options["warm_start_params"] = None if start is None else np.append(start[:p], -start[p])
        result = edi_kernels.fast_neg_bin(X, y.astype(np.int32), **options)
        params = np.append(result["b"], -np.log(result["dispersion"]))
        covariance = np.linalg.inv(result["XtWX"])
    else:
        order, signs = np.r_[:p, p + 1, p], np.append(np.ones(p + 1), -1)
        options["warm_start_params"] = None if start is None else start[order] * signs
        result = edi_kernels.fast_zinb_with_var(X, X[:, :1], y * 1.0, **options)
        params, covariance = (result["params"] * signs)[order], result["vcov"]
    return params, result["converged"] and np.isfinite(np.sqrt(np.diagonal(covariance))).all()


def build_sampler(task, rng):
    """Return a function that draws a design and a response. A study redraws its covariates."""
    family, X, params = task["family"], np.asfortranarray(task["X"]), task["params"]
    row_count, p = X.shape
    fixed_mean = np.exp(X @ params[:p])

    def draw_sample():
        mean = fixed_mean
        if task["work"] == "study":
            X[:, 1:] = rng.standard_normal((row_count, p - 1))
            mean = np.exp(X @ params[:p])
        if family == "poisson":
            return X, rng.poisson(mean)
        size = np.exp(-params[p])
        y = rng.negative_binomial(size, size / (size + mean))
        if family == "zi_nb2":
            y *= rng.random(row_count) > 1 / (1 + np.exp(-params[-1]))
        return X, y

    return draw_sample


def choose_setting(family, start, draw_sample):
    """Return the fit function of the fastest setting among those that converge most often."""
    samples = [(X.copy("F"), y) for X, y in (draw_sample() for _ in range(TUNING_REPLICATES))]

    def measure_fit(fit):
        start_time = time.perf_counter()
        failure_count = sum(not fit(*sample)[1] for sample in samples)
        return failure_count, time.perf_counter() - start_time

    settings = product(ALGORITHMS[family], (start, None))
    fits = [partial(fit_response, family, algorithm=a, start=s) for a, s in settings]
    return min(fits, key=measure_fit)


@np.errstate(all="ignore")
def run_task(task):
    start_time = time.perf_counter()
    draw_sample = build_sampler(task, np.random.default_rng(1))
    families = ("poisson", "nb2") if task["work"] == "study" else (task["family"],)
    fits = [choose_setting(family, task["params"], draw_sample) for family in families]
    tuning_seconds = time.perf_counter() - start_time

    def run_replicate():
        sample = draw_sample()
        return sum(not fit(*sample)[1] for fit in fits) == 0

    start_time, converged = time.perf_counter(), [run_replicate()]
    cold_seconds = time.perf_counter() - start_time
    while len(converged) < task["draws"] and time.perf_counter() - start_time < task["budget"]:
        converged.append(run_replicate())
    seconds = (time.perf_counter() - start_time) / len(converged)
    X = np.asfortranarray(task["X"])
    return {
        "cold": cold_seconds,
        "tuning": tuning_seconds,
        "seconds": seconds,
        "replicates": len(converged),
        "failed": converged.count(False),
        "params": [fits[-1](X, y)[0].tolist() for y in task["checked"]],
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


if __name__ == "__main__":
    exchange_path = Path(sys.argv[1])
    exchange_path.write_bytes(pickle.dumps(run_task(pickle.loads(exchange_path.read_bytes()))))
