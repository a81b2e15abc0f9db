"""Compose a design's config from the defaults, its YAML files and the user's overrides."""

import os
import re
from collections.abc import Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

from hydra.core.utils import setup_globals
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import InputError, require_known
from ..io.arguments import FilePath
from .groups import PACKAGED, chooses_from_group, layers_of
from .spelling import MOST_SWEPT, Spelled, each_leaf, parse_value, read_yaml, unspelled

_CLUSTER_KINDS = ("local", "slurm")
# Hydra's grammar rejects much that paths and addresses hold, and would read a wall time as a number.
TAKEN_AS_TYPED = ("out", "study", "description", "cluster", "cluster.walltime", "cluster.account", "cluster.partition")
_OF_LEVELS = ("factors", "cells", "exclude")
_SHELL_LINES = ("setup", "directives")


def built_in_designs() -> dict[str, str]:
    """Each built-in design's name and description."""
    return {path.stem: read_yaml(path)["description"] for path in sorted((PACKAGED / "design").glob("*.yaml"))}


def compose_config(
    design: FilePath | None, overrides: Sequence[str] = (), settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The whole config as plain data, but for levels that are `Spelled`.

    `overrides` are `key=value` words, and `settings` nested values. Interpolations are resolved last.
    """
    defaults: dict[str, Any] = read_yaml(PACKAGED / "defaults.yaml") | {"cluster": {}}
    path = None if design is None else design_file(design)
    choices = [word for word in overrides if path and chooses_from_group(path, word)]
    config = _with_cluster(_read_design(path, choices) if path else {})
    defaults["out"] = f"{path.stem if path else 'study'}.zarr"
    as_written = repr(config)
    designs_kind, given_cluster = config["cluster"].get("kind", "local"), dict[str, Any]()
    for change in (*(word for word in overrides if word not in choices), _plain(settings or {})):
        if isinstance(change, str) and change.startswith("~"):
            config = {"cluster": {}} | _without(config, change[1:].partition("=")[0], defaults)
            continue
        layer = _with_cluster(_parse_override(change) if isinstance(change, str) else change)
        config, given_cluster = _merged(config, layer), given_cluster | layer["cluster"]
    kind = config["cluster"].get("kind", "local")
    require_known(kind, (*_CLUSTER_KINDS, "joined"), "cluster.kind")
    defaults["cluster"] = read_yaml(PACKAGED / "cluster" / f"{kind}.yaml")
    if designs_kind != kind:  # the design's settings are for another kind of cluster
        config["cluster"] = given_cluster
    config = _merged(defaults, config | {"out": config.get("out") or defaults["out"]})
    _require_known_keys(config, defaults, as_written)
    config = _interpolated(config)
    for section in ("factors", "priors", "sampler", "until"):
        if not isinstance(config[section], dict):
            raise InputError(f"{section} holds named settings, as in {section}.NAME=VALUE, not {config[section]}.")
    for section in ("until", "cluster"):
        for key in config[section]:
            require_known(f"{section}.{key}", [f"{section}.{known}" for known in defaults[section]], "key")
    return {key: config[key] if key in _OF_LEVELS else unspelled(config[key]) for key in defaults}


def design_file(design: FilePath) -> Path:
    path = Path(design)
    if path.is_dir() and (path / f"{path.resolve().name}.yaml").is_file():
        path /= f"{path.resolve().name}.yaml"
    if path.suffix.lower() in (".yaml", ".yml"):
        return path
    require_known(design, built_in_designs(), "design (a built-in name, or a .yaml file)")
    return PACKAGED / "design" / f"{design}.yaml"


def _read_design(path: Path, choices: Sequence[str]) -> dict[str, Any]:
    config: dict[str, Any] = reduce(_merged, layers_of(path, choices), {})
    for key in ("study", "cluster"):
        if isinstance(config.get(key), str) and re.search(r"\.(py(:\w+)?|ya?ml)$", config[key]):
            config[key] = str(path.parent / config[key])
    return config


def _require_known_keys(config: Mapping[str, Any], defaults: Mapping[str, Any], as_written: str) -> None:
    """A key of the user's own is welcome if an interpolation uses it. Otherwise it is a slip."""
    if own := [key for key in config if key not in defaults]:
        used = re.findall(r"\$\{\s*(?:oc\.select:\s*)?\.*([\w-]+)", as_written + repr(config))
        for key in own:
            require_known(key, [*defaults, *set(used).intersection(own)], "key")


def _interpolated(config: dict[str, Any]) -> dict[str, Any]:
    # Shell lines stay as they are: there, ${NAME} is the shell's to expand.
    shell = {key: value for key, value in config["cluster"].items() if key in _SHELL_LINES}
    rest = config | {"cluster": {key: value for key, value in config["cluster"].items() if key not in shell}}
    if not re.search(r"\$\{|'\?\?\?'", repr(rest)):  # OmegaConf is slow with thousands of cells
        return config
    setup_globals()  # Hydra's own resolvers, such as now
    # OmegaConf would open up a dataclass.
    hidden = each_leaf(lambda leaf: _Opaque(leaf) if isinstance(leaf, Spelled) else leaf, rest)
    try:
        tree = OmegaConf.create(hidden, flags={"allow_objects": True})
        resolved = OmegaConf.to_container(tree, resolve=True, throw_on_missing=True)
    except OmegaConfBaseException as error:
        raise InputError(f"Cannot work out {error.full_key} in the design: {str(error).splitlines()[0]}") from error
    config = each_leaf(lambda leaf: leaf.spelled if isinstance(leaf, _Opaque) else leaf, resolved)
    return config | {"cluster": config["cluster"] | shell}


class _Opaque:
    def __init__(self, spelled: Spelled) -> None:
        self.spelled = spelled

    def __str__(self) -> str:
        return str(self.spelled)


def _parse_override(word: str) -> dict[str, Any]:
    key, equals, text = word.partition("=")
    key = key.lstrip("+")
    if not equals or not key:
        raise InputError(f"Expected KEY=VALUE, not '{word}'. Write a list without spaces, or quote it: 'key=[1, 2]'.")
    return nested(key, text if key in TAKEN_AS_TYPED else parse_value(key, text))


def nested(key: str, value: Any) -> dict[str, Any]:
    first, dot, rest = key.partition(".")
    return {first: nested(rest, value) if dot else value}


def _without(config: dict[str, Any], key: str, defaults: Mapping[str, Any]) -> dict[str, Any]:
    first, dot, rest = key.partition(".")
    require_known(first, {**config, **defaults}, "key to remove")
    if not dot:
        return {name: value for name, value in config.items() if name != first}
    inner, known = (
        part[first] if isinstance(part.get(first), dict) else dict[str, Any]() for part in (config, defaults)
    )
    return config | {first: _without(inner, rest, known)}


def _with_cluster(layer: dict[str, Any]) -> dict[str, Any]:
    """With `cluster` as settings, however it was given."""
    value = layer.get("cluster", {})
    if isinstance(value, dict):
        return layer | {"cluster": value}
    if str(value).lower().endswith((".yaml", ".yml")):
        return layer | {"cluster": read_yaml(Path(value))}
    if ":" in str(value):
        return layer | {"cluster": {"kind": "joined", "address": value}}
    require_known(value, _CLUSTER_KINDS, "cluster (or a site's .yaml file, or a scheduler's address)")
    return layer | {"cluster": {"kind": value}}


def _merged(base: Any, layer: Any) -> Any:
    if isinstance(base, dict) and isinstance(layer, dict):
        return base | {key: _merged(base.get(key), value) for key, value in layer.items()}
    if isinstance(base, list) and isinstance(layer, dict) and layer and all(str(key).isdigit() for key in layer):
        for place in layer:  # as in factors.size.0=5
            require_known(place, range(len(base)), "place in the list")
        return [_merged(item, layer[str(i)]) if str(i) in layer else item for i, item in enumerate(base)]
    return layer


def _plain(value: Any) -> Any:
    """Arrays, ranges, tuples and paths from Python callers, as the lists and text that YAML would give."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value[: MOST_SWEPT + 1]]
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        return value.to_dict("records")
    if hasattr(value, "tolist"):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
