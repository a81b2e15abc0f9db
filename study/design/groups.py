"""Config groups. Hydra works out which files a defaults list comes to, and in what order."""

import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from hydra.types import RunMode

from ..errors import InputError
from .spelling import read_yaml

PACKAGED = Path(str(files("study.conf")))


def chooses_from_group(design: Path, word: str) -> bool:
    """Whether an override such as `scenario=hard` picks a file from a folder beside the design."""
    key, _, option = word.lstrip("+~").partition("=")
    group = key.partition("@")[0]
    if not re.fullmatch(r"[\w/-]+", group):
        return False
    # A folder that merely shares its name with a key, as `out/` may, is no group.
    if group in read_yaml(PACKAGED / "defaults.yaml"):
        return (design.parent / group / f"{option}.yaml").is_file()
    return any(any((folder / group).glob("*.yaml")) for folder in (design.parent, PACKAGED))


def layers_of(design: Path, choices: Sequence[str]) -> list[dict[str, Any]]:
    """The contents of the design and of each file that it draws on, each under its package."""
    own = read_yaml(design)
    if "defaults" not in own and not choices:
        return [own]
    if design.suffix != ".yaml":
        raise InputError(f"Hydra reads a defaults list only from a file that ends in .yaml: rename {design}.")
    layers = []
    for entry in _defaults_list(design, choices):
        name = f"{entry.config_path.removesuffix('.yaml')}.yaml"
        # The user's folder comes first, so that their file wins over a built-in of the same name.
        if found := [folder / name for folder in (design.parent, PACKAGED) if (folder / name).is_file()]:
            layer = {key: value for key, value in read_yaml(found[0]).items() if key != "defaults"}
            for key in filter(None, reversed(entry.package.split("."))):
                layer = {key: layer}
            layers.append(layer)
    return layers


def _defaults_list(design: Path, choices: Sequence[str]) -> list[Any]:
    words = ["hydra.searchpath=[pkg://study.conf]", *choices]
    callers_hydra, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with initialize_config_dir(str(design.parent.resolve()), version_base=None):
            entries = GlobalHydra.instance().config_loader().compute_defaults_list(design.name, words, RunMode.RUN)
    except HydraException as error:
        said = " ".join(str(error).partition("Config search path")[0].split())
        raise InputError(f"Cannot use {design}: {said}") from error
    finally:
        GlobalHydra.instance().hydra = callers_hydra
    return [entry for entry in entries.defaults if not str(entry.config_path).startswith("hydra/")]
