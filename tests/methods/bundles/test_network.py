import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gnn_pl import EDPM, BundleNetwork, GroupNetwork, InputError, Structure
from gnn_pl.core.tasks.losses import cross_entropy
from gnn_pl.kernels.simd import HAS_BFLOAT16
from gnn_pl.methods.bundles import operators
from tests.helpers import random_bundles, random_mask


def passes(network, x):
    x = x.to(next(network.parameters())).requires_grad_()
    output = network(x)
    gradients = torch.autograd.grad(output.sin().sum(), [x, *network.parameters()])
    return [value.detach().double() for value in (output, *gradients, *network.buffers())]


def through_masks(network, x):
    """Dense layers with the weights in the places that the structure lists."""
    blocks = network.structure.blocks
    for number, layer in enumerate(network.layers, 1):
        mask = torch.from_numpy(blocks[f"bundles_{number}"].toarray())
        weight = layer.weight if layer.whitening is None else layer.weight @ layer.whitening
        sums = x @ torch.zeros(mask.shape).masked_scatter(mask, weight).T
        x = (F.batch_norm(sums, None, None, training=True) + layer.bias).relu()
        if (pools := blocks.get(f"pools_{number}")) is not None:
            x = x @ torch.from_numpy(pools.toarray() / pools.sum(1)[:, None]).float().T
    return network.output(x)


def test_it_is_a_masked_network_on_its_structures_connections():
    network, x = GroupNetwork(random_bundles()), torch.randn(40, 11)
    assert isinstance(network, BundleNetwork)
    torch.testing.assert_close(network(x), through_masks(network, x))
    weights = sum(p.numel() for p in network.parameters() if p.ndim > 1)
    assert network.structure.connections == weights + 3 * 2 * 5  # With those into the pools.


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("training", [True, False])
def test_the_kernels_agree_with_plain_torch_in_float64(seed, training, monkeypatch):
    monkeypatch.setattr("gnn_pl.methods.bundles.layer._MANY_NEURONS", 50)
    random = np.random.default_rng(seed)
    first, second, sources = random.integers(1, 19, 3)
    sizes = (7, sources, first, 4 * (seed % 2)), (3, 3, second, 2 * (seed % 3 > 0))
    network = BundleNetwork(random_bundles(20, 3, sizes, seed))
    network(torch.randn(30, 20))
    for layer in network.layers:
        torch.nn.init.normal_(layer.bias, std=0.3)
    x = torch.randn([1, 7, 8, 15, 16, 17, 33, 64, 65, 100, 130, 260][seed], 20)
    expected = passes(copy.deepcopy(network.train(training)).double(), x)
    torch.testing.assert_close(passes(network, x), expected, atol=3e-4, rtol=1e-3)


