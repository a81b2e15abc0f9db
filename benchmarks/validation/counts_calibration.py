"""Simulation-based calibration of `Mixed`, through the runner, for each family that it adds and for random slopes.

Usage: python benchmarks/validation/counts_calibration.py FOLDER [REPLICATES] [METHOD ...]
The priors are narrower than the defaults, under which most data sets would be all zeros or in the millions.
"""

import sys
from pathlib import Path

import numpy as np

import study

PRIORS = {"intercept_sd": 1.0, "slope_sd": 0.4, "sigma_sd": 0.5, "group_sd": 0.5, "zero_sd": 1.0}
MODELS = {
    "gaussian_slopes": ("y ~ x + (x|group)", "gaussian", {}),
    "binary": ("I(y > 2) ~ x + (1|group)", "binomial", {}),
    "binomial": ("cbind(y, 6 - y) ~ x + (1|group)", "binomial_logitnormal", {}),
    "poisson_slopes": ("y ~ x + (x||group)", "poisson", {}),
    "zero_inflated": ("y ~ x + (1|group)", "poisson", {"zero_inflation": "~ 1"}),
    "truncated": ("y ~ x + (1|group)", "negative_binomial", {"truncated": True}),
    "hurdle": ("y ~ x", "poisson_lognormal", {"zero_inflation": "~ x", "truncated": True}),
}


def simulate(rng):
    """Only the layout matters: each method draws its own responses."""
    return {"y": 1 + np.arange(72) % 5, "x": rng.normal(size=72), "group": np.arange(12).repeat(6)}, {}


if __name__ == "__main__":
    folder, *words = sys.argv[1:]
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in [word for word in words if not word.isdigit()] or MODELS:
        formula, family, options = MODELS[name]
        method = study.Mixed(formula, family, priors=PRIORS, **options)
        settings = {"replicates": int(next(filter(str.isdigit, words), 500)), "figures": [], "quiet": True}
        store = Path(folder, f"{name}.zarr")
        study.run(
            study.Study(simulate, {name: method}), mode="calibration", out=store, cluster={"workers": 1}, **settings
        )
        print(study.table(store).to_string(), flush=True)
