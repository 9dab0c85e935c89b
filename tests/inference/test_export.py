import json

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from gnn_pl import BSNN, GroupNetwork, Structure, export_onnx, load_model
from gnn_pl.core.inputs import Inputs, numbered
from gnn_pl.core.tasks import Task
from gnn_pl.inference.model import TrainedModel
from gnn_pl.preprocessing.preprocessor import Preprocessor
from tests.helpers import FIXTURES, random_bundles, random_mask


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
