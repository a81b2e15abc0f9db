"""The movement engine beside JAGS and NumPyro's NUTS, on one core, with compilation apart.

Usage: python benchmarks/movement.py [--no-peers] [--keep FOLDER] [--sizes] [--sweeps]
The peers take about seven minutes: --keep saves their results in a folder, and uses those that are there. --sizes adds
simulated data of other shapes, and --sweeps the cost of covariates and a third state in the model of real fits.
With --no-peers it needs only JAX and NumPyro. Times are of the processor.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

os.environ.setdefault("PJRT_NPROC", "1")
sys.path.append(str(Path(__file__).resolve().parents[1]))

import jax
import numpy as np

from study.engines.diagnostics import summarise
from study.movement import ROAMING, STUDY
from study.movement.argos import ARGOS
from study.movement.studies.catalogue import METHODS, roaming
from study.movement.tracks import Tracks

PEERS = Path(__file__).parent / "peers"
TRACKS = Path(__file__).parents[1] / "tests/data/simulated_tracks.csv"
COMPARED = "gamma1", "gamma2", "theta1", "theta2", "alpha11", "alpha21", "sigma_x", "sigma_y"
# Each peer's command, its warm-up and draws, and the speed-up that we aim for.
COMMANDS = {
    "JAGS": (["Rscript", PEERS / "movement_jags.R"], 500, 2500, 1000),
    "NUTS": ([sys.executable, PEERS / "movement_nuts.py"], 500, 500, 200),
}
SHAPES = (
    ("joint", {"n_tracks": 50}),
    ("separate", {"n_tracks": 50}),
    ("hierarchical", {"n_tracks": 10, "variation": 0.5}),
    ("joint", {"n_tracks": 10, "fix_times": "irregular", "fixes_per_step": 2}),
    ("joint", {"n_tracks": 3, "n_locations": 5000}),
    ("joint", {"n_tracks": 500, "n_locations": 40}),
    ("separate", {"n_tracks": 500, "n_locations": 40}),
)


def reference_tracks():
    table = np.genfromtxt(TRACKS, delimiter=",", names=True, dtype=None).reshape(10, 200)
    classes = np.array([ARGOS[name] for name in table["lc"].ravel()]).reshape(10, 200, -1)
    fixes, (animal, index) = np.stack([table["x"], table["y"]], axis=-1), np.indices(table.shape)
    data = {"animal": animal, "first": index == 0, "fixes": fixes, "scale": classes[..., :2], "df": classes[..., 2:4]}
    return data | {"step_length": np.median(np.linalg.norm(np.diff(fixes, axis=1), axis=-1), axis=1)}


def measure(method, data, repeats):
    """Seconds of compilation, seconds a data set, worst ESS and the share converged, of fits with default settings.

    The first run compiles. The ESS is each parameter's mean over the other runs and the animals, at its worst.
    """
    group = {name: np.asarray(values)[None] for name, values in data.items()}
    seconds, fits = [], []
    for seed in [0, *range(repeats)]:
        began = time.process_time()
        fits.append(method.fit(jax.random.split(jax.random.key(seed), 1), group))
        seconds.append(time.process_time() - began)
    ess = min(np.mean([fit[name].ess for fit in fits[1:]]) for name in COMPARED)
    converged = np.mean([fit["gamma1"].converged for fit in fits[1:]])
    return seconds[0] - seconds[1], np.mean(seconds[1:]), ess, converged


def run_peer(name, folder):
    """Seconds of compilation, seconds of warm-up and sampling, and worst ESS."""
    command, warmup, draws, _ = COMMANDS[name]
    times = folder / f"{name}.txt"
    if not times.exists():
        times.write_bytes(subprocess.check_output([*command, TRACKS, folder / name, "10", f"{warmup}", f"{draws}"]))
    chain = np.loadtxt(folder / f"{name}.draws.csv", delimiter=",", skiprows=1).T[:, None]
    return *map(float, re.findall(r"_s=(\S+)", times.read_text())), summarise(chain).ess.min()


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def figures(compiling, seconds, ess):
    return f"{compiling:.1f}", f"{seconds:.2f}", f"{ess:.0f}", f"{ess / seconds:.3g}"


def side_by_side(peers, folder):
    header("Engine", "Compile (s)", "Run (s)", "Worst ESS", "ESS a second", "Our speed-up", "Target")
    compiling, seconds, ess, _ = measure(METHODS["joint"], reference_tracks(), repeats=8)
    row("gibbs", *figures(compiling, seconds, ess), "", "")
    for name in peers:
        peer = run_peer(name, folder)
        row(name, *figures(*peer), f"{ess / seconds * peer[1] / peer[2]:,.0f}", f"{COMMANDS[name][-1]:,}")


def other_sizes():
    header("Pooling", "Data", "Compile (s)", "Run (s)", "Worst ESS", "ESS a second", "Converged")
    for pooling, levels in SHAPES:
        data, _ = jax.jit(partial(STUDY.simulate, **levels))(jax.random.key(0))
        *measured, converged = measure(METHODS[pooling], data, repeats=1)
        described = " ".join(f"{name}={level}" for name, level in levels.items())
        row(pooling, described, *figures(*measured), f"{converged:.1%}")


def sweep_costs():
    header("States", "Covariates", "ms a sweep")
    data, _ = jax.device_get(jax.jit(partial(ROAMING.simulate, states=3))(jax.random.key(0)))
    tracks = Tracks.flattened(**data)
    for states, terms in ((2, 0), (2, 3), (3, 0), (3, 3)):
        method = roaming("hierarchical", states).configure(priors={}, sampler={"max_sweeps": 400})
        covariates = np.random.default_rng(0).normal(size=(len(tracks.first), terms)) if terms else None
        marks = []

        def note(headway, marks=marks):
            marks.append((time.process_time(), headway.sweeps))

        own = tracks._replace(covariates=covariates)
        method.fitter.sample(method.target, jax.random.key(0), own, len(tracks.step_length), report=note)
        seconds, sweeps = np.subtract(marks[-1], marks[0])
        row(f"{states}", f"{terms}", f"{1000 * seconds / sweeps:.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    parser.add_argument("--sizes", action="store_true")
    parser.add_argument("--sweeps", action="store_true")
    arguments = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}")
    available = [name for name, (command, *_) in COMMANDS.items() if shutil.which(command[0])]
    with tempfile.TemporaryDirectory() as scratch:
        (kept := arguments.keep or Path(scratch)).mkdir(exist_ok=True)
        side_by_side([] if arguments.no_peers else available, kept)
    if arguments.sizes:
        other_sizes()
    if arguments.sweeps:
        sweep_costs()
