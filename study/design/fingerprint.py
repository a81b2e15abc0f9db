"""Hash the user's code behind a simulator or method, to notice edits that matter only in rare replicates.

A changed hash is no verdict: it makes a run recompute what is stored. So this errs towards seeing a change. Each
function, class and constant gets its own hash, which lets a message name it.
"""

import dis
import hashlib
import importlib.util
import random
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from pathlib import PurePath
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

import jax
import numpy as np

from ..definition import OPTIONAL
from .bytecode import instructions, kept_state, named_in_text, nested
from .loading import is_users_file

_LOOKUPS = {"getattr", "globals", "vars", "eval", "import_module", "__dict__"}
_GENERATORS = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_MOST_ENTRIES = 200
_BOOKKEEPING = re.compile(r"_abc_impl|__(annot\w+|doc|dict|weakref|firstlineno|module|dataclass_\w+|slotnames)__")


class Fingerprint:
    """`pieces` has a hash for each named piece of code, and `libraries` the installed packages that they use."""

    def __init__(self, *code: Any) -> None:
        self.libraries: set[str] = set()
        self._own_package = str(getattr(code[0], "__module__", "")).partition(".")[0]
        self._noted: dict[str, set[str]] = {}
        # By id, with the object itself so that its id is not used again.
        self._texts: dict[int, tuple[Any, str]] = {}
        self._note("its definition", code)
        self.pieces = {name: digest(repr(sorted(texts)).encode()) for name, texts in sorted(self._noted.items())}

    def _note(self, name: str, value: Any) -> None:
        self._noted.setdefault(name, set()).add(self._text(value))

    def _text(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if id(value) not in self._texts:
            self._texts[id(value)] = value, "..."
            self._texts[id(value)] = value, digest(self._describe(value).encode())
        return self._texts[id(value)][1]

    def _describe(self, value: Any) -> str:
        if isinstance(value, bytes):
            return digest(value)
        if isinstance(value, ModuleType):
            members = [(name, item) for name, item in sorted(vars(value).items()) if not name.startswith("__")]
            return self._text(members) if self._follows(value.__name__) else value.__name__
        if isinstance(value, FunctionType | type):
            return self._describe_code(value)
        if type(value) in (list, tuple):
            return repr(list(map(self._text, value)))
        if type(value) in (dict, MappingProxyType):
            return self._text(list(value.items()))
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self._text, value)))
        if isinstance(value, _GENERATORS):  # SciPy's distributions hold the global one
            return type(value).__name__
        if isinstance(value, PurePath):
            return value.name  # a project may move, and what is read from the file is tracked
        if isinstance(value, property | cached_property):
            return self._text(value.fget if isinstance(value, property) else value.func)
        if hasattr(value, "__wrapped__"):
            settings = {name: item for name, item in getattr(value, "__dict__", {}).items() if name[0] != "_"}
            return self._text((value.__wrapped__, settings))
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return self._text(jax.random.key_data(value))
        if hasattr(value, "to_csv"):
            return str(value.to_csv())
        if hasattr(value, "__array__") and (array := np.asarray(value)).dtype != object:
            return digest(array.tobytes()) + str(array.shape)
        return self._text((type(value), _state(value)))

    def _follows(self, module: str | None) -> bool:
        """Whether a module is the user's. Any other is noted as a library."""
        package, filename = str(module).partition(".")[0], getattr(sys.modules.get(str(module)), "__file__", None)
        if module == "__main__" or module not in sys.modules or package == self._own_package != "study":
            return True
        if package != "study" and filename and is_users_file(filename):
            return True
        self.libraries.add(package)
        return False

    def _describe_code(self, code: FunctionType | type) -> str:
        """A named piece stands for itself by its name. Lambdas and closures share names, so they stand in full."""
        if isinstance(code, type):
            members = {name: member for name, member in vars(code).items() if not _BOOKKEEPING.fullmatch(name)}
            parts: Any = (code.__bases__, members) if self._follows(code.__module__) else None
        elif self._follows(code.__globals__.get("__name__")):
            parts = self._function(code)
        else:  # a library's wrapper, such as vmap's, keeps its settings in its closure
            parts = (code.__code__.co_qualname, _closure(code)) if code.__closure__ else None
        if parts is not None and "<" in (code.__qualname__ if isinstance(code, type) else code.__code__.co_qualname):
            return self._text(parts)
        if parts is not None:
            self._note(code.__qualname__, parts)
        return code.__qualname__

    def _function(self, function: FunctionType) -> Any:
        codes = list(nested(function.__code__))
        steps = [step for code in codes for step in dis.get_instructions(code)]
        words = {name for code in codes for name in code.co_names}
        loaded = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        reached = {name: value for name, value in function.__globals__.items() if name in loaded} | named_in_text(
            function
        )
        for step in (step for step in steps if step.opname == "IMPORT_NAME"):
            parts = [one.argval for one in steps if one.opname == "IMPORT_FROM"]
            reached |= self._imported(step.argval, parts, function.__globals__.get("__package__"))
        passed_on = {
            step.argval for step, then in pairwise(steps) if step.opname == "LOAD_GLOBAL" and then.opname != "LOAD_ATTR"
        }
        state = kept_state(steps)
        for name in sorted(reached.keys() - {"__file__"}):
            if name in state and not isinstance(reached[name], ModuleType):
                self._note_state(name, reached[name])
            else:
                self._reach(name, reached[name], _LOOKUPS if name in passed_on else words)
        attributes = {name: value for name, value in vars(function).items() if not name.startswith("__")}
        return (
            list(map(instructions, codes)),
            function.__defaults__,
            function.__kwdefaults__,
            _closure(function),
            attributes,
        )

    def _note_state(self, name: str, value: Any) -> None:
        """A cache may be empty or full. What it holds counts only where an earlier record holds it too."""
        is_small = isinstance(value, dict) and len(value) <= _MOST_ENTRIES
        for key, item in value.items() if is_small else [("", value)]:
            if item is not None and not (isinstance(item, list | set) and not item):
                self._note(
                    f"{OPTIONAL}{name}" + f"[{key if isinstance(key, str) else self._text(key)}]" * is_small, item
                )

    def _reach(self, name: str, value: Any, words: set[str]) -> None:
        """Of a module, only what the code names, unless it could get at the rest."""
        if isinstance(value, ModuleType) and self._follows(value.__name__) and words.isdisjoint(_LOOKUPS):
            for attribute in sorted(words.intersection(vars(value))):
                self._reach(attribute, vars(value)[attribute], words - {attribute})
        else:
            self._note(name, value)

    def _imported(self, name: str, parts: list[str], within: str | None) -> dict[str, ModuleType]:
        """The user's modules that a function may import when it is called, which it may not have been yet."""
        found = {}
        for whole in filter(None, (name, within and f"{within}.{name}".rstrip("."))):
            with suppress(Exception):  # a mistake in it is reported when the function is tried
                spec = importlib.util.find_spec(package := whole.partition(".")[0])
                if not spec or package == "study" or (spec.origin and not is_users_file(spec.origin)):
                    self.libraries.update([package] * bool(spec))
                    continue
                found[whole] = module = importlib.import_module(whole)
                for part in parts if hasattr(module, "__path__") else ():
                    if importlib.util.find_spec(f"{whole}.{part}"):
                        importlib.import_module(f"{whole}.{part}")
        return found


def _closure(function: FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            contents.append(cell.cell_contents)
    return contents


def _state(value: Any) -> Any:
    """What pickle would keep of an object, less its docstring and whatever it has computed lazily."""
    try:
        recipe = value.__reduce_ex__(2)
    except Exception:  # a lock, a file or a compiled function: there is only its name to go by
        return getattr(value, "__name__", "")

    def settled(part: Any) -> Any:
        if not isinstance(part, dict):
            return list(part) if isinstance(part, Iterator) else part
        kinds = {name: type(getattr(type(value), str(name), None)).__name__ for name in part}
        return {name: part[name] for name in part if name != "__doc__" and not re.search("lazy|cached", kinds[name])}

    return recipe if isinstance(recipe, str) else [settled(part) for part in recipe[1:]]


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
