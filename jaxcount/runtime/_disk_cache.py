"""Executables on disk. Any failure here costs a compilation and nothing else."""

import hashlib
import os
import pickle
import platform
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

import jax
import jaxlib
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled
from platformdirs import user_cache_path

from .._source import IMPORTED_SOURCE_DIGEST, hash_source
from ._devices import Device

MAX_TOTAL_BYTES = 256 * 2**20
_SUFFIX = ".jaxcount-program"
_CHECKSUM_BYTES = 32
_WRITABLE_BY_OTHERS = 0o022


def get_entry_path(digest: str, device: Device) -> Path | None:
    """Return the path for the executable of a function's `digest`, or `None` without a cache."""
    if (directory := _get_cache_directory()) is None:
        return None
    hardware = device.platform, device.device_kind, device.id, device.client.platform_version
    # Any of JAX's settings may change the machine code. The device is in the key already.
    settings = sorted((jax.config.values | {"jax_default_device": None}).items())
    key = repr((digest, _describe_toolchain(), hardware, settings))
    return directory / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def load_executable(path: Path, device: Device) -> Compiled | None:
    with suppress(Exception), path.open("rb") as file:
        checksum, content = file.read(_CHECKSUM_BYTES), file.read()
        if _is_private(os.fstat(file.fileno())) and checksum == _compute_checksum(path, content):
            with suppress(OSError):
                os.utime(path)
            code, inputs, outputs = pickle.loads(content)
            return deserialize_and_load(code, inputs, outputs, device.client, [device])
    return None


def save_executable(path: Path, executable: Compiled) -> None:
    # One that came from JAX's own cache serialises without its machine code, and fails when run.
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] and settings["jax_enable_compilation_cache"]:
        return
    with suppress(Exception):
        # A lazily imported module may have been read after an edit, and so not match the key.
        if hash_source() != IMPORTED_SOURCE_DIGEST:
            return
        content = pickle.dumps(serialize(executable))
        with NamedTemporaryFile(dir=path.parent, suffix=_SUFFIX, delete=False) as file:
            file.write(_compute_checksum(path, content) + content)
        os.replace(file.name, path)
        _evict_entries(path.parent)


def _get_cache_directory() -> Path | None:
    """Return `None` if the cache is turned off, cannot be created, or is writable by others."""
    setting = os.environ.get("JAXCOUNT_CACHE_DIR")
    if setting == "":
        return None
    with suppress(OSError, RuntimeError):  # the second if there is no home directory
        directory = Path(setting).expanduser() if setting else user_cache_path("jaxcount", False)
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return directory if _is_private(directory.stat()) else None
    return None


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # where the cache directory's access list already says so
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & _WRITABLE_BY_OTHERS


@cache
def _describe_toolchain() -> tuple[object, ...]:
    """Return the digest of our source, the libraries that compile it, and the processor."""
    versions = jax.__version__, jaxlib.__version__, np.__version__, sys.version
    target = os.environ.get("XLA_FLAGS"), platform.machine(), _describe_processor()
    return IMPORTED_SOURCE_DIGEST, versions, target


def _describe_processor() -> list[str]:
    if sys.platform != "linux":
        return [platform.processor(), platform.node()]
    with open("/proc/cpuinfo") as lines:
        first_core = iter(lambda: lines.readline().strip(), "")
        return [line for line in first_core if line.startswith(("model", "flags", "Features"))]


def _compute_checksum(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _evict_entries(directory: Path) -> None:
    """Remove the least recently used entries, and no other file that `directory` holds."""
    entries = [(path.stat(), path) for path in directory.glob("*" + _SUFFIX)]
    total_bytes = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        if (total_bytes := total_bytes + status.st_size) > MAX_TOTAL_BYTES:
            path.unlink(missing_ok=True)
