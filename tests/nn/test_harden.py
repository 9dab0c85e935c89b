"""EDPM around a user's own loss."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from gnn_pl import EDPM, InputError
from gnn_pl.core.tasks.losses import cross_entropy

IDS, Y = torch.arange(24).view(8, 3) % 11, torch.arange(8) % 2


def text():
    return nn.Sequential(nn.Embedding(11, 4), nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(12, 2))


def test_on_the_input_it_is_the_rule():
    network, x = nn.Linear(3, 2), torch.randn(8, 3)
    ours = EDPM(max_contrast=20).harden(network, lambda x: F.cross_entropy(network(x), Y), x)
    losses = ours, EDPM()(network, cross_entropy, x, Y)[0]
    torch.testing.assert_close(*(torch.autograd.grad(v, network.parameters()) for v in losses))


@pytest.mark.parametrize("by_name", [True, False])
def test_inside_the_network_it_follows_the_formula(by_name):
    network = text()

    def energy(h):
        return F.cross_entropy(network[1:](h.clone()), Y)

    h = network[0](IDS)
    (slope,) = torch.autograd.grad(energy(h), h)
    length = 0.1 * h.detach().flatten(1).norm(dim=1).mean()
    step = length * F.normalize(slope.flatten(1)).view_as(h)
    expected = energy(h) + 3 * (energy(h) - energy(h - step))
    rule = EDPM(contrast=3, step=0.1)
    if by_name:
        found = rule.harden(network, lambda: F.cross_entropy(network(IDS), Y), at="0")
    else:  # The weights are found from the loss, wherever they are.
        found = rule.harden(network[1], energy, at=network[0](IDS))
    torch.testing.assert_close(
        *([v, *torch.autograd.grad(v, network.parameters())] for v in (found, expected))
    )
    with torch.no_grad():
        assert rule.harden(network, lambda: F.cross_entropy(network(IDS), Y), "0") == energy(h)


def test_weights_that_the_loss_does_not_use_get_no_gradient():
    used, spare = both = nn.ModuleList([nn.Linear(1, 1), nn.Linear(1, 1)])
    EDPM().harden(both, lambda x: used(x[:, None]).square(), torch.randn(8)).backward()
    assert used.weight.grad.any() and spare.weight.grad is None


@pytest.mark.parametrize(
    ("at", "message"), [(IDS, "name the embedding"), ("9", "names nothing"), ("0", "never calls")]
)
def test_refusals(at, message):
    network = text()
    with pytest.raises(InputError, match=message):
        EDPM().harden(network, lambda *_: network[3].bias.sum(), at)


def embedded():
    network = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
    return network, torch.randint(9, (6, 3))


@pytest.mark.parametrize(
    ("at", "reentrant", "cause"),
    [("1", False, "inside an activation checkpoint"), ("0", True, "use_reentrant=False")],
)
def test_a_checkpoint_that_would_give_a_wrong_gradient_is_refused(at, reentrant, cause):
    network, ids = embedded()

    def loss():
        return checkpoint(network[1:], network[0](ids), use_reentrant=reentrant).square().mean()

    with pytest.raises(InputError, match=cause):
        EDPM().harden(network, loss, at=at)


@pytest.mark.slow
def test_a_module_that_was_compiled_earlier_gets_the_same_gradient():
    network, ids = embedded()
    (compiled := torch.compile(network, backend="aot_eager"))(ids)
    losses = [
        EDPM().harden(network, lambda run=run: run(ids).square().mean(), at="1")
        for run in (network, compiled)
    ]
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, network.parameters()) for loss in losses)
    )
