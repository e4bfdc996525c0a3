"""Compile a function once for each signature, and cache the executable in memory and on disk.

A signature identifies jaxcount's own code. A user's code can read anything, so it is traced again
in every public call, and its executable is identified by the StableHLO of that trace.
"""

import hashlib
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.backend import clear_in_memory_compilation_cache
from jax.stages import Compiled, Lowered

from .._entry_point import get_call_token
from . import _disk_cache
from ._devices import Device, get_current_device, use_array_rules, use_library_settings
from ._fingerprint import compute_fingerprint

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # Each core has a chunk of its own, and splitting small kernels among them only slows both.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# StableHLO only refers to these: a large constant, which JAX hoists out, and a Python callback.
_EXTERNAL_REFERENCE = re.compile(r"jax\.const\b|callback")
# An executable holds up to 500 memory maps, and XLA crashes when Linux's 65,530 have run out.
_MAX_EXECUTABLE_COUNT = 100

#: While a thread runs a chunk, `abandoned` is an event that is set if the result is not needed.
worker = threading.local()


class _Signature(NamedTuple):
    function: Callable[..., Any]
    structure: Any
    static_arguments: tuple[tuple[str, Hashable], ...]
    shapes_and_dtypes: tuple[tuple[tuple[int, ...], str], ...]


class _MemoryCache:
    """The executables used most recently. Threads that miss the same key build it once."""

    def __init__(self) -> None:
        self.entries: OrderedDict[Hashable, Compiled] = OrderedDict()
        self.build_locks: dict[Hashable, threading.Lock] = {}
        self.build_start_times: dict[Hashable, float] = {}

    def get(self, key: Hashable) -> Compiled | None:
        with suppress(KeyError):
            self.entries.move_to_end(key)
            return self.entries[key]
        return None

    def get_or_build(self, key: Hashable, build: Callable[[], Compiled]) -> Compiled:
        with self.build_locks.setdefault(key, threading.Lock()):
            self.build_start_times[key] = monotonic()
            try:
                executable = self.entries[key] = self.get(key) or build()
            finally:
                self.build_locks.pop(key, None)
                self.build_start_times.pop(key, None)
        while len(self.entries) > _MAX_EXECUTABLE_COUNT:
            self.entries.popitem(last=False)
            # JAX holds a second reference there. A user's jitted functions keep their own.
            clear_in_memory_compilation_cache()
        return executable


_cache = _MemoryCache()


def get_compilation_seconds() -> float:
    """Return how long the oldest unfinished compilation has run, or 0 if there is none."""
    now = monotonic()
    return now - min(list(_cache.build_start_times.values()), default=now)


def run_compiled[Result](
    function: Callable[..., Result], *args: Any, device: Device = None, **static: Hashable
) -> Result:
    """Return `function(*args, **static)`, compiled for these shapes and these values of `static`.

    The result stays on `device`, which by default is the thread's current device.
    """
    if (abandoned := getattr(worker, "abandoned", None)) and abandoned.is_set():
        raise CancelledError
    leaves, structure = jax.tree.flatten(args)
    leaves = [leaf if hasattr(leaf, "dtype") else np.asarray(leaf) for leaf in leaves]
    shapes_and_dtypes = tuple([(leaf.shape, leaf.dtype.char) for leaf in leaves])
    signature = _Signature(function, structure, tuple(static.items()), shapes_and_dtypes)
    with use_library_settings():
        return _get_executable(signature, device or get_current_device())(*leaves)


def _get_executable(signature: _Signature, device: Device) -> Compiled:
    key = signature, device
    if executable := _cache.get(key) or _cache.get(call_key := (key, get_call_token())):
        return executable
    digest, _ = compute_fingerprint(signature, hash_user_code=False)
    if digest is None:
        return _cache.get_or_build(call_key, partial(_trace_user_code, signature, device))
    lower = partial(_lower, signature, device)
    return _cache.get_or_build(key, partial(_load_or_compile, digest, lower, device))


def _trace_user_code(signature: _Signature, device: Device) -> Compiled:
    lowered = _lower(signature, device)
    if _EXTERNAL_REFERENCE.search(text := lowered.as_text()):
        return _compile(lowered, device)
    digest = hashlib.sha256(f"{lowered.out_tree}{text}".encode()).hexdigest()
    build = partial(_load_or_compile, digest, lambda: lowered, device)
    return _cache.get_or_build((digest, device), build)


def _load_or_compile(digest: str, lower: Callable[[], Lowered], device: Device) -> Compiled:
    if (path := _disk_cache.get_entry_path(digest, device)) is None:
        return _compile(lower(), device)
    if (executable := _disk_cache.load_executable(path, device)) is None:
        executable = _compile(lower(), device)
        _disk_cache.save_executable(path, executable)
    return executable


def _lower(signature: _Signature, device: Device) -> Lowered:
    def call_with_leaves(*leaves: jax.Array) -> Any:
        args = jax.tree.unflatten(signature.structure, leaves)
        return signature.function(*args, **dict(signature.static_arguments))

    arguments = [
        jax.ShapeDtypeStruct(shape, np.dtype(code)) for shape, code in signature.shapes_and_dtypes
    ]
    with use_array_rules(), jax.default_device(device):
        return jax.jit(call_with_leaves, keep_unused=True).lower(*arguments)


def _compile(lowered: Lowered, device: Device) -> Compiled:
    options = dict(_CPU_OPTIONS) if device.platform == "cpu" else {}
    while True:
        try:
            return lowered.compile(options)
        except jax.errors.JaxRuntimeError as error:
            # The options only tune, and XLA renames or removes them without notice.
            if not (unknown := [name for name in options if name in str(error)]):
                raise
            del options[unknown[0]]
