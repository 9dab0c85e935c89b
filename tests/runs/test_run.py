import json
from functools import partial

import numpy as np
import pytest
import torch
from pytorch_lightning import Callback
from scipy import sparse
from sklearn.metrics import r2_score
from torch import nn

from gnn_pl import (
    BP,
    BSNN,
    CNN,
    EDPM,
    MLP,
    MSBPSO,
    PSA,
    DataModule,
    GroupNetwork,
    InputError,
    Rows,
    Structure,
    load_model,
)
from gnn_pl.data.datasets.builtin import Digits, Toy
from gnn_pl.data.user_data import UserData
from gnn_pl.methods.baselines.pruned import PrunableMLP
from gnn_pl.runs.run import Run
from tests.helpers import blobs, draw_hierarchy

SEARCH = MSBPSO(neurons=16, generations=20)


def train(folder, network=GroupNetwork, rule=BP, data=Digits, run=None, **settings):
    run = ({"search": SEARCH} if network is GroupNetwork else {}) | (run or {})
    run = Run(data=data(), folder=folder, **run)
    settings = {"lr": 0.01, "weight_decay": 0.1, "max_epochs": 4} | settings
    return run, run.train(network, rule(), **settings)


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


@pytest.mark.parametrize("rule", [BP, EDPM])
@pytest.mark.parametrize("network", [GroupNetwork, partial(MLP, hidden=[32], dropout=0.1), CNN])
def test_any_rule_trains_any_network_and_the_checkpoint_stands_alone(tmp_path, network, rule):
    run, metrics = train(tmp_path, network, rule)
    assert metrics["test/accuracy"] > 0.8
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    (tmp_path / "structure.npz").unlink(missing_ok=True)
    model, test = load_model(tmp_path / "model.ckpt"), run.data.test
    assert np.mean(model.predict(test.x) == test.y.astype(str)) == pytest.approx(
        metrics["test/accuracy"]
    )
    np.testing.assert_allclose(model.predict_proba(test.x).sum(1), 1, atol=1e-5)


def test_seed_zero_repeats_with_or_without_the_cache(tmp_path):
    for name, seed in (("fresh", 0), ("other", 1), ("cached", 0)):
        train(tmp_path / name, rule=EDPM, run={"seed": seed, "cache_dir": tmp_path}, max_epochs=1)
    fresh, other, cached = (
        weights(tmp_path / n / "last.ckpt") for n in ("fresh", "other", "cached")
    )
    torch.testing.assert_close(fresh, cached, atol=0, rtol=0)
    assert not torch.equal(fresh["network.bias"], other["network.bias"])


def test_the_best_epoch_is_tested_and_the_last_is_kept_too(tmp_path):
    class Spoil(Callback):
        def on_train_batch_end(self, trainer, module, *_):
            if trainer.current_epoch == 3:
                nn.init.normal_(module.network.weight)

    _, metrics = train(tmp_path, callbacks=[Spoil()])
    epochs = [
        torch.load(tmp_path / n, weights_only=True)["epoch"] for n in ("model.ckpt", "last.ckpt")
    ]
    assert epochs == [2, 3]
    assert metrics["test/accuracy"] > 0.8


def test_test_rows_choose_nothing(tmp_path):
    """The second run's test rows would change its scaling, its screen and its best epoch."""
    rows, x = blobs(600, inputs=60), np.random.default_rng(1).normal(size=(600, 60))

    def scores(name, test):
        class Data(UserData):
            def read(self):
                return rows, test

        return train(tmp_path / name, data=Data, run={"report": False})[1]

    usual, wild = blobs(60, inputs=60, seed=2), Rows.from_arrays(100 * x, x[:, 9:12].argmax(1))
    metrics = {"a": scores("a", usual), "b": scores("b", wild)}
    assert metrics["a"]["test/accuracy"] > 0.8 > metrics["b"]["test/accuracy"]
    torch.testing.assert_close(
        *(weights(tmp_path / n / "model.ckpt") for n in "ab"), atol=0, rtol=0
    )


