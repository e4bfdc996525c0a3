"""Clocks and memory gauges."""

import re
import resource
import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path


def timed(call, *args, **options):
    """The seconds that one call takes, and its result."""
    start = time.perf_counter()
    result = call(*args, **options)
    return time.perf_counter() - start, result


def median_seconds(call, repeats=3):
    return statistics.median(timed(call)[0] for _ in range(repeats))


def peak_megabytes():
    """Peak resident memory. VmHWM comes first because `ru_maxrss` inherits the parent's peak."""
    with suppress(OSError, TypeError):
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
