import numpy as np
import pytest
import torch

from gnn_pl import GroupNetwork, Structure
from gnn_pl.analysis import importance
from gnn_pl.data.datasets.array import ArrayData


def linear_case(noise):
    """A network that is the true function, 2 x1 + x2. It reads x0 to no effect, and not x3."""
    x = np.random.default_rng(0).normal(size=(5000, 5))
    np.savez("rows.npz", x=x[:, :4], y=2 * x[:, 1] + x[:, 2] + noise * x[:, 4])
    data, network = ArrayData(path="rows.npz"), GroupNetwork(Structure.from_mask([[1, 1, 1, 0]], 4))
    data.setup()
    network.weight.data = torch.tensor([0.0, 2, 1]) / data.train.task.scale[0]
    ranks, method = importance.rank_used_inputs(network, data)
    return {name: rank.value for name, rank in ranks.items()}, method


def test_permutation_gives_twice_each_inputs_share_of_the_variance():
    ranks, method = linear_case(noise=0)
    assert (list(ranks), method) == (["x1", "x2", "x0"], "permutation")
    assert list(ranks.values()) == pytest.approx([8 / 5, 2 / 5, 0], rel=0.2)


def test_the_gradient_estimate_keeps_the_proportions(monkeypatch):
    monkeypatch.setattr(importance, "MAX_PERMUTED", 2)
    ranks, method = linear_case(noise=1)
    assert (list(ranks), method) == (["x1", "x2", "x0"], "a gradient estimate")
    assert ranks["x1"] / ranks["x2"] == pytest.approx(4, rel=0.25)
