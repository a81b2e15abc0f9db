"""A store's files: changes to them held in memory, writing that survives a power cut, and finding damage."""

import json
import os
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from numcodecs import Zstd
from zarr.buffer import default_buffer_prototype
from zarr.storage import LocalStore

from ..io.busy import patiently

ROOT = "zarr.json"
SPARE_ROOT, LEDGER = "spare-copy/zarr.json", "spare-copy/files.json"
"""A second copy of the attributes, and the names of all files: Zarr itself takes a lost chunk for an empty one."""
_OURS = re.compile(r"([^./][^/]*/)?zarr\.json|[^./][^/]*/c(\.\d+)+")


class Patched(LocalStore):
    """A folder as it would be with some files replaced, or removed (None). Nothing here writes to the disk."""

    def __init__(self, root: Path, patches: dict[str, bytes | None]) -> None:
        super().__init__(root)
        self.patches, self._is_open = patches, True

    def get_sync(self, key: str, *, prototype: Any = None, byte_range: Any = None) -> Any:
        if key not in self.patches:
            return patiently(super().get_sync, key, prototype=prototype, byte_range=byte_range)
        content = self.patches[key]
        return None if content is None else default_buffer_prototype().buffer.from_bytes(content)

    def set_sync(self, key: str, value: Any) -> None:
        self.patches[key] = value.to_bytes()

    def delete_sync(self, key: str) -> None:
        self.patches[key] = None

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        return self.get_sync(key, prototype=prototype, byte_range=byte_range)

    async def set(self, key: str, value: Any) -> None:
        self.set_sync(key, value)

    async def delete(self, key: str) -> None:
        self.delete_sync(key)


def put(path: Path, content: bytes) -> None:
    """Flush a file before it takes its name, so that a done mark cannot outlive its data."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{path.name}.partial")
    try:
        with scratch.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        patiently(scratch.replace, path)
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    patiently(path.unlink, missing_ok=True)


def content_of(path: Path) -> bytes | None:
    try:
        return patiently(path.read_bytes)
    except FileNotFoundError, NotADirectoryError:
        return None


def files_in(store: Path) -> set[str]:
    """Zarr's files, without any that a file manager or a killed run has left."""
    names = (path.relative_to(store).as_posix() for pattern in ("*", "*/*") for path in store.glob(pattern))
    return {name for name in names if _OURS.fullmatch(name)}


def read_ledger(store: Path) -> set[str] | None:
    with suppress(ValueError, TypeError):
        return {name for name in json.loads(content_of(store / LEDGER) or b"") if _OURS.fullmatch(name)}
    return None


def damaged_among(store: Path, expected: Collection[str]) -> set[str]:
    """The files that are gone or cannot be decoded. Each chunk carries its own checksum."""
    with ThreadPoolExecutor(4) as pool:
        found = {
            name
            for name, sound in zip(expected, pool.map(partial(_is_sound, store), expected), strict=True)
            if not sound
        }
    # A run strikes a file from the ledger before removing it, perhaps just now.
    listed = read_ledger(store) if found else None
    return {name for name in found if listed is None or name in listed or (store / name).exists()}


def _is_sound(store: Path, name: str) -> bool:
    content = content_of(store / name)
    try:
        return bool(content and (json.loads if name.endswith(".json") else Zstd().decode)(content))
    except ValueError, RuntimeError, MemoryError:
        return False
