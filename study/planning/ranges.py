"""The levels of effort to search among, and their costs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Annotated, Any

import pandas as pd

from ..errors import InputError
from ..io.arguments import Range, checked
from .wording import option

MOST_CANDIDATES = 20_000
EffortLevels = str | float | Iterable[Any]
"""One level, a list of them, "10,20,50", or the range "10:500"."""
_Cost = Annotated[float, Range(at_least=0, at_most=1e15)]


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


def require_costs(costs: Mapping[str, Any]) -> None:
    """By option."""
    if sum(checked(name, value, _Cost) for name, value in costs.items()) == 0:
        raise InputError(f"Every design would cost nothing. Give at least one of {', '.join(costs)}.")
