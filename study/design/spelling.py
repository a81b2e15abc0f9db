"""Read values as Hydra's command line does, from there or from a YAML file, and remember how they were typed."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from ..errors import InputError

MOST_SWEPT = 100_000
_WHOLE = r"(0|[1-9](_?\d)*)"
_NUMBERS: dict[str, Callable[[str], Any]] = {
    rf"[+-]?{_WHOLE}": int,
    rf"[+-]?({_WHOLE}(\.(\d(_?\d)*)?)?|\.\d(_?\d)*)(e[+-]?\d+)?": float,
    r"[+-]?\.?(inf|nan)": lambda text: float(text.replace(".", "")),
}
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_YAML_WORDS = {"yes": True, "on": True, "no": False, "off": False}
_BARE_WORD = re.compile(r"(?:^|(?<=[\[{,:]))\s*([\w.+-]+)\s*(?=[,\]}]|$)")


@dataclass(frozen=True)
class Spelled:
    """A value that would mean something else as text, such as 1.10 or NO. Its factor decides which is meant."""

    value: bool | int | float
    text: str

    def __str__(self) -> str:
        return str(self.value)

    @property
    def is_yes_or_no(self) -> bool:
        return self.text.lower() in _YAML_WORDS


def scalar(text: str) -> Any:
    """YAML 1.1 would read 1:1 as 61 and 010 as 8. Here they are text."""
    folded = text.lower()
    numbers = (kind(folded) for pattern, kind in _NUMBERS.items() if re.fullmatch(pattern, folded, re.ASCII))
    value: Any = next(numbers, (_WORDS | _YAML_WORDS).get(folded, text))
    is_plain = value is None or (str(value) == text and not isinstance(value, bool))
    return value if is_plain else Spelled(value, text)


def each_leaf(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, Mapping):
        return {key: each_leaf(change, item) for key, item in tree.items()}
    return [each_leaf(change, item) for item in tree] if isinstance(tree, list | tuple) else change(tree)


def unspelled(tree: Any) -> Any:
    return each_leaf(lambda leaf: leaf.value if isinstance(leaf, Spelled) else leaf, tree)


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: Any = {None: [("tag:yaml.org,2002:merge", re.compile("<<$")), ("!bare", re.compile(""))]}  # noqa: RUF012

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if key.tag == "!bare":
                key.tag = "tag:yaml.org,2002:str"
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_constructor("!bare", lambda _, node: scalar(node.value))


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers: Any = _Loader.yaml_implicit_resolvers

    def represent_data(self, data: Any) -> Any:
        if isinstance(data, list | dict):
            self.alias_key = None
            return (self.represent_list if isinstance(data, list) else self.represent_dict)(data)
        if isinstance(data, str) and scalar(data) != data:
            return yaml.ScalarNode("tag:yaml.org,2002:str", data)
        text = data.text if isinstance(data, Spelled) else str(data)
        return yaml.ScalarNode("!bare", {"None": "null", "True": "true", "False": "false"}.get(repr(data), text))

    def choose_scalar_style(self) -> str:
        if style := super().choose_scalar_style():
            self.event.tag, self.event.implicit = None, (False, True)
        return str(style)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            config = yaml.load(file, _Loader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(config, dict | None):
        raise InputError(f"{path} must hold keys and values, such as: replicates: 100")
    return config or {}


def as_yaml(config: Mapping[str, Any]) -> str:
    """Text that `read_yaml` reads as the same config."""
    return str(yaml.dump(dict(config), Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None))


def parse_value(key: str, text: str) -> Any:
    """A value in Hydra's override grammar. A sweep, such as `1,2,5` or `range(1,10)`, becomes a list."""
    values, is_sweep = parse_sweep(key, text)
    return values if is_sweep else values[0]


def parse_sweep(key: str, text: str) -> tuple[list[Any], bool]:
    """Each value, and whether they were written as a sweep."""
    try:
        override = OverridesParser.create().parse_override(f"value={text}")
        is_sweep = override.is_sweep_override()
        # One past the limit is enough for the design to be refused.
        values = list(islice(override.sweep_iterator(), MOST_SWEPT + 1)) if is_sweep else [override.value()]
    except (HydraException, ValueError) as error:
        if not re.search(r"[\[\]{}(),'\"]", text):
            return [text], False
        raise InputError(
            f"Cannot read the value of {key}: {text}. A list is written [1,2,5]; quote text that has accents or signs, "
            f"as in \"{key}=['süd','a=b']\"."
        ) from error
    values = each_leaf(lambda leaf: getattr(leaf, "text", leaf), values)  # a sweep keeps the quotes of its text
    words = [] if "(" in text else _BARE_WORD.findall(re.sub(r"'[^']*'|\"[^\"]*\"", "''", text))

    def as_spelled(leaf: Any) -> Any:
        for place, word in enumerate(words):
            if (leaf == word and not word.isdigit()) or repr(leaf) == repr(unspelled(scalar(word))):
                return scalar(words.pop(place))
        return leaf

    return each_leaf(as_spelled, values), is_sweep
