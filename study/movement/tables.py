"""A fit of real tracks, as tables in the user's own ids, times and degrees."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from .data.projection import Projection

STATE_NAMES = "transient", "searching", "resting"
SWITCHING = "switching"
"""How the name of a covariate's coefficient starts"""


class Switches(NamedTuple):
    """Draws of the switching probabilities of one animal or, where `unit` is "", of all."""

    unit: str
    pooling: str
    alpha11: np.ndarray
    alpha21: np.ndarray
    converged: bool


@dataclass(frozen=True)
class TrackTables:
    """All that the report shows. docs/fitting-tracks.md describes the tables."""

    pooling: str
    step: pd.Timedelta
    converged: bool
    chains: int
    sweeps: int
    projection: Projection = field(repr=False)
    notes: list[str]
    states: pd.DataFrame = field(repr=False)
    parameters: pd.DataFrame = field(repr=False)
    fixes: pd.DataFrame = field(repr=False)
    animals: pd.DataFrame = field(repr=False)
    left_out: pd.DataFrame = field(repr=False)
    switching: list[Switches] = field(repr=False)
    posterior: xr.DataTree = field(repr=False)
    budgets: pd.DataFrame = field(repr=False)
    curves: pd.DataFrame | None = field(default=None, repr=False)
    at: pd.DataFrame | None = field(default=None, repr=False)
    held_out: pd.DataFrame | None = field(default=None, repr=False)
