"""What can be said of a study without running it: its settings, hashes of its code, and its libraries' versions."""

import hashlib
import math
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from pathlib import Path
from platform import python_version
from typing import Any

from ..definition import Method, Study
from ..errors import InputError
from ..methods import EngineMethod
from .fingerprint import Fingerprint, digest

_ALWAYS_USED = ("jax", "jaxlib", "numpy", "numpyro", "scipy")
_distributions = cache(packages_distributions)

Part = dict[str, Any]
"""The record of the simulator or of one method."""


def simulator_part(study: Study, folder: Path) -> Part:
    return _part(Fingerprint(study.simulate), study, folder)


def method_part(study: Study, method: Method, folder: Path) -> Part:
    scoring = (study.score, study.pooled) if study.score or study.pooled else ()
    testing = [dict(study.nulls)] if study.nulls and isinstance(method, EngineMethod) else []
    part = _part(Fingerprint(*method.code(), *scoring, *testing), study, folder)
    return as_json(method.settings()) | part | {"libraries": part["libraries"] | method.libraries()}


def _part(code: Fingerprint, study: Study, folder: Path) -> Part:
    declared = {}
    for name in study.files:
        if not (path := folder / name).exists():
            raise InputError(f"The study's files include {name}, but there is nothing at {path}.")
        within = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
        declared[path.name] = digest(repr([file_digest(file) for file in within]).encode())
    return {"code": code.pieces | declared, "files": {}, "libraries": _versions(code.libraries)}


def file_digest(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    return None


def _versions(packages: Iterable[str]) -> dict[str, str]:
    others = sorted({*_ALWAYS_USED, *packages} - sys.stdlib_module_names - {"study"})
    return {"python": python_version(), "ethostudy": _own_version(), **{name: _version(name) for name in others}}


def _version(package: str) -> str:
    with suppress(PackageNotFoundError):
        return version(package)
    found = [version(name) for name in _distributions().get(package, ())]
    return " ".join(found) or str(getattr(sys.modules.get(package), "__version__", "unknown"))


@cache
def _own_version() -> str:
    """With a hash, since an install from git changes its code and keeps its number."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return f"{version('ethostudy')}+{digest(b''.join(source.read_bytes() for source in sources))[:8]}"


def as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return repr(value) if isinstance(value, float) else digest(repr(Fingerprint(value).pieces).encode())
