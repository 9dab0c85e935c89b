"""Test loss and time on a folder of tables, beside the models that a user would pick instead.

    python -m benchmarks.tables FOLDER
    python -m benchmarks.tables FOLDER --models lightgbm additive shuffled --tables churn ames

The folder has <name>_train.csv and <name>_test.csv, each with a column called target. The loss is
the log loss or, for a numeric target, the RMSE. No model is tuned. Each sets its own
validation rows aside, and gets as many threads as torch has.
"""

import argparse
import copy
import logging
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import torch
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.preprocessing import QuantileTransformer

from gnn_pl import AdditiveNetwork, GroupNetwork, InteractionSearch, Run, TableData, TrainedModel


class Table:
    """`x` and `y` are for training, and classes are numbered."""

    def __init__(self, folder: Path, name: str) -> None:
        self.seed = 0
        self.paths = [folder / f"{name}_{part}.csv" for part in ("train", "test")]
        train, self.test = map(pd.read_csv, self.paths)
        whole = pd.concat([train, self.test], ignore_index=True)
        self.numeric = (y := whole.pop("target")).dtype.kind in "if"
        self.classes, codes = np.unique(y.astype(str), return_inverse=True)
        self.y, self.truth = np.split(y.to_numpy(float) if self.numeric else codes, [len(train)])
        whole = whole.astype(dict.fromkeys(whole.select_dtypes(exclude="number"), "category"))
        self.x, self.new = whole[: len(train)], whole[len(train) :]

    def split(self, seed: int) -> list[np.ndarray]:
        """Validation and training rows."""
        order = np.random.default_rng(seed + 100 * self.seed).permutation(len(self.y))
        return np.split(order, [round(0.15 * len(order))])

    def predicted(self, model: Any) -> np.ndarray:
        return model.predict(self.new) if self.numeric else model.predict_proba(self.new)

    def loss(self, predicted: np.ndarray) -> float:
        if self.numeric:
            return root_mean_squared_error(self.truth, predicted)
        return log_loss(self.truth, predicted, labels=range(len(self.classes)))


def trained(table: Table, network: Any = AdditiveNetwork, **settings: Any) -> TrainedModel:
    data = TableData(
        path=table.paths[0],
        test_path=table.paths[1],
        target="target",
        task="regression" if table.numeric else "classes",
        split_seed=10 * table.seed,
    )
    return Run(data=data, seed=table.seed, progress=False, **settings).fit(network)


def predicted_by(model: TrainedModel, table: Table) -> np.ndarray:
    if table.numeric:
        return model.predict(table.test)
    places = [list(map(str.lower, model.task.outputs)).index(c.lower()) for c in table.classes]
    return model.predict_proba(table.test)[:, places]


def ours(table: Table, network: Any = AdditiveNetwork, **settings: Any) -> np.ndarray:
    return predicted_by(trained(table, network, **settings), table)


def boosting(table: Table, bags: int = 1, **others: Any) -> np.ndarray:
    kind, each = lightgbm.LGBMRegressor if table.numeric else lightgbm.LGBMClassifier, []
    for val, train in map(table.split, range(bags)):
        settings = {"learning_rate": 0.04, "colsample_bytree": 0.7, "verbose": -1} | others
        model = kind(n_estimators=5000, n_jobs=torch.get_num_threads(), **settings).fit(
            table.x.iloc[train],
            table.y[train],
            eval_set=[(table.x.iloc[val], table.y[val])],
            callbacks=[lightgbm.early_stopping(50, verbose=False)],
        )
        each.append(table.predicted(model))
    return np.mean(each, axis=0)


def ebm(table: Table) -> np.ndarray:
    """With as many bags as our network has members. Its default of 14 would take longer."""
    from interpret import glassbox

    regressor, classifier = (
        glassbox.ExplainableBoostingRegressor,
        glassbox.ExplainableBoostingClassifier,
    )
    model = (regressor if table.numeric else classifier)(
        outer_bags=InteractionSearch.members, n_jobs=torch.get_num_threads()
    )
    return table.predicted(model.fit(table.x, table.y))


