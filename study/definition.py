"""What a study is: a simulator and named methods. Built-in studies and users' own both plug in here."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import IntEnum, auto
from math import nan
from numbers import Real
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from .errors import InputError, require_known

INTERVAL = (0.025, 0.975)
"""The quantiles at which an interval ends, unless a design sets another level."""
LEVEL = 0.95
CRITICAL_Z = NormalDist().inv_cdf(INTERVAL[1])

OPTIONAL = "?"
"""Starts the name of a piece of a study's code that may come and go, as what a cache holds does."""

Data = Mapping[str, Any]
"""Named arrays. In a group of data sets, each has a leading replicate axis."""


class Asked(NamedTuple):
    """What a study asks of every method, besides estimates."""

    level: float = LEVEL
    nulls: Mapping[str, float] = {}

    @property
    def interval(self) -> tuple[float, float]:
        return round((1 - self.level) / 2, 12), round((1 + self.level) / 2, 12)

    @property
    def critical_z(self) -> float:
        return NormalDist().inv_cdf(self.interval[1])

    def has_null(self, quantity: str) -> bool:
        """Whether one is given for it, for its whole array, or for any element."""
        return any(
            name == quantity.partition("[")[0] or quantity in (name, name.partition("[")[0]) for name in self.nulls
        )

    def null(self, quantity: str, shape: tuple[int, ...] = ()) -> np.ndarray:
        """For each element of a quantity of this shape."""
        null = np.full(shape, float(self.nulls.get(quantity, self.nulls.get(quantity.partition("[")[0], 0))))
        for name in (name for name in self.nulls if shape and name.startswith(f"{quantity}[")):
            null[tuple(map(int, name[len(quantity) + 1 : -1].split(",")))] = self.nulls[name]
        return null


asked: ContextVar[Asked] = ContextVar("asked", default=Asked())  # noqa: B039


class Trouble(IntEnum):
    """Why a fit did not converge, or gave no estimate, from the mildest to the gravest."""

    NONE = 0
    CHAINS = auto()
    FEW_DRAWS = auto()
    DIVERGENT = auto()
    INTERVAL = auto()
    SEARCH = auto()
    MODES = auto()
    UNIDENTIFIED = auto()
    INFINITE = auto()
    STUCK = auto()
    IMPOSSIBLE = auto()


class Estimate(NamedTuple):
    """One quantity's summary. The fields broadcast against `estimate`; the interval is at the design's `level`.

    An estimate that is not finite counts as failed, but a test may give a `p_value` alone.
    """

    estimate: Any = nan
    sd: Any = nan
    lower: Any = nan
    upper: Any = nan
    rhat: Any = nan
    ess: Any = nan
    converged: Any = True
    trouble: Any = 0
    """An engine's `Trouble` code."""
    p_value: Any = nan


Estimates = dict[str, Estimate]


def unmasked(values: Any) -> Any:
    """With NaN for what is masked. NumPy would silently give whatever lies under the mask."""
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), nan) if np.ma.is_masked(values) else values.data
    return list(map(unmasked, values)) if isinstance(values, list) else values


def by_name(replicates: Sequence[Data]) -> dict[str, list[Any]]:
    """Each name's values, from dicts that must all have the same names. The runner then takes unlike ones singly."""
    if any(one.keys() != replicates[0].keys() for one in replicates):
        raise InputError("its names differ from one replicate to the next")
    return {name: [one[name] for one in replicates] for name in replicates[0]}


next_fit: ContextVar[Callable[[int], None]] = ContextVar("next_fit", default=lambda lane: None)
"""A method that loops over its data sets calls this before each, so that time and warnings go to the right one."""


