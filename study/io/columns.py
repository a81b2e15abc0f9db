"""Match the names that users give to the columns of their tables."""

import re
from collections.abc import Collection

import pandas as pd

from ..errors import InputError, require_known


def folded(name: object) -> str:
    """A column's name without its letter case, spaces or punctuation."""
    return re.sub(r"[\W_]+", "", str(name).casefold())


def matching_columns(columns: Collection[str], name: str) -> list[str]:
    """The columns called `name`, or else those that differ from it only in case, spaces and punctuation."""
    exact = [column for column in columns if column == name]
    return exact or [column for column in columns if folded(column) == folded(name)]


def find_column(table: pd.DataFrame, name: str) -> str:
    """The one column that matches `name`."""
    found = matching_columns(table.columns, name)
    if len(found) > 1:
        raise InputError(f"Several columns could be {name}: {', '.join(found)}. Rename all but one.")
    if not found:
        require_known(name, table.columns, "column")
    return found[0]
