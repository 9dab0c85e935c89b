"""Every default network goes through `torch.export` and `torch.compile` in one graph."""

import copy

import numpy as np
import onnxruntime
import pytest
import torch
from scipy import sparse
from torch.overrides import TorchFunctionMode

import gnn_pl
from gnn_pl import Inputs, SparseLinear, Structure, Task
from gnn_pl.core.inputs import numbered
from gnn_pl.methods.additive.structure import TermStructure
from gnn_pl.nn.layers import relu_dropout
from tests.helpers import random_bundles, random_mask
from tests.mending.images import fitted

WIDTH = 432
PIXELS, CLASSES = Inputs(numbered("x", WIDTH), "pixels", (3, 12, 12)), Task("classes", ("a", "b"))


def group(density=0.5):
    return gnn_pl.GroupNetwork(Structure.from_mask(random_mask(WIDTH, 9, 2, density), WIDTH))


def bsnn():
    """Compiled dropout draws other random numbers, so it has a test of its own."""
    blocks = {"layer_1": sparse.csr_array(torch.rand(20, WIDTH).numpy() < 0.1)}
    return gnn_pl.BSNN(Structure("tree", blocks, PIXELS.names, CLASSES.outputs), dropout=0)


def additive(**settings):
    fields = np.array([[[0, 1], [1, 2]], [[0, 1], [2, 3]]])
    owners = np.r_[0, 1, 2, np.full(WIDTH - 3, 3)]  # The last column is wide, like a text.
    return gnn_pl.AdditiveNetwork(TermStructure.from_terms(owners, fields, 2), **settings)


def adapted(network):
    y = np.random.default_rng(0).lognormal(size=(100, 2))
    network.adapt(
        torch.randn(100, WIDTH), y, Task("regression", ("a", "b"), (1.6, 1.6), (2.0, 2.0))
    )
    assert network.link is not None
    torch.nn.init.normal_(network.curves.weight, std=0.1)
    return network


NETWORKS = {
    "group": group,
    "group on a table": lambda: adapted(group(density=0.05)),
    "bundles": lambda: gnn_pl.BundleNetwork(random_bundles(WIDTH)),
    "bsnn": bsnn,
    "additive": additive,
    "additive on a table": lambda: adapted(additive()),
    "monotone": lambda: adapted(additive(monotone={PIXELS.names[0]: 1}, task=CLASSES)),
    "mlp": lambda: gnn_pl.MLP(PIXELS, CLASSES),
    "cnn": lambda: gnn_pl.CNN(PIXELS, CLASSES),
    "fast cnn": lambda: gnn_pl.FastCNN(PIXELS, CLASSES, channels=(4, 8)),
    "resnet": lambda: gnn_pl.ResNet(PIXELS, CLASSES, blocks=1, width=4),
    "sparse linear": lambda: SparseLinear(torch.rand(160, WIDTH) < 0.05),
    "mender": lambda: copy.deepcopy(fitted()),
}


def output_and_gradients(module, x):
    output = module(x := x.clone().requires_grad_())
    weights = [weight for _, weight in sorted(module.named_parameters()) if weight.requires_grad]
    return output, *torch.autograd.grad(output.sin().sum(), [x, *weights])


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_the_exported_network_takes_any_batch_and_has_the_same_gradients(name):
    network, shapes = NETWORKS[name]().eval(), [{0: torch.export.Dim("rows")}]
    program = torch.export.export(network, (torch.rand(3, WIDTH),), dynamic_shapes=shapes)
    torch.export.save(program, "network.pt2")
    exported = torch.export.load("network.pt2").module()
    for x in (torch.rand(1, WIDTH), torch.rand(70, WIDTH)):
        torch.testing.assert_close(exported(x), network(x), atol=1e-4, rtol=1e-4)
    if name != "mender":  # Its exported graph has no parameters, and is only for inference.
        found, expected = (output_and_gradients(each, x) for each in (exported, network))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_the_compiled_network_trains_like_the_eager_one(name):
    torch.compiler.reset()
    compiled, x = copy.deepcopy(eager := NETWORKS[name]()), torch.rand(70, WIDTH)
    compiled.compile(fullgraph=True, backend="aot_eager")
    found, expected = ((output_and_gradients(m, x), m.state_dict()) for m in (compiled, eager))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_compiled_dropout_drops_its_share():
    dropout = torch.compile(relu_dropout, fullgraph=True, backend="aot_eager")
    dropped = dropout(torch.ones(300, 300), 0.2, True)
    assert dropped.unique().tolist() == [0, 1.25]
    assert dropped.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.slow
def test_torchs_onnx_exporter_gets_the_group_network_in_plain_torch():
    network, x = group().eval(), torch.rand(9, WIDTH)
    torch.onnx.export(network, (x[:3],), "group.onnx", dynamic_shapes=[{0: "rows"}])
    (found,) = onnxruntime.InferenceSession("group.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), network(x))


class OperatorCalls(TorchFunctionMode):
    """Records the arguments of each call of one of this package's operators."""

    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if getattr(function, "namespace", None) == "gnn_pl":
            self.calls[function] = arguments
        return function(*arguments, **(keywords or {}))


def as_leaf(value):
    is_tensor = isinstance(value, torch.Tensor)
    return value.detach().clone().requires_grad_(value.requires_grad) if is_tensor else value


@pytest.mark.slow
def test_the_operators_pass_torchs_checks():
    """The checks of each forward operator's gradient also trace its backward operators."""
    network, layer, x = group(), NETWORKS["sparse linear"](), torch.rand(5, WIDTH)
    with OperatorCalls() as recorder:
        network(x.clone().requires_grad_()), fitted()(x), layer(x.clone().requires_grad_())
        layer(x.to_sparse().requires_grad_())
        with torch.no_grad():
            layer(x)
    assert len(recorder.calls) == 6
    for operator, arguments in recorder.calls.items():
        torch.library.opcheck(operator, [as_leaf(each) for each in arguments])
