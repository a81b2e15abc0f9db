"""A file's text, however it is packed or encoded. The size limit applies to the unpacked size."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import ZipFile, ZipInfo

from charset_normalizer import from_bytes
from fsspec.compression import compr
from fsspec.utils import infer_compression

from ..errors import InputError

MOST_BYTES = 2_000_000_000
# What Excel and R write. With more to choose from, a file's few accents are often taken for another alphabet.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_ANY_MESS = 10.0  # a table of codes and units looks like noise to the library


def read_text(path: Path) -> str:
    with _unpacked(path) as stream:
        if stream.seekable():
            stream.seek(MOST_BYTES)  # unpacks that far, and keeps none of it
            _require_within_limit(MOST_BYTES + len(stream.read(1)))
            stream.seek(0)
        content = stream.read()
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=_ANY_MESS, preemptive_behaviour=False)
    # Not `best()`, which takes some valid UTF-8 for Windows-1252.
    text = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if text is None or "\0" in str(text):
        raise InputError("it is not text in UTF-8, UTF-16 or Windows-1252. Save it as 'CSV UTF-8' or as xlsx.")
    return str(text)


def files_within(path: Path) -> list[ZipInfo]:
    """The files of a zip archive or a workbook, which together must be within the limit."""
    with ZipFile(path) as archive:
        files = [file for file in archive.infolist() if not file.is_dir() and not file.filename.startswith("__MACOSX/")]
    _require_within_limit(sum(file.file_size for file in files))
    return files


def plain_stem(path: Path) -> str:
    """A file's name without .csv or .csv.gz."""
    return Path(path.stem).stem if infer_compression(path.name) else path.stem


@contextmanager
def _unpacked(path: Path) -> Iterator[IO[bytes]]:
    member = {"filename": _only_file(path)} if infer_compression(path.name) == "zip" else {}
    with path.open("rb") as file, compr[infer_compression(path.name)](file, mode="rb", **member) as stream:
        yield stream


def _only_file(path: Path) -> str:
    """fsspec would read an archive's first file, and say nothing of the others."""
    files = [file.filename for file in files_within(path)]
    if len(files) != 1:
        names = ", ".join(files[:5]) + (", ..." if len(files) > 5 else "")
        raise InputError(f"it holds {len(files)} files ({names}). Unpack it, and name what is to be read.")
    return files[0]


def _require_within_limit(size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"it holds more than {MOST_BYTES / 1e9:g} GB. Keep only the rows and columns needed.")
