import numpy as np
import pytest

from gnn_pl.analysis.baselines import score_baselines
from gnn_pl.data.datasets.array import ArrayData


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
