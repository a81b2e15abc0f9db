"""What a log density's operations prove about its shape. An operation that is not listed here proves nothing."""

import math
from collections.abc import Collection

import jax.numpy as jnp

from .graph import Graph, Node

# Each sums or rearranges its operands, given any indices and conditions. Those can vary only by way of a comparison.
_SUMS = {
    "add",
    "add_any",
    "reduce_sum",
    "cumsum",
    "scatter-add",
    "select_n",
    "gather",
    "dynamic_slice",
    "view",
    "finite",
}
_SUMS |= {"broadcast_in_dim", "reshape", "squeeze", "transpose", "slice", "concatenate", "stack", "pad", "rev", "copy"}
_PRODUCTS = {"mul", "dot_general"}
_CONVEX = {"exp", "softplus", "square"}

_UP, _DOWN = frozenset([1]), frozenset([-1])
_STRAIGHT, _ANY = _UP & _DOWN, _UP | _DOWN


def is_quadratic(graph: Graph, inputs: Collection[Node]) -> bool:
    """Whether every output is a polynomial of degree two at most in these inputs."""
    degree: dict[Node, float] = dict.fromkeys(inputs, 1)
    for node in graph.nodes:
        degrees = [degree.get(operand, 0) for operand in node.operands]
        if not any(degrees):
            continue
        if _is_sum(node) or node.operation in ("sub", "neg"):
            degree[node] = max(degrees)
        elif node.operation in _PRODUCTS:
            degree[node] = sum(degrees)
        else:
            degree[node] = 2 * degrees[0] if _is_square(node) else math.inf
    return all(degree.get(node, 0) <= 2 for node in graph.outputs)


def is_concave(graph: Graph) -> bool:
    """Whether every output is concave in all that varies, so that their sum has no second maximum."""
    bends: dict[Node, frozenset[int]] = {}
    for node in graph.nodes:
        if node.varies:
            bends[node] = _bend(node, [bends.get(operand, _STRAIGHT) for operand in node.operands])
    return all(bends.get(node, _STRAIGHT) <= _DOWN for node in graph.outputs)


def _bend(node: Node, bends: list[frozenset[int]]) -> frozenset[int]:
    """The ways in which a node may curve, given those of its operands."""
    every, fixed = _STRAIGHT.union(*bends), [operand for operand in node.operands if not operand.varies]
    if _is_sum(node):
        return every
    if node.operation in ("sub", "neg"):
        return _flipped(bends[-1]).union(*bends[:-1])
    if node.operation in _PRODUCTS and fixed:
        known = fixed[0].known
        if fixed[0].operation == "abs" or (known is not None and (known >= 0).all()):
            return every
        return _flipped(every) if known is not None and (known <= 0).all() else every | _flipped(every)
    return _UP if (node.operation in _CONVEX or _is_square(node)) and not every else _ANY


def _flipped(bend: frozenset[int]) -> frozenset[int]:
    return frozenset(-way for way in bend)


def _is_sum(node: Node) -> bool:
    is_cast = node.operation == "convert_element_type" and jnp.issubdtype(node.kind.dtype, jnp.floating)
    return is_cast or node.operation in _SUMS


def _is_square(node: Node) -> bool:
    return node.operation == "square" or (node.operation == "integer_pow" and node.settings["y"] == 2)
