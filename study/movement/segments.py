"""Where the fitted paths in a table of states break off."""

import numpy as np
import pandas as pd


def segment_starts(states: pd.DataFrame) -> np.ndarray:
    """The positions of the rows that no step leads to, apart from the first: a new animal's, or after a gap."""
    labels = states[["id", "segment"]].to_numpy()
    return np.flatnonzero((labels[1:] != labels[:-1]).any(axis=1)) + 1
