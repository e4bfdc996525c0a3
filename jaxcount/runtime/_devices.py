"""Where programs run, and under which of JAX's settings. None is changed for the user."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized

from ._plan import get_plan

Device = Any  # jaxlib's class has no stubs

# Others, such as a TPU or Apple's Metal, lack float64 or emulate it with fewer digits.
_FLOAT64_PLATFORMS = ("cpu", "gpu")
_thread = threading.local()
_is_forked_after_jax_started = False


def _record_fork() -> None:
    global _is_forked_after_jax_started
    _is_forked_after_jax_started = backends_are_initialized()


if hasattr(os, "register_at_fork"):  # Windows cannot fork
    os.register_at_fork(after_in_child=_record_fork)


@cache
def get_host_device() -> Device:
    """The CPU, where small jobs run, or the default device if JAX may not use the CPU."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return jax.local_devices()[0]


def get_configured_device() -> Device | str | None:
    """The device or platform that this thread has been told to use, if any."""
    return jax.config.jax_default_device


def get_current_device() -> Device:
    default = get_configured_device()
    device = default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]
    return device if device.platform in _FLOAT64_PLATFORMS else get_host_device()


def list_devices() -> list[Device]:
    """Return the local devices of the platform on which batches run."""
    return jax.local_devices(backend=get_current_device().platform)


def is_on_cpu() -> bool:
    return get_current_device().platform == "cpu" and get_plan().stand_in_memory_bytes is None


@contextmanager
def use_array_rules() -> Iterator[None]:
    """The rules of arithmetic that our traced code assumes, whatever the user has set."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.default_matmul_precision("highest"),
    ):
        yield


@contextmanager
def use_library_settings() -> Iterator[None]:
    """Float64 and free transfers, with no debugging checks: infinities are ordinary values here."""
    if _is_forked_after_jax_started:
        raise RuntimeError(
            "This process was forked from one in which JAX had started, so JAX would deadlock. "
            "Start workers by spawn, as in "
            "ProcessPoolExecutor(mp_context=multiprocessing.get_context('spawn'))."
        )
    if getattr(_thread, "has_settings", False):
        yield
        return
    _thread.has_settings = True
    try:
        with (
            jax.enable_x64(),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.disable_jit(False),
            jax.transfer_guard("allow"),
        ):
            yield
    finally:
        _thread.has_settings = False
