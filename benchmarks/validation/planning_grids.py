"""Do plans meet their targets, at nearly the least cost, for a fraction of the fits of an exhaustive grid?

    python benchmarks/validation/planning_grids.py FOLDER [SETTING ...]

Each setting has one grid over every candidate, with a seed that no plan uses and measures computed here. It poses one
problem with a budget and three with targets, whose costs and targets are drawn at random. A grid's cheapest design is
usually a lucky one, so designs near a target get more replicates until it is plain on which side they lie. Finished
settings and their grids are kept in FOLDER; delete a setting's CSV to plan it again.
 Each takes two to four minutes of one core.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from distributed import LocalCluster

import study
from study.design.seeds import Keys
from study.engines.computing import computing
from study.planning.aims import Rmse
from study.planning.planner import design_of
from study.runner.fitting import Fitter

WOODPECKERS = Path(__file__).resolve().parents[3] / "shared/data/counts/woodpecker_behaviors.csv"
GRID_SEED, MOST_REPLICATES, PLAINLY = 1_000_003, 8192, 2.5
# The options of a plan, the grid's replicates, and the measures of the three targets.
SETTINGS = {
    "repeatability": (
        {"rate": 6, "cv": 0.5, "repeatability": 0.5, "individuals": "10:64", "repeats": "2:3", "length": "45min:8h"},
        512,
        ("rmse", "interval_width", "rmse"),
    ),
    "weak_repeatability": (
        {"rate": 40, "cv": 0.3, "repeatability": 0.25, "individuals": "20:64"}
        | {"repeats": "2,3,4,6", "length": "30min:6h"},
        256,
        ("interval_width", "rmse", "interval_width"),
    ),
    "paper": (
        {"rate": 10, "cv": 0.3, "r2": 0.5, "individuals": "20:190", "length": "30min:8h"},
        1536,
        ("bias", "rmse", "interval_width"),
    ),
    "long_watches": (
        {"rate": 30, "cv": 0.6, "r2": 0.1, "individuals": "20:190", "length": "5min:12h"},
        512,
        ("rmse", "power", "interval_width"),
    ),
    "small_effect": (
        {"rate": 2, "cv": 0.8, "r2": 0.05, "individuals": "30:500", "length": "1h:12h"},
        512,
        ("power", "power", "rmse"),
    ),
    "rare_events": (
        {"rate": 0.5, "cv": 1.2, "r2": 0.7, "individuals": "15:190", "length": "1h:24h"},
        1536,
        ("rmse", "bias", "interval_width"),
    ),
    "changing_covariate": (
        {"rate": 12, "cv": 0.4, "r2": 0.15, "repeatability": 0.6, "covariate": "observation", "individuals": "15:64"}
        | {"repeats": "1:3", "length": "20min:90min"},
        384,
        ("power", "rmse", "power"),
    ),
    "predictor": (
        {"rate": 20, "cv": 0.5, "r2": 0.25, "question": "predictor", "individuals": "12:64", "length": "10min:3h"},
        512,
        ("power", "rmse", "interval_width"),
    ),
    "woodpeckers": (
        {"pilot": WOODPECKERS, "formula": "feeding_chicks ~ (1|subject)", "exposure": "usable_video"}
        | {"exposure_unit": "1min", "individuals": "15:64", "repeats": "2:3", "length": "20min:4h"},
        384,
        ("rmse", "interval_width", "rmse"),
    ),
}


class Grid:
    """Every candidate's losses, whose means give the measures."""

    def __init__(self, problem, replicates, kept):
        design, (places, *_) = design_of(problem, seed=GRID_SEED, replicates=replicates)
        self.fitter, self.quantities = Fitter(design.study, design.methods, Keys(GRID_SEED)), problem.quantities
        self.cells = [design.cells[place] for place in places]
        self.losses = (
            pd.read_pickle(kept) if kept.exists() else [self.simulate(c, range(replicates)) for c in self.cells]
        )
        self.fits = replicates * len(self.cells)
        self.first = (
            pd.DataFrame([losses[:replicates].mean() for losses in self.losses]).abs().eval("rmse = rmse ** 0.5")
        )
        """The plain grid's measures."""

    def simulate(self, levels, replicates):
        (method,) = self.fitter.methods
        with computing():
            simulated = self.fitter.simulator.replicates(levels, replicates)
            fits = self.fitter.estimates(method, self.fitter.keys.words(levels, replicates, method), simulated)
        own = fits[self.quantities[Rmse]]
        error = own.estimate - simulated.truth[self.quantities[Rmse]]
        losses = {"rmse": error**2, "bias": error, "interval_width": own.upper - own.lower}
        if "effect" in fits:
            losses["power"] = 1.0 * ((fits["effect"].lower > 0) | (fits["effect"].upper < 0))
        return pd.DataFrame(losses)

    def extend(self, candidate, replicates):
        if (done := len(self.losses[candidate])) < replicates:
            more = self.simulate(self.cells[candidate], range(done, replicates))
            self.losses[candidate] = pd.concat([self.losses[candidate], more])

    def value(self, candidate, measure):
        """The measure, in size, and its Monte Carlo SE."""
        mean, error = self.losses[candidate][measure].mean(), self.losses[candidate][measure].sem()
        return (mean**0.5, error / (2 * mean**0.5)) if measure == "rmse" else (abs(mean), error)

    def shortfall(self, candidate, measure, target):
        """In Monte Carlo SEs; negative where the target is met."""
        value, error = self.value(candidate, measure)
        return (target - value if measure == "power" else value - target) / max(error, 1e-9)

    def meets(self, candidate, measure, target):
        most = MOST_REPLICATES * (2 if measure == "bias" else 1)
        while abs(self.shortfall(candidate, measure, target)) < PLAINLY and len(self.losses[candidate]) < most:
            self.extend(candidate, min(2 * len(self.losses[candidate]), most))
        return self.shortfall(candidate, measure, target) <= 0


