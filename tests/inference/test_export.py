import json
from functools import partial

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch

from gnn_pl import (
    BSNN,
    MLP,
    MSBPSO,
    AdditiveNetwork,
    BundleSearch,
    GroupNetwork,
    PrunableMLP,
    Run,
    Structure,
    export_onnx,
    load_model,
)
from gnn_pl.core.inputs import Inputs, numbered
from gnn_pl.core.tasks import Task
from gnn_pl.data.preprocessing.preprocessor import Preprocessor
from gnn_pl.inference.model import TrainedModel
from tests.helpers import FIXTURES, clinic, random_bundles, random_mask, table_data


def assert_equal_under_onnxruntime(model):
    export_onnx(model, "model.onnx")
    onnx.checker.check_model("model.onnx", full_check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    for rows in (1, 3, 130):
        x = torch.randn(rows, len(model.preprocessor.inputs))
        outputs, final = session.run(None, {"x": x.numpy()})
        expected = model.apply(x)
        np.testing.assert_allclose(outputs, expected, atol=1e-4)
        regression = model.task.kind == "regression"
        expected = model.task.decode(outputs) if regression else model.task.probabilities(expected)
        np.testing.assert_allclose(final, expected, atol=1e-4)
    names = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    assert tuple(names) == model.preprocessor.inputs.names


def trained(network, task):
    for name, parameter in network.named_parameters():
        if "bias" in name:
            torch.nn.init.normal_(parameter, std=0.1)
    return TrainedModel(
        network.eval(), task, Preprocessor(Inputs(numbered("x", network.in_features)))
    )


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("v*/*.ckpt")), ids=lambda path: path.stem)
def test_each_kind_of_network(path):
    assert_equal_under_onnxruntime(load_model(path))


@pytest.mark.parametrize(
    ("neurons", "density", "activation"),
    [(0, 1, "relu"), (1, 1, "sigmoid"), (70, 0.05, "tanh"), (256, 0.5, "relu"), (40, 0, "relu")],
)
def test_any_group_takes_a_few_nodes(neurons, density, activation):
    network = GroupNetwork(Structure.from_mask(random_mask(9, neurons, 2, density), 9), activation)
    assert_equal_under_onnxruntime(trained(network, Task("regression", ("a", "b"), (5, 6), (2, 3))))
    assert len(onnx.load("model.onnx").graph.node) < 40


@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_bundles_with_their_norms_and_whitening_folded_in(activation):
    network = GroupNetwork(random_bundles(), activation)
    network(3 * torch.randn(50, 11).cumsum(1) + 1)
    assert_equal_under_onnxruntime(trained(network, Task("classes", ("a", "b", "c"))))


@pytest.mark.parametrize("variant", [{"skip_paths": False}, {"dense_backbone": True}])
def test_the_bsnns_variants(variant):
    network = BSNN(Structure.load(FIXTURES / "v1" / "tree.npz"), **variant)
    assert_equal_under_onnxruntime(trained(network, Task("labels", ("a", "b", "c"))))


def assert_same_in_every_call(model, feed, expected, raw=False):
    export_onnx(model, "threads.onnx", raw=raw)
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = onnxruntime.InferenceSession("threads.onnx", options)
    feed = {given.name: feed[given.name] for given in session.get_inputs()}
    for _ in range(40):
        np.testing.assert_allclose(session.run(["probabilities"], feed)[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("network", "search"),
    [
        (AdditiveNetwork, None),
        (GroupNetwork, MSBPSO(neurons=8, generations=3)),
        (GroupNetwork, BundleSearch(connections=2000)),
        (partial(BSNN, start="mean", head_width=8), None),
        (partial(MLP, hidden=[8]), None),
        (partial(PrunableMLP, hidden=[8]), None),
    ],
)
def test_a_table_with_dates_gets_the_same_answers_on_four_threads(network, search):
    rows = clinic(4000)
    model = Run(data=table_data(rows[:300]), search=search, ensemble=1).fit(network, max_epochs=2)
    frame = pd.DataFrame(rows[1:], columns=rows[0]).replace({"dose": {"": "nan"}})
    columns = {name: frame[[name]].to_numpy(object) for name in frame}
    columns |= {name: frame[[name]].to_numpy(float) for name in ("age", "dose")}
    assert_same_in_every_call(model, {"x": model.encode(frame)}, model.predict_proba(frame))
    assert_same_in_every_call(model, columns, model.predict_proba(frame), raw=True)


@pytest.mark.parametrize("name", ["v1/cnn.ckpt", "v1/resnet.ckpt", "v2/release/finished/bundles"])
def test_images_get_the_same_answers_on_four_threads(name):
    model = load_model(FIXTURES / name)
    x = np.random.default_rng(0).random((4000, len(model.preprocessor.inputs)), np.float32)
    assert_same_in_every_call(model, {"x": model.encode(x)}, model.predict_proba(x))
