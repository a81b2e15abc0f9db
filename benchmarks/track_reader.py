"""Time and peak memory of reading a made-up Argos file of 200 animals: python benchmarks/track_reader.py FIXES..."""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from study.movement.reader import read_tracks


def write_tracks(path, size):
    random = np.random.default_rng(0)
    dates = pd.Timestamp("2016") + pd.to_timedelta(random.integers(0, 3e7, size), "s")
    places = dict(zip(("lon", "lat"), random.normal((78, -68), 1, (size, 2)).round(5).T, strict=True))
    ellipses = dict(zip(("smaj", "smin", "eor"), random.integers(1, (20_000, 900, 180), (size, 3)).T, strict=True))
    labels = {"id": random.integers(0, 200, size), "lc": random.choice(list("3210AB"), size)}
    pd.DataFrame({**labels, "date": dates, **places, **ellipses}).to_csv(path, index=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for size in sorted(map(int, sys.argv[1:])):
            write_tracks(path := Path(folder, "tracks.csv"), size)
            started, used = time.perf_counter(), time.process_time()
            read_tracks(path)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            seconds, used = time.perf_counter() - started, time.process_time() - used
            print(f"{size:,} fixes: {seconds:.1f} s ({used:.1f} s of CPU), {peak:.0f} MB")
