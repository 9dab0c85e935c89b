"""Our networks with no settings, beside scikit-learn's linear model and MLP on the same splits.

The peers are standardised and train on the validation rows too. The linear model's penalty is
cross-validated.
"""

import argparse
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import StandardScaler

from gnn_pl import BSNN, AdditiveNetwork, GroupNetwork, Run
from gnn_pl.data.datasets.table import TableData

TABLES = ("iris", "wine", "breast_cancer", "digits", "diabetes")
MODELS = {"additive": AdditiveNetwork, "gnn": GroupNetwork, "bsnn": BSNN}


def ours(data: TableData, seed: int) -> dict[str, float]:
    key = f"test/{data.train.task.score_name}"
    shared: dict[str, Any] = {"data": data, "seed": seed, "report": False, "progress": False}
    return {name: Run(**shared).train(network)[key] for name, network in MODELS.items()}


def peers(data: TableData, seed: int) -> dict[str, float]:
    task, scaler = data.train.task, StandardScaler()
    x = scaler.fit_transform(np.r_[data.train.x, data.val.x])
    y, truth = task.encode(np.r_[data.train.y, data.val.y]), task.encode(data.test.y)
    test = scaler.transform(data.test.x)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--splits", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with TemporaryDirectory() as folder:
        for table in small_tables(Path(folder)):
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
