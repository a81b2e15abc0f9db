"""What every engine takes and gives."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import jax

from ..definition import Data, Estimates


@dataclass(frozen=True)
class Target:
    """A NumPyro model with its priors bound, and the sites to report. Hashable, so it can be static under `jit`."""

    model: Callable[..., Any]
    priors: tuple[tuple[str, Any], ...] = ()
    quantities: tuple[str, ...] = ()
    """Sample or deterministic sites; when empty, every unobserved one."""
    medians: tuple[str, ...] = ()
    """Quantities to estimate by their posterior median, because a long tail makes their mean erratic."""

    integrate: tuple[str, ...] | None = None
    """Latent sites, besides those that the model shows to be; () for none at all."""
    fixed_effects: tuple[str, ...] | None = None
    without_priors: tuple[str, ...] = ()
    """The sites whose own density is left out, as the parameters' is from a likelihood."""
    whitened: tuple[str, ...] = ()
    """Multivariate normal sites whose coordinates are standard normal, and so stay sound as a correlation nears 1."""

    def __call__(self, **data: Any) -> Any:
        return self.model(**data, **dict(self.priors))

    def reported(self, trace: Mapping[str, Any]) -> tuple[str, ...]:
        """The names to report, given a NumPyro trace of the model."""
        return self.quantities or tuple(
            name
            for name, site in trace.items()
            if site["type"] in ("deterministic", "param") or (site["type"] == "sample" and not site["is_observed"])
        )


class Engine(ABC):
    """A way to fit a model. Subclasses are frozen dataclasses, whose fields are the `sampler` settings."""

    name: ClassVar[str]

    @abstractmethod
    def width(self, size: int) -> int:
        """How many data sets of `size` numbers to fit side by side on one CPU core: a power of two."""

    def vet(self, target: Target, data: Data, truths: Collection[str]) -> None:  # noqa: B027
        """Refuse a model that it would fit wrongly, given one data set and the names of the true values."""

    @abstractmethod
    def fit(self, target: Target, keys: jax.Array, data: Data) -> Estimates:
        """Fit a group of data sets of any number, working on where a fit has not converged.

        Keys, data and estimates all lead with the replicate axis. Called outside `jit`, with 64-bit floats on.
        """

    @abstractmethod
    def draws(self, target: Target, key: jax.Array, data: Data) -> dict[str, Any] | None:
        """Equally weighted draws behind the fit of one data set, (chain, draw, ...); None without a posterior."""
