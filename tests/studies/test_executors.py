"""Executors give the results that the local threads do."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context
from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from distributed import Client, Event, LocalCluster, SchedulerPlugin
from pandas.testing import assert_frame_equal
from threadpoolctl import threadpool_info, threadpool_limits
from tqdm import tqdm

import jaxcount as jc
from jaxcount.runtime import (
    _batches,
    _executables,
    _progress,
    _tiles,
    get_chunk_size,
    map_chunks,
    split,
)
from jaxcount.studies import _run

DRAWS = 3 * get_chunk_size(80)


@pytest.fixture(scope="module")
def dask_client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": None}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def processes():
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        yield pool


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(2) as pool:
        yield pool


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(_run, "_choose_chunk_size", lambda *_: 3)


def slugs():
    return jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")


def study(executor, covariates=lambda rng, size: {"x": rng.normal(size=size)}):
    mean = {"Intercept": 1, "x": 0.5}
    scenario = jc.Scenario("y ~ x", n=30, family="poisson", mean=mean, covariates=covariates)
    method = jc.Method("y ~ x", family="poisson", null=jc.Method("y ~ 1", family="poisson"))
    return jc.study(scenario, methods=method, replicates=30, seed=1, executor=executor).estimates()


def bootstrap(executor):
    return jc.bootstrap(slugs(), DRAWS, seed=1, executor=executor).table()


def gof(executor):
    test = jc.gof(slugs(), DRAWS, statistic=lambda y, _: y.var(), seed=1, executor=executor)
    return test.table().join(pd.Series(test.replicates, name="replicate"), how="outer")


@pytest.mark.parametrize("job", [study, bootstrap, gof])
@pytest.mark.parametrize("executor", ["threads", "processes", "dask_client"])
def test_results_equal_the_local_ones(executor, job, request):
    assert_frame_equal(job(request.getfixturevalue(executor)), job(None), check_exact=True)


class KillOneWorker(SchedulerPlugin):
    """Kills the worker that holds a task when the job's first task is done."""

    def __init__(self, scheduler, process_ids):
        self.scheduler, self.process_ids, self.killed = scheduler, process_ids, None

    def transition(self, key, start, finish, *args, **kwargs):
        busy = [address for address, worker in self.scheduler.workers.items() if worker.processing]
        if finish == "memory" and busy and not self.killed:
            self.killed = busy[0]
            os.kill(self.process_ids[self.killed], signal.SIGKILL)


@pytest.mark.parametrize("job", [study, bootstrap, gof])
def test_a_worker_killed_midway_changes_nothing(dask_client, job):
    dask_client.wait_for_workers(2)
    scheduler = dask_client.cluster.scheduler
    killer = KillOneWorker(scheduler, dask_client.run(os.getpid))
    scheduler.add_plugin(killer, name="killer")
    try:
        survived = job(dask_client)
    finally:
        scheduler.remove_plugin("killer")
    assert killer.killed and killer.killed not in scheduler.workers
    assert_frame_equal(survived, job(None), check_exact=True)


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
def test_worker_forked_after_a_fit_raises_an_error_that_names_spawn(tmp_path, start_method):
    (script := tmp_path / "script.py").write_text(f"""
import concurrent.futures, multiprocessing, jaxcount as jc
fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
if __name__ == "__main__":
    context = multiprocessing.get_context({start_method!r})
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        jc.bootstrap(fit, 10, executor=pool)
""")
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert "Start workers by spawn" in process.stderr


def test_python_cpu_count_limits_the_threads():
    script = """
import threading, time, jaxcount as jc
record_thread = lambda _: time.sleep(0.01) or threading.get_ident()
print(len(set(jc.runtime.map_chunks(record_thread, jc.runtime.split(8, 1)))))
"""
    environment = os.environ | {"PYTHON_CPU_COUNT": "1", "JAX_PLATFORMS": "cpu"}
    assert int(subprocess.check_output([sys.executable, "-c", script], env=environment)) == 1


def test_device_without_float64_is_not_used(monkeypatch):
    cpus, metal = jax.local_devices(backend="cpu"), SimpleNamespace(platform="METAL")
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: cpus if backend else [metal])
    platforms = map_chunks(lambda _: jax.config.jax_default_device.platform, split(2, 1))
    assert set(platforms) == {"cpu"}


def test_an_error_on_a_worker_reaches_the_caller(processes):
    def covariates(rng, size):
        if os.getpid() != caller:
            raise KeyError("no such file on this node")
        return {"x": rng.normal(size=size)}

    caller = os.getpid()
    with pytest.raises(KeyError, match="on this node"):
        study(processes, covariates)


