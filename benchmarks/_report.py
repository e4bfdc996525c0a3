"""Markdown tables, printed a row at a time."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from ._process import has_r, run_r


def device():
    """The accelerator that JAX uses, or None. This starts JAX's backend."""
    import jax

    first = jax.devices()[0]
    return None if first.platform == "cpu" else first.device_kind


def environment(accelerator, peers=False):
    """One line of hardware and versions."""
    processor = platform.machine()
    with suppress(OSError, TypeError):
        processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[1]
    software = [f"Python {platform.python_version()}"]
    for name in ["jaxcount", "jax", "numpy", *(["statsmodels", "jaxopt"] if peers else [])]:
        with suppress(PackageNotFoundError):
            software.append(f"{name} {version(name)}")
    if peers:
        software += run_r("versions")["versions"] if has_r() else ["no R, so no R peers"]
    hardware = f"{processor}, {os.cpu_count()} cores; jaxcount on {accelerator or 'the CPU'}"
    return f"{hardware}; {', '.join(software)}."


def header(*columns):
    print()
    row(*columns)
    print("|" + "---|" * len(columns), flush=True)


def row(*cells):
    print("| " + " | ".join(map(_text, cells)) + " |", flush=True)


def verdict(target, met):
    return f"{target}: {'met' if met else '**missed**'}"


def _text(cell):
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    if isinstance(cell, int):
        return f"{cell:,}"
    return "" if cell is None else str(cell)
