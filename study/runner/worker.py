"""What runs on a Dask worker."""

import gc
import platform
import re
import signal
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import cloudpickle
from distributed import WorkerPlugin, get_worker
from filelock import FileLock

from ..errors import StudyError
from ..io.private import private_folder
from .batches import Finished, Position, Span
from .watchdog import Watchdog, position_of, untimed

if TYPE_CHECKING:
    from .fitting import Fitter  # it loads JAX, which must wait for the worker's environment
    from .hosting import Host

RESULT_LIBRARIES = ("ethostudy", "jax", "numpyro")
_SECONDS_TO_WAIT_FOR_COMPILING = 120


class StudyPlugin(WorkerPlugin):
    """Carries the study, users' own files included, to every worker, present or future."""

    def __init__(self, pickled_fitter: bytes, timeout: float | None, *, on_gpu: bool) -> None:
        self.name = f"study-{uuid.uuid4().hex}"
        self.pickled_fitter, self.timeout = pickled_fitter, timeout
        self.began = time.time()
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

    @cached_property
    def host(self) -> Host:
        from .hosting import Host

        return Host(self.began)

    def teardown(self, worker: Any) -> None:
        if "host" in vars(self):
            self.host.close()


def run_batch(parcel: bytes, *, plugin_name: str) -> Finished:
    import jax

    from ..engines.computing import computing
    from ..engines.lanes import compiling
    from .fitting import Observer

    worker = get_worker()
    plugin = cast(StudyPlugin, worker.plugins[plugin_name])
    batch = cloudpickle.loads(parcel)
    task, host = worker.get_current_task(), plugin.host

    def tell(position: Position) -> None:
        # Waits for the scheduler, so that the note survives this process.
        worker.client.set_metadata([plugin_name, task], list(position))

    def announce(group: list[Span]) -> None:
        if batch.losses:
            tell(position_of(group))

    compiling.set(_taking_turns)
    with computing(), jax.default_device(None if plugin.on_gpu else "cpu"), host.running():
        fitter = plugin.fitter
        with Watchdog(plugin.timeout, tell, host.report_children) as watchdog:
            observer = Observer(announce, watchdog.begin)
            finished = fitter.run(batch, on_gpu=plugin.on_gpu, observer=observer)
    host.report_children()
    return finished._replace(machine=_machine(), files=dict(host.files))


@cache
def _machine() -> str:
    """The kind of processor, and not this one's name."""
    details = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", details.read_text()) if details.is_file() else None
    return f"{platform.system()} {model[1] if model else platform.processor() or platform.machine()}"


@contextmanager
def _taking_turns(program: str) -> Iterator[None]:
    """Let one worker compile a program, and the others wait to read it from the cache."""
    done = private_folder("compiled") / f"{program}.done"
    with untimed(), ExitStack() as turn:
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
