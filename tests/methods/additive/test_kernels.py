import copy

import numpy as np
import pytest
import torch

from gnn_pl import AdditiveNetwork, Task
from gnn_pl.methods.additive import operators
from gnn_pl.methods.additive.structure import TermStructure


def random_network(seed):
    random = np.random.default_rng(seed)
    columns, members, fields, width, values, outputs = random.integers(1, [9, 4, 5, 30, 6, 9])
    owners = np.sort(np.r_[np.arange(columns), random.integers(columns, size=4)])
    size = min(columns, 3)
    sets = [np.sort(random.permutation(columns)[:size]) for _ in range(members * fields)]
    structure = TermStructure.from_terms(owners, np.reshape(sets, (members, fields, -1)), outputs)
    network = AdditiveNetwork(structure, int(width), int(values))
    if seed % 3:
        network.adapt(torch.randn(200, len(owners)), np.zeros(200), Task("classes", ("a", "b")))
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    return network


def passes(network, x):
    output = network.each_member(x)
    gradients = torch.autograd.grad(output.sin().sum(), list(network.parameters()))
    return [value.detach().double() for value in (output, *gradients)]


@pytest.mark.parametrize(("seed", "rows"), list(enumerate([1, 15, 16, 63, 64, 65, 128, 300])))
def test_the_kernels_agree_with_plain_torch_in_float64(seed, rows, monkeypatch):
    network = random_network(seed)
    x = 2 * torch.randn(rows, network.in_features)
    expected = passes(copy.deepcopy(network).double(), x.double())
    monkeypatch.delattr(AdditiveNetwork, "_plain_sums")
    torch.testing.assert_close(passes(network, x), expected, atol=3e-4, rtol=1e-3)


def test_huge_sums_and_nan_pass_through_the_activation_as_in_torch():
    network = random_network(0)
    network.first.bias.data *= 1e4
    x = torch.randn(5, network.in_features)
    x[0] = torch.nan
    expected = copy.deepcopy(network).double()(x.double()).float()
    torch.testing.assert_close(network(x), expected, atol=0.01, rtol=1e-4, equal_nan=True)


def test_the_operators_keep_torchs_rules():
    network = random_network(1)
    features = torch.randn(network.in_features, 1, 64)
    inputs = features, network.owners, network.encoding, network.columns
    values = operators.embed_features(*inputs).flatten(0, 1).detach().requires_grad_()
    torch.library.opcheck(torch.ops.gnn_pl.embed_features, inputs)
    hidden = *network.first.parameters(), *network.second.parameters()
    layers = *hidden, network.output.weight, network.own.weight
    inputs = values, network.sources, network.owned, *layers
    torch.library.opcheck(torch.ops.gnn_pl.sum_terms, inputs)
