"""Run a Python function or an R script in a fresh process, optionally pinned to some cores."""

import importlib
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ._measure import peak_megabytes, timed

HERE = Path(__file__).resolve().parent
THREADS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"]
CAN_PIN = hasattr(os, "sched_setaffinity")


class ProcessError(RuntimeError):
    """The child ended in an error; the message is the end of its output."""


def has_r():
    return shutil.which("Rscript") is not None


def run_python(function, *args, cores=None, cache=""):
    """Call `"module.function"` of this package: its `value`, `megabytes` and `wall` seconds.

    `cache` is a directory for compiled executables.
    """
    command = [sys.executable, "-m", __name__]
    return run_script(command, (function, args), cores, {"JAXCOUNT_CACHE_DIR": str(cache)})


def run_script(command, task, cores, settings=None):
    """Run a command that replaces the pickled `task` in a file by a dict, and add `wall` to it."""
    with TemporaryDirectory() as directory:
        exchange_path = Path(directory, "exchange")
        exchange_path.write_bytes(pickle.dumps(task))
        wall = _launch([*command, exchange_path], cores, settings)
        return pickle.loads(exchange_path.read_bytes()) | {"wall": wall}


def time_rust_peer(python, *task):
    """Return the seconds of `rust_peers.run_task` on one core, or `None` without its `python`."""
    return python and run_script([python, HERE / "rust_peers.py"], task, 1)["seconds"]


def run_r(script, cores=None, **task):
    """Run `r/SCRIPT.R` on a task that may hold arrays: its list, `megabytes` and `wall` seconds."""
    with TemporaryDirectory() as directory:
        with Path(directory, "arrays").open("wb") as arrays:

            def store(array):
                np.asarray(array, dtype=float).T.tofile(arrays)
                return {"shape": array.shape}

            Path(directory, "task.json").write_text(json.dumps(task, default=store))
        wall = _launch(["Rscript", HERE / "r" / "main.R", HERE / "r", script, directory], cores)
        return json.loads(Path(directory, "result.json").read_text()) | {"wall": wall}


def _launch(command, cores, settings=None):
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"} | (settings or {})
    if cores:
        env |= dict.fromkeys(THREADS, str(cores))

    def pin():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:])

    wall, child = timed(
        subprocess.run,
        command,
        cwd=HERE.parent,
        env=env,
        preexec_fn=pin if cores and CAN_PIN else None,
        capture_output=True,
        text=True,
    )
    if child.returncode:
        raise ProcessError(f"exit status {child.returncode}\n{child.stderr[-3000:]}")
    return wall


def _serve(file):
    function, args = pickle.loads(file.read_bytes())
    module, name = function.split(".")
    value = getattr(importlib.import_module(f"{__package__}.{module}"), name)(*args)
    file.write_bytes(pickle.dumps({"value": value, "megabytes": peak_megabytes()}))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
