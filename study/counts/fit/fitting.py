"""Run an engine on a user's data, and work out all that needs the model."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from scipy.stats import norm

from ...definition import Estimates, Trouble
from ...engines import MaximumLikelihood, Nuts, Reml, Target
from ...engines.diagnostics import REAL_DATA, Thresholds
from ...engines.lanes import every_core, hastily, take
from ...engines.splitmix import fast_key
from ...engines.survey import survey_of
from ...errors import InputError, StudyError
from ...mixed.data import MixedData
from ...mixed.guide import fit_roughly
from ...mixed.priors import Priors
from ...mixed.variance import POPULATION
from ..data.posing import CountData
from .checks import Replicates
from .curves import Curves, curves_for
from .model import ALONG, REPORTED, Prediction, fitted_model, kept_sites, predicted, replicated

_REPLICATES, _LIKELIHOOD_DRAWS, _DRAWS_FOR_RESIDUALS = 400, 1000, 5
_MOST_NUMBERS = 2**24  # in an array of draws by rows
_FEW_ROWS = 500  # for which a likelihood takes far longer to compile than to maximise


@dataclass(frozen=True)
class StrictNuts(Nuts):
    thresholds: ClassVar[Thresholds] = REAL_DATA


class Likelihood(NamedTuple):
    maximum: float
    """Its log, for the response in the user's units."""
    parameters: int
    points: int
    """Of quadrature; 1 is Laplace's approximation."""


class EngineOutput(NamedTuple):
    engine: str
    data: MixedData
    estimates: Estimates
    draws: dict[str, np.ndarray]
    """(chain, draw, ...). By likelihood there is one chain, whose first draw is the estimate."""
    statistics: dict[str, np.ndarray] | None
    likelihood: Likelihood | None
    along: Curves
    curves: Curves
    prediction: Prediction
    """In the user's units. Where there are many rows, it is for only some of each chain's draws."""
    replicates: Replicates


def fit(design: CountData, engine: Nuts | MaximumLikelihood, priors: Priors, seed: int) -> EngineOutput:
    data = design.data(priors, by_likelihood=isinstance(engine, MaximumLikelihood))
    bars = (bar for group in design.groups for bar in design.formula.random[group.name])
    along = curves_for(design, data, sorted({name for bar in bars for term in bar.terms for name in term.columns}))
    of_fit, of_replicates = jax.random.split(jax.random.key(seed))
    statistics = likelihood = None
    if isinstance(engine, Nuts):
        data = data._replace(guide=fit_roughly(data))
        arguments = {"data": data, "along": along.points}
        with every_core():
            estimates, draws, statistics = engine.fit_and_draws(_target(arguments), of_fit, arguments, kept_sites)
    else:
        with hastily(when=len(data.response) <= _FEW_ROWS):
            estimates, draws, likelihood = _by_likelihood(engine, of_fit, {"data": data, "along": along.points})
    if (estimates[f"{REPORTED}coefficient"].trouble == Trouble.IMPOSSIBLE).any():
        raise StudyError("The fit failed: the model gives these data no probability. Look for extreme values.")

    terms = (term for formula in design.request.model.formulas for term in formula.fixed)
    curves = curves_for(design, data, list(dict.fromkeys(name for term in terms for name in sorted(term.columns))))
    prediction, replicates = _predictions(data._replace(guide=None), curves, draws, of_replicates)
    return EngineOutput(
        engine.name, data, estimates, draws, statistics, likelihood, along, curves, prediction, replicates
    )


def _target(arguments: dict[str, Any]) -> Target:
    sites = survey_of(Target(fitted_model), arguments).reported
    reported = tuple(name for name in sites if name.startswith((REPORTED, ALONG)))
    return Target(fitted_model, (), reported, reported, arguments["data"].form.latent_sites, ("coefficients",))


def _by_likelihood(
    engine: MaximumLikelihood, key: jax.Array, arguments: dict[str, Any]
) -> tuple[Estimates, dict[str, np.ndarray], Likelihood]:
    target, data = _target(arguments), arguments["data"]
    survey = survey_of(target, arguments)
    count = int(np.clip(_MOST_NUMBERS // len(data.response), 100, _LIKELIHOOD_DRAWS))
    try:
        estimates, draws, maximum, points = engine.fit_and_draws(target, key, arguments, count)
    except InputError as error:
        raise InputError(f"The {engine.name} engine cannot fit this model: {error}.") from None

    sizes = {name: site.size for name, site in survey.unknowns.items() if name not in data.form.latent_sites}
    maximum += _change_of_units(data).sum() - sizes.pop(POPULATION, 0) * norm.logpdf(0)
    if isinstance(engine, Reml) and len(sizes) > 1:  # the coefficients were integrated over in other coordinates
        maximum += np.linalg.slogdet(data.stretch * data.fixed.to_coefficients)[1]
    return estimates, take(draws, None), Likelihood(float(maximum), sum(sizes.values()), points)


def _change_of_units(data: MixedData) -> np.ndarray:
    """To each row's log density. An amount of exactly zero has a probability, which no unit changes."""
    has_density = data.response != 0 if data.form.family.link.name == "log" else np.ones(len(data.response))
    return np.asarray(-np.log(data.units.size) * has_density)


def _predictions(
    data: MixedData, curves: Curves, draws: dict[str, np.ndarray], key: jax.Array
) -> tuple[Prediction, Replicates]:
    (chains, length), rows, units = draws["coefficients"].shape[:2], len(data.response), data.units
    stride = -(-chains * length * rows // (2 * _MOST_NUMBERS))
    needed = (name for name in draws if not name.startswith((REPORTED, ALONG, "raw_")))
    pooled = {name: np.concatenate(draws[name][:, ::stride]) for name in needed}
    log_likelihood, mean, at_points = take(predicted(data, curves.points, pooled), slice(None))

    count = int(np.clip(_MOST_NUMBERS // rows, 50, _REPLICATES))
    spread = np.linspace(len(mean) - 1, 1, count).astype(int)
    chosen = np.append(spread, np.linspace(len(mean) - 1, 1, _DRAWS_FOR_RESIDUALS).astype(int).repeat(count // 3))
    simulated = units.origin + units.size * np.asarray(
        replicated(data, jax.random.split(fast_key(jax.random.key_data(key)), len(chosen)), pooled, chosen)
    )
    mean, at_points = (None if each is None else units.origin + units.size * each for each in (mean, at_points))
    prediction = Prediction(log_likelihood + _change_of_units(data).astype(np.float32), mean, at_points)
    return prediction, Replicates(
        simulated[:count], prediction.mean[spread], simulated[count:].reshape(_DRAWS_FOR_RESIDUALS, -1, rows)
    )
