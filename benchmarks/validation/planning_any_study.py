"""Plans for problems whose answers are known, and one sample size beside SimDesign's SimSolve.

usage: python benchmarks/validation/planning_any_study.py [problems] [simsolve]

The trial has clinics, patients in each, and visits by each. Its t test on the clinics' means is simulated from its
sufficient statistics, so that power, RMSE and interval width all have closed forms.
"""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc
from scipy import special, stats

import study

SEEDS = 12


def standard_error(clinics, patients, visits, icc, retest):
    return 2 * ((icc + (1 - icc) * (retest + (1 - retest) / visits) / patients) / clinics) ** 0.5


def simulate(key, clinics=20.0, patients=1.0, visits=1.0, effect=0.3, icc=0.1, retest=0.5):
    of_mean, of_spread = jax.random.split(key)
    error, freedom = standard_error(clinics, patients, visits, icc, retest), clinics - 2
    spread = error * jnp.sqrt(jax.random.chisquare(of_spread, freedom) / freedom)
    return {"mean": effect + error * jax.random.normal(of_mean), "se": spread, "freedom": freedom}, {"effect": effect}


def t_test(mean, se, freedom):
    p_value = betainc(freedom / 2, 0.5, freedom / (freedom + (mean / se) ** 2))
    return {"effect": study.Estimate(mean, se, p_value=p_value)}


STUDY = study.Study(simulate, {"t": study.Compiled(t_test)})


def shortfall(aim, target, clinics, patients=1, visits=1, *, effect, icc, retest):
    """By how much a design misses the target in its worst scenario; negative if it meets it."""
    error, freedom = standard_error(clinics, patients, visits, max(np.atleast_1d(icc)), retest), clinics - 2
    if aim == "power":
        return target - stats.nct.sf(stats.t.isf(0.025, freedom), freedom, effect / error)
    mean_spread = np.sqrt(2 / freedom) * np.exp(special.gammaln((freedom + 1) / 2) - special.gammaln(freedom / 2))
    return (error if aim == "rmse" else 2 * stats.norm.isf(0.025) * error * mean_spread) - target


def problems():
    random = np.random.default_rng(1)
    for number in range(12):
        aim = ("power", "power", "rmse", "interval_width")[number % 4]
        effort = {"clinics": "6:120:2", "patients": "1:60:1"} | ({"visits": "1:6:1"} if number >= 6 else {})
        effect, icc = round(random.uniform(0.3, 0.6), 2), round(random.uniform(0.02, 0.15), 2)
        factors = {"effect": effect, "icc": [icc / 2, icc] if number % 3 == 0 else icc, "retest": 0.4}
        target = {"power": random.choice([0.8, 0.9]), "rmse": effect / 3, "interval_width": 1.2 * effect}[aim]
        prices = np.round(random.lognormal([6, 3, 1.5], 0.6))
        cost = "clinics * ({:g} + patients * ({:g} + {:g} * visits))".format(*prices)
        plan = study.plan(STUDY, effort=effort, cost=cost, factors=factors, seed=number, quiet=True, **{aim: target})
        grid = np.meshgrid(np.arange(6, 121, 2), np.arange(1, 61), np.arange(1, 7) if number >= 6 else [1])
        costs = grid[0] * (prices[0] + grid[1] * (prices[1] + prices[2] * grid[2]))
        least = costs[shortfall(aim, target, *grid, **factors) <= 0].min()
        missed = (
            shortfall(aim, target, *plan.design[list(effort)].astype(float), **factors) / plan.design[f"{aim}_mcse"]
        )
        print(
            f"{number:2} {aim:14} {len(effort)} efforts: {plan.verdict}, cost {plan.design['cost'] / least - 1:+.1%}, "
            f"short of the target by {missed:+.1f} Monte Carlo SEs, {plan.fits:,} fits",
            flush=True,
        )


def simsolve():
    """Both find the size of an arm for an effect of 0.3, from 10 to 500."""
    factors, sizes = {"effect": 0.3, "icc": 0.0, "retest": 1.0}, np.arange(20.0, 1001)
    root = np.interp(0, -shortfall("power", 0.8, sizes, **factors), sizes) / 2
    script = Path(__file__).parents[1] / "peers" / "sample_size_simsolve.R"
    theirs = np.loadtxt(subprocess.check_output(["Rscript", script, str(SEEDS), "60"], text=True).splitlines())
    options = {"effort": {"clinics": "20:1000:2"}, "factors": factors, "power": 0.8, "quiet": True}
    plans = [study.plan(STUDY, seed=seed, **options) for seed in range(SEEDS)]
    curves = [(np.maximum.accumulate(plan.table["predicted"]), plan.table["clinics"] / 2) for plan in plans]
    ours = {
        "our smoothed curve": [
            (np.interp(0.8, *c), p.search.reached.sum()) for c, p in zip(curves, plans, strict=True)
        ],
        "our recommendation": [(plan.design["clinics"] / 2, plan.fits) for plan in plans],
    }
    for name, found in {"SimSolve": theirs, **ours}.items():
        sizes, fits = np.transpose(found)
        error = np.sqrt(np.mean((sizes - root) ** 2))
        print(f"{name}: mean {sizes.mean():.1f} against {root:.1f}, RMSE {error:.2f}, {fits.mean():,.0f} fits")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("problems", "simsolve"):
        {"problems": problems, "simsolve": simsolve}[part]()
