"""Writers that never leave half a file, and the console that runs, fits and plans report to."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
from rich.console import Console

from ..errors import InputError, StudyError
from .arguments import FilePath
from .busy import patiently, reason_for
from .private import private_folder

_FORMULA_START = ("=", "+", "-", "@", "\t", "\r")


def require_outside_stores(path: FilePath) -> None:
    for folder in Path(path).resolve().parents:
        if all((folder / name).is_dir() for name in ("summary", "outcome", "planned")):
            raise InputError(f"{path} is inside the store {folder}. Write it somewhere else.")


@contextmanager
def own_output(path: FilePath, command: str, *, overwrite: bool = False) -> Iterator[None]:
    """Around the writing of a file. One that is there must be exactly what this command wrote at some time."""
    require_outside_stores(path)
    if not overwrite and Path(path).is_file() and Path(path).stat().st_size and not _receipt(path, command).exists():
        raise InputError(f"{path} exists, and this command did not write it. Choose another name, or pass --overwrite.")
    yield
    with suppress(OSError, InputError):  # the file is written, and only the next time will need --overwrite
        if Path(path).is_file():
            _receipt(path, command).touch()


def _receipt(path: FilePath, command: str) -> Path:
    try:
        with Path(path).open("rb") as file:
            return private_folder("written") / f"{command}-{hashlib.file_digest(file, 'sha256').hexdigest()[:32]}"
    except OSError as error:
        raise InputError(f"Cannot use {path}: {error.strerror}.") from error


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """A scratch file that takes the place of `path` once it is whole."""
    require_outside_stores(path)
    path = Path(path).resolve()
    if path.is_dir():
        raise InputError(f"{path} is a folder; name a file.")
    if path.exists() and not path.is_file():
        yield path  # a device or a pipe must not be replaced
        return
    scratch = path.with_name(f".{path.stem}.{os.getpid()}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            patiently(scratch.replace, path)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise StudyError(f"Cannot write {path}: {reason_for(error)}.") from error


def write_csv(frames: pd.DataFrame | Iterable[pd.DataFrame], path: FilePath) -> None:
    """Write a table, whole or in parts. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        for part, frame in enumerate([frames] if isinstance(frames, pd.DataFrame) else frames):
            text = frame.select_dtypes(exclude=["number", "bool", "datetime", "datetimetz", "timedelta"])
            safe = frame.assign(
                **{name: text[name].astype("category").map(_inert, na_action="ignore") for name in text}
            )
            safe.rename(columns=_inert).to_csv(file, header=part == 0, index=False, lineterminator="\n")


def _inert(value: object) -> object:
    is_formula = isinstance(value, str) and value.startswith(_FORMULA_START) and not re.fullmatch(r"[+-][\d.]*", value)
    return f"'{value}" if is_formula else value


def terminal(*, quiet: bool = False, stderr: bool = False) -> Console:
    return Console(quiet=quiet, stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
