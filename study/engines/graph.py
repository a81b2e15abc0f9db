"""A traced function as a flat list of operations, with none repeated or unused, to be rewritten and run again."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal


@dataclass(eq=False)
class Node:
    """The result of one operation, which is a JAX primitive's name, "input", "constant" or a name of our own."""

    operation: str
    kind: Any
    """Its shape and type; None for several results, which are then taken apart."""
    operands: Sequence[Node] = ()
    apply: Any = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    varies: bool = False
    """Whether it is computed from an input that does."""
    known: Any = None
    """Its value, where that is known while tracing."""


class Graph:
    """Subclasses rewrite it as it is built, in `results`."""

    def __init__(self, traced: Any, inputs: Sequence[Node]) -> None:
        self._made: dict[Any, Node] = {}
        self._with_effects: list[Node] = []  # such as a user's `jax.debug.print`
        self.outputs = self.inlined(traced, inputs)
        needed = {*self.outputs, *self._with_effects}
        for node in reversed(self._made.values()):
            if node in needed:
                needed.update(node.operands)
        self.nodes = [node for node in self._made.values() if node in needed]
        """Each comes after its operands."""

    def inlined(self, traced: Any, arguments: Sequence[Node]) -> list[Node]:
        jaxpr = traced.jaxpr
        constants = (
            self._constant(value, name.aval) for name, value in zip(jaxpr.constvars, traced.consts, strict=True)
        )
        nodes = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(atom: Any) -> Node:
            return self._constant(atom.val, atom.aval) if isinstance(atom, Literal) else nodes[atom]

        for equation in jaxpr.eqns:
            nodes.update(zip(equation.outvars, self.results(equation, list(map(read, equation.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def results(self, equation: Any, operands: list[Node]) -> list[Node]:
        primitive, settings, kinds = equation.primitive, equation.params, [name.aval for name in equation.outvars]
        if primitive.name == "jit":
            return self.inlined(settings["jaxpr"], operands)

        def apply(*values: Any) -> Any:
            return primitive.bind(*values, **primitive.get_bind_params(self.prepared(primitive.name, settings)))

        if not primitive.multiple_results:
            return [self.add(primitive.name, kinds[0], operands, apply, settings)]
        whole = self.add(primitive.name, None, operands, apply, settings)
        if equation.effects:
            self._with_effects.append(whole)
        return [
            self.add("part", kind, [whole], operator.itemgetter(part), {"part": part})
            for part, kind in enumerate(kinds)
        ]

    def prepared(self, operation: str, settings: Mapping[str, Any]) -> Mapping[str, Any]:
        """A primitive's settings as it is to be run."""
        return settings

    def add(self, operation: str, kind: Any, operands: Sequence[Node], apply: Any, settings: Any = None) -> Node:
        node = Node(operation, kind, operands, apply, settings or {}, any(operand.varies for operand in operands))
        return self._made.setdefault((operation, *operands, *node.settings.items()), node)

    def _constant(self, value: Any, kind: Any) -> Node:
        is_numeric = jnp.issubdtype(kind.dtype, jnp.number) or kind.dtype == bool
        known = np.asarray(value, kind.dtype) if is_numeric else None
        identity = known.tobytes() if known is not None else id(value)
        node = self.add("constant", kind, (), lambda: value, {"kind": kind, "identity": identity})
        node.known = known
        return node


def evaluated(
    nodes: Iterable[Node], values: dict[Node, Any], then: Callable[[Node, Any], Any] | None = None
) -> dict[Node, Any]:
    """The values, with those of the nodes added."""
    for node in nodes:
        value = node.apply(*(values[operand] for operand in node.operands))
        values[node] = then(node, value) if then else value
    return values
