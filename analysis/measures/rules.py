"""How estimates are judged: which count, at what level, and against which null values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

import numpy as np

from study.definition import LEVEL, Asked
from study.errors import InputError, require_known
from study.io.arguments import Level, Range, checked


@dataclass(frozen=True)
class Rules:
    include_unconverged: bool = True
    asked: Asked = field(default_factory=Asked)
    alpha: float = round(1 - LEVEL, 12)
    when_fitted: Asked = field(default_factory=Asked)
    """The nulls that the p-values were for."""
    engines: frozenset[str] = frozenset()
    """The methods that are models. They give a p-value wherever one makes sense."""

    @classmethod
    def of_store(cls, attributes: Mapping[str, Any]) -> Self:
        record = attributes.get("fingerprints", {})
        asked = Asked(record.get("level", LEVEL), attributes.get("nulls", {}))
        engines = frozenset(name for name, part in record.get("methods", {}).items() if "engine" in part["sampler"])
        return cls(True, asked, round(1 - asked.level, 12), asked, engines)

    def changed(self, quantities: Sequence[str], *, alpha: Any, level: Any, nulls: Any, is_store: bool) -> Self:
        """With a user's options. `nulls` is one number for every quantity, or a dict."""
        level = self.asked.level if level is None else checked("level", level, Level)
        if is_store and level != self.asked.level:
            raise InputError(f"These intervals were made at level {self.asked.level:g}. For others, run with level=.")
        alpha = (
            round(1 - level, 12)
            if alpha is None
            else checked("alpha", alpha, Annotated[float, Range(above=0, below=1)])
        )
        given = nulls if isinstance(nulls, Mapping) else {} if nulls is None else dict.fromkeys(quantities, nulls)
        for name in given:
            require_known(
                name, dict.fromkeys([*quantities, *(one.partition("[")[0] for one in quantities)]), "quantity"
            )
        numbers = {name: checked(f"The null of {name}", _number(null), float) for name, null in given.items()}
        asked = Asked(level, {**self.asked.nulls, **numbers})
        return replace(self, asked=asked, alpha=alpha, when_fitted=self.when_fitted if is_store else asked)

    @property
    def intervals_can_test(self) -> bool:
        return bool(np.isclose(self.alpha, 1 - self.asked.level))

    def by_group(self, methods: Sequence[str], quantities: Sequence[str]) -> dict[str, np.ndarray]:
        """For each method and quantity in turn."""
        null, then = (np.array([one.null(name) for name in quantities]) for one in (self.asked, self.when_fitted))
        has_null = np.array([self.asked.has_null(name) for name in quantities], bool)
        is_engine = np.isin(methods, list(self.engines))[:, None]
        columns = {
            "null": null,
            "has_null": has_null,
            "is_engine": is_engine,
            "tests_another_null": null != then,
        }
        return {
            name: np.broadcast_to(column, (len(methods), len(quantities))).ravel() for name, column in columns.items()
        }


def _number(given: Any) -> Any:
    try:
        return float(given) if isinstance(given, str) else given
    except ValueError:
        return given
