"""Nouns, numbers and options as sentences give them."""

from collections.abc import Collection
from itertools import islice

import numpy as np
import pandas as pd

from .numbers import significant

_CLEAR_SES, _CLEAR_ELPD = 2, 2


def plural(number: float, noun: str) -> str:
    """The noun alone, with an s unless there is exactly one."""
    return noun if number == 1 else f"{noun}s"


def counted(number: float, noun: str, plural: str = "") -> str:
    """The number and its noun. Give the `plural` where it is not made with an s."""
    return f"{number:,.6g} {noun if number == 1 else plural or noun + 's'}"


def some_of(names: Collection[str], most: int = 5) -> str:
    """The first few names, and how many more there are."""
    return ", ".join(islice(names, most)) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def option(name: str) -> str:
    return "--" + name.replace("_", "-")


def amount(value: float, digits: int, *, is_share: bool) -> str:
    if np.isnan(value):
        return "unknown size"
    return f"{significant(100 * value, digits)}%" if is_share else significant(value, digits)


def money(cost: float) -> str:
    return f"{cost:,.0f}" if cost >= 1000 else np.format_float_positional(cost + 0.0, 4, fractional=False, trim="-")


def leading(ranked: pd.DataFrame, predicted: str) -> str:
    """The verdict on fits in order of their log scores, from each one's `difference` from the best and its SE."""
    best, second = ranked["fit"].tolist()[:2]
    gap, error = abs(ranked["difference"].iloc[1]), ranked["difference_se"].iloc[1]
    clearly = "" if gap > max(_CLEAR_SES * error, _CLEAR_ELPD) else ", which is too little to choose by"
    return f"{best} predicts {predicted} best: it is {gap:.1f} (SE {error:.1f}) ahead of {second}{clearly}."


def percent(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"
