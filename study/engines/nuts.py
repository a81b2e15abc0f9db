"""The No-U-Turn sampler as an engine: run the chains, check them, and run on where they have not converged."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import jax
import numpy as np

from ..definition import Data, Estimates, Trouble, asked
from ..errors import InputError
from ..io.arguments import Range
from .base import Target
from .chain import STATISTICS
from .diagnostics import STUDIES, Thresholds, summarise
from .lanes import lanes_for, over_lanes, put, take
from .model_checks import GeneralEngine
from .structure import by_rows, cases_of
from .survey import survey_of
from .unconstrained import Case, every_site, modest_sites, reported_sites
from .warmup import Chains, Draws

_MOST_DIVERGENT = 0.01


@dataclass(frozen=True)
class Nuts(GeneralEngine):
    """The No-U-Turn sampler, for any model.

    A fit has converged when each quantity passes R-hat and ESS, the log density passes R-hat, and at most 1% of
    transitions diverge. Otherwise the chains are tuned to their draws so far, and run on four times as long, thinned
    to the same number of draws. That makes up to `attempts` runs.

    Chains start in random mirrored pairs, but for sites that say where: `sample(..., infer={"start": value})`.
    """

    name: ClassVar[str] = "nuts"
    thresholds: ClassVar[Thresholds] = STUDIES

    chains: Annotated[int, Range(at_least=1, at_most=64)] = 4
    warmup: Annotated[int, Range(at_least=20, at_most=1_000_000)] = 200
    samples: Annotated[int, Range(at_least=10, at_most=1_000_000)] = 500
    target_accept: Annotated[float, Range(above=0, below=1)] = 0.8
    max_tree_depth: Annotated[int, Range(at_least=1, at_most=20)] = 10
    attempts: Annotated[int, Range(at_least=1, at_most=6)] = 3
    recentre: bool = True

    def width(self, size: int) -> int:
        return lanes_for(8 * size, most=16)

    def fit(self, target: Target, keys: jax.Array, data: Data) -> Estimates:
        bits = np.asarray(jax.random.key_data(keys))
        return by_rows(cases_of(target, data), len(bits), lambda rows, cases: self.sample(target, bits[rows], cases)[0])

    def draws(self, target: Target, key: jax.Array, data: Data) -> dict[str, Any]:
        return self.fit_and_draws(target, key, data, modest_sites)[1]

    def fit_and_draws(
        self, target: Target, key: jax.Array, data: Data, sites: Any = every_site
    ) -> tuple[Estimates, Any, dict[str, np.ndarray]]:
        """Both, for one data set, from one run; and the sampler's statistics, under ArviZ's names."""
        bits, ((_, cases),) = np.asarray(jax.random.key_data(key))[None], cases_of(target, take(dict(data), None))
        estimates, _, draws, statistics = take(self.sample(target, bits, cases, sites=sites), 0)
        return estimates, draws, statistics

    def sample(
        self,
        target: Target,
        bits: np.ndarray,
        cases: Case,
        starts: np.ndarray | None = None,
        sites: Any = reported_sites,
    ) -> tuple[Estimates, np.ndarray, dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Estimates; and the positions (data set, chain, draw, coordinate), `sites` and statistics behind them.

        starts: (data set, chain, coordinate), or NaN.
        """
        survey = survey_of(target, take(cases.data, 0))
        size = sum(site.size for site in survey.continuous.values())
        if not size:
            raise InputError("the model has no continuous parameter to estimate")
        cases, rows = Case(cases.data, cases.views, cases.forest), np.arange(len(bits))
        chains = Chains(target, bits, cases, self.warmup, self.samples, self.max_tree_depth)
        acceptance = np.full((len(bits), 1), self.target_accept)
        starts = np.full((len(bits), self.chains, size), np.nan) if starts is None else starts
        run = chains.begun(starts, acceptance, recentre=self.recentre)
        for attempt in range(self.attempts):
            run = chains.continued(run, acceptance, attempt)
            positions = chains.written(run).copy()
            draws = sites_by_chain(sites, target, positions, chains.bits, chains.cases)
            quantities = {name: draws[name].astype(float, copy=False) for name in sorted(survey.reported)}
            estimates = self._summarise(run, quantities, target.medians)
            if attempt == 0:
                latest = estimates, positions, draws, _statistics(run)
            else:
                put(latest, rows, (estimates, positions, draws, _statistics(run)))
            again = np.isfinite(run.potentials).all((1, 2)) & ~_all_converged(estimates)
            if not again.any():
                break
            acceptance = np.where(run.divergent_share.any(1, keepdims=True), 1 - (1 - acceptance) / 3, acceptance)
            chains, (rows, run, acceptance) = chains.of(again), take((rows, run, acceptance), again)
        return latest

    def _summarise(self, run: Draws, quantities: dict[str, np.ndarray], medians: tuple[str, ...]) -> Estimates:
        is_possible = np.isfinite(run.potentials).all((1, 2))
        troubles = {
            Trouble.IMPOSSIBLE: ~is_possible,
            Trouble.STUCK: (run.positions[:, :, 0] == run.positions[:, :, -1]).all(2).any(1),
            Trouble.CHAINS: summarise(run.potentials).rhat > STUDIES.rhat,
            Trouble.DIVERGENT: run.divergent_share.mean(1) > _MOST_DIVERGENT,
        }
        of_run = np.select(list(troubles.values()), list(troubles), Trouble.NONE)
        has_draws = is_possible & (run.positions[:, :, 0] != run.positions[:, :, -1]).any((1, 2))
        estimates = {}
        for name, draws in quantities.items():
            lanes = (slice(None),) + (None,) * (draws.ndim - 3)
            draws = np.where(has_draws[lanes][..., None, None], np.moveaxis(draws, (1, 2), (-2, -1)), np.nan)
            estimate = summarise(
                draws, self.thresholds, median=name in medians, null=asked.get().null(name, draws.shape[1:-2])
            )
            trouble = np.where(of_run[lanes], of_run[lanes], estimate.trouble)
            estimates[name] = estimate._replace(converged=trouble == Trouble.NONE, trouble=trouble)
        return estimates


def sites_by_chain(sites: Any, target: Target, positions: np.ndarray, bits: np.ndarray, cases: Case) -> dict[str, Any]:
    values = over_lanes(sites, (target,), positions.reshape(len(positions), -1, positions.shape[-1]), bits, cases)
    return {name: value.reshape(*positions.shape[:3], *value.shape[2:]) for name, value in values.items()}


def _statistics(run: Draws) -> dict[str, np.ndarray]:
    named = dict(zip(STATISTICS, np.moveaxis(run.statistics.copy(), -1, 0), strict=True))
    step = run.end.step[..., None].repeat(run.potentials.shape[-1], -1)
    whole = {"diverging": named["diverging"] > 0, "n_steps": named["n_steps"].astype(int)}
    return named | whole | {"lp": -run.potentials, "step_size": step}


def _all_converged(estimates: Estimates) -> np.ndarray:
    """For each data set, whether every quantity has converged."""
    return np.all([each.converged.reshape(len(each.converged), -1).all(1) for each in estimates.values()], axis=0)
