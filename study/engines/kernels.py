"""Choose which arrays a CPU stores, and which it works out again inside each loop that needs them.

Left alone, XLA copies long chains of a derivative's arithmetic into every loop that uses them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax

from .graph import Graph, Node, evaluated

_FREE = {
    "broadcast_in_dim",
    "reshape",
    "squeeze",
    "transpose",
    "slice",
    "convert_element_type",
    "constant",
    "part",
    "iota",
    "split",
}
_SUMS = {"reduce_sum", "reduce_max", "reduce_min", "reduce_or", "reduce_and"}
_COSTLY = {"exp", "log", "log1p", "expm1", "tanh", "rsqrt", "sqrt"}  # not vectorised inside a sum
_WITH_BODIES = {"while": ("body_jaxpr",), "scan": ("jaxpr",), "cond": ("branches",)}
_APART = {"dot_general", "scatter-add", "scatter", "cumsum", "sort", *_WITH_BODIES}
_LEAST_SIZE = 24
_LEAST_WASTE = 2000  # operations on single numbers, which cost as much as one more loop
_LEAST_SUM = 200
_LONGEST_CHAIN = 8


def with_kernels(function: Callable[..., Any]) -> Callable[..., Any]:
    """The same function, for one that is differentiated no further and closes over no traced value."""

    def run(*arguments: Any) -> Any:
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(*arguments)
        return jax.tree.unflatten(jax.tree.structure(outputs), _Kernels(traced)(*jax.tree.leaves(arguments)))

    return run


class _Kernels(Graph):
    def __init__(self, traced: Any) -> None:
        self._inputs = [Node("input", kind) for kind in traced.in_avals]
        super().__init__(traced, self._inputs)

    def __call__(self, *arguments: Any) -> list[Any]:
        stored = self._worth_storing()
        values = dict(zip(self._inputs, arguments, strict=True))
        evaluated(self.nodes, values, lambda node, value: _stored(value) if node in stored else value)
        return [values[node] for node in self.outputs]

    def results(self, equation: Any, operands: list[Node]) -> list[Node]:
        if equation.primitive.name == "custom_jvp_call":
            return self.inlined(equation.params["call_jaxpr"], operands)
        return super().results(equation, operands)

    def prepared(self, operation: str, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        def rebuilt(body: Any) -> Any:
            return jax.make_jaxpr(_Kernels(body))(*body.in_avals)

        return {**settings, **{name: jax.tree.map(rebuilt, settings[name]) for name in _WITH_BODIES.get(operation, ())}}

    def _worth_storing(self) -> set[Node]:
        chains: dict[Node, int] = {}
        for node in self.nodes:
            alike = sum(chains.get(operand, 0) for operand in node.operands if _size(operand) >= _LEAST_SIZE)
            chains[node] = 0 if _is_loop(node) else min(alike + (node.operation not in _FREE), _LONGEST_CHAIN)
        stored: set[Node] = set()
        loops: dict[Node, set[Node]] = {node: {node} for node in self.outputs}
        """Those that would work out each node."""
        for node in reversed(self.nodes):
            own = loops.get(node, set())
            if node.operation in _SUMS:
                is_stored = _length(node) >= _LEAST_SUM
            elif node.operation in _COSTLY:
                is_stored = _size(node) >= _LEAST_SIZE
            else:
                again = sum(map(_length, own)) - _size(node)
                is_stored = (
                    node.operation not in _FREE
                    and _size(node) >= _LEAST_SIZE
                    and again * chains[node] - 3 * _size(node) > _LEAST_WASTE
                )
            if is_stored:
                stored.add(node)
            for operand in node.operands:
                loops.setdefault(operand, set()).update({node} if is_stored or _is_loop(node) else own)
        return stored


def _stored(value: jax.Array) -> jax.Array:
    """A last axis of length 1 would keep its loop from being vectorised."""
    return jax.lax.optimization_barrier(value.squeeze()).reshape(value.shape)


def _is_loop(node: Node) -> bool:
    return node.operation in _APART or node.operation in _SUMS or node.operation == "optimization_barrier"


def _size(node: Node) -> int:
    return 0 if node.kind is None else node.kind.size


def _length(loop: Node) -> int:
    return _size(loop.operands[0]) if loop.operation in _SUMS else _size(loop)
