"""The chains of independent fits: advance several side by side, and keep a record of each that stays small."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...engines.accelerator import on_accelerator, on_cpu, padded_width
from ...engines.lanes import lanes_for, shapes_of
from ..plane import Vector
from ..tracks import Tracks
from .kernel import Draw, GibbsKernel, GibbsState
from .layout import Grid, Layout, pack

DRAWS_A_STRETCH = 25
_FEWEST_LANES_FOR_ACCELERATOR = 256
_CELLS_THAT_FILL_IT = 2**21


class Leg(NamedTuple):
    """The sweeps from one check of convergence to the next."""

    kernel: GibbsKernel
    warmup: int
    """Stretches to discard first"""
    stretches: int
    thinning: int = 1

    @property
    def sweeps(self) -> int:
        return (self.warmup + self.stretches) * DRAWS_A_STRETCH * self.thinning


class Stretch(NamedTuple):
    """What is kept of some consecutive sweeps."""

    draws: dict[str, np.ndarray]
    """(member, chain, draw)"""
    transient: np.ndarray
    """(location,) the mean probability of the transient state"""
    path: np.ndarray | None
    """(location, 2, chain) after the last sweep, less the rough path"""


@dataclass(eq=False)
class ChainRecord:
    """One fit: its animals, the last state of its chains with one row for each location or fix, and its past."""

    animals: np.ndarray
    state: GibbsState | None = None
    stretches: list[Stretch] = field(default_factory=list)

    def draws(self) -> dict[str, np.ndarray]:
        """(member, chain, draw)"""
        parts = [stretch.draws for stretch in self.stretches]
        return {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}

    def thin(self) -> None:
        """Keep every second draw. The oldest go altogether, since chains that need this many also settle late."""
        kept = self.stretches[len(self.stretches) // 16 * 2 + len(self.stretches) % 2 :]
        self.stretches = [
            Stretch(
                {name: np.concatenate([draws, new.draws[name]], -1)[..., 1::2] for name, draws in old.draws.items()},
                (old.transient + new.transient) / 2,
                new.path,
            )
            for old, new in zip(kept[::2], kept[1::2], strict=True)
        ]


class Ensemble:
    """Fits of one data set that run a leg together, from one key.

    A record may be listed again to fill the lanes; one of its places counts.
    """

    def __init__(self, tracks: Tracks, records: Sequence[ChainRecord], chains: int, key: jax.Array, leg: Leg) -> None:
        self.records, self.key, self.leg = records, key, leg
        self.tracks = tracks.of_animals(np.concatenate([record.animals for record in records]))
        members = len(records[0].animals)
        self.layout, self.grid = pack(self.tracks, members, chains)
        self.bounds = np.searchsorted(self.tracks.animal, members * np.arange(len(records) + 1))
        self.places = {record: place for place, record in enumerate(records)}

    def run(self, paths: bool) -> Iterator[None]:
        """Add the leg's stretches to each record. Yields after every stretch, of warm-up too."""
        leg, layout = self.leg, jax.device_put(self.layout)
        state = _start(leg.kernel, self.key, layout, leg.warmup * DRAWS_A_STRETCH)._replace(**self.resumed())
        for index in range(-leg.warmup, leg.stretches):
            state, draws, transient = _advance_on_cpu(leg.kernel, state, layout, leg.thinning)
            if index >= 0:
                self.record(jax.device_get(draws), transient, state.path if paths else None)
            else:
                transient.block_until_ready()
            yield
        self.keep(_lasting(state))

    def record(self, draws: Draw, transient: jax.Array, path: Vector | None) -> None:
        named = draws.named()
        mean = self.grid.collect(transient).mean(1, dtype=np.float32)
        shift = None
        if path is not None:
            parts = zip(jax.tree.leaves(path), jax.tree.leaves(self.layout.start), strict=True)
            shift = np.stack([self.grid.collect(np.subtract(*part)) for part in parts], axis=1, dtype=np.float32)
        for record, place in self.places.items():
            rows = slice(*self.bounds[place : place + 2])
            own = {name: values[place] for name, values in named.items()}
            record.stretches.append(Stretch(own, mean[rows], None if shift is None else shift[rows]))

    def keep(self, state: GibbsState) -> None:
        chains, regular = self.layout.chains, self.tracks.time is None
        path = jax.tree.map(self.grid.collect, state.path)
        weights = jax.tree.map(self.grid.collect if regular else lambda part: part.reshape(-1, chains), state.weights)
        fix_bounds = np.searchsorted(self.tracks.fix_times(), self.bounds)

        def part(arrays: Any, bounds: Sequence[int] | np.ndarray) -> Any:
            return jax.tree.map(lambda array: array[bounds[0] : bounds[1]], arrays)

        for record, place in self.places.items():
            record.state = state._replace(
                draw=jax.tree.map(partial(np.take, indices=[place], axis=1), state.draw),
                path=part(path, self.bounds[place:]),
                weights=part(weights, fix_bounds[place:]),
                step_sizes=part(state.step_sizes, (place, place + 1)),
            )

    def resumed(self) -> dict[str, Any]:
        """The fields of the state in which the last leg left the chains."""
        if self.records[0].state is None:
            return {}

        def joined(name: str, axis: int = 0) -> Any:
            parts = (getattr(record.state, name) for record in self.records)
            return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis), *parts)

        to_lanes = partial(self.grid.spread, padding=1) if self.tracks.time is None else np.ravel
        return {
            "draw": joined("draw", axis=1),
            "path": jax.tree.map(self.grid.spread, joined("path")),
            "weights": jax.tree.map(to_lanes, joined("weights")),
            "step_sizes": joined("step_sizes"),
        }


