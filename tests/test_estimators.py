import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from gnn_pl import (
    AdditiveClassifier,
    AdditiveRegressor,
    BSNNClassifier,
    BSNNRegressor,
    DataWarning,
    GroupNetworkClassifier,
    GroupNetworkRegressor,
    InputError,
    export_onnx,
)
from tests.helpers import clinic, write_csv

QUICK = {"max_epochs": 4, "lr": 0.05}


@pytest.mark.parametrize(
    "estimator",
    [
        GroupNetworkClassifier(generations=5, **QUICK),
        pytest.param(GroupNetworkRegressor(generations=5, **QUICK), marks=pytest.mark.slow),
        pytest.param(BSNNClassifier(**QUICK), marks=pytest.mark.slow),
        pytest.param(BSNNRegressor(**QUICK), marks=pytest.mark.slow),
        pytest.param(AdditiveClassifier(fields=2, ensemble=2, **QUICK), marks=pytest.mark.slow),
        pytest.param(AdditiveRegressor(fields=2, ensemble=1, **QUICK), marks=pytest.mark.slow),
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
    random, y = np.random.default_rng(0), [3, 8] * 100
    fillers = (
        " ".join(f"w{n}" for n in random.integers(1500, size=5 + i % 40)) for i in range(200)
    )
    texts = [f"{word} {filler}" for word, filler in zip(["cat", "dog"] * 100, fillers, strict=True)]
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


def test_numpys_numbers_another_default_dtype_and_threads_change_nothing():
    x, y = load_iris(return_X_y=True)

    def chances(**settings):
        return BSNNClassifier(**settings).fit(x, y).predict_proba(x)

    expected = chances(max_epochs=2, batch_size=16, head_width=4, class_weights=True)
    whole = dict(zip(("max_epochs", "batch_size", "head_width"), np.array([2, 16, 4]), strict=True))
    torch.set_default_dtype(torch.float64)
    try:
        with ThreadPoolExecutor(3) as pool:
            found = list(pool.map(lambda _: chances(**whole, class_weights=np.True_), range(3)))
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_array_equal(found, [expected] * 3)


def test_a_frames_values_an_arrow_table_and_the_export():
    frame = pd.read_csv(write_csv("table.csv", clinic()), parse_dates=["visit"]).iloc[:, 1:]
    y, arrow = frame.pop("diagnosis"), pa.table(frame)
    fitted = BSNNClassifier(max_epochs=2).fit(frame, y)
    expected = fitted.predict_proba(frame)
    with pytest.warns(UserWarning, match="feature names"):
        np.testing.assert_allclose(fitted.predict_proba(frame.to_numpy()), expected, atol=1e-6)
    from_arrow = BSNNClassifier(max_epochs=2).fit(arrow, y)
    np.testing.assert_allclose(from_arrow.predict_proba(arrow), expected, atol=1e-6)
    export_onnx(fitted, "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    found = session.run(["probabilities"], {"x": fitted.model_.encode(frame)})[0]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(InputError, match=r"'old' in row 1, .*\. Fix or drop it in X\.$"):
        fitted.predict(frame.assign(age="old"))


@pytest.mark.parametrize(
    ("settings", "column", "message"),
    [
        ({"validation_fraction": 2.0}, [1, 2], "^validation_fraction must be"),
        ({"max_epochs": 0}, [1, 2], "^max_epochs must be"),
        ({"max_inputs": 0}, [1, 2], "^max_inputs must be"),
        ({}, [1, 1], r"constant\. Fix or drop it in X\.$"),
        ({}, ["01/02/2020", "03/04/2020"], r"month first\. Fix or drop it in X\.$"),
    ],
)
def test_errors_name_arguments_and_no_config_keys(settings, column, message):
    with pytest.raises(InputError, match=message):
        BSNNClassifier(**settings).fit(pd.DataFrame({"a": column * 20}), [0, 0, 1, 1] * 10)


def test_warnings_advise_no_config_keys():
    x = np.random.default_rng(0).normal(size=(200, 2))
    with pytest.warns(DataWarning, match=r'^"x0" alone predicts .* scores are false\.$'):
        BSNNClassifier(max_epochs=1).fit(x, x[:, 0] > 0)


@pytest.mark.parametrize("towns", [12, 1100])
def test_a_sparse_matrix_gives_what_the_dense_one_gives(towns):
    random = np.random.default_rng(0)
    x = np.c_[np.eye(towns)[random.integers(towns, size=400)], random.integers(18, 90, 400)]
    y = x[:, -1] / 10 + x[:, 0]
    fits = [
        AdditiveRegressor(max_epochs=10, ensemble=1).fit(v, y) for v in (x, sparse.csr_array(x))
    ]
    np.testing.assert_array_equal(fits[0].predict(x), fits[1].predict(sparse.csr_array(x)))
    assert fits[1].score(x, y) > 0.9
