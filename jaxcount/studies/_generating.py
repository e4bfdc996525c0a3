"""Calling a user's function with a random generator for each replicate."""

import threading
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from ._identity import compute_key

_TAKING_TURNS = threading.RLock()


class Tables:
    """The tables that a function of a generator gives."""

    def __init__(self, function: Callable[[np.random.Generator], Any]) -> None:
        self.function = function
        one, second = build_generators(0, range(2))
        before = compute_key(_list_arrays(first := function(one)))
        #: Whether it fills in the same table or arrays each time, which must then be copied.
        self.refills = function(second) is first or compute_key(_list_arrays(first)) != before

    def one(self, rng: np.random.Generator) -> Any:
        if not self.refills:
            return self.function(rng)
        with _TAKING_TURNS:
            return deepcopy(self.function(rng))

    def draw(self, seed: int, numbers: range) -> Iterator[Any]:
        return map(self.one, build_generators(seed, numbers))


def _list_arrays(table: Any) -> list[np.ndarray]:
    return [np.asarray(column) for column in table.values()] if isinstance(table, Mapping) else []


def build_generators(seed: int, numbers: range) -> Iterator[np.random.Generator]:
    """Those of `PCG64([seed, number])`, which is slow to split integers into 32-bit words."""
    words = [seed >> shift & 0xFFFFFFFF for shift in range(0, max(seed.bit_length(), 1), 32)]
    for number in numbers:
        entropy = [seed, number] if number >> 32 else np.array([*words, number], np.uint32)
        yield np.random.Generator(np.random.PCG64(entropy))


def list_pilot_replicates(rows: int) -> range:
    """Enough replicates to show a factor's levels. Scenarios' keys, and so seeds, rest on this."""
    return range(min(max(4096 // max(rows, 1), 2), 64))
