"""Try a study's code in the driver, so that a mistake is reported before any worker starts."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np

from ..definition import Estimate
from ..design.cells import Levels, describe, spread
from ..design.loading import is_own_file, user_code
from ..design.seeds import key_words
from ..errors import InputError
from ..methods import Model
from .batches import Span
from .fitting import Fitter, element_names, summary_of
from .simulation import Simulator, structure_of

Outline = dict[str, tuple[int, ...]]

_DATA_SETS_TRIED = 16
_CELLS_TRIED = _DATA_SETS_COMPARED = 4
_SIMULATORS_TRIED = 24


def outline_methods(fitter: Fitter, cells: Sequence[Levels]) -> dict[str, Outline]:
    """The shape of each quantity that each method reports: the largest seen in a few cells.

    Traced code that fails in one cell is mistaken. Plain Python may fail on an unlucky data set or in a hard cell,
    which is a result; it is mistaken only if it fails wherever it is tried.
    """
    every_structure = list({structure_of(levels): levels for levels in cells}.values())
    structures, some_cells = spread(every_structure, _CELLS_TRIED), spread(cells, _CELLS_TRIED)
    trials = [(levels, replicate) for replicate in range(_DATA_SETS_TRIED) for levels in some_cells[::-1]]
    trials = trials[:_DATA_SETS_TRIED]
    if _is_users(fitter.study.simulate):
        _first_answer(partial(_output, fitter.simulator), trials)  # raises if the simulator fails in them all
        _require_reproducible(fitter.simulator, [*_each_level_once(every_structure), *some_cells])
    outlines: dict[str, Outline] = {}
    for name, method in fitter.methods.items():
        with user_code("The simulator fails"):
            traced = [levels for levels in structures if fitter.simulator.is_compiled(levels)]
        if traced and not method.one_at_a_time:
            seen = [_outline(fitter, name, levels, 0) for levels in traced]
        else:
            seen = [_first_answer(partial(_outline, fitter, name), trials)]
        if isinstance(method, Model) and _is_users(method.model):
            _first_answer(partial(_vet, fitter, name, method), trials[:_CELLS_TRIED])
        outlines[name] = dict(sorted(pair for one in seen for pair in _as_stored(fitter, one)))
    return outlines


def uneven_entries(fitter: Fitter, cells: Sequence[Levels]) -> list[str]:
    """The numeric entries of the data whose shape differs between a cell's replicates, if any method is compiled."""
    compiled = [name for name, method in fitter.methods.items() if not method.one_at_a_time]
    uneven: dict[str, None] = {}
    for levels in spread(cells, _CELLS_TRIED) if compiled else ():
        with suppress(Exception):  # a failure in a hard cell is a result
            if not fitter.simulator.is_compiled(levels):
                data = fitter.simulated(compiled[0], [Span(0, levels, range(_DATA_SETS_COMPARED))]).data
                uneven |= dict.fromkeys(name for name, values in data.items() if values.dtype == object)
    return list(uneven)


def _is_users(function: Any) -> bool:
    """Whether it needs the checks that this package's own tests make of its simulators and models."""
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return not code or not is_own_file(code.co_filename)


def _vet(fitter: Fitter, name: str, model: Model, levels: Levels, replicate: int) -> None:
    with user_code(f"The simulator fails at {describe(levels)}"):
        data, truth = fitter.simulated(name, [Span(0, levels, range(replicate, replicate + 1))]).take(0)
    with user_code(f"Method {name} fails at {describe(levels)}"):
        model.vet(data, truth)


def _as_stored(fitter: Fitter, shapes: Outline) -> Iterator[tuple[str, tuple[int, ...]]]:
    for quantity, shape in shapes.items():
        if shape and fitter.study.pools(quantity):
            yield quantity, (math.prod(shape),)
        else:
            yield from ((element, ()) for element in element_names(quantity, shape))


def _each_level_once(structures: Sequence[Levels]) -> list[Levels]:
    """Cells that between them have every level on which a simulator could branch, text levels first."""
    cell_with = {pair: levels for levels in structures for pair in structure_of(levels)}
    pairs = sorted(cell_with, key=lambda pair: not isinstance(pair[1], str | bool))
    return [cell_with[pair] for pair in pairs][:_SIMULATORS_TRIED]


def _require_reproducible(simulator: Simulator, cells: Iterable[Levels]) -> None:
    """Random numbers from elsewhere would be frozen into compiled code, making every replicate the same."""
    for levels in {describe(levels): levels for levels in cells}.values():
        try:
            is_reproducible = _output(simulator, levels, 0) == _output(simulator, levels, 0)
        except InputError:  # a failure in a hard cell is a result
            continue
        if not is_reproducible:
            raise InputError(
                f"The simulator gives different data for the same key, at {describe(levels)}. Draw every random "
                "number from its first argument: a JAX key, or a NumPy generator if you name it rng."
            )


def _first_answer[Answer](attempt: Callable[[Levels, int], Answer], trials: Iterable[tuple[Levels, int]]) -> Answer:
    errors = []
    for levels, replicate in trials:
        try:
            return attempt(levels, replicate)
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _outline(fitter: Fitter, name: str, levels: Levels, replicate: int) -> Outline:
    method, simulator = fitter.methods[name], fitter.simulator
    with user_code(f"The simulator fails at {describe(levels)}"):
        if simulator.is_compiled(levels) and not method.one_at_a_time and not fitter.calibrations:
            data, truth = simulator.shapes(levels)
        else:
            data, truth = fitter.simulated(name, [Span(0, levels, range(replicate, replicate + 1))]).take(0)
    with user_code(f"Method {name} fails at {describe(levels)}"):
        shapes = method.outline(data)
        if calibration := fitter.calibrations.get(name):
            truth = calibration.draw(jax.random.key(0), data, levels).truth
            return {quantity: np.shape(truth[quantity]) for quantity in calibration.ranked(truth)}
        fields = len(Estimate._fields)
        blank = {quantity: Estimate(*np.ones((fields, 1, *shape))) for quantity, shape in shapes.items()}
        truths = {quantity: np.ones((1, *np.shape(value))) for quantity, value in truth.items()}
        with np.errstate(all="ignore"):
            scored = fitter.scored(blank, truths)
        for quantity, estimate in scored.items():
            if np.size(estimate.estimate):  # raises if the truth cannot be set beside the estimate
                summary_of(quantity, estimate, truths.get(quantity))
        return {quantity: np.shape(estimate.estimate)[1:] for quantity, estimate in scored.items()}


def _output(simulator: Simulator, levels: Levels, replicate: int) -> list[str]:
    """As text: what a plain simulator returns, or the constants that tracing leaves in a compiled one."""
    words = key_words(simulator.seed, levels, range(replicate, replicate + 1))[0]
    with user_code(f"The simulator fails at {describe(levels)}"):
        if simulator.is_compiled(levels):
            traced = jax.make_jaxpr(lambda words: simulator.call(words, levels))(words)
            literals = [atom.val for step in traced.eqns for atom in step.invars if hasattr(atom, "val")]
            values = [*traced.consts, *literals]
        else:
            values = jax.tree.leaves(simulator.call(words, levels))
        arrays = (np.asarray(value) for value in values if "key" not in str(getattr(value, "dtype", "")))
        return [re.sub(r" at 0x\w+", "", repr(array.tolist())) for array in arrays]
