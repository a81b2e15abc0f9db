"""Try a study's code in the driver, so that a mistake is reported before any worker starts."""

import math
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend.core import subjaxprs

from ..definition import Estimate, asked
from ..design.cells import each_level_once, spread
from ..design.loading import is_own_file, user_code
from ..design.resolving import Design
from ..errors import InputError
from ..io.levels import Levels, describe
from ..methods import Model
from ..store.comparing import Comparison
from ..store.records import Results
from .apart import Apart, CutShortError
from .batches import Batch, Span
from .checksums import entries_of
from .fitting import Fitter, element_names, summary_of
from .simulation import Simulator, structure_of

Outline = dict[str, tuple[int, ...]]

_DATA_SETS_TRIED = 16
_CELLS_TRIED = _DATA_SETS_COMPARED = 4
_SIMULATORS_TRIED = 24
_SECONDS_FOR_A_TRIAL = 30
_SECONDS_OF_REPEATS = 1

_Trial = tuple[Levels, int]


def outline_methods(fitter: Fitter, design: Design, apart: Apart) -> dict[str, Outline]:
    """The shape of each quantity that each method reports: the largest seen in a few cells.

    Traced code that fails in one cell is mistaken. Plain Python may fail on an unlucky data set or in a hard cell,
    which is a result; it is mistaken only if it fails wherever it is tried.
    """
    cells, trials = design.cells, _trials(design.cells)
    every_structure = list({structure_of(levels): levels for levels in cells}.values())
    if _is_users(fitter.study.simulate):
        _first_answer(partial(_output, fitter.simulator), trials)  # raises if the simulator fails in them all
        varied = [every_structure[place] for place in each_level_once(every_structure, _SIMULATORS_TRIED)]
        _require_reproducible(fitter.simulator, [*varied, *spread(cells, _CELLS_TRIED)])
    outlines: dict[str, Outline] = {}
    for name, method in design.methods.items():
        with user_code("The simulator fails"):
            traced = list(filter(fitter.simulator.is_compiled, spread(every_structure, _CELLS_TRIED)))
        if method.one_at_a_time:
            call = partial(apart.call, seconds=min(2 + (design.timeout or math.inf), _SECONDS_FOR_A_TRIAL))
            seen = _try_plain(call, name, trials, design)
        elif traced and not method.takes_any_data:
            seen = [_outline(fitter, name, levels, 0) for levels in traced]
        else:
            seen = [_first_answer(partial(_outline, fitter, name), trials)]
        if not method.one_at_a_time and _is_users(method.code()[0]):
            _first_answer(partial(_vet, fitter, name), trials[:_CELLS_TRIED])
        outlines[name] = dict(sorted(pair for one in seen for pair in _as_stored(fitter, one)))
    return outlines


def simulators_entries(simulator: Simulator, cells: Sequence[Levels]) -> list[str]:
    def entries(levels: Levels, replicate: int) -> list[str]:
        with user_code(f"The simulator fails at {describe(levels)}"):
            is_compiled, one = simulator.is_compiled(levels), range(replicate, replicate + 1)
            return entries_of(simulator.shapes(levels) if is_compiled else simulator.replicates(levels, one))

    return _first_answer(entries, _trials(cells))


def _trials(cells: Sequence[Levels]) -> list[_Trial]:
    some = spread(cells, _CELLS_TRIED)[::-1]
    return [(levels, replicate) for replicate in range(_DATA_SETS_TRIED) for levels in some][:_DATA_SETS_TRIED]


def _try_plain(call: Callable[..., Any], name: str, trials: Sequence[_Trial], design: Design) -> list[Outline]:
    """Fits a few data sets, and then again in the other order, which shows hidden state as well as randomness."""
    seen, fitted, comparison = [], list[tuple[_Trial, Results]](), Comparison(design.study.unrepeatable)
    with suppress(CutShortError):
        seen.append(_first_answer(partial(call, _outline, name), trials))
        began = time.monotonic()
        for trial in trials:
            if not fitted or time.monotonic() - began < _SECONDS_OF_REPEATS / 2:
                fitted.append((trial, call(_fit, name, *trial)))
        for trial, results in reversed(fitted):
            comparison.add(results, call(_fit, name, *trial), "", exact=True)
    if comparison.difference:
        quantity = comparison.quantity.partition("[")[0]
        raise InputError(
            f"Method {name} gives a different {quantity} each time that it fits the same data, so its replicates "
            "would depend on the workers. Draw its random numbers from an argument named rng, and carry nothing over "
            f'from one fit to the next. For a run time or the like, give Study(..., unrepeatable=["{quantity}"]).'
        )
    return seen


