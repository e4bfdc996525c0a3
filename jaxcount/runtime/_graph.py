"""A traced function as a graph in which each distinct operation appears once."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from .._source import PACKAGE_PREFIXES

#: The primitives that call a jaxpr, and have their own rule for its derivative.
_CUSTOM_CALLS = ("custom_jvp_call", "custom_vjp_call")
#: The commutative primitives, each with its identity element.
_IDENTITY_ELEMENTS = {"mul": 1, "add": 0, "add_any": 0}
_CONSTANT_PRESERVING_PRIMITIVES = ("broadcast_in_dim", "convert_element_type")


@dataclass(eq=False)
class Node:
    """An operation, or else an input that holds `array`."""

    equation: JaxprEqn | None = None
    operands: tuple[Value, ...] = ()
    array: Any = None
    #: Whether it depends on the arguments. XLA hoists the others out of any enclosing loop.
    is_variable: bool = False
    #: 0 or 1, if every element of its result is known to be that.
    constant: int | None = None


#: A node and the index of one of its results.
type Value = tuple[Node, int]


class Graph:
    """Operations in topological order. Only one that `keeps_custom_rules` can be differentiated."""

    def __init__(self, *, keeps_custom_rules: bool) -> None:
        self.keeps_custom_rules = keeps_custom_rules
        self.nodes: dict[Hashable, Node] = {}

    def add_node(self, node: Node, key: Hashable = None) -> Value:
        """Return the first result of `node`, or that of an earlier node with this `key`."""
        return self.nodes.setdefault(key or node, node), 0

    def add_arguments(self, arrays: Sequence[Any]) -> list[Value]:
        return [self.add_node(Node(array=array, is_variable=True)) for array in arrays]

    def add_jaxpr(self, closed: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
        jaxpr = closed.jaxpr
        constants = [self.add_node(Node(array=array), id(array)) for array in closed.consts]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments]))

        def read_atom(atom: Any) -> Value:
            return self._add_literal(atom) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            results = self._add_equation(equation, tuple(map(read_atom, equation.invars)))
            values.update(zip(equation.outvars, results))
        return [*map(read_atom, jaxpr.outvars)]

    def list_ancestors(self, outputs: Sequence[Value]) -> list[Node]:
        """Return the nodes that `outputs` need, in topological order."""
        needed = {node for node, _ in outputs}
        for node in reversed(self.nodes.values()):
            if node in needed:
                needed.update(operand for operand, _ in node.operands)
        return [node for node in self.nodes.values() if node in needed]

    def evaluate(self, outputs: Sequence[Value], stored: Collection[Node] = ()) -> list[Any]:
        """Return the arrays of `outputs`, with an optimisation barrier after each `stored` node."""
        results: dict[Node, Sequence[Any]] = {}
        for node in self.list_ancestors(outputs):
            operands = [results[operand][index] for operand, index in node.operands]
            arrays = bind_equation(node.equation, operands) if node.equation else [node.array]
            results[node] = lax.optimization_barrier(arrays) if node in stored else arrays
        return [results[node][index] for node, index in outputs]

    def _add_literal(self, literal: Literal) -> Value:
        array = np.asarray(literal.val)
        constant = int(array) if array.ndim == 0 and array in (0, 1) else None
        node = Node(array=literal.val, constant=constant)
        return self.add_node(node, (array.tobytes(), literal.aval))

    def _add_equation(self, equation: JaxprEqn, operands: tuple[Value, ...]) -> list[Value]:
        name, params = equation.primitive.name, equation.params
        key: tuple = name, operands, *params.items()
        if name == "jit":
            return self.add_jaxpr(params["jaxpr"], operands)
        if name in _CUSTOM_CALLS:
            results = self.add_jaxpr(body := params["call_jaxpr"], operands)
            if not self.keeps_custom_rules:
                return results
            # Each call has new parameters. In jaxcount, a function's source line implies its rule.
            source = body.jaxpr.debug_info
            if (source.func_filename or "").startswith(PACKAGE_PREFIXES):
                key = source.func_src_info, operands, tuple(results)
        if name in _IDENTITY_ELEMENTS:
            for (node, _), other, atom in zip(operands, operands[::-1], equation.invars[::-1]):
                is_identity = node.constant == _IDENTITY_ELEMENTS[name]
                if is_identity and atom.aval == equation.outvars[0].aval:
                    return [other]
            key = name, frozenset(operands), *params.items()
        is_variable = any(node.is_variable for node, _ in operands)
        constant = operands[0][0].constant if name in _CONSTANT_PRESERVING_PRIMITIVES else None
        node, _ = self.add_node(Node(equation, operands, None, is_variable, constant), key)
        return [(node, index) for index in range(len(equation.outvars))]


def bind_equation(equation: JaxprEqn, operands: Sequence[Any]) -> Sequence[Any]:
    """Apply the primitive of `equation` to other operands, and return its results."""
    primitive = equation.primitive
    result = primitive.bind(*operands, **primitive.get_bind_params(equation.params))
    return result if primitive.multiple_results else [result]


def is_floating(atom: Any) -> bool:
    return jax.dtypes.issubdtype(atom.aval.dtype, np.floating)
