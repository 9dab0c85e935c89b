import pytest
import torch
from torch import nn

from gnn_pl import Muon
from gnn_pl.nn.muon import hidden_matrices, orthogonalized


@pytest.mark.parametrize("shape", [(3, 5, 9), (2, 9, 5), (4, 1, 6), (1, 32, 200)])
def test_it_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    stack = torch.randn(shape, dtype=torch.float64) * torch.rand(shape[0], 1, 1) * 1e-3
    left, values, right = torch.linalg.svd(stack, full_matrices=False)
    values /= values.pow(4).sum(1, keepdim=True).pow(0.25)
    for _ in range(2):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    torch.testing.assert_close(orthogonalized(stack), left * values[:, None] @ right)
    assert 0.6 < values.min() <= values.max() < 1.25


def test_other_weights_move_as_under_adamw():
    ours, theirs = (nn.Parameter(torch.arange(5.0)) for _ in range(2))
    optimizers = Muon([], [ours], 0.1, 0.3), torch.optim.AdamW([theirs], 0.1, weight_decay=0.3)
    for gradient in torch.randn(6, 5):
        for weight, optimizer in zip((ours, theirs), optimizers, strict=True):
            weight.grad = gradient.clone()
            optimizer.step()
    torch.testing.assert_close(ours, theirs)


def test_each_matrix_of_a_stack_moves_as_far_as_it_would_alone():
    gradient = torch.randn(3, 4, 6) * torch.tensor([1e-4, 0, 50]).view(3, 1, 1)
    stack, alone = nn.Parameter(torch.zeros(3, 4, 6)), nn.Parameter(torch.zeros(4, 6))
    stack.grad, alone.grad = gradient, gradient[0]
    Muon([stack, alone], lr=0.5).step()
    torch.testing.assert_close(stack[0], alone)
    assert stack.square().mean((1, 2)).sqrt().tolist() == pytest.approx([0.1, 0, 0.1])


def test_the_output_layer_is_left_to_adamw():
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Linear(4, 5), nn.Linear(5, 6))
    matrices, others = hidden_matrices(network)
    assert [tuple(m.shape) for m in matrices] == [(2, 1, 3, 3), (5, 4)]
    assert len(others) == 4


def test_one_cycle_moves_its_rate_and_its_momentum():
    layer = torch.nn.Linear(3, 2)
    optimizer = Muon([layer.weight], [layer.bias])
    schedule, momenta = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.3, total_steps=60), []
    for _ in range(60):
        optimizer.zero_grad()
        (loss := layer(torch.eye(3)).sub(5).square().mean()).backward()
        optimizer.step()
        schedule.step()
        momenta.append(optimizer.param_groups[0]["momentum"])
    assert loss < 2 and min(momenta) == pytest.approx(0.85)


@pytest.mark.parametrize("shape", [(3, 5, 9), (2, 24, 24), (5, 33, 17), (4, 1, 6), (2, 60, 150)])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_kernel_agrees_with_plain_torch_in_float64(shape, scale):
    stack = torch.randn(shape) * scale
    expected = orthogonalized(stack.double()).float()
    torch.testing.assert_close(orthogonalized(stack), expected, atol=2e-5, rtol=1e-4)
