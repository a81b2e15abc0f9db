"""Maximum likelihood, with latent sites integrated out."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

import jax
import numpy as np
from scipy.special import stdtrit

from ..definition import Data, Estimate, Estimates, Trouble, asked
from ..errors import InputError
from ..io.arguments import Range
from .base import Target
from .curvature import STEPS, Local, approximation_shift, is_of_both, local_summary
from .lanes import lanes_for, over_lanes, put, rows_in, take
from .model_checks import GeneralEngine
from .modes import EXACT, Modes, find_limits, find_modes, is_minimum
from .newton import Point
from .normal_draws import draws_and_log_likelihood
from .p_values import from_profile, tail_probability, wald
from .structure import (
    Integration,
    by_rows,
    cases_of,
    latent_sites,
    patterns_of,
    require_clear_roles,
    with_blocks,
)
from .survey import Survey, survey_of
from .tether import tethered_limit
from .unconstrained import Case

MOST_PARAMETERS = 1000
MOST_LINKED = 2000
MOST_NODES = 10_000
_MOST_PROFILES_A_SITE = 16
_MOST_SHIFT = 0.1  # in standard errors
_POINTS_TO_CHECK = {1: 7, 2: 5, 3: 3, 4: 3}  # by the number of values in a group
_POINTS_TO_MEND = {1: 25, 2: 15, 3: 7, 4: 5}


class LikelihoodFit(NamedTuple):
    """Of one data set."""

    estimates: Estimates
    draws: dict[str, np.ndarray]
    log_likelihood: float
    points: int
    """Of quadrature; 1 is Laplace's approximation."""


class _Maxima(NamedTuple):
    """Each leads with the data set."""

    estimates: Estimates
    best: Point
    parameters: np.ndarray
    needs_quadrature: np.ndarray


