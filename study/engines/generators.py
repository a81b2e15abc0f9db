"""NumPy's and Python's generators, seeded from a replicate's key."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np


def generator(words: np.ndarray) -> np.random.Generator:
    """The NumPy generator for one key."""
    return np.random.Generator(np.random.PCG64(words))


def seed_global_generators(words: np.ndarray) -> None:
    """Libraries such as SciPy and scikit-learn draw from these unless told otherwise."""
    np.random.seed(words)
    random.seed(words.tobytes())


@contextmanager
def global_generators_restored() -> Iterator[None]:
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
