"""Pick et al.'s simulation: a lognormal rate, counted for a while, as a response and as a predictor."""

from typing import Annotated, Any, Literal

import jax
import jax.numpy as jnp

from ...definition import Data
from ...engines.splitmix import fast_key
from ...io.arguments import Probability, Range
from ...mixed.events import count_events
from ..scales import biological_share

MeanEvents = Annotated[float, Range(above=0, at_most=1e6)]
ExpectedCv = Annotated[float, Range(above=0, at_most=10)]
Refractory = Annotated[float, Range(at_least=0, at_most=0.99)]

_OUTCOME_MEAN, _OUTCOME_SD = 200.0, 20.0


def simulate(
    key: jax.Array,
    mean_events: MeanEvents = 10.0,
    expected_cv: ExpectedCv = 0.3,
    r2: Probability = 0.5,
    n_observations: Annotated[int, Range(at_least=5, at_most=1_000_000)] = 100,
    centre: Literal["mean", "median"] = "mean",
    refractory: Refractory = 0.0,
) -> tuple[Data, dict[str, Any]]:
    """Counts, a covariate `x` that explains `r2` of the log rate, and an `outcome` of which the rate explains `r2`.

    centre: whether `mean_events` is the mean of the expected counts or, as in the paper's script, their median.
    refractory: the commonest interval between events, as a share of the mean interval; 0 is a Poisson process.
    """
    normals, events = jax.random.split(fast_key(jax.random.key_data(key)))
    x, unexplained, noise = jax.random.normal(normals, (3, n_observations))
    variance = jnp.log1p(expected_cv**2)
    mean = mean_events * (jnp.exp(variance / 2) if centre == "median" else 1)
    relative = jnp.exp(jnp.sqrt(r2 * variance) * x + jnp.sqrt((1 - r2) * variance) * unexplained - variance / 2)
    outcome = _OUTCOME_MEAN + _OUTCOME_SD * (jnp.sqrt(r2) * (relative - 1) / expected_cv + jnp.sqrt(1 - r2) * noise)
    data = {"count": count_events(events, mean * relative, refractory), "x": x, "outcome": outcome}
    share = biological_share(mean, expected_cv, 1 / (1 - refractory))
    return data, {"r2": r2, "expected_cv": expected_cv, "biological_share": share}
