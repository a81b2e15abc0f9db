"""Make a process fit to run users' code in: note the files that it reads, and let it start processes."""

import multiprocessing
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from multiprocessing.reduction import ForkingPickler
from pathlib import Path
from types import FunctionType
from typing import Any

import cloudpickle

from ..design.identity import file_digest
from ..design.loading import is_users_file
from .guardian import Guardian

_MOST_FILES = 1000
_STARTS = frozenset(
    {"subprocess.Popen", "os.posix_spawn", "os.spawn", "os.system", "os.fork", "_posixsubprocess.fork_exec"}
)
_WATCHED = _STARTS | {"open", "sqlite3.connect"}
_running: ContextVar[Host | None] = ContextVar("running", default=None)


class Host:
    """Files that were changed after `began` are the study's own scratch, and not its input."""

    def __init__(self, began: float) -> None:
        self.began = began
        self.files: dict[str, str | None] = {}
        self.guardian: Guardian | None = None
        self.has_new_children = False
        _prepare_process()

    @contextmanager
    def running(self) -> Iterator[None]:
        with _running.set(self):
            yield

    def report_children(self) -> None:
        if self.has_new_children and self.guardian:
            self.has_new_children = False
            self.guardian.report_children()

    def close(self) -> None:
        if self.guardian:
            self.guardian.dismiss()

    def note(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _STARTS:
            with _running.set(None):
                self.guardian = self.guardian or Guardian()
            self.has_new_children = True
            words = arguments[1:2] if event == "subprocess.Popen" else arguments[:1]
            words = words[0] if words else ()
            for word in words if isinstance(words, list | tuple) else [words]:
                for name in [word, *word.split()] if isinstance(word, str) else [word]:  # such as an R script
                    self._note_file(name, is_written=False)
        elif not str(arguments[0]).endswith((".py", ".pyc")):  # code has its fingerprint
            is_written = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            self._note_file(arguments[0], is_written=is_written)

    def _note_file(self, name: Any, *, is_written: bool) -> None:
        with suppress(TypeError, ValueError, OSError):  # not the name of a file
            path, files = os.path.abspath(os.fsdecode(name)), self.files  # noqa: PTH100
            if is_written and path in files:
                files[path] = None
            elif not is_written and path not in files and len(files) < _MOST_FILES and _may_be_input(path):
                found = Path(path).stat()
                if stat.S_ISREG(found.st_mode) and found.st_mtime < self.began:
                    files[path] = None  # hashing opens it too
                    files[path] = file_digest(Path(path))


def _may_be_input(path: str) -> bool:
    return not path.startswith(_system_folders()) and ".dist-info" not in path and is_users_file.__wrapped__(path)


@cache
def _system_folders() -> tuple[str, ...]:
    caches = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    programs = (Path(prefix, kind) for prefix in (sys.prefix, sys.base_prefix) for kind in ("bin", "lib", "share"))
    system = ("/proc", "/sys", "/dev", "/etc", "/bin", "/usr/bin", "/usr/lib", "/usr/share")
    return tuple(f"{folder}{os.sep}" for folder in (*system, caches, *programs))


@cache
def _prepare_process() -> None:
    sys.addaudithook(_audit)
    multiprocessing.current_process().daemon = False  # a daemon may have no children
    ForkingPickler.reducer_override = _by_value_if_need_be  # type: ignore[method-assign,assignment]


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _WATCHED and (host := _running.get()):
        host.note(event, arguments)


def _by_value_if_need_be(_: Any, value: Any) -> Any:
    """The user's functions came here by value, so a pool of processes could not import them."""
    is_code = isinstance(value, FunctionType | type) and value.__module__ != "builtins"
    if is_code and not hasattr(sys.modules.get(value.__module__), value.__qualname__.partition(".")[0]):
        return cloudpickle.loads, (cloudpickle.dumps(value),)
    return NotImplemented
