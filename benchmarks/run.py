"""Every benchmark, in turn. Nothing else should be running.

Usage: python benchmarks/run.py [NAME ...]
"""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "counts",
    "counts --sizes",
    "zoo_speed",
    "zoo_scale",
    "zoo_commands",
    "untuned_models",
    "by_hand",
    "movement --sizes",
    "counts_fit 1500",
    "counts_fit 15000 --no-peer",
    "movement_fit",
    "track_reader 50000 500000",
    "efficiency",
    "features",
    "scale",
    "changes",
    "r_methods",
    "tables_and_reports",
)

if __name__ == "__main__":
    for benchmark in BENCHMARKS:
        name, *arguments = benchmark.split()
        if name in sys.argv[1:] or not sys.argv[1:]:
            print(f"\n## {benchmark}\n", flush=True)
            subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments], check=True)
