"""Time a whole command, and watch its memory."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import psutil


class Timing(NamedTuple):
    seconds: float
    driver_megabytes: float
    worker_megabytes: float
    output: str


def timed_command(*words, **options):
    return timed_python("-m", "study", *words, **options)


def timed_python(*words, cache=None, folder=None):
    environment = {**os.environ, **({"XDG_CACHE_HOME": str(cache)} if cache else {})}
    with tempfile.TemporaryFile("w+") as output:
        began, peaks = time.perf_counter(), [0, 0]
        process = psutil.Popen(
            [sys.executable, "-P", *map(str, words)],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=environment,
            cwd=folder,
        )
        while True:
            with contextlib.suppress(psutil.Error):
                peaks[0] = max(peaks[0], process.memory_info().rss)
                peaks[1] = max([peaks[1], *(child.memory_info().rss for child in process.children(recursive=True))])
            with contextlib.suppress(psutil.TimeoutExpired):
                status = process.wait(0.1)
                break
        seconds = time.perf_counter() - began
        output.seek(0)
        said = output.read()
    if status:
        raise SystemExit(f"{' '.join(map(str, words))} failed:\n{said}")
    return Timing(seconds, peaks[0] / 1e6, peaks[1] / 1e6, said)
