"""The order in which R puts the levels of a factor, and so which is the reference."""

import pandas as pd

_MARKS = " _-,;:!?.'()@*/&#%+<=>"  # in the order of Unicode's collation, which R uses: before digits and letters
_COLLATED = {ord(mark): place for place, mark in enumerate(_MARKS, 1)} | dict.fromkeys(range(0x300, 0x370))  # accents
_COLLATED |= str.maketrans({"ø": "o", "æ": "ae", "œ": "oe", "ł": "l", "đ": "d"})


def in_rs_order(levels: pd.Series) -> pd.Series:
    if (values := pd.to_numeric(levels, errors="coerce")).notna().all():
        return levels[values.sort_values(kind="stable").index]
    letters = levels.str.casefold().str.normalize("NFD").str.translate(_COLLATED)
    keys = pd.DataFrame({"letters": letters, "accents": levels.str.casefold(), "case": levels.str.swapcase()})
    return levels[keys.sort_values(list(keys)).index]
