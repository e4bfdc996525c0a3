"""Array shapes, and the operations on a batch that differ between NumPy and a JAX trace.

The batch is the first axis and the rows of the data are the last. An array that the whole batch
shares has no batch axis.
"""

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped

from ..numerics import namespace
from ..runtime import BLOCK, map_blocks

if TYPE_CHECKING:
    type Array = np.ndarray  # only what JAX's arrays have in common with these is used
else:
    Array = np.ndarray | jax.Array


Params = Float[Array, "batch k"]
Matrices = Float[Array, "batch k k"]
BatchScalars = Float[Array, " batch"]
BatchMask = Bool[Array, " batch"]
#: A value for each row, or one for all rows.
PerRow = Float[Array, "... #rows"]
Mask = Bool[Array, "... k"]
BatchIndices = int | slice | Shaped[Array, " _"]

# Below this fraction of active elements, copying them costs less than iterating over the others.
_MIN_ACTIVE_FRACTION = 0.8
_shared_ndims: dict[type, dict[str, int]] = {}


def set_shared_ndims[Node: type](**ndims: int) -> Callable[[Node], Node]:
    """Declare how many axes these fields have if the batch shares them, where that is not 1."""

    def register(cls: Node) -> Node:
        _shared_ndims[cls] = ndims
        return cls

    return register


def select_batch[Tree](tree: Tree, indices: BatchIndices, shared_ndim: int = 1) -> Tree:
    """Return `tree` with each array of more than `shared_ndim` axes indexed along its first.

    A node with no such array is returned itself, so it keeps its cached properties.
    """
    node: Any = tree
    if hasattr(node, "ndim"):
        if node.ndim <= shared_ndim:
            return tree
        if isinstance(node, np.ndarray) and isinstance(indices, np.ndarray) and node.flags.fnc:
            return node.T.take(indices, axis=-1).T  # with the batch axis contiguous
        return node[indices]
    if getattr(node, "is_shared", False):  # which spares a search of all its fields
        return tree
    fields, structure = jax.tree.flatten_with_path(node, lambda child: child is not node)
    if not (fields and fields[0][0]):
        return tree
    ndims = _shared_ndims.get(type(node), {})
    children = [
        select_batch(child, indices, ndims.get(getattr(key, "name", ""), shared_ndim))
        for (key,), child in fields
    ]
    is_shared = all(map(operator.is_, children, (child for _, child in fields)))
    return tree if is_shared else jax.tree.unflatten(structure, children)


def map_batch_blocks[Result](
    function: Callable[..., Result], *args: Any, batch_size: int, element_count: int
) -> Result:
    """Return `function(*args)`. The host computes it in blocks that fit in the CPU's cache."""
    if batch_size * element_count <= BLOCK or namespace(*jax.tree.leaves(args)) is not np:
        return function(*args)
    return map_blocks(lambda block: function(*select_batch(args, block)), batch_size, element_count)


def make_batch_contiguous(array: Array) -> Array:
    """NumPy is many times faster along a long batch axis than along a short other one."""
    return np.asfortranarray(array) if isinstance(array, np.ndarray) else array


def assign(array: Array, index: Any, values: Array | bool) -> Array:
    """Return `array` with `values` at `index`. A NumPy array is modified in place."""
    if namespace(array, values) is not np:
        return jax.numpy.asarray(array).at[index].set(values)
    array[index] = values
    return array


def choose[State](mask: BatchMask, new: State, old: State) -> State:
    """Return the batch elements of `new` where `mask` is true, and those of `old` elsewhere."""
    xp = namespace(mask)
    if xp is np and mask.all():
        return new
    return jax.tree.map(
        lambda a, b: xp.where(mask.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old
    )


def run_for_loop[State](body: Callable[[Any, State], State], count: int, state: State) -> State:
    """Run `lax.fori_loop`, or a Python loop on the host."""
    if namespace(*jax.tree.leaves(state)) is not np:
        return jax.lax.fori_loop(0, count, body, state) if count else state
    for index in range(count):
        state = body(index, state)
    return state


def run_while_active[Inputs, State](
    iterate: Callable[[Inputs, State], State], inputs: Inputs, state: State, max_iterations: int
) -> State:
    """Repeat `iterate` until no element of `state.active` is true.

    Every array of `state` has a batch axis. On the host, inactive elements leave the batch.
    """
    carry: Any = state
    if namespace(*jax.tree.leaves(state)) is not np:
        # With a copy of `inputs`, no cached property keeps a tracer from inside the loop.
        return jax.lax.while_loop(
            lambda pair: (pair[0] < max_iterations) & pair[1].active.any(),
            lambda pair: (pair[0] + 1, iterate(jax.tree.map(lambda x: x, inputs), pair[1])),
            (0, carry),
        )[1]
    while max_iterations and len(active := np.flatnonzero(carry.active)):
        if len(active) < _MIN_ACTIVE_FRACTION * len(carry.active):
            subset = select_batch(inputs, active), select_batch(carry, active, 0)
            finished = run_while_active(iterate, *subset, max_iterations)
            for array, values in zip(jax.tree.leaves(carry), jax.tree.leaves(finished)):
                array[active] = values
            break
        carry, max_iterations = iterate(inputs, carry), max_iterations - 1
    return carry