def run_side_by_side(ensembles: Iterable[Ensemble], paths: bool) -> None:
    """On an accelerator. Each ensemble gets the random numbers that it would alone, and a few do go alone."""
    alike = defaultdict(list)
    for ensemble in ensembles:
        alike[ensemble.leg, shapes_of(ensemble.layout)].append(ensemble)
    for some in alike.values():
        with on_cpu(when=len(some) * some[0].layout.depth.shape[1] < _FEWEST_LANES_FOR_ACCELERATOR):
            if on_accelerator():
                _run_alike(some, paths)
            else:
                deque(chain.from_iterable(ensemble.run(paths) for ensemble in some), maxlen=0)


def _run_alike(ensembles: Sequence[Ensemble], paths: bool) -> None:
    leg, cells = ensembles[0].leg, ensembles[0].layout.depth.size
    width = padded_width(max(len(ensembles), lanes_for(cells, 256, numbers=_CELLS_THAT_FILL_IT)))
    lanes = np.arange(width) % len(ensembles)

    def stacked(each: list[Any]) -> Any:
        return jax.tree.map(lambda *arrays: jax.device_put(np.stack([arrays[lane] for lane in lanes])), *each)

    def apart(arrays: Any) -> Iterator[tuple[Ensemble, Any]]:
        arrays = jax.device_get(arrays)
        return ((ensemble, jax.tree.map(itemgetter(lane), arrays)) for lane, ensemble in enumerate(ensembles))

    layout, bits = stacked([(each.layout, jax.random.key_data(each.key)) for each in ensembles])
    state = _start_in_lanes(leg.kernel, jax.random.wrap_key_data(bits), layout, leg.warmup * DRAWS_A_STRETCH)
    state = state._replace(**stacked([each.resumed() for each in ensembles]))
    for index in range(-leg.warmup, leg.stretches):
        state, draws, transient = _advance_in_lanes(leg.kernel, state, layout, leg.thinning)
        if index >= 0:
            for ensemble, stretch in apart((draws, transient, state.path if paths else None)):
                ensemble.record(*stretch)
    for ensemble, last in apart(_lasting(state)):
        ensemble.keep(last)


def _lasting(state: GibbsState) -> GibbsState:
    return jax.device_get(state._replace(key=None, transient=None))


def cells_of(tracks: Tracks, records: Sequence[ChainRecord]) -> int:
    """The work of one sweep of one chain over these fits, padding included."""
    chosen = np.isin(tracks.animal, np.concatenate([record.animals for record in records]))
    return int(np.prod(Grid.of(tracks.first[chosen]).shape))


def _advance(kernel: GibbsKernel, state: GibbsState, layout: Layout, thinning: int) -> tuple[GibbsState, Draw, Any]:
    """One stretch: the new state, the draws along a last axis, and the mean probability of the transient state."""

    def sweep(index: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, draws, total = carry
        state = kernel.sample(state, layout)
        draws = jax.tree.map(lambda past, now: past.at[index // thinning].set(now), draws, state.draw)
        return state, draws, total + state.transient

    draws = jax.tree.map(lambda now: jnp.zeros((DRAWS_A_STRETCH, *now.shape)), state.draw)
    sweeps = DRAWS_A_STRETCH * thinning
    state, draws, total = jax.lax.fori_loop(0, sweeps, sweep, (state, draws, jnp.zeros_like(state.transient)))
    return state, jax.tree.map(lambda past: jnp.moveaxis(past, 0, -1), draws), total / sweeps


_start = jax.jit(GibbsKernel.init, static_argnums=0)
_start_in_lanes = jax.jit(jax.vmap(GibbsKernel.init, (None, 0, 0, None)), static_argnums=0)
_advance_on_cpu = jax.jit(_advance, static_argnums=0, compiler_options={"xla_cpu_prefer_vector_width": 512})
_advance_in_lanes = jax.jit(jax.vmap(_advance, (None, 0, 0, None)), static_argnums=0)
