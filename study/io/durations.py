"""Lengths of time, as users type them and as messages give them."""

import re
from datetime import timedelta
from fractions import Fraction

import numpy as np
import pandas as pd

from ..errors import InputError
from .wording import counted

Duration = str | timedelta | np.timedelta64
SECONDS = {"d": 86_400, "h": 3_600, "min": 60, "s": 1}
_NAMES = {"d": "day", "h": "hour", "min": "minute", "s": "second"}
_SPELLINGS = {"d": "d|days?", "h": "h|hrs?|hours?", "min": "m|mins?|minutes?", "s": "s|secs?|seconds?"}
_LONGEST_DURATION = 3_650 * SECONDS["d"]


def seconds_in(duration: Duration, option: str) -> int:
    """A length of time such as "6h", "90 min" or "0.25d", in whole seconds."""
    if isinstance(duration, timedelta | np.timedelta64):
        duration = f"{pd.Timedelta(duration).total_seconds():f}s"
    parts = re.fullmatch(r"(\d{0,12}\.?\d{1,20})\s*([a-z]*)", str(duration).strip().lower())
    if parts and not parts[2]:
        raise InputError(f"{option} {parts[1]} has no unit. Write {parts[1]}h for hours or {parts[1]}d for days.")
    units = [unit for unit, spelling in _SPELLINGS.items() if parts and re.fullmatch(spelling, parts[2])]
    if not parts or not units:
        raise InputError(f"{option} is a positive number and a unit (s, min, h or d), such as 6h; not '{duration}'.")
    seconds = round(Fraction(parts[1]) * SECONDS[units[0]])
    if not 1 <= seconds <= _LONGEST_DURATION:
        raise InputError(f"{option} must be between 1s and {worded(_LONGEST_DURATION)}, not {duration}.")
    return seconds


def worded(seconds: float) -> str:
    """Rounded, and as an option would take it: "1.5h"."""
    unit = next((unit for unit, size in SECONDS.items() if seconds >= size), "s")
    return f"{round(seconds / SECONDS[unit], 1):g}{unit}"


def exactly(seconds: float) -> str:
    """In the largest unit that divides it: "90 min"."""
    unit = next((unit for unit, size in SECONDS.items() if seconds % size == 0), "s")
    return f"{seconds / SECONDS[unit]:g} {unit}"


def in_words(hours: float) -> str:
    """In the largest unit of which it is exactly one, or at least two: "90 minutes"."""
    units = {_NAMES[unit]: size / SECONDS["h"] for unit, size in SECONDS.items()}
    fitting = (unit for unit, size in units.items() if hours > 1.999 * size or abs(hours / size - 1) < 1e-6)
    unit = next(fitting, "second")
    return counted(float(f"{hours / units[unit]:.3g}"), unit)
