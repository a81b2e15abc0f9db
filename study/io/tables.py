"""The one reader of users' tables, and the matching of names to their columns."""

import csv
import lzma
import os
import re
import zlib
from collections.abc import Collection, Mapping
from compression.zstd import ZstdError
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from ..errors import InputError, require_known
from .arguments import FilePath
from .delimited import LINES_SEARCHED, SPACE, cells_below, tops
from .numbers import unmistakable
from .unpacking import files_within, read_text

type TableSource = FilePath | pd.DataFrame
type Needed = Collection[Collection[str]]
# RuntimeError is an archive with a password, and SyntaxError a workbook's broken XML.
_DAMAGED = (BadZipFile, EOFError, KeyError, RuntimeError, SyntaxError, ValueError, csv.Error)
_DAMAGED_STREAM = (lzma.LZMAError, zlib.error, ZstdError)
_COMMA_OR_POINTS = re.compile(r"^[-+−\d.' ]*(,|\.\d{3}\.)\d+ *$", re.MULTILINE)
_strip = np.frompyfunc(str.strip, 1, 1)


class Table(NamedTuple):
    rows: pd.DataFrame
    title: str = ""
    """What stands above the header"""
    notes: tuple[str, ...] = ()


def open_table(source: TableSource, *, expected: Collection[str] = (), needed: Needed | None = None) -> Table:
    """A text file, an xlsx file or a DataFrame as stripped text, with "" for blanks and without empty rows.

    The header is the row that holds most of the `expected` names, so a title may stand above it, and other sheets
    before it. The index is the row's number as a spreadsheet shows it. A second sheet that has a name from each group
    of `needed` is asked about; by default, one that has all the expected names of the first.
    """
    if isinstance(source, pd.DataFrame):
        named_levels = [name for name in source.index.names if name is not None and name not in source.columns]
        table = source.reset_index(named_levels) if named_levels else source
        return Table(_tidied(_as_text(table.set_axis(range(1, len(table) + 1)))))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give a CSV file, an xlsx file or a DataFrame, not a {type(source).__name__}.")
    path = Path(source)
    wanted = {folded(name) for name in expected}
    try:
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            return _read_workbook(path, wanted, needed)
        return _read_delimited(path, wanted)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (*_DAMAGED, *_DAMAGED_STREAM) as error:
        raise InputError(f"Cannot read {path} as a table: {str(error).strip()}") from error


def _read_workbook(path: Path, wanted: set[str], needed: Needed | None) -> Table:
    files_within(path)
    options: dict[str, Any] = {"header": None, "dtype": str, "na_filter": False}
    with pd.ExcelFile(path, engine="openpyxl") as book:
        sheets = {
            name: pd.read_excel(book, name, nrows=LINES_SEARCHED, **options).to_numpy().tolist()
            for name in book.sheet_names
        }
        sheet, header = _best_header(sheets, wanted)
        top = sheets.pop(sheet)
        names = top[header]
        if needed is None:
            needed = [[name] for name in wanted.intersection(map(folded, names)) or names]
        groups = [set(map(folded, group)) for group in needed]
        for other, rows in sheets.items():
            if any(all(group.intersection(map(folded, row)) for group in groups) for row in rows[:-1]):
                first, second = sorted((sheet, other), key=book.sheet_names.index)
                raise InputError(
                    f"sheets '{first}' and '{second}' both hold the columns needed. Copy the rows that are to be used "
                    "into one sheet of a new file."
                )
        cells = pd.read_excel(book, sheet, **options | {"dtype": object}).iloc[header + 1 :, : len(names)]
    unread = ", ".join(f"'{name}'" for name, rows in sheets.items() if rows)
    notes = (f"Read sheet '{sheet}' of {path.name}. Not read, for lack of the columns needed: {unread}.",)
    cells = cells.set_axis(names, axis="columns").set_axis(cells.index + 1)
    return Table(_tidied(_as_text(cells)), "\n".join(map(",".join, top[:header])), notes if unread else ())


def _read_delimited(path: Path, wanted: set[str]) -> Table:
    text = normalize("NFC", read_text(path)).replace("\r\n", "\n").replace("\r", "\n")
    separator, header = _best_header(tops(text), wanted)
    return Table(_tidied(cells_below(text, separator, header)), "\n".join(text.split("\n", header)[:header]))


def _best_header(candidates: Mapping[str, list[list[str]]], wanted: set[str]) -> tuple[str, int]:
    """Of several readings of a file's top, the one with the best header, and the header's position in it."""

    def score(key: str, row: list[str]) -> tuple[int, bool, int]:
        words = [folded(cell) for cell in row if re.search(r"[^\W\d]", cell)]
        return len(wanted.intersection(words)), key != SPACE and len(words) > 1, len(words)  # a title has spaces too

    scores = {(key, at): score(key, row) for key, top in candidates.items() for at, row in enumerate(top) if any(row)}
    if not scores:
        raise InputError("it is empty.")
    return max(scores, key=scores.__getitem__)


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    cells = np.empty(table.shape, object, order="F")
    # Equal values then share one string, which saves most of the memory.
    columns = [(codes, distinct.tolist()) for codes, distinct in (pd.factorize(column) for _, column in table.items())]
    typed = "\n".join(value for _, values in columns for value in values if isinstance(value, str))
    # Beside a typed 0,5 a true number must not pass for thousands. Elsewhere it keeps its spelling: it may be a label.
    as_text = unmistakable if _COMMA_OR_POINTS.search(typed) else str
    for position, (codes, values) in enumerate(columns):
        cells[:, position] = np.array([*(normalize("NFC", as_text(value)) for value in values), ""], object)[codes]
    return pd.DataFrame(cells, table.index, table.columns, dtype=object)


def _tidied(table: pd.DataFrame) -> pd.DataFrame:
    names = pd.Index([normalize("NFC", str(name).strip()) for name in table.columns], dtype=object)
    columns = [_strip(column.to_numpy()) for _, column in table.items()]
    empty = np.arange(len(table))
    for column in columns:
        empty = empty[column[empty] == ""]
    named = {position: column for position, column in enumerate(columns) if names[position]}
    rows = pd.DataFrame(named, table.index, dtype=str, copy=False).set_axis(names[names != ""], axis="columns")
    return rows.drop(table.index[empty]) if len(empty) else rows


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
