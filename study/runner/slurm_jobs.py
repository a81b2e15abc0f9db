"""Slurm settings, and the worker job that they describe."""

import math
import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from dask.utils import parse_bytes
from dask_jobqueue.slurm import SLURMJob
from distributed import Security
from distributed.core import Status

from ..design.cells import as_list
from ..errors import InputError
from ..io.arguments import Count, Range, checked
from ..io.durations import SECONDS, seconds_in
from .launching import worker_environment
from .sites import DASK_SETTINGS, LOOPBACK_PAGES


class SlurmSettings:
    """The `cluster` section of a config, checked."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        def word(name: str) -> str | None:
            if settings[name] is not None and not re.fullmatch(r"[\w.,:@/+-]+", str(settings[name])):
                raise InputError(f"cluster.{name} must be a single word, not {settings[name]!r}.")
            return None if settings[name] is None else str(settings[name])

        workers = checked("cluster.workers", settings["workers"], Annotated[int, Range(at_least=1, at_most=10_000)])
        per_job = checked("cluster.workers_per_job", settings["workers_per_job"], Count)
        if per_job > workers:
            raise InputError(f"cluster.workers_per_job ({per_job}) is above cluster.workers ({workers}).")
        self.workers, self.workers_per_job = workers, per_job
        gpus = word("gpus") if settings["gpus"] else "1" if settings["device"] == "gpu" else None
        if gpus and ((gpus.isdigit() and gpus != "1") or per_job > 1):
            raise InputError(
                "A GPU job holds one worker and one GPU: set cluster.gpus=1, and cluster.workers for more."
            )
        self.gres = None
        if gpus and settings["device"] != "cpu":
            self.gres = "gpu:1" if gpus == "1" else f"gpu:{gpus}:1"
        self.setup = [checked("cluster.setup", line, str) for line in as_list(settings["setup"])]
        self.directives = [checked("cluster.directives", line, str) for line in as_list(settings["directives"])]
        for directive in self.directives:
            if not directive.startswith("-") or not directive.isprintable():
                raise InputError(
                    f"Each of cluster.directives is one sbatch option, such as --qos=long, not {directive!r}."
                )
        self.minutes, self.bytes_per_worker = _minutes(settings["walltime"]), _bytes(settings["memory"])
        self.partition, self.account, self.interface = word("partition"), word("account"), word("interface")

    def job_options(self, name: str, logs: Path) -> dict[str, Any]:
        """Arguments for dask-jobqueue, which joins them into a script without quoting."""
        if re.search(r'["\\\n]', str(logs)):
            raise InputError(f"Slurm cannot write its logs to {logs}: the path holds a quote, backslash or line break.")
        margin = int(min(max(self.minutes * 60 * 0.05, 20), 300))  # seconds in which to leave before the time limit
        lifetime = f"$(({self.minutes * 60 - margin} - SECONDS))s"  # $SECONDS is the time that the set-up lines used
        variables = worker_environment(on_gpu=bool(self.gres))
        trim = "MALLOC_TRIM_THRESHOLD_"  # the nanny would overwrite it with Dask's default
        variables[f"DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON__{trim}"] = variables[trim]
        for key, value in DASK_SETTINGS.items():
            variables[f"DASK_{key.upper().replace('.', '__').replace('-', '_')}"] = str(value)
        return {
            "job_name": name,
            "queue": self.partition,
            "account": self.account,
            "interface": self.interface,
            "walltime": str(self.minutes),
            "cores": self.workers_per_job,
            "processes": self.workers_per_job,
            "job_cpu": 2 if self.gres else self.workers_per_job,
            "memory": self.bytes_per_worker * self.workers_per_job,
            "job_mem": f"{math.ceil(self.bytes_per_worker * self.workers_per_job / 2**20)}M",
            "python": f"{shlex.quote(sys.executable)} -P",
            "job_extra_directives": [
                f'--output="{str(logs).replace("%", "%%")}/worker-%j.log"',
                "--no-requeue",
                *([f"--gres={self.gres}"] if self.gres else []),
                *self.directives,
            ],
            "job_script_prologue": [
                "set -e",
                *self.setup,
                *(f"export {key}={value}" for key, value in variables.items()),
            ],
            "worker_extra_args": [
                *("--no-dashboard", "--dashboard-address", LOOPBACK_PAGES),
                *("--preload", "study.runner.tls", "--preload-nanny", "study.runner.tls"),
                *("--lifetime", lifetime, "--lifetime-stagger", f"{margin // 4}s"),
            ],
        }


class WorkerJob(SLURMJob):
    """A job that keeps sbatch's refusal for the driver to read, where its parent would lose it in a log."""

    rejection = ""

    def __init__(self, *arguments: Any, security: Security, worker_extra_args: list[str], **options: Any) -> None:
        files = security.get_tls_config_for_role("worker")
        tls = [f"--tls-{name.replace('_', '-')}={shlex.quote(files[name])}" for name in ("ca_file", "cert", "key")]
        super().__init__(*arguments, worker_extra_args=[*worker_extra_args, *tls], **options)

    async def _submit_job(self, script: str) -> str:
        # A driver that is itself a job must not hand its own allocation, or its lack of a GPU, to the workers.
        own = re.compile(r"SLURM_(?!CONF$|CLUSTERS$)|CUDA_VISIBLE_DEVICES$")
        environment = {name: value for name, value in os.environ.items() if not own.match(name)}
        return str(await self._call(["sbatch", "--parsable", script], env=environment))

    async def start(self) -> None:
        try:
            await super().start()
        except RuntimeError as error:
            self.rejection = " ".join(str(error).rpartition("stderr:")[2].split()) or "sbatch gave no reason"
            self.status = Status.running  # or the cluster would never tidy it away

    async def close(self) -> None:
        await super().close()
        self.status = Status.closed


def _minutes(walltime: Any) -> int:
    text = str(walltime).strip()
    seconds = 0
    if clock := re.fullmatch(r"(?:(?P<d>\d+)-)?(?P<h>\d+):(?P<min>\d\d):(?P<s>\d\d)", text):
        seconds = sum(int(count) * SECONDS[unit] for unit, count in clock.groupdict("0").items())
    elif re.fullmatch(r"[\d.]+ ?(d|days?|h|hours?|m|minutes?)", text):
        with suppress(InputError):  # refused below, in words that also give Slurm's own form
            seconds = seconds_in(text, "cluster.walltime")
    if seconds < 60:
        raise InputError(
            f"cluster.walltime must be a minute or more, written as 90m, 4h, 2d or '04:00:00' (in quotes, since YAML "
            f"reads 4:00:00 as a number), not {text}."
        )
    return math.ceil(seconds / 60)


def _bytes(memory: Any) -> int:
    if not re.fullmatch(r"\d+(\.\d+)? ?[MGT](i?B)?", str(memory), re.IGNORECASE):
        raise InputError(f"cluster.memory needs a unit, as in 4GB or 500MB, not {memory}.")
    return int(parse_bytes(str(memory)))
