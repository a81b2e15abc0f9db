"""1,000 replicates of each zoo model as a whole command on two cores, with no compiled code in the cache and then with.

Usage: python benchmarks/zoo_commands.py [ENGINE ...] [MODEL ...]
"""

import sys
import tempfile
from pathlib import Path

from commands import timed_command

ZOO = Path(__file__).resolve().parent / "zoo"
ENGINES = ("auto", "ml")
NAMES = ("regression", "logistic", "trial", "growth", "crossed", "meta", "occupancy", "series")
STUDY = """
import sys
sys.path.append({zoo!r})
import models
from study import Model, Study

simulate, model = models.MODELS[{name!r}]
options = dict(quantities=models.quantities({name!r}), integrate=["u", "v"] if {name!r} == "crossed" else None)
STUDY = Study(simulate, {{engine: Model(model, engine, **options) for engine in {engines}}})
"""

if __name__ == "__main__":
    print("| Engine | Model | Cold (s) | Warm (s) |\n|---|---|---|---|")
    for engine in [word for word in sys.argv[1:] if word in ENGINES] or ENGINES:
        for name in [word for word in sys.argv[1:] if word in NAMES] or NAMES:
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "one.py").write_text(STUDY.format(zoo=str(ZOO), name=name, engines=ENGINES))
                Path(folder, "one.yaml").write_text(f"study: one.py\nmethods: [{engine}]\nreplicates: 1000\n")
                cold, warm = (
                    timed_command(
                        "run", "one.yaml", "cluster.workers=2", f"out={out}.zarr", folder=folder, cache=folder
                    )
                    for out in ("cold", "warm")
                )
            print(f"| {engine} | {name} | {cold.seconds:.1f} | {warm.seconds:.1f} |", flush=True)
