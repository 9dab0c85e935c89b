"""Kill a run at random moments, resume it, and compare it with an uninterrupted run.

A kill loses the search time since the last checkpoint, and any epoch that then starts twice. The
exit code is 1 if any try ends differently, or loses over 30 seconds or more than one epoch.
"""

import argparse
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback

from benchmarks.timing import seconds
from benchmarks.whole_run import TRAIN
from gnn_pl import MSBPSO, Structure

RUN = "search._target_=benchmarks.kills.PacedSwarm", "trainer.max_epochs=30", "cache_dir=null"
SIGNALS = signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT


class PacedSwarm(MSBPSO):
    """Takes 40 seconds on any machine, so that a search without checkpoints would fail."""

    def step(self, index: int) -> float:
        time.sleep(40 / self.steps)
        return super().step(index)


class EpochLog(Callback):
    """Appends each epoch's number to a file as the epoch starts."""

    def __init__(self, path: str) -> None:
        self.path = Path(path)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        with self.path.open("a") as file:
            print(trainer.current_epoch, file=file)


def start(folder: Path, *more: str) -> subprocess.Popen[bytes]:
    """Start a run, and return once it has written run.json, before which it cannot be resumed."""
    callback = f"+callbacks.epochs={{_target_: benchmarks.kills.EpochLog, path: {folder}/epochs}}"
    line = [sys.executable, TRAIN, *RUN, callback, "report=false", f"hydra.run.dir={folder}", *more]
    folder.mkdir(exist_ok=True)
    process = subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not (folder / "run.json").exists() and process.poll() is None:
        time.sleep(0.01)
    return process


def same_result(first: Path, second: Path) -> bool:
    """Check whether two runs have the same structure and weights."""
    masks = [Structure.load(folder / "structure.npz").mask for folder in (first, second)]
    weights, expected = (
        torch.load(folder / "model.ckpt")["state_dict"] for folder in (first, second)
    )
    return not (masks[0] != masks[1]).nnz and all(
        weights[key].equal(expected[key]) for key in weights
    )


def kill_and_resume(folder: Path, reference: Path, moment: float, stop: signal.Signals) -> bool:
    """Stop a run after `moment` seconds, resume it, and return whether the try passed."""
    process = start(folder)
    time.sleep(moment)
    process.send_signal(stop)
    process.wait()
    if (folder / "metrics.json").exists():  # The signal came too late to test anything.
        shutil.rmtree(folder)
        return kill_and_resume(folder, reference, 0.8 * moment, stop)
    searching = not (folder / "structure.npz").exists()
    # run.json is written again just before the search starts.
    saved = max(f.stat().st_mtime for f in (folder / "run.json", *folder.glob("search.ckpt")))
    search = time.time() - saved if searching else 0
    status = start(folder, f"resume={folder}").wait()
    epochs = (folder / "epochs").read_text().split()
    rerun = len(epochs) - len(set(epochs))
    equal = status == 0 and same_result(folder, reference)
    verdict = "same" if equal else "DIFFERENT"
    print(
        f"{stop.name:<8} at {moment:4.1f} s, {'before' if searching else ' after'} the structure: "
        f"lost {search:4.1f} s of search and {rerun} epochs, {verdict}",
        flush=True,
    )
    return equal and search <= 30 and rerun <= 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tries", type=int, default=20)
    tries = parser.parse_args().tries
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell ignores it.
    with TemporaryDirectory() as scratch, ThreadPoolExecutor(3) as pool:
        reference = Path(scratch, "whole")
        moments = np.random.default_rng(0).uniform(0, seconds(start(reference).wait), tries)
        outcomes = [
            pool.submit(kill_and_resume, Path(scratch, str(i)), reference, moment, SIGNALS[i % 4])
            for i, moment in enumerate(moments)
        ]
        passed = sum(outcome.result() for outcome in outcomes)
    print(f"{passed} of {tries} tries passed.")
    sys.exit(passed < tries)


if __name__ == "__main__":
    main()
