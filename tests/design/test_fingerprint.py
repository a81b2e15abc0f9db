import subprocess
import sys

import pytest

from study.design.resolving import differences, prepare

CODE = """
import numpy as np
from study import Study
import neighbour

WEIGHTS = np.array([1.0, 2.0])

def shift(y):
    return y + 1

def simulate(rng, centre=0.0):
    return {"y": shift(rng.normal(centre, size=2))}, {"centre": centre}

def scaled(factor):
    return lambda y: {"centre": factor * neighbour.total(y * WEIGHTS)}

STUDY = Study(simulate, {"first": scaled(2)})
"""


@pytest.fixture
def identity_of(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def identity(code=CODE, neighbour="def total(y):\n    return y.sum()\n"):
        sys.modules.pop("neighbour", None)
        (tmp_path / "mine.py").write_text(code)
        (tmp_path / "neighbour.py").write_text(neighbour)
        (tmp_path / "mine.yaml").write_text("study: mine.py")
        return prepare(tmp_path / "mine.yaml", [], {}).identity

    return identity


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("y + 1", "y + 2.0", "the simulator has changed (shift"),
        ("2.0]", "3.00]", "WEIGHTS"),
        ("scaled(2)", "scaled(30)", "method first"),
    ],
)
def test_a_change_is_found_and_named(identity_of, old, new, named):
    (difference,) = differences(identity_of(), identity_of(CODE.replace(old, new)))
    assert named in difference


def test_a_change_in_a_neighbouring_file_is_found(identity_of):
    (difference,) = differences(identity_of(), identity_of(neighbour="def total(y):\n    return y.mean()\n"))
    assert "total" in difference


def test_comments_layout_and_new_methods_change_nothing(identity_of):
    edited = CODE.replace("    return y + 1", '    """Shift."""\n    # why\n    return (y+1)')
    edited = edited.replace('{"first"', '{"second": lambda y: {"centre": y[0]}, "first"')
    assert differences(identity_of(), identity_of(edited)) == []


@pytest.mark.parametrize(
    ("template", "old", "new"),
    [
        ("stats.{}(0, 1)", "norm", "cauchy"),
        ("stats.multivariate_normal([0, 0], {})", 1, 2),
        ("dist.Normal(0, {}).expand([2])", 1, 10),
        ("numpyro.handlers.condition(shift, data=dict(a={}))", 1, 2),
        ("np.vectorize(lambda x: {} * x)", 1, 2),
        ("jax.random.key({})", 0, 1),
        ("[(lambda k: lambda x: k * x)(k) for k in {}]", (1, 2), (2, 1)),
    ],
)
def test_a_change_within_a_librarys_object_is_found(identity_of, template, old, new):
    def with_setting(value):
        imports = "import jax, numpyro, numpyro.distributions as dist\nfrom scipy import stats\n"
        return identity_of(f"{imports}{CODE}\nWEIGHTS = {template.format(value)}")

    assert differences(with_setting(old), with_setting(old)) == []
    assert differences(with_setting(old), with_setting(new))


def test_imported_code_is_not_taken_for_its_edited_file(identity_of, tmp_path):
    edited = "def total(y):\n    return y.mean()\n"
    identity_of()
    (tmp_path / "neighbour.py").write_text(edited)
    not_reloaded = prepare(tmp_path / "mine.yaml", [], {}).identity
    assert differences(not_reloaded, identity_of(neighbour=edited))


def test_settings_are_named():
    changed = ["seed=2", "sampler.mem.engine=nuts"]
    assert differences(prepare("counts", [], {}).identity, prepare("counts", changed, {}).identity) == [
        "seed is 2, but 1 in the store",
        "sampler.mem.engine is nuts, but laplace in the store",
    ]


def test_built_in_fingerprints_are_the_same_in_a_fresh_process():
    script = (
        "from study.design.resolving import prepare;"
        "print([prepare(name, [], {}).identity for name in ('counts', 'movement')])"
    )
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == str([prepare(name, [], {}).identity for name in ("counts", "movement")])
