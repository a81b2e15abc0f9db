"""The three kinds of method: a NumPyro model with an engine, a compiled function, and a plain function."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Self

import jax
import numpy as np
from numpyro import handlers

from .definition import LEVEL, Data, Estimate, Estimates, Method, asked, by_name, next_fit, unmasked
from .engines import ENGINES
from .engines.base import Engine, Target
from .engines.generators import generator, global_generators_restored, seed_global_generators
from .engines.lanes import lanes_for
from .engines.model_checks import CheckedSites, GeneralEngine, require_observations
from .engines.p_values import only_where_testable
from .engines.structure import latent_sites
from .engines.survey import survey_of
from .errors import InputError, require_known
from .io.arguments import REQUIRED, arguments_for, checked, parameters_of

_ESTIMATE = "Estimate(estimate, sd, lower, upper)"
_ABSENT = Estimate(0).upper


class EngineMethod(Method):
    """A method that an engine fits. Subclasses are frozen dataclasses with these fields."""

    engine: Engine | str
    priors: Mapping[str, Any]
    fits_each_alone: ClassVar[bool] = True

    @abstractmethod
    def arguments(self, data: Data) -> dict[str, Any]:
        """What the model takes, from one data set."""

    @abstractmethod
    def generated(self, key: jax.Array, arguments: Data) -> tuple[Data, Data] | None:
        """For calibration: entries of the data and the truth, from the prior. None leaves that to the model."""

    @abstractmethod
    def _priors(self) -> dict[str, Any]:
        """All of them, checked."""

    @property
    def fitter(self) -> Engine:
        return self._engine_named(self.engine) if isinstance(self.engine, str) else self.engine

    def width(self, size: int) -> int:
        return self.fitter.width(size)

    def settings(self) -> dict[str, dict[str, Any]]:
        engine: Any = self.fitter
        return {"priors": self._priors(), "sampler": {"engine": engine.name, **asdict(engine)}}

    def configure(self, *, priors: Mapping[str, Any], sampler: Mapping[str, Any]) -> Self:
        engine: Any = self._engine_named(sampler["engine"]) if "engine" in sampler else self.fitter
        known = parameters_of(type(engine))
        for name in sampler:
            require_known(name, ["engine", *known], f"setting of the {engine.name} engine")
        changes = {name: checked(name, sampler[name], known[name].annotation) for name in sampler if name in known}
        method: Any = self
        configured: Self = replace(method, engine=replace(engine, **changes), priors={**self.priors, **priors})
        configured._priors()
        return configured

    def _arguments_of_each(self, data: Data, count: int) -> list[dict[str, Any]]:
        """For a method whose `arguments` cannot take a group of data sets at once."""
        return [self.arguments({name: values[row] for name, values in data.items()}) for row in range(count)]

    def _engine_named(self, name: str) -> Engine:
        own = () if isinstance(self.engine, str) else (self.engine,)
        engines = {engine.name: engine for engine in (*ENGINES, *getattr(self, "engines", ()), *own)}
        require_known(name, engines, "engine")
        return engines[name]


@dataclass(frozen=True)
class Model(EngineMethod):
    """A NumPyro model and the engine that fits it.

    model: its arguments name entries of the data; keyword-only arguments with defaults are its priors.
    engine: "auto", "nuts", "laplace", "ml" or "reml", or an `Engine` with settings of its own.
    quantities: the sample or deterministic sites to report; by default every one that is not discrete or observed.
    medians: the quantities to estimate by their posterior median, and not their mean.
    integrate: the latent sites, where the model does not show them; [] for none at all.
    fixed_effects: for REML, where the model does not show them.
    engines: further engines that a design may choose by name.
    priors: values for the model's keyword-only arguments.
    generate: for calibrating a model that cannot draw its own data, `generate(key, data, **priors) -> (data, truth)`
        draws the quantities from the prior and a data set given them, in JAX.
    """

    model: Callable[..., Any]
    engine: Engine | str = "auto"
    quantities: Sequence[str] = field(default=(), kw_only=True)
    medians: Sequence[str] = field(default=(), kw_only=True)
    integrate: Sequence[str] | None = field(default=None, kw_only=True)
    fixed_effects: Sequence[str] | None = field(default=None, kw_only=True)
    engines: Sequence[Engine] = field(default=(), kw_only=True)
    priors: Mapping[str, Any] = field(default_factory=dict, kw_only=True)
    generate: Callable[..., tuple[Data, Data]] | None = field(default=None, kw_only=True)

    @property
    def target(self) -> Target:
        latent, fixed = (None if names is None else _names(names) for names in (self.integrate, self.fixed_effects))
        priors = tuple(self._priors().items())
        return Target(self.model, priors, _names(self.quantities), _names(self.medians), latent, fixed)

    def arguments(self, data: Data) -> dict[str, Any]:
        """The entries of `data` that the model takes."""
        return arguments_for(self.model, data, "data entry", given=self._priors())

    def fit(self, keys: jax.Array, data: Data) -> Estimates:
        arguments = self.arguments(data)
        if uneven := [name for name, values in arguments.items() if values.dtype == object]:
            raise InputError(f"the shape of {uneven[0]} differs from one replicate to the next")
        estimates = self.fitter.fit(self.target, keys, arguments)
        return (
            only_where_testable(estimates, self.target, arguments)
            if isinstance(self.fitter, GeneralEngine)
            else estimates
        )

    def draws(self, key: jax.Array, data: Data) -> dict[str, Any] | None:
        return self.fitter.draws(self.target, key, self.arguments(data))

    def generated(self, key: jax.Array, arguments: Data) -> tuple[Data, Data] | None:
        return self.generate(key, arguments, **self._priors()) if self.generate else None

    def outline(self, data: Data) -> dict[str, tuple[int, ...]]:
        target, arguments = self.target, self.arguments(data)

        def check_sites(arguments: Data) -> None:
            seeded = handlers.substitute(handlers.seed(target, 0), substitute_fn=_feasible_value)
            with CheckedSites():
                trace = handlers.trace(seeded).get_trace(**arguments)
            unfilled = [name for name, given in parameters_of(self.model).items() if given.default is None]
            require_observations(trace, [name for name in unfilled if name not in arguments], data)

        jax.eval_shape(check_sites, arguments)
        survey = survey_of(target, arguments)
        for name in target.medians:
            require_known(name, survey.reported, "quantity in medians")
        latent_sites(target, survey)  # refuses an unknown name
        return survey.reported

    def traced(self, data: Data) -> Any:
        seeded = handlers.substitute(handlers.seed(self.target, 0), substitute_fn=_feasible_value)
        sites = handlers.trace(seeded).get_trace(**self.arguments(data)).values()
        parts = jax.tree.leaves([(site.get("fn"), site.get("value")) for site in sites if site["type"] != "plate"])
        return [part for part in parts if isinstance(part, jax.Array | np.ndarray | float)]

    def vet(self, data: Data, truths: Collection[str]) -> None:
        """Refuse what would go wrong silently, given one real data set and the names of its true values."""
        self.fitter.vet(self.target, self.arguments(data), truths)

    def code(self) -> tuple[Any, ...]:
        target = self.target
        sites = target.quantities, target.medians, target.integrate, target.fixed_effects
        return self.model, type(self.fitter), *sites, self.generate

    def _priors(self) -> dict[str, Any]:
        known = {
            name: parameter
            for name, parameter in parameters_of(self.model).items()
            if parameter.kind is parameter.KEYWORD_ONLY and parameter.default is not REQUIRED
            if isinstance(_hashable(parameter.default), Hashable)  # an array or a dict stays the model's own
        }
        for name in self.priors:
            require_known(name, known, "prior")
        return {
            name: _hashable(checked(name, self.priors[name], parameter.annotation))
            if name in self.priors
            else _hashable(parameter.default)
            for name, parameter in known.items()
        }


def _names(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list | tuple) else value


def _feasible_value(site: Mapping[str, Any]) -> Any:
    """Stand in for a draw, which is slow to trace and which improper priors do not have."""
    if site["type"] != "sample" or site["is_observed"]:
        return None
    prior = site["fn"]
    return prior.support.feasible_like(
        jax.numpy.zeros(prior.shape(site["kwargs"]["sample_shape"]), int if prior.support.is_discrete else float)
    )


@dataclass(frozen=True)
class Compiled(Method):
    """A JAX function from data entries (and `key` or `level`, if it names them) to estimates, vectorised."""

    function: Callable[..., Any]

    def width(self, size: int) -> int:
        return lanes_for(size, most=1024, numbers=2**16)

    def code(self) -> tuple[Any, ...]:
        return (self.function,)

    def fit(self, keys: jax.Array, data: Data) -> Estimates:
        wanted = arguments_for(self.function, data, "data entry", given=["key", *{"level"} - data.keys()])
        return _sound(_apply_to_group(self.function, asked.get().level, keys, wanted))

    def outline(self, data: Data) -> dict[str, tuple[int, ...]]:
        return {name: summary.estimate.shape for name, summary in jax.eval_shape(self.traced, data).items()}

    def traced(self, data: Data) -> Estimates:
        return _apply(self.function, asked.get().level, jax.random.key(0), data)


def _apply(function: Callable[..., Any], level: float, key: jax.Array, data: Data) -> Estimates:
    arguments = arguments_for(function, {"key": key, **_level_for(function, level), **data}, "data entry")
    return _as_estimates(function(**arguments), jax.numpy, knows_level="level" in arguments)


@partial(jax.jit, static_argnums=(0, 1))
def _apply_to_group(function: Callable[..., Any], level: float, keys: jax.Array, data: Data) -> Estimates:
    return jax.vmap(partial(_apply, function, level))(keys, data)


def _level_for(function: Callable[..., Any], level: float) -> dict[str, float]:
    """An argument of that name with some other default is the function's own."""
    parameter = parameters_of(function).get("level")
    return {"level": level} if parameter and parameter.default in (REQUIRED, LEVEL) else {}


