"""The time to explain rows, against shap, and to run the raw ONNX graph, against LightGBM.

It reads a folder of `<name>_train.csv` and `<name>_test.csv`, whose target is called `target`.
"""

import argparse
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import shap
import torch

from benchmarks.timing import compare, race, seconds
from gnn_pl import BSNN, Run, TableData, TrainedModel, export_onnx, predict_file

EXPLAINED = 1000


def fit_lightgbm(data: TableData) -> Any:
    """Fit LightGBM on the network's inputs, with early stopping on the same validation rows."""
    kind = lightgbm.LGBMClassifier if data.train.task.has_classes else lightgbm.LGBMRegressor
    return kind(n_estimators=1000, learning_rate=0.05, verbose=-1).fit(
        data.train.x,
        data.train.y.ravel(),
        eval_set=[(data.val.x, data.val.y.ravel())],
        callbacks=[lightgbm.early_stopping(30, verbose=False)],
    )


def check_raw_graph(model: TrainedModel, test: Path) -> tuple[float, Any]:
    """Return the graph's largest error, in standard deviations, and a call of it on one row."""
    with TemporaryDirectory() as folder:
        export_onnx(model, f"{folder}/raw.onnx", raw=True)
        predict_file(model, test, f"{folder}/out.parquet")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(f"{folder}/raw.onnx", options)
        expected = pd.read_parquet(f"{folder}/out.parquet").select_dtypes("float").to_numpy()
    frame, columns = pd.read_csv(test, dtype=str), {}
    for graph_input in session.get_inputs():
        values, is_text = frame[[graph_input.name]], graph_input.type == "tensor(string)"
        columns[graph_input.name] = (
            values.fillna("").to_numpy(object) if is_text else values.to_numpy(float)
        )
    name = [session.get_outputs()[1].name]
    difference = np.abs(session.run(name, columns)[0] - expected).max() / expected.std()
    row = {key: values[:1].copy() for key, values in columns.items()}
    return float(difference), lambda: session.run(name, row)


def measure(train: Path) -> tuple[dict[str, float], TrainedModel, TableData]:
    """Train on one table. Return the raw graph's error and times, the model and the data."""
    test = train.with_name(train.name.replace("_train", "_test"))
    data = TableData(path=train, test_path=test, target="target")
    model = Run(data=data, progress=False).fit(BSNN)
    found, peer = {}, fit_lightgbm(data)
    found["raw graph's error"], one_row = check_raw_graph(model, test)
    ours, wrapper, booster = race(
        one_row,
        lambda: peer.predict(data.test.x[:1], num_threads=1),
        lambda: peer.booster_.predict(data.test.x[:1], num_threads=1),
        calls=10,
    )
    found |= {"row, us": ours * 1e6, "/ LightGBM": ours / wrapper, "/ its Booster": ours / booster}
    return found, model, data


def against_shap(model: TrainedModel, data: TableData) -> None:
    """Time `explain` against shap's default, with 100 background rows that are already encoded."""
    rows = pd.read_csv(data.test_path)[:EXPLAINED]
    x = model.encode(rows)
    explainer = shap.Explainer(
        lambda batch: model.task.activate(model.apply(torch.from_numpy(batch)))[:, -1].numpy(),
        shap.maskers.Independent(data.train.x, max_samples=100),
    )
    explainer(x[:2], silent=True)  # Compiles its kernels.
    (ours,) = race(lambda: model.explain(rows), rounds=3)
    shap_seconds = seconds(lambda: explainer(x, silent=True))
    compare(f"Explaining {len(rows):,} rows of {data.title}: shap over ours", shap_seconds, ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--explain", default="credit", help="the table to explain, against shap")
    arguments, results = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for train in sorted(arguments.folder.glob("*_train.csv")):
        name = train.name.removesuffix("_train.csv")
        results[name], model, data = measure(train)
        if name == arguments.explain:
            against_shap(model, data)
    table = pd.DataFrame(results).T
    table.loc["mean"] = table.mean()
    print(table.to_string(float_format="{:.3g}".format, na_rep=""))


if __name__ == "__main__":
    main()
