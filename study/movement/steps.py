"""What a path's steps say about their states, and how an animal strays from the straight line within a step.

When roaming, step t has a weight λ ~ Gamma(ν/2, ν/2). Its noise is N(0, Σ size²/λ), and within it the animal follows a
Brownian bridge whose variance has the same factor. Its detour is its distance from the straight line.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .plane import Vector
from .process import Process

_INSTANT = 1e-9  # of a step


class Bridge(NamedTuple):
    """Each fix's detour is `kept` times that of the fix before, plus normal noise."""

    kept: Any
    variance: Any
    """Of that noise, for a unit of diffusion; 0 at a location's time and at a repeated one"""

    @classmethod
    def at(cls, time: Any) -> Bridge:
        """For times in order, in steps. NumPy in gives NumPy out."""
        arrays = time.__array_namespace__()
        end, before = arrays.ceil(time), arrays.roll(time, 1)
        follows = (end == arrays.roll(end, 1)) & (arrays.arange(len(time)) > 0)
        since = arrays.where(follows, before, end - 1)
        kept = (end - time) / arrays.maximum(end - since, _INSTANT)
        variance = (time - since) * kept
        return cls(kept * follows, variance * (variance > _INSTANT))

    def detours(self, noise: jax.Array) -> jax.Array:
        """(fix, 2), from noise that has the variance of the diffusion over a whole step."""

        def follow(before: jax.Array, now: Any) -> tuple[jax.Array, jax.Array]:
            return (now[0] * before + now[1],) * 2

        return jax.lax.scan(follow, jnp.zeros(2), (self.kept, noise * jnp.sqrt(self.variance)[:, None]))[1]


class Steps(NamedTuple):
    """Arrays with an entry for each location: the step that ends there. Lengths are on the map."""

    depth: Any
    """-1 in padding, 0 at a segment's first location, 1 at its second, and 2 from then on"""
    step: Vector
    previous: Vector
    """Both are zero where there is none"""
    covariates: tuple[Any, ...] = ()
    shrink: Any = 1.0
    """The true area of a unit of area on the map"""
    knots: Any = 0.0
    """The number of the step's detours that have noise of their own"""
    detour_squares: Any = 0.0
    """The sum of squares of that noise, for a unit of diffusion"""

    @classmethod
    def of(cls, path: Vector, depth: Any, **others: Any) -> Steps:
        step = (path - one_before(path)) * (depth > 0)
        return cls(depth, step, one_before(step) * (depth > 0), **others)

    @property
    def dimensions(self) -> Any:
        """The number of normal variates that share the step's weight."""
        return 2.0 * (self.depth > 0) + 2 * self.knots

    def transitions(self, process: Process) -> list[list[Any]]:
        return process.transitions(self.depth > 1, self.covariates)

    def squares(self, process: Process, state: Any) -> Any:
        """Of those variates, standardised for a state of size 1 and a weight of 1."""
        squares = process.squares(state, self.step, self.previous)
        return squares if process.sizes is None else (squares + self.detour_squares / process.wandering) * self.shrink

    def log_likelihoods(self, process: Process, df: float | None) -> list[Any]:
        """In each state, with the weight integrated out, less `Process.log_scale` and a constant."""
        squares = [self.squares(process, state) for state in range(len(process.turns))]
        if process.sizes is None or df is None:
            return [-each / 2 for each in squares]
        return [
            df * jnp.log(size) - (df + self.dimensions) / 2 * jnp.log(df * size**2 + each)
            for size, each in zip(process.sizes, squares, strict=True)
        ]


def one_before(rows: Any) -> Any:
    return jax.tree.map(lambda array: jnp.roll(array, 1, axis=0), rows)
