import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gnn_pl import BSNNClassifier, BSNNRegressor, GroupNetworkClassifier, GroupNetworkRegressor
from tests.helpers import clinic, write_csv

QUICK = {"max_epochs": 4, "lr": 0.05}


@pytest.mark.parametrize(
    "estimator",
    [
        GroupNetworkClassifier(generations=5, **QUICK),
        pytest.param(GroupNetworkRegressor(generations=5, **QUICK), marks=pytest.mark.slow),
        pytest.param(BSNNClassifier(**QUICK), marks=pytest.mark.slow),
        BSNNRegressor(**QUICK),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_checks(estimator):
    check_estimator(estimator, on_skip=None)


def test_the_default_rules():
    kinds = GroupNetworkClassifier, GroupNetworkRegressor, BSNNClassifier, BSNNRegressor
    assert [kind().rule for kind in kinds] == ["edpm", "edpm", "bp", "bp"]


def test_a_grid_search_leaves_no_trace(capfd, monkeypatch):
    monkeypatch.delenv("PL_GLOBAL_SEED", raising=False)
    pipeline = make_pipeline(StandardScaler(), GroupNetworkClassifier(max_epochs=30))
    before = torch.get_rng_state()
    search = GridSearchCV(pipeline, {"groupnetworkclassifier__neurons": [4, 16]}, cv=2)
    assert search.fit(*load_iris(return_X_y=True)).best_score_ > 0.85
    assert (list(Path().iterdir()), *capfd.readouterr()) == ([], "", "")
    assert torch.equal(before, torch.get_rng_state())
    assert "PL_GLOBAL_SEED" not in os.environ


def test_a_dataframe_with_gaps_categories_and_dates():
    frame = pd.read_csv(write_csv("table.csv", clinic(200)), parse_dates=["visit"])
    y = frame.pop("diagnosis").where(frame.city != "Oslo", "away")
    assert BSNNClassifier().fit(frame[:150], y[:150]).score(frame[150:], y[150:]) > 0.85


def test_counts_of_words():
    texts, y = [f"{word} filler{i % 7}" for i in range(50) for word in ("cat", "dog")], [3, 8] * 50
    pipeline = make_pipeline(CountVectorizer(), BSNNClassifier(max_epochs=20)).fit(texts, y)
    assert pipeline.predict(["dog", "cat"]).tolist() == [8, 3]
    assert pipeline[1].model_.preprocessor.inputs.kind == "counts"


def test_a_column_that_counts_up_is_an_input():
    x = np.arange(100.0)[:, None]
    assert GroupNetworkRegressor().fit(x, 3 * x[:, 0]).score(x, 3 * x[:, 0]) > 0.98


def test_declared_categories_are_categories():
    x = np.arange(60) % 3
    frame = pd.DataFrame({"n": pd.Categorical(x), "cut": pd.cut(x, 2)})
    frame["mixed"] = frame.n.cat.rename_categories(["0", "1", "2+"])
    fitted = BSNNClassifier(max_epochs=30).fit(frame, x == 1)
    assert (len(fitted.model_.preprocessor.inputs), fitted.score(frame, x == 1)) == (8, 1)
