"""How much a second core speeds up each kind of job, and how long each holds the GIL."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import jaxcount as jc

from . import _study
from ._measure import median_seconds
from ._process import run_python
from ._report import environment, header, row, verdict
from ._time_resampling import QUIET, regression
from .mixed import table

TARGET_SPEEDUP, MAX_GIL_FRACTION = 1.7, 0.03
SAMPLE_RATE, SAMPLED_SECONDS = 200, 4


def build_bootstrap():
    return partial(jc.bootstrap, jc.fit_arrays(*regression(3)), 50_000, **QUIET)


def build_batch_gof():
    y, X = regression(3, 100)
    responses = np.random.default_rng(2).negative_binomial(3, 0.5, (200, len(y)))
    return partial(jc.gof, jc.fit_many(responses, X, progress=False), 199, **QUIET)


def build_study():
    return partial(_study.run, {"n": [500], "alpha": [0.3], "slope": [0.6]}, 8000)


def build_mixed_bootstrap():
    fit = jc.fit("y ~ x + t + (1 | g)", table("intercept", 500, 50))
    return partial(jc.bootstrap, fit, 3000, **QUIET)


JOBS = {
    "NB2 bootstrap, n=500": build_bootstrap,
    "`gof` of 200 responses, n=100": build_batch_gof,
    "Study, n=500": build_study,
    "Mixed NB2 bootstrap, n=500": build_mixed_bootstrap,
}


def measure_gil_fraction(job):
    """Repeat `job` while Python's sampling profiler counts the samples that hold the GIL."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "stacks")
        options = f"-a --mode gil --collapsed -r {SAMPLE_RATE} -d {SAMPLED_SECONDS}".split()
        command = [sys.executable, "-m", "profiling.sampling", "attach", *options, "-o", path]
        with subprocess.Popen([*command, str(os.getpid())], stdout=subprocess.DEVNULL) as profiler:
            # On the job's core, it would sample only when the job yields.
            os.sched_setaffinity(profiler.pid, os.sched_getaffinity(os.getppid()))
            while profiler.poll() is None:
                job()
        sample_count = sum(int(line.split()[-1]) for line in path.read_text().splitlines())
    return sample_count / (SAMPLE_RATE * SAMPLED_SECONDS)


def time_job(name, samples_gil):
    """Return the warm seconds, and the fraction of them that hold the GIL if `samples_gil`."""
    job = JOBS[name]()
    job()
    return median_seconds(job), measure_gil_fraction(job) if samples_gil else None


def main():
    print(environment(None))
    header("Job", "One core (s)", "Two cores (s)", "Speed-up", "GIL held, on one core")
    with TemporaryDirectory() as cache:
        for name in JOBS:
            (single, gil_fraction), (double, _) = (
                run_python("cores.time_job", name, count == 1, cores=count, cache=cache)["value"]
                for count in (1, 2)
            )
            speedup = verdict(f"{single / double:.2f}", single / double >= TARGET_SPEEDUP)
            gil = verdict(f"{gil_fraction:.1%}", gil_fraction <= MAX_GIL_FRACTION)
            row(name, single, double, speedup, gil)


if __name__ == "__main__":
    main()
