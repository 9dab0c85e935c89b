"""Plot test accuracy against time, with a line through each model's runs in a folder.

python -m benchmarks.accuracy_plot RUNS docs/images/accuracy.png
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

NAMES = {"bundles": "Bundles (ours)", "msbpso": "The paper's swarm", "mlp": "MLP", "cnn": "CNN"}
COLOURS = {model: f"C{number}" for number, model in enumerate(NAMES)}
STYLES = {False: {"marker": "o"}, True: {"marker": "o", "linestyle": "--", "mfc": "white"}}
PANELS = {"test/accuracy": "Clean", "test/salt_pepper/accuracy": "Salt and pepper"}


def minutes(scores: dict[str, float]) -> float:
    """Return a run's minutes of search and training."""
    return (scores.get("search/seconds", 0) + scores["train/seconds"]) / 60


def main(folder: str, output: str) -> None:
    runs = defaultdict(list)
    for path in Path(folder).rglob("metrics.json"):
        choices = json.loads(path.with_name("run.json").read_text())["choices"]
        scores = json.loads(path.read_text())
        model = choices.get("search") or choices["model"]
        runs[model, "train/gaussian_noise" in scores].append(scores)
    figure = Figure(figsize=(8, 3.3), layout="constrained")
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), PANELS.items(), strict=True):
        for (model, noisy), found in runs.items():
            points = sorted((minutes(scores), 100 * scores[key]) for scores in found)
            axes.plot(*zip(*points, strict=True), color=COLOURS[model], **STYLES[noisy])
        axes.set(xscale="log", title=title, xlabel="Minutes of search and training, on two cores")
        axes.xaxis.set(major_formatter="{x:g}", minor_formatter=NullFormatter())
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("CIFAR-10 test accuracy (%)")
    keys = [Line2D([], [], color=COLOURS[m], label=NAMES[m], **STYLES[False]) for m in NAMES]
    keys.append(Line2D([], [], color="grey", label="Trained with noise", **STYLES[True]))
    figure.legend(handles=keys, loc="outside lower center", ncols=5, frameon=False)
    figure.savefig(output, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
