import numpy as np
import pytest
import torch
from scipy import sparse

from gnn_pl.core.sparse_batch import with_values
from gnn_pl.nn.layers import DenseLinear, SparseLinear, relu_dropout

SHAPES = [(1, 1, 1), (64, 64, 64), (65, 130, 129), (200, 3, 5)]
SHAPES += np.random.default_rng(0).integers(1, 150, (4, 3)).tolist()


def results(function, layer, x):
    """The output, and the gradients of the weights, the bias and the stored entries."""
    values = (x.values() if x.is_sparse else x).clone().requires_grad_()
    output = function(with_values(x, values) if x.is_sparse else values)
    mix = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return [output, *torch.autograd.grad((output * mix).sum(), [layer.weight, layer.bias, values])]


@pytest.mark.parametrize("sparse_input", [False, True])
@pytest.mark.parametrize("kind", ["compiled", "portable", "dense"])
@pytest.mark.parametrize(("inputs", "units", "rows"), SHAPES)
def test_layers_match_a_masked_product(inputs, units, rows, kind, sparse_input):
    mask = torch.rand(inputs, units) < (2 if kind == "dense" else 0.2)
    block = sparse.csr_array(mask.T.numpy())
    layer = (
        DenseLinear(inputs, units) if kind == "dense" else SparseLinear(block, kind == "compiled")
    )
    torch.nn.init.normal_(layer.bias)
    x = torch.randn(rows, inputs) * (torch.rand(rows, inputs) < 0.1)
    x = x.to_sparse() if sparse_input else x

    def masked(x):
        return (
            x.to_dense() @ torch.zeros(inputs, units).masked_scatter(mask, layer.weight)
            + layer.bias
        )

    torch.testing.assert_close(
        results(layer, layer, x), results(masked, layer, x), atol=1e-4, rtol=1e-4
    )


def test_threads_do_not_change_a_bit(one_thread_then_two):
    layer = SparseLinear(sparse.csr_array(torch.rand(150, 200).numpy() < 0.3))
    x = torch.randn(130, 200)
    one, two = one_thread_then_two(
        lambda: results(layer, layer, x) + results(layer, layer, x.to_sparse())
    )
    torch.testing.assert_close(one, two, atol=0, rtol=0)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    sums = torch.ones(301, 999)
    dropped = relu_dropout(sums, share, training=True)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    assert (dropped == 0).float().mean() == pytest.approx(share, abs=0.004)
    assert torch.equal(relu_dropout(sums, share, training=False), sums)
    assert not relu_dropout(-sums, share, training=True).any()
