"""The posterior by Pareto-smoothed importance sampling around its mode, and by NUTS where that fails its checks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Annotated, Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..definition import Asked, Data, Estimates, Trouble, asked
from ..io.arguments import Range
from . import traced_weights
from .accelerator import are_few, on_accelerator, on_cpu
from .base import Target
from .diagnostics import STUDIES
from .importance import effective_sample_size, pareto_smooth, resample, summarise_weighted
from .lanes import lanes_for, over_lanes, put, take
from .latent_draws import border_shift, weighed_draw
from .marginal import Marginal
from .model_checks import GeneralEngine
from .modes import ROUGH, Modes, find_modes
from .newton import Point
from .nuts import Nuts, sites_by_chain
from .proposal import Proposal, draw, refit, shaped, slices, unshaped
from .routes import routes
from .splitmix import fast_key
from .structure import Integration, by_rows, places_in
from .survey import coordinates_of, survey_of
from .unconstrained import Case, modest_sites

_MOST_PARETO_K = 0.7
_MOST_UNWEIGHED = 0.03  # the share of draws, all far out, at which the latent mode may not be found
_LEAST_RIVAL_MASS = 1e-3
_MOST_ATTEMPTS_WITH_LATENT = 3
_LEAST_HOPE = 0.05  # the share of the ESS that the second attempt must reach, for a third to be worth its cost
_BATCHES_FOR_DRAWS = 8
_ITERATIONS = 200
_FEWEST_FOR_NUTS_SIDE_BY_SIDE = 256  # there every chain waits for the longest trajectory of any


class _Aim(NamedTuple):
    """What a data set's draws come from. Each field leads with the data set."""

    bits: Any
    case: Case
    proposal: Proposal
    mode: Point


class _Sample(NamedTuple):
    """What comes of one attempt's draws. Each array leads with the data set."""

    estimates: Estimates
    converged: Any
    is_worth_more: Any
    proposal: Proposal
    """The one to draw from next: fitted to these draws if they are worth more, and otherwise their own."""


