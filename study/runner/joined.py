"""Workers of a Dask scheduler that somebody else started."""

from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from distributed import Client, Security

from ..errors import InputError
from .sites import Site
from .worker import StudyPlugin, has_gpu

_TLS_FILES = {"ca_file": "tls_ca_file", "certificate": "tls_client_cert", "key": "tls_client_key"}


class JoinedSite(Site):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self.address = str(settings["address"])
        self.tls_files = {option: str(settings[name]) for name, option in _TLS_FILES.items() if settings[name]}
        for filename in self.tls_files.values():
            if not Path(filename).is_file():
                raise InputError(f"There is no TLS file at {filename}.")
        self.on_gpu = self.device == "gpu"
        self.most_workers = 0

    def describe(self) -> str:
        return f"the {self.processor} workers of {self.address}"

    def _start(self, cleanup: ExitStack) -> None:
        try:
            client = Client(self.address, security=Security(**self.tls_files), timeout=10, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            is_encrypted = self.address.startswith("tls")
            hint = " Set cluster.ca_file, cluster.certificate and cluster.key." if is_encrypted else ""
            raise InputError(f"Cannot join the scheduler at {self.address}: {error}.{hint}") from error
        self.client = cleanup.enter_context(client)
        gpus = list(client.run(has_gpu, on_error="return").values())
        if broken := [answer for answer in gpus if isinstance(answer, Exception)]:
            raise InputError(f"A worker of {self.address} cannot load ethostudy and JAX: {broken[0]}")
        if self.device == "gpu" and not all(gpus):
            raise InputError(f"cluster.device=gpu, but JAX finds no GPU on some workers of {self.address}.")
        self.on_gpu = self.device == "gpu" or (self.device == "auto" and bool(gpus) and all(gpus))

    def tend(self, batches_left: int, fits_done: int) -> int:
        workers = super().tend(batches_left, fits_done)
        self.most_workers = max(self.most_workers, workers)
        return workers

    def register(self, plugin: StudyPlugin) -> None:
        super().register(plugin)
        self._cleanup.callback(self._unregister, plugin.name)

    def _unregister(self, name: str) -> None:
        with suppress(OSError, RuntimeError):  # the scheduler may be gone
            self.client.unregister_worker_plugin(name)
