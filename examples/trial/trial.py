"""A randomised trial whose sicker patients drop out. Plain NumPy and SciPy: nothing here is JAX."""

import numpy as np
from scipy import special, stats

from study import Estimate, Study


def simulate(rng, patients=100, effect=0.5, dropout=0.0):
    """In the control arm, the chance of leaving rises with a poor baseline."""
    treated = np.arange(patients) % 2
    baseline = rng.normal(size=patients)
    outcome = effect * treated + 0.8 * baseline + 0.6 * rng.normal(size=patients)
    leaves = (treated == 0) & (rng.random(patients) < 2 * dropout * special.expit(-2 * baseline))
    data = {"treated": treated[~leaves], "baseline": baseline[~leaves], "outcome": outcome[~leaves]}
    return data, {"effect": effect}


def t_test(treated, outcome):
    arms = outcome[treated == 1], outcome[treated == 0]
    test = stats.ttest_ind(*arms, equal_var=False)
    difference = arms[0].mean() - arms[1].mean()
    return {"effect": Estimate(difference, difference / test.statistic, *test.confidence_interval())}


def ancova(treated, baseline, outcome):
    design = np.column_stack([treated, baseline, np.ones_like(baseline)])
    (effect, *_), (squares,), *_ = np.linalg.lstsq(design, outcome)
    df = len(outcome) - 3
    sd = np.sqrt(squares / df * np.linalg.inv(design.T @ design)[0, 0])
    return {"effect": Estimate(effect, sd, *stats.t.interval(0.95, df, effect, sd))}


STUDY = Study(simulate, {"t_test": t_test, "ancova": ancova})
