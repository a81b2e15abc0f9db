"""Hydra's multirun: a config for each combination of the swept overrides."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..io.arguments import FilePath
from ..io.levels import as_typed
from .cells import as_list
from .config import TAKEN_AS_TYPED, compose_config
from .spelling import Spelled, each_leaf, parse_sweep

MOST_JOBS = 1000
_MAY_DIFFER_IN_A_STORE = ("factors", "cells", "exclude", "methods", "replicates", "until", "description", "figures")


def compose_jobs(design: FilePath, overrides: Sequence[str], settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Jobs that differ only in their cells become one. Those that cannot share a store each get their own."""
    options = list(map(_options, overrides))
    if (count := math.prod(map(len, options))) > MOST_JOBS:
        raise InputError(f"The sweeps give {count:,} jobs; the limit is {MOST_JOBS:,}. Without -m, a sweep is a list.")
    by_out: dict[str, dict[str, list[tuple[tuple[str, ...], dict[str, Any]]]]] = {}
    for words in product(*options):
        config = compose_config(design, words, settings)
        kind = _text({key: value for key, value in config.items() if key not in _MAY_DIFFER_IN_A_STORE})
        by_out.setdefault(str(config["out"]), {}).setdefault(kind, []).append((words, config))
    joined: dict[str, dict[str, Any]] = {}
    for out, kinds in by_out.items():
        for jobs in kinds.values():
            own = [word for word, among in zip(jobs[0][0], options, strict=True) if len(among) > 1]
            own = [word for word in own if all(word in words for words, _ in jobs)] if len(kinds) > 1 else []
            suffix = "".join(f"_{re.sub(r'[^\w.=-]+', '', word)}" for word in own)
            for _, config in jobs:
                cells = [config["factors"] | entry for entry in as_list(config["cells"]) or [{}]]
                job = config | {"factors": {}, "cells": [], "out": str(Path(out).with_stem(Path(out).stem + suffix))}
                joined.setdefault(_text(job), job)["cells"] += cells
    return list(joined.values())


def _options(word: str) -> list[str]:
    key, equals, text = word.partition("=")
    if not equals or key.lstrip("+") in set(TAKEN_AS_TYPED) - {"study"}:
        return [word]
    values, is_sweep = parse_sweep(key, text)
    return [f"{key}={as_typed(each_leaf(_retyped, value))}" for value in values] if is_sweep else [word]


def _retyped(leaf: Any) -> Any:
    if isinstance(leaf, str) and not re.fullmatch(r"[A-Za-z_][\w./:-]*", leaf, re.ASCII):
        return "'" + leaf.replace("'", "\\'") + "'"
    return leaf.text if isinstance(leaf, Spelled) else repr(leaf) if isinstance(leaf, float) else leaf


def _text(config: Mapping[str, Any]) -> str:
    return json.dumps(config, sort_keys=True, default=repr)
