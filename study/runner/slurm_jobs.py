"""Slurm settings, and the worker job that they describe."""

import asyncio
import math
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from dask_jobqueue.slurm import SLURMJob
from distributed import Security
from distributed.core import Status

from ..design.cells import as_list
from ..errors import InputError
from ..io.arguments import Count, Range, checked
from ..io.durations import SECONDS, seconds_in
from .launching import worker_environment
from .sites import DASK_SETTINGS, LOOPBACK_PAGES

# Sites set these in every shell, to say where jobs go and who pays. The other SBATCH_ variables are ignored.
_SHELLS_DEFAULTS = ("account", "partition", "qos", "reservation", "constraint", "wckey", "container", "export")
_MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_UNQUOTABLE = re.compile(r'["\\\n]')
_OURS_ALONE = ("job-name", "array", "wait")
_LONG_NAMES = {"J": "job-name", "a": "array", "W": "wait", "M": "clusters", "p": "partition", "c": "cpus-per-task"}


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
        asked = _options_in(self.directives)
        self.minutes, self.interface = _minutes(settings["walltime"]), word("interface")
        own = {name: value for name in ("partition", "account") if (value := word(name))}
        self.placement = _shells_defaults() | own
        self.partition = asked.get("partition") or self.placement.get("partition")
        self.clusters = asked.get("clusters") or os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")
        self.cores = 2 if self.gres else per_job
        if asked.get("cpus-per-task", "").isdecimal():
            self.cores = int(asked["cpus-per-task"])
        self.mebibytes = 0 if settings["memory"] is None else _mebibytes(settings["memory"], "memory") * per_job
        self.asks_for_memory = bool(self.mebibytes) and not asked.keys() & set(_MEMORY_OPTIONS)
        for option in asked.keys() & set(_MEMORY_OPTIONS):  # Slurm takes only one of the three
            size = asked[option] + "M" * asked[option].isdecimal()
            self.mebibytes = _mebibytes(size, f"directives: --{option}") * (self.cores if "cpu" in option else 1)

    def job_options(self, name: str, logs: Path) -> dict[str, Any]:
        """Arguments for dask-jobqueue, which joins them into a script without quoting."""
        if _UNQUOTABLE.search(str(logs)):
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
            "walltime": str(self.minutes),
            "cores": self.workers_per_job,
            "processes": self.workers_per_job,
            "job_cpu": self.cores,
            "memory": self.mebibytes * 2**20,  # at which a nanny restarts its worker; 0 is never
            "job_mem": f"{self.mebibytes}M",
            "job_directives_skip": [] if self.asks_for_memory else ["--mem="],
            "python": f"{shlex.quote(sys.executable)} -P",
            "job_extra_directives": [
                f'--output="{str(logs).replace("%", "%%")}/worker-%j.log"',
                "--no-requeue",
                *(f'--{option}="{value}"' for option, value in self.placement.items()),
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
                *("--preload", "study.runner.slurm_preload", "--preload-nanny", "study.runner.slurm_preload"),
                *("--lifetime", lifetime, "--lifetime-stagger", f"{margin // 4}s"),
            ],
        }


class WorkerJob(SLURMJob):
    """A job that keeps sbatch's refusal for the driver to read, where its parent would lose it in a log."""

    rejection = ""

    def __init__(
        self,
        *arguments: Any,
        security: Security,
        worker_extra_args: list[str],
        environment: Mapping[str, str],
        turns: asyncio.Semaphore,
        **options: Any,
    ) -> None:
        files = security.get_tls_config_for_role("worker")
        tls = [f"--tls-{name.replace('_', '-')}={shlex.quote(files[name])}" for name in ("ca_file", "cert", "key")]
        super().__init__(*arguments, worker_extra_args=[*worker_extra_args, *tls], **options)
        self._environment, self._turns = environment, turns

    async def _submit_job(self, script: str) -> str:
        return await self._run("sbatch", "--parsable", script)

    async def start(self) -> None:
        try:
            await super().start()
        except RuntimeError as error:
            self.rejection = " ".join(str(error).rpartition("stderr:")[2].split()) or "sbatch gave no reason"
            self.status = Status.running  # or the cluster would never tidy it away

    async def close(self) -> None:
        if self.job_id:
            with suppress(RuntimeError):  # it has ended already
                await self._run("scancel", self.job_id)
        self.status = Status.closed

    async def _run(self, *command: str) -> str:
        async with self._turns:
            return str(await self._call(list(command), env=self._environment, start_new_session=True))


def _options_in(directives: Sequence[str]) -> dict[str, str]:
    """Each option's value, by its long name."""
    options = {}
    for directive in directives:
        if not directive.startswith("-") or not directive.isprintable():
            raise InputError(f"Each of cluster.directives is one sbatch option, such as --qos=long, not {directive!r}.")
        for long, short, value in re.findall(r"""(?:^| )(?:--([\w-]+)|-(\w))[= ]*["']?([^\s"']*)""", directive):
            options[long or _LONG_NAMES.get(short, short)] = value
    if taken := [name for name in _OURS_ALONE if name in options]:
        raise InputError(f"cluster.directives cannot hold --{taken[0]}: the run would lose track of its jobs.")
    return options


def _shells_defaults() -> dict[str, str]:
    """As lines of the script they give way to the config, where as variables they would override it."""
    defaults = {name: value for name in _SHELLS_DEFAULTS if (value := os.environ.get(f"SBATCH_{name.upper()}"))}
    for name, value in defaults.items():
        if _UNQUOTABLE.search(value):
            raise InputError(f"The variable SBATCH_{name.upper()} holds a quote, backslash or line break.")
    return defaults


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


def _mebibytes(memory: Any, setting: str) -> int:
    """Slurm's units are powers of 1,024, however they are spelled."""
    size = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(?:I?B)?", str(memory).upper())
    if not size:
        raise InputError(f"cluster.{setting} needs a unit, as in 4G or 500M, not {memory}.")
    return math.ceil(float(size[1]) * 1024 ** ("KMGT".index(size[2]) - 1))
