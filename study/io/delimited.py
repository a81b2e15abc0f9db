"""From text to cells: separators, quotes, ragged rows and the layouts of R's write.table."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pandas as pd

from ..errors import InputError
from .fixed_width import aligned_cells

SPACE = " "
LINES_SEARCHED = 50
_SEPARATORS = ",;\t|"
_CHARACTERS_SEARCHED = 100_000
_SPACE_IN_A_TIMESTAMP = re.compile(r"(?<=\s\d{4}-\d\d-\d\d) (?=\d\d:\d\d)")


def tops(text: str) -> dict[str, list[list[str]]]:
    """The first rows, as each separator divides them. Spaces divide only a line that has no other separator."""
    lines = [line + "\n" for line in text[:_CHARACTERS_SEARCHED].split("\n")[:LINES_SEARCHED]]
    found = {mark: list(csv.reader(lines, delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
    spaced = ["" if set(line).intersection(_SEPARATORS) else line for line in lines]
    return found | {SPACE: list(csv.reader(spaced, delimiter=SPACE, skipinitialspace=True))}


def cells_below(text: str, separator: str, header: int) -> pd.DataFrame:
    """The rows under the one at position `header`, named by it and numbered as in a spreadsheet."""
    rows = _rows(text, separator)
    names = next(islice(rows, header, None))
    body = text[sum(map(len, islice(_lines(text), rows.line_num))) :]
    if separator == SPACE:
        names = [name for name in names if name]
        if (aligned := aligned_cells(text.split("\n", header + 1)[header], body)) is not None:
            return aligned.set_axis(aligned.index + header + 2)
        body = _with_whole_timestamps(body, len(names))
    if _has_row_names(body, separator, len(names)):
        names = ["", *names]
    first = header + 2
    try:
        cells = _parsed(body, separator, len(names) + 1, ragged=False)
        doubtful = (cells.pop(len(names)) != "").any() or len(cells) < body.count("\n")
    except pd.errors.ParserError:
        cells, doubtful = None, True
    if doubtful:
        _require_sound(body, separator, len(names), first)
    if cells is None:
        cells = _parsed(body, separator, len(names), ragged=True)
    return cells.set_axis(names, axis="columns").set_axis(range(first, first + len(cells)))


def _lines(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def _rows(text: str, separator: str) -> Any:
    return csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)


def _first_rows(body: str, separator: str) -> list[list[str]]:
    return [row for row in islice(_rows(body, separator), LINES_SEARCHED) if any(row)]


def _parsed(body: str, separator: str, width: int, *, ragged: bool) -> pd.DataFrame:
    """Unless `ragged`, a row that is too long raises ParserError, but pandas misses some: ask for a spare column."""
    ruler = separator.join("-" * width)  # pandas takes the width from the first row
    return pd.read_csv(
        io.BytesIO(f"{ruler}\n{body}".encode()),
        sep=separator,
        header=None,
        usecols=range(width) if ragged else None,
        dtype=object,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    ).iloc[1:]


def _are_row_numbers(rows: list[list[str]]) -> bool:
    return all(row[0].isdigit() for row in rows) and len({row[0] for row in rows}) == len(rows)


def _with_whole_timestamps(body: str, width: int) -> str:
    """R puts no quotes round a date and time, even where spaces divide the columns."""
    rows = _first_rows(body, SPACE)
    spare = max((len(row) - (not row[-1]) - width for row in rows), default=0)
    joined = _SPACE_IN_A_TIMESTAMP.sub("T", "\n" + body)[1:] if spare > 0 else body
    if joined != body and spare == 1 and _are_row_numbers(rows):
        raise InputError(
            "its rows have one value more than its header: either the first is a row's name, or a date and a time "
            "share a column. Write it with write.csv."
        )
    return joined


def _has_row_names(body: str, separator: str, width: int) -> bool:
    """R gives their column no name. A decimal comma in every row also adds a value, but not at the front."""
    rows = _first_rows(body, separator)
    if not rows or any(len(row) != width + 1 for row in rows) or not any(row[-1].strip() for row in rows):
        return False
    quoted = body.startswith('"') and len({row[0] for row in rows}) == len(rows)
    return quoted or (separator != "," and _are_row_numbers(rows))


def _require_sound(body: str, separator: str, width: int, first: int) -> None:
    for number, row in enumerate(_rows(body, separator), first):
        if any("\n" in cell and cell.partition("\n")[2].count(separator) >= width - 1 for cell in row):
            raise InputError(f"a quotation mark in row {number} is not closed, and hides the rows after it.")
        if "".join(row[width:]).strip():
            raise InputError(
                f"row {number} has {len(row)} values but the header has {width}. "
                f"A value that holds '{separator}' must be in quotes."
            )
