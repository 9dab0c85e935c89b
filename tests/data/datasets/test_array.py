from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from gnn_pl import MLP, ArrayData, InputError, Run, evaluate_file, predict_file
from tests.helpers import read_csv

X = np.arange(180.0).reshape(90, 2)


def read(task=None, **arrays):
    np.savez("rows.npz", **arrays)
    return ArrayData(path="rows.npz", task=task).read()[0]


@pytest.mark.parametrize(
    ("y", "kind", "outputs"),
    [
        (["007", "b", "é"] * 30, "classes", ("007", "b", "é")),
        ([b"no", b"yes"] * 45, "classes", ("no", "yes")),
        ([-1.0, 1.0] * 45, "classes", ("-1", "1")),
        ([[True], [False]] * 45, "classes", ("False", "True")),
        (list(range(1, 31)) * 3, "classes", tuple(map(str, range(1, 31)))),
        (list(range(10, 310, 10)) * 3, "regression", ("0",)),
        (range(90), "regression", ("0",)),
        (X / 7, "regression", ("0", "1")),
        ([[0, np.nan], [1, 1]] * 45, "labels", ("0", "1")),
    ],
)
def test_the_task_follows_from_y(y, kind, outputs):
    rows = read(x=X, y=y)
    assert (rows.task.kind, rows.task.outputs, rows.inputs.names) == (kind, outputs, ("x0", "x1"))


def test_the_task_can_be_set_and_names_may_be_capitals():
    assert read("regression", X=X, Y=[1, 2, 3] * 30).y[:3, 0].tolist() == [1, 2, 3]


def test_rows_without_a_target_are_counted(caplog):
    assert read(x=X, y=[0, np.nan, 1] * 30).x[:2].tolist() == [[0, 1], [4, 5]]
    assert "30 rows of rows.npz have no target" in caplog.text


def test_svmlight_files_share_their_columns_and_classes():
    Path("train.svm").write_text("# made by hand\n+1 1:2 3:1\r\n\n-1 2:5\n" * 3)
    Path("test.svm").write_text("+1 6:7\n")
    train, test = ArrayData(path="train.svm", test_path="test.svm").read()
    assert sparse.issparse(train.x)
    assert train.x.toarray()[:2].tolist() == [[2, 0, 1, 0, 0, 0], [0, 5, 0, 0, 0, 0]]
    assert (test.x.toarray().tolist(), test.task.outputs[test.y[0]]) == ([[0, 0, 0, 0, 0, 7]], "1")


def test_measurements_in_svmlight_are_not_taken_for_counts():
    Path("rows.svm").write_text("1 1:0.5 2:-3\n0 1:0.7 2:4\n" * 3)
    assert ArrayData(path="rows.svm").read()[0].inputs.kind == "numbers"


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": X, "y": range(90)}, "holds data, y, but needs x and y"),
        ({"x": X, "y": range(9)}, "as many rows"),
        ({"x": X, "y": np.array([None] * 90)}, "Python objects"),
        ({"x": X.astype(str), "y": range(90)}, "x must hold numbers"),
        ({"x": X * [1, np.nan], "y": range(90)}, "x1 holds NaN"),
        ({"x": X, "y": ["a"] * 90}, "single class"),
        ({"x": X[:0], "y": []}, "no row with a target"),
    ],
)
def test_bad_arrays_are_named(arrays, message):
    with pytest.raises(InputError, match=message):
        read(**arrays)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("rows.npz", "PK", "is cut off"),
        ("rows.csv", "a,b\n1,2\n", "is not an svmlight file"),
        ("rows.svm", "1\n0\n", "has no index:value pairs"),
        ("rows.svm", "1 2000000000:1\n", "has 2,000,000,000 inputs"),
    ],
)
def test_bad_files_are_named(name, content, message):
    Path(name).write_text(content)
    with pytest.raises(InputError, match=f"{name} {message}"):
        ArrayData(path=name).read()


@pytest.mark.parametrize("name", ["rows.npz", "from_0.svm", "from_1.txt"])
def test_a_model_predicts_and_scores_a_file_like_its_own(name):
    def write(path, x, y):
        if name.endswith("npz"):
            return np.savez(path, x=x, y=y)
        return dump_svmlight_file(x, y, path, zero_based="0" in name)

    x = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    write(name, x, y := (x[:, 1] > 0).astype(int))
    model = Run(data=ArrayData(path=name)).fit(MLP, max_epochs=5)
    x[:, [0, 3]] = 0  # An svmlight file then shows neither its first index nor its width.
    write(f"new_{name}", x, y)
    assert predict_file(model, f"new_{name}", "out.csv", explain=1) == 100
    found = [float(row["probability_1"]) for row in read_csv("out.csv")]
    np.testing.assert_allclose(found, model.predict_proba(x)[:, 1], atol=1e-5)
    assert (
        evaluate_file(model, f"new_{name}")["accuracy"]
        == (model.predict(x) == y.astype(str)).mean()
    )
