"""A balanced field design of counts: its simulator, and `fit_counts`' model with individuals integrated out.

Data are (repeat, individual), padded to a few sizes so that thousands of designs share a handful of compilations.
`watched` marks the observations that were made.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpy.polynomial import chebyshev
from numpyro import handlers
from scipy.special import stdtrit

from ...definition import INTERVAL, Data, Estimate, Estimates, Study
from ...engines import Laplace, MaximumLikelihood
from ...engines.splitmix import fast_key
from ...methods import Model
from ...mixed import families
from ...mixed.distributions import POINTS
from ...mixed.effects import sample_effects
from ...mixed.model import OutcomeLine, observe_count_and_outcome, sample_outcome
from ...mixed.priors import Priors
from ...mixed.quadrature import Joint, find_mode, integrate_log_rate, stage
from ...planning.problem import drawn
from ..scales import cv_of, shares_on_scales
from ..studies import repeatability
from ..studies.models import correlation_hints, standardised

Question = Literal["repeatability", "response", "predictor"]
QUANTITIES = {"repeatability": ("repeatability",), "response": ("r2", "effect"), "predictor": ("r2",)}
# Only a fit that is creeping up to an R² of 1 needs more steps, and by then it is all but there.
_ENGINES = {"ml": MaximumLikelihood(iterations=40), "laplace": Laplace()}
# Three points within an individual are no better than Laplace's one, and bias a repeatability by 0.03 at low counts.
_POINTS_WITHIN, _POINTS_AMONG = 5, 5
_KNOTS, _NODES = chebyshev.chebpts1(6), np.linspace(-1, 1, 49)[1::2]
_KNOTS_TO_NODES = chebyshev.chebvander(_NODES, len(_KNOTS) - 1) @ np.linalg.inv(
    chebyshev.chebvander(_KNOTS, len(_KNOTS) - 1)
)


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
    ) -> tuple[Data, Data]:
        of_draw, of_data = jax.random.split(fast_key(jax.random.key_data(key)))
        values = drawn(of_draw, draws, rate=rate, cv=cv, r2=r2, repeatability=repeatability)
        data = _observations(of_data, question, values, hours, covariate, (repeat_slots, individual_slots))
        watched = (jnp.arange(repeat_slots)[:, None] < repeats) & (jnp.arange(individual_slots) < individuals)
        return {**data, "watched": watched}, values

    kind, quantities = Predictor if question == "predictor" else Model, QUANTITIES[question]
    method = kind(
        balanced_model,
        _ENGINES[engine],
        quantities=quantities,
        medians=quantities,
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
    """Keep intervals within what is possible. An estimate on a boundary has no interval, and so rules nothing out."""
    scored = {"draw": Estimate(truth["draw"])}
    for name, estimate in estimates.items():
        least, most = (-np.inf, np.inf) if name == "effect" else (0.0, 1.0)
        scored[name] = estimate._replace(lower=np.fmax(estimate.lower, least), upper=np.fmin(estimate.upper, most))
    return scored


def balanced_model(
    count: jax.Array,
    watched: jax.Array,
    x: jax.Array | None = None,
    outcome: jax.Array | None = None,
    *,
    guided: bool = False,
) -> None:
    """With one repeat, an individual's variation cannot be told from an observation's, and there is only the latter.

    guided: straighten the funnel in a predictor's posterior, which maximum likelihood does not mind.
    """
    priors, repeated = Priors(), len(count) > 1
    basis = jnp.zeros((count.size, 0)) if x is None else standardised(x, watched).reshape(-1, 1)
    effects = sample_effects(count, basis, priors)
    log_mean = effects.log_mean.reshape(count.shape)
    scatter = families.poisson_lognormal(count, priors, _POINTS_WITHIN if repeated else POINTS)
    among: Any = families.sample_log_rate_sd("cv_b", count.mean(0), priors.group_sd) if repeated else 0.0
    explained = effects.slopes @ effects.slopes
    total = explained + among**2 + scatter.sigma**2

    if outcome is not None:
        outcome = standardised(outcome, watched[0])
        cv = cv_of(among**2 if repeated else total)
        hints = correlation_hints(count.sum(0, where=watched), outcome, cv, watched[0]) if guided else ()
        fitted = sample_outcome(basis[: len(outcome)], cv, priors, *hints)
        numpyro.deterministic("r2", fitted.r2)
    elif x is not None:
        numpyro.deterministic("r2", explained / total)
        numpyro.deterministic("effect", effects.slopes[0])
    else:
        numpyro.deterministic("repeatability", shares_on_scales(among**2, total)["expected"])

    def given_individual(log_relative: jax.Array) -> jax.Array:
        each = scatter.distribution(log_mean + log_relative[:, None]).log_prob(count)
        return jnp.where(watched, stage(each), 0).sum(1)

    with handlers.mask(mask=watched[0]):
        if not repeated and outcome is None:
            numpyro.sample("counts", scatter.distribution(log_mean[0]), obs=count[0])
        elif not repeated and outcome is not None:
            observe_count_and_outcome(count[0], outcome, effects.intercept, 0.0, scatter.sigma, fitted)
        else:
            weight = watched[:, :1] / (1 + scatter.sigma**2 * (count + 0.5).mean(0))
            pooled = (weight * count).sum(0), (weight * jnp.exp(log_mean)).sum(0)
            numpyro.factor(
                "counts",
                integrate_log_rate(given_individual, -(among**2) / 2, among, *pooled, _POINTS_AMONG)
                if outcome is None
                else _integrate_with_outcome(given_individual, among, *pooled, outcome, fitted),
            )


def _integrate_with_outcome(
    log_likelihood: Callable[[jax.Array], jax.Array],
    among: jax.Array,
    count: jax.Array,
    exposure: jax.Array,
    outcome: jax.Array,
    fitted: OutcomeLine,
) -> jax.Array:
    """The log density of each individual's counts and outcome, by the trapezoid rule over its standardised effect.

    A precise outcome defeats Gauss-Hermite quadrature and needs many nodes. The counts' `log_likelihood` is costly but
    smooth, so it is found at a few knots and interpolated. It should resemble that of a Poisson `count` and `exposure`.
    """
    line, spread, count, exposure = jax.lax.stop_gradient((fitted, among, count, exposure))
    mode = find_mode(count, jnp.log(exposure) - spread**2 / 2, spread)
    relative = mode.rate / exposure
    residual = (outcome - line.level - line.slope * relative) / line.residual_sd
    steepness = line.slope * relative / line.residual_sd
    lower, upper, _ = stage(Joint(*stage((mode.rate, mode.width, residual, steepness))).bracket())
    centre = (jnp.log(relative) + spread**2 / 2 + mode.width * (lower + upper) / 2) / spread
    centre, reach = stage((centre, mode.width * (upper - lower) / (2 * spread)))

    def log_relative(points: np.ndarray) -> jax.Array:
        return among * (centre + reach * points[:, None]) - among**2 / 2

    at_knots = log_relative(_KNOTS)
    remainder = stage(log_likelihood(at_knots) + exposure * jnp.exp(at_knots))
    relatives = stage(jnp.exp(log_relative(_NODES)))
    residuals = (outcome - fitted.level - fitted.slope * relatives) / fitted.residual_sd
    squares = (centre + reach * _NODES[:, None]) ** 2 + residuals**2
    heights = stage(_KNOTS_TO_NODES @ remainder - exposure * relatives - squares / 2)
    return jax.nn.logsumexp(heights, axis=0) + jnp.log(reach / (np.pi * len(_NODES) * fitted.residual_sd))


def regression(count: np.ndarray, watched: np.ndarray, outcome: np.ndarray) -> Estimate:
    """Least squares of the outcome on each individual's total count, for data sets along a leading axis."""
    present = watched[:, 0]
    x, y = (
        (values - values.mean(1, where=present, keepdims=True)) * present
        for values in ((count * watched).sum(1), outcome)
    )
    freedom, squares = present.sum(1) - 2, (x**2).sum(1)
    with np.errstate(invalid="ignore", divide="ignore"):
        slope = (x * y).sum(1) / squares
        sd = np.sqrt(((y - slope[:, None] * x) ** 2).sum(1) / (freedom * squares))
    return Estimate(*np.broadcast_arrays(*Estimate(slope, sd, *(slope + stdtrit(freedom, p) * sd for p in INTERVAL))))


@dataclass(frozen=True)
class Predictor(Model):
    """The model for R², and a regression for whether there is an effect.

    Stochastic error shrinks the regression's slope but leaves its test exact. The model's own slope is a ratio, whose
    Wald test has far less power at low counts.
    """

    def fit(self, keys: jax.Array, data: Data) -> Estimates:
        arrays = (np.asarray(data[name]) for name in ("count", "watched", "outcome"))
        return {**super().fit(keys, data), "effect": regression(*arrays)}

    def outline(self, data: Data) -> dict[str, tuple[int, ...]]:
        return {**super().outline(data), "effect": ()}

    def code(self) -> tuple[Any, ...]:
        return *super().code(), regression
