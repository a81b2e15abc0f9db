"""Estimate a run's cost from a short sample, timed in this process."""

import time
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from ..store.writing import compressed_size
from .apart import Apart, CutShortError
from .batches import Batch, Span
from .fitting import Fitter

_CELLS_SAMPLED = 3
_LEAST_SECONDS_TIMED = 0.075
_MOST_FITS_TIMED = 4096
_SECONDS_FOR_A_METHOD = 15
_MOST_SECONDS_FOR_A_SAMPLE = 600


def forecast(fitter: Fitter, missing: Mapping[str, Sequence[Span]], apart: Apart) -> pd.DataFrame:
    """For each method: the fits to do, and their core-hours and megabytes, from a short sample timed here."""
    rows = []
    for method, spans in missing.items():
        sizes = np.array([len(span.replicates) for span in spans], int)
        # The middle of each third of the work, so that large cells count for more.
        places = np.searchsorted(sizes.cumsum(), (np.arange(_CELLS_SAMPLED) + 0.5) / _CELLS_SAMPLED * sizes.sum())
        began = time.monotonic()
        samples: list[tuple[float, float]] = []
        for place in dict.fromkeys(places[[1, 0, 2]].tolist() if spans else []):  # the middle one first
            if not samples or time.monotonic() - began < _SECONDS_FOR_A_METHOD:
                if not fitter.methods[method].one_at_a_time:
                    samples.append(_sample(fitter, method, spans[place]))
                    continue
                try:
                    samples.append(apart.call(_sample, method, spans[place], seconds=_MOST_SECONDS_FOR_A_SAMPLE))
                except CutShortError:
                    samples.append((np.nan, np.nan))
        seconds, size = np.mean(samples, axis=0) if samples else (0.0, 0.0)
        rows.append((method, sizes.sum(), seconds, sizes.sum() * seconds / 3600, sizes.sum() * size / 1e6))
    return pd.DataFrame(rows, columns=["method", "fits", "seconds_per_fit", "core_hours", "megabytes"])


def _sample(fitter: Fitter, method: str, span: Span) -> tuple[float, float]:
    """Core-seconds and stored bytes for one fit."""
    count = fitter.width(method, span.levels)
    fitter.run(Batch(method, (span._replace(replicates=range(count)),)))  # compiles
    while True:
        began, busy = time.perf_counter(), time.process_time()
        results = fitter.run(Batch(method, (span._replace(replicates=range(count)),))).results
        # JAX may use several cores here, and a fit that waits still holds its worker.
        seconds = max(time.process_time() - busy, time.perf_counter() - began)
        if seconds > _LEAST_SECONDS_TIMED or count >= _MOST_FITS_TIMED:
            return seconds / count, compressed_size(results) / count
        count *= 4
