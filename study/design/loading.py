"""Find a study's code, and report mistakes in it at the user's own line."""

import importlib
import importlib.util
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from ..definition import Study
from ..errors import InputError, require_known

_OWN_FOLDER = Path(__file__).parents[1]
_LIBRARY_FOLDERS: tuple[str | Path, ...] = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    _OWN_FOLDER,
)


def load_study(address: str) -> Study:
    """The study at `module:NAME` or `file.py:NAME`. NAME may be left out where there is only one."""
    source, name, module = _load(address)
    studies = {key: value for key, value in vars(module).items() if isinstance(value, Study)}
    if not studies:
        raise InputError(f"{source} defines no study. Add: STUDY = Study(simulate, methods={{...}})")
    if name is None and len(studies) > 1:
        raise InputError(f"{source} defines several studies. Name one, as in study={source}:{next(iter(studies))}")
    name = name or next(iter(studies))
    require_known(name, studies, f"study in {source}")
    return studies[name]


def load_function(address: str) -> Callable[..., Any]:
    source, name, module = _load(address)
    functions = {key: value for key, value in vars(module).items() if isinstance(value, FunctionType)}
    require_known(name or "", functions, f"function (write {source}:FUNCTION)")
    return functions[name]


def _load(address: str) -> tuple[str, str, ModuleType]:
    source, name = re.fullmatch(r"(.*?)(?::(\w+))?", address, re.DOTALL).groups()  # type: ignore[union-attr]
    with user_code(f"Cannot load {source}"):
        return source, name, _run_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise InputError("there is no such file.")
    path = path.resolve()
    # Its neighbours may be imported, but cannot hide an installed package.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = ModuleType(f"_study_file_{re.sub(r'[^0-9A-Za-z]', '_', path.stem)}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    # Compiled afresh: cached bytecode can miss an edit made within the same second.
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return module


@cache
def is_users_file(filename: str) -> bool:
    """Whether code comes from the user's own files or notebook, and not from an installed library."""
    if filename.startswith("<frozen") or filename.endswith((".pyx", ".pxd", ".so")):
        return False
    return not any(Path(filename).is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


def is_own_file(filename: str) -> bool:
    return Path(filename).is_relative_to(_OWN_FOLDER)


def explain(error: BaseException) -> str:
    """An exception in one line, with the last of the user's lines that led to it."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users_file(frame.filename)]
    frames = [frame for frame in frames if frame.filename != "<string>" or frame.name != "__init__"]
    lines = str(error.msg if isinstance(error, SyntaxError) else error).strip().splitlines() or [""]
    message = lines[0][:500] if isinstance(error, InputError) else f"{type(error).__name__}: {lines[0][:500]}"
    if isinstance(error, SyntaxError):
        frames = [traceback.FrameSummary(error.filename or "", error.lineno, "", line=error.text)]
    if frames:
        code = f": {frames[-1].line}" if frames[-1].line else ""
        message += f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno}{code})"
    return message + _hint(error)


def _hint(error: BaseException) -> str:
    if re.match("Tracer|Concretization", type(error).__name__):
        return ". Data are traced by JAX here: use jax.numpy, take sizes from shapes, and do not branch on values"
    frames = traceback.extract_tb(error.__traceback__)
    if isinstance(error, AssertionError) and frames and "is_prng_key" in (frames[-1].line or ""):
        return ". If this is a NumPyro model, wrap it: Model(function)"
    return ""


@contextmanager
def user_code(context: str) -> Iterator[None]:
    """Turn any exception into an `InputError` that points at the user's line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise InputError(f"{context}: {explain(error)}") from error
