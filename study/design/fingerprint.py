"""Fingerprint the code behind a simulator or method, so that a store never mixes two versions of it.

Each function, class and constant that the code reaches gets its own hash, which lets a refusal name what changed.
Comments, docstrings, layout, unrelated functions and installed libraries play no part.
"""

import ast
import dis
import hashlib
import importlib.util
import inspect
import random
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache, partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import numpy as np

from .loading import is_users_file

_NO_EFFECT_ON_RESULTS = ("study.errors", "study.io.arguments", "study.definition", "study.engines.model_checks")
_RANDOM_STATES = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_LAZY = re.compile("lazy|cached")


def fingerprint(*code: Any) -> dict[str, str]:
    """A hash for each named piece of code that these objects use."""
    walk = _Walk(packages={"study", *(str(getattr(item, "__module__", "")).partition(".")[0] for item in code[:1])})
    walk.note("its definition", walk.text_of(code))
    return {name: _digest(repr(sorted(texts)).encode()) for name, texts in sorted(walk.pieces.items())}


class _Walk:
    def __init__(self, packages: set[str]) -> None:
        self.packages = packages
        self.pieces: dict[str, set[str]] = {}
        # By id, with the object itself so that its id is not used again.
        self._texts: dict[int, tuple[Any, str]] = {}

    def note(self, name: str, text: str) -> None:
        self.pieces.setdefault(name, set()).add(text)

    def text_of(self, value: Any) -> str:
        """Stable text for a value. Code is noted under its own name, and stands here as that name."""
        if value is None or isinstance(value, bool | int | float | complex | str | bytes | range | slice | Enum):
            return repr(value)
        if isinstance(value, PurePath):
            return value.name if value.is_absolute() else value.as_posix()  # a project may move
        if isinstance(value, ModuleType):
            return value.__name__
        if id(value) not in self._texts:
            is_code = isinstance(value, FunctionType | type)
            self._texts[id(value)] = value, value.__qualname__ if is_code else "..."
            text = self._visit(value) if is_code else _digest(self._text_of_object(value).encode())
            self._texts[id(value)] = value, text
        return self._texts[id(value)][1]

    def _text_of_object(self, value: Any) -> str:
        if isinstance(value, Mapping):
            return self.text_of(list(value.items()))
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.text_of, value))}]"
        if isinstance(value, set | frozenset):
            return repr(sorted(map(self.text_of, value)))
        if isinstance(value, partial):
            return self.text_of((value.func, value.args, value.keywords))
        if isinstance(value, MethodType):
            return self.text_of((value.__func__, value.__self__))
        if isinstance(value, property | cached_property):
            return self.text_of(value.fget if isinstance(value, property) else value.func)
        if hasattr(value, "__wrapped__"):
            public = {name: item for name, item in getattr(value, "__dict__", {}).items() if name[0] != "_"}
            return self.text_of((value.__wrapped__, public))
        if isinstance(value, _RANDOM_STATES):
            return type(value).__name__
        if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            return self.text_of(jax.random.key_data(value))
        if hasattr(value, "to_csv"):
            return _digest(value.to_csv().encode())
        if hasattr(value, "__array__"):
            array = np.asarray(value)
            return (
                self.text_of(array.tolist()) if array.dtype == object else _digest(array.tobytes()) + str(array.shape)
            )
        return self.text_of((type(value), _state(value)))

    def _is_followed(self, module: str | None) -> bool:
        if module is None or module == "__main__" or module not in sys.modules:
            return True
        filename = getattr(sys.modules[module], "__file__", None)
        is_own = module.partition(".")[0] in self.packages and module not in _NO_EFFECT_ON_RESULTS
        return is_own or (filename is not None and is_users_file(filename))

    def _visit(self, code: FunctionType | type) -> str:
        """Note a function or class. Lambdas and closures share their names, so theirs also carry their text."""
        text = self.text_of(code.__wrapped__) if hasattr(code, "__wrapped__") else ""
        if isinstance(code, type):
            if self._is_followed(code.__module__):
                members = {name: member for name, member in vars(code).items() if _is_written_member(name, member)}
                self.note(code.__qualname__, self.text_of((code.__bases__, members)))
        elif self._is_followed(code.__globals__.get("__name__")):
            text += self._visit_function(code)
        return code.__qualname__ + _digest(text.encode()) if "<" in code.__qualname__ else code.__qualname__

    def _visit_function(self, function: FunctionType) -> str:
        instructions = _instructions(function.__code__)
        closure = inspect.getclosurevars(function).nonlocals
        text = _source(function) + self.text_of((function.__defaults__, function.__kwdefaults__, closure))
        self.note(function.__qualname__, text)
        attributes = {
            step.argval for step in instructions if step.opname in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")
        }
        for step in instructions:
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME") and step.argval in function.__globals__:
                self._visit_name(step.argval, function.__globals__[step.argval], attributes)
            elif step.opname == "IMPORT_NAME" and (module := _users_module(step.argval)):
                self._visit_name(step.argval, module, attributes)
        return text

    def _visit_name(self, name: str, value: Any, attributes: set[str]) -> None:
        if not isinstance(value, ModuleType):
            if name != "__file__":
                self.note(name, self.text_of(value))
        elif self._is_followed(value.__name__) and value.__name__ != "study":
            for attribute in attributes.intersection(vars(value)):
                self._visit_name(attribute, vars(value)[attribute], attributes - {attribute})


