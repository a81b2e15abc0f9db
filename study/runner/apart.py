"""A process in which the driver tries plain methods, which may hang, crash, keep state or start processes."""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self, cast

import cloudpickle
import jax

from ..engines.computing import computing
from ..errors import InputError, StudyError
from .hosting import Host
from .launching import changes_since_preloading, without_main_script

_held: dict[str, Any] = {}


class CutShortError(Exception):
    """The call took too long, or killed its process. That is a result for the run to record, and no mistake."""


class Apart:
    def __init__(self, pickled_fitter: bytes) -> None:
        self._pickled_fitter = pickled_fitter
        self._pool: ProcessPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.kill_workers()
        self._pool = None

    def call[Answer](self, function: Callable[..., Answer], *arguments: Any, seconds: float | None) -> Answer:
        """`function(fitter, *arguments)`, there."""
        try:
            self._pool = self._pool or self._start()
            answer, mistake = self._pool.submit(_call, function, *arguments).result(seconds)
        except (TimeoutError, BrokenProcessPool) as error:
            self.__exit__()
            raise CutShortError from error
        if mistake:
            raise InputError(mistake)
        return cast(Answer, answer)

    def _start(self) -> ProcessPoolExecutor:
        changes = changes_since_preloading()
        self._pool = pool = ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn" if changes is None else "forkserver")
        )
        with without_main_script():
            problem = pool.submit(_settle, self._pickled_fitter, changes or {}).exception()
        if problem:
            raise StudyError(f"A worker cannot run the study: {type(problem).__name__}: {problem}.") from problem
        return pool


def _settle(pickled_fitter: bytes, environment: Mapping[str, str]) -> None:
    def end_with_driver() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    threading.Thread(target=end_with_driver, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.update(environment)
    jax.config.update("jax_platforms", "cpu")
    _held["host"] = Host(time.time())
    with computing(), _held["host"].running():
        _held["fitter"] = cloudpickle.loads(pickled_fitter)


def _call(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str]:
    """A mistake comes back as text, since the pool would format its traceback, which patsy's frames break."""
    host = _held["host"]
    try:
        with computing(), host.running(), warnings.catch_warnings(action="ignore"):  # the run counts them
            return function(_held["fitter"], *arguments), ""
    except InputError as error:
        return None, str(error)
    finally:
        host.report_children()
