"""Both networks with no settings, beside scikit-learn's linear model and MLP on the same splits.

The peers are standardised and train on the validation rows too. The linear model's penalty is
cross-validated. `--molecules FILE` takes MoleculeNet's Tox21 table in place of the small ones.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from sklearn import datasets
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from gnn_pl import BP, BSNN, EDPM, MSBPSO, PSA, GroupNetwork, Run
from gnn_pl.analysis.baselines import score_baselines
from gnn_pl.datasets.table import TableData

TABLES = ("iris", "wine", "breast_cancer", "digits", "diabetes")
MODELS = {"gnn": (MSBPSO, GroupNetwork, EDPM), "bsnn": (PSA, BSNN, BP)}


def ours(data: TableData, seed: int) -> dict[str, float]:
    key = f"test/{data.train.task.score_name}"
    shared: dict[str, Any] = {"data": data, "seed": seed, "report": False, "progress": False}
    return {
        name: Run(search=search(), **shared).train(network, rule())[key]
        for name, (search, network, rule) in MODELS.items()
    }


def peers(data: TableData, seed: int) -> dict[str, float]:
    task, scaler = data.train.task, StandardScaler()
    x = scaler.fit_transform(np.r_[data.train.x, data.val.x])
    y, truth = task.encode(np.r_[data.train.y, data.val.y]), task.encode(data.test.y)
    test = scaler.transform(data.test.x)
    if task.kind == "labels":
        # scikit-learn's MLP takes no gaps, so it is told that those assays were negative. A linear
        # model cross-validated for each label would take hours, so ours stands in.
        chances = (
            MLPClassifier(random_state=seed, early_stopping=True).fit(x, y == 1).predict_proba(test)
        )
        mlp = task.score(torch.tensor(chances), torch.tensor(truth))["auc"]
        return {"linear": score_baselines(data)["linear/test/auc"], "mlp": mlp}
    if task.kind == "classes":
        models = LogisticRegressionCV(max_iter=1000), MLPClassifier(random_state=seed)
    else:
        models = RidgeCV(np.logspace(-3, 3, 13)), MLPRegressor(random_state=seed)
    scores = (model.fit(x, y.ravel()).score(test, truth.ravel()) for model in models)
    return dict(zip(("linear", "mlp"), scores, strict=True))


def small_tables(folder: Path) -> Iterator[dict[str, Any]]:
    for name in TABLES:
        path = folder / f"{name}.csv"
        getattr(datasets, f"load_{name}")(as_frame=True).frame.to_csv(path, index=False)
        yield {"path": path, "target": "target"}


def molecules(path: Path) -> dict[str, Any]:
    with path.open() as file:
        targets = [
            name for name in file.readline().strip().split(",") if name[:3] in ("NR-", "SR-")
        ]
    return {
        "path": path,
        "target": targets,
        "smiles": "smiles",
        "cache_dir": "~/.cache/gnn_pl/cache",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--molecules", type=Path)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as folder:
        for table in (
            [molecules(arguments.molecules)] if arguments.molecules else small_tables(Path(folder))
        ):
            scores = defaultdict(list)
            for seed in range(arguments.splits):
                data = TableData(**table, split_seed=seed)
                data.setup()
                for name, value in (ours(data, seed) | peers(data, seed)).items():
                    scores[name].append(value)
            means = (f"{k} {np.mean(v):.4f} ± {np.std(v, ddof=1):.3f}" for k, v in scores.items())
            print(f"{table['path'].stem:<16}", *means, sep="   ", flush=True)


if __name__ == "__main__":
    main()
