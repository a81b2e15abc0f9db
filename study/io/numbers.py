"""Numbers as people and spreadsheets write them: decimal commas, thousands marks and words for "missing"."""

import math
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError

MISSING = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "<na>", "nat", ".", "-", "–", "—", "#n/a", "#div/0!", "#num!", "#value!"}
)
_OTHER_MARK = {".": ",", ",": "."}
_ROWS_SEARCHED_FOR_MARK = 200


def numbers(table: pd.DataFrame, name: str, *, lenient: bool = False) -> pd.Series:
    """A column as floats, NaN where missing. Other text is refused, naming its row; if `lenient`, it is NaN too."""
    column = table[name]
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    if (plain := _plain_numbers(np.asarray(column, object))) is not None:
        return pd.Series(plain, column.index, name=name)
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    texts = [re.sub(r"\s|(?<=\d)['’](?=\d{3})", "", str(value)).replace("−", "-") for value in distinct.tolist()]
    mark = _decimal_mark(texts) or _decimal_mark(table.head(_ROWS_SEARCHED_FOR_MARK).astype(str).to_numpy().ravel())
    grouped = re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{_OTHER_MARK[mark or '.']}\d{{3}})+(\{mark or '.'}\d*)?")
    values = np.full(len(texts), np.nan)
    for index, text in enumerate(texts):
        if grouped.fullmatch(text):
            if not mark:
                raise InputError(
                    f"Row {column.index[(codes == index).argmax()]}: is {name} '{text}' a decimal or a number in the "
                    "thousands? Save the file with decimal points and without thousands marks."
                )
            text = text.replace(_OTHER_MARK[mark], "")
        try:
            values[index] = float(text.replace(",", ".").replace("_", "?"))  # Python would read 1_0 as 10
        except ValueError:
            if not lenient and text.casefold() not in MISSING:
                row = column.index[(codes == index).argmax()]
                raise InputError(f"Row {row}: {name} is '{distinct[index]}', which is not a number.") from None
    return pd.Series(values[codes], column.index, name=name)


def _plain_numbers(texts: np.ndarray) -> np.ndarray | None:
    """The usual column, of decimal points and blanks, ten times faster. None for any other."""
    try:
        whole = "".join(texts.tolist())
        if "_" in whole or ("." in whole and _decimal_mark(texts) != "."):
            return None
        with suppress(ValueError):
            return texts.astype(float)
        return np.where((texts == "") | (texts == "NA"), "nan", texts).astype(float)
    except TypeError, ValueError:
        return None


def is_missing(column: pd.Series) -> pd.Series:
    return column.str.casefold().isin(MISSING)


def looks_numeric(column: pd.Series) -> pd.Series:
    return column.str.fullmatch(r"[-+−]?[\d.,'’\s]*\d[\d.,]*([eE][-+]?\d+)?")


def _decimal_mark(texts: list[str] | np.ndarray) -> str | None:
    """The decimal mark of the first number that can be read only one way."""
    for text in texts:
        if found := re.fullmatch(r"[+-]?[\d.,]*([.,])\d+([eE][+-]?\d+)?", str(text)):
            mark = found[1]
            if not re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+", text):
                if text.count(mark) == 1:
                    return mark
            elif text.count(mark) > 1:
                return _OTHER_MARK[mark]
    return None


def significant(value: float, digits: int) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e7 else f"{value:z.{digits}g}"


def level_text(level: Any) -> str:
    """A factor's level as people write it."""
    if isinstance(level, float):
        return f"{level:.10g}"
    return str(level).lower() if isinstance(level, bool | np.bool_) else str(level)
