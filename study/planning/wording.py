"""Numbers as a plan's sentences give them."""

import numpy as np


def money(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 1000 else np.format_float_positional(amount, 4, fractional=False, trim="-")


def counted(number: float, noun: str, plural: str = "") -> str:
    return f"{number:,.4g} {noun}" if number == 1 else f"{number:,.6g} {plural or noun + 's'}"


def duration(hours: float) -> str:
    """In the largest unit of which it is exactly one, or at least two."""
    units = {"day": 24, "hour": 1, "minute": 1 / 60, "second": 1 / 3600}
    fitting = (unit for unit, size in units.items() if hours > 1.999 * size or abs(hours / size - 1) < 1e-6)
    unit = next(fitting, "second")
    return counted(float(f"{hours / units[unit]:.3g}"), unit)


def percent(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"
