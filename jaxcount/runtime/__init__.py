"""How work meets the machine: compiled programs, blocks and tiles, devices, threads, executors."""

from ._batches import (
    get_portable_chunk_size,
    limit_blas_to_one_thread,
    map_chunks,
    map_tasks,
    share,
    split,
)
from ._devices import get_host_device, is_on_cpu, use_array_rules, use_library_settings
from ._executables import run_compiled
from ._fingerprint import compute_fingerprint
from ._partials import PartialKey, compute_partials
from ._plan import SolverPlan, get_plan, use_plan
from ._rowwise import BLOCK, rowwise
from ._subexpressions import call_with_shared_subexpressions, share_if_large
from ._tiles import (
    choose_tile_size,
    get_chunk_size,
    map_blocks,
    map_tiles,
    round_up_batch_size,
    round_up_size,
)

__all__ = [
    "BLOCK",
    "PartialKey",
    "SolverPlan",
    "call_with_shared_subexpressions",
    "choose_tile_size",
    "compute_fingerprint",
    "compute_partials",
    "get_chunk_size",
    "get_host_device",
    "get_plan",
    "get_portable_chunk_size",
    "is_on_cpu",
    "limit_blas_to_one_thread",
    "map_blocks",
    "map_chunks",
    "map_tasks",
    "map_tiles",
    "round_up_batch_size",
    "round_up_size",
    "rowwise",
    "run_compiled",
    "share",
    "share_if_large",
    "split",
    "use_array_rules",
    "use_library_settings",
    "use_plan",
]
