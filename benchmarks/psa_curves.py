"""PSA's test score against the number of labels or of connections, with controls for its wiring.

    python -m benchmarks.psa_curves labels --plot labels.png
    python -m benchmarks.psa_curves connections --molecules moleculenet.csv --plot connections.png

The first is on AG News, and the second on five folds of MoleculeNet's Tox21.
"""

import argparse
import logging
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import hinge_loss
from sklearn.svm import LinearSVC

from gnn_pl import BSNN, PSA, DataModule, PrunableMLP, Run, TableData, TextData
from gnn_pl.core.sparse_batch import as_matrix
from gnn_pl.data.module import default_data_dir

Point = tuple[str, int, float]  # A model, its number of labels or connections, and a test score.
CACHE = default_data_dir() / "cache"


def train_and_score(data: DataModule, network: Any, settings: dict[str, Any], **wiring: Any) -> Any:
    """Train a network, and return its test score and its number of connections."""
    run = Run(data=data, cache_dir=CACHE, report=False, progress=False, **wiring)
    metrics = run.train(network, **settings)
    return metrics[f"test/{data.train.task.score_name}"], metrics["connections"]


def linear_score(data: DataModule) -> float:
    """Return the test accuracy of a linear SVM, with the penalty chosen on validation rows."""
    train, val, test = (
        (as_matrix(data.preprocessor.scaling(rows.x)), rows.y)
        for rows in (data.train, data.val, data.test)
    )
    fits = [LinearSVC(C=c, class_weight="balanced").fit(*train) for c in (0.3, 1, 3)]
    return float(
        min(
            fits,
            key=lambda fit: hinge_loss(val[1], fit.decision_function(val[0]), labels=fit.classes_),
        ).score(*test)
    )


def against_labels(repeats: int) -> Iterator[Point]:
    """Yield each model's accuracy on AG News, for several numbers of labelled rows."""
    for labels in (1000, 300, 5000):
        for seed in range(repeats):
            data, wide = TextData(labels=labels, split_seed=seed), partial(BSNN, head_width=100)
            psa, connections = train_and_score(data, wide, {}, search=PSA(max_sources=200))
            yield "PSA", labels, psa
            yield (
                "Shuffled",
                labels,
                train_and_score(
                    data, wide, {}, search=PSA(max_sources=200), shuffle_structure=True
                )[0],
            )
            yield "Linear", labels, linear_score(data)
            if not seed:
                yield (
                    "PSA, random start",
                    labels,
                    train_and_score(
                        data, partial(wide, start="random"), {}, search=PSA(max_sources=200)
                    )[0],
                )
                pruned = partial(PrunableMLP, hidden=[128], connections=connections // 2)
                yield "Pruned MLP", labels, train_and_score(data, pruned, {})[0]


def against_connections(path: Path) -> Iterator[Point]:
    """Yield each model's AUC on Tox21, with one sparse layer that feeds the outputs directly."""
    targets = [name for name in path.read_text().partition("\n")[0].split(",") if name[2:3] == "-"]
    small, training = partial(BSNN, skip_paths=False, head_width=0, dropout=0.3), {"lr": 0.005}
    columns = {"smiles": "smiles", "ignore": "mol_id", "target": targets}
    folds = [TableData(path=path, folds=5, fold=i, cache_dir=CACHE, **columns) for i in range(5)]
    for sources in (2, 16, 100):
        search = PSA(top=2000, max_sources=sources)
        found = [train_and_score(data, small, training, search=search) for data in folds]
        size = round(np.mean([connections for _, connections in found]))  # The folds differ.
        for data, (psa, connections) in zip(folds, found, strict=True):
            yield "PSA", size, psa
            shuffled = train_and_score(
                data, small, training, search=search, shuffle_structure=True
            )[0]
            yield "Shuffled", size, shuffled
            pruned = partial(PrunableMLP, hidden=[128], dropout=0.3, connections=connections)
            yield "Pruned MLP", size, train_and_score(data, pruned, {"max_epochs": 10})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("axis", choices=("labels", "connections"))
    parser.add_argument("--molecules", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", type=Path)
    arguments, scores = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    logging.disable(logging.WARNING)
    labels = arguments.axis == "labels"
    for model, size, score in (
        against_labels(arguments.repeats) if labels else against_connections(arguments.molecules)
    ):
        scores[model][size].append(score)
        print(f"{model:<20}{size:>9,}{score:9.4f}", flush=True)
    axes = (figure := Figure((5, 3.4), dpi=130, layout="constrained")).subplots()
    for model, curve in scores.items():
        curve = dict(sorted(curve.items()))
        axes.semilogx(list(curve), [np.mean(each) for each in curve.values()], "o-", label=model)
        print(
            model,
            *(
                f"{np.mean(each):.4f} ± {np.std(each, ddof=len(each) > 1):.4f}"
                for each in curve.values()
            ),
            sep="\t",
        )
    axes.set_xticks(list(curve), [f"{size:,}" for size in curve])
    axes.minorticks_off()
    axes.set(xlabel=arguments.axis, ylabel="accuracy on AG News" if labels else "mean AUC on Tox21")
    axes.legend(frameon=False)
    if arguments.plot:
        figure.savefig(arguments.plot)


if __name__ == "__main__":
    main()
