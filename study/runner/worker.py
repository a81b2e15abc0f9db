"""What runs on a Dask worker."""

import gc
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, cast

import cloudpickle
from distributed import WorkerPlugin, get_worker
from filelock import FileLock

from ..errors import StudyError
from ..io.private import private_folder
from .batches import Finished, Span, count_fits

if TYPE_CHECKING:
    from .fitting import Fitter  # it loads JAX, which must wait for the worker's environment

RESULT_LIBRARIES = ("ethostudy", "jax", "numpyro")
_SECONDS_TO_WAIT_FOR_COMPILING = 120


class StudyPlugin(WorkerPlugin):
    """Carries the study, users' own files included, to every worker, present or future."""

    def __init__(self, name: str, pickled_fitter: bytes, *, on_gpu: bool) -> None:
        self.name = name
        self.pickled_fitter = pickled_fitter
        self.on_gpu = on_gpu
        self.versions = {library: version(library) for library in RESULT_LIBRARIES}

    @cached_property
    def fitter(self) -> Fitter:
        import jax

        for library, expected in self.versions.items():
            if version(library) != expected:
                raise StudyError(f"it has {library} {version(library)}, but the driver has {expected}")
        if self.on_gpu and jax.default_backend() != "gpu":
            raise StudyError("JAX finds no GPU there. Install ethostudy's cuda extra, or set cluster.device=cpu")
        return cloudpickle.loads(self.pickled_fitter)


def run_batch(parcel: bytes, *, plugin_name: str) -> Finished:
    import jax

    from ..engines.computing import computing
    from ..engines.lanes import compiling

    worker = get_worker()
    plugin = cast(StudyPlugin, worker.plugins[plugin_name])
    batch = cloudpickle.loads(parcel)
    task = worker.get_current_task()

    def announce(group: list[Span]) -> None:
        # Waits for the scheduler, so that the note survives if the next fit kills this process.
        position = [group[0].cell, group[0].replicates.start, count_fits(group)]
        worker.client.set_metadata([plugin_name, task], position)

    fitter = plugin.fitter
    compiling.set(_taking_turns)
    with computing(), jax.default_device(None if plugin.on_gpu else "cpu"):
        return fitter.run(batch, on_gpu=plugin.on_gpu, announce=announce if batch.losses else None)


@contextmanager
def _taking_turns(program: str) -> Iterator[None]:
    """Let one worker compile a program, and the others wait to read it from the cache."""
    done = private_folder("compiled") / f"{program}.done"
    with ExitStack() as turn:
        if not done.exists():
            with suppress(OSError, NotImplementedError):  # too long a wait, or a file system with no locks
                turn.enter_context(FileLock(done.with_suffix(".lock"), timeout=_SECONDS_TO_WAIT_FOR_COMPILING))
        if done.exists():
            turn.close()
        yield
        with suppress(OSError):
            done.touch()


def dask_setup(_: object) -> None:
    """Preloaded into local workers. Ctrl-C reaches them too, but stopping is the driver's job."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(100_000)  # tracing makes many objects and little garbage


def has_gpu() -> bool:
    import jax

    return jax.default_backend() == "gpu"