def tabm(table: Table) -> np.ndarray:
    """With piecewise-linear embeddings, and a quarter of its usual members at half their width.

    At its own size it takes over five minutes on one core for a table of 2,000 rows.
    """
    from rtdl_num_embeddings import PiecewiseLinearEmbeddings, compute_bins
    from tabm import TabM

    torch.manual_seed(table.seed)
    whole, (val, train) = pd.concat([table.x, table.new]), table.split(0)
    numbers, levels = whole.select_dtypes("number"), whole.select_dtypes("category")
    numbers = numbers.fillna(numbers.iloc[train].median())
    x, embeddings = [None, None], None
    if numbers.shape[1]:
        normal = QuantileTransformer(
            n_quantiles=len(train) // 30 + 10, output_distribution="normal"
        )
        x[0] = torch.tensor(normal.fit(numbers.iloc[train]).transform(numbers), dtype=torch.float32)
        x[0] = x[0][:, (x[0][train] != x[0][train[0]]).any(0)]  # Its bins need two values.
        embeddings = PiecewiseLinearEmbeddings(
            compute_bins(x[0][train]), 16, activation=False, version="B"
        )
    if levels.shape[1]:
        x[1] = torch.tensor(levels.apply(lambda column: column.cat.codes + 1).to_numpy()).long()
    network = TabM.make(
        n_num_features=0 if x[0] is None else x[0].shape[1],
        cat_cardinalities=[len(levels[name].cat.categories) + 1 for name in levels],
        d_out=1 if table.numeric else len(table.classes),
        num_embeddings=embeddings,
        k=8,
        d_block=256,
    )
    mean, scale = table.y.mean(), table.y.std()
    y = (
        torch.tensor((table.y - mean) / scale).float()[:, None]
        if table.numeric
        else torch.tensor(table.y)
    )
    loss = torch.nn.functional.mse_loss if table.numeric else torch.nn.functional.cross_entropy

    def outputs(rows: Any) -> torch.Tensor:
        return network(*(None if part is None else part[rows] for part in x))

    @torch.no_grad()
    def predicted(rows: np.ndarray) -> torch.Tensor:
        network.eval()
        each = torch.cat([outputs(some) for some in torch.tensor(rows).split(512)])
        return each.mean(1) if table.numeric else each.softmax(2).mean(1).log()

    optimizer = torch.optim.AdamW(network.parameters(), 0.002, weight_decay=0.0003)
    best = np.inf, 0, network.state_dict()
    for epoch in range(1000):
        network.train()
        for rows in torch.tensor(train)[torch.randperm(len(train))].split(256):
            optimizer.zero_grad()
            loss(outputs(rows).flatten(0, 1), y[rows].repeat_interleave(network.k, 0)).backward()
            optimizer.step()
        if (now := float(loss(predicted(val), y[val]))) < best[0]:
            best = now, epoch, copy.deepcopy(network.state_dict())
        if epoch - best[1] >= 16:
            break
    network.load_state_dict(best[2])
    found = predicted(np.arange(len(table.x), len(whole))).double().numpy()
    return found * scale + mean if table.numeric else np.exp(found)


MODELS: dict[str, Callable[[Table], np.ndarray]] = {
    "lightgbm": boosting,
    "bagged": partial(boosting, bags=InteractionSearch.members),
    "additive": ours,
    "shuffled": partial(ours, shuffle_structure=True),
    "single": partial(ours, ensemble=1),
    "gnn": partial(ours, network=GroupNetwork),
    "ebm": ebm,
    "tabm": tabm,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=1, help="each has other validation rows")
    asked = parser.parse_args()
    found = sorted(
        path.name.removesuffix("_train.csv") for path in asked.folder.glob("*_train.csv")
    )
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    results = []
    for name in asked.tables or found:
        table = Table(asked.folder, name)
        for model in asked.models:
            began = time.perf_counter()
            losses = []
            for seed in range(asked.seeds):
                table.seed = seed
                losses.append(table.loss(MODELS[model](table)))
            results.append(
                (name, model, np.mean(losses), (time.perf_counter() - began) / asked.seeds)
            )
            print("{:<12}{:<10}{:12.4f}{:8.1f} s".format(*results[-1]), flush=True)
    frame = pd.DataFrame(results, columns=["table", "model", "loss", "seconds"])
    for measure in ("loss", "seconds"):
        ratios = frame.pivot(index="table", columns="model", values=measure)[asked.models]
        ratios = ratios.div(ratios[asked.models[0]], axis=0)
        ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
        print(f"\n{measure} over {asked.models[0]}'s\n{ratios.round(3)}")


if __name__ == "__main__":
    main()
