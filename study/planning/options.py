"""The keywords of a request for a plan: its records, its levels of effort and their costs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import pandas as pd

from ..design.config import compose_config
from ..errors import InputError, require_known
from ..io.arguments import FilePath, Range, Seed, arguments_for, checked, parameters_of
from ..io.folders import output_folder
from ..io.wording import option
from .aims import Aim

STORES = "simulations-"
"""Starts the name of each store in a plan's folder."""
MOST_CANDIDATES = 20_000
EffortLevels = str | float | Iterable[Any]
"""One level, a list of them, "10,20,50", or the range "10:500"."""
_Cost = Annotated[float, Range(at_least=0, at_most=1e15)]


@dataclass(frozen=True)
class Running:
    """How and where to run. Checked at once, so that a mistake does not wait for the pilot's fit."""

    thoroughness: float = 1
    seed: int = 1
    cluster: str | Mapping[str, Any] | None = None
    out: FilePath | None = None
    overwrite: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        checked("--thoroughness", self.thoroughness, Annotated[float, Range(at_least=0.1, at_most=100)])
        checked("--seed", self.seed, Seed)
        compose_config(None, (), self.config)
        if self.out is not None and Path(self.out).exists():
            # An interrupted plan has left only its store, and goes on from there.
            resuming = all(path.name.lstrip(".").startswith(STORES) for path in Path(self.out).glob("*"))
            output_folder(self.out, self.overwrite or resuming)

    @property
    def config(self) -> dict[str, Any]:
        return {"seed": self.seed, "cluster": self.cluster or {}}


def require_options(
    options: Mapping[str, Any], aims: Sequence[type[Aim]], *records: type, others: Iterable[str] = ()
) -> None:
    """Refuse a keyword that is not of the aim, of one of the records, or among the `others`."""
    known = [*(kind.measure for kind in aims), "budget", "measure", *others]
    known += [name for kind in records for name in parameters_of(kind)]
    for name in options:
        require_known(name, known, "option")


def record[Record](kind: type[Record], options: Mapping[str, Any]) -> Record:
    """From the options that name its fields."""
    return kind(**arguments_for(kind, options, "option"))


def levels_of(name: str, given: EffortLevels, read: Callable[[Any], Any], rungs: Sequence[float]) -> list[Any]:
    """Sorted levels. A range has its two ends and the `rungs` between them."""
    if isinstance(given, str) and given.count(":") == 1:
        low, high = map(read, given.split(":"))
        if low > high:
            raise InputError(f"{option(name)} {given} runs backwards. Write the lower end first.")
        return sorted({low, high, *(rung for rung in rungs if low < rung < high)})
    listed = given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
    if not (levels := sorted(set(map(read, islice(listed, MOST_CANDIDATES + 1))))):
        raise InputError(f"{option(name)} has no levels.")
    return levels


def numbers(name: str, given: EffortLevels, kind: type, bounds: Range, rungs: Sequence[float]) -> list[Any]:
    def read(level: Any) -> Any:
        try:
            number = float(level) if isinstance(level, str) else level
        except ValueError:
            raise InputError(f"{option(name)} is a number, a list as 2,4,8 or a range as 2:8; not '{given}'.") from None
        return checked(option(name), number, Annotated[kind, bounds])

    return levels_of(name, given, read, rungs)


def ladder(ratio: float, top: float) -> list[int]:
    """Whole numbers of two significant digits, each about `ratio` times the last."""
    return sorted({round(float(f"{ratio**power:.2g}")) for power in range(math.ceil(math.log(top, ratio)) + 1)})


def crossed(**levels: Sequence[Any]) -> pd.DataFrame:
    if (count := math.prod(map(len, levels.values()))) > MOST_CANDIDATES:
        raise InputError(f"The ranges give {count:,} designs; the limit is {MOST_CANDIDATES:,}. Narrow one of them.")
    return pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)


def require_costs(efforts: object, others: dict[str, Any]) -> None:
    costs = {option(name): value for name, value in vars(efforts).items() if name.startswith("cost_")} | others
    if sum(checked(name, value, _Cost) for name, value in costs.items()) == 0:
        raise InputError(f"Every design would cost nothing. Give at least one of {', '.join(costs)}.")
