"""A sweep of eight MNIST jobs under two joblib workers, against the serial launcher."""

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
    """Run the sweep from an empty cache, and return its seconds and each job's accuracy."""
    with TemporaryDirectory() as folder:
        line = [sys.executable, TRAIN, "-m", *SWEEP.split(), *launcher, "report=false"]
        line += [f"cache_dir={folder}/cache", f"hydra.sweep.dir={folder}"]
        taken = seconds(partial(subprocess.run, line, check=True, capture_output=True))
        results = sorted(Path(folder).glob("*/metrics.json"))
        return taken, [json.loads(path.read_text())["test/accuracy"] for path in results]


def main() -> None:
    serial, serial_scores = sweep()
    parallel, parallel_scores = sweep("hydra/launcher=joblib", "hydra.launcher.n_jobs=2")
    compare("Eight MNIST jobs: two joblib workers over the serial launcher", parallel, serial)
    difference = max(abs(a - b) for a, b in zip(serial_scores, parallel_scores, strict=True))
    spread = max(serial_scores[::2]) - min(serial_scores[::2])
    print(f"Accuracy differs by at most {100 * difference:.2f} points between the launchers.")
    print(f"It differs by {100 * spread:.2f} points over seeds.")


if __name__ == "__main__":
    main()
