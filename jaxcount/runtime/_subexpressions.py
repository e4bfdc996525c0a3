"""Compute each common subexpression of an elementwise function once.

On a CPU, XLA makes one loop for each output and copies into it all the cheap operations that the
output needs. The derivatives of a log-probability share most of theirs, so most of that work is
redundant. An optimisation barrier makes XLA store a value instead, which pays only while the
arrays fit in the L1 cache.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
from jax import lax
from jax.extend.core import ClosedJaxpr

from ._graph import Graph, Node, is_floating

# These cost less to repeat than to store and load.
_FREE_PRIMITIVES = ("broadcast_in_dim", "convert_element_type", "neg", "reshape", "squeeze")
_TILE_SIZE, _MIN_LARGE_NODE_COUNT = 128, 2000


def _is_worth_storing(node: Node) -> bool:
    if (equation := node.equation) is None or equation.primitive.name in _FREE_PRIMITIVES:
        return False
    return all(map(is_floating, equation.outvars))


def _evaluate_with_barriers(closed: ClosedJaxpr, leaves: Sequence[Any]) -> list[Any]:
    """Return the results, with a barrier after each node that several stored values need."""
    graph = Graph(keeps_custom_rules=False)
    outputs = graph.add_jaxpr(closed, graph.add_arguments(leaves))
    stored = {node for node, _ in outputs}
    consumers = defaultdict(set, {node: {node} for node in stored})
    for node in reversed(graph.nodes.values()):
        if node.is_variable and _is_worth_storing(node) and len(consumers[node]) > 1:
            stored.add(node)
        for operand, _ in node.operands:
            consumers[operand] |= {node} if node in stored else consumers[node]
    return graph.evaluate(outputs, {node for node in stored if node.is_variable})


def _count_nodes(closed: ClosedJaxpr) -> int:
    graph = Graph(keeps_custom_rules=False)
    return len(graph.list_ancestors(graph.add_jaxpr(closed, graph.add_arguments(closed.in_avals))))


def call_with_shared_subexpressions[Result](function: Callable[..., Result], *args: Any) -> Result:
    """Return `function(*args)` in a traced program, where it must not be differentiated."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*args)
    results = _evaluate_with_barriers(closed, jax.tree.leaves(args))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def share_if_large[Result](
    function: Callable[..., Result], *args: Any, has_loops: bool = False
) -> Result:
    """Return elementwise `function(*args)`. On a block of `rowwise`, a large one runs in tiles with
    shared subexpressions, which compiles twice as fast and runs about four times as fast.

    One that `has_loops` counts as large, since XLA would run a copy of them for each derivative.
    """
    if any(leaf.ndim != 1 or leaf.size % _TILE_SIZE for leaf in jax.tree.leaves(args)):
        return function(*args)
    tiles = jax.tree.map(lambda leaf: leaf.reshape(-1, _TILE_SIZE), args)
    first_tile = jax.tree.map(lambda leaf: leaf[0], tiles)
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(*first_tile)
    if not has_loops and _count_nodes(closed) < _MIN_LARGE_NODE_COUNT:
        return function(*args)
    results = lax.map(partial(_evaluate_with_barriers, closed), jax.tree.leaves(tiles))
    return jax.tree.unflatten(jax.tree.structure(shapes), [result.ravel() for result in results])
