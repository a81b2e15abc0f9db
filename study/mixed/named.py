"""The mixed model as an engine's target, with each quantity a number under a name of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpyro
from numpyro import handlers

from ..engines import Target
from ..errors import InputError
from .data import Form, MixedData
from .model import mixed_model, reported_at

_INNER = "inner"
_USUAL = (
    "coefficient",
    "group_sd",
    "slope_sd",
    "correlation",
    "zero_coefficient",
    "sigma",
    "dispersion",
    "power",
    "shape",
)


def by_name(form: Form, reported: Mapping[str, Any]) -> dict[str, Any]:
    """A coefficient is named by its term, and an element of any other vector as quantity[unit]."""
    named: dict[str, Any] = {}
    for quantity, values in reported.items():
        if not values.ndim:
            pairs = [(quantity, values)]
        else:
            units = form.units(quantity)[1]
            names = units if quantity == "coefficient" else [f"{quantity}[{unit}]" for unit in units]
            pairs = [(name, values[number]) for number, name in enumerate(names)]
        for name, value in pairs:
            if named.setdefault(name, value) is not value:
                raise InputError(f"{name} is the name of one of the model's quantities. Rename that covariate")
    return named


@dataclass(frozen=True)
class NamedModel:
    quantities: tuple[str, ...] = ()
    """Those to report; by default, the model's parameters."""

    def __call__(self, data: MixedData) -> None:
        with handlers.scope(prefix=_INNER):
            reported = mixed_model(data).reported()
        for name, value in self.chosen(data.form, reported).items():
            numpyro.deterministic(name, value)

    def chosen(self, form: Form, reported: Mapping[str, Any]) -> dict[str, Any]:
        """A vector's name stands for all its elements."""
        wanted = self.quantities or _USUAL
        whole = by_name(form, {name: values for name, values in reported.items() if name in wanted})
        return whole | {name: value for name, value in by_name(form, reported).items() if name in self.quantities}

    def outline(self, data: MixedData) -> tuple[list[str], list[str]]:
        """The names that it reports, and all that it could."""
        names: list[list[str]] = []

        def trace(data: MixedData) -> None:
            reported = reported_at(data, {})
            names.extend([list(self.chosen(data.form, reported)), [*by_name(data.form, reported), *reported]])

        jax.eval_shape(trace, data)
        return names[0], names[1]

    def target(self, form: Form, names: Sequence[str]) -> Target:
        """Posteriors are summarised by their medians, as in a real fit."""
        latent = tuple(f"{_INNER}/{name}" for name in form.latent_sites)
        return Target(self, (), tuple(names), tuple(names), latent, (f"{_INNER}/coefficients",))
