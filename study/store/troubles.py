"""What went wrong in a store's fits, in words."""

import shlex

import pandas as pd

from ..io.levels import as_typed
from .reading import Store
from .records import WARNED


def common_failures(store: Store, most: int = 5, *, method: str | None = None) -> str:
    """The commonest reasons why fits went wrong, then the commonest warnings, each with an example to replay."""
    failures = store.failures()
    failures = failures[failures["method"] == method] if method else failures
    failures["fits"] = failures.groupby(["method", "message"])["fits"].transform("sum")
    kinds = failures.drop_duplicates(["method", "message"]).sort_values("fits", ascending=False, kind="stable")
    is_warning = kinds["message"].map(lambda message: message.startswith(WARNED)).astype(bool)
    sections = {"What went wrong:": kinds[~is_warning], "Warnings:": kinds[is_warning]}
    return "\n".join(line for title, some in sections.items() if len(some) for line in _lines(store, title, some, most))


def _lines(store: Store, title: str, kinds: pd.DataFrame, most: int) -> list[str]:
    lines = [title]
    for kind in kinds.head(most).to_dict("records"):
        example = shlex.join(f"{name}={as_typed(kind[name])}" for name in (*store.varied, "replicate"))
        message = kind["message"].removeprefix(WARNED)
        lines.append(f"  {kind['fits']:,} of {kind['method']}: {message}; first at {example}")
    return lines + [f"  and {len(kinds) - most:,} other messages"] * (len(kinds) > most)
