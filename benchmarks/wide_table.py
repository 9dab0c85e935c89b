"""800 rows with 10 informative columns among 20,000: the group network against L1 regression."""

import csv
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score

from gnn_pl import EDPM, MSBPSO, GroupNetwork, Run
from gnn_pl.data.datasets.table import TableData

ROWS, COLUMNS, INFORMATIVE, DRAWS = 800, 20_000, 10, 3
Signal = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def shifted(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return classes, and shift each column of `x` by 0.8 standard deviations between them."""
    y = random.integers(2, size=len(x))
    x += 0.8 * y[:, None]
    return y


def additive(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return classes from the sum of the columns."""
    return x.sum(1) + random.logistic(size=len(x)) > 0


def curved(x: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return classes from a sum of five columns, one product, and five squares."""
    signal = x[:, :5].sum(1) + x[:, 0] * x[:, 1] + (x[:, 5:] ** 2 - 1).sum(1)
    return signal + random.logistic(size=len(x)) > 0


def trial(signal: Signal, seed: int, folder: Path) -> tuple[float, float, int]:
    """Return our AUC, L1 regression's, and how many informative columns are in our top 20."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(ROWS, COLUMNS))
    y, order = signal(x[:, :INFORMATIVE], random), random.permutation(COLUMNS)
    frame = pd.DataFrame(x[:, order].round(4), columns=[f"c{i}" for i in order])
    pd.concat([frame, pd.Series(y, name="y")], axis=1).to_parquet(folder / "wide.parquet")
    data = TableData(path=folder / "wide.parquet", target="y")
    run = Run(data=data, search=MSBPSO(), folder=folder, progress=False)
    our_auc = run.train(GroupNetwork, EDPM())["test/auc"]
    with (folder / "inputs.csv").open() as file:
        top = [int(row["input"][1:]) for row in csv.DictReader(file)][:20]
    peer = LogisticRegressionCV(
        Cs=np.logspace(-2, 0, 5), l1_ratios=[1], solver="liblinear", cv=3, scoring="roc_auc"
    ).fit(np.r_[data.train.x, data.val.x], np.r_[data.train.y, data.val.y])
    l1_auc = roc_auc_score(data.test.y, peer.decision_function(data.test.x))
    return our_auc, l1_auc, sum(column < INFORMATIVE for column in top)


def main() -> None:
    warnings.simplefilter("ignore", FutureWarning)
    for signal in (shifted, additive, curved):
        with TemporaryDirectory() as folder:
            trials = [trial(signal, seed, Path(folder)) for seed in range(DRAWS)]
        our_auc, l1_auc, found = zip(*trials, strict=True)
        scores = f"AUC {np.mean(our_auc):.3f}, L1 {np.mean(l1_auc):.3f}"
        print(f"{signal.__name__:<10}{scores}, informative in the top 20: {found}", flush=True)


if __name__ == "__main__":
    main()
