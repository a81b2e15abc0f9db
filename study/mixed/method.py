"""`Mixed`: a method from a formula."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import Any, ClassVar

import jax
import numpy as np
import pandas as pd

from ..definition import Data, Estimates, unmasked
from ..engines import Engine, MaximumLikelihood, Target
from ..engines.lanes import shapes_of, stacked, take
from ..engines.p_values import only_where_testable
from ..engines.structure import by_rows
from ..errors import InputError, require_known
from ..io.arguments import checked_each
from ..methods import EngineMethod
from .data import ABSENT, GroupData, MixedData
from .design import MixedDesign, Specification, levels_of
from .families import family_named
from .formula import CONSTANTS, Formula
from .formula.collation import in_rs_order
from .model import mixed_model, simulate
from .named import NamedModel
from .priors import Priors

_DRAWN = "a response drawn from the model"


@dataclass(frozen=True)
class Mixed(EngineMethod):
    """A generalised linear mixed model, as lme4 or glmmTMB would read it.

    formula: "y ~ x + (x|g)". Its variables are entries of the data, or columns of a DataFrame that is one.
    family: "gaussian", "binomial", "poisson", "poisson_lognormal", "negative_binomial", "tweedie" or "gamma".
    engine: "auto", "nuts", "laplace", "ml" or "reml", or an `Engine` with settings of its own.
    zero_inflation: the formula for the chance of an extra zero, such as "~ 1".
    truncated: whether counts are never zero. With zero inflation, that makes a hurdle model.
    quantities: what to report; by default, the coefficients and the other parameters.
    priors: changes to `study.mixed.priors.Priors`.
    """

    formula: str
    family: str = "gaussian"
    engine: Engine | str = "auto"
    zero_inflation: str | None = field(default=None, kw_only=True)
    truncated: bool = field(default=False, kw_only=True)
    quantities: Sequence[str] = field(default=(), kw_only=True)
    priors: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    takes_any_data: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if str(self.family).casefold() == "refractory":
            raise InputError("The refractory family is for real fits alone: it would be compiled for each data set.")
        self._specification(), self.fitter, self._priors()  # a mistake shows at the user's line

    def _specification(self) -> Specification:
        return _specified(self.formula, self.family, self.zero_inflation, self.truncated)

    def _priors(self) -> dict[str, Any]:
        return asdict(Priors(**checked_each(self.priors, Priors.__annotations__, "prior")))

    @property
    def _model(self) -> NamedModel:
        return NamedModel((self.quantities,) if isinstance(self.quantities, str) else tuple(self.quantities))

    def code(self) -> tuple[Any, ...]:
        words = self.formula, self.family, self.zero_inflation, self.truncated, self._model.quantities
        return mixed_model, type(self.fitter), *words

    def arguments(self, data: Data) -> dict[str, Any]:
        model = self._specification()
        whole = _table(model, data)
        is_complete = np.array(whole.notna().all(axis="columns"))
        if len(model.formula.responses) > 1:
            rows = whole[is_complete]
            is_complete[is_complete] = model.responses(rows, whole)[1] != 0
        if not is_complete.any():
            raise InputError("no row is complete")
        rows = whole if is_complete.all() else whole[is_complete]
        design = MixedDesign.of(model, rows, whole, model.formula.offset(rows, whole))
        made = design.data(Priors(**self.priors), by_likelihood=isinstance(self.fitter, MaximumLikelihood))
        made = made if is_complete.all() else _with_gaps(made, design, whole, is_complete)
        return {"data": made._replace(response=data.get(_DRAWN, made.response))}

    def outline(self, data: Data) -> dict[str, tuple[int, ...]]:
        return dict.fromkeys(self._target(self.arguments(data)["data"]).quantities, ())

    def fit(self, keys: jax.Array, data: Data) -> Estimates:
        each = self._arguments_of_each(data, len(keys))
        alike = defaultdict(list)
        for row, arguments in enumerate(each):
            alike[shapes_of(arguments)].append(row)
        targets = {shapes: self._target(each[rows[0]]["data"]) for shapes, rows in alike.items()}
        if len({target.quantities for target in targets.values()}) > 1:
            raise InputError("its terms differ from one replicate to the next")  # so the runner takes them singly

        def fit_alike(rows: np.ndarray, target: Target) -> Estimates:
            group = stacked(each[row] for row in rows)
            return only_where_testable(self.fitter.fit(target, keys[rows], group), target, group)

        return by_rows(((np.array(rows), targets[shapes]) for shapes, rows in alike.items()), len(each), fit_alike)

    def draws(self, key: jax.Array, data: Data) -> dict[str, Any] | None:
        arguments = self.arguments(data)
        return self.fitter.draws(self._target(arguments["data"]), key, arguments)

    def generated(self, key: jax.Array, arguments: Data) -> tuple[Data, Data]:
        new, drawn = simulate(key, arguments["data"], {})
        return {_DRAWN: new.response}, self._model.chosen(new.form, drawn.reported())

    def _target(self, data: MixedData) -> Target:
        return _target(self._model, *shapes_of(data))


@lru_cache
def _specified(formula: str, family: str, zero_inflation: str | None, truncated: bool) -> Specification:
    zeros = None if zero_inflation is None else Formula.of_covariates(zero_inflation)
    return Specification(Formula.parse(formula), family_named(family, truncated=truncated), zeros)


@lru_cache
def _target(model: NamedModel, structure: Any, shapes: tuple[Any, ...]) -> Target:
    data = structure.unflatten(shapes)
    names, known = model.outline(data)
    for name in model.quantities:
        require_known(name, known, "quantity")
    return model.target(data.form, names)


def _table(model: Specification, data: Data) -> pd.DataFrame:
    """Entries of any shapes that broadcast together, as columns."""
    entries = {
        str(name): column
        for frame in data.values()
        if isinstance(frame, pd.DataFrame)
        for name, column in frame.items()
    }
    entries = {name: CONSTANTS[name] for formula in model.formulas for name in formula.constants} | entries | dict(data)
    for name in model.columns:
        require_known(name, entries, "data entry")
    declared = {
        name: pd.Categorical(entries[name]).categories
        for name in model.columns
        if isinstance(getattr(entries[name], "dtype", None), pd.CategoricalDtype)
    }
    arrays = {name: np.asarray(unmasked(entries[name])) for name in model.columns}
    shapes = {name: values.shape for name, values in arrays.items()}
    if len({len(shape) for shape in shapes.values()} - {0}) != 1 or not _broadcast_together(list(shapes.values())):
        raise InputError(f"the formula's variables need one value for each row, but their shapes are {shapes}")
    columns = zip(arrays, np.broadcast_arrays(*arrays.values()), strict=True)
    return pd.DataFrame({name: _column(name, values.ravel(), declared.get(name)) for name, values in columns})


def _broadcast_together(shapes: list[tuple[int, ...]]) -> bool:
    """To the shape of one of them: a column against a row would count every value many times."""
    try:
        return np.broadcast_shapes(*shapes) in shapes
    except ValueError:
        return False


def _column(name: str, values: np.ndarray, declared: pd.Index | None) -> Any:
    if declared is not None:
        return pd.Categorical(values, declared).rename_categories(str)
    if values.dtype == object:
        values = pd.Series(values).infer_objects().to_numpy()
    if values.dtype == bool:
        return pd.Categorical.from_codes(values.astype(int), pd.Index(["FALSE", "TRUE"]))
    if values.dtype.kind in "iuf":
        return values.astype(float)
    if values.dtype.kind not in "OU" or pd.api.types.infer_dtype(values) != "string":
        raise InputError(f"{name} must hold numbers or text, not {pd.api.types.infer_dtype(values)} values")
    return pd.Categorical(values, in_rs_order(pd.Series(pd.unique(values), dtype=str).dropna()))


def _with_gaps(data: MixedData, design: MixedDesign, whole: pd.DataFrame, is_complete: np.ndarray) -> MixedData:
    """Incomplete rows come back with no weight, so that the shapes and the compiled code are those of full data."""
    source = np.maximum(is_complete.cumsum() - 1, 0)
    numbered = {group.name: levels_of(whole, design.formula.groups[group.name]) for group in design.groups}
    order = sorted(range(len(design.groups)), key=lambda number: len(numbered[design.groups[number].name][1]))
    groups = [(data.form.groups[number], data.groups[number]) for number in order]
    return data._replace(
        response=data.response[source],
        fixed=data.fixed._replace(basis=data.fixed.basis[source]),
        groups=tuple(
            GroupData(numbered[form.name][0], take(group.columns, np.s_[:, source]), group.to_coefficients)
            for form, group in groups
        ),
        offset=data.offset[source],
        trials=take(data.trials, source),
        zero=data.zero and data.zero._replace(basis=data.zero.basis[source]),
        weight=np.where(is_complete, 1, ABSENT),
    ).with_form(groups=tuple(form._replace(levels=len(numbered[form.name][1])) for form, _ in groups))
