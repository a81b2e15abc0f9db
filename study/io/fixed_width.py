"""Columns that are lined up with spaces, so that a name or a value may hold a space itself."""

import re
from itertools import zip_longest

import pandas as pd

_LINES_MEASURED = 1000


def aligned_cells(header: str, body: str) -> pd.DataFrame | None:
    """None unless the columns line up, and dividing at every space would not do."""
    if "  " not in header.strip() or '"' in header:
        return None
    lines = body.split("\n")
    top = [line for line in lines[:_LINES_MEASURED] if line.strip()]
    spans = _spans(header, top)
    names = [header[start:stop].strip() for start, stop in spans]
    divided = names == header.split() and all(len(line.split()) == len(names) for line in top)
    if divided or len(spans) < 2 or any("  " in name for name in names) or any('"' in line for line in top):
        return None
    cuts = [0, *(stop for _, stop in spans[:-1])]
    if any(line[cut : cut + 1].strip() for line in lines for cut in cuts[1:]):
        return None
    rows = [[line[start:stop] for start, stop in zip_longest(cuts, cuts[1:])] for line in lines]
    return pd.DataFrame(rows, columns=names, dtype=object)


def _spans(header: str, lines: list[str]) -> list[tuple[int, int]]:
    """Where each column starts and stops. A strip with only a name, or only values, is part of its neighbour."""
    used = "".join("x" if set(place) != {" "} else " " for place in zip_longest(header, *lines, fillvalue=" "))
    strips = [found.span() for found in re.finditer("x+", used)]
    whole = [
        bool(header[start:stop].strip()) and any(line[start:stop].strip() for line in lines) for start, stop in strips
    ]
    if strips and not header[: strips[0][1]].strip():
        whole[0] = True  # R's row names
    flush_right = header.startswith(" ")
    spans = strips[:1]
    for at, (start, stop) in enumerate(strips[1:], 1):
        if start - spans[-1][1] == 1 and not whole[at - 1 if flush_right else at]:
            spans[-1] = spans[-1][0], stop
        else:
            spans.append((start, stop))
    return spans
