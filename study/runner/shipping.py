"""Pack a study for workers on which the user's files are not installed."""

import io
import marshal
import runpy
import sys
from annotationlib import Format, get_annotations
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import _lru_cache_wrapper, cache, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from ..design.bytecode import named_in_text
from ..design.loading import is_users_file, user_code
from .fitting import Fitter

_Origins = Mapping[int, tuple[str, str]]
"""The file and the name of each object that workers must make for themselves, by its id."""


class _Pickler(cloudpickle.Pickler):
    origins: _Origins

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.origins:
            return _made_here, self.origins[id(value)]
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name, which failure messages quote
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, _lru_cache_wrapper) and _travels_by_value(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, FunctionType):
            try:
                get_annotations(value)
            except NameError:  # cloudpickle evaluates them, even those that only a type checker can see
                value.__annotations__ = get_annotations(value, format=Format.STRING)
        recipe = super().reducer_override(value)
        if isinstance(value, FunctionType) and recipe is not NotImplemented:
            _, _, (_, slots), *_ = recipe
            slots["__globals__"].update(named_in_text(value))  # cloudpickle takes only those that the code names
        return recipe


def pickle_with_users_files(fitter: Fitter) -> bytes:
    """Pack a study for workers: the user's modules travel by value, and installed ones by name."""
    modules = [
        module
        for name, module in list(sys.modules.items())
        if name == getattr(module, "__name__", None) and name.partition(".")[0] != "study"
        if isinstance(filename := vars(module).get("__file__"), str) and is_users_file(filename)
        if name not in cloudpickle.list_registry_pickle_by_value()
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        with suppress(Exception):
            return _pickled(fitter, {})
        context = "The study uses something that cannot be sent to workers. Make it inside a function"
        with user_code(context):
            return _pickled(fitter, {key: origin for module in modules for key, origin in _unfit_to_travel(module)})
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _pickled(value: Any, origins: _Origins) -> bytes:
    with io.BytesIO() as parcel:
        pickler = _Pickler(parcel)
        pickler.origins = origins
        pickler.dump(value)
        return parcel.getvalue()


def _unfit_to_travel(module: ModuleType) -> list[tuple[int, tuple[str, str]]]:
    """A module's open connections, locks and the like. A script is not to be run again, so it can have none."""
    found = []
    for name, value in vars(module).items() if module.__name__ != "__main__" else ():
        if not name.startswith("__") and not isinstance(value, ModuleType | type | _lru_cache_wrapper):
            if isinstance(value, FunctionType) and value.__globals__ is vars(module):
                continue
            try:
                _pickled(value, {})
            except Exception:
                found.append((id(value), (str(module.__file__), name)))
    return found


def _travels_by_value(module: str) -> bool:
    return module == "__main__" or module not in sys.modules or module in cloudpickle.list_registry_pickle_by_value()


def _cached(function: Callable[..., Any], parameters: Mapping[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _made_here(file: str, name: str) -> Any:
    return _names_in(file)[name]


_names_in = cache(runpy.run_path)
