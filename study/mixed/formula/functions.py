"""The functions that a formula may call, with the arguments, defaults and results that they have in R.

One whose first argument is `Sample` takes its centre, knots or the like from all the rows of the table.
A `ValueError` says what is wrong with the arguments.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.interpolate import BSpline

MOST_COEFFICIENTS = 200
_LONGEST_SEQUENCE = 10_000


class Sample(NamedTuple):
    """A variable in the rows that are wanted, and in all rows that have it."""

    x: np.ndarray
    everywhere: np.ndarray


def is_logical(value: Any) -> bool:
    return isinstance(value, pd.Categorical) and set(value.categories) <= {"FALSE", "TRUE"}


def numeric(value: Any) -> np.ndarray:
    if is_logical(value):
        return np.asarray(value == "TRUE", float)
    if isinstance(value, pd.Categorical | str):
        raise ValueError("text or a category is used as a number")
    if isinstance(value, tuple) or np.ndim(value) > 1:
        raise ValueError("a list or several columns are used as one number")
    return np.asarray(value, float)


def label(value: Any) -> str:
    """A value as the name of a level."""
    if isinstance(value, bool | np.bool_):
        return str(value).upper()
    return f"{value:z.15g}" if isinstance(value, float) else str(value)


def _one(value: Any, name: str) -> float:
    if len(distinct := np.unique(numeric(value))) != 1:
        raise ValueError(f"{name} must be one value")
    return float(distinct[0])


def _whole(value: Any, name: str, least: int) -> int:
    if not (number := _one(value, name)).is_integer() or not least <= number <= MOST_COEFFICIENTS:
        raise ValueError(f"{name} must be a whole number from {least} to {MOST_COEFFICIENTS}")
    return int(number)


def _listed(value: Any) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,)
    if any(np.ndim(each) or isinstance(each, tuple) for each in values):
        raise ValueError("it needs a list of values, such as c(1, 2)")
    return tuple(each.item() if isinstance(each, np.ndarray) else each for each in values)


def _levels(x: pd.Categorical, given: Any) -> list[str]:
    names = [label(each) for each in _listed(given)]
    if unknown := [name for name in names if name not in x.categories]:
        raise ValueError(f"'{unknown[0]}' is not among the levels, {', '.join(x.categories[:20])}")
    return names


def sequence(first: Any, last: Any) -> tuple[float, ...]:
    """R's first:last."""
    if np.ndim(first) or np.ndim(last) or not abs(span := numeric(last) - numeric(first)) <= _LONGEST_SEQUENCE:
        raise ValueError(f"inside a function, a colon is a run of up to {_LONGEST_SEQUENCE:,} numbers, as in 1:5")
    return tuple((first + np.copysign(np.arange(int(abs(span)) + 1), span)).tolist())


def is_among(x: Any, table: Any) -> np.ndarray:
    if isinstance(x, pd.Categorical):
        return np.asarray(x.isin(_levels(x, table)))
    return np.isin(numeric(x), [numeric(each) for each in _listed(table)])


def factor(x: Any, levels: Any = None) -> pd.Categorical:
    if not isinstance(x, pd.Categorical):
        if np.ndim(x) != 1:
            raise ValueError("it needs one column")
        values, codes = np.unique(x, return_inverse=True)
        names = np.array([label(value) for value in values], str)
        x = pd.Categorical(names[codes], list(dict.fromkeys(names.tolist())))
    if levels is None:
        return x
    order = [label(each) for each in _listed(levels)]
    if lacking := [name for name in x.unique() if name not in order]:
        raise ValueError(f"the level '{lacking[0]}' is not listed")
    return x.set_categories(order)


def _relevel(x: Any, ref: Any) -> pd.Categorical:
    if not isinstance(x, pd.Categorical):
        raise ValueError("it needs categories, so put factor() around the column")
    if not isinstance(ref, str):  # R counts along the levels, which few who write ref=2019 expect
        if not (place := _one(ref, "ref")).is_integer() or not 1 <= place <= len(x.categories):
            raise ValueError(f'a number is a place among the levels. For a level\'s name, write ref="{place:g}"')
        ref = x.categories[int(place) - 1]
    return x.reorder_categories(list(dict.fromkeys([*_levels(x, ref), *x.categories])))


def _log(x: Any, base: Any = np.e) -> np.ndarray:
    return np.log(numeric(x)) / np.log(numeric(base))


