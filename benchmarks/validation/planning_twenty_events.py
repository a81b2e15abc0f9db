"""Where do 20 events an observation suffice, and where are they the best buy? About three minutes of one core.

python benchmarks/validation/planning_twenty_events.py FOLDER
"""

import sys
from pathlib import Path

import pandas as pd

import study
from study.counts.plan.problem import stated_study
from study.counts.plan.question import CountScenario

RULE, ENDLESS, NEAR = 20, 100_000, 1.25
EVENTS = (2, 3, 5, 8, 12, RULE, 30, 50, 80, 120, 200, 300, 500, 1000)
CVS = (0.1, 0.2, 0.3, 0.5, 1.0)
# The question, individuals, repeats, and the true R² or repeatability.
STUDIES = (
    ("response", 100, 1, 0.5),
    ("response", 100, 1, 0.1),
    ("predictor", 100, 1, 0.5),
    ("repeatability", 33, 3, 0.5),
)
SETTING_UP = (2, 20, 200)  # the cost of an observation, in events' worth of watching


def measures(store, question, truth, cells, **factors):
    """At one event an hour, so that the hours are the events."""
    quantity, tables = "repeatability" if question == "repeatability" else "r2", []
    options = {"replicates": 1024, "figures": [], "cluster": {"workers": 1}, "quiet": True}
    for cv in CVS:
        plan = stated_study(question, CountScenario(rate=1.0, cv=cv, **{quantity: truth}))
        table = study.table(study.run(plan, factors=factors, cells=cells, out=f"{store}_{cv}.zarr", **options))
        tables.append(table[table["quantity"] == quantity].assign(cv=cv))
    return pd.concat(tables)


def enough(folder):
    print(f"study, CV, bias and RMSE at {RULE} events, RMSE without stochastic error, events to come within 25% of it")
    for question, individuals, repeats, truth in STUDIES:
        cells = [{"hours": float(events)} for events in (*EVENTS, ENDLESS)]
        sizes = {"individuals": float(individuals), "individual_slots": individuals, "repeats": float(repeats)}
        table = measures(folder / f"{question}_{truth}", question, truth, cells, **sizes, repeat_slots=repeats)
        for cv, rows in table.set_index("hours").sort_index().groupby("cv"):
            rule, limit = rows.loc[RULE], rows.loc[ENDLESS, "rmse"]
            needed = rows.index[rows["rmse"] <= NEAR * limit][0]
            print(f"{question} {truth}, {cv}, {rule['bias']:.3f}, {rule['rmse']:.3f}, {limit:.3f}, {needed:g}")
            print(f"    at {RULE} events, {rule['n_unconverged']} unconverged and {rule['n_failed']} failed")


def best_buy(folder):
    print(f"cost of an observation, CV, events with the least RMSE, that RMSE, RMSE of 100 observations of {RULE}")
    for cost in SETTING_UP:
        affordable = {events: 100 * (cost + RULE) // (cost + events) for events in EVENTS}
        cells = [
            {"hours": float(events), "individuals": float(n), "individual_slots": 192 if n <= 192 else 576}
            for events, n in affordable.items()
            if n >= 10
        ]
        table = measures(folder / f"cost_{cost}", "response", 0.5, cells, repeats=1.0, repeat_slots=1)
        for cv, rows in table.set_index("hours").groupby("cv"):
            print(f"{cost}, {cv}, {rows['rmse'].idxmin():g}, {rows['rmse'].min():.3f}, {rows.loc[RULE, 'rmse']:.3f}")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    enough(folder)
    best_buy(folder)
