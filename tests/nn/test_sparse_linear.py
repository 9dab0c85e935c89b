"""`SparseLinear` among the rest of torch."""

import copy
import itertools

import onnxruntime
import pytest
import torch
from torch import nn

from gnn_pl import InputError, SparseLinear, accept_wiring


@pytest.fixture(params=["kernels", "dense product"])
def each_form(request, monkeypatch):
    monkeypatch.setattr("gnn_pl.nn.layers.sparse_is_quicker", lambda *_: request.param == "kernels")


def pair(bias=True, density=0.3):
    linear, mask = nn.Linear(7, 5, bias), torch.rand(5, 7) < density
    layer = SparseLinear.from_linear(linear, mask)
    linear.weight.data *= mask
    return layer, linear


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(7,), (0, 7), (2, 3, 7)])
def test_it_is_the_masked_linear(bias, shape, each_form):
    (layer, linear), x = pair(bias), torch.randn(shape)
    torch.testing.assert_close([layer(x), copy.deepcopy(layer)(x)], [linear(x)] * 2)
    torch.testing.assert_close(layer.to_linear().state_dict(), linear.state_dict())
    with torch.autocast("cpu"):
        torch.testing.assert_close(layer(x.bfloat16()), linear(x), atol=0.02, rtol=0.02)


def test_the_state_holds_the_wiring():
    (layer, _), (other, _), x = pair(density=0.15), pair(density=0.9), torch.randn(3, 7)
    other.load_state_dict(state := layer.state_dict())
    assert torch.equal(other(x), layer(x))
    for places in (state["places"] + 35, state["places"].flip(0), state["places"].float()):
        with pytest.raises(InputError, match="ascending integers from 0 to 34"):
            other.load_state_dict(state | {"places": places})


@pytest.mark.slow
def test_it_compiles_into_one_graph(each_form):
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


def test_second_derivatives_are_those_of_the_dense_layer(each_form):
    layer, x = SparseLinear(torch.rand(6, 5) < 0.5), torch.randn(7, 5, requires_grad=True)

    def curved(each):
        slopes = torch.autograd.grad(each(x).tanh().sum(), (x, each.weight), create_graph=True)
        of_weight = slopes[1] if each is layer else slopes[1] * layer.mask
        penalty = slopes[0].square().sum() + of_weight.square().sum()
        return torch.autograd.grad(penalty, (x, each.weight))

    ours, dense = curved(layer), curved(layer.to_linear())
    torch.testing.assert_close(
        ours, (dense[0], dense[1].T[layer.mask.T][:, None]), atol=1e-4, rtol=1e-4
    )


def large(density, dtype=torch.float32):
    layer = SparseLinear.from_linear(nn.Linear(301, 270), torch.rand(270, 301) < density).to(dtype)
    return layer, layer.to_linear()


@pytest.mark.parametrize("density", [0.01, 0.6])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.03)])
def test_every_form_gives_the_dense_product(density, dtype, tolerance):
    layer, linear = large(density, dtype)
    for rows, learns in itertools.product((0, 1, 2, 17, 70), (False, True)):
        x = torch.randn(rows, 301, dtype=dtype, requires_grad=learns)
        with torch.set_grad_enabled(learns):
            found = [each(input=x) for each in (layer, linear)]
        found = [(y, *torch.autograd.grad(y.sum(), x)) for y in found] if learns else found
        torch.testing.assert_close(*found, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("density", [0.01, 0.6])
def test_inference_follows_every_change_of_the_weights(density):
    layer, x = large(density)[0], torch.randn(3, 301)
    changes = [
        lambda: layer.weight[7].add_(5),
        lambda: layer.weight.data.mul_(2),
        lambda: setattr(layer.weight, "data", layer.weight.data + 1),
        lambda: layer.load_state_dict(large(density)[0].state_dict()),
    ]
    with torch.no_grad():
        for change in changes:
            layer(x), change()
            torch.testing.assert_close(layer(x), layer.to_linear()(x), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("density", [0.05, 0.25, 0.3, 0.5, 0.9])
def test_its_state_is_smaller_than_the_dense_one_and_leaves_the_meta_device(density):
    (layer, linear), x = large(density), torch.randn(3, 301)
    sizes = [sum(t.nbytes for t in each.state_dict().values()) for each in (layer, linear)]
    assert sizes[0] < sizes[1]
    with torch.device("meta"):
        fresh = accept_wiring(nn.Sequential(other := nn.Linear(301, 270)))
    fresh.load_state_dict(nn.Sequential(layer).state_dict(), assign=True)
    torch.testing.assert_close((other.state_dict(), other(x)), (layer.state_dict(), layer(x)))


def test_a_jagged_batch():
    (layer, linear), parts = large(0.05), [torch.randn(rows, 301) for rows in (2, 5)]
    found = layer(torch.nested.nested_tensor(parts, layout=torch.jagged))
    torch.testing.assert_close(found.values(), linear(torch.cat(parts)))
