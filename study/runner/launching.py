"""How local workers come to be: as forks of a process that loads the libraries while the driver loads its own."""

import importlib.util
import os
import signal
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

_servers_environments: list[dict[str, str]] = []


def worker_environment(*, on_gpu: bool) -> dict[str, str]:
    """Variables that a worker needs before JAX starts."""
    # With no platforms named, JAX takes any GPU and the CPU too, whatever the user's own shell says.
    device = {"JAX_PLATFORMS": "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if on_gpu else {"JAX_PLATFORMS": "cpu"}
    # Dask's default hands freed memory straight back, and JAX would fault it in again at every call.
    allocator = {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}
    return device | {"PJRT_NPROC": "1"} | allocator


def has_gpu_plugin() -> bool:
    return bool(importlib.util.find_spec("jax_plugins"))


def can_fork() -> bool:
    return sys.platform == "linux"


@contextmanager
def preloading() -> Iterator[None]:
    """Run Python's fork server for CPU workers, where forking is safe and the program has none running already."""
    if not can_fork():
        yield
        return
    from multiprocessing import forkserver

    server: Any = forkserver._forkserver  # it has no public way to be asked about or stopped
    if server._forkserver_pid:
        yield
        return
    as_dask = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1") | {
        "PYTHONHASHSEED": "6640",
        # It tidies up after a method's pool of processes, which is no cause for alarm.
        "PYTHONWARNINGS": ",".join(filter(None, [os.environ.get("PYTHONWARNINGS"), "ignore:resource_tracker"])),
    }
    paths = {"PYTHONSAFEPATH": "1", "PYTHONPATH": os.pathsep.join(sys.path)}  # a file here must not hide a library
    usual = server._preload_modules
    forkserver.set_forkserver_preload([f"{__package__}.preloaded"])
    with restoring(variables := as_dask | paths | worker_environment(on_gpu=False)):
        os.environ.update(variables)
        forkserver.ensure_running()
    _servers_environments.append(dict(os.environ))
    try:
        yield
    finally:
        _servers_environments.clear()
        if server._forkserver_pid:
            os.kill(server._forkserver_pid, signal.SIGKILL)
        server._stop()
        forkserver.set_forkserver_preload(usual)


def changes_since_preloading() -> dict[str, str] | None:
    """The environment variables that a forked worker would lack; None if there is no server to fork it."""
    if not _servers_environments:
        return None
    return dict(os.environ.items() - _servers_environments[0].items())


@contextmanager
def without_main_script() -> Iterator[None]:
    """Under this name multiprocessing does not run the user's script again, so it needs no `if __name__` guard."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


@contextmanager
def restoring(names: Collection[str]) -> Iterator[None]:
    """Put these environment variables back afterwards."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in names:
            os.environ.pop(name, None)
        os.environ.update({name: before[name] for name in names if name in before})
