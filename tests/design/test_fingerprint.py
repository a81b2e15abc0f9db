"""What the hashes alone see. It decides whether a store too large to recompute may be extended unasked."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from study.design.resolving import prepare
from study.store.comparing import changes_between

EDITS = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "edits.py"))
NOT_IN_THE_CODE = ("a file read in the fit", "a cached file", "a script", "a rare use of a file", "an import by name")
NOT_IN_THE_CODE += ("a rare use of a file that the simulator has cached",)
NOT_IN_THE_CODE += ("an environment variable", "a prior's default", "the seed")
UNSEEN = ("a comment", "a docstring", "broken lines", "a type hint", "a renamed local", "an unrelated function")
UNSEEN += ("an unrelated neighbour", "a new method")


@pytest.fixture
def edits_seen(tmp_path, monkeypatch):
    monkeypatch.setenv("EDITED", "")
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "library")])

    def seen(edit):
        old, new = (prepare(EDITS["write_project"](tmp_path, edit, edited=it), [], {}).identity for it in (False, True))
        parts = [(old["simulator"], new["simulator"]), (old["methods"]["m"], new["methods"]["m"])]
        return [said for pair in parts for said in changes_between(*pair, "m").edits]

    return seen


@pytest.mark.parametrize("name", [name for name in EDITS["CHANGING"] if name not in NOT_IN_THE_CODE])
def test_an_edit_to_the_code_is_seen(edits_seen, name):
    assert edits_seen(EDITS["CHANGING"][name])


@pytest.mark.parametrize("name", UNSEEN)
def test_an_edit_that_cannot_matter_is_not(edits_seen, name):
    assert edits_seen(EDITS["HARMLESS"][name]) == []


def test_what_changed_is_named(edits_seen):
    assert edits_seen(EDITS["CHANGING"]["a neighbour"]) == ["its code has changed (pull)"]


@pytest.mark.parametrize(
    "use",
    ["HELD.setdefault(1, 2)", "HELD[1] = 2", "global HELD; HELD = HELD or {1: 2}"],
    ids=["call", "item", "global"],
)
def test_a_cache_may_fill(edits_seen, use):
    assert edits_seen((f"HELD = {{}}\ndef k():\n    {use}", "k() or y[0]", "HELD = {}", "HELD = {1: 2}")) == []


@pytest.mark.parametrize(
    ("template", "old", "new"),
    [
        ("stats.multivariate_normal([0, 0], {})", "7", "8"),
        ("dist.Normal(0, {}).expand([2])", "7", "8"),
        ("numpyro.handlers.condition(neighbour.pull, data=dict(a={}))", "7", "8"),
        ("np.vectorize(lambda x: {} * x)", "7", "8"),
        ("jax.jit(lambda x: {} * x)", "7", "8"),
        ("jax.random.key({})", "7", "8"),
        ("[(lambda k: lambda x: k * x)(k) for k in {}]", "(1, 2)", "(2, 1)"),
    ],
)
def test_a_change_within_a_librarys_object_is_seen(edits_seen, template, old, new):
    before, after = (f"K = {template.format(value)}" for value in (old, new))
    assert edits_seen((before, "K", before, before)) == []
    assert edits_seen((before, "K", before, after))


def test_fingerprints_are_the_same_in_a_fresh_process(edits_seen, tmp_path):
    top = (
        "from numpy.random import normal\nK = stats.norm(0, 1), normal, {'a', 'b', 'c'}, jax.grad(abs), stats.ttest_ind"
    )
    designs = ["counts", "movement", str(EDITS["write_project"](tmp_path, (top, "K", "", ""), edited=False))]
    script = f"from study.design.resolving import prepare; print([prepare(d, [], {{}}).identity for d in {designs}])"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str([prepare(name, [], {}).identity for name in designs])
