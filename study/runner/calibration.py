"""Simulation-based calibration (Talts et al. 2018): rank a draw from the prior among the posterior's draws."""

from functools import partial
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from ..definition import Data, Estimate, Estimates, Method
from ..engines import MaximumLikelihood
from ..engines.diagnostics import summarise
from ..engines.generators import generator
from ..errors import InputError
from ..io.arguments import parameters_of
from ..io.levels import Levels
from ..methods import EngineMethod, Model
from .simulation import Simulated, Simulator, Structure, structure_of, traced_levels

_FEWEST_DRAWS = 20


class Calibration:
    """Draws data in the first way that applies: by the model's `generate`; by the study's simulator, if every
    parameter of the model is one of its factors; by the model itself. Only the second can expose a model that
    disagrees with the simulator: the others test the engine.
    """

    def __init__(self, name: str, method: Method, simulator: Simulator) -> None:
        if not isinstance(method, EngineMethod) or isinstance(method.fitter, MaximumLikelihood):
            raise InputError(f"Method {name} has no posterior to calibrate. Leave it out with methods=[...].")
        self.method = method
        self.simulator = simulator
        self._draw: dict[Structure, Any] = {}
        self.scope = ""
        """What the test covers, known after the first draw."""

    def draw(self, key: jax.Array, data: Data, levels: Levels) -> Simulated:
        """Parameters from the prior, and a data set given them. `data` supplies the covariates."""
        structure = structure_of(levels)
        if structure not in self._draw:
            self._draw[structure] = jax.jit(self._from_model), jax.jit(partial(self._from_simulator, levels))
        from_model, from_simulator = self._draw[structure]
        model_key, simulator_key = jax.random.split(jax.random.fold_in(key, 0))
        (drawn, truth), parameters = from_model(model_key, self.method.arguments(data))
        factors = list(parameters_of(self.simulator.simulate))[1:]
        strangers = [name for name, value in parameters.items() if name not in factors or np.ndim(value)]
        if parameters and not strangers:
            self.scope = "the simulator draws the data, so this tests the model and its engine"
            words = jax.random.key_data(simulator_key)
            levels = {**levels, **{name: float(value) for name, value in parameters.items()}}
            if self.simulator.is_compiled(levels):
                drawn = from_simulator(words, traced_levels(levels))
            else:
                drawn = self.simulator.call(np.asarray(words), levels).data
        elif not drawn:
            raise InputError("the model observes no entry of the data as it stands; give its Model a generate=")
        elif strangers:
            self.scope = (
                f"the model draws its own data, as its site '{strangers[0]}' is not a number among the simulator's "
                "factors. So this tests the engine alone, and a wrong model would pass"
            )
        else:
            self.scope = "the model's generate function draws the data, so this tests the fit against that"
        return Simulated({**data, **drawn}, truth)

    def ranks(self, key: jax.Array, simulated: Simulated, levels: Levels) -> tuple[Estimates, Data]:
        """Each quantity's rank, uniform on (0, 1) if all is right, as a group of one with truth one half."""
        data, truth = self.draw(key, simulated.data, levels)
        draws: Any = self.method.draws(key, data)
        random = generator(np.asarray(jax.random.key_data(key)))
        ranks = {name: _rank(np.asarray(draws[name]), np.asarray(truth[name]), random) for name in self.ranked(truth)}
        return ranks, {name: np.full(1, 0.5) for name in ranks}

    def ranked(self, truth: Data) -> list[str]:
        reported = self.method.target.quantities if isinstance(self.method, Model) else ()
        return [name for name in sorted(truth) if name in reported or not reported]

    def _from_model(self, key: jax.Array, arguments: Data) -> tuple[Simulated, Data]:
        if generated := self.method.generated(key, arguments):
            return Simulated(*generated), {}
        assert isinstance(self.method, Model)
        target, redraw = self.method.target, _RedrawObservations(arguments)
        with handlers.seed(rng_seed=key), handlers.trace() as trace, redraw:
            target(**arguments)
        drawn = {entry: trace[site]["value"] for site, entry in redraw.entries.items()}
        truth = {name: trace[name]["value"] for name in target.reported(trace) if name not in redraw.entries}
        free = {name: site for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]}
        parameters = {name: site["value"] for name, site in free.items() if name not in redraw.entries}
        return Simulated(drawn, truth), parameters

    def _from_simulator(self, levels: Levels, words: jax.Array, traced: Levels) -> Data:
        return self.simulator.call(words, levels | traced).data


class _RedrawObservations(handlers.Messenger):
    """Makes the model draw each site that observes an entry of the data."""

    def __init__(self, data: Data) -> None:
        super().__init__()
        self.data = data
        self.entries: dict[str, str] = {}

    def process_message(self, site: dict[str, Any]) -> None:
        for entry, values in self.data.items():
            if site["type"] == "sample" and site["value"] is values:
                self.entries[site["name"]] = entry
                batch_shape = np.shape(values)[: np.ndim(values) - site["fn"].event_dim]
                site.update(fn=site["fn"].expand(batch_shape), value=None, is_observed=False)


def _rank(draws: np.ndarray, truth: np.ndarray, random: np.random.Generator) -> Estimate:
    checks = summarise(np.moveaxis(draws, (0, 1), (-2, -1)))
    pooled = draws.reshape(-1, *draws.shape[2:])
    # Ranks are uniform only among independent draws.
    effective = np.clip(np.nan_to_num(np.min(checks.ess), nan=len(pooled)), _FEWEST_DRAWS, len(pooled))
    thinned = pooled[:: int(np.ceil(len(pooled) / effective))]
    below, tied = (thinned < truth).sum(axis=0), (thinned == truth).sum(axis=0)
    rank = (below + random.random(below.shape) * (tied + 1)) / (len(thinned) + 1)
    rank = np.where(np.isfinite(thinned).all(axis=0), rank, np.nan)
    verdict = {name: np.asarray(getattr(checks, name))[None] for name in ("rhat", "ess", "converged", "trouble")}
    return Estimate(rank[None], **verdict)
