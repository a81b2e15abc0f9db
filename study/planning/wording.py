"""Numbers as a plan's sentences give them."""

import numpy as np


def money(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 1000 else np.format_float_positional(amount, 4, fractional=False, trim="-")


def percent(chance: float) -> str:
    return "over 99%" if chance > 0.99 else "under 1%" if chance < 0.01 else f"{chance:.0%}"
