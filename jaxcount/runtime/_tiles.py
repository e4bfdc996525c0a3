"""The sizes in which a batch is worked on: chunks for a thread or device, tiles for the cache."""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ._devices import Device, get_current_device, is_on_cpu
from ._plan import get_plan
from ._rowwise import BLOCK

# The float64 values that the solver holds for each element besides its design, and the fraction of
# a device's memory for one chunk, as several are in flight at once.
_VALUES_PER_ELEMENT, _MEMORY_FRACTION = 30, 1 / 8


def round_up_size(size: int) -> int:
    """The padded size, at most a quarter larger, so that similar sizes share a program."""
    step = max(16, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step


def get_chunk_size(row_count: int, product_count: int = 0) -> int:
    """Return the most fits in a chunk, if each has a design with `product_count` column pairs."""
    plan = get_plan()
    element_count, batch_size = plan.max_chunk_elements, plan.max_chunk_size
    if not is_on_cpu():
        memory_bytes = plan.stand_in_memory_bytes or _get_memory_bytes(get_current_device())
        capacity = memory_bytes * _MEMORY_FRACTION / 8 / (_VALUES_PER_ELEMENT + 2 * product_count)
        element_count = min(int(capacity), plan.max_accelerator_chunk_elements)
        batch_size = plan.max_accelerator_chunk_size
    return min(_round_down_to_power_of_two(element_count // round_up_size(row_count)), batch_size)


def round_up_batch_size(batch_size: int) -> int:
    """The padded number of batch elements: a power of two, so that similar jobs share a program."""
    return 1 << max(int(batch_size - 1).bit_length(), 2)


def choose_tile_size(length: int, batch_size: int) -> int:
    """How many of these batch elements a traced program takes at once. A GPU wants them all."""
    return (
        min(max(_round_down_to_power_of_two(get_plan().max_tile_elements // length), 8), batch_size)
        if is_on_cpu()
        else batch_size
    )


@cache
def _get_memory_bytes(device: Device) -> int:
    return (device.memory_stats() or {}).get("bytes_limit", 1 << 33)


def _round_down_to_power_of_two(count: int) -> int:
    return 1 << max(count.bit_length() - 1, 2)


def map_tiles[Result](
    function: Callable[[Any], Result], batch_size: int, tile: int, live: Any
) -> Result:
    """Trace `function(indices)` for the first `live` batch elements, a tile at a time.

    Tiles stay in the cache, and a loop within one waits only for that tile's slowest batch element.
    """
    if tile == batch_size:
        return function(slice(None))
    tiled = jax.jit(function)  # so that it is traced once, for its shapes and for the loop
    placeholder = jax.tree.map(
        lambda chunk: jnp.zeros((batch_size, *chunk.shape[1:]), chunk.dtype),
        tiled.eval_shape(jnp.arange(tile)),
    )

    def fill(index: Array, filled: Result) -> Result:
        first = jnp.minimum(index * tile, batch_size - tile)
        return jax.tree.map(
            lambda output, chunk: lax.dynamic_update_slice_in_dim(output, chunk, first, axis=0),
            filled,
            tiled(first + jnp.arange(tile)),
        )

    return lax.fori_loop(0, -(-live // tile), fill, placeholder)


def map_blocks[Result](function: Callable[[slice], Result], batch_size: int, length: int) -> Result:
    """Call `function(slice)` on the host for blocks of a batch that fit in the CPU's cache."""
    step = max(BLOCK // length, 1)
    if batch_size <= step:
        return function(slice(None))
    blocks = [function(slice(first, first + step)) for first in range(0, batch_size, step)]
    return jax.tree.map(lambda *chunks: np.concatenate(chunks), *blocks)
