"""Our networks at their defaults, against scikit-learn's linear model and MLP on the same splits.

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


def our_scores(data: TableData, seed: int) -> dict[str, float]:
    """Return each of our networks' test score."""
    key = f"test/{data.train.task.score_name}"
    shared: dict[str, Any] = {"data": data, "seed": seed, "report": False, "progress": False}
    return {name: Run(**shared).train(network)[key] for name, network in MODELS.items()}


def peer_scores(data: TableData, seed: int) -> dict[str, float]:
    """Return the test scores of scikit-learn's linear model and MLP."""
    task, scaler = data.train.task, StandardScaler()
    x = scaler.fit_transform(np.r_[data.train.x, data.val.x])
    y, y_test = task.encode(np.r_[data.train.y, data.val.y]), task.encode(data.test.y)
    test = scaler.transform(data.test.x)
    if task.kind == "classes":
        models = LogisticRegressionCV(max_iter=1000), MLPClassifier(random_state=seed)
    else:
        models = RidgeCV(np.logspace(-3, 3, 13)), MLPRegressor(random_state=seed)
    scores = (model.fit(x, y.ravel()).score(test, y_test.ravel()) for model in models)
    return dict(zip(("linear", "mlp"), scores, strict=True))


def small_tables(folder: Path) -> Iterator[dict[str, Any]]:
    """Write each of scikit-learn's tables as a CSV file, and yield its `TableData` arguments."""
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
                for name, value in (our_scores(data, seed) | peer_scores(data, seed)).items():
                    scores[name].append(value)
            means = (f"{k} {np.mean(v):.4f} ± {np.std(v, ddof=1):.3f}" for k, v in scores.items())
            print(f"{table['path'].stem:<16}", *means, sep="   ", flush=True)


if __name__ == "__main__":
    main()
