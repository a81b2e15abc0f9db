import gc
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import cloudpickle
import pytest

os.environ["PJRT_NPROC"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # the tests themselves fill the cores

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


@pytest.fixture(scope="session")
def lme4():
    if (
        not shutil.which("Rscript")
        or subprocess.run(["Rscript", "-e", "library(lme4)"], capture_output=True).returncode
    ):
        pytest.skip("needs R with lme4")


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


@contextmanager
def workers_in_this_process():
    """Runs do all else as usual, but start no process, which takes seconds."""
    from study.runner import campaign
    from study.runner.hosting import Host

    class Dispatcher:
        def __init__(self, site, plugin, *_):
            self.plugin, self.host = plugin, Host(plugin.began)

        def drain(self, backlog, receiver, show):
            while not receiver.has_enough(backlog, 1) and (batch := backlog.take(1)):
                with self.host.running():
                    finished = self.plugin.fitter.run(batch)
                backlog.finish(batch, finished)
                receiver.accept(batch.method, finished._replace(files=self.host.files))
            receiver.flush()
            self.host.close()

    class Apart(nullcontext):
        def __init__(self, pickled):
            self.enter_result, self.fitter = self, cloudpickle.loads(pickled)

        def call(self, function, *arguments, seconds):
            return function(self.fitter, *arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(campaign, "Dispatcher", Dispatcher)
        patch.setattr(campaign, "Apart", Apart)
        patch.setattr(campaign.LocalSite, "_start", lambda *_: None)
        patch.setattr("study.runner.launching.can_fork", lambda: False)
        yield


@pytest.fixture
def no_workers():
    with workers_in_this_process():
        yield


@pytest.fixture
def fitted_here():
    """Fits a design in this process: the undisturbed result that any run must equal."""
    from study.design.resolving import prepare
    from study.io.output import terminal
    from study.runner.campaign import Campaign
    from study.runner.goals import Goals

    def fit(design, *overrides, out="here.zarr", **settings):
        design = prepare(design, overrides, {"out": out, **settings})
        with workers_in_this_process():
            return Campaign(design, terminal(quiet=True)).run(Goals(design))

    return fit


@pytest.fixture
def snapshot():
    return lambda store: {path: path.read_bytes() for path in Path(store).rglob("*") if path.is_file()}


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


@pytest.fixture
def as_if_on_gpu(monkeypatch):
    """A function after which the engines take an accelerator's branch, however few their data sets."""

    def pretend():
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
        monkeypatch.setattr("study.engines.accelerator._FEW_ROWS", 0)
        monkeypatch.setattr("study.movement.gibbs.chains._FEWEST_LANES_FOR_ACCELERATOR", 0)
        monkeypatch.setattr("study.movement.gibbs.chains._CELLS_THAT_FILL_IT", 2**12)

    return pretend
