"""The hidden chain of states: forward filtering, then backward smoothing and sampling. Time is the leading axis.

States count from 0 and index lists of arrays. `transitions[i][j]` is each step's chance of state j after state i;
where a track starts, it does not depend on i.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp

from .process import chosen

Transitions = Sequence[Sequence[Any]]


def filter_states(log_likelihoods: Sequence[Any], transitions: Transitions) -> tuple[list[jax.Array], jax.Array]:
    """P(state | steps so far), and each step's log likelihood given those before."""

    def step(before: list[jax.Array], now: Any) -> tuple[list[jax.Array], Any]:
        likelihoods, transitions = now
        joint = [each * expected for each, expected in zip(likelihoods, _expected(before, transitions), strict=True)]
        total = sum(joint)
        filtered = [each / total for each in joint]
        return filtered, (filtered, total)

    greatest = reduce(jnp.maximum, log_likelihoods)
    likelihoods = [jnp.exp(each - greatest) for each in log_likelihoods]
    _, (filtered, totals) = jax.lax.scan(step, _even(likelihoods), (likelihoods, transitions))
    return filtered, jnp.log(totals) + greatest


def smooth_states(
    filtered: Sequence[jax.Array], transitions: Transitions, uniforms: Any = 0.5
) -> tuple[list[jax.Array], jax.Array]:
    """P(state | all steps), and the sequence of states that `uniforms` draw."""

    def step(later: tuple[Any, ...], now: tuple[Any, ...]) -> tuple[Any, Any]:
        (smoothed, drawn), (filtered, transitions, uniform) = later, now
        looking_back = [
            [own * row[end] / expected for own, row in zip(filtered, transitions, strict=True)]
            for end, expected in enumerate(_expected(filtered, transitions))
        ]
        both = _expected(smoothed, looking_back), drawn_state(chosen(drawn, looking_back), uniform)
        return both, both

    # The first step's transitions come round to follow the last, where they say nothing.
    following = jax.tree.map(lambda each: jnp.roll(each, -1, axis=0), transitions)
    rows = list(filtered), following, jnp.broadcast_to(uniforms, filtered[0].shape)
    return jax.lax.scan(step, (_even(filtered), jnp.zeros_like(filtered[0][0])), rows, reverse=True)[1]


def drawn_state(chances: Sequence[Any], uniform: Any) -> jax.Array:
    """As a float, like the arrays that it is used with."""
    return sum((uniform >= below).astype(float) for below in accumulate(chances[:-1]))  # type: ignore[return-value]


def _expected(chances: Sequence[Any], transitions: Transitions) -> list[Any]:
    return [sum(p * row[end] for p, row in zip(chances, transitions, strict=True)) for end in range(len(chances))]


def _even(rows: Sequence[jax.Array]) -> list[jax.Array]:
    return [jnp.full_like(each[0], 1 / len(rows)) for each in rows]
