"""Workers as Slurm jobs: submitted while there is work for them, replaced when they end, watched when they fail."""

import asyncio
import hashlib
import itertools
import math
import os
import shutil
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client, Security
from distributed.comm.addressing import unparse_host_port
from distributed.scheduler import WorkerState
from distributed.utils import get_ip_interface

from ..errors import InputError, StudyError
from ..io.private import private_folder
from ..store.reading import beside
from .sites import LOOPBACK_PAGES, Site
from .slurm_commands import SlurmCommands
from .slurm_jobs import SlurmSettings, WorkerJob
from .slurm_network import own_address

_STILLBORN_JOBS_BEFORE_STOPPING = 3
_FRUITLESS_JOBS_BEFORE_STOPPING = 10
_LONGEST_POLL_SECONDS = 30
_SECONDS_OUT_OF_TOUCH = 60  # a nanny needs less to start its worker again
_COMMANDS_AT_ONCE = 8


class _Cluster(SLURMCluster):
    _numbers = itertools.count()

    def _new_worker_name(self, worker_number: int) -> str:
        """Dask would hand on the name of a job that was dropped, whose worker may still be connected."""
        return str(super()._new_worker_name(next(self._numbers)))


class SlurmSite(Site):
    """Scales by its own count of the work left. Dask's `adapt` sees only the few batches in flight, and waits for
    ever on a job that died before it connected.
    """

    def __init__(self, settings: Mapping[str, Any], store: Path) -> None:
        super().__init__(settings)
        self.settings = SlurmSettings(settings)
        self.on_gpu = bool(self.settings.gres)
        self.most_workers = self.settings.workers
        self.logs = beside(store.resolve(), "logs")
        self.name = f"study-{hashlib.sha256(bytes(store.resolve())).hexdigest()[:10]}"
        self._job_options = self.settings.job_options(self.name, self.logs)
        if not shutil.which("sbatch"):
            raise InputError("cluster=slurm needs sbatch, which is not on the PATH. Run this on the cluster.")
        self._own_jobs = [f"--user={os.getuid()}", f"--name={self.name}"]
        self._slurm = SlurmCommands(self.settings.clusters)
        try:
            self._host = self.settings.interface and get_ip_interface(self.settings.interface)
        except ValueError as error:
            raise InputError(f"cluster.interface: {error}") from error
        self._last_seen: dict[str, float] = {}
        """For each job that has connected."""
        self._stillborn = self._fruitless = self._fits_done = 0
        self._next_poll, self._poll_seconds = 0.0, 1.0

    def describe(self) -> str:
        return f"up to {self.most_workers} {self.processor} workers on Slurm (logs in {self.logs})"

    def _start(self, cleanup: ExitStack) -> None:
        host = self._host or own_address(self._slurm, self.settings.partition)
        # Dask would cancel a job whose worker has gone, behind our back and without replacing it.
        cleanup.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "1000 days"}))
        # The store's lock is ours, so jobs and keys of this name were left by a run that was killed.
        self._cancel_all()
        keys = private_folder("keys") / self.name
        shutil.rmtree(keys, ignore_errors=True)
        cleanup.callback(shutil.rmtree, keys, ignore_errors=True)
        self.logs.mkdir(exist_ok=True)
        cleanup.callback(self._cancel_all)
        self.cluster = cleanup.enter_context(
            _Cluster(
                job_cls=WorkerJob,  # type: ignore[arg-type]
                config_name="slurm",
                name=self.name,
                security=_security_in_files(keys),
                scheduler_options={
                    "host": unparse_host_port(host),
                    "dashboard_address": LOOPBACK_PAGES,
                    "dashboard": False,
                },
                silence_logs=False,
                environment=self._slurm.environment,
                turns=asyncio.Semaphore(_COMMANDS_AT_ONCE),
                **self._job_options,
            )
        )
        self.client = cleanup.enter_context(Client(self.cluster, set_as_default=False))
        cleanup.callback(self._cancel_all)

    def tend(self, batches_left: int, fits_done: int) -> int:
        workers = list(self.cluster.scheduler.workers.values())
        self._last_seen |= {self._job_of(worker.name): time.monotonic() for worker in workers}
        if fits_done != self._fits_done:
            self._fits_done, self._fruitless = fits_done, 0
        if time.monotonic() >= self._next_poll:
            most_jobs = self.most_workers // self.settings.workers_per_job
            self._rescale(min(math.ceil(batches_left / self.settings.workers_per_job), most_jobs), workers)
            # Quick at first, when mistakes show, and then gentle on the controller.
            self._poll_seconds = min(1.1 * self._poll_seconds, _LONGEST_POLL_SECONDS)
            self._next_poll = time.monotonic() + self._poll_seconds
        return len(workers)

    def _rescale(self, wanted: int, workers: list[WorkerState]) -> None:
        jobs = dict(self.cluster.workers)
        # Slurm lists a job as running for minutes after its node has dropped off the network.
        lost = {name for name, seen in self._last_seen.items() if time.monotonic() - seen > _SECONDS_OUT_OF_TOUCH}
        listed = self._slurm.ask("squeue", "--noheader", "--all", "--format=%i", *self._own_jobs)
        if listed is None:
            return  # a busy controller says nothing about our jobs
        alive = {None, *listed.split()}
        ended = [name for name, job in jobs.items() if job.rejection or job.job_id not in alive or name in lost]
        for name in ended:
            self._examine(name, jobs[name], others_alive=len(jobs) > len(ended))
        busy = {self._job_of(worker.name) for worker in workers if worker.processing}
        idle = sorted(jobs.keys() - busy - set(ended), key=lambda name: name in self._last_seen)
        dropped = ended + idle[: max(len(jobs) - len(ended) - wanted, 0)]
        if dropped:
            self.cluster.sync(self._drop, dropped)
        if len(self.cluster.worker_spec) < wanted:
            # After a refusal one job at a time, since the site's limit on submitted jobs may have been reached.
            refused = any(jobs[name].rejection for name in ended)
            self.cluster.scale(jobs=len(self.cluster.worker_spec) + 1 if refused else wanted)

    def _examine(self, name: str, job: WorkerJob, *, others_alive: bool) -> None:
        """Stop the run if a job that has ended shows that waiting is no use."""
        if job.rejection:
            if others_alive:
                return
            script = self.logs / "rejected.sbatch"
            script.write_text(job.job_script())
            raise StudyError(f"sbatch rejected the worker job: {job.rejection}\nThe script is in {script}.")
        log = self.logs / f"worker-{job.job_id}.log"
        said = log.read_text(errors="replace") if log.is_file() else ""
        if name in self._last_seen or "Registered to:" in said:
            self._stillborn, self._fruitless = 0, self._fruitless + 1
        elif "CANCELLED AT" not in said or "TIME LIMIT" in said:
            self._stillborn += 1
        ending = "".join(f"\n  {line}" for line in said.strip().splitlines()[-5:]) or " (nothing)"
        if self._stillborn >= _STILLBORN_JOBS_BEFORE_STOPPING and not self.cluster.scheduler.workers:
            raise StudyError(f"Worker jobs end before they connect. The last lines of {log}:{ending}")
        if self._fruitless > _FRUITLESS_JOBS_BEFORE_STOPPING + self.most_workers:
            raise StudyError(
                f"{self._fruitless} worker jobs in a row ended without finishing a batch. Raise cluster.walltime or "
                f"cluster.memory. The last lines of {log}:{ending}"
            )

    async def _drop(self, names: list[str]) -> None:
        for name in names:
            self.cluster.worker_spec.pop(name, None)
            self._last_seen.pop(name, None)
        await self.cluster._correct_state()

    def _job_of(self, worker_name: object) -> str:
        return str(worker_name).rpartition("-")[0] if self.settings.workers_per_job > 1 else str(worker_name)

    def _cancel_all(self) -> None:
        self._slurm.ask("scancel", *self._own_jobs)


def _security_in_files(folder: Path) -> Security:
    """Fresh TLS keys, in files that only this user can read, for workers on other nodes."""
    fresh = Security.temporary()
    folder.mkdir(mode=0o700)
    for name, content in (("certificate.pem", fresh.tls_ca_file), ("key.pem", fresh.tls_worker_key)):
        (folder / name).touch(mode=0o600)
        (folder / name).write_text(content)
    certificate, key = str(folder / "certificate.pem"), str(folder / "key.pem")
    roles = ("client", "scheduler", "worker")
    files = {f"tls_{role}_{kind}": path for role in roles for kind, path in (("cert", certificate), ("key", key))}
    return Security(require_encryption=True, tls_ca_file=certificate, **files)
