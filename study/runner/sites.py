"""What the driver needs from a place where workers run."""

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Literal, Self

import dask
from distributed import Client, Future

from ..errors import StudyError
from ..io.arguments import checked
from . import tls
from .worker import StudyPlugin

LOOPBACK_PAGES = "127.0.0.1:0"
_OPEN_FILES = (65_536, 10_240)
DASK_SETTINGS = {
    # Every loss comes back to the driver, which can tell a bad replicate from bad luck.
    "distributed.scheduler.allowed-failures": 0,
    # JAX's memory cannot be spilled, so a worker that paused for it would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.dashboard.tasks.task-stream-length": 1,
}


class Site(ABC):
    """Settings are checked on construction; workers exist only between entering and leaving."""

    client: Client
    on_gpu: bool
    most_workers: int

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.device = checked("cluster.device", settings["device"], Literal["auto", "cpu", "gpu"])
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        tls.dask_setup()
        with ExitStack() as cleanup:
            cleanup.enter_context(dask.config.set(DASK_SETTINGS))
            cleanup.enter_context(_quiet("distributed", "dask_jobqueue", "tornado", "asyncio"))
            cleanup.enter_context(_many_open_files())
            self._start(cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def processor(self) -> str:
        return "GPU" if self.on_gpu else "CPU"

    @abstractmethod
    def describe(self) -> str:
        """The workers and their device, for the user."""

    @abstractmethod
    def _start(self, cleanup: ExitStack) -> None:
        """Connect `client`, and leave on `cleanup` whatever must be undone."""

    def tend(self, batches_left: int, fits_done: int) -> int:
        """Called about once a second: adjust to the work that is left, and return how many batches can run at once."""
        try:
            return sum(self.client.nthreads().values())
        except (OSError, RuntimeError) as error:
            raise StudyError("The connection to the scheduler was lost. Run the same command to carry on.") from error

    def register(self, plugin: StudyPlugin) -> None:
        self.client.register_plugin(plugin)

    def notes(self, name: str) -> dict[str, Any]:
        """What workers have left with the scheduler under this name."""
        return dict(self.client.get_metadata(name, {}))

    def answers(self, futures: Sequence[Future]) -> list[Any]:
        """For each finished task its result, its exception, or None if the result went down with its worker."""
        return list(self.client.sync(self._answers, futures))

    async def _answers(self, futures: Sequence[Future]) -> list[Any]:
        # Client.gather would wait, deaf to signals, for a lost result to be computed again.
        ready = [future.key for future in futures if future.status == "finished"]
        found: dict[Any, Any] = {}
        while ready:
            reply = await self.client.scheduler.gather(keys=ready)
            if reply["status"] == "OK":
                found = reply["data"]
                break
            ready = [key for key in ready if key not in reply["keys"]]
        return [await future._exception() if future.status == "error" else found.get(future.key) for future in futures]


@contextmanager
def _many_open_files() -> Iterator[None]:
    """Each worker holds several sockets open, and shells allow 1,024 on Linux and 256 on macOS."""
    if sys.platform == "win32":
        yield
        return
    import resource

    before = soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in _OPEN_FILES:  # macOS may grant less than its hard limit says
        with suppress(ValueError, OSError):
            if 0 <= soft < wanted:
                resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < wanted else wanted, hard))
            break
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


@contextmanager
def _quiet(*names: str) -> Iterator[None]:
    """Dask logs a traceback for each lost worker. The driver handles those, and says what matters."""
    silenced = [logging.getLogger(name) for name in names]
    levels = [logger.level for logger in silenced]
    for logger in silenced:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in zip(silenced, levels, strict=True):
            logger.setLevel(level)
