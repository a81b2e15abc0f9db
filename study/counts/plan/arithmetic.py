"""What can be said of an observation's length without simulating (Pick et al.)."""

import numpy as np
import pandas as pd

from ...analysis.report.display import rounded
from ...definition import INTERVAL
from ...io.durations import in_words
from ...io.numbers import significant
from ...planning.pilot import Pilot
from ...planning.problem import Aside
from ..scales import biological_share

RULE_OF_THUMB = 20


def arithmetic(pilot: Pilot, hours: np.ndarray) -> Aside:
    """The length that gives 20 events, and the biological share of the variance at each length."""
    possible = biological_share(np.outer(hours, pilot.possible("rate")), pilot.possible("cv"))
    median, lower, upper = np.quantile(possible, (0.5, *INTERVAL), axis=1)
    rate, cv = pilot.values["rate"], pilot.values["cv"]
    columns = {"events": hours * rate, "biological_share": median}
    if {"rate", "cv"} & set(pilot.draws):
        columns |= {"lower": lower, "upper": upper}
    table = pd.DataFrame({"length": map(in_words, hours), **columns})
    sentence = (
        f"At {significant(rate, 3)} events an hour and an expected CV of {cv:.2g}, {RULE_OF_THUMB} events take "
        f"{in_words(RULE_OF_THUMB / rate)}, and then {biological_share(RULE_OF_THUMB, cv):.0%} of the variance in "
        "counts is biological."
    )
    return Aside("Length of an observation", sentence, rounded(table, {**dict.fromkeys(columns, 2), "events": 3}))
