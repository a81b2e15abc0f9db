"""Pack a study for workers on which the user's files are not installed."""

import io
import marshal
import sys
from annotationlib import Format, get_annotations
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from ..design.loading import is_users_file, user_code
from .fitting import Fitter


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop the file's name, which failure messages quote
            return marshal.loads, (marshal.dumps(value),)
        if isinstance(value, FunctionType):
            try:
                get_annotations(value)
            except NameError:  # cloudpickle evaluates them, even those that only a type checker can see
                value.__annotations__ = get_annotations(value, format=Format.STRING)
        return super().reducer_override(value)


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
        with user_code("The study cannot be sent to workers"), io.BytesIO() as parcel:
            _Pickler(parcel).dump(fitter)
            return parcel.getvalue()
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
