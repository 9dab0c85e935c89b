from itertools import product

import numpy as np
import pandas as pd
import pytest

from gnn_pl.analysis.baselines import score_baselines
from gnn_pl.analysis.boosting import boosting_features
from gnn_pl.data.datasets.array import ArrayData
from gnn_pl.data.datasets.table import TableData


def baselines(columns, target):
    x = np.random.default_rng(0).normal(size=(400, columns))
    np.savez("rows.npz", x=x, y=target(x))
    data = ArrayData(path="rows.npz")
    data.setup()
    return data, score_baselines(data)[0]


@pytest.mark.parametrize("columns", [3, 1000])
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("accuracy", lambda x: x[:, 0] > 0.5),
        ("accuracy", lambda x: x[:, :3].argmax(1)),
        ("auc", lambda x: np.where(x[:, 2:3] > 1, np.nan, x[:, :2] > 0)),
        ("r2", lambda x: 50 + 9 * x[:, 0]),
    ],
)
def test_the_linear_model_solves_a_linear_task_and_the_guess_does_not(columns, name, target):
    data, scores = baselines(columns, target)
    assert scores[f"linear/test/{name}"] > 0.8
    if name == "accuracy":
        commonest = np.bincount(data.train.y).argmax()
        assert scores["majority/test/accuracy"] == (data.test.y == commonest).mean()
    else:
        assert scores[f"majority/test/{name}"] == pytest.approx(0.5 * (name == "auc"), abs=0.05)


@pytest.mark.parametrize("large", [False, True])
def test_boosting_gets_one_code_for_each_category(large, caplog, monkeypatch):
    random = np.random.default_rng(0)
    level, other = random.integers(40, size=3000), random.integers(250 if large else 3, size=3000)
    names = np.array(["".join(pair) + "x" for pair in product("abcdefghijklmnop", repeat=2)])
    frame = pd.DataFrame({"x": random.normal(size=3000), "a": names[level], "b": names[other]})
    frame.assign(y=random.normal(size=40)[level] * frame.x).to_csv("rows.csv", index=False)
    data = TableData(path="rows.csv", target="y")
    data.setup()
    one_hot, codes = boosting_features({"train": data.train.x}, data.train.y, data)
    assert one_hot["train"].shape[1] == (42 if large else 44) and not codes
    monkeypatch.setattr("gnn_pl.analysis.boosting._MAX_ONE_HOT", 39)
    features, codes = boosting_features({"train": data.train.x}, data.train.y, data)
    assert features["train"].shape[1] == 3 and len(codes) == (1 if large else 2)
    pairs = set(zip(features["train"][:, 0], level[data.train.lines - 2], strict=True))
    assert len(pairs) == len(set(features["train"][:, 0])) == 40
    with caplog.at_level("INFO"):
        scores = score_baselines(data)[0]
    assert scores["boosting/test/r2"] > 0.9 > 0.3 > scores["linear/test/r2"]
    assert "Fitting the baselines" in caplog.text
