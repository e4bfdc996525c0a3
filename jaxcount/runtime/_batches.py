"""Sharing the chunks of a job among cores, devices or the workers of an executor."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, nullcontext
from contextvars import copy_context
from functools import cache, partial
from itertools import cycle
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from .._entry_point import start_call
from ._devices import (
    get_configured_device,
    get_current_device,
    is_on_cpu,
    list_devices,
    use_library_settings,
)
from ._executables import worker
from ._executors import is_dask, submit_all
from ._heap import reuse_buffers
from ._plan import SolverPlan, get_plan, use_plan
from ._progress import reporting
from ._tiles import round_up_size

type Task[Chunk, Result] = tuple[Callable[[Chunk], Result], Chunk]

# Several threads keep an accelerator busy while the host finishes earlier chunks.
_THREADS_AN_ACCELERATOR = 4
_TASKS_IN_FLIGHT, _BYTES_IN_FLIGHT = 1024, 1 << 28
_SECONDS_BETWEEN_REDRAWS = 0.25
_BLAS_LOCK = threading.Lock()


def split(total: int, size: int) -> list[range]:
    return [range(first, min(first + size, total)) for first in range(0, total, size)]


def share(total: int, size: int) -> list[range]:
    """Ranges of at most `size`, in a number that keeps every core busy to the end."""
    count, threads = -(-total // size), _count_threads() if is_on_cpu() else 1
    count = max(min(-(-count // threads) * threads, 8 * total // size), count)
    return split(total, -(-total // count))


def get_portable_chunk_size(length: int) -> int:
    """Members of this many rows in a task for an executor, whose devices are unknown."""
    return min(1 << max(((1 << 20) // round_up_size(length)).bit_length() - 1, 2), 1 << 13)


def _list_job_devices() -> list[Any]:
    return [get_current_device()] if get_configured_device() else list_devices()


def _count_threads() -> int:
    if not is_on_cpu():
        return _THREADS_AN_ACCELERATOR * len(_list_job_devices())
    return max(len(_list_job_devices()), os.process_cpu_count() or 1)


def map_chunks[Chunk, Result](
    work: Callable[[Chunk], Result], chunks: Sequence[Chunk], **options: Any
) -> Generator[Result]:
    """Yield `work(chunk)` for each chunk, with the options of `map_tasks`."""
    return map_tasks([(work, chunk) for chunk in chunks], **options)


def map_tasks[Chunk, Result](
    tasks: Sequence[Task[Chunk, Result]],
    *,
    size: Callable[[Any], int] = len,
    label: str = "",
    progress: bool = False,
    executor: Any = None,
) -> Generator[Result]:
    """Yield `work(chunk)` for each pair, in order, computed in float64.

    Large data belong in a `work` that consecutive tasks share. `size(chunk)` is a task's share of
    the progress. Work that is itself a chunk of a larger job stays on its thread.
    """
    if getattr(worker, "abandoned", None):
        yield from (work(chunk) for work, chunk in tasks)
        return
    sizes = [size(chunk) for _, chunk in tasks]
    futures = _submit_locally(tasks) if executor is None else _submit_remotely(tasks, executor)
    with closing(futures), reporting(sum(sizes), label, progress) as advance:
        for amount, future in zip(sizes, futures):
            _await(future, advance)
            result = future.result()
            advance(amount)
            yield result


def _await(future: Any, advance: Callable[[int], object]) -> None:
    finished = threading.Event()
    future.add_done_callback(lambda _: finished.set())
    while not (future.done() or finished.wait(_SECONDS_BETWEEN_REDRAWS)):
        advance(0)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def limit_blas_to_one_thread() -> AbstractContextManager[object]:
    """BLAS's threads would fight ours. Of overlapping jobs, the first sets and lifts the limit."""
    with _BLAS_LOCK:
        is_threaded = any(library["num_threads"] != 1 for library in _get_blas_controller().info())
        return _get_blas_controller().limit(limits=1) if is_threaded else nullcontext()


def _run[Chunk, Result](
    work: Callable[[Chunk], Result], chunk: Chunk, device: Any, abandoned: threading.Event
) -> Result:
    worker.abandoned = abandoned
    try:
        with use_library_settings(), jax.default_device(device), reuse_buffers():
            return work(chunk)
    finally:
        worker.abandoned = None


def _run_on_worker[Chunk, Result](
    plan: SolverPlan, work: Callable[[Chunk], Result], chunk: Chunk, position: int
) -> Result:
    devices = _list_job_devices()
    with limit_blas_to_one_thread(), start_call(), use_plan(plan):
        return _run(work, chunk, devices[position % len(devices)], threading.Event())


def _submit_locally(tasks: Sequence[Task]) -> Generator[Any]:
    devices, threads = _list_job_devices(), _count_threads()
    # Even one chunk gets a thread, so that Ctrl-C is answered while a program compiles.
    abandoned = threading.Event()
    pool = ThreadPoolExecutor(threads, thread_name_prefix="jaxcount")
    try:
        # The context carries the call token and the plan to the threads.
        submitted = (
            (pool.submit(copy_context().run, _run, work, chunk, device, abandoned), 0)
            for (work, chunk), device in zip(tasks, cycle(devices))
        )
        with limit_blas_to_one_thread():
            yield from _yield_in_order(submitted, 4 * threads, _cancel_all)
    finally:
        abandoned.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _submit_remotely(tasks: Sequence[Task], executor: Any) -> Generator[Any]:
    cancel = executor.cancel if is_dask(executor) else _cancel_all
    submitted = submit_all(partial(_run_on_worker, get_plan()), tasks, executor)
    return _yield_in_order(submitted, _TASKS_IN_FLIGHT, cancel)


def _cancel_all(futures: list[Any]) -> None:
    for future in futures:
        future.cancel()


def _yield_in_order(
    submitted: Iterator[tuple[Any, int]], ahead: int, cancel: Callable[[list[Any]], None]
) -> Generator[Any]:
    """Each future in turn, once it is done or too many tasks or bytes are waiting behind it."""
    waiting: deque[tuple[Any, int]] = deque()
    in_flight = 0
    try:
        for future, size in submitted:
            waiting.append((future, size))
            in_flight += size
            while waiting and (
                waiting[0][0].done() or len(waiting) > ahead or in_flight > _BYTES_IN_FLIGHT
            ):
                yield waiting[0][0]
                in_flight -= waiting.popleft()[1]
        while waiting:
            yield waiting[0][0]
            waiting.popleft()
    finally:
        if unfinished := [future for future, _ in waiting if not future.done()]:
            cancel(unfinished)
