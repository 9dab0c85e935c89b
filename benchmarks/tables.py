"""Test loss and time on a folder of tables, against the models that a user would pick instead.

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
    """A table's training rows `x` and `y`, and test rows `x_test` and `y_test`, for the peers."""

    def __init__(self, folder: Path, name: str) -> None:
        self.seed = 0
        self.paths = [folder / f"{name}_{part}.csv" for part in ("train", "test")]
        train, self.test = map(pd.read_csv, self.paths)
        all_rows = pd.concat([train, self.test], ignore_index=True)
        self.numeric = (y := all_rows.pop("target")).dtype.kind in "if"
        self.classes, codes = np.unique(y.astype(str), return_inverse=True)
        self.y, self.y_test = np.split(y.to_numpy(float) if self.numeric else codes, [len(train)])
        all_rows = all_rows.astype(
            dict.fromkeys(all_rows.select_dtypes(exclude="number"), "category")
        )
        self.x, self.x_test = all_rows[: len(train)], all_rows[len(train) :]

    def split(self, seed: int) -> list[np.ndarray]:
        """Return the indices of the validation rows and of the training rows."""
        order = np.random.default_rng(seed + 100 * self.seed).permutation(len(self.y))
        return np.split(order, [round(0.15 * len(order))])

    def predicted(self, model: Any) -> np.ndarray:
        """Return a scikit-learn model's predictions or probabilities for the test rows."""
        return model.predict(self.x_test) if self.numeric else model.predict_proba(self.x_test)

    def loss(self, predicted: np.ndarray) -> float:
        """Return the RMSE or the log loss on the test rows."""
        if self.numeric:
            return root_mean_squared_error(self.y_test, predicted)
        return log_loss(self.y_test, predicted, labels=range(len(self.classes)))


def train_model(table: Table, network: Any = AdditiveNetwork, **settings: Any) -> TrainedModel:
    """Train one of our networks on the table's files."""
    data = TableData(
        path=table.paths[0],
        test_path=table.paths[1],
        target="target",
        task="regression" if table.numeric else "classes",
        split_seed=10 * table.seed,
    )
    return Run(data=data, seed=table.seed, progress=False, **settings).fit(network)


def predict_test_rows(model: TrainedModel, table: Table) -> np.ndarray:
    """Return our model's predictions, or its probabilities in the order of `table.classes`."""
    if table.numeric:
        return model.predict(table.test)
    columns = [list(map(str.lower, model.task.outputs)).index(c.lower()) for c in table.classes]
    return model.predict_proba(table.test)[:, columns]


def our_network(table: Table, network: Any = AdditiveNetwork, **settings: Any) -> np.ndarray:
    """Train one of our networks, and predict the test rows."""
    return predict_test_rows(train_model(table, network, **settings), table)


def boosting(table: Table, bags: int = 1, **others: Any) -> np.ndarray:
    """Predict the test rows with LightGBM, averaged over `bags` validation splits."""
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
    """Predict with an EBM that has as many bags as our network has members, not the default 14."""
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
    """Predict with TabM: piecewise-linear embeddings, and a quarter of its members at half width.

    At its default size it takes over five minutes on one core for a table of 2,000 rows.
    """
    from rtdl_num_embeddings import PiecewiseLinearEmbeddings, compute_bins
    from tabm import TabM

    torch.manual_seed(table.seed)
    all_rows, (val, train) = pd.concat([table.x, table.x_test]), table.split(0)
    numbers, levels = all_rows.select_dtypes("number"), all_rows.select_dtypes("category")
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
        each = torch.cat([outputs(batch) for batch in torch.tensor(rows).split(512)])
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
    found = predicted(np.arange(len(table.x), len(all_rows))).double().numpy()
    return found * scale + mean if table.numeric else np.exp(found)


MODELS: dict[str, Callable[[Table], np.ndarray]] = {
    "lightgbm": boosting,
    "bagged": partial(boosting, bags=InteractionSearch.members),
    "additive": our_network,
    "shuffled": partial(our_network, shuffle_structure=True),
    "single": partial(our_network, ensemble=1),
    "gnn": partial(our_network, network=GroupNetwork),
    "ebm": ebm,
    "tabm": tabm,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--seeds", type=int, default=1, help="each has other validation rows")
    arguments = parser.parse_args()
    found = sorted(
        path.name.removesuffix("_train.csv") for path in arguments.folder.glob("*_train.csv")
    )
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    results = []
    for name in arguments.tables or found:
        table = Table(arguments.folder, name)
        for model in arguments.models:
            began = time.perf_counter()
            losses = []
            for seed in range(arguments.seeds):
                table.seed = seed
                losses.append(table.loss(MODELS[model](table)))
            results.append(
                (name, model, np.mean(losses), (time.perf_counter() - began) / arguments.seeds)
            )
            print("{:<12}{:<10}{:12.4f}{:8.1f} s".format(*results[-1]), flush=True)
    frame = pd.DataFrame(results, columns=["table", "model", "loss", "seconds"])
    for measure in ("loss", "seconds"):
        ratios = frame.pivot(index="table", columns="model", values=measure)[arguments.models]
        ratios = ratios.div(ratios[arguments.models[0]], axis=0)
        ratios.loc["geometric mean"] = np.exp(np.log(ratios).mean())
        print(f"\n{measure} over {arguments.models[0]}'s\n{ratios.round(3)}")


if __name__ == "__main__":
    main()
