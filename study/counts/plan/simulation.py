"""A balanced field design of counts, padded to a few sizes so that thousands of designs share their compilations."""

from collections.abc import Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from ...definition import Data, Estimate, Estimates, Study
from ...engines import Laplace, MaximumLikelihood
from ...engines.splitmix import fast_key
from ...methods import Model
from ...planning.problem import drawn
from ..scales import cv_of
from ..studies import repeatability
from .model import Predictor, balanced_model

Question = Literal["repeatability", "response", "predictor"]
QUANTITIES = {"repeatability": ("repeatability",), "response": ("r2", "effect"), "predictor": ("r2",)}
_ENGINES = {"ml": MaximumLikelihood(iterations=40, starts=1, intervals="wald"), "laplace": Laplace(starts=1)}


def count_study(question: Question, draws: Mapping[str, np.ndarray], engine: str) -> Study:
    def simulate(
        key: jax.Array,
        individuals: float,
        repeats: float,
        hours: float,
        rate: float,
        cv: float,
        r2: float,
        repeatability: float,
        covariate: str,
        individual_slots: int,
        repeat_slots: int,
        has_effect: float = 1.0,
    ) -> tuple[Data, Data]:
        of_draw, of_data = jax.random.split(fast_key(jax.random.key_data(key)))
        values = drawn(of_draw, draws, rate=rate, cv=cv, r2=r2, repeatability=repeatability)
        values["r2"] *= has_effect
        data = _observations(of_data, question, values, hours, covariate, (repeat_slots, individual_slots))
        watched = (jnp.arange(repeat_slots)[:, None] < repeats) & (jnp.arange(individual_slots) < individuals)
        return {**data, "watched": watched}, values

    kind, quantities = Predictor if question == "predictor" else Model, QUANTITIES[question]
    method = kind(
        balanced_model,
        _ENGINES[engine],
        quantities=quantities,
        medians=quantities,
        integrate=(),
        priors={"guided": engine == "laplace"},
    )
    return Study(simulate, {question: method}, score=score)


def _observations(
    key: jax.Array, question: Question, values: Mapping[str, Any], hours: Any, covariate: str, shape: tuple[int, int]
) -> dict[str, jax.Array]:
    """Counts (repeat, individual). The part of the rate that the analysis is about is drawn first."""
    of_normals, of_counts = jax.random.split(key)
    normal, noise = jax.random.normal(of_normals, (2, *shape))
    r2, share, total = values["r2"], values["repeatability"], jnp.log1p(values["cv"] ** 2)
    data: dict[str, jax.Array] = {}
    variance: Any = 0.0
    if question == "response":
        variance, data["x"] = r2 * total, normal if covariate == "observation" else jnp.broadcast_to(normal[0], shape)
        normal = data["x"]
    elif question == "predictor":
        variance, share, normal = jnp.log1p(share * values["cv"] ** 2), 0.0, normal[:1]
    relative = jnp.exp(jnp.sqrt(variance) * normal - variance / 2)
    if question == "predictor":
        data["outcome"] = jnp.sqrt(r2) * (relative[0] - 1) / cv_of(variance) + jnp.sqrt(1 - r2) * noise[0]
    rest = cv_of(jnp.maximum(total - variance, 0))
    counts, _ = repeatability.simulate(of_counts, values["rate"] * hours * relative.T, rest, share, *shape[::-1])
    return {**data, "count": counts["count"].T}


def score(estimates: Estimates, truth: Data) -> Estimates:
    """A search that did not settle has no interval, and so rules nothing out."""
    scored = {"draw": Estimate(truth["draw"])}
    for name, estimate in estimates.items():
        least, most = (-np.inf, np.inf) if name == "effect" else (0.0, 1.0)
        scored[name] = estimate._replace(lower=np.fmax(estimate.lower, least), upper=np.fmin(estimate.upper, most))
    return scored
