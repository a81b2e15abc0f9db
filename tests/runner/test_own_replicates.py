"""Every replicate has data and random numbers of its own, or the study is refused."""

from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import study
from study import Compiled, InputError, Model, Study

CASES = Path(__file__).parents[1] / "tools" / "wrong_data.py"


@pytest.fixture
def run(tmp_path, monkeypatch, no_workers):
    monkeypatch.chdir(tmp_path)

    def rows(which, **options):
        Path("d.yaml").write_text(f"study: {CASES}:{which}")
        design = "d.yaml" if isinstance(which, str) else which
        return study.export(study.run(design, figures=[], quiet=True, **options))

    return rows


def normal(rng):
    return {"y": rng.normal(size=5)}, {}


def test_a_simulator_may_fill_one_frame_or_array_for_every_replicate(run):
    assert run("SHARED_FRAME", replicates=200)["estimate"].nunique() == 200
    held = np.zeros(3)
    filling = Study(lambda rng: ({"y": rng.random(out=held)}, {}), {"first": lambda y: {"y": y[0]}})
    assert run(filling, replicates=200)["estimate"].nunique() == 200


def test_a_masked_estimate_is_a_failure(run):
    rows = run("MASKED", replicates=600)
    assert (rows["status"] == "failed").mean() == pytest.approx(0.7**3, abs=0.06)
    assert rows["estimate"].mean() == pytest.approx(10, abs=0.15)


def test_masked_data_keep_their_mask(run):
    methods = {"plain": lambda y: {"mu": y.mean()}, "compiled": Compiled(lambda y: {"mu": y[1]})}
    masking = Study(lambda rng: ({"y": np.ma.array([1.0, 99.0], mask=[False, True])}, {}), methods)
    with pytest.raises(study.StudyError, match="Most fits of method compiled"):
        run(masking, replicates=3)
    assert study.export("study.zarr")["estimate"].dropna().tolist() == [1, 1, 1]


def jittered(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal(np.random.normal(), 1)), 1), obs=y)


def warm_started(y, last=[0.0]):  # noqa: B006
    last[0], previous = y.mean(), last[0]
    return {"mu": y.mean() + 0.01 * previous}


@pytest.mark.parametrize(
    ("which", "message"),
    [
        ("MODULE_GENERATOR", "a different mu each time"),
        ("FROZEN_DRAW", "random numbers outside JAX"),
        (Study(normal, {"m": Model(jittered)}), "random numbers outside JAX"),
        (Study(normal, {"m": warm_started}), "a different mu each time"),
    ],
)
def test_randomness_from_elsewhere_is_refused(run, which, message):
    with pytest.raises(InputError, match=message):
        run(which)


def test_a_quantity_may_be_declared_unrepeatable(run):
    timed = Study(
        normal, {"m": lambda y: {"mu": y[0], "seconds": np.random.default_rng().random()}}, unrepeatable="seconds"
    )
    run(timed, replicates=5)
    assert len(run(timed, replicates=10)) == 20
