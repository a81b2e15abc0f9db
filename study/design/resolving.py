"""Check a whole config against its study."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from ..definition import Method, Study
from ..errors import InputError, require_known
from ..io.arguments import Count, FilePath, Positive, Range, checked
from ..methods import as_method
from .cells import Levels, as_list, expand_cells
from .config import compose_config
from .fingerprint import fingerprint
from .loading import load_study, user_code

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
    seed: int
    out: Path

    @property
    def is_calibration(self) -> bool:
        return self.config["mode"] == "calibration"

    @cached_property
    def identity(self) -> dict[str, Any]:
        """Everything besides the levels that decides a result."""
        return {
            "seed": self.seed,
            "mode": self.config["mode"],
            "factors": list(self.cells[0]),
            "simulator": fingerprint(self.study.simulate, self.study.score, self.study.pooled),
            "methods": {
                name: {**_as_json(method.settings()), "code": fingerprint(*method.code())}
                for name, method in self.methods.items()
            },
        }

    @property
    def stored_config(self) -> dict[str, Any]:
        """The config without this machine's paths or cluster settings, which may be private."""
        address = self.config["study"]
        if address and ".py" in address:
            address = os.path.relpath(Path(address).resolve(), self.out.resolve().parent)
        where = {"study": address, "out": self.out.name, "cluster": self.config["cluster"]["kind"]}
        return _as_json({**self.config, "methods": list(self.methods), **where})


def resolve(config: Mapping[str, Any], study: Study | None = None) -> Design:
    """Load the study that a config names, unless one is given, and refuse whatever cannot be run."""
    replicates = checked("replicates", config["replicates"], Annotated[int, Range(at_least=1, at_most=MAX_REPLICATES)])
    seed = checked("seed", config["seed"], int)
    checked("mode", config["mode"], Literal["performance", "calibration"])
    checked("retry_failed", config["retry_failed"], bool)
    for extension in as_list(config["figures"]):
        require_known(extension, ("png", "pdf", "svg"), "figure format")
    if not checked("out", config["out"], str):
        raise InputError("out must name the folder to store the results in.")
    if study is None:
        if not config["study"]:
            raise InputError("The design names no study. Add a line such as: study: my_study.py")
        study = load_study(checked("study", config["study"], str))
    with user_code("Impossible design"):
        cells = expand_cells(study, config)
    methods = _configured_methods(study, config)
    if (fits := len(cells) * len(methods) * replicates) > MAX_FITS:
        raise InputError(f"The design asks for {fits:,} fits; the limit is {MAX_FITS:,}.")
    until = _until(config, replicates)
    return Design(config, study, cells, methods, replicates, until, seed, Path(str(config["out"])).expanduser())


def _configured_methods(study: Study, config: Mapping[str, Any]) -> dict[str, Method]:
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


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return repr(value) if isinstance(value, float) else fingerprint(value)["its definition"]


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """How one design's identity differs from a store's. Methods that only one of them has do not count."""

    def values(prefix: str, old: Mapping[str, Any], new: Mapping[str, Any], names: Any) -> list[str]:
        changed = [name for name in names if old.get(name) != new.get(name)]
        return [f"{prefix}{name} is {new.get(name)}, but {old.get(name)} in the store" for name in changed]

    def code(what: str, old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
        changed = [name for name in {**old, **new} if old.get(name) != new.get(name)]
        listing = ", ".join(changed[:5]) + (", ..." if len(changed) > 5 else "")
        return [f"the code of {what} has changed ({listing})"] if changed else []

    found = values("", stored, wanted, ("seed", "mode", "factors"))
    found += code("the simulator", stored["simulator"], wanted["simulator"])
    for name in sorted(stored["methods"].keys() & wanted["methods"].keys()):
        old, new = stored["methods"][name], wanted["methods"][name]
        settings = values(f"sampler.{name}.", old["sampler"], new["sampler"], ["engine"]) or [
            difference
            for section in ("priors", "sampler")
            for difference in values(f"{section}.{name}.", old[section], new[section], {**old[section], **new[section]})
        ]
        found += settings or code(f"method {name}", old["code"], new["code"])
    return found


def prepare(design: FilePath | Study, overrides: Sequence[str], settings: dict[str, Any]) -> Design:
    """Check a built-in design, a YAML file or a `Study`, with the user's changes to its config."""
    if isinstance(design, Study):
        return resolve(compose_config(None, overrides, settings), design)
    return resolve(compose_config(design, overrides, settings))
