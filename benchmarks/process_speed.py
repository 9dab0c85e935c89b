"""An epoch of the default bundles on CIFAR-10: two processes of one thread each, against one."""

import os
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from pytorch_lightning import Callback

from benchmarks.timing import compare
from benchmarks.whole_run import TRAIN
from gnn_pl import InputError

# The mender plays no part in training.
SETTINGS = "data=cifar10 mend=false report=false trainer.max_epochs=3"
TIMES = "GNN_PL_EPOCH_TIMES"


class EpochClock(Callback):
    """Notes when each epoch starts, and stops the run at the last one, to skip the testing."""

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        if trainer.is_global_zero:
            with Path(os.environ[TIMES]).open("a") as file:
                print(perf_counter(), file=file)
        if trainer.current_epoch == trainer.max_epochs - 1:
            trainer.strategy.barrier()
            raise InputError("The timing is complete.")


def epoch_seconds(*trainer: str) -> float:
    """Time the quicker of the first two epochs, with its validation and its checkpoint."""
    with TemporaryDirectory() as folder:
        line = [sys.executable, TRAIN, *SETTINGS.split(), *trainer, f"hydra.run.dir={folder}/run"]
        line += ["+callbacks.clock._target_=benchmarks.process_speed.EpochClock"]
        variables = os.environ | {"OMP_NUM_THREADS": "1", TIMES: f"{folder}/times"}
        done = subprocess.run(line, capture_output=True, text=True, env=variables)
        if "The timing is complete." not in done.stderr:
            sys.exit(done.stderr)
        starts = list(map(float, Path(folder, "times").read_text().split()))
    return min(end - start for start, end in pairwise(starts))


def main() -> None:
    rounds = [(epoch_seconds(), epoch_seconds("trainer=ddp")) for _ in range(3)]
    one, two = map(median, zip(*rounds, strict=True))
    compare("An epoch of bundles on CIFAR-10: two processes over one", two, one)


if __name__ == "__main__":
    main()
