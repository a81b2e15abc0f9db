"""A GPU worker's task, on whatever device there is."""

from functools import partial

import jax
import pytest

from study import Compiled, Estimate, Study
from study.definition import Method
from study.design.seeds import Keys
from study.engines.accelerator import TooWideError
from study.runner.backlog import Backlog
from study.runner.batches import Position, Span
from study.runner.fitting import Fitter
from study.store.records import Outcome

SPANS = [Span(cell, {"centre": float(cell)}, range(150)) for cell in range(2)]


def simulate(key, centre=0.0):
    return {"y": centre + jax.random.normal(key)}, {}


class Echo(Method):
    fits_each_alone = True

    def __init__(self, check):
        self.check, self.sizes = check, []

    def fit(self, keys, data):
        self.sizes.append(len(keys))
        self.check(data["y"])
        return {"y": Estimate(data["y"])}

    def outline(self, data):
        return {"y": ()}


def outcomes(method, spans=SPANS):
    fitter, found = Fitter(Study(simulate, {"m": method}), {"m": method}, Keys(1)), []
    backlog = Backlog(partial(fitter.width, on_gpu=True), packed=True)
    backlog.add("m", spans)
    while batch := backlog.take(seconds=1):
        backlog.finish(batch, finished := fitter.run(batch, on_gpu=True))
        found += [
            ((part.cell, r), o) for part in finished.results for r, o in zip(part.replicates, part.outcome, strict=True)
        ]
    assert backlog.done == backlog.total == len(found) == len(dict(found))
    return [outcome for _, outcome in sorted(found)]


def test_a_group_is_padded_little_beyond_the_work_that_there_is(monkeypatch):
    sizes, fit = [], Compiled.fit
    monkeypatch.setattr(Compiled, "fit", lambda self, keys, data: sizes.append(len(keys)) or fit(self, keys, data))
    outcomes(Compiled(lambda y: {"y": y}), [SPANS[0]._replace(replicates=range(10))])
    assert sizes == [16]


@pytest.mark.parametrize(
    ("error", "refused"),
    [
        (lambda _: jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"), [300, 256, 128]),
        (lambda _: TooWideError(5), [300]),
    ],
)
def test_running_out_of_memory_narrows_every_later_group_and_fails_no_fit(error, refused):
    def check(y):
        if len(y) > 64:
            raise error(y)

    assert set(outcomes(method := Echo(check))) == {Outcome.OK}
    assert method.sizes == [*refused, 64, 64, 64, 64, 44]


@pytest.mark.parametrize("error", [ValueError, MemoryError])
def test_a_bad_replicate_is_found_by_halving_and_fails_alone(error):
    seen = []

    def check(y):
        seen.extend(y)
        if seen[100] in y:
            raise error

    found = outcomes(method := Echo(check))
    assert [place for place, outcome in enumerate(found) if outcome != Outcome.OK] == [100]
    assert len(method.sizes) < 20 or error is MemoryError


def test_a_group_that_passes_the_time_limit_is_tried_in_halves():
    backlog = Backlog(lambda *_: 512, packed=True)
    backlog.add("m", SPANS)
    assert not backlog.lose(backlog.take(1), Position(0, 0, 300, 0, 9, True), overdue="too slow")
    again = backlog.take(1)
    assert (again.fits, again.width, again.is_isolated) == (300, 256, False)