def random_costs(generator, options):
    """An observation of 10 events costs about as much in watching as in setting up, give or take a lot."""
    amounts = generator.lognormal(np.log([30, 10, options.get("rate", 5)]), 1.2)
    return {
        f"cost_{name}": float(f"{x:.2g}")
        for name, x in zip(("individual", "observation", "hour"), amounts, strict=True)
    }


def with_budget(plan_with, options, replicates, kept, generator):
    """The first problem, and the grid. Its best within the budget is the best of ten, all with more replicates."""
    costs = random_costs(generator, options)
    plan = plan_with(budget=50 * sum(costs.values()), **costs)
    grid, chosen = Grid(plan.problem, replicates, kept), plan.design.name
    affordable = plan.table.index[plan.table["cost"] <= plan.problem.aim.budget]
    finalists = [chosen, *grid.first.loc[affordable, "rmse"].nsmallest(10).index]
    for candidate in finalists:
        grid.extend(candidate, MOST_REPLICATES // 2)
    values = [grid.value(candidate, "rmse")[0] for candidate in finalists]
    return grid, {"measure": "budget", **costs, "value": values[0], "excess": values[0] / min(values) - 1}, plan


def with_target(plan_with, options, grid, measure, generator):
    share = generator.uniform(0.15, 0.55)  # of the designs, roughly, that are good enough
    target = min(float(f"{grid.first[measure].quantile(1 - share if measure == 'power' else share):.2g}"), 0.95)
    costs = random_costs(generator, options)
    plan = plan_with(**{measure: target}, **costs)
    chosen, cost = plan.design.name, plan.table["cost"]
    grid.extend(chosen, MOST_REPLICATES)
    optimum = next(candidate for candidate in cost.index if grid.meets(candidate, measure, target))
    found = {"value": grid.value(chosen, measure)[0], "shortfall": grid.shortfall(chosen, measure, target)}
    return {"measure": measure, "target": target, **costs, **found, "excess": cost[chosen] / cost[optimum] - 1}, plan


def compare(name, kept, address):
    options, replicates, measures = SETTINGS[name]
    generator = np.random.default_rng(list(name.encode()))

    def plan_with(**more):
        return study.plan_counts(**options, **more, seed=int(generator.integers(10**6)), cluster=address, quiet=True)

    grid, *first = with_budget(plan_with, options, replicates, kept, generator)
    rows = []
    for row, plan in [first, *(with_target(plan_with, options, grid, each, generator) for each in measures)]:
        design = plan.design[["individuals", "repeats", "hours"]]
        sizes = {"designs": len(grid.cells), "fits": plan.fits, "share_of_grid": plan.fits / grid.fits}
        rows.append({"setting": name, **row, **design, "succeeded": plan.succeeded, **sizes})
    pd.to_pickle(grid.losses, kept)
    return pd.DataFrame(rows)


def summarise(folder):
    rows = pd.concat(map(pd.read_csv, sorted(folder.glob("*.csv"))), ignore_index=True)
    print(rows.to_string(index=False, float_format="{:.3g}".format))
    targets, budgets = rows[rows["measure"] != "budget"], rows[rows["measure"] == "budget"]
    checks = {
        "meet the target within 2 Monte Carlo SEs": targets["succeeded"] & (targets["shortfall"] < 2),
        "meet it outright": targets["shortfall"] <= 0,
        "cost at most 10% over the optimum": targets["excess"] <= 0.1 + 1e-9,
        "use under a fifth of the grid's fits": targets["share_of_grid"] < 0.2,
    }
    for check, passed in checks.items():
        print(f"{passed.sum()} of {len(targets)} {check}")
    spreads = {
        "Cost over the optimum": targets["excess"],
        "Share of the grid's fits": targets["share_of_grid"],
        "With a budget, RMSE over the best": budgets["excess"],
    }
    for what, values in spreads.items():
        print(f"{what}: median {values.median():.1%}, most {values.max():.1%}")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    # A worker in this process shares its compiled code with the grid and with every plan.
    pages = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", host="127.0.0.1", **pages
    ) as cluster:
        for name in sys.argv[2:] or SETTINGS:
            if not (folder / f"{name}.csv").exists():
                rows = compare(name, folder / f"{name}.pickle", cluster.scheduler_address)
                rows.to_csv(folder / f"{name}.csv", index=False)
    summarise(folder)
