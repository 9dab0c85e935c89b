"""Does PSA's wiring matter? Its score against labels and against connections, beside its controls.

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

Point = tuple[str, int, float]  # A model, a place on the axis, and a test score.
CACHE = default_data_dir() / "cache"


def scored(data: DataModule, network: Any, settings: dict[str, Any], **wiring: Any) -> Any:
    run = Run(data=data, cache_dir=CACHE, report=False, progress=False, **wiring)
    metrics = run.train(network, **settings)
    return metrics[f"test/{data.train.task.score_name}"], metrics["connections"]


def linear(data: DataModule) -> float:
    """An SVM, with the penalty that is best on validation rows."""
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
    for labels in (1000, 300, 5000):
        for seed in range(repeats):
            data = TextData(labels=labels, split_seed=seed)
            psa, connections = scored(data, BSNN, {})
            yield "PSA", labels, psa
            yield "Shuffled", labels, scored(data, BSNN, {}, shuffle_structure=True)[0]
            yield "Linear", labels, linear(data)
            if not seed:
                yield (
                    "PSA, random start",
                    labels,
                    scored(data, partial(BSNN, start="random"), {})[0],
                )
                pruned = partial(PrunableMLP, hidden=[128], connections=connections // 2)
                yield "Pruned MLP", labels, scored(data, pruned, {})[0]


def against_connections(path: Path) -> Iterator[Point]:
    """One sparse layer that feeds the outputs, which was the best use of few connections."""
    targets = [name for name in path.read_text().partition("\n")[0].split(",") if name[2:3] == "-"]
    small, training = partial(BSNN, skip_paths=False, head_width=0, dropout=0.3), {"lr": 0.005}
    columns = {"smiles": "smiles", "ignore": "mol_id", "target": targets}
    folds = [TableData(path=path, folds=5, fold=i, cache_dir=CACHE, **columns) for i in range(5)]
    for sources in (2, 16, 100):
        search = PSA(top=2000, max_sources=sources)
        found = [scored(data, small, training, search=search) for data in folds]
        place = round(np.mean([connections for _, connections in found]))  # The folds differ.
        for data, (psa, connections) in zip(folds, found, strict=True):
            yield "PSA", place, psa
            shuffled = scored(data, small, training, search=search, shuffle_structure=True)[0]
            yield "Shuffled", place, shuffled
            pruned = partial(PrunableMLP, hidden=[128], dropout=0.3, connections=connections)
            yield "Pruned MLP", place, scored(data, pruned, {"max_epochs": 10})[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("axis", choices=("labels", "connections"))
    parser.add_argument("--molecules", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--plot", type=Path)
    asked, scores = parser.parse_args(), defaultdict(lambda: defaultdict(list))
    logging.disable(logging.WARNING)
    labels = asked.axis == "labels"
    for model, place, score in (
        against_labels(asked.repeats) if labels else against_connections(asked.molecules)
    ):
        scores[model][place].append(score)
        print(f"{model:<20}{place:>9,}{score:9.4f}", flush=True)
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
    axes.set_xticks(list(curve), [f"{place:,}" for place in curve])
    axes.minorticks_off()
    axes.set(xlabel=asked.axis, ylabel="accuracy on AG News" if labels else "mean AUC on Tox21")
    axes.legend(frameon=False)
    if asked.plot:
        figure.savefig(asked.plot)


if __name__ == "__main__":
    main()
