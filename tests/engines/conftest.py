import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

ZOO = Path(__file__).parents[2] / "benchmarks" / "zoo"


@pytest.fixture(scope="session")
def zoo():
    return SimpleNamespace(**runpy.run_path(str(ZOO / "models.py")))


@pytest.fixture(scope="session")
def gallery():
    return runpy.run_path(str(ZOO / "gallery.py"))["MODELS"]


@pytest.fixture(scope="session")
def fitted():
    """Fits a list of data sets, and gives each element of each quantity under its name in a table."""

    def fit(method, data_sets, **settings):
        data = {name: np.stack([each[name] for each in data_sets]) for name in data_sets[0]}
        method = method.configure(priors={}, sampler=settings)
        estimates = method.fit(jax.random.split(jax.random.key(0), len(data_sets)), data)
        return {
            name + (f"[{index[0]}]" if index else ""): type(estimate)(*(part[:, *index] for part in estimate))
            for name, estimate in estimates.items()
            for index in np.ndindex(estimate.estimate.shape[1:])
        }

    return fit
