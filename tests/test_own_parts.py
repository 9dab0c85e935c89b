"""A user's own scaling, task, column, network and search, through to predictions."""

import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.preprocessing import StandardScaler
from torch import nn

from gnn_pl import (
    BP,
    EDPM,
    MLP,
    MSBPSO,
    ArrayData,
    DenseSearch,
    GroupNetwork,
    InputError,
    Preprocessor,
    Run,
    Scaling,
    Task,
    Toy,
    TrainingModule,
    export_onnx,
    find_structure,
    load_model,
)
from gnn_pl.data.preprocessing.scaling import SCALINGS
from gnn_pl.methods.catalog import count_connections
from tests.helpers import FIXTURES, blobs

ROWS = [[-2, -2, 0], [2, 2, 0]]


class Ranged(Scaling):
    def __init__(self, x):
        self.low, self.range = x.min(0), np.ptp(x, axis=0)

    def __call__(self, x):
        return torch.tensor((x - self.low) / self.range - 0.5, dtype=torch.float32)


class Borrowed(Scaling):
    def __init__(self, x):
        self.scaler = StandardScaler().fit(x)

    def __call__(self, x):
        return torch.tensor(self.scaler.transform(x), dtype=torch.float32)


class Narrow(nn.Module):
    def __init__(self, structure, width=3):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(len(structure.inputs), width), nn.Linear(width, len(structure.outputs))
        )

    def forward(self, x):
        return self.layers(x)


class Quartiles(Task):
    kind = "quartiles"

    @classmethod
    def output_names(cls, targets):
        return tuple(f"{target}_{part}" for target in targets for part in ("low", "high"))

    def target_loss(self, outputs, y):
        level, error = torch.tensor([0.25, 0.75]), y - outputs
        return torch.maximum(level * error, (level - 1) * error)


def fit_with(scaling):
    class Data(Toy):
        def fit_preprocessor(self, train):
            return Preprocessor(scaling=scaling(train.x))

    return Run(data=Data(), folder="run").fit(MLP, max_epochs=1)


def test_a_scaling_is_stored_with_its_arrays_and_needs_only_its_import(monkeypatch):
    fitted = fit_with(Ranged)
    assert isinstance(fitted.preprocessor.scaling, Ranged)
    np.testing.assert_array_equal(load_model("run").predict_proba(ROWS), fitted.predict_proba(ROWS))
    monkeypatch.delitem(SCALINGS, "Ranged")
    with pytest.raises(InputError, match=r'scaling "Ranged" is unknown.*imports=MODULE'):
        load_model("run")


def test_a_scaling_that_cannot_be_stored_trains_and_says_so(caplog):
    assert fit_with(Borrowed).predict(ROWS).tolist() == ["0", "1"]
    assert "Borrowed holds a StandardScaler" in caplog.text
    with pytest.raises(InputError, match="Borrowed holds a StandardScaler"):
        load_model("run")


def test_our_kinds_cannot_be_replaced():
    with pytest.raises(InputError, match='has a task named "classes"'):
        type("Mine", (Task,), {"kind": "classes"})


def test_a_command_predicts_with_a_network_of_ones_own(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "my_lab", sys.modules[__name__])
    Path("my_conf/model").mkdir(parents=True)
    Path("my_conf/model/narrow.yaml").write_text("_target_: my_lab.Narrow\nwidth: 5\n")
    cli("--config-dir my_conf model=narrow data=toy search=dense trainer.max_epochs=2")
    pd.DataFrame(ROWS, columns=["x0", "x1", "x2"]).to_csv("new.csv", index=False)
    with pytest.raises(SystemExit, match=r"network=MODULE\.CLASS"):
        cli("run=run input=new.csv output=out.csv", "predict")
    Path("run/model.ckpt").rename("alone.ckpt")
    cli("run=alone.ckpt input=new.csv output=out.csv network=my_lab.Narrow", "predict")
    assert pd.read_csv("out.csv").prediction.tolist() == [0, 1]
    with pytest.raises(InputError, match="do not fit the given network"):
        load_model("alone.ckpt", partial(Narrow, width=2))


