"""Check a whole config against its study."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from ..definition import Method, Study
from ..errors import InputError, require_known
from ..io.arguments import Count, FilePath, Level, Positive, Range, checked
from ..io.durations import seconds_in
from ..io.levels import Levels
from ..methods import as_method
from .cells import as_list, default_levels, expand_cells
from .config import compose_config
from .identity import as_json, method_part, simulator_part
from .loading import load_study, user_code
from .seeds import Keys
from .spelling import Spelled, each_leaf

MAX_REPLICATES = 20_000_000
MAX_FITS = 1_000_000_000


@dataclass(frozen=True)
class Until:
    """Stop each cell when this measure's Monte Carlo SE is small enough."""

    mcse: float
    measure: str
    quantities: list[str]
    min_replicates: int


@dataclass(frozen=True)
class Design:
    """A checked design: what to run, and where to put it."""

    config: Mapping[str, Any]
    study: Study
    cells: list[Levels]
    methods: Mapping[str, Method]
    replicates: int
    until: Until | None
    keys: Keys
    timeout: float | None
    out: Path
    folder: Path
    """Where the study's own file is; for a study from a script, the working folder."""

    @property
    def is_calibration(self) -> bool:
        return self.config["mode"] == "calibration"

    @cached_property
    def identity(self) -> dict[str, Any]:
        """What is known, besides the levels, of everything that decides a result."""
        return {
            "seed": self.keys.seed,
            "mode": self.config["mode"],
            "level": self.config["level"],
            "simulator": simulator_part(self.study, self.folder),
            "methods": {name: method_part(self.study, method, self.folder) for name, method in self.methods.items()},
        }

    def with_cells(self, cells: list[Levels], keys: Keys) -> Design:
        changed = replace(self, cells=cells, keys=keys)
        vars(changed)["identity"] = self.identity  # as it was before any of the study's code ran
        return changed

    @property
    def stored_config(self) -> dict[str, Any]:
        """The config without this machine's paths or cluster settings, which may be private."""
        address = self.config["study"]
        if address and ".py" in address:
            address = relative_path(Path(address), self.out.resolve().parent)
        where = {"study": address, "out": self.out.name, "cluster": self.config["cluster"]["kind"]}
        config = each_leaf(lambda leaf: leaf.text if isinstance(leaf, Spelled) else leaf, self.config)
        return dict(as_json({**config, "methods": list(self.methods), **where}))


def relative_path(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder)).as_posix()
    except ValueError:  # on another drive
        return path.as_posix()


def resolve(config: Mapping[str, Any], study: Study | None = None) -> Design:
    """Load the study that a config names, unless one is given, and refuse whatever cannot be run."""
    replicates = checked("replicates", config["replicates"], Annotated[int, Range(at_least=1, at_most=MAX_REPLICATES)])
    seed = checked("seed", config["seed"], int)
    checked("mode", config["mode"], Literal["performance", "calibration"])
    checked("level", config["level"], Level)
    checked("retry_failed", config["retry_failed"], bool)
    for extension in as_list(config["figures"]):
        require_known(extension, ("png", "pdf", "svg"), "figure format")
    if not checked("out", config["out"], str):
        raise InputError("out must name the folder to store the results in.")
    if study is None:
        if not config["study"]:
            raise InputError("The design names no study. Add a line such as: study: my_study.py")
        study = load_study(checked("study", config["study"], str))
    folder = Path(config["study"]).resolve().parent if ".py" in str(config["study"]) else Path.cwd()
    with user_code("Impossible design"):
        cells = expand_cells(study, config)
    methods = configured_methods(study, config)
    if (fits := len(cells) * len(methods) * replicates) > MAX_FITS:
        raise InputError(f"The design asks for {fits:,} fits; the limit is {MAX_FITS:,}.")
    keys = Keys(seed, {name: level for name, level in default_levels(study.simulate).items() if name in cells[0]})
    out, timeout = Path(str(config["out"])).expanduser(), _timeout(config["timeout"])
    return Design(config, study, cells, methods, replicates, _until(config, replicates), keys, timeout, out, folder)


def _timeout(given: Any) -> float | None:
    if given is None or given == float("inf"):
        return None
    if isinstance(given, int | float):
        return float(checked("timeout", given, Annotated[float, Range(above=0, at_most=1e8)]))
    return seconds_in(given, "timeout")


def configured_methods(study: Study, config: Mapping[str, Any]) -> dict[str, Method]:
    names = list(study.methods) if config["methods"] is None else as_list(config["methods"])
    if not names:
        raise InputError(f"methods is empty. Choose from: {', '.join(study.methods)}.")
    for name in names:
        require_known(name, study.methods, "method")
    for section in ("priors", "sampler"):
        for name, settings in config[section].items():
            require_known(name, study.methods, f"method in {section}.METHOD.NAME")
            if not isinstance(settings, dict):
                raise InputError(f"{section}.{name} holds named settings, as in {section}.{name}.NAME=VALUE.")
    configured = {}
    for name in dict.fromkeys([*names, *config["priors"], *config["sampler"]]):
        with user_code(f"Cannot set up method {name}"):
            configured[name] = as_method(study.methods[name]).configure(
                priors=config["priors"].get(name, {}), sampler=config["sampler"].get(name, {})
            )
    return {name: configured[name] for name in sorted(names)}


def _until(config: Mapping[str, Any], replicates: int) -> Until | None:
    given = config["until"]
    if given["mcse"] is None:
        if (given["measure"], given["quantity"]) != ("bias", None):
            raise InputError("until needs a target: set until.mcse.")
        return None
    if config["mode"] == "calibration":
        raise InputError("until does not apply to mode=calibration: give a number of replicates.")
    least = checked("until.min_replicates", given["min_replicates"], Annotated[Count, Range(at_least=10)])
    if least > replicates:
        raise InputError(
            f"until.min_replicates ({least:,}) is above replicates ({replicates:,}), which is the greatest number."
        )
    quantities = [] if given["quantity"] is None else as_list(given["quantity"])
    return Until(checked("until.mcse", given["mcse"], Positive), given["measure"], quantities, least)


def prepare(design: FilePath | Study, overrides: Sequence[str], settings: dict[str, Any]) -> Design:
    """Check a built-in design, a YAML file or a `Study`, with the user's changes to its config."""
    if isinstance(design, Study):
        return resolve(compose_config(None, overrides, settings), design)
    return resolve(compose_config(design, overrides, settings))
