"""Accuracy against time on CIFAR-10, clean and under noise, for bundles and for the fast CNN.

    python -m benchmarks.equal_time FOLDER --plot docs/images/accuracy.png

The two take turns, and both train on clean images only. A run's time is that of its search, its
training, and the fitting of its mender. Runs that FOLDER already holds are reused.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.noise_kinds import HELD_OUT, TUNED, accuracy, corrupted
from benchmarks.whole_run import TRAIN
from gnn_pl import Cifar10, load_model
from gnn_pl.core.figures import picture

RUNS = {
    "bundles_quick": "experiment=cifar10_quick mend=true",
    "cnn_short": "model=fast_cnn trainer.max_epochs=1 mend=true",
    "bundles_medium": "trainer.max_epochs=10",
    "cnn_medium": "model=fast_cnn trainer.max_epochs=2 mend=true",
    "seed_0": "",
    "cnn": "model=fast_cnn mend=true",
}
PANELS = {"clean": "Clean images", "noisy": "Mean of thirteen kinds of noise"}


def trained(folder: Path, overrides: str) -> dict[str, float]:
    """Return the metrics of the run in `folder`, after running it if it has not finished."""
    if not (folder / "metrics.json").exists():
        line = f"data=cifar10 report=false cache_dir=null {overrides}".split()
        subprocess.run([sys.executable, TRAIN, *line, f"hydra.run.dir={folder}"], check=True)
    return json.loads((folder / "metrics.json").read_text())


def measure(folder: Path, noisy_rows: int) -> pd.DataFrame:
    """Give each run's seconds and accuracies, with its mender and without it."""
    metrics = {name: trained(folder / name, overrides) for name, overrides in RUNS.items()}
    (data := Cifar10()).setup()
    clean = (data.test.x[:noisy_rows] / np.float32(255)).reshape(-1, 3, 32, 32)
    noisy = np.concatenate([corrupted(clean, noise) for noise in (TUNED | HELD_OUT).values()])
    y, results = np.resize(data.test.y[:noisy_rows], len(noisy)), []
    for name, scores in metrics.items():
        model, label = load_model(folder / name), "CNN" if "cnn" in name else "Bundles"
        seconds = scores.get("search/seconds", 0) + scores["train/seconds"]
        plain = scores["unmended/test/accuracy"], accuracy([model], noisy, y)
        results.append((f"{label}, no mender", name, seconds, 100 * plain[0], plain[1]))
        mended = scores["test/accuracy"], accuracy([model], model.preprocessor.mender(noisy), y)
        seconds += scores["mender/seconds"]
        results.append((f"{label} with the mender", name, seconds, 100 * mended[0], mended[1]))
    return pd.DataFrame(results, columns=["model", "run", "seconds", *PANELS])


@picture
def plot(figure: Figure, table: pd.DataFrame) -> None:
    """Draw a line through each model's runs."""
    figure.set_size_inches(8, 3.5)
    for axes, (key, title) in zip(figure.subplots(1, 2), PANELS.items(), strict=True):
        for label, runs in table.sort_values("seconds").groupby("model"):
            style = "o--" if "no mender" in label else "o-"
            colour = "C1" if "CNN" in label else "C0"
            axes.plot(runs["seconds"], runs[key], style, color=colour, label=label)
        axes.set(xscale="log", title=title, xlabel="seconds, on two cores")
        axes.set_xticks([10, 20, 40, 80], ["10", "20", "40", "80"])
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("test accuracy in percent")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=2000, help="test rows, for each kind of noise")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    table = measure(arguments.folder, arguments.rows)
    print(table.sort_values(["model", "seconds"]).round(1).to_string(index=False))
    if arguments.plot:
        arguments.plot.write_bytes(plot(table))


if __name__ == "__main__":
    main()
