from collections import Counter

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from study.movement.gibbs.jumps import Jumps, Moves, jump, needs_of
from study.movement.gibbs.updates import CoordinatePrior, Draw, Population
from study.movement.process import RoamingPriors, Walk

WALK = Walk(2, roaming=True)
PRIOR = CoordinatePrior(WALK, RoamingPriors(), np.zeros((1, 1, 1)))
NAMES = "wander", "sigma_x"
WANDER, SIGMA = map(WALK.names.index, NAMES)
CHAINS = 4000


def jumped(hierarchical, ess, sweeps):
    """From one point, under a flat likelihood. Also gives the number of times that each move was tried."""
    jumps = Jumps(Moves.along(WALK, [{name: 0.5} for name in NAMES], hierarchical), 2)
    shared, needs = jnp.zeros((len(WALK.names), 1, 1, CHAINS)), needs_of(WALK, 0, ess)
    members = shared.repeat(2, axis=2)
    start = Draw(members, Population(shared, shared + 0.5), None) if hierarchical else Draw(shared, None, None)
    sizes = jnp.zeros((len(jumps.moves.own), *start.coordinates.shape[1:]))

    def sweep(draw, key):
        draw, changed = jump(key, draw, jumps, sizes, 1.0, needs, lambda draw: 0 * draw.coordinates[0], PRIOR)
        return draw, (changed != 0).any((1, 2, 3))

    draw, tried = jax.lax.scan(sweep, start, jax.random.split(jax.random.key(0), sweeps))
    return draw, Counter(np.nonzero(tried)[1].tolist())


def test_a_slow_parameter_gets_most_jumps_and_the_others_still_get_some():
    tried = jumped(False, {"wander": 10, "sigma_x": 100}, 500)[1]
    assert tried[1] == 500
    assert 10 < tried[2] < 50  # 2 tries × 0.03 / 1.05 of 500 sweeps


@pytest.mark.parametrize("ess", [{"wander": 50, "sigma_x": 100}, {"population_wander": 50, "variation_wander": 50}])
def test_uneven_jumps_keep_the_prior_of_a_population(ess):
    everything = {f"{level}{name}": 70 for level in ("", "population_", "variation_") for name in NAMES}
    coordinates, (mean, sd), _ = jumped(True, everything | ess, 1500)[0]
    error = 4 / np.sqrt(CHAINS)
    assert mean[WANDER].mean() == pytest.approx(np.log(0.7), abs=0.5 * error)
    assert [mean[WANDER].std(), mean[SIGMA].std()] == pytest.approx([0.5, 1.5], rel=error)
    assert np.sqrt((sd[WANDER] ** 2).mean()) == pytest.approx(0.5, rel=error)
    assert ((coordinates - mean) / sd)[WANDER].std() == pytest.approx(1, rel=error)
