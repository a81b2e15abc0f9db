"""Tables for people: each measure beside its Monte Carlo SE, to the digits that this supports."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd

from study.errors import InputError, require_known
from study.io.arguments import FilePath
from study.io.numbers import level_text, significant
from study.io.output import replacing, write_csv

from ..measures.names import measure_name
from ..measures.wide import TROUBLES

MAIN_MEASURES = ("mean", "bias", "empirical_se", "rmse", "coverage", "power", "type_i_error")
MAIN_COMPARISONS = ("bias_difference", "rmse_difference", "coverage_difference", "power_difference", "precision_gain")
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
    groups: Sequence[str] = ()
    """A heading above each column, which neighbours share."""

    @property
    def _spans(self) -> list[tuple[str, int, int]]:
        runs = [(name, len(list(run))) for name, run in groupby(self.groups)]
        return [
            (name, end - count, end) for (name, count), end in zip(runs, accumulate(n for _, n in runs), strict=True)
        ]

    def terminal(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        for name, start, end in self._spans:
            widths[start] += max(len(name) - sum(widths[start:end]) - 2 * (end - start - 1), 0)
        above = [name.center(sum(widths[start:end]) + 2 * (end - start - 1)) for name, start, end in self._spans]
        pads = [str.rjust if numeric else str.ljust for numeric in self.numeric]
        lines = [
            [pad(text, width) for pad, text, width in zip(pads, line, widths, strict=True)]
            for line in (self.header, ["-" * width for width in widths], *self.rows)
        ]
        return "\n".join("  ".join(line).rstrip() for line in [above] * bool(above) + lines)

    def markdown(self) -> str:
        def line(cells: Sequence[str]) -> str:
            return "| " + " | ".join(re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", cell) for cell in cells) + " |"

        rule = "|" + "|".join("---:" if numeric else ":---" for numeric in self.numeric) + "|"
        header = [f"{group}: {name}" if group else name for group, name in zip_longest(self.groups, self.header)]
        return "\n".join([line(header), rule, *map(line, self.rows)]) + "\n"

    def latex(self) -> str:
        def escaped(cell: str) -> str:
            return re.sub(r"^-(?=\d)", "$-$", cell.translate(str.maketrans(_LATEX)))

        def line(cells: Sequence[str]) -> str:
            return " & ".join(map(escaped, cells)) + r" \\"

        alignment = "".join("r" if numeric else "l" for numeric in self.numeric)
        top = [
            "% Needs \\usepackage{booktabs}.",
            f"\\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
        ]
        if spans := self._spans:
            top.append(
                " & ".join(f"\\multicolumn{{{end - start}}}{{c}}{{{escaped(name)}}}" for name, start, end in spans)
                + r" \\"
            )
            top.append(" ".join(f"\\cmidrule(lr){{{start + 1}-{end}}}" for name, start, end in spans if name))
        return (
            "\n".join([*top, line(self.header), r"\midrule", *map(line, self.rows), r"\bottomrule", r"\end{tabular}"])
            + "\n"
        )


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


def display_wide(wide: pd.DataFrame) -> Display:
    """With each measure's name above its methods. Counts of troubles are left out only if all are 0."""
    labels = list(wide).index("quantity") + 1
    idle = [name for name in wide.columns[labels:] if name.startswith(TROUBLES) and not wide[name].any()]
    shown = display(wide.drop(columns=idle))
    measures, methods = (
        zip(*(name[:-1].split("[", 1) for name in shown.header[labels:]), strict=True)
        if shown.header[labels:]
        else ((), ())
    )
    factors = [name.removeprefix("factor_").replace("_", " ") for name in shown.header[:labels]]
    header = [*(name if len(name) < 3 else name[0].upper() + name[1:] for name in factors), *methods]
    return Display(header, shown.rows, shown.numeric, [*[""] * labels, *map(measure_name, measures)])


def measures_in(table: pd.DataFrame) -> list[str]:
    return [name for name in table if f"{name}_mcse" in table]


def only_measures(table: pd.DataFrame, chosen: Sequence[str]) -> pd.DataFrame:
    """The table with only the chosen measures, in that order. Labels and counts stay."""
    available = measures_in(table)
    for name in chosen:
        require_known(name, available, "measure")
    labels = [name for name in table if name.removesuffix("_mcse") not in available]
    return table[labels + [column for name in dict.fromkeys(chosen) for column in (name, f"{name}_mcse")]]


def abridged(table: pd.DataFrame, chosen: Sequence[str] | None = None, own: Iterable[str] = ()) -> pd.DataFrame:
    """The columns worth reading: the chosen measures, or else the main ones that are defined."""
    main = [name for name in (*MAIN_MEASURES, *MAIN_COMPARISONS, *own) if name in measures_in(table)]
    if "type_i_error" in table and (is_null := table["type_i_error"].notna()).any():
        table = table.assign(power=table["power"].mask(is_null))
        chosen = chosen and [shown for name in chosen for shown in (name, *["type_i_error"] * (name == "power"))]
    if "bias_difference" in table and table["bias_difference"].isna().any():  # a score has no truth, so no bias
        main[0] = "mean_difference"
    if chosen or main:
        table = only_measures(table, chosen or [name for name in main if table[name].notna().any()])
    idle = [name for name in table if name.startswith("reference_n_") and not table[name].any()]
    idle += [name for name in ("n_replicates", "n_effective") if name in table and table[name].equals(table["n"])]
    idle += [
        name
        for name in ("n_intervals", "n_tests")
        if name in table and not table[name].between(1, table["n"] - 1).any()
    ]
    return table.drop(columns=[*idle, "p_value"], errors="ignore")


def write_table(table: pd.DataFrame, out: FilePath, shown: Callable[[pd.DataFrame], Display] = display) -> None:
    """Write .csv with every digit, or .md or .tex rounded."""
    suffix = table_format(out)
    if suffix == ".csv":
        write_csv(table, out)
        return
    with replacing(out) as scratch:
        scratch.write_text(shown(table).markdown() if suffix == ".md" else shown(table).latex(), encoding="utf-8")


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
