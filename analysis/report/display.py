"""Tables for people: each measure beside its Monte Carlo SE, to the digits that this supports."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from study.errors import InputError, require_known
from study.io.arguments import FilePath
from study.io.numbers import level_text, significant
from study.io.output import replacing, write_csv

MAIN_MEASURES = ("mean", "bias", "empirical_se", "rmse", "coverage")
MAIN_COMPARISONS = ("bias_difference", "rmse_difference", "coverage_difference", "precision_gain")
SIGNATURE = rb"\A(% Needs .usepackage\{booktabs\}\.\n(.*\n){2})?.*\bn\\?_unconverged\b.*\bn\\?_failed\b"
"""How a table that was written here begins."""
_ROUNDED = ("truth", "largest_gap", "p_adjusted")
_LATEX = {c: f"\\{c}" for c in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}


@dataclass(frozen=True)
class Display:
    """A table of text."""

    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]

    def terminal(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        lines = [self.header, ["-" * width for width in widths], *self.rows]
        pads = [str.rjust if numeric else str.ljust for numeric in self.numeric]
        return "\n".join(
            "  ".join(pad(text, width) for pad, text, width in zip(pads, line, widths, strict=True)).rstrip()
            for line in lines
        )

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return "| " + " | ".join(re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", cell) for cell in cells) + " |"

        rule = "|" + "|".join("---:" if numeric else ":---" for numeric in self.numeric) + "|"
        return "\n".join([line(self.header), rule, *map(line, self.rows)]) + "\n"

    def latex(self) -> str:
        def line(cells: Sequence[str]) -> str:
            escaped = (cell.translate(str.maketrans(_LATEX)) for cell in cells)
            return " & ".join(re.sub(r"^-(?=\d)", "$-$", cell) for cell in escaped) + r" \\"

        alignment = "".join("r" if numeric else "l" for numeric in self.numeric)
        top = ["% Needs \\usepackage{booktabs}.", f"\\begin{{tabular}}{{{alignment}}}", r"\toprule", line(self.header)]
        return "\n".join([*top, r"\midrule", *map(line, self.rows), r"\bottomrule", r"\end{tabular}"]) + "\n"


def display(table: pd.DataFrame) -> Display:
    """Any table as text. A column with an `_mcse` partner becomes "value (MCSE)"."""
    names = [name for name in table if not (name.endswith("_mcse") and name.removesuffix("_mcse") in table)]
    columns = []
    for name in names:
        if f"{name}_mcse" in table:
            columns.append(list(map(with_error, table[name].tolist(), table[f"{name}_mcse"].tolist(), strict=True)))
        else:
            columns.append([_cell(value, name in _ROUNDED) for value in table[name].tolist()])
    numeric = [pd.api.types.is_numeric_dtype(table[name]) for name in names]
    return Display([_cell(name) for name in names], [list(row) for row in zip(*columns, strict=True)], numeric)


def measures_in(table: pd.DataFrame) -> list[str]:
    return [name for name in table if f"{name}_mcse" in table]


def only_measures(table: pd.DataFrame, chosen: Sequence[str]) -> pd.DataFrame:
    """The table with only the chosen measures, in that order. Labels and counts stay."""
    available = measures_in(table)
    for name in chosen:
        require_known(name, available, "measure")
    labels = [name for name in table if name.removesuffix("_mcse") not in available]
    return table[labels + [column for name in dict.fromkeys(chosen) for column in (name, f"{name}_mcse")]]


def abridged(table: pd.DataFrame, chosen: Sequence[str] | None = None) -> pd.DataFrame:
    """The columns worth reading: the chosen measures, or else the main ones that are defined."""
    main = [name for name in (*MAIN_MEASURES, *MAIN_COMPARISONS) if name in measures_in(table)]
    if "bias_difference" in table and table["bias_difference"].isna().any():  # a score has no truth, so no bias
        main[0] = "mean_difference"
    if chosen or main:
        table = only_measures(table, chosen or [name for name in main if table[name].notna().any()])
    idle = [name for name in table if name.startswith("reference_n_") and not table[name].any()]
    idle += [name for name in ("n_replicates", "n_effective") if name in table and table[name].equals(table["n"])]
    if "n_intervals" in table and not table["n_intervals"].between(1, table["n"] - 1).any():
        idle.append("n_intervals")
    return table.drop(columns=[*idle, "p_value"], errors="ignore")


def write_table(table: pd.DataFrame, out: FilePath) -> None:
    """Write .csv with every digit, or .md or .tex rounded."""
    suffix = table_format(out)
    if suffix == ".csv":
        write_csv(table, out)
        return
    with replacing(out) as scratch:
        scratch.write_text(display(table).markdown() if suffix == ".md" else display(table).latex(), encoding="utf-8")


def table_format(out: FilePath) -> str:
    suffix = Path(out).suffix.lower()
    if suffix not in (".csv", ".md", ".tex"):
        raise InputError(f"Cannot tell what to write from the name {out}: end it in .csv, .md or .tex.")
    return suffix


def with_error(value: float, mcse: float) -> str:
    """Two digits of the Monte Carlo SE, and the value to the same place: 0.0168 (0.0048)."""
    if not math.isfinite(value) or not math.isfinite(mcse):
        return significant(value, 4)
    if mcse <= 1e-9 * abs(value):
        return f"{significant(value, 4)} (0)"
    places = 1 - math.floor(math.log10(float(f"{mcse:.1e}")))
    if not -6 <= places <= 8 or abs(value) >= 1e9:
        return f"{value:.3e} ({mcse:.1e})"
    return f"{value:z.{max(places, 0)}f} ({mcse:.{max(places, 0)}f})"


def rounded(table: pd.DataFrame, digits: Mapping[str, int]) -> pd.DataFrame:
    """The table with the named columns rounded to so many significant digits."""
    return table.assign(**{name: table[name].map(f"{{:.{n}g}}".format).astype(float) for name, n in digits.items()})


def _cell(value: Any, brief: bool = False) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float) and brief:
        return significant(value, 4)
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", level_text(value))  # no line breaks or terminal escapes
