"""A small process beside a worker. When the worker ends, however it does, this ends all that a method started."""

import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress

import psutil

_MARK = "ETHOSTUDY_STARTED_UNDER"
_SWEEPS = 3  # a process may start another as it is found


class Guardian:
    """Processes are known by a variable that they inherit, or else by being reported."""

    def __init__(self) -> None:
        mark = uuid.uuid4().hex
        silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        listen, self._pipe = os.pipe()
        command = [sys.executable, "-P", __file__, mark]
        self._process = subprocess.Popen(command, stdin=listen, start_new_session=True, **silent)  # type: ignore[call-overload]
        os.close(listen)
        self._known = {child.pid for child in psutil.Process().children(recursive=True)}
        os.environ[_MARK] = mark
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._leave)

    def report_children(self) -> None:
        children = {child.pid for child in psutil.Process().children(recursive=True)}
        self._report(*children - self._known)
        self._known |= children

    def dismiss(self) -> None:
        """End them now, in a worker that lives on."""
        os.environ.pop(_MARK, None)
        self._close()
        self._process.wait()

    def _leave(self) -> None:
        self._report(os.getpid())
        self._close()  # or the guardian would wait for this fork too

    def _report(self, *numbers: int) -> None:
        with suppress(OSError):
            os.write(self._pipe, "".join(f"{number}\n" for number in numbers).encode())

    def _close(self) -> None:
        with suppress(OSError):
            os.close(self._pipe)
        self._pipe = -1


def _guard(mark: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no sessions to keep Ctrl-C away
    found = set()
    for line in sys.stdin:
        with suppress(psutil.Error):
            found.add(psutil.Process(int(line)))
    for _ in range(_SWEEPS):
        found |= {one for one in psutil.process_iter(["environ"]) if (one.info["environ"] or {}).get(_MARK) == mark}
        if not found:
            return
        for process in list(found):
            with suppress(psutil.Error):
                found.update(process.children(recursive=True))
        while found:
            with suppress(psutil.Error):
                found.pop().kill()


if __name__ == "__main__":
    _guard(sys.argv[1])