class Looping(Method):
    """A method that takes one data set at a time, outside JAX."""

    one_at_a_time: ClassVar[bool] = True
    takes_any_data: ClassVar[bool] = True

    @abstractmethod
    def call(self, words: np.ndarray, data: Data) -> tuple[Any, bool]:
        """What the user's code returns for this key and data set, and whether it was told the intervals' level."""

    def width(self, size: int) -> int:
        return lanes_for(size, most=64, numbers=2**16)

    def fit(self, keys: jax.Array, data: Data) -> Estimates:
        fits = []
        with global_generators_restored():
            for lane, words in enumerate(np.asarray(jax.random.key_data(keys))):
                next_fit.get()(lane)
                fits.append(self._estimates(words, {name: values[lane] for name, values in data.items()}))
        together = by_name(fits)
        if any(len({one.estimate.dtype.kind for one in parts}) > 1 for parts in together.values()):
            raise InputError("a result is text in only some replicates")  # so the runner takes them singly
        return _sound({name: Estimate(*map(np.stack, zip(*parts, strict=True))) for name, parts in together.items()})

    def outline(self, data: Data) -> dict[str, tuple[int, ...]]:
        with global_generators_restored():
            estimates = _sound(self._estimates(np.zeros(2, np.uint32), data))
        return {name: one.estimate.shape for name, one in estimates.items() if one.estimate.dtype.kind != "U"}

    def _estimates(self, words: np.ndarray, data: Data) -> Estimates:
        returned, knows_level = self.call(words, data)
        return _as_estimates(returned, np, knows_level=knows_level)