@dataclass(frozen=True)
class Laplace(GeneralEngine):
    """Importance sampling of the parameters, with latent values drawn from Laplace's approximation and reweighted.

    A fit has converged when Pareto k is at most 0.7 and the ESS is high enough. Otherwise the proposal is fitted to
    the weighted draws and twice as many are drawn, up to `attempts` samples in all. What still fails goes to NUTS,
    as does a posterior in which the searches from several `starts` find two modes, or one with many parameters.
    """

    name: ClassVar[str] = "laplace"
    least_ess: ClassVar[float] = STUDIES.ess
    wide_share: ClassVar[float] = 0
    # With few parameters, longer trajectories mean a pathological posterior, on which one fit could take half an hour.
    tree_depth_for_few: ClassVar[int] = 7

    samples: Annotated[int, Range(at_least=128, at_most=2**20)] = 512
    attempts: Annotated[int, Range(at_least=1, at_most=8)] = 5
    starts: Annotated[int, Range(at_least=1, at_most=100)] = 4

    def width(self, size: int) -> int:
        return lanes_for(size, most=64)

    def fit(self, target: Target, keys: jax.Array, data: Data) -> Estimates:
        bits = np.asarray(jax.random.key_data(keys))
        return by_rows(routes(target, data), len(bits), lambda rows, route: self._fit(target, bits[rows], *route))

    def draws(self, target: Target, key: jax.Array, data: Data) -> dict[str, Any]:
        bits, ((_, (integration, cases)),) = (
            np.asarray(jax.random.key_data(key))[None],
            routes(target, take(dict(data), None)),
        )
        settled = starts = None
        if integration:
            modes = find_modes(integration, cases, ROUGH, self.starts, _ITERATIONS)
            starts = _starts(integration, cases, modes)
            samples = enumerate(self._samples(integration, bits, cases, modes))
            settled = next(((attempt, aim) for attempt, (_, aim, sample) in samples if sample.converged[0]), None)
        if integration and settled:
            # Resampling the fit's own draws would repeat many, so draw more from the proposal that it settled on.
            attempt, aim = settled
            batches = np.arange(max(_BATCHES_FOR_DRAWS, 2 ** (attempt + 1)))
            _, (_, log_weights, positions) = self._weigh(integration, aim, batches, attempt, whole=True)
            weights, layout = pareto_smooth(_zero_if_nan(log_weights))[0][0], (Nuts.chains, Nuts.samples)
        if integration and settled and effective_sample_size(weights) >= self.least_ess:
            chosen = resample(weights, math.prod(layout), np.random.default_rng(bits[0]))
            target, positions = integration.target, positions[:, chosen.reshape(layout)]
        else:
            positions = self._fallback(integration).sample(target, bits, cases, starts)[1]
        return take(sites_by_chain(modest_sites, target, positions, bits, cases), 0)

    def _fallback(self, integration: Integration | None) -> Nuts:
        return Nuts(max_tree_depth=self.tree_depth_for_few) if integration and not integration.latent else Nuts()

    def _fit(self, target: Target, bits: np.ndarray, integration: Integration | None, cases: Case) -> Estimates:
        if integration is None:
            return Nuts().sample(target, bits, cases)[0]
        modes = find_modes(integration, cases, ROUGH, self.starts, _ITERATIONS)
        parts, is_left = [], np.ones(len(bits), bool)
        for rows, _, sample in self._samples(integration, bits, cases, modes):
            parts.append((rows[sample.converged], take(sample.estimates, sample.converged)))
            is_left[rows[sample.converged]] = False
        if (left := np.flatnonzero(is_left)).size:
            cases, modes = take((cases, modes), left)
            starts = _starts(integration, cases, modes)
            with on_cpu(when=left.size < _FEWEST_FOR_NUTS_SIDE_BY_SIDE):
                estimates = self._fallback(integration).sample(target, bits[left], cases, starts)[0]
            for estimate in estimates.values():
                has_rival = _has_rival(modes).reshape(-1, *[1] * (estimate.trouble.ndim - 1))
                estimate.trouble[has_rival & (estimate.trouble == Trouble.CHAINS)] = Trouble.MODES
            parts.append((left, estimates))
        return by_rows((part for part in parts if len(part[0])), len(bits), lambda _, estimates: estimates)

    def _samples(
        self, integration: Integration, bits: np.ndarray, cases: Case, modes: Modes
    ) -> Iterator[tuple[np.ndarray, _Aim, _Sample]]:
        """Rows with their sample: every data set with one mode, then each that needs a better one, and so on."""
        rows = np.flatnonzero(~_has_rival(modes) & np.isfinite(modes.best.point.value))
        bits, cases, best = take((bits, cases, modes.best), rows)
        aim = _Aim(bits, cases, unshaped(best.point.position, best.quadratic.axes), best.point)
        for attempt in range(min(self.attempts, _MOST_ATTEMPTS_WITH_LATENT) if integration.latent else self.attempts):
            if not rows.size:
                return
            sample = self._sample(integration, aim, attempt)
            aim = aim._replace(proposal=sample.proposal)
            yield rows, aim, sample
            rows, aim = take((rows, aim), sample.is_worth_more)

    def _sample(self, integration: Integration, aim: _Aim, attempt: int) -> _Sample:
        with on_cpu(when=are_few(aim)):
            if on_accelerator():
                question = asked.get().level, tuple(asked.get().nulls.items())
                return _Sample(*over_lanes(_traced_sample, (self, integration, attempt, question), aim))
            proposal, (parameters, *drawn) = self._weigh(integration, aim, _batches_of(attempt), attempt)
        weights, estimates, converged, is_worth_more = _judged(self, integration, attempt, *drawn)
        for row in np.flatnonzero(is_worth_more):
            put(proposal, row, refit(take(proposal, row), parameters[row], weights[row]))
        return _Sample(estimates, converged, is_worth_more, proposal)

    def _weigh(
        self, integration: Integration, aim: _Aim, batches: np.ndarray, attempt: int, *, whole: bool = False
    ) -> tuple[Proposal, Any]:
        """The shaped proposal; and the parameters, log weights and quantities (data set, draw, ...) of these batches.

        whole: give whole positions in place of the quantities.
        """
        count = len(aim.bits)
        lanes, attempts = take(aim, np.arange(count).repeat(len(batches))), np.full(count * len(batches), attempt)
        proposal, drawn = over_lanes(_weigh_batch, (self, integration, whole), lanes, np.tile(batches, count), attempts)
        pooled = jax.tree.map(lambda array: array.reshape(count, -1, *array.shape[2:]), drawn)
        return take(proposal, np.arange(count) * len(batches)), pooled


