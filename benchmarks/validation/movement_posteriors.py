"""The Gibbs engine against NUTS on the same NumPyro model, on three short simulated tracks.

python benchmarks/validation/movement_posteriors.py hierarchical irregular
python benchmarks/validation/movement_posteriors.py joint_three roaming
"""

import argparse
from functools import partial

import jax
import numpy as np
import pandas as pd

from study.engines.computing import computing
from study.movement import ROAMING, STUDY

LEVELS = {"n_tracks": 3, "n_locations": 25, "variation": 0.5, "error": "gps", "gps_sd": 1.5}


def compare(pooling, times, *, draws=1000, thorough=False, **levels):
    """For each value: the difference of posterior means in Monte Carlo SEs, and the ratio of posterior SDs.

    For the states: their RMS difference, and the RMS of NUTS's own Monte Carlo SEs.
    """
    study, own = (ROAMING, {"states": 3, "slope": 1.0}) if times == "roaming" else (STUDY, {"fix_times": times})
    data, _ = jax.jit(partial(study.simulate, **LEVELS | own | levels))(jax.random.key(0))
    group, keys = {name: np.asarray(values)[None] for name, values in data.items()}, jax.random.key(1)[None]
    samplers = (
        {"samples": 8 * draws, "thorough": thorough},
        {"engine": "nuts", "samples": draws, "target_accept": 0.9, "attempts": 1},
    )
    gibbs, nuts = (
        study.methods[pooling].configure(priors={}, sampler=sampler).fit(keys, group) for sampler in samplers
    )
    state_rms = np.sqrt(np.mean((gibbs.pop("state").estimate - nuts["state"].estimate) ** 2))
    rows = []
    for name, ours in gibbs.items():
        theirs = nuts[name]
        z = (ours.estimate - theirs.estimate) / np.sqrt(ours.sd**2 / ours.ess + theirs.sd**2 / theirs.ess)
        columns = {"z": z, "sd_ratio": ours.sd / theirs.sd, "nuts_ess": theirs.ess, "nuts_ok": theirs.converged}
        rows.append(pd.DataFrame({label: np.ravel(values) for label, values in columns.items()}).assign(quantity=name))
    return pd.concat(rows).set_index("quantity"), state_rms, np.sqrt(np.mean(nuts["state"].sd ** 2 / nuts["state"].ess))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pooling", choices=list(ROAMING.methods))
    parser.add_argument("times", choices=["regular", "irregular", "roaming"], help="the last is the model of real fits")
    parser.add_argument("--error", choices=["none", "gps", "argos"], default=LEVELS["error"])
    parser.add_argument("--thorough", action="store_true")
    options = parser.parse_args()
    with computing():
        table, state_rms, _ = compare(options.pooling, options.times, thorough=options.thorough, error=options.error)
    print(table.round(2).to_string())
    print(f"RMS of z: {np.sqrt(np.mean(table['z'] ** 2)):.2f}. States differ by {state_rms:.4f} RMS.")
