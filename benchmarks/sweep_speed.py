"""A sweep of eight MNIST jobs under two joblib workers, beside the serial launcher."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.timing import compare, seconds
from benchmarks.whole_run import TRAIN

SWEEP = "data=mnist seed=0,1,2,3 search.neurons=32,64 search.generations=500 trainer.max_epochs=2"


def sweep(*launcher: str) -> tuple[float, list[float]]:
    """The seconds that it takes from an empty cache, and each job's accuracy."""
    with TemporaryDirectory() as folder:
        line = [sys.executable, TRAIN, "-m", *SWEEP.split(), *launcher, "report=false"]
        line += [f"cache_dir={folder}/cache", f"hydra.sweep.dir={folder}"]
        taken = seconds(partial(subprocess.run, line, check=True, capture_output=True))
        results = sorted(Path(folder).glob("*/metrics.json"))
        return taken, [json.loads(path.read_text())["test/accuracy"] for path in results]


def main() -> None:
    serial, alone = sweep()
    parallel, shared = sweep("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    compare("Eight MNIST jobs: two joblib workers over the serial launcher", parallel, serial)
    gap = max(abs(a - b) for a, b in zip(alone, shared, strict=True))
    spread = max(alone[::2]) - min(alone[::2])
    print(
        f"Accuracy differs by at most {100 * gap:.2f} points, and over seeds by {100 * spread:.2f}."
    )


if __name__ == "__main__":
    main()
