"""Run a NumPyro model with chosen values, and find which inputs a JAX function's outputs depend on."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters.partial_eval import dce_jaxpr
from numpyro import handlers
from numpyro.contrib.control_flow.scan import scan_wrapper
from numpyro.distributions.batch_util import promote_batch_shape
from numpyro.ops.pytree import PytreeTrace

from ..definition import Data

Message = dict[str, Any]
"""NumPyro's record of one site."""


def trace_with(model: Callable[..., Any], data: Data, choose: Callable[[Message], Any]) -> dict[str, Message]:
    """The model's trace, with each value that `choose` gives. Inside `scan`, it is asked for one step's value."""
    seed = handlers.seed(rng_seed=0, hide_types=["control_flow"])
    with handlers.trace() as trace, seed, _ParallelScans(), handlers.substitute(substitute_fn=choose):
        model(**data)
    return dict(trace)


def is_unobserved(site: Message) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def step_of(site: Message) -> Any:
    """Which step of a `scan` a site is at; None outside one."""
    return site.get("infer", {}).get("_scan_current_index")


def at_step(site: Message, values: Any) -> Any:
    """The part of all a site's values that is wanted now."""
    return values if step_of(site) is None else jax.tree.map(lambda array: jnp.asarray(array)[step_of(site)], values)


def dependencies(function: Callable[..., dict[Any, Any]], inputs: dict[str, Any], *more: Any) -> dict[Any, frozenset]:
    """For each entry of `function(inputs, *more)`, the names of the inputs that it is computed from."""
    closed, outputs = jax.make_jaxpr(function, return_shape=True)(inputs, *more)
    input_names, output_names = (
        [path[0].key for path, _ in jax.tree.leaves_with_path(tree)] for tree in (inputs, outputs)
    )
    found = {}
    for name in outputs:
        _, used = dce_jaxpr(closed.jaxpr, [each == name for each in output_names])
        found[name] = frozenset(each for each, is_used in zip(input_names, used, strict=False) if is_used)
    return found


class _ParallelScans(handlers.Messenger):
    def process_message(self, message: Message) -> None:
        if message["type"] == "control_flow" and message["fn"] is scan_wrapper:
            message["fn"] = _scan


def _scan(body: Callable[..., Any], first: Any, inputs: Any, length: int | None, reverse: bool, **options: Any) -> Any:
    """NumPyro's `scan`, with all steps side by side if each passes on only what it has itself sampled.

    That holds for a Markov chain whose values are given, and derivatives through a loop are many times slower.
    """
    stack = options["substitute_stack"]
    if reverse or len(stack) > 1:
        return scan_wrapper(body, first, inputs, length, reverse, **options)
    length = len(jax.tree.leaves(inputs)[0]) if length is None else length

    def step(index: jax.Array, carry: Any, row: Any) -> tuple[Any, Any]:
        numbered = handlers.infer_config(body, config_fn=lambda _: {"_scan_current_index": index})
        with handlers.block(), handlers.trace() as trace:
            carry, output = handlers.substitute(numbered, substitute_fn=stack[0][1])(carry, row)
        return carry, (PytreeTrace(trace), output)

    def passed_on(given: dict[str, Any]) -> dict[str, Any]:
        return {"carry": jax.vmap(lambda index, row: step(index, given["carry"], row)[0])(steps, inputs)}

    steps, first = jnp.arange(length), jax.tree.map(jnp.asarray, first)
    if dependencies(passed_on, {"carry": first})["carry"]:
        return scan_wrapper(body, first, inputs, length, reverse, **options)
    after = passed_on({"carry": first})["carry"]
    before = jax.tree.map(lambda one, rest: jnp.concatenate([one[None].astype(rest.dtype), rest[:-1]]), first, after)
    _, (stacked, outputs) = jax.vmap(step)(steps, before, inputs)
    for site in stacked.trace.values():
        if site["type"] == "sample":
            site["fn"] = promote_batch_shape(site["fn"])
            lacking = len(site["fn"].shape()) - jnp.ndim(site["value"])
            site["value"] = jnp.expand_dims(site["value"], range(1, 1 + lacking))
    return (length, None, jax.tree.map(lambda carries: carries[-1], after)), (stacked, outputs)