@dataclass(frozen=True)
class Auto(Laplace):
    """The default: `laplace` with more draws, some far out, a stricter check, and the full NUTS to fall back to."""

    name: ClassVar[str] = "auto"
    least_ess: ClassVar[float] = 400
    wide_share: ClassVar[float] = 1 / 8
    tree_depth_for_few: ClassVar[int] = Nuts.max_tree_depth

    samples: Annotated[int, Range(at_least=128, at_most=2**20)] = 1024


def _is_latent(integration: Integration, cases: Case) -> np.ndarray:
    return coordinates_of(integration.latent, survey_of(integration.target, take(cases.data, 0)).continuous)


def _has_rival(modes: Modes) -> np.ndarray:
    """Whether a second mode holds mass that matters, by Laplace's approximation to both."""
    has_two = modes.has_two
    if not has_two.any():
        return has_two
    with np.errstate(all="ignore"):
        best, rival = (np.linalg.slogdet(each.quadratic.axes)[1] - each.point.value for each in modes[:2])
        return has_two & (rival - best > np.log(_LEAST_RIVAL_MASS))


def _starts(integration: Integration, cases: Case, modes: Modes) -> np.ndarray:
    """For NUTS. Where there are two modes, half the chains start in each, so that R-hat sees whether they meet."""
    is_latent = _is_latent(integration, cases)
    starts = np.empty((len(modes.is_beaten), Nuts.chains, len(is_latent)))
    for chain in range(Nuts.chains):
        point = (modes.rival if chain % 2 else modes.best).point
        starts[:, chain, ~is_latent] = point.position
        latent = np.take_along_axis(point.latent, places_in(integration, cases), axis=1)
        starts[:, chain, is_latent] = np.nan if integration.target.whitened else latent
    return np.where(_has_rival(modes)[:, None, None], starts, np.nan)


def _zero_if_nan(log_weights: Any) -> Any:
    xp = log_weights.__array_namespace__()
    return xp.where(xp.isnan(log_weights), -np.inf, log_weights)


def _batches_of(attempt: int) -> np.ndarray:
    return np.arange(2**attempt, 2 ** (attempt + 1))


def _judged(
    engine: Laplace, integration: Integration, attempt: int, log_weights: Any, quantities: dict[str, Any]
) -> tuple[Any, Estimates, Any, Any]:
    """For draws (data set, draw, ...): weights, estimates, whether those converged, and whether more draws may help."""
    xp = log_weights.__array_namespace__()
    weights, pareto_k = pareto_smooth(_zero_if_nan(log_weights))
    ess = effective_sample_size(weights)
    converged = ~(pareto_k > _MOST_PARETO_K) & (ess >= engine.least_ess)
    converged &= xp.isnan(log_weights).mean(1) <= _MOST_UNWEIGHED
    medians, null = integration.target.medians, asked.get().null
    estimates = {
        name: summarise_weighted(draws, weights, converged, median=name in medians, null=null(name, draws.shape[2:]))
        for name, draws in quantities.items()
    }
    is_hopeless = bool(attempt and integration.latent) & (ess < _LEAST_HOPE * engine.least_ess)
    return weights, estimates, converged, ~converged & ~is_hopeless & xp.isfinite(weights).all(1)


