"""Whether a fit's 95% intervals for an animal's position hold the true one.

    python benchmarks/validation/movement_coverage.py tag LOCATIONS.csv 6h
    python benchmarks/validation/movement_coverage.py finer gps

`tag` fits the Argos fixes of a Wildlife Computers file, and takes its FastGPS fixes for the truth. `finer` simulates
the paper's model at a step of an hour, with a fix about every two, and fits it at six.
"""

import argparse
from functools import partial

import jax
import numpy as np
import pandas as pd
from pyproj import Proj

import study
from study.engines.computing import computing
from study.movement.argos import ARGOS
from study.movement.reader import read_tracks
from study.movement.simulator import simulate

PLANE = Proj("+proj=stere +lon_0=70 +lat_0=-55")
GPS_SD = 0.03
ENDS = "lower", "upper"


def held(fitted, true):
    """The share of true longitudes, and of latitudes, that lie within the fitted limits."""
    known = fitted["lon"].notna().to_numpy()
    inside = [true[name].to_numpy()[known] - fitted[f"{name}_{end}"][known] for name in ("lon", "lat") for end in ENDS]
    return [float(((above >= 0) & (below <= 0)).mean()) for above, below in (inside[:2], inside[2:])]


def of_a_tag(file, step, **options):
    rows = pd.read_csv(file)
    gps = read_tracks(rows[rows["Type"] == "FastGPS"]).fixes
    fit = study.fit_tracks(rows[rows["Type"] == "Argos"], step, at=gps[["id", "date"]], compare=False, **options)
    return fit, {f"{len(gps):,} FastGPS fixes": held(fit.at, gps)}


def of_finer_tracks(error, *, tracks=2, hours=3000, **options):
    levels = {"sigma_x": 1.0, "sigma_y": 1.0, "alpha11": 0.98, "alpha21": 0.02, "delta_gamma": 0.8, "gps_sd": GPS_SD}
    with computing():
        simulated = partial(simulate, error=error, n_tracks=tracks, n_locations=hours, fix_times="irregular", **levels)
        data, truth = jax.device_get(jax.jit(simulated)(jax.random.key(options.get("seed", 0))))

    def table(time, places):
        lon, lat = PLANE(*(1000 * places.reshape(-1, 2).T), inverse=True)
        animal, hour = np.divmod(time.ravel(), hours)
        dates = pd.Timestamp("2020") + pd.to_timedelta((hour * 3600).round(), "s")
        return pd.DataFrame({"id": animal.astype(int), "date": dates, "lon": lon, "lat": lat})

    classes = {each.scale_x: name for name, each in ARGOS.items()} | {GPS_SD: "G"}
    fixes = table(data["time"], data["fixes"]).assign(lc=pd.Series(data["scale"][..., 0].ravel()).map(classes))
    true = table(np.arange(tracks * hours), truth["locations"])
    fixes = fixes.sample(frac=0.5, random_state=0)
    fit = study.fit_tracks(fixes, "6h", at=true[["id", "date"]], compare=False, **options)
    on_grid = (true["date"].dt.hour % 6 == 0).to_numpy()
    return fit, {"the fit's locations": held(fit.at[on_grid], true[on_grid]), "every hour": held(fit.at, true)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["tag", "finer"])
    parser.add_argument("words", nargs="+")
    parser.add_argument("--max-sweeps", type=int)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    check = of_a_tag if given.kind == "tag" else of_finer_tracks
    fit, shares = check(*given.words, max_sweeps=given.max_sweeps, seed=given.seed, quiet=True)
    print(fit.parameters.round(3).to_string(index=False), f"Converged: {fit.converged}", sep="\n")
    for name, (east, north) in shares.items():
        print(f"Of {name}: {east:.1%} in longitude, {north:.1%} in latitude")
