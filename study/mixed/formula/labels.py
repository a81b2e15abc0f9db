"""A column of text as categories: which cells are missing, which are the same level, and the levels' order."""

from contextlib import suppress

import pandas as pd

from ...errors import InputError
from ...io.numbers import MISSING, looks_numeric, numbers
from .collation import in_rs_order
from .functions import label

_MISSING = MISSING | {"?", "??", "???", "--"}
_LEVELS_ALL_THE_SAME = {"none", "None", "NONE", "null", "Null", "Na", "Nan", "Nat"}  # treatments, genotypes, names
_MINUS = {"-", "--", "–"}
_TRUTHS = {spelling: word for word in ("FALSE", "TRUE") for spelling in (word, word[0], word.title(), word.lower())}
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[- ]?{_MONTH}([- ]?\d{{2,4}})?|{_MONTH} \d\d?, \d{{4}}"
_QUANTITIES = {
    "dates": rf"({_DATE})([ T]\d.*)?",
    "times": r"(\d+ days? )?\d+:\d\d(:\d\d(\.\d+)?)?( ?[AaPp][Mm])?",
    "numbers with their minus as brackets or at the end": r"\(\d[\d.,]*\)|\d[\d.,]*-?",
    "percentages": r"[-+]?\d[\d.,]*\s?%",
}


def as_categories(
    text: pd.DataFrame, header: str, order: list[str], *, is_id: bool
) -> tuple[pd.Categorical, list[str]]:
    """The column, and remarks on it. `order` holds the levels that the user declared, if any."""
    cells = text[header]
    distinct = cells.drop_duplicates()
    is_scored = distinct.str.fullmatch(r"[-–/ ]*\+[-–+/ ]*").any()  # beside + or +/-, a dash is a minus
    kept = {*_LEVELS_ALL_THE_SAME, *order, *(_MINUS if is_scored else ())}
    blanks = set(distinct[distinct.str.casefold().isin(_MISSING)]) - kept
    column = cells.mask(cells.isin(blanks))
    if not is_id and not order:
        column = _in_one_spelling(column, text)
    levels = pd.Series(
        list(dict.fromkeys([*order, *in_rs_order(pd.Series(column.dropna().unique(), dtype=str))])), dtype=str
    )

    remarks = []
    if words := sorted(blanks - {"", "NA"}):
        remarks.append(f"is taken as missing where it is {' or '.join(map(repr, words))}.")
    plain = levels.str.normalize("NFKC").str.casefold().str.rstrip(".,;?")
    if len(alike := levels[plain.duplicated(keep=False)]):
        remarks.append(f"has separate levels that look alike: {' | '.join(alike[:6])}")
    return pd.Categorical(column, levels), remarks


def refuse_quantities(name: str, levels: pd.Index) -> None:
    """Some text is more likely meant as a number than as a category."""
    for kind, pattern in _QUANTITIES.items():
        if (is_such := levels.str.fullmatch(pattern)).mean() > 0.5:
            example = max(levels[is_such], key=len)
            raise InputError(
                f"{name} holds {kind}, such as '{example}'. For a slope, give a column of plain numbers. "
                f"For categories, write factor({name})."
            )


def _in_one_spelling(column: pd.Series, text: pd.DataFrame) -> pd.Series:
    """As R reads a file, 2 and 2.0 are one level, and so are T and TRUE."""
    given = column.dropna().drop_duplicates()
    if given.isin(_TRUTHS).all():
        return column.map(_TRUTHS)
    if looks_numeric(given).all():
        with suppress(InputError):  # such as 27.05.2024
            values = numbers(text.assign(**{str(column.name): column.fillna("")}), str(column.name))
            return values.map(label, na_action="ignore")
    return column
