"""Telling the user how far a job has come."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic

lazy from tqdm import tqdm

from ._executables import get_compilation_seconds

_LONG_SECONDS, _LONG_COMPILATION_SECONDS = 60, 3
# A pace is judged over this long after the first result, which also waits for compilation.
_SECONDS_TO_JUDGE = 5


@contextmanager
def reporting(total: int, label: str, progress: bool) -> Iterator[Callable[[int], object]]:
    """A function to call with each amount of work done, and with 0 while waiting."""
    if not progress:
        yield lambda amount: None
    elif sys.stderr.isatty() or "ipykernel" in sys.modules:
        with tqdm(total=total, desc=label, unit="", delay=0.5, miniters=0, leave=False) as bar:
            yield partial(_update_bar, bar)
    else:
        yield _Forecast(total, label).update


def _update_bar(bar: tqdm, amount: int) -> None:
    is_compiling = get_compilation_seconds() > _LONG_COMPILATION_SECONDS
    bar.set_postfix_str("compiling" * is_compiling, refresh=False)
    bar.update(amount)


class _Forecast:
    """Says once that a job is long, where a bar would only clutter a log."""

    def __init__(self, total: int, label: str) -> None:
        self.total, self.label, self.done, self.has_spoken = total, label, 0, False
        self.started = monotonic()
        self.first_result: tuple[float, int] | None = None

    def update(self, amount: int) -> None:
        self.done += amount
        if self.has_spoken or not amount or self.done >= self.total:
            return
        now = monotonic()
        since, done_by_then = self.first_result = self.first_result or (now, self.done)
        if now - since < _SECONDS_TO_JUDGE:
            if now - self.started < _LONG_SECONDS:
                return
            since, done_by_then = self.started, 0
        left = (self.total - self.done) * (now - since) / (self.done - done_by_then)
        if now - self.started + left > _LONG_SECONDS:
            self.has_spoken = True
            print(
                f"jaxcount: {self.total:,} {self.label} will take about {_format_time(left)} more.",
                file=sys.stderr,
                flush=True,
            )


def _format_time(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"
