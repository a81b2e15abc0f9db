"""A function rewritten to be cheap to differentiate, and split into what varies and what is fixed.

The fixed part, such as the log factorials of counts, is then worked out once for a data set, not at every position.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .graph import Graph, Node, evaluated
from .lanes import shapes_of
from .smooth import FUNCTIONS, MARK
from .views import View, pick

_SWITCHES = {"max", "min", "clamp", "sign", "floor", "ceil", "round", "custom_jvp_call"}  # the last holds relu
_LEAK = 1e-3


class Staged(Graph):
    def __init__(self, function: Callable[[Any, Any], Any], varying: Any, fixed: Any, known: Any = None) -> None:
        """`function(varying, fixed)` is traced at these trees' shapes. `known` are fixed leaves' values, by number."""
        structure, shapes = shapes_of((varying, fixed))
        varying, fixed = structure.unflatten(shapes)
        traced, outputs = jax.make_jaxpr(function, return_shape=True)(varying, fixed)
        self.varying = jax.tree.map(lambda kind: Node("input", kind, varies=True), varying)
        kinds = enumerate(jax.tree.leaves(fixed))
        self._fixed = [Node("input", kind, known=(known or {}).get(leaf)) for leaf, kind in kinds]
        self._structure: Any = jax.tree.structure(outputs)
        super().__init__(traced, [*jax.tree.leaves(self.varying), *self._fixed])

    def given(self, fixed: Any, *, leaky: bool = False) -> Callable[[Any], Any]:
        """The function of what varies. The rest is worked out now, so call this outside any loop.

        leaky: let a little through each switch, so that one position shows all that an output can ever depend on.
        """
        settled = evaluated((node for node in self.nodes if not node.varies), _paired(self._fixed, fixed))

        def function(varying: Any) -> Any:
            values = settled | _paired(self.varying, varying)
            evaluated((node for node in self.nodes if node.varies), values, partial(_leaked, values) if leaky else None)
            return self._structure.unflatten(jnp.asarray(values[node]) for node in self.outputs)

        return function

    def results(self, equation: Any, operands: list[Node]) -> list[Node]:
        name, settings = equation.primitive.name, equation.params
        if name == "jit" and settings["name"].startswith(MARK):
            name = settings["name"].removeprefix(MARK)
        if len(equation.outvars) == 1 and any(operand.varies for operand in operands):
            kind = equation.outvars[0].aval
            if jnp.issubdtype(kind.dtype, jnp.floating) and (simpler := self._simpler(name, kind, operands, settings)):
                return [simpler]
        nodes = super().results(equation, operands)
        if name in _IN_NUMPY and all(operand.known is not None for operand in operands):
            (node,) = nodes
            with np.errstate(all="ignore"):
                value = _IN_NUMPY[name](node, *(operand.known for operand in operands))
                node.known = np.broadcast_to(np.asarray(value).astype(node.kind.dtype), node.kind.shape)
        return nodes

    def _simpler(self, name: str, kind: Any, operands: list[Node], settings: Mapping[str, Any]) -> Node | None:
        match name, operands:
            case "log", [Node(operation="exp", operands=[exponent])]:
                return exponent
            case "convert_element_type", [same] if same.kind.dtype == kind.dtype:
                return same
            case "div", [above, below]:
                inverse = self.add("reciprocal", below.kind, [below], FUNCTIONS["reciprocal"])
                return self.add("mul", kind, [above, inverse], jax.lax.mul)
            case "gather", [source, indices] if indices.known is not None:
                take = _as_view(
                    source.kind.shape, indices.known, settings["dimension_numbers"], settings["slice_sizes"]
                )
                return take and self.add("view", kind, [source], take, {"indices": indices, **settings})
        return self.add(name, kind, operands, FUNCTIONS[name]) if name in FUNCTIONS else None


def _paired(nodes: Any, values: Any) -> dict[Node, Any]:
    return dict(zip(jax.tree.leaves(nodes), jax.tree.leaves(values), strict=True))


def _leaked(values: Mapping[Node, Any], node: Node, value: Any) -> Any:
    """A switch's value, moved a little towards one half by an amount that depends on all its inputs."""
    switch = node.operands[0] if node.operation == "part" else node
    is_choice = switch.operation in ("select_n", "convert_element_type") and switch.operands[0].varies
    if not (switch.operation in _SWITCHES or (is_choice and not _is_real(switch.operands[0]))) or not _is_real(node):
        return value
    inputs = [values[each] for each in switch.operands if _is_real(each) and each.kind.shape in ((), node.kind.shape)]
    share = _LEAK * (2 + jnp.sin(1.0 + sum(jnp.where(jnp.abs(each) < 1e9, each, 0) for each in inputs)))
    return value + (share * jnp.where(jnp.abs(value) < 1e9, 0.5 - value, 0)).astype(node.kind.dtype)


def _is_real(node: Node) -> bool:
    return node.kind is not None and jnp.issubdtype(node.kind.dtype, jnp.floating)


def _broadcast(node: Node, value: np.ndarray) -> np.ndarray:
    new_axes = [axis for axis in range(node.kind.ndim) if axis not in node.settings["broadcast_dimensions"]]
    return np.expand_dims(value, new_axes)


# What JAX does to an index before it gathers. Each result is then cast and broadcast to its node's kind.
_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "add": lambda _, one, other: one + other,
    "sub": lambda _, one, other: one - other,
    "mul": lambda _, one, other: one * other,
    "lt": lambda _, one, other: one < other,
    "select_n": lambda _, which, *cases: np.choose(which, cases),
    "convert_element_type": lambda _, value: value,
    "broadcast_in_dim": _broadcast,
    "concatenate": lambda node, *parts: np.concatenate(parts, node.settings["dimension"]),
    "iota": lambda node: np.indices(node.kind.shape, sparse=True)[node.settings["dimension"]],
}


def _as_view(shape: tuple[int, ...], indices: np.ndarray, axes: Any, sizes: tuple[int, ...]) -> Any:
    """A function that does what `lax.gather` would with these indices, if they are regular."""
    indexed = axes.start_index_map
    is_plain = sizes == tuple(1 if axis in indexed else length for axis, length in enumerate(shape))
    if not is_plain or axes.operand_batching_dims or not indices.size:
        return None
    columns, lengths = indices.reshape(-1, len(indexed)).T.astype(int), np.array(shape)[list(indexed)]
    lows, highs = columns.min(1), columns.max(1) + 1
    if (lows < 0).any() or (highs > lengths).any():
        return None
    view = View.of(np.ravel_multi_index(tuple(columns - lows[:, None]), highs - lows))
    kept = [size for axis, size in enumerate(sizes) if axis not in axes.collapsed_slice_dims]
    return view and partial(
        _viewed, view, tuple(map(slice, lows, highs, strict=True)), axes, (*kept, *indices.shape[:-1])
    )


def _viewed(view: View, box: tuple[slice, ...], axes: Any, shape: tuple[int, ...], source: jax.Array) -> jax.Array:
    inside = jnp.moveaxis(source, axes.start_index_map, range(-len(box), 0))[..., *box]
    picked = pick(inside.reshape(*inside.shape[: -len(box)], -1), view).reshape(shape)
    return jnp.moveaxis(picked, range(len(axes.offset_dims)), axes.offset_dims)