def _users_module(name: str) -> ModuleType | None:
    """A module of the user's that a function imports when it is called, which it may not have been yet."""
    with suppress(Exception):  # a mistake in it is reported when the function is tried
        spec = importlib.util.find_spec(name.partition(".")[0])
        if spec and name.partition(".")[0] != "study" and (not spec.origin or is_users_file(spec.origin)):
            return importlib.import_module(name)
    return None


def _state(value: Any) -> Any:
    """What pickle would keep of an object, less its docstring and whatever it has computed lazily."""
    try:
        recipe = value.__reduce_ex__(2)
    except Exception:  # a lock, a file or a compiled function: there is only its name to go by
        return getattr(value, "__name__", None)
    if isinstance(recipe, str):
        return recipe

    def settled(part: Any) -> Any:
        if isinstance(part, Iterator):
            return list(part)
        if not isinstance(part, dict):
            return part
        is_lazy = {name: _LAZY.search(type(getattr(type(value), str(name), None)).__name__) for name in part}
        return {name: item for name, item in part.items() if name != "__doc__" and not is_lazy[name]}

    return [settled(part) for part in recipe[1:]]


def _is_written_member(name: str, member: Any) -> bool:
    """Whether a class's author wrote this member; those that Python generates differ between its versions."""
    code = getattr(inspect.unwrap(member), "__code__", None) if callable(member) else None
    if code is not None:
        return not code.co_filename.startswith("<string") and not name.startswith("__annotate") and name != "__new__"
    return not name.startswith("_") or (isinstance(member, int | float) and not name.startswith("__"))


def _nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested_code(constant)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [step for nested in _nested_code(code) for step in dis.get_instructions(nested)]


def _bytecode(code: CodeType) -> str:
    return repr([(step.opname, _stable(step.argval)) for step in _instructions(code)])


def _source(function: FunctionType) -> str:
    """The syntax, which every Python version reads alike; failing that, the bytecode."""
    code = function.__code__
    try:
        # A lambda's source is its whole line.
        if function.__name__ == "<lambda>" or _was_edited(code):
            return _bytecode(code)
        return repr(_syntax(ast.parse(textwrap.dedent(inspect.getsource(code)))))
    except OSError, SyntaxError:
        return _bytecode(code)


def _was_edited(code: CodeType) -> bool:
    """Whether the file has changed since this code was imported from it, as it may in a notebook."""
    if not is_users_file(code.co_filename):
        return False
    in_file = _nested_code(_compiled("".join(inspect.findsource(code)[0])))
    return not any(now.co_firstlineno == code.co_firstlineno and _bytecode(now) == _bytecode(code) for now in in_file)


@lru_cache(maxsize=16)
def _compiled(text: str) -> CodeType:
    return compile(text, "<file>", "exec", dont_inherit=True)


def _syntax(node: Any) -> Any:
    """A syntax tree without docstrings or empty fields, which differ between Python versions."""
    if isinstance(node, list):
        return [
            _syntax(item) for item in node if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
        ]
    if isinstance(node, ast.AST):
        fields = {name: _syntax(field) for name, field in ast.iter_fields(node) if field is not None and field != []}
        return type(node).__name__, fields
    return node


def _stable(argument: Any) -> Any:
    if isinstance(argument, frozenset):
        return sorted(map(repr, argument))
    return None if isinstance(argument, CodeType) else argument


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
