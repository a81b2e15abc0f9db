import gc
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

os.environ["PJRT_NPROC"] = "1"

import jax

jax.config.update("jax_enable_x64", True)
gc.set_threshold(100_000)  # tracing makes many objects and little garbage


@pytest.fixture(scope="session")
def shared():
    """Other people's data and results, which are not part of this repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return folder


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """A design for the study in tools/toy.py, in a working folder with a space in its name."""
    folder = tmp_path / "a study"
    folder.mkdir()
    shutil.copy(Path(__file__).parent / "tools" / "toy.py", folder)
    (folder / "toy.yaml").write_text(
        "study: toy.py\nfactors: {centre: [0, 1]}\nmethods: [mean, bootstrap]\nreplicates: 20\nfigures: []\n"
        "cluster: {workers: 1}\n"
    )
    monkeypatch.chdir(folder)
    monkeypatch.setenv("TOY_CURSE", str(folder / "curse"))
    return folder / "toy.yaml"


@pytest.fixture
def fitted_here():
    """Fits a design in this process, a cell at a time: the undisturbed result that any run must equal."""
    from study.design.resolving import prepare
    from study.engines.computing import computing
    from study.io.output import terminal
    from study.runner.batches import Batch, Span
    from study.runner.campaign import Campaign
    from study.runner.preflight import outline_methods
    from study.store.reading import Store
    from study.store.writing import StoreWriter

    def fit(design, *overrides, out="here.zarr", **settings):
        design = prepare(design, overrides, {"out": out, **settings})
        campaign = Campaign(design, terminal(quiet=True))
        with computing(), StoreWriter(design.out) as writer:
            outlines, provenance = outline_methods(campaign.fitter, design.cells), campaign.provenance(writer.attrs)
            cells = writer.extend(
                cells=design.cells, outlines=outlines, replicates=design.replicates, attributes=provenance
            )
            for cell, levels in zip(cells, design.cells, strict=True):
                for method in design.methods:
                    batch = Batch(method, (Span(cell, levels, range(design.replicates)),))
                    writer.commit(campaign.fitter.run(batch).results)
        return Store.open(design.out)

    return fit


@pytest.fixture
def background(tmp_path):
    """Starts `study ...` as a user would, and ends whatever is still running after the test."""
    started = []

    def start(*words):
        command = [sys.executable, "-P", "-m", "study", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.fixture
def wait_for():
    def wait(condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not (value := condition()):
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.2)
        return value

    return wait


@pytest.fixture
def fits_done():
    from study.store.reading import Store

    return lambda store: Store.open(store).progress()["done"].sum() if Path(store).exists() else 0
