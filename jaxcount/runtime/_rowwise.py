"""Running an elementwise JAX function on NumPy arrays of any shape, without recompiling."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from math import prod
from time import perf_counter
from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike

from ..numerics import allocate_aligned
from ._devices import get_host_device
from ._executables import run_compiled

#: The most elements in one call. Work of this size stays in a CPU's cache.
BLOCK = 1 << 16
_BLOCKS, _EXPENSIVE_BLOCK = (1 << 10, 1 << 13, BLOCK), 1 << 7
# What a call costs by itself, and how many elements a typical kernel computes in that time.
_CALL_SECONDS, _TYPICAL_CALL_COST = 2e-4, 10_000
_scratch = threading.local()


def rowwise(
    function: Callable[..., Any],
    *args: Any,
    shared: tuple = (),
    dtype: DTypeLike = float,
    loops: bool = False,
) -> Any:
    """`function(*args, *shared)`, with every array in `args` broadcast to one shape.

    The arrays go through in flat blocks of a fixed size, so one program serves every data set.
    They become `dtype`, unless they are the uint64 of random streams. The results may be
    read-only. A function that `loops` until its slowest element is done gets smaller blocks.
    Inside a traced program this is a plain call.
    """
    leaves, structure = jax.tree.flatten(args)
    if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
        return function(*args, *shared)
    shape = np.broadcast(*leaves).shape
    size = prod(shape)
    is_word = tuple([getattr(leaf, "dtype", None) == np.uint64 for leaf in leaves])
    sizes = _get_block_sizes(function, structure, np.dtype(dtype))
    best = sizes.find_cheapest(size, loops)
    block = sizes.choose(size, best)
    static = {"kernel": function, "structure": structure, "is_word": is_word}

    def call(arrays: list[np.ndarray], shape: tuple[int, ...]) -> Any:
        count = prod(shape)
        buffers = _get_buffers(
            block, (len(arrays) - sum(is_word), dtype), (sum(is_word), np.uint64)
        )
        for row, array in zip(_interleave(buffers, is_word), arrays):
            row[:count].reshape(shape)[...] = array
            row[count:] = row[0] if count else 1
        start_time = perf_counter()
        results = run_compiled(_apply, buffers, shared, device=get_host_device(), **static)
        outputs = jax.tree.map(lambda result: np.asarray(result)[:count].reshape(shape), results)
        sizes.record(perf_counter() - start_time, size, block, best)
        return outputs

    if size <= block:
        return call(leaves, shape)
    flat = [np.broadcast_to(leaf, shape).reshape(-1) for leaf in leaves]
    blocks = [
        call([leaf[start : start + block] for leaf in flat], (min(block, size - start),))
        for start in range(0, size, block)
    ]
    return jax.tree.map(lambda *chunks: np.concatenate(chunks).reshape(shape), *blocks)


def _apply[Result](
    buffers: list, shared: tuple, kernel: Callable[..., Result], structure: Any, is_word: tuple
) -> Result:
    return kernel(*jax.tree.unflatten(structure, _interleave(buffers, is_word)), *shared)


def _interleave(buffers: list, is_word: tuple[bool, ...]) -> list:
    rows = [iter(() if buffer is None else buffer) for buffer in buffers]
    return [next(rows[word]) for word in is_word]


def _get_buffers(block: int, *layouts: tuple[int, DTypeLike]) -> list[np.ndarray | None]:
    """This thread's memory for the arguments."""
    sizes = [rows * block * np.dtype(dtype).itemsize for rows, dtype in layouts]
    if len(getattr(_scratch, "memory", ())) < sum(sizes):
        _scratch.memory = allocate_aligned(sum(sizes), np.uint8)
    return [
        _scratch.memory[start : start + size].view(dtype).reshape(rows, block) if rows else None
        for start, size, (rows, dtype) in zip((0, sizes[0]), sizes, layouts)
    ]


@dataclass
class _BlockSizes:
    """The block sizes for which a kernel has been compiled, and the time that others would save."""

    compiled: set[int] = field(default_factory=set)
    lost_seconds: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    build_seconds: float = 0.0  # the seconds of compiling or loading a program
    #: The cost of a call in elements, by the fastest call so far. It is 0 before any is timed.
    measured_call_cost: float = 0.0

    def find_cheapest(self, size: int, loops: bool) -> int:
        blocks = _BLOCKS[: -1 if loops else None]
        if 0 < self.measured_call_cost < _EXPENSIVE_BLOCK:
            blocks = _EXPENSIVE_BLOCK, *blocks
        return min(blocks, key=partial(self._estimate_cost, size))

    def choose(self, size: int, best: int) -> int:
        """Return the cheapest compiled size, until the `best` would have repaid its compilation.

        Every size gives the same bits.
        """
        if self.lost_seconds[best] >= self.build_seconds:
            return best
        return min(tuple(self.compiled), key=partial(self._estimate_cost, size), default=best)

    def record(self, seconds: float, size: int, block: int, best: int) -> None:
        """Record one call's time. The first with each block includes its compilation."""
        if block in self.compiled:
            ratio = self._estimate_cost(size, best) / self._estimate_cost(size, block)
            self.lost_seconds[best] += seconds * (1 - ratio)
            min_seconds = _CALL_SECONDS / _TYPICAL_CALL_COST
            element_seconds = max((seconds - _CALL_SECONDS) / block, min_seconds)
            self.measured_call_cost = max(self.measured_call_cost, _CALL_SECONDS / element_seconds)
        self.build_seconds = self.build_seconds or seconds
        self.compiled.add(block)

    def _estimate_cost(self, size: int, block: int) -> float:
        return -(-size // block) * (block + (self.measured_call_cost or _TYPICAL_CALL_COST))


@lru_cache(maxsize=1000)
def _get_block_sizes(*kernel: Hashable) -> _BlockSizes:
    return _BlockSizes()