def _fit(fitter: Fitter, name: str, levels: Levels, replicate: int) -> Results:
    return fitter.run(Batch(name, (Span(0, levels, range(replicate, replicate + 1)),))).results[0]


def uneven_entries(fitter: Fitter, cells: Sequence[Levels]) -> list[str]:
    """The numeric entries of the data whose shape differs between a cell's replicates, if any method is compiled."""
    compiled = [name for name, method in fitter.methods.items() if not method.one_at_a_time]
    uneven: dict[str, None] = {}
    for levels in spread(cells, _CELLS_TRIED) if compiled else ():
        with suppress(Exception):  # a failure in a hard cell is a result
            if not fitter.simulator.is_compiled(levels):
                data = fitter.simulated(compiled[0], [Span(0, levels, range(_DATA_SETS_COMPARED))]).data
                uneven |= dict.fromkeys(name for name, values in data.items() if _is_uneven(values))
    return list(uneven)


def _is_uneven(values: np.ndarray) -> bool:
    return values.dtype == object and len(set(map(np.shape, values))) > 1


def _is_users(function: Any) -> bool:
    """Whether it needs the checks that this package's own tests make of its simulators and models."""
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return not code or not is_own_file(code.co_filename)


def _vet(fitter: Fitter, name: str, levels: Levels, replicate: int) -> None:
    with user_code(f"The simulator fails at {describe(levels)}"):
        data, truth = fitter.simulated(name, [Span(0, levels, range(replicate, replicate + 1))]).take(0)
    method = fitter.methods[name]
    with user_code(f"Method {name} fails at {describe(levels)}"):
        if _as_text(_constants(method.traced, data)) != _as_text(_constants(method.traced, data)):
            raise InputError(
                "it draws random numbers outside JAX, and compiling would freeze them for every replicate. "
                "Draw them from an argument named key or, in a model, with numpyro.sample"
            )
        if isinstance(method, Model):
            method.vet(data, truth)


def _as_stored(fitter: Fitter, shapes: Outline) -> Iterator[tuple[str, tuple[int, ...]]]:
    for quantity, shape in shapes.items():
        if shape and fitter.study.pools(quantity):
            yield quantity, (math.prod(shape),)
        else:
            yield from ((element, ()) for element in element_names(quantity, shape))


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


def _first_answer[Answer](attempt: Callable[[Levels, int], Answer], trials: Iterable[_Trial]) -> Answer:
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
        if simulator.is_compiled(levels) and not method.takes_any_data and not fitter.calibrations:
            data, truth = simulator.shapes(levels)
        else:
            data, truth = fitter.simulated(name, [Span(0, levels, range(replicate, replicate + 1))]).take(0)
    with user_code(f"Method {name} fails at {describe(levels)}"):
        with asked.set(fitter.asked):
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
    words = simulator.keys.words(levels, range(replicate, replicate + 1))[0]
    with user_code(f"The simulator fails at {describe(levels)}"):
        if simulator.is_compiled(levels):
            return _as_text(_constants(partial(simulator.call, levels=levels), words))
        return _as_text(jax.tree.leaves(simulator.call(words, levels)))


def _constants(function: Callable[[Any], Any], argument: Any) -> list[Any]:
    traced = jax.make_jaxpr(lambda argument: function(argument))(argument)  # a new function is traced anew
    found, programs = list(traced.consts), [traced.jaxpr]
    for program in programs:
        atoms = [*program.outvars, *(atom for step in program.eqns for atom in step.invars)]
        found += [atom.val for atom in atoms if hasattr(atom, "val")]
        programs += subjaxprs(program)
    return found


def _as_text(values: Iterable[Any]) -> list[str]:
    arrays = (
        np.asarray(jax.random.key_data(value) if "key" in str(getattr(value, "dtype", "")) else value)
        for value in values
    )
    return [re.sub(r" at 0x\w+", "", repr(array.tolist())) for array in arrays]
