"""Reuse the buffers of a chunk's temporary arrays where glibc would unmap each one.

glibc normally adapts its thresholds to the sizes that a process frees. `MALLOC_TRIM_THRESHOLD_`,
which Dask sets in its workers, turns that off (mallopt(3)), and page faults then double the CPU
time. Most of those buffers are XLA's, so only the allocator can reuse them.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_VARIABLES = {
    _M_TRIM_THRESHOLD: "MALLOC_TRIM_THRESHOLD_",
    _M_MMAP_THRESHOLD: "MALLOC_MMAP_THRESHOLD_",
}
# glibc's default for both, and the largest values to which it would adapt them.
_DEFAULT_THRESHOLD = 128 * 2**10
_ADAPTED_THRESHOLDS = {_M_TRIM_THRESHOLD: 64 * 2**20, _M_MMAP_THRESHOLD: 32 * 2**20}
_lock, _running_chunks = threading.Lock(), set[object]()


@contextmanager
def reuse_buffers() -> Iterator[None]:
    """Lift fixed thresholds while any chunk runs, and then restore them and free the memory."""
    if os.environ.keys().isdisjoint(_VARIABLES.values()) or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc, chunk = ctypes.CDLL(None), object()
    with _lock:
        _running_chunks.add(chunk)
        for parameter, threshold in _ADAPTED_THRESHOLDS.items():
            libc.mallopt(parameter, threshold)
    try:
        yield
    finally:
        with _lock:
            _running_chunks.remove(chunk)
            if not _running_chunks:
                for parameter, variable in _VARIABLES.items():
                    libc.mallopt(parameter, int(os.environ.get(variable, _DEFAULT_THRESHOLD)))
                libc.malloc_trim(0)
