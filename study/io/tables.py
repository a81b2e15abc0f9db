"""The one reader of users' tables, and the matching of names to their columns."""

import csv
import os
import re
from collections.abc import Collection, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unicodedata import normalize
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from ..errors import InputError, require_known
from .arguments import FilePath

type TableSource = FilePath | pd.DataFrame
_SEPARATORS = ",;\t|"
_LINES_SEARCHED, _CHARACTERS_SEARCHED = 50, 100_000
_ROWS_AT_A_TIME = 20_000
_MOST_BYTES = 2_000_000_000
_rows = partial(csv.reader, skipinitialspace=True)


def read_table(source: TableSource, *, expected: Collection[str] = ()) -> pd.DataFrame:
    """A CSV file, an xlsx file or a DataFrame as stripped text, with "" for blanks and without empty rows.

    The header is the row that holds most of the `expected` names, so a title may stand above it, and other sheets
    before it. The index is the row's number as a spreadsheet shows it.
    """
    if isinstance(source, pd.DataFrame):
        named_levels = [name for name in source.index.names if name is not None and name not in source.columns]
        table = source.reset_index(named_levels) if named_levels else source
        return _tidied(table.set_axis(range(1, len(table) + 1)))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give a CSV file, an xlsx file or a DataFrame, not a {type(source).__name__}.")
    path = Path(source)
    wanted = {folded(name) for name in expected}
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"it is larger than {_MOST_BYTES / 1e9:g} GB. Keep only the rows and columns needed.")
        return _read_workbook(path, wanted) if path.suffix.lower() in (".xlsx", ".xlsm") else _read_csv(path, wanted)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.") from error
    except (BadZipFile, KeyError, ValueError, csv.Error) as error:
        raise InputError(f"Cannot read {path} as a table: {str(error).strip()}") from error


def _read_workbook(path: Path, wanted: set[str]) -> pd.DataFrame:
    options: dict[str, Any] = {"header": None, "dtype": str, "na_filter": False}
    with pd.ExcelFile(path, engine="openpyxl") as book:
        tops = {
            name: pd.read_excel(book, name, nrows=_LINES_SEARCHED, **options).to_numpy().tolist()
            for name in book.sheet_names
        }
        sheet, header = _best_header(tops, wanted)
        names = tops[sheet][header]
        if twins := [name for name, top in tops.items() if name != sheet and names in top]:
            raise InputError(f"sheets '{sheet}' and '{twins[0]}' both hold such a table. Save each as its own file.")
        cells = pd.read_excel(book, sheet, **options).iloc[header + 1 :, : len(names)]
    return _tidied(cells.set_axis(names, axis="columns").set_axis(cells.index + 1))


def _read_csv(path: Path, wanted: set[str]) -> pd.DataFrame:
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise InputError("it is not text. Save it as 'CSV UTF-8' or as xlsx.")
    top = [line + "\n" for line in text[:_CHARACTERS_SEARCHED].split("\n")[:_LINES_SEARCHED]]
    separator, header = _best_header({mark: list(_rows(top, delimiter=mark)) for mark in _SEPARATORS}, wanted)
    rows = _rows((line[0] for line in re.finditer(r".*\n|.+", text)), delimiter=separator)
    names = next(islice(rows, header, None))
    parts, first = [], header + 2
    while batch := list(islice(rows, _ROWS_AT_A_TIME)):
        for number, row in enumerate(batch, first):
            if rows.line_num >= first + len(batch) and any(_holds_a_row(cell, separator, len(names)) for cell in row):
                raise InputError(f"a quotation mark in row {number} is not closed, and hides the rows after it.")
            if len(row) != len(names):
                if "".join(row[len(names) :]).strip():
                    raise InputError(
                        f"row {number} has {len(row)} values but the header has {len(names)}. "
                        f"A value that holds '{separator}' must be in quotes."
                    )
                row[:] = (row + [""] * len(names))[: len(names)]
        parts.append(_tidied(pd.DataFrame(batch, range(first, first + len(batch)), names, dtype=object)))
        first += len(batch)
    return pd.concat(parts) if parts else _tidied(pd.DataFrame(columns=names))


def _holds_a_row(cell: str, separator: str, width: int) -> bool:
    return "\n" in cell and cell.partition("\n")[2].count(separator) >= width - 1


def _best_header(candidates: Mapping[str, list[list[str]]], wanted: set[str]) -> tuple[str, int]:
    """Of several readings of a file's top, the one with the best header, and the header's position in it."""

    def score(row: list[str]) -> tuple[int, int]:
        words = [folded(cell) for cell in row if re.search(r"[^\W\d]", cell)]
        return len(wanted.intersection(words)), len(words)

    scores = {(key, index): score(row) for key, top in candidates.items() for index, row in enumerate(top) if any(row)}
    if not scores:
        raise InputError("it is empty.")
    return max(scores, key=scores.__getitem__)


def _tidied(table: pd.DataFrame) -> pd.DataFrame:
    names = pd.Index([normalize("NFC", str(name).strip()) for name in table.columns], dtype=object)
    cells = np.empty(table.shape, object, order="F")
    for position, (_, column) in enumerate(table.items()):
        codes, distinct = pd.factorize(column)  # equal values then share one string, which saves most of the memory
        cells[:, position] = np.array(
            [*(normalize("NFC", str(value).strip()) for value in distinct.tolist()), ""], object
        )[codes]
    return pd.DataFrame(cells, table.index, names, dtype=str).loc[(cells != "").any(axis=1), names != ""]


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
