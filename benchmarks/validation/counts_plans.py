"""A plan for the sparrows, beside the same design simulated and fitted in lme4.

Usage: python benchmarks/validation/counts_plans.py FOLDER [REPLICATES]      (needs ../shared, and R with lme4)
A fit and a plan that are in FOLDER/fit and FOLDER/plan already are used as they are.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from counts_likelihoods import COUNTS, SPARROW_GROUPS, r_output

import study

PILOT, MINUTES = COUNTS / "sparrow_provisioning.csv", 90
FORMULA = f"MVisit1 ~ DVDInfoChickNb + ChickAge + {SPARROW_GROUPS}"

if __name__ == "__main__":
    fit, plan, draws = (Path(sys.argv[1], name) for name in ("fit", "plan", "draws.csv"))
    if not fit.exists():
        study.fit_counts(PILOT, FORMULA, exposure="EffectiveTime", out=fit)
    if not (plan / "plan.csv").exists():
        watches = {"exposure_unit": "1min", "length": f"{MINUTES}min", "cost_individual": 50, "cost_observation": 10}
        study.plan(fit, individual="SocialDadID", question="repeatability", rmse=0.05, **watches, out=plan)

    posterior = xr.load_dataset(fit / "posterior.nc", group="posterior").stack(sample=["chain", "draw"])
    columns = [posterior[name].T.to_pandas() for name in ("coefficient", "group_sd")]
    pd.concat(columns, axis=1).assign(row=posterior["sigma"].to_numpy()).to_csv(draws, index=False)
    script = Path(__file__).parents[1] / "peers/counts_plan_lme4.R"
    theirs = r_output(script, PILOT, plan / "layout.csv", draws, (sys.argv[2:] or ["300"])[0], str(MINUTES))
    squares = (theirs["estimate"] - theirs["truth"]) ** 2
    print(pd.read_csv(plan / "plan.csv").query("recommended")[["individuals", "repeats", "rmse", "rmse_mcse"]])
    print(
        f"lme4: RMSE {np.sqrt(squares.mean()):.4f} (Monte Carlo SE {squares.sem() / 2 / np.sqrt(squares.mean()):.4f})"
    )
    print(f"glmer takes {theirs['seconds'].mean():.2f} s a fit")
