"""`fit_counts` by ml and reml beside glmmTMB, on real data, with each family and with random slopes.

Usage: python benchmarks/validation/counts_likelihoods.py [CASE ...]      (needs ../shared, and R with glmmTMB)
"""

import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import study

COUNTS = Path(__file__).parents[3] / "shared/data/counts"
R_FAMILIES = {"poisson_lognormal": "poisson", "negative_binomial": "nbinom2", "binomial_logitnormal": "binomial"}
SPARROW_GROUPS = "(1|SocialDadID) + (1|SocialMumID) + (1|PairID) + (1|BroodRef) + (1|BreedingYear)"
SPARROWS = f"MVisit1 ~ DVDInfoChickNb + ChickAge + offset(log(EffectiveTime)) + {SPARROW_GROUPS}"
OWLS = "SiblingNegotiation ~ FoodTreatment * SexParent + ArrivalTime + offset(logBroodSize)"
WOODPECKERS = "exact_age_chick + sex + habitat + (1|brood_id) + (1|subject)"
WATCHED = "offset(log(usable_video))"
NB = {"family": "negative_binomial"}

CASES = {
    "sleep_reml": ("sleepstudy", "Reaction ~ Days + (Days|Subject)", {"family": "gaussian", "engine": "reml"}),
    "sleep_apart": ("sleepstudy", "Reaction ~ Days + (Days||Subject)", {"family": "gaussian"}),
    "cbpp": ("cbpp", "cbind(incidence, size - incidence) ~ factor(period) + (1|herd)", {"family": "binomial"}),
    "cbpp_rows": ("cbpp", "cbind(incidence, size - incidence) ~ period + (1|herd)", {"family": "binomial_logitnormal"}),
    "owls": ("owls_begging", f"{OWLS} + (1|Nest)", {}),
    "owls_slope": ("owls_begging", f"{OWLS} + (FoodTreatment|Nest)", NB),
    "owls_zeros": ("owls_begging", f"{OWLS} + (1|Nest)", {"family": "poisson", "zero_inflation": "~ 1"}),
    "owls_nb_zeros": ("owls_begging", f"{OWLS} + (1|Nest)", NB | {"zero_inflation": "~ FoodTreatment"}),
    "owls_hurdle": ("owls_begging", f"{OWLS} + (1|Nest)", NB | {"zero_inflation": "~ 1", "truncated": True}),
    "owls_lognormal_hurdle": ("owls_begging", f"{OWLS} + (1|Nest)", {"zero_inflation": "~ 1", "truncated": True}),
    "owls_binary": ("owls_begging", "I(SiblingNegotiation > 0) ~ FoodTreatment + (1|Nest)", {"family": "binomial"}),
    "woodpeckers": ("woodpecker_behaviors", f"feeding_chicks ~ {WOODPECKERS} + {WATCHED}", {}),
    "woodpeckers_tweedie": ("woodpecker_behaviors", f"brooding_min ~ {WOODPECKERS} + {WATCHED}", {"family": "tweedie"}),
    "woodpeckers_gamma": ("woodpecker_behaviors", "usable_video ~ exact_age_chick + (1|brood_id)", {"family": "gamma"}),
    "sparrows": ("sparrow_provisioning", SPARROWS, {}),
    "sparrows_nb": ("sparrow_provisioning", SPARROWS, NB),
    "sparrows_slope": (
        "sparrow_provisioning",
        "MVisit1 ~ ChickAge + offset(log(EffectiveTime)) + (DVDInfoChickNb|SocialDadID) + (1|BroodRef)",
        NB,
    ),
}


def r_output(*arguments):
    return pd.read_csv(io.StringIO(subprocess.check_output(["Rscript", *arguments], text=True)))


def table_named(name):
    if (COUNTS / f"{name}.csv").exists():
        return pd.read_csv(COUNTS / f"{name}.csv")
    return r_output("-e", f"write.csv(lme4::{name}, row.names = FALSE)")


def glmmtmb(table, fit):
    """The same model as this fit's, with our names for its terms."""
    request, family = fit.data.request, fit.data.family
    name = "truncated_" * family.is_truncated + R_FAMILIES.get(family.name, family.name)
    formula = request.formula + " + (1|row)" * family.has_own_effect
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(f"{folder}/data.csv", index=False)
        script, last = Path(__file__).parents[1] / "peers/counts_glmmtmb.R", ["reml"] * (fit.engine == "reml")
        theirs = r_output(script, f"{folder}/data.csv", formula, name, request.zero_inflation or "~0", *last)
    ours = fit.parameters[["quantity", "unit", "estimate", "sd"]]
    ours.loc[len(ours)] = ["log_likelihood", "", fit.log_likelihood or np.nan, np.nan]
    ours, theirs = (
        each.assign(unit=each["unit"].fillna("").str.replace(r"[][()]", "", regex=True)) for each in (ours, theirs)
    )
    return theirs.merge(ours, "left", ["quantity", "unit"], suffixes=("_glmmtmb", ""))


def compared(case):
    name, formula, options = CASES[case]
    table = table_named(name)
    fit = study.fit_counts(table, formula, **{"engine": "ml", "points": 1, **options})
    return fit, glmmtmb(table, fit)


if __name__ == "__main__":
    print("| Case | Converged | Log likelihood | Less glmmTMB's | Coefficients, in SEs | SEs | Others | Seconds |")
    for case in sys.argv[1:] or CASES:
        began = time.process_time()
        fit, both = compared(case)
        gap, is_fixed = both["estimate"] - both["estimate_glmmtmb"], both["quantity"].str.endswith("coefficient")
        others = gap / both["estimate_glmmtmb"].abs().clip(lower=1)
        gaps = (gap / both["sd"])[is_fixed], (both["sd"] / both["se"] - 1)[is_fixed], others[~is_fixed][:-1]
        cells = [case, fit.converged, f"{fit.log_likelihood:.3f}", f"{gap.iloc[-1]:.1e}"]
        cells += [f"{each.abs().max(skipna=False):.1e}" for each in gaps] + [f"{time.process_time() - began:.0f}"]
        print("|", " | ".join(map(str, cells)), "|", *fit.notes[: not fit.converged], flush=True)