@dataclass(frozen=True)
class MaximumLikelihood(GeneralEngine):
    """Maximises the density of the data over the parameters, whose priors give only their supports.

    Continuous latent sites are integrated out by adaptive quadrature with so many `points`, and discrete ones are
    summed out. One point is Laplace's approximation. None is the same, with quadrature for the data sets that need it.
    `intervals="wald"` keeps profile intervals for boundaries alone.
    """

    name: ClassVar[str] = "ml"

    iterations: Annotated[int, Range(at_least=1, at_most=100_000)] = 300
    points: Annotated[int, Range(at_least=0, at_most=100)] = 0
    starts: Annotated[int, Range(at_least=1, at_most=100)] = 4
    intervals: Literal["profile", "wald"] = "profile"

    def width(self, size: int) -> int:
        return lanes_for(size, most=256)

    def vet(self, target: Target, data: Data, truths: Collection[str]) -> None:
        super().vet(target, data, truths)
        require_clear_roles(target, survey_of(target, data), truths)
        if self.points > 1:
            list(self._groups(target, take(dict(data), None)))

    def fit(self, target: Target, keys: jax.Array, data: Data) -> Estimates:
        bits = np.asarray(jax.random.key_data(keys))

        def of_group(rows: np.ndarray, group: tuple[Integration, Case]) -> Estimates:
            estimates, *_, is_poor = self._fit(bits[rows], *group)
            if len(again := rows[is_poor]):
                put(estimates, is_poor, self._finer(group[0]).fit(target, keys[again], take(dict(data), again)))
            return estimates

        return by_rows(self._groups(target, data), len(bits), of_group)

    def fit_and_draws(self, target: Target, key: jax.Array, data: Data, count: int) -> LikelihoodFit:
        """The draws are of every unobserved and deterministic site.

        The first of the `count` draws is the estimate, with latent values at their mode. In the others, unbounded
        parameters and latent values come from their joint normal approximation, given the bounded parameters.
        """
        bits = np.asarray(jax.random.key_data(key))[None]
        ((_, (integration, cases)),) = self._groups(target, take(dict(data), None))
        estimates, best, position, is_poor = self._fit(bits, integration, cases)
        if is_poor.any():
            return self._finer(integration).fit_and_draws(target, key, data, count)
        drawn = over_lanes(draws_and_log_likelihood, (integration, count), cases, best, position, bits)
        estimates, (sites, log_likelihood) = take((estimates, drawn), 0)
        return LikelihoodFit(estimates, sites, float(log_likelihood), integration.points)

    def draws(self, target: Target, key: jax.Array, data: Data) -> None:
        return None

    def _finer(self, integration: Integration) -> MaximumLikelihood:
        assert integration.pattern
        return replace(self, points=_POINTS_TO_MEND[integration.pattern.block_size])

    def _groups(self, target: Target, data: Data) -> Iterator[tuple[np.ndarray, tuple[Integration, Case]]]:
        survey = survey_of(target, take(dict(data), 0))
        latent = latent_sites(target, survey)
        parameters = tuple(name for name, site in survey.unknowns.items() if name not in latent and not site.states)
        size = sum(survey.unknowns[name].size for name in parameters)
        if not 0 < size <= MOST_PARAMETERS:
            raise InputError(f"the {self.name} engine takes 1 to {MOST_PARAMETERS:,} parameters, not {size:,}")
        whole = Integration.of(replace(target, without_priors=parameters), survey, latent, max(self.points, 1))
        whole = replace(whole, may_be_sparse=True)
        for rows, cases in cases_of(whole.target, data):
            for some, chosen in self._integrations(whole, survey, cases):
                for alike, integration, placed in patterns_of(chosen, take(cases, some)):
                    for fitting, checked in self._checked(integration, placed):
                        yield rows[some][alike][fitting], (integration, checked)

    def _integrations(
        self, whole: Integration, survey: Survey, cases: Case
    ) -> Iterator[tuple[np.ndarray, Integration]]:
        yield np.arange(rows_in(cases)), whole

    def _checked(self, integration: Integration, cases: Case) -> Iterator[tuple[np.ndarray, Case]]:
        pattern, sites = integration.pattern, " and ".join(f"'{name}'" for name in integration.latent)
        if pattern and pattern.cost > MOST_LINKED:
            raise InputError(
                f"{pattern.cost:,} latent values of {sites} are all linked; the limit is {MOST_LINKED:,}. "
                "Write a series centred, with each value drawn about the last, or use the nuts engine"
            )
        if not pattern or self.points <= 1:
            yield np.arange(rows_in(cases)), cases
            return
        for rows, some in with_blocks(integration, cases):
            if (
                pattern.border
                or (pattern.lanes > 1 and not some.blocks)
                or self.points**pattern.block_size > MOST_NODES
            ):
                raise InputError(
                    f"quadrature needs latent values in small independent groups, with at most {MOST_NODES:,} nodes "
                    f"a group and no factor summed over groups; those of {sites} are not. Leave points out"
                )
            yield rows, some

    def _fit(self, bits: np.ndarray, integration: Integration, cases: Case) -> _Maxima:
        modes = find_modes(integration, cases, EXACT, self.starts, self.iterations)
        arrays = cases, modes.best, modes.rival.point, bits
        local = over_lanes(local_summary, (integration,), *arrays, most_in_call=256)
        survey = survey_of(integration.target, take(cases.data, 0))
        trouble = _troubles(modes, local)
        is_poor = self._is_approximation_poor(integration, cases, modes, local) & (trouble == Trouble.NONE).any(1)
        interval, critical_z = asked.get().interval, asked.get().critical_z
        nulls = np.concatenate([asked.get().null(name, shape).ravel() for name, shape in survey.reported.items()])
        p_value = wald(local.estimate, local.sd, local.freedom, nulls)
        with np.errstate(invalid="ignore"):
            quantile = np.full_like(local.sd, critical_z)
            is_t = np.isfinite(local.freedom)
            quantile[is_t] = stdtrit(local.freedom[is_t], interval[1])
            ends = np.clip(local.estimate + np.multiply.outer([-1, 1], quantile * local.sd), local.least, local.most)
        ends = np.where(local.is_pinned, local.estimate, ends)

        wanted = self._profiled(integration, survey, local) & (trouble == Trouble.NONE) & ~is_poor[:, None]
        side, row, element = np.nonzero(wanted & (local.pinned_side != np.reshape([-1, 1], (2, 1, 1))))
        if len(row):
            search = partial(_profile_limits, integration, cases, modes, local)
            ends[side, row, element] = found = search(row, element, 2.0 * side - 1, np.full(len(row), critical_z))
            has_null = [
                np.full(math.prod(shape), asked.get().has_null(name)) for name, shape in survey.reported.items()
            ]
            of_both = is_of_both(integration, survey)
            is_tested = wanted & ~of_both & (np.concatenate(has_null) | ((local.least < 0) & (local.most > 0)))
            if of_both.any():
                ends[..., of_both] = np.where(wanted[:, of_both], _widened(ends, local, of_both), ends[..., of_both])
            p_value[wanted] = from_profile(local.estimate, ends, nulls, is_tested, search)[wanted]
            np.maximum.at(trouble, (row[np.isnan(found)], element[np.isnan(found)]), Trouble.INTERVAL)
        estimate, sd = local.estimate, local.sd
        if local.drawn is not None:
            estimate, sd, of_states = estimate.copy(), sd.copy(), survey.varies_with(survey.discrete)
            estimate[:, of_states], sd[:, of_states] = local.drawn[:, 0].mean(1), local.drawn[:, 1].std(1)
            ends[:, :, of_states] = np.quantile(local.drawn[:, 1], interval, axis=1, method="inverted_cdf")
            p_value[:, of_states] = tail_probability(local.drawn[:, 1].swapaxes(1, 2), nulls[of_states])
        lower, upper = np.minimum(ends[0], estimate), np.maximum(ends[1], estimate)

        is_as_good = (modes.rival.point.value < modes.best.point.value + critical_z**2 / 2)[:, None]
        margin = 0.1 * np.nan_to_num(sd) + 1e-6
        is_elsewhere = (local.at_rival < lower - margin) | (local.at_rival > upper + margin)
        is_elsewhere &= ~survey.varies_with(survey.discrete)
        trouble[(trouble == Trouble.NONE) & modes.has_two[:, None] & is_as_good & is_elsewhere] = Trouble.MODES
        estimates = _by_site(survey, estimate, (sd, lower, upper, p_value), trouble)
        return _Maxima(estimates, modes.best.point, local.position, is_poor)

    def _is_approximation_poor(self, integration: Integration, cases: Case, modes: Modes, local: Local) -> np.ndarray:
        """It is checked wherever quadrature is possible, unless `points` was chosen."""
        pattern = integration.pattern
        points = pattern and not pattern.border and not self.points and _POINTS_TO_CHECK.get(pattern.block_size)
        shift = np.zeros(rows_in(cases))
        for rows, some in with_blocks(integration, cases) if points and not integration.is_gaussian else ():
            if some.blocks:
                arrays = some, *take((modes.best.point, local.axes), rows)
                shift[rows] = over_lanes(approximation_shift, (integration, points), *arrays, most_in_call=64)
        return shift > _MOST_SHIFT

    def _profiled(self, integration: Integration, survey: Survey, local: Local) -> np.ndarray:
        """Which elements get a profile interval. The rest get Wald's."""
        is_plain = ~survey.varies_with([*integration.latent, *survey.discrete]) | is_of_both(integration, survey)
        is_affordable = survey.site_sizes() <= (_MOST_PROFILES_A_SITE if self.intervals == "profile" else 0)
        return is_plain & (local.is_pinned | (is_affordable & ~local.is_linear))


