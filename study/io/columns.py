"""Match the names that users give to the columns of their tables."""

import re

import pandas as pd

from ..errors import InputError, require_known


def folded(name: object) -> str:
    """A column's name without its letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def find_column(table: pd.DataFrame, name: str) -> str:
    """The header that is `name`, or that differs from it only in case, spaces and punctuation."""
    found = [header for header in table.columns if header == name]
    found = found or [header for header in table.columns if folded(header) == folded(name)]
    if len(found) > 1:
        raise InputError(f"Several columns could be {name}: {', '.join(found)}. Rename all but one.")
    if not found:
        require_known(name, table.columns, "column")
    return found[0]
