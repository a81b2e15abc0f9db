"""One self-contained HTML page, built from the top down. Everything given to it is treated as text."""

import base64
import io
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from study.io.arguments import FilePath
from study.io.output import replacing

from ..figures.style import DPI, save
from .display import display

_PIXELS_PER_INCH = 100


class Page:
    """Call the methods in reading order, then `write`. What comes before the first `section` is the page's head."""

    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title, self._subtitle = title, subtitle
        self._sections: list[dict[str, Any]] = []
        self.section("")

    def section(self, title: str) -> None:
        """Start a section, which the page's contents link to."""
        self._sections.append({"title": title, "parts": []})

    def text(self, text: str) -> None:
        self._add("text", text=text)

    def notice(self, text: str, tone: Literal["info", "warning"] = "warning") -> None:
        """A paragraph that must not be missed."""
        self._add("notice", text=text, tone=tone)

    def headline(self, numbers: Mapping[str, object]) -> None:
        """A row of large numbers, each above its label."""
        self._add("headline", entries={k: f"{v:,}" if isinstance(v, int) else v for k, v in numbers.items()})

    def facts(self, entries: Mapping[str, object]) -> None:
        self._add("facts", entries=entries)

    def code(self, text: str, caption: str) -> None:
        """Preformatted text, folded under its caption."""
        self._add("code", text=text, caption=caption)

    def table(self, frame: pd.DataFrame, caption: str = "", *, folded: bool = False, most: int = 500) -> None:
        """The first `most` rows. Numbers are shown as given, so round them first; `X` and `X_mcse` share a column."""
        if len(frame) > most:
            caption = f"{caption} (the first {most:,} of {len(frame):,} rows)".strip()
        self._add("table", table=display(frame.head(most)), caption=caption, folded=folded)

    def figure(self, figure: Figure | Path | None, caption: str = "") -> None:
        """A matplotlib figure or a PNG file. None adds nothing."""
        if figure is None:
            return
        if isinstance(figure, Path):
            image, name = figure.read_bytes(), figure.stem
        else:
            buffer = io.BytesIO()
            save(figure, buffer, "png")
            image, name = buffer.getvalue(), str(figure.get_label())
        width = int.from_bytes(image[16:20]) * _PIXELS_PER_INCH // DPI  # where a PNG's header holds its width
        self._add("figure", data=base64.b64encode(image).decode(), width=width, name=name or caption, caption=caption)

    def write(self, path: FilePath) -> Path:
        environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
        template = environment.from_string(files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8"))
        html = template.render(title=self._title, subtitle=self._subtitle, sections=self._sections)
        with replacing(path) as scratch:
            scratch.write_text(html, encoding="utf-8", errors="replace")
        return Path(path)

    def _add(self, kind: str, **content: Any) -> None:
        self._sections[-1]["parts"].append({"kind": kind, **content})
