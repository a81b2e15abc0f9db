"""Sample in a process of its own, on one thread.

A sweep is hundreds of small operations, and passing them among XLA's threads makes it about three times slower.
The number of threads is fixed when JAX starts, which in the user's process may already have happened.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jax

from ...engines.base import Target
from ...engines.computing import computing
from ...errors import StudyError
from ..tracks import Tracks
from .engine import Gibbs, GibbsFit, Headway, HeadwayListener


@contextmanager
def sampling(
    engine: Gibbs, target: Target, seed: int, tracks: Tracks, *, watched: bool = False, **options: Any
) -> Iterator[Callable[[HeadwayListener], list[GibbsFit]]]:
    """Start `engine.sample`, and give a function that waits for its fits. The process ends with the block.

    A process that is `watched` reports its headway, and stalls unless it is being waited for.
    """
    settings = {"PJRT_NPROC": "1", "JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | settings) as child:

        def wait(report: HeadwayListener) -> list[GibbsFit]:
            assert child.stdout
            try:
                while isinstance(message := pickle.load(child.stdout), Headway):
                    report(message)
            except EOFError, pickle.UnpicklingError:
                raise StudyError(f"The sampler stopped with status {child.wait()}; -9 means out of memory.") from None
            return list(message)

        try:
            assert child.stdin
            with suppress(BrokenPipeError), child.stdin:  # `wait` explains a process that has died
                pickle.dump((engine, target, seed, tracks, watched, options), child.stdin)
            yield wait
        finally:
            child.kill()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    parent, pipe = os.getppid(), os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    engine, target, seed, tracks, watched, options = pickle.load(sys.stdin.buffer)

    def send(message: Any) -> None:
        if os.getppid() != parent:
            sys.exit(1)
        if watched or not isinstance(message, Headway):
            pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
            pipe.flush()

    with computing():
        send(engine.sample(target, jax.random.key(seed), tracks, len(tracks.step_length), report=send, **options))


if __name__ == "__main__":
    _serve()