def _traced_sample(engine: Laplace, integration: Integration, attempt: int, question: Any, aim: _Aim) -> _Sample:
    """One data set's whole attempt, so that its draws never leave an accelerator."""
    batches = jnp.asarray(_batches_of(attempt))
    weigh = jax.vmap(partial(_weigh_batch, engine, integration, False, aim))
    proposals, drawn = weigh(batches, jnp.full_like(batches, attempt))
    parameters, *drawn = jax.tree.map(lambda array: array.reshape(1, -1, *array.shape[2:]), drawn)
    with asked.set(Asked(question[0], dict(question[1]))):
        judged = _judged(engine, integration, attempt, *drawn)
    own, (weights, estimates, converged, is_worth_more) = jax.tree.map(itemgetter(0), (proposals, judged))
    proposal = jax.tree.map(partial(jnp.where, is_worth_more), traced_weights.refit(own, parameters[0], weights), own)
    return _Sample(estimates, converged, is_worth_more, proposal)


def _weigh_batch(
    engine: Laplace, integration: Integration, whole: bool, aim: _Aim, batch: jax.Array, attempt: jax.Array
) -> tuple[Proposal, tuple[jax.Array, jax.Array, Any]]:
    """Evaluate the slices, then draws: two turns of one loop, so that the model is compiled once."""
    marginal, probes = Marginal(integration, aim.case), slices(aim.proposal)
    model, count, key = marginal.model, engine.samples, jax.random.fold_in(fast_key(aim.bits), batch)
    length, survey = max(count, len(probes)), model.survey
    of_latent, of_states = jax.random.split(key, (2, length))
    keeps_latent = whole or survey.varies_with([*integration.latent, *survey.discrete]).any()

    shift = border_shift(marginal, aim.mode)

    def weighed(parameters: jax.Array, key: jax.Array) -> tuple[jax.Array | None, jax.Array]:
        latent, potential = weighed_draw(marginal, parameters, aim.mode, shift, key, attempt)
        return latent if keeps_latent else None, potential

    def drawn(potentials: jax.Array) -> tuple[Proposal, jax.Array, jax.Array]:
        final = shaped(aim.proposal, jnp.where(jnp.isnan(potentials), jnp.inf, potentials)[: len(probes)])
        positions, log_densities = draw(final, key, count, round(count * engine.wide_share))
        return final, jnp.resize(positions, (length, probes.shape[1])), jnp.resize(log_densities, (length,))

    def turn(number: jax.Array, state: tuple[Any, ...]) -> tuple[Any, ...]:
        points = jax.lax.cond(number == 0, lambda _: state[0], drawn, state[1][1])
        # The slices share their random numbers, so that the noise of those does not shape the proposal.
        keys = of_latent[number * np.arange(length)]
        return points, model.at_each(weighed, points[1], keys, first=jnp.where(number == 0, len(probes), count))

    blank, at_mode = jnp.zeros(length), jnp.broadcast_to(aim.mode.latent, (length, aim.mode.latent.size))
    points = aim.proposal, jnp.resize(probes, (length, probes.shape[1])), blank
    points, (latent, potentials) = jax.lax.fori_loop(0, 2, turn, (points, (at_mode if keeps_latent else None, blank)))
    parameters, latent = points[1][:count], (latent if keeps_latent else at_mode)[:count]
    reported: Any
    if whole:
        reported = jax.vmap(marginal.position)(parameters, latent)
    elif survey.varies_with(survey.discrete).any():
        reported = model.at_each(model.quantities, jax.vmap(marginal.position)(parameters, latent), of_states[:count])
    else:
        reported = jax.vmap(lambda *parts: model.quantities(marginal.by_site(*parts)))(parameters, latent)
    return points[0], (parameters, -(potentials + points[2])[:count], reported)