def test_a_caller_with_a_gpu_gets_every_replicate_from_workers_without(processes, monkeypatch):
    fit = slugs()
    expected = jc.bootstrap(fit, 40_000, seed=1).params
    monkeypatch.setattr(_tiles, "is_on_cpu", lambda: False)
    monkeypatch.setattr(_tiles, "_get_memory_bytes", lambda device: 1 << 36)
    assert_frame_equal(jc.bootstrap(fit, 40_000, seed=1, executor=processes).params, expected)


def test_a_worker_with_a_small_device_splits_its_task(threads, monkeypatch):
    expected = bootstrap(None)
    monkeypatch.setattr("jaxcount.resampling._simulation.get_portable_chunk_size", lambda _: DRAWS)
    assert_frame_equal(bootstrap(threads), expected)


def test_only_other_processes_are_told_not_to_preallocate(processes, threads):
    name = "XLA_PYTHON_CLIENT_PREALLOCATE"
    before = os.getenv(name)
    assert list(map_chunks(os.getenv, [name], executor=processes)) == [before or "false"]
    assert list(map_chunks(os.getenv, [name], executor=threads)) == [before]


def test_dask_is_sent_shared_data_once(dask_client, monkeypatch):
    def counted(function, *args, **options):
        sent.extend(len(item) for item in args if isinstance(item, bytes))
        return submit(function, *args, **options)

    sent, submit, shared = [], dask_client.submit, np.arange(1_500_000.0)
    monkeypatch.setattr(dask_client, "submit", counted)
    actual = map_chunks(partial(np.take, shared), split(40, 2), executor=dask_client)
    assert np.concatenate(list(actual)).tolist() == list(range(40))
    assert shared.nbytes < sum(sent) < 1.01 * shared.nbytes


def test_dask_raises_the_first_error_while_the_other_chunks_wait(dask_client):
    def work(chunk):
        if chunk.start == 0:
            raise KeyError("first")
        release.wait(60)

    release = Event(client=dask_client)
    with pytest.raises(KeyError, match="first"):
        list(map_chunks(work, split(1000, 1), executor=dask_client))
    release.set()


def test_the_bytes_in_flight_are_bounded(monkeypatch):
    class Lazy(Future):
        def add_done_callback(self, callback):
            in_flight.append(len(waiting))
            waiting.remove(self)
            self.set_result(None)

    class Executor:
        def submit(self, *call):
            waiting.append(Lazy())
            return waiting[-1]

    waiting, in_flight = [], []
    monkeypatch.setattr(_batches, "_BYTES_IN_FLIGHT", 350_000)
    assert len(list(map_chunks(len, [bytes(100_000)] * 20, executor=Executor()))) == 20
    assert max(in_flight) == 4


def test_blas_has_one_thread_until_the_job_ends():
    def blas_threads(_=None):
        return min(item["num_threads"] for item in threadpool_info() if item["user_api"] == "blas")

    def overlapping(_):
        other = threading.Thread(target=lambda: list(map_chunks(len, ["a"])))
        other.start(), other.join()
        return blas_threads()

    with threadpool_limits(2, "blas"):
        assert list(map_chunks(overlapping, ["a", "b"])) == [1, 1]
        assert blas_threads() == 2


@pytest.mark.parametrize(
    ("seconds_each", "progress", "said"),
    [
        (2, True, "jaxcount: 100 fits will take about 3 minutes more.\n"),
        (2, False, ""),
        (0.2, True, ""),
    ],
)
def test_a_long_job_says_so_once(seconds_each, progress, said, monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(_progress, "monotonic", lambda: now)
    for _ in map_chunks(len, split(100, 1), label="fits", progress=progress):
        now += seconds_each
    assert capsys.readouterr().err == said


def test_a_study_draws_in_pieces_on_a_small_device(monkeypatch):
    expected = study(None)
    monkeypatch.setattr("jaxcount.studies._scenario.get_chunk_size", lambda _: 2)
    assert_frame_equal(study(None), expected, check_exact=True)


def test_progress_bar_says_that_a_long_compilation_is_running(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(
        _progress, "tqdm", lambda **options: tqdm(**options | {"delay": 0, "mininterval": 0})
    )
    monkeypatch.setattr(_progress, "_LONG_COMPILATION_SECONDS", 0)
    with _progress.reporting(10, "replicates", True) as advance:
        advance(1)
        assert "compiling" not in capsys.readouterr().err
        _executables._cache.get_or_build("key", lambda: advance(0))
        del _executables._cache.entries["key"]
        assert "compiling" in capsys.readouterr().err
