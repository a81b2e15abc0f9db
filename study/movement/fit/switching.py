"""What the covariates do to switching: coefficients on their own scales, and curves against each."""

from collections.abc import Mapping
from functools import reduce
from itertools import permutations

import numpy as np
import pandas as pd
from scipy.special import softmax

from ...definition import INTERVAL
from ...io.durations import SECONDS
from ..data.covariates import SOLAR_TIME
from ..gibbs.engine import evenly
from ..tables import SWITCHING
from .covariates import SwitchingDesign

_DRAWS_A_CURVE = 1000


def log_odds(draws: Mapping[str, np.ndarray], prefix: str, states: int, columns: int) -> np.ndarray:
    """Of going from each state to each other, against staying: (..., from, to, intercept and slopes on the basis).

    The leading axes are those of the draws of the sites whose names have this `prefix`.
    """
    numbers = range(1, states + 1)
    odds = np.zeros((*draws[f"{prefix}alpha11"].shape, states, states, 1 + columns))
    for start in numbers:
        chances = np.stack([draws[f"{prefix}alpha{start}{end}"] for end in numbers[:-1]], axis=-1, dtype=float)
        last = np.maximum(1 - chances.sum(-1, keepdims=True), np.finfo(float).eps)
        logs = np.log(np.concatenate([chances, last], axis=-1))
        odds[..., start - 1, :, 0] = logs - logs[..., start - 1, None]
    for start, end in permutations(numbers, 2):
        for column in range(1, columns + 1):
            odds[..., start - 1, end - 1, column] = draws[f"{prefix}slope{start}{end}_{column}"]
    return odds


def coefficients(odds: np.ndarray, design: SwitchingDesign) -> dict[str, np.ndarray]:
    """From `log_odds`, the draws of `switching[1>2]` and its like: (..., term)."""
    pairs = permutations(range(odds.shape[-2]), 2)
    return {f"{SWITCHING}[{i + 1}>{j + 1}]": odds[..., i, j, :] @ design.to_coefficients.T for i, j in pairs}


def curves(odds: np.ndarray, design: SwitchingDesign, unit: str, step: int) -> list[pd.DataFrame]:
    """From the `log_odds` of one animal or of all, the chance of each switch and the long-run time in each state."""
    odds = odds.reshape(-1, *odds.shape[-3:])
    odds, states, parts = odds[evenly(len(odds), _DRAWS_A_CURVE)], range(odds.shape[-2]), []
    for name, (values, basis) in design.grids.items():
        chances = softmax(np.einsum("dijc,vc->vdij", odds, np.insert(basis, 0, 1, axis=1)), axis=-1)
        shares = daily_shares(chances, step) if name == SOLAR_TIME else long_run_shares(chances)
        quantities = {f"chance[{i + 1}>{j + 1}]": chances[..., i, j] for i, j in permutations(states, 2)}
        for quantity, draws in (quantities | {f"time[{i + 1}]": shares[..., i] for i in states}).items():
            lower, upper = np.quantile(draws, INTERVAL, axis=-1)
            labels = {"id": unit, "covariate": name, "value": values, "quantity": quantity}
            parts.append(pd.DataFrame({**labels, "estimate": draws.mean(-1), "lower": lower, "upper": upper}))
    return parts


def daily_shares(chances: np.ndarray, step: int) -> np.ndarray:
    """As `long_run_shares`, where the first axis runs evenly from one midnight to the next.

    States lag behind a daily cycle and follow it only in part, so the shares are those that repeat from day to day.
    """
    day, points = chances[:-1], len(chances) - 1
    apart = step * points / SECONDS["d"]
    stride = min((size for size in range(1, points) if points % size == 0), key=lambda size: abs(size - apart))
    within = max(round(stride / apart), 1)  # steps from one point to the next, which take their mean chances
    onward = np.linalg.matrix_power(day + (chances[1:] - day) * (within - 1) / (2 * within), within)
    before = long_run_shares(reduce(np.matmul, (np.roll(onward, lag, axis=0) for lag in range(points, 0, -stride))))
    shares = (before + np.vecmat(before, day)) / 2  # of the steps on either side of each time
    return np.concatenate([shares, shares[:1]])


def long_run_shares(chances: np.ndarray) -> np.ndarray:
    """The stationary distributions of (..., from, to), by the tree theorem, which holds however rare switches are."""
    identity = np.eye(chances.shape[-1])
    leaving = np.maximum(chances, 1e-100) * (1 - identity)
    rates = identity * leaving.sum(-1, keepdims=True) - leaving
    minors = [np.delete(np.delete(rates, state, -1), state, -2) for state in range(len(identity))]
    weights = abs(np.linalg.det(np.stack(minors, axis=-3)))
    return weights / weights.sum(-1, keepdims=True)