class Method(ABC):
    """A way to analyse a data set."""

    one_at_a_time: ClassVar[bool] = False
    """True if `fit` loops over its data sets in Python, so that a group need not be complete."""

    takes_any_data: ClassVar[bool] = False
    """True if it reads the data's values in Python, and so takes text and DataFrames too."""

    fits_each_alone: ClassVar[bool] = False
    """True if a data set's result is the same to the last bit in a group of any size."""

    def width(self, size: int) -> int:
        """How many data sets of `size` numbers to fit side by side on one CPU core: a power of two."""
        return 1

    @abstractmethod
    def fit(self, keys: Any, data: Data) -> Estimates:
        """Fit a group of data sets. Keys, data and estimates all lead with the replicate axis."""

    @abstractmethod
    def outline(self, data: Data) -> dict[str, tuple[int, ...]]:
        """Try the user's code cheaply on one data set, and return the shape of each quantity."""

    def traced(self, data: Data) -> Any:
        """For a method that is compiled: call the user's code on one data set, under JAX's tracing."""
        return None

    def code(self) -> tuple[Any, ...]:
        """The functions and objects that decide the results, apart from `settings`."""
        return (self,)

    def libraries(self) -> dict[str, str]:
        """The versions of what it runs on, besides Python's packages."""
        return {}

    def draws(self, key: Any, data: Data) -> dict[str, Any] | None:
        """Equally weighted posterior draws for one data set, (chain, draw, ...); None without a posterior."""
        return None

    def settings(self) -> dict[str, dict[str, Any]]:
        """Everything configurable, under "priors" and "sampler". A store refuses to mix different settings."""
        return {"priors": {}, "sampler": {}}

    def configure(self, *, priors: Mapping[str, Any], sampler: Mapping[str, Any]) -> Self:
        """A copy with the given settings, checked."""
        for name in (*priors, *sampler):
            require_known(name, (), "setting")
        return self


@dataclass(frozen=True)
class Study:
    """A simulator and the methods to compare on its data.

    simulate: `simulate(key, **factors) -> (data, truth)`, two dicts of arrays. Factors that are floats are traced;
        any other (int, str, bool) causes a compilation for each level. Name the first argument `rng` to get a
        NumPy generator and run as plain Python.
    methods: each a `Model`, a `Compiled` function, or a plain function. Their arguments name entries of `data`.
    check: `check(**factors)` raises `InputError` for an impossible combination of levels. It gets the factors
        that it names.
    score: `score(estimates, truth) -> estimates` in NumPy, on a group of replicates, for quantities that compare
        a fit with the truth. What it returns is stored: (replicate,) or (replicate, unit) for each quantity.
    pooled: the array quantities whose elements are alike, such as one score for each animal, and so are measured
        together; True for all. The elements of any other are quantities of their own: beta[0], beta[1], ...
    figures: functions from a store to a matplotlib figure (or None), or their "module:name" addresses.
    nulls: the value that each quantity is tested against, where that is not 0.
    files: files or folders that the results depend on, relative to the study's own file. Those that Python opens
        are tracked without being named.
    unrepeatable: quantities that differ each time a data set is fitted, such as the time taken.
    """

    simulate: Callable[..., tuple[Data, Data]]
    methods: Mapping[str, Method | Callable[..., Any]]
    check: Callable[..., None] | None = field(default=None, kw_only=True)
    score: Callable[[Estimates, Data], Estimates] | None = field(default=None, kw_only=True)
    pooled: Sequence[str] | bool = field(default=(), kw_only=True)
    figures: Sequence[str | Callable[..., Any]] = field(default=(), kw_only=True)
    nulls: Mapping[str, float] = field(default_factory=dict, kw_only=True)
    files: Sequence[str | os.PathLike[str]] = field(default=(), kw_only=True)
    unrepeatable: Sequence[str] = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        if not callable(self.simulate):
            raise InputError("A Study's first argument is its simulator: a function simulate(key, **factors).")
        if not isinstance(self.methods, Mapping) or not self.methods:
            raise InputError("A Study's methods are a dict from each method's name to a Model or a function.")
        for name, method in self.methods.items():
            if not isinstance(name, str) or not (isinstance(method, Method) or callable(method)):
                raise InputError(f"Method {name!r} must have a text name, and be a Model or a function.")
        if not isinstance(self.nulls, Mapping) or not all(isinstance(null, Real) for null in self.nulls.values()):
            raise InputError("A Study's nulls are a dict from a quantity's name to a number.")
        for option in ("files", "unrepeatable"):
            if isinstance(given := getattr(self, option), str | os.PathLike):
                object.__setattr__(self, option, (given,))

    def pools(self, quantity: str) -> bool:
        if isinstance(self.pooled, bool):
            return self.pooled
        return quantity == self.pooled if isinstance(self.pooled, str) else quantity in self.pooled
