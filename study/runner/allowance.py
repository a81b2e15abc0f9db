"""The cores and memory that this process may use, which in a container or a Slurm job are not the machine's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from dask.system import cpu_count
from distributed.system import memory_limit

_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def allowed_cores() -> int:
    return min(cpu_count(), _of_job("CPUS_ON_NODE") or cpu_count())


def allowed_bytes() -> int:
    """Dask reads only the topmost cgroup, which is a container's but not a job's."""
    mebibytes = (
        _of_job("MEM_PER_NODE")
        or _of_job("MEM_PER_CPU") * _of_job("CPUS_ON_NODE")
        or _of_job("MEM_PER_GPU") * _of_job("GPUS_ON_NODE")
    )
    return min(filter(None, [memory_limit(), mebibytes * 2**20, *_limits_of_groups()]))


def _of_job(name: str) -> int:
    """Not every site enforces these with cgroups. 0 if there is none, as in salloc's shell on a login node."""
    text = os.environ.get(f"SLURM_{name}", "")
    return int(text) if text.isdecimal() and "SLURM_CPUS_ON_NODE" in os.environ else 0


def _limits_of_groups() -> Iterator[int]:
    """Of this process's cgroup and of those above it, in both versions of cgroups."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                for name in ("memory.limit_in_bytes",) if controllers else ("memory.max", "memory.high"):
                    with suppress(OSError, ValueError):  # no such file, or "max"
                        yield int((_GROUPS / controllers / group / name).read_text())