def test_the_control_trains_on_the_shuffled_structure(tmp_path):
    found = Run(data=Digits(), folder=tmp_path, search=SEARCH).find()
    given = {"structure": tmp_path / "structure.npz", "shuffle_structure": True}
    _, metrics = train(tmp_path / "control", run=given, max_epochs=1)
    used = load_model(tmp_path / "control" / "model.ckpt").network.structure
    assert metrics["connections"] == found["connections"]
    assert (used.mask != Structure.load(given["structure"]).mask).nnz > 0
    assert "search/objective" not in metrics


def test_a_nan_loss_stops_the_run_and_leaves_no_results(tmp_path):
    train(tmp_path, max_epochs=1)
    with pytest.raises(InputError, match=r"NaN.*Lower the learning rate"):
        train(tmp_path, lr=1e30)
    assert not {path.name for path in tmp_path.iterdir()} & {"metrics.json", "model.ckpt"}
    assert load_model(tmp_path / "earlier_runs/1").task.outputs
    assert "turned NaN" in (tmp_path / "error.txt").read_text()


def test_a_cnn_is_refused_without_images(tmp_path):
    with pytest.raises(InputError, match="A CNN needs images"):
        train(tmp_path, CNN, data=Toy)


def test_a_network_of_ones_own_is_passed_in_and_never_imported(tmp_path):
    train(tmp_path, lambda inputs: nn.Linear(len(inputs), 2), data=Toy)
    with pytest.raises(InputError, match="pass it as network"):
        load_model(tmp_path / "model.ckpt")
    model = load_model(tmp_path / "model.ckpt", nn.Linear(3, 2))
    assert model.predict([[-2, -2, 0], [2, 2, 0]]).tolist() == ["0", "1"]


@pytest.mark.parametrize("sparse_input", [False, True])
@pytest.mark.parametrize("task", ["classes", "labels", "regression"])
@pytest.mark.parametrize(("network", "search"), [(GroupNetwork, SEARCH), (BSNN, PSA())])
def test_both_networks_learn_every_task(tmp_path, network, search, task, sparse_input):
    x, islands = draw_hierarchy(700, [8] * 3)
    share = np.stack([x[:, islands == island].mean(1) for island in (0, 1)], axis=1)
    targets = {
        "classes": share[:, 0] > 0.5,
        "labels": np.where(x[:, :2], np.nan, share > 0.5),
        "regression": 1e6 + 1e4 * (share[:, 0] > 0.5),  # Far from the scale of a new network.
    }
    rows = Rows.from_arrays(sparse.csr_array(x) if sparse_input else x, targets[task], task)

    class Data(DataModule):
        def read(self):
            return rows, None

    run, metrics = train(
        tmp_path, network, EDPM, partial(Data, batch_size=32), {"search": search}, max_epochs=8
    )
    model, test = load_model(tmp_path / "model.ckpt"), run.data.test
    assert metrics[f"test/{model.task.score_name}"] > 0.8
    if task == "regression":
        assert r2_score(test.y, model.predict(test.x)) == pytest.approx(
            metrics["test/r2"], abs=1e-4
        )


def test_a_pruned_mlp_is_retrained_and_stores_only_what_survives(tmp_path):
    run, metrics = train(tmp_path, partial(PrunableMLP, hidden=[40], connections=500))
    model = load_model(tmp_path / "model.ckpt")
    assert metrics["connections"] == Structure.load(tmp_path / "structure.npz").connections == 500
    assert sum(p.numel() for p in model.network.parameters()) == 500 + 40 + 10
    assert np.mean(model.predict(run.data.test.x) == run.data.test.y.astype(str)) > 0.85


def test_a_search_of_the_other_kind_is_refused_before_it_runs(tmp_path):
    with pytest.raises(InputError, match="needs a tree structure, and the search finds a group"):
        train(tmp_path, BSNN, run={"search": SEARCH})
