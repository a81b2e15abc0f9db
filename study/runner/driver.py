"""Keep the process that drives a run off the GPUs, which are for its workers."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
from jax.extend import backend

from .launching import has_gpu_plugin


@contextmanager
def off_the_gpus() -> Iterator[None]:
    """Compute on the CPU. Unless JAX has opened the GPUs already, they stay closed until the end."""
    platforms = jax.config.values["jax_platforms"]
    would_open_them = platforms != "cpu" and (platforms or has_gpu_plugin())
    if would_open_them:
        jax.config.update("jax_platforms", "cpu")
    try:
        if would_open_them and "cpu" not in backend.backends():  # it started under a setting that leaves the CPU out
            backend.clear_backends()
        with jax.default_device("cpu"):
            yield
    finally:
        if would_open_them:
            if list(backend.backends()) == ["cpu"]:
                backend.clear_backends()  # so that the user's own code finds the GPUs
            jax.config.update("jax_platforms", platforms)
