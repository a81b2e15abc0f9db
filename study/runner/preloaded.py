"""What the fork server imports, for every local worker to inherit. It starts no JAX backend, and so no thread."""

import gc
import os
import signal

signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches it too, but stopping is the driver's job
os.environ.pop("PYTHONSAFEPATH", None)
gc.disable()

from . import apart, fitting, preflight, worker  # noqa: E402, F401

gc.freeze()
gc.enable()
