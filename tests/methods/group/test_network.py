import copy

import numpy as np
import pytest
import torch

from gnn_pl import GroupNetwork, InputError, Structure
from tests.helpers import random_mask


def neuron_by_neuron(network, x):
    """The definition, in float64."""
    mask = torch.from_numpy(network.structure.mask.toarray())
    weights = network.weight.double().split(mask.sum(1).tolist())
    values, sums = x.double(), []
    for unit, (row, weight) in enumerate(zip(mask, weights, strict=True)):
        sums.append(values[:, row[: values.shape[1]]] @ weight + network.bias[unit].double())
        if values.shape[1] < mask.shape[1]:
            values = torch.column_stack([values, getattr(torch, network.activation)(sums[-1])])
    return torch.stack(sums[-network.out_features :], dim=1)


def build(inputs=9, neurons=7, outputs=3, density=0.5, seed=0, **settings):
    mask = random_mask(inputs, neurons, outputs, density, seed)
    network = GroupNetwork(Structure.from_mask(mask, inputs), **settings)
    torch.nn.init.normal_(network.bias, std=0.3)
    return network


def values_and_gradients(function, network, x):
    x = x.clone().requires_grad_()
    output = function(x)
    mix = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).to(output.dtype)
    gradients = torch.autograd.grad((output * mix).sum(), [x, network.weight, network.bias])
    return [t.detach().double() for t in (output, *gradients)]


# Sizes on both sides of the kernels' blocks of 64, then sizes at random.
SHAPES = [(1, 1, 1, 1), (3, 0, 2, 5), (64, 64, 1, 64), (65, 63, 2, 65), (63, 129, 70, 130)]
SHAPES += [tuple(s) for s in np.random.default_rng(0).integers(1, [150, 150, 12, 150], (7, 4))]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("case", range(len(SHAPES)))
def test_both_paths_match_the_definition(case, compiled):
    *sizes, rows = map(int, SHAPES[case])
    activation, density = ("relu", "tanh", "sigmoid")[case % 3], (1.0, 0.5, 0.2, 0.03)[case % 4]
    network = build(*sizes, density, case, activation=activation, compiled=compiled)
    x = torch.randn(rows, sizes[0])
    expected = values_and_gradients(lambda x: neuron_by_neuron(network, x), network, x)
    found = values_and_gradients(network, network, x)
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("density", [0.02, 0.9])
def test_the_kernels_by_block_and_by_connection_agree(density):
    network, x = build(150, 140, 5, density), torch.randn(70, 150)
    plan = network._compiled_pass
    assert plan.short_runs == plan.sparse_inputs == (density < 0.1)
    chosen = values_and_gradients(network, network, x)
    plan.short_runs = plan.sparse_inputs = not plan.short_runs
    other = values_and_gradients(network, network, x)
    torch.testing.assert_close(other, chosen, atol=2e-4, rtol=1e-4)


def test_other_dtypes_take_the_portable_path():
    network = build(activation="tanh").double()
    x = torch.randn(4, 9, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(network(x), neuron_by_neuron(network, x))
    assert torch.autograd.gradgradcheck(network, x)
    assert network.bfloat16()(x.bfloat16()).dtype == torch.bfloat16


def test_other_devices_take_the_portable_path():
    assert build().to("meta")(torch.empty(4, 9, device="meta")).shape == (4, 3)


@pytest.mark.parametrize("density", [0.05, 0.5])
def test_threads_do_not_change_a_bit(one_thread_then_two, density):
    network, x = build(130, 100, 5, density), torch.randn(40, 130)
    one, two = one_thread_then_two(lambda: values_and_gradients(network, network, x))
    torch.testing.assert_close(one, two, atol=0, rtol=0)


def test_strided_and_empty_batches():
    network, x = build(), torch.randn(9, 20).T[::2]
    torch.testing.assert_close(network(x), network(x.contiguous()))
    assert network(x[:0]).shape == (0, 3)


def test_nan_reaches_the_output():
    x = torch.randn(3, 9)
    x[1] = torch.nan
    assert build()(x).isnan().any(1).tolist() == [False, True, False]


def test_no_optimiser_revives_an_absent_connection():
    network = build()
    optimizer = torch.optim.SGD(network.parameters(), 0.1, momentum=0.9, weight_decay=0.1)
    for _ in range(3):
        network(torch.randn(8, 9)).square().mean().backward()
        optimizer.step()
    assert np.array_equal(network.dense_weight() != 0, network.structure.mask.toarray())


def test_a_deep_copy_keeps_the_wiring():
    network, x = build(), torch.randn(4, 9)
    assert torch.equal(copy.deepcopy(network)(x), network(x))


def test_weights_of_a_shuffled_structure_are_refused():
    network = build()
    with pytest.raises(InputError, match="another structure"):
        GroupNetwork(network.structure.shuffled()).load_state_dict(network.state_dict())


def test_a_deep_group_starts_calm():
    network = GroupNetwork(Structure.from_mask(random_mask(20, 600, 10, 1.0), 20))
    assert 0.1 < network(torch.randn(64, 20)).std() < 2


def test_the_wrong_width_is_refused():
    with pytest.raises(InputError, match=r"\(rows, 9\), but is \(4, 8\)"):
        build()(torch.zeros(4, 8))
