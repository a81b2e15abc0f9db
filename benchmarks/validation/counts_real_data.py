"""`fit_counts` with default settings on three real data sets, beside glmmTMB and Pick et al.'s Figure 3.

Usage: python benchmarks/validation/counts_real_data.py [glmmtmb] [lendvai]      (needs ../shared, and R with glmmTMB)
"""

import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import study

SHARED = Path(__file__).parents[3] / "shared"


def lendvai(bins):
    """Visits in periods of so many 15-minute bins, as in the paper: each parent is an individual."""
    wide = pd.read_csv(SHARED / "data/counts/lendvai_tree_swallow_wide.csv")
    visits = np.concatenate([wide.filter(regex=rf"^{sex}\d").to_numpy()[:, 14:55] for sex in "FM"])
    visits = visits[:, 41 % bins :].reshape(len(visits), -1, bins).sum(2)
    return pd.DataFrame({"bird": np.indices(visits.shape)[0].ravel(), "visits": visits.ravel()})


def beside_glmmtmb(table, formula, family):
    fit = study.fit_counts(table, formula, family=family)
    both = runpy.run_path(str(Path(__file__).with_name("counts_likelihoods.py")))["glmmtmb"](table, fit)[:-1]
    both["gap_in_sd"] = (both["estimate"] - both["estimate_glmmtmb"]) / both["sd"]
    print(f"\n{formula} ({family}); converged: {fit.converged}\n{both.round(3).to_string()}", flush=True)


def glmmtmb():
    woodpeckers = pd.read_csv(SHARED / "data/counts/woodpecker_behaviors.csv")
    terms = "exact_age_chick + sex + habitat + offset(log(usable_video)) + (1|brood_id) + (1|subject)"
    beside_glmmtmb(woodpeckers, f"feeding_chicks ~ {terms}", "poisson_lognormal")
    beside_glmmtmb(woodpeckers, f"brooding_min ~ {terms}", "tweedie")
    owls = pd.read_csv(SHARED / "data/counts/owls_begging.csv")
    for family in ("poisson_lognormal", "negative_binomial"):
        terms = "FoodTreatment * SexParent + ArrivalTime + offset(logBroodSize) + (1|Nest)"
        beside_glmmtmb(owls, f"SiblingNegotiation ~ {terms}", family)
    beside_glmmtmb(lendvai(4), "visits ~ 1 + (1|bird)", "poisson_lognormal")


def observation_periods():
    icc, cv = (pd.read_csv(SHARED / f"reference/lendvai_{name}.csv", index_col="time") for name in ("icc", "cv"))
    print("\n| Minutes | Naive | Paper's | Naive CV | Paper's | Observed scale | Expected scale | CV_B | Converged |")
    for bins in (1, 2, 4, 8, 12, 16, 20):
        fit = study.fit_counts(lendvai(bins), "visits ~ 1 + (1|bird)")
        rows = fit.parameters.set_index("quantity")
        naive = [rows.estimate["repeatability_naive"], icc.ICC[15 * bins], rows.estimate["cv_naive"], cv.cv[15 * bins]]
        ours = rows.loc[["repeatability_observed", "repeatability_expected", "cv_b"]].itertuples()
        cells = [f"{value:.4f}" for value in naive] + [
            f"{r.estimate:.2f} ({r.lower:.2f} to {r.upper:.2f})" for r in ours
        ]
        print("|", " | ".join([str(15 * bins), *cells, str(fit.converged)]), "|", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["glmmtmb", "lendvai"]:
        {"glmmtmb": glmmtmb, "lendvai": observation_periods}[part]()
