"""Simulation-based calibration of the Gibbs engine (Talts et al. 2018).

Parameters are drawn from the prior and tracks from the model. The rank of each true value among posterior draws is
then uniform, and 95% intervals cover 95% of the time, if and only if the sampler is right. Every fit counts.

    python benchmarks/validation/movement_calibration.py joint irregular 500
    python benchmarks/validation/movement_calibration.py joint irregular 200 --states 3 --terms 1
"""

import argparse

import jax
import numpy as np
import pandas as pd
from scipy import stats

from study.engines.computing import computing
from study.movement.argos import ARGOS
from study.movement.gibbs.engine import summarise_path
from study.movement.studies.catalogue import METHODS, roaming
from study.movement.tracks import Tracks

STEP_LENGTH = 5.0
PRIORS = {"log_sigma_sd": 0.7, "log_psi_sd": 0.5}
"""Narrower than the defaults, which also allow tracks that say nothing about movement."""
BINS = 20
MAX_SWEEPS = 2000
"""For the paper's model. Far below the default, since the prior's few hardest data sets would take most of the time."""


def template(rng, irregular, count, animals, length, terms=0):
    """Data sets without their fixes. Irregular fixes fall anywhere, at any angle, and a fifth have normal errors."""
    shape = count, animals, 2 * length if irregular else length
    table = np.array(list(ARGOS.values()))
    rows = rng.choice(table, shape, p=table[:, 4] / table[:, 4].sum())
    _, animal, index = np.indices((count, animals, length))
    data = {"animal": animal, "first": index == 0, "step_length": np.full(shape[:2], STEP_LENGTH)}
    data |= {"fixes": np.zeros((*shape, 2)), "scale": rows[..., :2], "df": rows[..., 2:4]}
    if irregular:
        data["df"] = np.where(rng.random((*shape, 1)) < 0.2, np.inf, data["df"])
        data["angle"] = rng.uniform(0, np.pi, shape)
        data["time"] = np.sort(rng.uniform(0, length - 1, shape)) + length * animal[..., :1]
    if terms:
        data["covariates"] = rng.normal(size=(count, animals, length, terms))
        data["kind"] = rng.integers(0, 2, (*shape, 2))
    return data


def calibrate(pooling, irregular, count, *, animals=3, length=40, seed=1, thorough=False, states=None, terms=0):
    """A table of each quantity's uniformity and coverage, the states' calibration, and the share of converged fits.

    With a number of `states`, it is for the model of real fits.
    """
    method = METHODS[pooling].configure(priors=PRIORS, sampler={"thorough": thorough, "max_sweeps": MAX_SWEEPS})
    if states:
        method = roaming(pooling, states).configure(priors=PRIORS, sampler={})
    data = template(np.random.default_rng(seed), irregular, count, animals, length, terms)
    generate = jax.jit(jax.vmap(lambda key, data: method.generate(key, data, **PRIORS)))
    drawn, truth = jax.device_get(generate(jax.random.split(jax.random.key(seed), count), data))
    path, state = truth.pop("locations"), truth.pop("true_state")
    tracks = Tracks.stacked(**data | drawn)
    fits = method.fitter.sample(method.target, jax.random.key(seed + 1), tracks, animals, paths=True)

    rows = {}
    for name, values in truth.items():
        true = values.reshape(len(fits), -1)[:, 0]  # one member a fit, so that the ranks are independent
        draws = [fit.draws[name][0].ravel() for fit in fits]
        spaced = np.array([each[np.linspace(0, len(each) - 1, BINS - 1).astype(int)] for each in draws])
        ranks = np.bincount((spaced < true[:, None]).sum(1), minlength=BINS)
        lower, upper = np.array([[fit.estimates[name].lower[0], fit.estimates[name].upper[0]] for fit in fits]).T
        rows[name] = stats.chisquare(ranks).pvalue, np.mean((lower < true) & (true < upper))
    shifts = np.split(path.reshape(-1, 2) - tracks.rough_path(), len(fits))
    intervals = [summarise_path(fit.paths.shifts) for fit in fits]
    inside = [(each.lower < true) & (true < each.upper) for each, true in zip(intervals, shifts, strict=True)]
    rows["locations"] = np.nan, np.mean(inside)

    states = pd.DataFrame({"fitted": np.concatenate([fit.state.estimate for fit in fits]), "true": state.ravel()})
    by_level = states.groupby(pd.cut(states["fitted"], np.linspace(1, state.max(), 6), include_lowest=True)).mean()
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["uniform_p", "coverage"])
    return table, by_level, np.mean([fit.state.converged[0] for fit in fits])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pooling", choices=list(METHODS))
    parser.add_argument("times", choices=["regular", "irregular"])
    parser.add_argument("count", type=int, help="data sets of 3 tracks of 40 locations")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--thorough", action="store_true")
    parser.add_argument("--states", type=int, choices=[2, 3], help="for the model of real fits")
    parser.add_argument("--terms", type=int, default=0, help="its covariates")
    options = parser.parse_args()
    with computing():
        *tables, converged = calibrate(
            options.pooling,
            options.times == "irregular",
            options.count,
            **{name: getattr(options, name) for name in ("seed", "thorough", "states", "terms")},
        )
    print(*(table.round(3).to_string() for table in tables), f"converged: {converged:.1%}", sep="\n\n")
