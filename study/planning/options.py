"""The keywords of a request for a plan, gathered into records."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from ..design.config import compose_config
from ..errors import require_known
from ..io.arguments import Range, arguments_for, checked, parameters_of
from ..io.folders import output_folder
from .aims import Aim

STORES = "simulations-"
"""Starts the name of each store in a plan's folder."""
_Record = TypeVar("_Record")


@dataclass(frozen=True)
class Running:
    """How and where to run. Checked at once, so that a mistake does not wait for the pilot's fit."""

    thoroughness: float = 1
    seed: int = 1
    cluster: str | Mapping[str, Any] | None = None
    out: str | os.PathLike[str] | None = None
    overwrite: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        checked("--thoroughness", self.thoroughness, Annotated[float, Range(at_least=0.1, at_most=100)])
        checked("--seed", self.seed, Annotated[int, Range(at_least=0, below=2**32)])
        compose_config(None, (), self.config)
        if self.out is not None and Path(self.out).exists():
            # An interrupted plan has left only its store, and goes on from there.
            resuming = all(path.name.lstrip(".").startswith(STORES) for path in Path(self.out).glob("*"))
            output_folder(self.out, self.overwrite or resuming)

    @property
    def config(self) -> dict[str, Any]:
        return {"seed": self.seed, "cluster": self.cluster or {}}


def require_options(options: Mapping[str, Any], aims: Sequence[type[Aim]], *records: type) -> None:
    """Refuse a keyword that belongs neither to the aim nor to one of the records."""
    known = [*(kind.measure for kind in aims), "budget", "measure"]
    known += [name for kind in records for name in parameters_of(kind)]
    for name in options:
        require_known(name, known, "option")


def record(kind: type[_Record], options: Mapping[str, Any]) -> _Record:
    """From the options that name its fields."""
    return kind(**arguments_for(kind, options, "option"))
