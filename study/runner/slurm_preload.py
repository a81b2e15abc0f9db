"""What the nanny and the worker of a Slurm job load first."""

import warnings
from typing import Any

from distributed import Nanny
from distributed.comm.addressing import unparse_host_port

from . import tls

# Dask looks for a route to a public host only to name a channel within the process.
warnings.filterwarnings("ignore", "Couldn't detect a suitable IP address for reaching '8.8.8.8'")


def dask_setup(server: Any) -> None:
    tls.dask_setup()
    if isinstance(server, Nanny):  # it listens on the route to the driver, but its worker would on every network
        server.worker_kwargs["host"] = unparse_host_port(server.ip)
