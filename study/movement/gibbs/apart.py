"""Sample in a process of its own, on one thread.

A sweep is hundreds of small operations, and passing them among XLA's threads makes it about three times slower.
The number of threads is fixed when JAX starts, which in the user's process may already have happened.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax

from ...engines.base import Target
from ...engines.computing import computing
from ...errors import StudyError
from ...io.children import BEYOND_CTRL_C
from ..tracks import Tracks
from .engine import Gibbs, GibbsFit, Headway, HeadwayListener, Stopped


class SamplerProcess:
    def __init__(self, child: subprocess.Popen[bytes], warmup: int) -> None:
        self._child, self._warmup = child, warmup
        self._has_draws = self._abandoned = False

    def wait(self, report: HeadwayListener) -> list[GibbsFit]:
        """Its fits; none if it was stopped too soon to have any."""
        assert self._child.stdout
        try:
            while isinstance(message := pickle.load(self._child.stdout), Headway):
                self._has_draws = message.sweeps > self._warmup
                report(message)
        except EOFError, pickle.UnpicklingError:
            if self._abandoned:
                return []
            raise StudyError(f"The sampler stopped with status {self._child.wait()}; -9 means out of memory.") from None
        return list(message)

    def stop(self) -> None:
        """Ask for the fits as they stand. One that has reported no draws may be compiling, and is not waited for."""
        self._abandoned = not self._has_draws
        if self._abandoned:
            self._child.kill()
        elif self._child.stdin:
            self._child.stdin.close()


@contextmanager
def sampling(
    engine: Gibbs, target: Target, seed: int, tracks: Tracks, *, watched: bool = False, **options: Any
) -> Iterator[SamplerProcess]:
    """Start `engine.sample`. The process ends with the block.

    A process that is `watched` reports its headway, and stalls unless it is being waited for.
    """
    settings = {"PJRT_NPROC": "1", "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    settings["TF_CPP_MIN_LOG_LEVEL"] = "3"  # on a busy machine, XLA would ask for a bug report on its slow compilation
    command = [sys.executable, "-P", "-m", __name__]
    # The end of its input tells it to stop.
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | settings, **pipes, **BEYOND_CTRL_C) as child:
        assert child.stdin
        try:
            with suppress(BrokenPipeError):  # `wait` explains a process that has died
                pickle.dump((engine, target, seed, tracks, watched, options), child.stdin)
                child.stdin.flush()
            yield SamplerProcess(child, engine.warmup)
        finally:
            child.kill()
            with suppress(BrokenPipeError):
                child.stdin.close()


def _serve() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a scheduler sends it to every process, and the parent decides
    pipe = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    engine, target, seed, tracks, watched, options = pickle.load(sys.stdin.buffer)
    listening = threading.Thread(target=os.read, args=(sys.stdin.fileno(), 1), daemon=True)
    listening.start()

    def send(message: Any) -> None:
        try:
            pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
            pipe.flush()
        except OSError:  # the parent is gone
            os._exit(1)

    def report(headway: Headway) -> None:
        if not listening.is_alive():
            raise Stopped
        if watched:
            send(headway)

    with computing():
        send(engine.sample(target, jax.random.key(seed), tracks, len(tracks.step_length), report=report, **options))


if __name__ == "__main__":
    _serve()