def test_the_number_of_threads_changes_only_the_rounding(one_thread_then_two):
    layer, x = BundleNetwork(random_bundles()).layers[1], torch.randn(15, 100)
    one, two = one_thread_then_two(lambda: [passes(copy.deepcopy(layer), x) for _ in range(5)])
    torch.testing.assert_close(one[0], two[0], atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(two[1:], two[:-1], atol=0, rtol=0)


@pytest.mark.skipif(not HAS_BFLOAT16, reason="This CPU has no bfloat16 instructions.")
@pytest.mark.parametrize(("rows", "sources", "neurons"), [(70, 7, 5), (257, 18, 13), (64, 12, 24)])
def test_bfloat16_products_stay_close_to_those_of_float32(rows, sources, neurons):
    layer = BundleNetwork(random_bundles(20, 3, [(7, sources, neurons, 4)])).layers[0]
    # With no sum near the kink of the ReLU, rounding cannot switch a gradient on or off.
    layer.bias.data = torch.where(torch.arange(len(layer.bias)) % 3 == 0, -7.0, 7.0)
    exact = passes(copy.deepcopy(layer), x := torch.randn(20, rows))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = passes(layer, x)
    assert not torch.equal(rounded[0], exact[0])
    for found, expected in zip(rounded, exact, strict=True):
        assert (found - expected).norm() <= 0.03 * expected.norm()


@pytest.mark.parametrize("shape", [(0, 5), (3, 40), (32, 48), (37, 530)])
def test_the_transpose_is_exact_in_whole_squares_and_at_their_edges(shape):
    x = torch.randn(shape)
    assert torch.equal(operators.transpose(x), x.T)


def test_a_prediction_does_not_depend_on_the_other_rows():
    network, x = BundleNetwork(random_bundles()), torch.randn(40, 11)
    network(x)
    network.eval()
    torch.testing.assert_close(network(x)[:1], network(x[:1]))
    assert network(x[:0]).shape == (0, 3)


def test_the_first_batch_alone_sets_the_whitening_even_across_a_checkpoint():
    network, x = BundleNetwork(random_bundles()), torch.randn(500, 11).cumsum(1)
    network(x)
    layer = network.layers[0]
    covariances = torch.stack([x[:, field].T.cov() for field in layer.fields])
    damped = covariances / covariances.diagonal(dim1=1, dim2=2).mean() + torch.eye(4)
    torch.testing.assert_close(layer.whitening @ layer.whitening, damped.inverse())
    other = BundleNetwork(network.structure)
    other.load_state_dict(network.state_dict())
    other(torch.randn(50, 11))
    assert torch.equal(other.layers[0].whitening, layer.whitening)


def test_edpms_made_up_rows_stay_out_of_the_statistics():
    network, x, y = BundleNetwork(random_bundles()), torch.randn(40, 11), torch.arange(40) % 3
    plain = copy.deepcopy(network)
    plain(x)
    EDPM(step=0.5)(network, cross_entropy, x, y)[0].backward()
    torch.testing.assert_close(list(network.buffers()), list(plain.buffers()))


def test_edpm_can_skip_batches_and_keeps_its_turn_in_a_checkpoint():
    network, x, y = BundleNetwork(random_bundles()), torch.randn(40, 11), torch.arange(40) % 3
    rule, resumed = EDPM(every=3), EDPM(every=3)
    turns = ["contrast" in rule(network, cross_entropy, x, y)[1] for _ in range(4)]
    resumed.load_state_dict(rule.state_dict())
    turns += ["contrast" in resumed(network, cross_entropy, x, y)[1] for _ in range(3)]
    assert turns == [True, False, False, True, False, False, True]


def test_other_wiring_is_refused():
    network = BundleNetwork(random_bundles())
    with pytest.raises(InputError, match="another structure"):
        network.load_state_dict(BundleNetwork(random_bundles(seed=1)).state_dict())
    with pytest.raises(InputError, match="search=bundles"):
        BundleNetwork(Structure.from_mask(random_mask(4, 3, 2), 4))
    with pytest.raises(InputError, match=r"\(rows, 11\)"):
        network(torch.zeros(5, 10))


def test_neurons_of_a_bundle_with_different_sources_are_refused():
    arrays = random_bundles()._to_arrays()
    arrays["bundles_1/indices"][4:8] = np.setdiff1d(range(11), arrays["bundles_1/indices"][:4])[:4]
    with pytest.raises(InputError, match="do not form bundles"):
        Structure._from_arrays(arrays)


def test_smoothing_is_a_wiener_filter_on_the_first_fields():
    plain, smooth = (GroupNetwork(random_bundles(), smoothing=value) for value in (0, 2.0))
    x = torch.randn(500, 11).cumsum(1)
    plain(x), smooth(x)
    covariances = torch.stack([x[:, field].T.cov() for field in plain.layers[0].fields])
    covariances /= covariances.diagonal(dim1=1, dim2=2).mean()
    wiener = covariances @ (covariances + 2 * torch.eye(4)).inverse()
    torch.testing.assert_close(smooth.layers[0].whitening, plain.layers[0].whitening @ wiener)
    with pytest.raises(InputError, match="search=bundles"):
        GroupNetwork(Structure.from_mask(random_mask(4, 3, 2), 4), smoothing=2.0)


def test_fading_scales_each_training_row_and_no_other():
    network, x, read = GroupNetwork(random_bundles(), fading=0.6), torch.randn(2000, 11), []
    network.layers.register_forward_pre_hook(lambda _, given: read.append(given[0].T))
    network(x), network.eval()(x)
    shares = read[0] / x
    torch.testing.assert_close(shares, shares[:, :1].expand_as(x))
    assert (shares.min().item(), shares.max().item()) == pytest.approx((0.4, 1), abs=0.01)
    assert torch.equal(read[1], x)


@pytest.mark.parametrize("compiled", [True, False])
def test_one_batch_is_enough_to_predict_as_in_training(compiled):
    network, x = GroupNetwork(random_bundles(), compiled=compiled), torch.randn(4000, 11) / 20 + 1
    torch.testing.assert_close(network(x), network.eval()(x), atol=1e-3, rtol=0)


@pytest.mark.parametrize("batch_statistics", [True, False])
def test_the_operators_keep_torchs_rules(batch_statistics):
    layer, x = BundleNetwork(random_bundles()).layers[0], torch.randn(11, 8, requires_grad=True)
    statistics = (None, None) if batch_statistics else (layer.running_mean, layer.running_var)
    inputs = (
        x,
        layer.weight,
        layer.members,
        batch_statistics,
        False,
        layer.fields,
        layer.bias,
        *statistics,
    )
    torch.library.opcheck(torch.ops.gnn_pl.bundle_layer, inputs)
    torch.library.opcheck(torch.ops.gnn_pl.transpose, (x,))


def test_torch_exports_it_for_any_number_of_rows():
    network, x = BundleNetwork(random_bundles()), torch.randn(40, 11)
    network(x)
    program = torch.export.export(network.eval(), (x,), dynamic_shapes=[{0: torch.export.Dim("n")}])
    assert "gnn_pl.bundle_layer" in str(program.graph)
    for rows in (1, 3, 40):
        assert torch.equal(program.module()(x[:rows]), network(x[:rows]))


def test_it_compiles_to_one_graph_from_its_first_batch_on():
    network = BundleNetwork(random_bundles())
    compiled = torch.compile(copy.deepcopy(network), fullgraph=True, backend="aot_eager")
    for training, rows in ((True, 40), (True, 30), (False, 5)):
        x = torch.randn(rows, 11)
        results = [passes(each.train(training), x) for each in (compiled, network)]
        torch.testing.assert_close(*results, atol=1e-6, rtol=1e-5)


def test_without_damping_a_field_is_whitened_fully():
    layer = BundleNetwork(random_bundles(), damping=0.001).layers[0]
    layer(x := (torch.eye(11) + 0.3) @ torch.randn(11, 500))
    for whitening, field in zip(layer.whitening, x[layer.fields], strict=True):
        covariance = (whitening @ field).cov()
        identity = torch.eye(len(field))
        torch.testing.assert_close(covariance / covariance[0, 0], identity, atol=0.01, rtol=0)
