"""Degrees whose sign is given by another column, or by their heading."""

import re

import pandas as pd

from ...errors import InputError
from .columns import Columns

# The role of the column that says which side, the positive side and the negative one.
_SIDES = {"lon": ("east_west", "east", "west"), "lat": ("north_south", "north", "south")}


def signed(columns: Columns, role: str, degrees: pd.Series) -> pd.Series:
    """Negative to the west and the south; NaN where a column of sides does not say."""
    side_role, positive, negative = _SIDES[role]
    column, letter = columns.taken[role], negative[0].upper()
    sides = columns.words(side_role)
    if side_role in columns.taken:
        plus, minus = (sides.isin([word, word[0]]) for word in (positive, negative))
        if (contrary := (plus & (degrees < 0)) | (minus & (degrees > 180))).any():
            row = contrary.idxmax()
            raise InputError(
                f"row {row} has {degrees[row]:g} in '{column}' but '{sides[row].upper()}' in "
                f"'{columns.taken[side_role]}'. Correct it or, if the numbers are right, give --column {side_role}="
            )
        return degrees.mask(minus, -degrees.abs()).where(plus | minus | (degrees < 0).any() | (degrees == 0))
    heading = columns.heading(column)
    if re.search(rf"(?<![A-Za-z]){letter}(?![A-Za-z])|(?i:{negative}|(°|deg\w*|[(\[])[ _]*{letter}\b)", heading):
        if (degrees > 0).any() and (degrees < 0).any():
            raise InputError(
                f"'{heading}' counts degrees {negative}, but has both signs. Write {negative} as negative, and name "
                f"the column '{role}' with no unit."
            )
        columns.notes.append(f"'{heading}' is read as degrees {negative}.")
        return -degrees.abs()
    if side_role not in columns.named and not (degrees < 0).any():
        _require_no_sides(columns, role)
    return degrees


def _require_no_sides(columns: Columns, role: str) -> None:
    """An S or a W may be a season, unless its name or its place beside the degrees says otherwise."""
    side_role, positive, negative = _SIDES[role]
    column, names = columns.taken[role], list(columns.table.columns)
    found = columns.unused(holding="|".join([positive, negative, positive[0], negative[0]]))
    for name, texts in found.items():
        related = abs(names.index(name) - names.index(column)) == 1 or re.search(f"hemi|{role}", name, re.IGNORECASE)
        if related and (texts.str[0].str.lower() == negative[0]).any():
            raise InputError(
                f"'{name}' may say that '{column}' is {negative}. If it does, give --column {side_role}={name!r}; "
                f"if not, --column {side_role}="
            )
