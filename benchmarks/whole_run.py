"""Scores, time and peak memory of `train.py`, as the mean and deviation over seeds.

python -m benchmarks.whole_run --seeds 3 model=gnn data=mnist
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

TRAIN = Path(__file__).parents[1] / "train.py"


def measure(overrides: list[str]) -> dict[str, float]:
    """Run `train.py` once, and return its metrics with its time and peak memory."""
    with TemporaryDirectory() as folder:
        began = time.perf_counter()
        command = [sys.executable, TRAIN, *overrides, f"hydra.run.dir={folder}"]
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The run failed.")
        costs = {"seconds": time.perf_counter() - began, "peak GB": usage.ru_maxrss * 1024 / 1e9}
        return json.loads(Path(folder, "metrics.json").read_text()) | costs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("overrides", nargs="*")
    arguments = parser.parse_args()
    runs = [measure([*arguments.overrides, f"seed={seed}"]) for seed in range(arguments.seeds)]
    print(" ".join(arguments.overrides))
    for name in runs[0]:
        if not name.endswith("loss"):
            values = [run[name] for run in runs]
            spread = f" ± {np.std(values, ddof=1):.2g}" if len(runs) > 1 else ""
            print(f"  {name:<32}{np.mean(values):,.4f}{spread}")


if __name__ == "__main__":
    main()
