"""The host's share of each refit on an accelerator. Without one, the CPU stands in for it."""

import threading
import time
from unittest.mock import patch

import jax

import jaxcount as jc
from jaxcount.runtime import _executables

from ._cases import CASES, FORMULA, frame
from ._paths import use_path
from ._report import device, environment, header, row, verdict

REFITS = 1 << 16
MEMORY = 16 << 30


def host_seconds(job):
    """The least CPU time of three runs on one thread, less that in the device's programs."""
    on_device, find = [], _executables._get_executable

    def clocked(signature, device):
        executable = find(signature, device)
        if signature[0].__module__.endswith("_rowwise"):  # the host's own kernels
            return executable

        def run(*arrays):
            start_time = time.thread_time()
            result = jax.block_until_ready(executable(*arrays))
            on_device.append(time.thread_time() - start_time)
            return result

        return run

    def once():
        on_device.clear()
        start_time = time.thread_time()
        job()
        return time.thread_time() - start_time - sum(on_device)

    with use_path("accelerator", MEMORY), patch.object(_executables, "_get_executable", clocked):
        _executables.worker.abandoned = threading.Event()  # so that chunks stay on this thread
        return min(once() for _ in range(3))


def main():
    model, y = CASES["usual"].data()
    data = frame(model, y)
    fit = jc.fit(FORMULA, data)
    responses = fit.simulate(REFITS, seed=1)
    scenario = jc.Scenario.from_fit(fit)
    quiet = {"seed": 1, "progress": False}
    jobs = {
        "`bootstrap`": (0.2, lambda: jc.bootstrap(fit, REFITS, **quiet)),
        "`gof`": (0.5, lambda: jc.gof(fit, REFITS, **quiet)),
        "`fit_many`": (3, lambda: jc.fit_many(responses, model.designs["mean"], progress=False)),
        "`study`, fixed covariates": (3, lambda: jc.study(scenario, replicates=REFITS, **quiet)),
    }
    print(environment(device()))
    header("NB2, n=500", "Host (µs a refit)", "Target")
    for name, (target, job) in jobs.items():
        microseconds = 1e6 * host_seconds(job) / REFITS
        row(name, microseconds, verdict(f"{target:g}", microseconds < target))


if __name__ == "__main__":
    main()
