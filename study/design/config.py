"""Compose a design's config from the defaults, its YAML file and the user's overrides."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib.resources import files
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..errors import InputError, require_known
from ..io.arguments import FilePath
from .cells import MAX_CELLS

_PACKAGED = Path(str(files("study.conf")))
_CLUSTER_KINDS = ("local", "slurm")
# Hydra's grammar rejects much that paths and addresses hold, and would read a wall time as a number.
_TAKEN_AS_TYPED = ("out", "study", "description", "cluster", "cluster.walltime", "cluster.account", "cluster.partition")


def built_in_designs() -> dict[str, str]:
    """Each built-in design's name and description."""
    return {path.stem: _read_yaml(path)["description"] for path in sorted((_PACKAGED / "design").glob("*.yaml"))}


def compose_config(
    design: FilePath | None, overrides: Sequence[str] = (), settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The whole config as plain data. `overrides` are `key=value` words, and `settings` nested values."""
    defaults = _read_yaml(_PACKAGED / "defaults.yaml")
    layers: list[dict[str, Any]] = [{"out": "study.zarr"} if design is None else _read_design(design)]
    layers += [_parse_override(word) for word in overrides]
    layers.append(_plain(settings or {}))
    config: dict[str, Any] = {**defaults, "cluster": {}}
    for layer in layers:
        for key in layer:
            require_known(key, defaults, "key")
        layer["cluster"] = _cluster_layer(layer.get("cluster", {}))
        config = _merged(config, layer)
    kind = config["cluster"].get("kind", "local")
    require_known(kind, (*_CLUSTER_KINDS, "joined"), "cluster.kind")
    defaults["cluster"] = _read_yaml(_PACKAGED / "cluster" / f"{kind}.yaml")
    if layers[0]["cluster"].get("kind", "local") != kind:  # the design's settings are for another kind of cluster
        config["cluster"] = {key: value for layer in layers[1:] for key, value in layer["cluster"].items()}
    for section in ("factors", "priors", "sampler", "until", "cluster"):
        if not isinstance(config[section], dict):
            raise InputError(f"{section} holds named settings, as in {section}.NAME=VALUE, not {config[section]!r}.")
    for section in ("until", "cluster"):
        for key in config[section]:
            require_known(f"{section}.{key}", [f"{section}.{known}" for known in defaults[section]], "key")
    return {**config, "cluster": {**defaults["cluster"], **config["cluster"]}}


def _read_design(design: FilePath) -> dict[str, Any]:
    path = Path(design)
    if path.is_dir() and (path / f"{path.resolve().name}.yaml").is_file():
        path /= f"{path.resolve().name}.yaml"
    if path.suffix.lower() not in (".yaml", ".yml"):
        require_known(design, built_in_designs(), "design (a built-in name, or a .yaml file)")
        path = _PACKAGED / "design" / f"{design}.yaml"
    config = _read_yaml(path)
    try:
        if "defaults" in config:
            config = _compose_with_hydra(path)
        # Set-up lines are shell, where ${NAME} is the shell's to expand.
        cluster = {"cluster": config.pop("cluster")} if "cluster" in config else {}
        config = {**OmegaConf.to_container(OmegaConf.create(config), resolve=True), **cluster}  # type: ignore[dict-item]
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(f"Cannot use {path}: {str(error).splitlines()[0]}") from error
    for key in ("study", "cluster"):
        if isinstance(config.get(key), str) and re.search(r"\.(py(:\w+)?|ya?ml)$", config[key]):
            config[key] = str(path.parent / config[key])
    return {**config, "out": config.get("out") or f"{path.stem}.zarr"}


def _compose_with_hydra(path: Path) -> Any:
    if path.suffix != ".yaml":
        raise InputError(f"Hydra reads a defaults list only from a file that ends in .yaml: rename {path}.")
    # The user's folder comes first, so that their file wins over a built-in of the same name.
    search = ["hydra.searchpath=[pkg://study.conf]"]
    callers_hydra, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with initialize_config_dir(str(path.parent.resolve()), version_base=None):
            return OmegaConf.to_container(compose(path.name, search))
    finally:
        GlobalHydra.instance().hydra = callers_hydra


def _read_yaml(path: Path) -> Any:
    try:
        with path.open(encoding="utf-8-sig") as file:
            config = OmegaConf.to_container(OmegaConf.load(file))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or 'it does not hold keys and values'}.") from error
    except (yaml.YAMLError, UnicodeDecodeError, OmegaConfBaseException) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(config, dict):
        raise InputError(f"{path} must hold keys and values, not a list.")
    return config


def _parse_override(word: str) -> dict[str, Any]:
    key, equals, text = word.partition("=")
    key = key.lstrip("+")
    if not equals or not key:
        raise InputError(f"Expected KEY=VALUE, not '{word}'. Write a list without spaces, or quote it: 'key=[1, 2]'.")
    value: Any = text if key in _TAKEN_AS_TYPED else parse_value(key, text)
    for name in reversed(key.split(".")):
        value = {name: value}
    return value


def parse_value(key: str, text: str) -> Any:
    """A value in Hydra's override grammar. A sweep, such as `1,2,5` or `range(1,10)`, becomes a list."""
    try:
        override = OverridesParser.create().parse_override(f"value={text}")
        if not override.is_sweep_override():
            return override.value()
        # One past the limit is enough for the design to be refused.
        return list(islice(override.sweep_iterator(), MAX_CELLS + 1))
    except (HydraException, ValueError) as error:
        if not re.search(r"[\[\]{}(),'\"]", text):
            return text
        raise InputError(
            f"Cannot read the value of {key}: {text}. A list is written [1,2,5]; quote text that has accents or signs, "
            f"as in \"{key}=['süd','a=b']\"."
        ) from error


def _cluster_layer(value: Any) -> dict[str, Any]:
    if isinstance(value, dict):
        return value
    if str(value).lower().endswith((".yaml", ".yml")):
        return _read_yaml(Path(value))
    if ":" in str(value):
        return {"kind": "joined", "address": value}
    require_known(value, _CLUSTER_KINDS, "cluster (or a site's .yaml file, or a scheduler's address)")
    return {"kind": value}


def _merged(base: dict[str, Any], layer: Mapping[str, Any]) -> dict[str, Any]:
    return base | {
        key: _merged(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in layer.items()
    }


def _plain(value: Any) -> Any:
    """Arrays, ranges, tuples and paths from Python callers, as the lists and text that YAML would give."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value[: MAX_CELLS + 1]]
    if hasattr(value, "to_dict") and hasattr(value, "columns"):
        return value.to_dict("records")
    if hasattr(value, "tolist"):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
