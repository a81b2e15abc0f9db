import itertools

import numpy as np
import pytest

from study.store.reading import Store
from study.store.records import Outcome, Results
from study.store.writing import StoreWriter


def normal_estimates(random, levels, method, n):
    """Truth, estimate and SD. Method `biased` is off by 0.5; any other is right."""
    return np.ones(n), 1 + 0.5 * (method == "biased") + random.normal(size=n), np.ones(n)


@pytest.fixture
def make_store(tmp_path):
    """Writes a real store. `draw` returns truth, estimate and SD, each (replicate,) or (unit, replicate)."""
    numbers = itertools.count()

    def make(
        factors,
        methods=("biased", "right"),
        quantities=("mu",),
        replicates=40,
        draw=normal_estimates,
        finished=lambda cell, method: True,
        unconverged=0,
        config=None,
    ):
        random = np.random.default_rng(0)
        cells = [dict(zip(factors, levels, strict=True)) for levels in itertools.product(*factors.values())]

        def results(cell, levels, method):
            summaries = {}
            for quantity in quantities:
                truth, estimate, sd = draw(random, levels, method, replicates)
                status = np.where(np.arange(replicates) < unconverged, Outcome.UNCONVERGED, Outcome.OK)
                status = np.where(np.isfinite(estimate), status, Outcome.FAILED)
                columns = truth, estimate, sd, estimate - 1.96 * sd, estimate + 1.96 * sd, 1.0, 400.0, status, np.nan
                summaries[quantity] = np.stack(np.broadcast_arrays(*columns), axis=-2)
            return Results(cell, method, 0, np.atleast_2d(status).max(axis=0).astype(np.uint8), summaries, {})

        path = tmp_path / f"study{next(numbers)}.zarr"
        with StoreWriter(path) as writer:
            outlines = {method: dict.fromkeys(quantities, ()) for method in methods}
            attributes = {"config": {"seed": 1, **(config or {})}, "versions": {"numpy": np.__version__}}
            indices = writer.extend(cells=cells, outlines=outlines, replicates=replicates, attributes=attributes)
            writer.plan(dict.fromkeys(indices, replicates), methods)
            pairs = itertools.product(zip(indices, cells, strict=True), methods)
            writer.commit([results(cell, levels, m) for (cell, levels), m in pairs if finished(cell, m)])
        return Store.open(path)

    return make
