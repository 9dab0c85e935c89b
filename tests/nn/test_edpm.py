import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from gnn_pl import BP, EDPM, GroupNetwork, InputError, Structure, Task
from gnn_pl.core.tasks.losses import cross_entropy
from tests.helpers import random_mask

ENERGIES = {kind: Task(kind, ()).loss for kind in ("classes", "labels", "regression")}
NETWORKS = {
    "group": lambda: GroupNetwork(Structure.from_mask(random_mask(6, 9, 3), 6)),
    "mlp": lambda: nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 3)),
}


def batch(task="classes"):
    x = torch.randn(10, 6)
    if task == "classes":
        return x, torch.arange(10) % 3
    return x, torch.where(x[:, 3:] > 1, torch.nan, (x[:, :3] > 0).float())


def gradients(network, loss):
    network.zero_grad()
    loss.backward()
    return [loss.detach(), *(p.grad.clone() for p in network.parameters())]


def slope(network, energy, x, y):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(energy(network(x), y).sum(), x)[0]


@pytest.mark.parametrize("task", ENERGIES)
@pytest.mark.parametrize("name", NETWORKS)
def test_two_passes_give_the_formulas_loss_and_gradient(name, task):
    network, energy, (x, y) = NETWORKS[name](), ENERGIES[task], batch(task)
    moved = x - 0.1 * x.norm(dim=1).mean() * F.normalize(slope(network, energy, x, y))
    at_x, at_moved = energy(network(x), y).mean(), energy(network(moved), y).mean()
    expected = gradients(network, 7 * (0.5 * at_x + 3 * (at_x - at_moved)))
    loss, values = EDPM(anchor=0.5, contrast=3, step=0.1)(network, energy, x, y)
    torch.testing.assert_close(gradients(network, 7 * loss), expected, atol=1e-4, rtol=1e-4)
    logged = [values[key] for key in ("energy", "sampled_energy", "reconstruction")]
    torch.testing.assert_close(logged, [at_x, at_moved, (x - moved).square().sum(1).mean()])


def test_the_papers_rule():
    def squared(outputs, y):
        return (outputs - F.one_hot(y)).square().sum(1)

    network, (x, y) = NETWORKS["mlp"](), batch()
    moved = x - 0.01 * slope(network, squared, x, y)
    expected = gradients(network, (squared(network(x), y) - squared(network(moved), y)).mean())
    rule = EDPM(anchor=0, contrast=1, step=0.01, normalize=False, energy="squared")
    torch.testing.assert_close(gradients(network, rule(network, cross_entropy, x, y)[0]), expected)


def test_a_zero_gradient_leaves_the_row_in_place():
    network = nn.Linear(6, 3)
    nn.init.zeros_(network.weight)
    loss, values = EDPM()(network, cross_entropy, *batch())
    assert values["reconstruction"] == 0
    assert all(g.isfinite().all() for g in gradients(network, loss))


def test_both_passes_drop_the_same_units_and_the_next_batch_drops_others():
    network, (x, y) = nn.Sequential(nn.Linear(6, 50), nn.Dropout(), nn.Linear(50, 3)), batch()
    first, second = (EDPM(step=0)(network, cross_entropy, x, y)[1] for _ in range(2))
    torch.testing.assert_close(first["energy"], first["sampled_energy"])
    assert first["energy"] != second["energy"]


def test_batch_norm_sees_only_the_real_rows():
    network, (x, y) = nn.Sequential(nn.BatchNorm1d(6), nn.Linear(6, 3)), batch()
    twin = copy.deepcopy(network)
    EDPM(step=0.5)(network, cross_entropy, x, y)[0].backward()
    BP()(twin, cross_entropy, x, y)
    torch.testing.assert_close(network.state_dict(), twin.state_dict())
    assert network[0].track_running_stats and network[0].momentum == 0.1


def test_the_contrast_follows_the_running_mean_which_is_checkpointed():
    network, rule, restored = NETWORKS["mlp"](), EDPM(gain=0.8), EDPM(gain=0.8)
    energies = [rule(network, cross_entropy, *batch())[1]["energy"] for _ in range(2)]
    restored.load_state_dict(rule.state_dict())
    values = restored(network, cross_entropy, *batch())[1]
    torch.testing.assert_close(values["contrast"], 0.8 * 3 / (sum(energies) + values["energy"]))


def test_the_contrast_stops_lower_for_labels_than_for_classes():
    network, (x, y) = NETWORKS["mlp"](), batch()
    labels = F.one_hot(y, network(x).shape[1]).float()
    assert EDPM(gain=1e6)(network, cross_entropy, x, y)[1]["contrast"] == 20
    for limit, expected in ((None, 1), (7, 7)):
        values = EDPM(gain=1e6, max_contrast=limit)(network, ENERGIES["labels"], x, labels)[1]
        assert values["contrast"] == expected


def test_a_rule_that_learns_nothing_is_refused():
    with pytest.raises(InputError, match="anchor must be above 0"):
        EDPM(anchor=0, contrast=0)


def test_on_sparse_input_only_stored_entries_move():
    network, (x, y), seen = NETWORKS["group"](), batch(), []
    x = x * (x > 0)
    x[0] = 0
    network.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach().to_dense()))
    EDPM(step=0.1)(network, cross_entropy, x.to_sparse(), y)
    direction = F.normalize(slope(network, cross_entropy, x, y) * (x != 0))
    torch.testing.assert_close(seen[1], x - 0.1 * x.norm(dim=1).mean() * direction)
