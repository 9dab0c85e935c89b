"""`SparseLinear` among the rest of torch."""

import copy

import onnxruntime
import pytest
import torch
from torch import nn

from gnn_pl import InputError, SparseLinear


def pair(bias=True, density=0.3):
    linear, mask = nn.Linear(7, 5, bias), torch.rand(5, 7) < density
    layer = SparseLinear.from_linear(linear, mask)
    linear.weight.data *= mask
    return layer, linear


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(7,), (0, 7), (2, 3, 7)])
def test_it_is_the_masked_linear(bias, shape):
    (layer, linear), x = pair(bias), torch.randn(shape)
    torch.testing.assert_close([layer(x), copy.deepcopy(layer)(x)], [linear(x)] * 2)
    torch.testing.assert_close(layer.to_linear().state_dict(), linear.state_dict())
    with torch.autocast("cpu"):
        torch.testing.assert_close(layer(x.bfloat16()), linear(x), atol=0.02, rtol=0.02)


def test_the_state_holds_the_wiring():
    (layer, _), (other, _), x = pair(), pair(density=0.9), torch.randn(3, 7)
    other.load_state_dict(state := layer.state_dict())
    assert torch.equal(other(x), layer(x))
    for places in (state["places"] + 35, state["places"].flip(0), state["places"].float()):
        with pytest.raises(InputError, match="no wiring of 7 by 5"):
            other.load_state_dict(state | {"places": places})


@pytest.mark.slow
def test_it_compiles_into_one_graph():
    layer = pair()[0]
    network = nn.Sequential(nn.Linear(7, 7), layer, nn.Tanh())
    compiled = torch.compile(network, fullgraph=True, backend="aot_eager")
    for rows in (3, 70, 5):
        x = torch.randn(rows, 2, 7)
        found = [torch.autograd.grad(f(x).sum(), network.parameters()) for f in (network, compiled)]
        torch.testing.assert_close(*found)
        layer.connect(torch.randperm(35)[: len(layer.weight)].sort().values)


@pytest.mark.slow
def test_it_exports():
    (layer, linear), x = pair(), torch.randn(9, 7)
    shapes = ({0: torch.export.Dim("rows")},)
    program = torch.export.export(layer.eval(), (x[:3],), dynamic_shapes=shapes)
    torch.testing.assert_close(program.module()(x), linear(x))
    torch.onnx.export(layer, (x[:3],), "layer.onnx", dynamic_shapes=shapes)
    (found,) = onnxruntime.InferenceSession("layer.onnx").run(None, {"x": x.numpy()})
    torch.testing.assert_close(torch.from_numpy(found), linear(x))


def test_a_stored_state_keeps_its_meaning():
    layer = SparseLinear(torch.ones(2, 3), bias=False)
    layer.load_state_dict({"weight": torch.tensor([1.0, 2, 3]), "places": torch.tensor([0, 3, 4])})
    assert layer.to_linear().weight.tolist() == [[1, 0, 3], [0, 2, 0]]
    assert torch.nn.Sequential(layer).to("meta")[0].places.is_meta


def test_second_derivatives_are_those_of_the_dense_layer():
    layer, x = SparseLinear(torch.rand(6, 5) < 0.5), torch.randn(7, 5, requires_grad=True)

    def curved(each):
        slopes = torch.autograd.grad(each(x).tanh().sum(), (x, each.weight), create_graph=True)
        of_weight = slopes[1] if each is layer else slopes[1] * layer.mask
        penalty = slopes[0].square().sum() + of_weight.square().sum()
        return torch.autograd.grad(penalty, (x, each.weight))

    ours, dense = curved(layer), curved(layer.to_linear())
    torch.testing.assert_close(ours, (dense[0], dense[1].T[layer.mask.T]), atol=1e-4, rtol=1e-4)