@dataclass(frozen=True)
class Plain(Looping):
    """A Python function from data entries (and `rng` or `level`, if it names them) to estimates."""

    function: Callable[..., Any]

    def code(self) -> tuple[Any, ...]:
        return (self.function,)

    def call(self, words: np.ndarray, data: Data) -> tuple[Any, bool]:
        # Copies, since a function that changes its input must not change what the next method sees.
        offered = _level_for(self.function, asked.get().level) | {name: copy(values) for name, values in data.items()}
        if "rng" in parameters_of(self.function):
            offered["rng"] = generator(words)  # type: ignore[assignment]
        seed_global_generators(words)
        return self.function(**arguments_for(self.function, offered, "data entry")), "level" in offered


def _as_estimates(returned: Any, arrays: Any, *, knows_level: bool) -> Estimates:
    if not isinstance(returned, Mapping) or not returned:
        raise InputError(
            "A method returns a dict from each quantity's name to a number or an Estimate, "
            f"not {type(returned).__name__}."
        )
    has_limits = [
        name for name, value in returned.items() if isinstance(value, Estimate) and value.upper is not _ABSENT
    ]
    if has_limits and not knows_level and asked.get().level != LEVEL:
        raise InputError(f"it gives limits for {has_limits[0]} but has no argument `level` to say how wide")
    return {str(name): _as_estimate(name, value, arrays) for name, value in returned.items()}


def _as_estimate(name: str, value: Any, arrays: Any) -> Estimate:
    if type(value) is tuple:
        raise InputError(f"{name} is a tuple. Return {_ESTIMATE}, or an array for several estimates")
    summary = value if isinstance(value, Estimate) else Estimate(value)
    if isinstance(summary.estimate, str):
        return Estimate(np.array(summary.estimate), *(np.asarray(part, float) for part in summary[1:]))
    parts = [arrays.asarray(unmasked(part), float) for part in summary]
    if summary.estimate is _ABSENT:  # a test alone
        parts[0] = arrays.broadcast_to(parts[0], parts[-1].shape)
    has_one_limit = summary.upper is _ABSENT and not (isinstance(summary.lower, float) and np.isnan(summary.lower))
    if has_one_limit or any(part.ndim > parts[0].ndim for part in parts):
        raise InputError(f"{name} must be {_ESTIMATE}, with both limits or neither, each shaped like the estimate")
    return Estimate(*arrays.broadcast_arrays(*parts))


def _sound(estimates: Estimates) -> Estimates:
    for name, summary in estimates.items():
        if (np.asarray(summary.sd) < 0).any() or (np.asarray(summary.lower) > np.asarray(summary.upper)).any():
            raise InputError(f"{name} has a negative SD, or lower above upper. The order is {_ESTIMATE}")
        if (np.abs(np.asarray(summary.p_value) - 0.5) > 0.5 + 1e-9).any():
            raise InputError(f"the p_value of {name} is not from 0 to 1")
    return estimates


def as_method(method: Method | Callable[..., Any]) -> Method:
    return method if isinstance(method, Method) else Plain(method)
