"""Sending tasks to a Dask cluster or a `concurrent.futures` executor."""

import os
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Any
from uuid import uuid4

lazy import cloudpickle

# Dask warns of a task above 10 MB. A small parcel costs less to repeat than to share.
_LARGEST_PIECE, _WORTH_SHARING = 1 << 22, 1 << 16
_THIS_PROCESS = uuid4().hex


@dataclass(frozen=True)
class _Parcel:
    """A pickled function, known by its name alone so that a worker unpickles it once."""

    name: str
    segments: tuple[bytes, ...] = field(compare=False)


def is_dask(executor: Any) -> bool:
    return hasattr(executor, "get_executor")


def submit_all(
    run: Callable[[Any, Any, int], Any], tasks: Iterable[tuple[Any, Any]], executor: Any
) -> Iterator[tuple[Any, int]]:
    """Submit `run(work, chunk, position)` for each task in turn; yield its future and its bytes.

    Dask is sent the work of consecutive tasks once. It is the result of tasks of its own, since
    Dask can restore those when a worker dies, which it cannot do for scattered data.
    """
    if not hasattr(executor, "submit"):
        raise TypeError(
            f"executor must be a dask Client or a concurrent.futures executor, not {executor!r}."
        )

    def submit(position: int, *call: Any) -> Any:
        options = {"pure": False, "priority": -position} if is_dask(executor) else {}
        return executor.submit(*call, **options)

    for _, group in groupby(enumerate(tasks), key=lambda numbered: id(numbered[1][0])):
        name, chunks, repeated = uuid4().hex, list[Any](), 0
        for position, (work, chunk) in group:
            if not chunks:
                pickled = cloudpickle.dumps(work)
                chunks, repeated = [pickled], len(pickled)
                if is_dask(executor) and repeated > _WORTH_SHARING:
                    starts, repeated = range(0, len(pickled), _LARGEST_PIECE), 0
                    chunks = [
                        submit(position, bytes, pickled[start : start + _LARGEST_PIECE])
                        for start in starts
                    ]
            payload = cloudpickle.dumps((run, chunk, position))
            future = submit(position, _receive, _THIS_PROCESS, payload, name, *chunks)
            yield future, repeated + len(payload)


def _receive(sender: str, payload: bytes, name: str, *chunks: bytes) -> Any:
    if sender != _THIS_PROCESS:
        # Workers share their machine's GPUs. JAX reads this when it first uses one.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    run, chunk, position = pickle.loads(payload)
    return run(_open(_Parcel(name, chunks)), chunk, position)


@lru_cache(maxsize=2)
def _open(parcel: _Parcel) -> Any:
    return pickle.loads(b"".join(parcel.segments))
