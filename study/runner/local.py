"""Workers on this machine: one for each GPU, or one for each core."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

import dask
from distributed import Client, LocalCluster
from distributed.core import Status

from ..errors import InputError, StudyError
from ..io.arguments import Range, checked
from ..io.wording import plural
from .allowance import allowed_bytes, allowed_cores
from .launching import changes_since_preloading, has_gpu_plugin, restoring, without_main_script, worker_environment
from .sites import LOOPBACK_PAGES, Site

_BYTES_FOR_EACH_WORKER = 2 * 2**30
_SECONDS_WITHOUT_WORKERS = 120


def visible_gpus() -> list[str]:
    """The GPUs that JAX can use, as CUDA_VISIBLE_DEVICES names them. Asked in a child, to keep the driver off them."""
    if not has_gpu_plugin():
        return []
    child = subprocess.run(
        [sys.executable, "-P", "-c", "import jax; print(len(jax.devices('cuda')))"],
        env={**os.environ, **worker_environment(on_gpu=True)},
        capture_output=True,
        text=True,
    )
    count = int(child.stdout.split()[-1]) if child.returncode == 0 else 0
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return allowed.split(",")[:count] if allowed else [str(number) for number in range(count)]


class LocalSite(Site):
    def __init__(self, settings: Mapping[str, Any], *, suits_gpu: bool = True) -> None:
        super().__init__(settings)
        is_allowed = os.environ.get("JAX_PLATFORMS") != "cpu"
        self._wants_gpu = self.device == "gpu" or (self.device == "auto" and suits_gpu and is_allowed)
        self.gpus = visible_gpus() if self._wants_gpu else []
        self.on_gpu = bool(self.gpus)
        if self.device == "gpu" and not self.gpus:
            raise InputError(
                "cluster.device=gpu, but JAX finds no GPU here. Check nvidia-smi and install ethostudy's cuda extra, "
                "or set cluster.device=cpu."
            )
        natural = len(self.gpus) or max(min(allowed_cores(), allowed_bytes() // _BYTES_FOR_EACH_WORKER), 1)
        wanted = natural if settings["workers"] is None else settings["workers"]
        self.most_workers = checked("cluster.workers", wanted, Annotated[int, Range(at_least=1, at_most=1024)])
        if self.on_gpu and self.most_workers > len(self.gpus):
            if self.device == "gpu":
                raise InputError(f"cluster.workers is {self.most_workers}, but there are {len(self.gpus)} GPUs.")
            self.most_workers = len(self.gpus)

    def describe(self) -> str:
        unused = self._wants_gpu and not self.on_gpu and shutil.which("nvidia-smi")
        hint = " (nvidia-smi is here, but JAX finds no GPU: see the cuda extra)" if unused else ""
        return f"{self.most_workers} local {self.processor} {plural(self.most_workers, 'worker')}{hint}"

    def _start(self, cleanup: ExitStack) -> None:
        cleanup.enter_context(_spawning_workers(on_gpu=self.on_gpu))
        self.cluster = cleanup.enter_context(
            LocalCluster(
                n_workers=0,
                threads_per_worker=1,
                processes=True,
                host="127.0.0.1",
                security=True,
                dashboard_address=LOOPBACK_PAGES,
                worker_dashboard_address=LOOPBACK_PAGES,
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL + 1,
                memory_limit=allowed_bytes() // self.most_workers,
                local_directory=cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)),
                preload=["study.runner.worker", "study.runner.tls"],
            )
        )
        self.client = cleanup.enter_context(Client(self.cluster, set_as_default=False))
        cleanup.callback(self._kill_workers)
        self._last_seen = time.monotonic()

    def tend(self, batches_left: int, fits_done: int) -> int:
        wanted = min(batches_left, self.most_workers)
        template = self.cluster.new_spec
        for number in range(len(self.cluster.worker_spec), wanted):
            own_gpu = {"env": {"CUDA_VISIBLE_DEVICES": self.gpus[number]}} if self.on_gpu else {}
            self.cluster.worker_spec[number] = {**template, "options": {**template["options"], **own_gpu}}
        if any(nanny.status == Status.closed for nanny in list(self.cluster.workers.values())):
            # A nanny restarts its worker, unless that was killed while it was starting.
            self.cluster.sync(self._forget_closed_nannies)
        if len(self.cluster.workers) < len(self.cluster.worker_spec):
            self.cluster.scale(len(self.cluster.worker_spec))
        if super().tend(batches_left, fits_done):
            self._last_seen = time.monotonic()
        elif time.monotonic() - self._last_seen > _SECONDS_WITHOUT_WORKERS:
            raise StudyError(f"No local worker has started in {_SECONDS_WITHOUT_WORKERS} seconds.")
        return len(self.cluster.worker_spec)

    async def _forget_closed_nannies(self) -> None:
        for name, nanny in list(self.cluster.workers.items()):
            if nanny.status == Status.closed:
                del self.cluster.workers[name]

    def _kill_workers(self) -> None:
        """A polite close would wait for fits that nobody wants any more."""

        async def kill() -> None:
            for nanny in self.cluster.workers.values():
                if nanny.status == Status.running and nanny.process and nanny.process.process:
                    nanny.status = Status.closing_gracefully  # so that it does not restart its worker
                    await nanny.process.process.kill()

        self.cluster.sync(kill)


@contextmanager
def _spawning_workers(*, on_gpu: bool) -> Iterator[None]:
    changes = None if on_gpu else changes_since_preloading()  # the fork server's JAX is set up for the CPU
    variables = {**dask.config.get("distributed.nanny.pre-spawn-environ"), **worker_environment(on_gpu=on_gpu)}
    settings: dict[str, Any] = {"distributed.nanny.pre-spawn-environ": variables}
    if changes is not None:
        settings["distributed.worker.multiprocessing-method"] = "forkserver"
        settings["distributed.nanny.environ"] = dask.config.get("distributed.nanny.environ") | changes
    # Dask sets the variables here, for its children to inherit.
    with without_main_script(), dask.config.set(settings), restoring(variables):
        os.environ["JAX_PLATFORMS"] = variables["JAX_PLATFORMS"]  # or Dask would prefer the user's own
        yield
