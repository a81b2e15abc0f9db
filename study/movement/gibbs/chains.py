"""The chains of independent fits: advance several side by side, and keep a record of each that stays small."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ...engines.accelerator import on_accelerator, on_cpu, padded_width
from ...engines.lanes import FOR_CPU, lanes_for, shapes_of
from ..tracks import Tracks
from .jumps import Moves
from .kernel import GibbsKernel, GibbsState
from .layout import Layout
from .packing import Grid, pack
from .path import Path
from .updates import Draw

DRAWS_A_STRETCH = 25
_OF_FIXES = "weights", "detours"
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


class PathDraws(NamedTuple):
    """Joint draws, along the last axis. All but the first are None unless roaming."""

    shifts: np.ndarray
    """(location, 2, draw) from `Tracks.rough_path`"""
    states: Any = None
    """(location, draw) from 0"""
    detours: Any = None
    """(fix, 2, draw) the animal's position at each fix, less the straight line between the locations"""
    diffusion: Any = None
    """(location, draw) the variance, in each coordinate of the map, that Brownian motion gains in the step"""
    psi: Any = None
    """(multiplier, member, draw)"""


class Stretch(NamedTuple):
    """What is kept of some consecutive sweeps."""

    draws: dict[str, np.ndarray]
    """(member, chain, draw)"""
    chances: np.ndarray
    """(location, state) the mean probability of each state but the last"""
    path: PathDraws | None
    """Each chain's, after the last sweep"""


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

    def attend(self, needs: Moves) -> None:
        assert self.state is not None
        self.state = self.state._replace(needs=needs)

    def thin(self) -> None:
        """Keep every second draw. The oldest go altogether, since chains that need this many also settle late."""
        kept = self.stretches[len(self.stretches) // 16 * 2 + len(self.stretches) % 2 :]
        self.stretches = [
            Stretch(
                {name: np.concatenate([draws, new.draws[name]], -1)[..., 1::2] for name, draws in old.draws.items()},
                (old.chances + new.chances) / 2,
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
        self.layout, self.grid, self.fix_grid = pack(self.tracks, members, chains, leg.kernel.walk.roaming)
        bounds = np.searchsorted(self.tracks.animal, members * np.arange(len(records) + 1))
        fix_bounds = np.searchsorted(self.tracks.fix_times(), bounds)
        self.places = {
            record: (place, slice(*bounds[place : place + 2]), slice(*fix_bounds[place : place + 2]))
            for place, record in enumerate(records)
        }

    @cached_property
    def rough_path(self) -> np.ndarray:
        return np.asarray(self.tracks.rough_path())

    def run(self, paths: bool) -> Iterator[None]:
        """Add the leg's stretches to each record. Yields after every stretch, of warm-up too."""
        leg, layout = self.leg, jax.device_put(self.layout)
        state = _start(leg.kernel, self.key, layout, leg.warmup * DRAWS_A_STRETCH)._replace(**self.resumed())
        for index in range(-leg.warmup, leg.stretches):
            state, draws, chances = _advance_on_cpu(leg.kernel, state, layout, leg.thinning)
            if index >= 0:
                self.record(jax.device_get(draws), chances, state.path if paths else None)
            else:
                jax.block_until_ready(chances)
            yield
        self.keep(_lasting(state))

    def record(self, draws: Draw, chances: list[jax.Array], path: Path | None) -> None:
        named = draws.named(self.leg.kernel.walk)
        means = np.stack([self.grid.collect(each).mean(1, dtype=np.float32) for each in chances], axis=1)
        drawn = None if path is None else self._path_draws(self._each_field(path._replace(weights=None), Grid.collect))
        for record, (place, rows, fixes) in self.places.items():
            own = None if drawn is None else PathDraws(drawn.shifts[rows])
            if drawn is not None and own is not None and drawn.states is not None:
                within = drawn.states[rows], drawn.detours[fixes], drawn.diffusion[rows], draws.psi[:, place, ..., -1]
                own = PathDraws(own.shifts, *within)
            record.stretches.append(Stretch({name: values[place] for name, values in named.items()}, means[rows], own))

    def _path_draws(self, path: Path) -> PathDraws:
        shifts = (np.stack([path.locations.x, path.locations.y], axis=1) - self.rough_path[..., None]).astype(
            np.float32
        )
        if path.detours is None:
            return PathDraws(shifts)
        states = np.where(self.tracks.first[:, None], np.roll(path.states, -1, axis=0), path.states).astype(np.int8)
        detours = np.stack([path.detours.x, path.detours.y], axis=1, dtype=np.float32)
        return PathDraws(shifts, states, detours, path.diffusion.astype(np.float32))

    def _each_field(self, path: Path, change: Callable[..., Any]) -> Path:
        """Apply `change(grid, array)` to every array."""
        grids = {name: self.fix_grid if name in _OF_FIXES else self.grid for name in Path._fields}
        return Path(*(jax.tree.map(partial(change, grids[name]), part) for name, part in path._asdict().items()))

    def keep(self, state: GibbsState) -> None:
        path = self._each_field(state.path, Grid.collect)._asdict()
        for record, (place, rows, fixes) in self.places.items():
            own = (jax.tree.map(itemgetter(fixes if name in _OF_FIXES else rows), path[name]) for name in path)
            record.state = state._replace(
                draw=jax.tree.map(partial(np.take, indices=[place], axis=1), state.draw),
                path=Path(*own),
                jump_sizes=jax.tree.map(partial(np.take, indices=[place], axis=1), state.jump_sizes),
                step_sizes=jax.tree.map(itemgetter(slice(place, place + 1)), state.step_sizes),
            )

    def resumed(self) -> dict[str, Any]:
        """The fields of the state in which the last leg left the chains."""
        if self.records[0].state is None:
            return {}

        def joined(name: str, axis: int = 0) -> Any:
            parts = (getattr(record.state, name) for record in self.records)
            return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis), *parts)

        path = joined("path")
        weights = jax.tree.map(partial(self.fix_grid.spread, padding=1), path.weights)
        path = self._each_field(path._replace(weights=None), Grid.spread)._replace(weights=weights)
        resumed = {"draw": joined("draw", axis=1), "path": path, "step_sizes": joined("step_sizes")}
        resumed["needs"] = self.records[0].state.needs
        return resumed | ({"jump_sizes": sizes} if (sizes := joined("jump_sizes", axis=1)) else {})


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
        state, draws, chances = _advance_in_lanes(leg.kernel, state, layout, leg.thinning)
        if index >= 0:
            for ensemble, stretch in apart((draws, chances, state.path if paths else None)):
                ensemble.record(*stretch)
    for ensemble, last in apart(_lasting(state)):
        ensemble.keep(last)


def _lasting(state: GibbsState) -> GibbsState:
    return jax.device_get(state._replace(key=None, chances=None))


def cells_of(tracks: Tracks, records: Sequence[ChainRecord]) -> int:
    """The work of one sweep of one chain over these fits, padding included."""
    chosen = np.isin(tracks.animal, np.concatenate([record.animals for record in records]))
    return int(np.prod(Grid.of(tracks.first[chosen]).shape))


def _advance(kernel: GibbsKernel, state: GibbsState, layout: Layout, thinning: int) -> tuple[GibbsState, Draw, Any]:
    """One stretch: the new state, the draws along a last axis, and the mean probabilities of the states."""

    def sweep(index: jax.Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, draws, total = carry
        state = kernel.sample(state, layout)
        draws = jax.tree.map(lambda past, now: past.at[index // thinning].set(now), draws, state.draw)
        return state, draws, jax.tree.map(jnp.add, total, state.chances)

    draws = jax.tree.map(lambda now: jnp.zeros((DRAWS_A_STRETCH, *now.shape)), state.draw)
    sweeps = DRAWS_A_STRETCH * thinning
    state, draws, total = jax.lax.fori_loop(
        0, sweeps, sweep, (state, draws, jax.tree.map(jnp.zeros_like, state.chances))
    )
    return state, jax.tree.map(lambda past: jnp.moveaxis(past, 0, -1), draws), [each / sweeps for each in total]


_start = jax.jit(GibbsKernel.init, static_argnums=0)
_start_in_lanes = jax.jit(jax.vmap(GibbsKernel.init, (None, 0, 0, None)), static_argnums=0)
_advance_on_cpu = jax.jit(_advance, static_argnums=0, compiler_options=FOR_CPU)
_advance_in_lanes = jax.jit(jax.vmap(_advance, (None, 0, 0, None)), static_argnums=0)
