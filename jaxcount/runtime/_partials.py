"""Partial derivatives of any order, by JAX's forward-mode rule for each operation.

Nested calls of `jax.jvp` would trace the function again for each derivative, at a cost that is
exponential in its order. Here each operation of one graph is differentiated once in each variable.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import compress

import jax
import jax.numpy as jnp
from jax.extend.core import ClosedJaxpr, JaxprEqn

from ._graph import Graph, Node, Value, bind_equation, is_floating

#: The indices of the arguments to differentiate in, one after another.
type PartialKey = tuple[int, ...]


def compute_partials(
    function: Callable[..., jax.Array], args: Sequence, keys: Iterable[PartialKey]
) -> dict[PartialKey, jax.Array]:
    """Return the derivative of elementwise `function(*args)` for each of `keys`."""
    # JAX caches a function's trace, and with it any tracers of its closure.
    closed, graph = jax.make_jaxpr(lambda *args: function(*args))(*args), _DerivativeGraph()
    variables = graph.add_variables(args)
    [value], [output] = graph.add_jaxpr(closed, variables), closed.out_avals
    zero = graph.add_node(Node(array=jnp.zeros(output.shape, output.dtype)))
    partials = {
        key: graph.differentiate(value, [variables[index] for index in key]) or zero for key in keys
    }
    return dict(zip(partials, graph.evaluate([*partials.values()])))


class _DerivativeGraph(Graph):
    """A derivative that is known to be zero is `None`."""

    def __init__(self) -> None:
        super().__init__(keeps_custom_rules=True)
        self.tangents: dict[tuple[Node, Value], Sequence[Value | None]] = {}
        self.rules: dict[Hashable, ClosedJaxpr] = {}

    def add_variables(self, arrays: Sequence) -> list[Value]:
        for variable in (variables := self.add_arguments(arrays)):
            one = self.add_node(Node(array=jnp.ones_like(variable[0].array), constant=1))
            self.tangents[variable[0], variable] = [one]
        return variables

    def differentiate(self, value: Value, variables: Sequence[Value]) -> Value | None:
        for variable in variables:
            for node in self.list_ancestors([value]):
                if (node, variable) not in self.tangents:
                    self.tangents[node, variable] = self._apply_rule(node, variable)
            if (tangent := self.tangents[value[0], variable][value[1]]) is None:
                return None
            value = tangent
        return value

    def _apply_rule(self, node: Node, variable: Value) -> list[Value | None]:
        if (equation := node.equation) is None:
            return [None]
        tangents = [self.tangents[operand, variable][index] for operand, index in node.operands]
        indices = tuple(index for index, tangent in enumerate(tangents) if tangent)
        if not (indices and any(map(is_floating, equation.outvars))):
            return [None] * len(equation.outvars)
        avals = [atom.aval for atom in equation.invars]
        key = equation.primitive, indices, *avals, *equation.params.items()
        if key not in self.rules:
            self.rules[key] = _trace_rule(equation, indices)
        results = iter(self.add_jaxpr(self.rules[key], [*node.operands, *filter(None, tangents)]))
        outputs = [next(results) if is_floating(atom) else None for atom in equation.outvars]
        return [output if output and output[0].constant != 0 else None for output in outputs]


def _trace_rule(equation: JaxprEqn, indices: tuple[int, ...]) -> ClosedJaxpr:
    """Map the operands, and the tangents of those at `indices`, to the results' tangents."""

    def compute_tangents(operands: list, tangents: list) -> list:
        def compute_results(*varied: jax.Array) -> list:
            arrays = [*(dict(enumerate(operands)) | dict(zip(indices, varied))).values()]
            return [*compress(bind_equation(equation, arrays), map(is_floating, equation.outvars))]

        return jax.jvp(compute_results, [operands[index] for index in indices], tangents)[1]

    avals = [atom.aval for atom in equation.invars]
    return jax.make_jaxpr(compute_tangents)(avals, [avals[index] for index in indices])
