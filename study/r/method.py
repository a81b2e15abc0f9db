"""A method written in R, run in one lasting Rscript process on each worker."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import uuid
import warnings
import weakref
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..definition import Data, Estimate, asked
from ..errors import InputError, require_known
from ..io.arguments import FilePath
from ..io.children import BEYOND_CTRL_C
from ..methods import Looping
from .values import from_reply, serialised, texts_of

_FIELDS = [name for name in Estimate._fields if name != "trouble"]
_QUOTED = re.compile(r"\"([^\"\n]{1,200})\"|'([^'\n]{1,200})'")
_WRITING = re.compile(r"\b(cat|sink|write[\w.]*|save\w*|pdf|png|ggsave)\((?!.*\b(read|source|load)).*")
_PACKAGES = re.compile(r"(?:library|require|requireNamespace)\(\s*[\"']?([\w.]+)|([\w.]+)::")
_processes = threading.local()


class RError(Exception):
    pass


class RWarning(UserWarning):
    pass


@dataclass(frozen=True)
class R(Looping):
    """`function` in the R script `file` gets the data as a named list, and returns a named list of results.

    Each result is a number, text, or a list with `Estimate`'s names. The file is looked for beside the calling one.
    """

    file: FilePath
    function: str
    script: str | None = None
    """The file's text, once it has been read. This is what travels to the workers."""

    def __post_init__(self) -> None:
        caller = sys._getframe(2).f_globals.get("__file__")
        beside = Path(caller).parent / self.file if caller else Path(self.file)
        object.__setattr__(
            self, "file", (beside if beside.exists() or not Path(self.file).exists() else Path(self.file)).resolve()
        )

    def configure(self, *, priors: Mapping[str, Any], sampler: Mapping[str, Any]) -> Self:
        super().configure(priors=priors, sampler=sampler)
        _rscript()
        try:
            return replace(self, script=Path(self.file).read_text(encoding="utf-8-sig"))
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"cannot read {self.file}: {getattr(error, 'strerror', 'save it as UTF-8')}") from None

    def code(self) -> tuple[Any, ...]:
        return self.function, self.script, self._named_files()

    def libraries(self) -> dict[str, str]:
        scripts = [self.script or "", *(text.decode(errors="replace") for text in self._named_files(".r").values())]
        return _versions(tuple(sorted({"".join(found) for text in scripts for found in _PACKAGES.findall(text)})))

    def call(self, words: np.ndarray, data: Data) -> tuple[Any, bool]:
        held = vars(_processes).setdefault("by_script", {})
        if (key := (self.file, self.script)) not in held or held[key].has_ended:
            held[key] = _Process(self.script or "", Path(self.file))
        seed = (int(words[0]) ^ int(words[1])) % (2**32 - 1) - (2**31 - 1)
        request = {"name": self.function, "data": data, "seed": seed, "level": asked.get().level}
        value, takes_level = held[key].ask(request)["items"]
        return _results(value), bool(takes_level["numbers"][0])

    def _named_files(self, suffix: str = "") -> dict[str, bytes]:
        """Those beside the script that it names in quotes, as it does to read or source them; and so on, from those."""
        found: dict[str, bytes] = {}
        texts = [self.script or ""]
        for text in texts:
            for name in map("".join, _QUOTED.findall(_WRITING.sub("", text))):
                path = Path(self.file).parent / name
                if name not in found and os.path.isfile(path):  # noqa: PTH113
                    found[name] = path.read_bytes()
                    texts += [found[name].decode(errors="replace")] * (path.suffix.lower() == ".r")
        return {name: content for name, content in found.items() if name.lower().endswith(suffix)}


class _Process:
    def __init__(self, script: str, file: Path) -> None:
        self._token = uuid.uuid4().hex.encode()
        command = ["Rscript", str(files(__package__) / "bridge.R"), self._token.decode()]
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        folder = file.parent if file.parent.is_dir() else None
        # Or a fit that the user interrupts would be stored as a crash of R.
        self._r: Any = subprocess.Popen(command, executable=_rscript(), cwd=folder, **pipes, **BEYOND_CTRL_C)
        self._end = weakref.finalize(self, _end, self._r)
        try:
            with warnings.catch_warnings(action="ignore"):  # they belong to no replicate
                self.ask({"script": script, "seed": 0})
        except RError as error:
            self._end()
            raise RError(f"{file.name} cannot be loaded: {error}") from None

    @property
    def has_ended(self) -> bool:
        return self._r.poll() is not None

    def ask(self, request: Mapping[str, Any]) -> Any:
        content, printed = serialised(request), deque[bytes](maxlen=3)
        with suppress(BrokenPipeError):
            self._r.stdin.write(len(content).to_bytes(4) + content)
            self._r.stdin.flush()
        for line in self._r.stdout:
            if line.startswith(self._token):
                reply = json.loads(line.removeprefix(self._token))
                for text in texts_of(reply["warnings"]):
                    warnings.warn(text, RWarning, stacklevel=1)
                if "error" in reply:
                    raise RError(" ".join(texts_of(reply["error"])[0].split()))
                return reply["result"]
            if line.strip() and not (printed and printed[-1].startswith(b"*** caught")):  # then comes R's own stack
                printed.append(line.strip())
        last_words = f": {b' '.join(printed).decode(errors='replace')}" * bool(printed)
        raise RError(f"R crashed or quit, with status {self._r.wait()}{last_words}")


def _end(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), process:
        process.kill()


def _results(reply: Mapping[str, Any] | None) -> dict[str, Any]:
    values, names = from_reply(reply)
    if not names or not all(names):
        raise InputError("An R method returns a named list, as in list(effect = list(estimate = b, sd = se))")
    if "items" not in (reply or ()):
        return dict(zip(names, np.atleast_1d(values).tolist(), strict=True))
    return {name: _result(name, item) for name, item in zip(names, values, strict=True) if item is not None}


def _result(quantity: str, reply: Mapping[str, Any]) -> Any:
    value, names = from_reply(reply)
    if "texts" in reply:
        return value[0] if len(value) == 1 else value
    if "numbers" in reply and {"estimate", "p_value"}.isdisjoint(names):
        return value
    parts = np.atleast_1d(value) if "numbers" in reply else [from_reply(item)[0] for item in value]
    for name in names or [""]:
        require_known(name, _FIELDS, f"name in the list for {quantity}")
    given = {name: part for name, part in zip(names, parts, strict=True) if part is not None}
    return Estimate(**given | {"converged": given.get("converged", 1) == 1})


def _rscript() -> str:
    if not (found := shutil.which("Rscript")):
        raise InputError("it is written in R, and Rscript is not on the PATH. Install R, or leave the method out")
    return found


@cache
def _versions(packages: tuple[str, ...]) -> dict[str, str]:
    each = 'for (p in commandArgs(TRUE)) cat(tryCatch(format(packageVersion(p)), error = function(e) "absent"), "")'
    said = subprocess.run([_rscript(), "-e", each, "base", *packages], capture_output=True, text=True).stdout.split()
    return dict(zip(["R", *(f"R's {name}" for name in packages)], said[-len(packages) - 1 :], strict=False))
