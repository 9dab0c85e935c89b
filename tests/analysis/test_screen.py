import numpy as np
import pytest
from scipy import sparse

from gnn_pl import BP, MSBPSO, GroupNetwork, InputError, Rows, Run, load_model
from gnn_pl.analysis.screen import rank_inputs, screen
from gnn_pl.data.datasets.array import ArrayData


def array_data(x, y):
    np.savez("rows.npz", x=x, y=y)
    data = ArrayData(path="rows.npz")
    data.setup()
    return data


def normal(rows, columns):
    return np.random.default_rng(0).normal(size=(rows, columns)).astype(np.float32)


@pytest.mark.parametrize("task", ["classes", "labels", "regression"])
def test_it_finds_slopes_a_u_shape_and_what_they_hide(task):
    x = normal(600, 3000)
    signal = 2 * x[:, 5] + 1.2 * (x[:, 70] ** 2 - 1) + 0.6 * x[:, 900]
    order, passed = rank_inputs(
        Rows.from_arrays(x, signal if task == "regression" else signal > 0, task)
    )
    assert {5, 70, 900} <= set(order[:passed])
    assert passed < 10
    assert sorted(order) == list(range(3000))


def test_noise_hardly_passes():
    assert rank_inputs(Rows.from_arrays(normal(300, 2000), np.arange(300) % 3))[1] < 10


@pytest.mark.slow
def test_on_labels_that_are_noise_the_screen_seldom_stands():
    draws = (np.random.default_rng(seed).normal(size=(300, 215)) for seed in range(8))
    assert sum(screen(array_data(x[:, 1:], x[:, 0] > 0)).kept is not None for x in draws) <= 1


def test_on_a_very_wide_table_many_finds_need_no_proof_from_few_rows(monkeypatch):
    monkeypatch.setattr("gnn_pl.analysis.screen._SIGNIFICANT_Z", np.inf)
    x, y = normal(200, 2000), np.arange(200) % 2
    x[:, :10] += 1.5 * y[:, None]
    assert set(range(10)) <= set(screen(array_data(x, y)).kept)
    assert screen(array_data(x[:, :200], y)).kept is None


def test_sparse_inputs_are_ranked():
    x = sparse.csr_array((normal(400, 300) > 1.3).astype(np.float32))
    assert rank_inputs(Rows.from_arrays(x, x[:, [17]].toarray()[:, 0] > 0))[0][0] == 17


def test_validation_rejects_a_screen_that_misses_an_interaction():
    x = normal(8000, 50)
    data = array_data(x, x[:, 0] * x[:, 1] + x[:, 2] * x[:, 3] + 0.3 * x[:, 4])
    assert 0 < rank_inputs(data.train)[1] < 10
    assert screen(data) is data


@pytest.mark.slow
def test_a_screened_run_predicts_from_whole_rows_and_its_structure_is_reusable():
    x = normal(300, 400)
    data = array_data(x, x[:, 7] + x[:, 300] > 0)
    run = Run(data=data, search=MSBPSO(generations=10), max_inputs=2, folder="run", report=False)
    accuracy = run.train(GroupNetwork, BP())["test/accuracy"]
    model = load_model("run")
    assert model.preprocessor.inputs.names == ("x7", "x300")
    hits = model.predict_proba(data.test.x).argmax(1) == data.test.y
    assert 0.9 < hits.mean() == pytest.approx(accuracy)
    assert model.predict({"x300": [3], "x7": [3]}) == "True"
    again = Run(data=data, structure="run/structure.npz", report=False)
    assert again.train(GroupNetwork, BP())["test/accuracy"] == accuracy
    with pytest.raises(InputError, match="2 inputs"):
        Run(data=array_data(x[:, :350], x[:, 7] > 0), structure="run/structure.npz").find()
