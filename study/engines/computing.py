"""The JAX settings under which every simulation and fit runs."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax

from ..io.private import private_folder

_DAMAGED_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '([^']+)'")


@contextmanager
def computing() -> Iterator[None]:
    """Use 64-bit floats, and keep compiled code between runs unless the user has a cache of their own."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(private_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
    show = warnings.showwarning

    def repair_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        # JAX never replaces an entry that a killed process left half written.
        if damaged := _DAMAGED_ENTRY.match(str(message)):
            for entry in Path(jax.config.values["jax_compilation_cache_dir"]).glob(f"{damaged[1]}-*"):
                entry.unlink(missing_ok=True)
        else:
            show(message, *details, **named)

    warnings.showwarning = repair_or_show
    try:
        with jax.enable_x64(True):
            yield
    finally:
        warnings.showwarning = show