def _profile_limits(
    integration: Integration, cases: Case, modes: Modes, local: Local, row: Any, element: Any, sign: Any, root: Any
) -> np.ndarray:
    """Where these elements' profiles reach this likelihood root, on this side; NaN where that is not found."""
    limits = take(local.limit, row)
    # Groups that need quadrature tie the fixed effects' scale to the variances, and the allowance would overshoot.
    information = np.where(
        local.is_of_bounded[row, element] & (integration.points == 1), limits.log_information, np.nan
    )
    limits = limits._replace(index=element, sign=sign, log_information=information, critical_z=root)
    searches = take(cases, row), take(modes.best.point, row), limits
    found = find_limits(integration, *searches).copy()
    if (lost := np.isnan(found)).any():
        known = take((*searches, local.estimate[row, element], local.sd[row, element]), lost)
        found[lost] = over_lanes(tethered_limit, (integration,), *known)
    return found


def _widened(ends: np.ndarray, local: Local, elements: np.ndarray) -> np.ndarray:
    """Profile limits that hold REML's fixed effects still, joined in quadrature with theirs (Zou and Donner 2008)."""
    estimate, profiled = local.estimate[:, elements], ends[..., elements]
    weights = [np.interp(asked.get().critical_z, STEPS, unit) for unit in np.eye(len(STEPS))]
    theirs = np.tensordot(local.by_fixed_effects, weights, (1, 0))
    below, above = np.hypot(profiled - estimate, theirs.swapaxes(0, 1) - local.by_fixed_effects[:, 0, 0])
    with np.errstate(all="ignore"):  # a positive quantity's lower limit is joined as a ratio, and so stays positive
        as_ratio = estimate * np.exp(-np.hypot(*np.log([profiled[0], theirs[:, 0]] / estimate)))
    lower = np.where((local.least[:, elements] >= 0) & ~np.isnan(as_ratio), as_ratio, estimate - below)
    least, most = np.fmin(local.least[:, elements], profiled[0]), np.fmax(local.most[:, elements], profiled[1])
    return np.clip([lower, estimate + above], least, most)


def _troubles(modes: Modes, local: Local) -> np.ndarray:
    """(data set, element)"""
    best = modes.best
    is_settled = is_minimum(best, EXACT)[:, None]
    troubles = {
        Trouble.IMPOSSIBLE: np.isinf(best.point.value)[:, None],
        Trouble.STUCK: ~is_settled & (best.point.value == best.first_value)[:, None],
        Trouble.SEARCH: ~is_settled | modes.is_beaten[:, None],
        Trouble.UNIDENTIFIED: local.is_lost,
        Trouble.INFINITE: local.is_infinite,
    }
    return np.select(np.broadcast_arrays(*troubles.values()), list(troubles), Trouble.NONE)


def _by_site(survey: Survey, estimate: Any, inference: tuple[Any, ...], trouble: np.ndarray) -> Estimates:
    has_estimate = ~np.isin(trouble, (Trouble.IMPOSSIBLE, Trouble.STUCK, Trouble.UNIDENTIFIED, Trouble.INFINITE))
    has_interval, none = has_estimate & (trouble != Trouble.SEARCH), np.full_like(estimate, np.nan)
    sd, lower, upper, p_value = (np.where(has_interval, each, np.nan) for each in inference)
    whole = Estimate(
        np.where(has_estimate, estimate, np.nan),
        sd,
        lower,
        upper,
        none,
        none,
        trouble == Trouble.NONE,
        trouble,
        p_value,
    )
    ends = np.cumsum([math.prod(shape) for shape in survey.reported.values()])
    return {
        name: Estimate(*(part[:, end - math.prod(shape) : end].reshape(len(part), *shape) for part in whole))
        for (name, shape), end in zip(survey.reported.items(), ends, strict=True)
    }
