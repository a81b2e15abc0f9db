"""The look that all figures share, and their frame: title, legend and note, none of which may be cut off."""

import textwrap
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import IO, Any

import matplotlib as mpl
import numpy as np
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from study.io.arguments import FilePath
from study.io.numbers import level_text

FORMATS = ("png", "pdf", "svg")
DPI = 160
INK, MUTED, FAINT = "#1f2933", "#616e7c", "#e4e7eb"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"
COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, "#000000")
TEXT, SMALL, TITLE = 9.0, 8.0, 11.0
LINE = 0.17
"""The height of a line of text, in inches."""
MARGIN = 0.12

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.family": "DejaVu Sans",
    "font.size": TEXT,
    "text.color": INK,
    "figure.facecolor": "white",
    "axes.facecolor": "white",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.titlesize": TEXT,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.use_mathtext": False,
    "legend.frameon": False,
    "legend.fontsize": TEXT,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,
    **{f"{axis}tick.color": MUTED for axis in "xy"},
    **{f"{axis}tick.labelcolor": INK for axis in "xy"},
    **{f"{axis}tick.labelsize": SMALL for axis in "xy"},
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
}


@contextmanager
def styled() -> Iterator[None]:
    """Build figures under this, as `with styled():` or `@styled()`. Dollar signs in labels stay dollar signs."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@styled()
def save(figure: Figure, target: FilePath | IO[bytes], kind: str) -> None:
    """Write a figure as one of the `FORMATS`."""
    figure.savefig(target, format=kind, dpi=DPI)


def swatch(colour: str, marker: str = "", linestyle: Any = "-") -> Line2D:
    """An entry of a legend."""
    return Line2D([], [], color=colour, marker=marker, linestyle=linestyle)


def short(level: Any, most: int = 30) -> str:
    """A level or a name on one line, its middle left out if it is long."""
    text = " ".join((f"{level:.6g}" if isinstance(level, float) and abs(level) < 1e4 else level_text(level)).split())
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-(most // 2) + 1 :]}"


def cell_label(levels: Mapping[Any, Any]) -> str:
    """Factors and their levels, which `wrapped` will not part."""
    return ", ".join(f"{short(name)}\xa0=\xa0{short(level)}" for name, level in levels.items())


def text_width(text: str, size: float = TEXT) -> float:
    """In inches, with a little to spare."""
    return max(sum(map(_character_width, line)) for line in text.split("\n")) * size


@lru_cache(maxsize=1024)
def _character_width(character: str) -> float:
    font = FontProperties(family="DejaVu Sans", size=100)
    widths = [text_to_path.get_text_width_height_descent(text, font, False)[0] for text in (f"|{character}|", "||")]
    return 1.04 * (widths[0] - widths[1]) / 7200


def wrapped(text: str, width: float, size: float = TEXT) -> str:
    """Text broken into lines of at most `width` inches."""
    characters = len(text)
    lines = text
    while characters > 4 and (widest := text_width(lines, size)) > width:
        characters = min(characters - 1, int(characters * width / widest) + 2)
        lines = textwrap.fill(text, characters)
    return lines


def framed(
    width: float, height: float, title: str, note: str = "", legend: Mapping[str, Artist] | None = None
) -> tuple[Figure, float]:
    """A figure with `height` inches free between its title and legend above and its note below.

    Also returns how many inches above the figure's foot the free space starts.
    """
    inner = width - 2 * MARGIN
    title, note = wrapped(title, inner / 1.15, TITLE), wrapped(note, inner, SMALL)
    labels = list(legend or ())
    widths = [text_width(label) + 0.6 for label in labels]
    columns = max(1, len(labels) if sum(widths) <= inner else int(inner / max(widths)))
    below_title = MARGIN + 0.21 * (title.count("\n") + 1)
    top = below_title + 0.2 * -(-len(labels) // columns) + 0.1
    bottom = MARGIN + (0.15 * (note.count("\n") + 1) if note else 0)
    total = top + height + bottom
    figure = Figure(figsize=(width, total))
    left = MARGIN / width
    figure.text(left, 1 - MARGIN / total, title, size=TITLE, weight="bold", va="top")
    figure.text(left, 0.08 / total, note, size=SMALL, color=MUTED, va="bottom", linespacing=1.3)
    if legend:
        corner = (left, 1 - below_title / total)
        figure.legend(legend.values(), labels, loc="upper left", bbox_to_anchor=corner, ncols=columns, borderaxespad=0)
    figure.set_label(" ".join(title.split()))
    return figure, bottom


def panels(
    shape: tuple[int, int],
    size: tuple[float, float],
    title: str,
    note: str = "",
    legend: Mapping[str, Artist] | None = None,
    used: int | None = None,
    **options: Any,
) -> tuple[Figure, np.ndarray]:
    """A `framed` figure with (rows, columns) of axes in `size` = (width, height) inches.

    Only the first `used` of the axes are shown. Options go to `subplots`.
    """
    figure, bottom = framed(max(size[0], 5.5), size[1], title, note, legend)
    total = figure.get_figheight()
    figure.set_layout_engine("constrained", rect=(0, bottom / total, 1, size[1] / total), w_pad=0.08, h_pad=0.05)
    grid = figure.subplots(*shape, squeeze=False, **options)
    for axes in grid.flat[used or grid.size :]:
        axes.remove()
    return figure, grid
