"""Read a store's attributes, in the present format whichever one it was written in."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import InputError, StudyError
from .files import ROOT, SPARE_ROOT, content_of
from .layout import FORMAT, FORMAT_VERSION


def read_attributes(path: Path) -> dict[str, Any]:
    """Refuses anything that is not a store. `format_version` stays as it is on the disk."""
    if not path.exists():
        raise InputError(f"There is no store at {path}.")
    try:
        attributes = _attributes_in(path / ROOT) or _attributes_in(path / SPARE_ROOT)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if not attributes:
        if (path / "outcome").is_dir() and (path / "planned").is_dir():
            raise _beyond_repair(path, ROOT)
        raise InputError(f"{path} holds something other than a study's store.")
    if attributes["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format version {attributes['format_version']}: upgrade ethostudy to open it.")
    return _from_format_1(attributes, path) if attributes["format_version"] == 1 else attributes


def stored_attributes(path: Path) -> dict[str, Any]:
    """A store's attributes, or none where a new store may go."""
    try:
        if not path.exists() or (path.is_dir() and not any(path.iterdir())):
            return {}
    except OSError as error:
        raise InputError(f"Cannot use {path}: {error.strerror}.") from error
    return read_attributes(path)


def _attributes_in(file: Path) -> dict[str, Any] | None:
    with suppress(ValueError, KeyError, TypeError, IsADirectoryError):
        attributes: dict[str, Any] = json.loads(content_of(file) or b"")["attributes"]
        if attributes["format"] == FORMAT:
            return attributes
    return None


def _from_format_1(attributes: dict[str, Any], path: Path) -> dict[str, Any]:
    """No chunk changes: what format 2 adds lies in further chunks, and is blank until a run writes it."""
    try:
        summary = json.loads(content_of(path / "summary" / ROOT) or b"")
        chunks = summary["chunk_grid"]["configuration"]["chunk_shape"]
    except (ValueError, KeyError) as error:
        raise _beyond_repair(path, f"summary/{ROOT}") from error
    old = attributes["fingerprints"]
    unknown: dict[str, Any] = {"files": {}, "libraries": {}}
    methods = {name: {**method, **unknown, "made_with": ["format 1"]} for name, method in old["methods"].items()}
    kept = {name: old[name] for name in ("seed", "mode")}
    simulator = {"code": old["simulator"], **unknown}
    return {
        **attributes,
        "fingerprints": {**kept, "level": 0.95, "unkeyed": {}, "simulator": simulator, "methods": methods},
        "labels": {
            **attributes["labels"],
            "chunks": chunks,
            "categorical": [],
            "dropped": {"cells": [], "methods": []},
        },
    }


def _beyond_repair(path: Path, file: str) -> StudyError:
    return StudyError(
        f"{path} is damaged: {file}, which says what it holds, is lost or cut short, and it has no spare copy. "
        "Restore that file, or run the study into another out=."
    )
