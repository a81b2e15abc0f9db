"""Numbers as people and spreadsheets write them: decimal commas, thousands marks and words for "missing"."""

import math
import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError

MISSING = frozenset(
    {"", "na", "n/a", "nan", "null", "none", "<na>", "nat", ".", "-", "–", "—", "#n/a", "#div/0!", "#num!", "#value!"}
)
_OTHER_MARK = {".": ",", ",": "."}
_TWO_WAYS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d*)?")
_DECIMAL = re.compile(r"[+-]?\d*([.,])\d+(?:[eE][+-]?\d+)?")
_ROWS_SEARCHED_FOR_MARK = 200


def numbers(table: pd.DataFrame, name: str, *, lenient: bool = False) -> pd.Series:
    """A column as floats, NaN where missing. Other text is refused, naming its row; if `lenient`, it is NaN too."""
    column = table[name]
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    if (plain := _plain_numbers(np.asarray(column, object))) is not None:
        return pd.Series(plain, column.index, name=name)
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    texts = [
        re.sub(r"\s|(?<=\d)['’](?=\d{3})", "", unmistakable(value)).replace("−", "-") for value in distinct.tolist()
    ]
    values = np.full(len(texts), np.nan)
    doubtful: dict[str, list[int]] = {}
    for index, text in enumerate(texts):
        if _TWO_WAYS.fullmatch(text):
            doubtful.setdefault(text[-4], []).append(index)
        elif grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        try:
            values[index] = float(text.replace(",", ".").replace("_", "?"))  # Python would read 1_0 as 10
        except ValueError:
            if not lenient and text.casefold() not in MISSING:
                row = column.index[(codes == index).argmax()]
                raise InputError(f"Row {row}: {name} is '{distinct[index]}', which is not a number.") from None
    certain = np.delete(values, [index for indices in doubtful.values() for index in indices])
    for mark, indices in doubtful.items():
        in_thousands = _marks_thousands(mark, texts, table, _nearer_as_thousands(values[indices], certain))
        if in_thousands is None:
            raise InputError(
                f"Row {column.index[(codes == indices[0]).argmax()]}: is {name} '{texts[indices[0]]}' a decimal or a "
                "number in the thousands? Write every number with a decimal point and without thousands marks."
            )
        if in_thousands:
            values[indices] = np.round(1000 * values[indices])
    return pd.Series(values[codes], column.index, name=name)


def unmistakable(value: object) -> str:
    """A cell as text. The number 1.019 becomes 1.0190, which cannot be in the thousands."""
    text = str(value)
    return text + "0" if isinstance(value, float) and _TWO_WAYS.fullmatch(text) else text


def _marks_thousands(mark: str, texts: list[str], table: pd.DataFrame, by_size: bool | None) -> bool | None:
    """What `mark` means in a number such as 1.234, or None if the evidence is lacking or at odds."""
    other = _OTHER_MARK[mark]
    votes = Counter(map(_decimal_mark, texts))
    if votes[mark]:
        return False if not votes[other] or by_size is False else None
    if any(_decimal_mark(text) == other and mark in text for text in texts):  # such as 1.234,5
        return True
    if votes[other]:  # a few slips do not outvote the rest
        return True if by_size and votes[other] >= sum(map(bool, map(_TWO_WAYS.fullmatch, texts))) else None
    top = table.head(_ROWS_SEARCHED_FOR_MARK).to_numpy(object)
    votes = Counter(_decimal_mark(unmistakable(cell)) for cell in top.flat)
    if votes[mark] > votes[other] or (mark == "." and not votes[other]):
        return False
    return True if by_size is not False and not votes[mark] and 2 * votes[other] > len(top) else None


def _nearer_as_thousands(decimals: np.ndarray, certain: np.ndarray) -> bool | None:
    """Whether a thousand times these is nearer, as a ratio, to the column's larger numbers. None if it has none."""
    sizes = abs(certain[np.isfinite(certain) & (certain != 0)])
    return bool(np.quantile(sizes, 0.9) > np.sqrt(1000) * abs(decimals).min()) if len(sizes) else None


def _plain_numbers(texts: np.ndarray) -> np.ndarray | None:
    """The usual column, of decimal points and blanks, ten times faster. None for any other."""
    try:
        whole = "".join(texts.tolist())
        if "_" in whole or ("." in whole and "." not in map(_decimal_mark, texts)):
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


def _decimal_mark(text: str) -> str | None:
    """That of a number which can be read only one way."""
    if grouped := _GROUPED.fullmatch(text):
        return None if _TWO_WAYS.fullmatch(text) else _OTHER_MARK[grouped[1]]
    return decimal[1] if (decimal := _DECIMAL.fullmatch(text)) else None


def significant(value: float, digits: int) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if 10**digits <= abs(value) + 0.5 < 1e7 else f"{value:z.{digits}g}"


def level_text(level: Any) -> str:
    """A factor's level as people write it."""
    if isinstance(level, float):
        return f"{level:.10g}"
    return str(level).lower() if isinstance(level, bool | np.bool_) else str(level)