def _scale(sample: Sample, center: Any = True, scale: Any = True) -> np.ndarray:
    """A number is the centre or the divisor itself. Without centring, the divisor is the root mean square."""
    origin, unit = _one(center, "center"), _one(scale, "scale")
    if np.asarray(center).dtype == bool:
        origin *= sample.everywhere.mean()
    if np.asarray(scale).dtype == bool:
        unit = np.sqrt(np.sum((sample.everywhere - origin) ** 2) / (len(sample.everywhere) - 1)) if unit else 1.0
    return (sample.x - origin) / unit


def _poly(sample: Sample, degree: Any = 1, *, raw: Any = False) -> np.ndarray:
    """Polynomials that are orthonormal over the rows, by their three-term recurrence."""
    degree = _whole(degree, "the degree", 1)
    if _one(raw, "raw"):
        return sample.x[:, None] ** np.arange(1, degree + 1)
    if degree >= len(np.unique(sample.everywhere)):
        raise ValueError("the degree must be less than the number of distinct values")
    rows = len(sample.everywhere)
    x = np.concatenate([sample.everywhere, sample.x]) - sample.everywhere.mean()
    columns = [np.zeros(len(x)), np.full(len(x), rows**-0.5)]
    for _ in range(degree):
        raised = x * columns[-1]
        for earlier in columns[-2:]:
            raised = raised - earlier * (raised[:rows] @ earlier[:rows])
        columns.append(raised / np.linalg.norm(raised[:rows]))
    return np.column_stack(columns[2:])[rows:]


def _b_splines(x: np.ndarray, df: Any, knots: Any, degree: int, df_without_knots: int) -> BSpline:
    """Inner knots are at evenly spaced quantiles unless they are given."""
    if knots is not None:
        inner = np.sort([float(numeric(knot)) for knot in _listed(knots)])
    else:
        count = 0 if df is None else _whole(df, "df", df_without_knots) - df_without_knots
        inner = np.quantile(x, np.linspace(0, 1, count + 2)[1:-1])
    if x.min() == x.max() or not ((x.min() < inner) & (inner < x.max())).all():
        raise ValueError(f"its knots must lie between the ends of the values, {x.min():g} and {x.max():g}")
    every = np.concatenate([np.repeat(x.min(), degree + 1), inner, np.repeat(x.max(), degree + 1)])
    return BSpline(every, np.eye(len(every) - degree - 1)[:, 1:], degree)


def _bs(sample: Sample, df: Any = None, knots: Any = None, degree: Any = 3) -> np.ndarray:
    degree = _whole(degree, "the degree", 1)
    return _b_splines(sample.everywhere, df, knots, degree, degree)(sample.x)


def _ns(sample: Sample, df: Any = None, knots: Any = None) -> np.ndarray:
    """The cubic splines that have no curvature at the ends, and go straight on beyond them."""
    splines = _b_splines(sample.everywhere, df, knots, 3, 1)
    ends = splines.t[[0, -1]]
    straight = np.linalg.qr(splines(ends, 2).T + 0.0, mode="complete").Q[:, 2:]  # -0.0 would turn the basis over
    inside = np.clip(sample.x, *ends)
    return (splines(inside) + (sample.x - inside)[:, None] * splines(inside, 1)) @ straight


def _summary(statistic: Callable[[np.ndarray], Any]) -> Callable[..., Any]:
    def summarise(sample: Sample, *, na_rm: Any = True) -> Any:
        return statistic(sample.everywhere)

    return summarise


def _elementwise(function: Callable[[np.ndarray], np.ndarray]) -> Callable[[Any], np.ndarray]:
    return lambda x: function(numeric(x))


_MATHS = ("log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "tan", "asin", "floor", "round")
OF_SAMPLES: dict[str, Callable[..., Any]] = {
    "scale": _scale,
    "poly": _poly,
    "bs": _bs,
    "ns": _ns,
    **{name: _summary(getattr(np, name)) for name in ("mean", "median", "min", "max")},
    "sd": _summary(lambda x: x.std(ddof=1)),
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "log": _log,
    **{name: _elementwise(getattr(np, name)) for name in _MATHS},
    "I": lambda x: x,
    "offset": lambda x: x,
    "c": lambda *values: values,
    "factor": factor,
    "as.factor": lambda x: factor(x),
    "relevel": _relevel,
    **OF_SAMPLES,
}