def test_a_task_with_two_outputs_for_its_target_goes_through_every_stage():
    random = np.random.default_rng(0)
    x = random.normal(size=(2000, 2))
    np.savez("rows.npz", x=x, y=x[:, 0] + random.normal(size=2000))
    run = Run(data=ArrayData(path="rows.npz", task="quartiles"), folder="run")
    metrics = run.train(GroupNetwork, BP(), max_epochs=10)
    # The quartiles of a standard normal are at 0.674, where its density, 0.318, is their loss.
    for name in ("", "linear/"):
        assert metrics[f"{name}test/loss"] == pytest.approx(0.318, abs=0.03)
    assert metrics["majority/test/loss"] == pytest.approx(0.318 * 2**0.5, abs=0.04)
    model = load_model("run")
    np.testing.assert_allclose(model.predict([[1, 0]]), [[0.326, 1.674]], atol=0.2)
    export_onnx(model, "model.onnx")


def test_a_search_keeps_its_settings_and_records_those_that_it_chose():
    search = MSBPSO()
    search.start(blobs(), seed=0)
    assert (search.neurons, search.generations, search.chosen_["neurons"]) == (None, None, 32)
    assert find_structure(DenseSearch(), blobs()).settings["neurons"] == 32


def test_lightnings_own_loading_gives_the_whole_module():
    run = Run(data=Toy(), search=DenseSearch(neurons=2), folder="run")
    model = run.fit(GroupNetwork, EDPM(step=0.3), lr=0.02, weight_decay=0.2, max_epochs=1)
    module, x = TrainingModule.load_from_checkpoint("run/model.ckpt"), torch.randn(4, 3)
    assert (module.rule.step, module.lr, module.weight_decay) == (0.3, 0.02, 0.2)
    assert (module.task, module.rule.batches) == (model.task, 23)
    assert torch.equal(module(x), model.network(x))
    assert TrainingModule.load_from_checkpoint("run/model.ckpt", lr=1).lr == 1


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v*/*.ckpt")), ids=lambda path: path.stem)
def test_lightnings_own_loading_takes_every_version(path):
    model, module = load_model(path), TrainingModule.load_from_checkpoint(path).eval()
    x = torch.randn(4, len(model.preprocessor.inputs))
    assert torch.equal(module(x), model.network(x))


def test_norms_and_slopes_are_no_connections():
    norms = nn.BatchNorm1d(4), nn.LayerNorm(4), nn.GroupNorm(2, 4), nn.RMSNorm(4), nn.PReLU(4)
    assert count_connections(nn.Sequential(nn.Linear(3, 4), *norms, nn.RNN(4, 2))) == 12 + 8 + 4


def test_a_task_may_standardise_and_keep_numpys_numbers():
    class Median(Task):
        kind, standardizes = "median of large numbers", True

        def fitted(self, y, class_weights):
            return replace(super().fitted(y, class_weights), center=tuple(np.median(y, 0)))

        def target_loss(self, outputs, y):
            return (outputs - y).abs()

    x = np.random.default_rng(0).normal(size=(300, 2))
    np.savez("rows.npz", x=x, y=1e9 + 25 * x[:, 0])
    data = ArrayData(path="rows.npz", task=Median.kind)
    Run(data=data, folder="run", progress=False).fit(MLP)
    export_onnx(model := load_model("run"), "model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    (exported,) = session.run(["predictions"], {"x": model.encode(x)})
    assert np.abs(exported[:, 0] - 1e9 - 25 * x[:, 0]).mean() < 2
    np.testing.assert_allclose(exported, model.predict(x), atol=1e-3, rtol=0)


def test_in_a_trainer_of_your_own_the_batches_follow_torchs_seed():
    (data := Toy()).setup()
    firsts = [(torch.manual_seed(s), next(iter(data.train_dataloader()))[0])[1] for s in (1, 2, 1)]
    assert torch.equal(firsts[0], firsts[2])
    assert not torch.equal(firsts[0], firsts[1])
