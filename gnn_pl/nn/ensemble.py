"""Several networks as one."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.core.tasks.losses import Energy


class Ensemble(nn.Module):
    """The mean of the outputs of `networks`, which share their structure."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.structure = getattr(networks[0], "structure", None)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([network(x) for network in self.networks]).mean(0)


class EachMember(nn.Module):
    """For a rule: a network's members apart, so that each has a loss of its own."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network.each_member(x)


def member_outputs(network: Any, x: Tensor) -> Tensor:
    """Give `(members, rows, outputs)`, whose mean is the network's outputs."""
    if isinstance(network, Ensemble):
        return torch.cat([member_outputs(each, x) for each in network.networks])
    return network.each_member(x) if hasattr(network, "each_member") else network(x)[None]


def over_members(energy: Energy) -> Energy:
    """`energy`, also for outputs of `(members, rows, outputs)`, as the members' mean."""

    def mean(outputs: Tensor, y: Tensor) -> Tensor:
        if outputs.ndim != 3:
            return energy(outputs, y)
        return energy(outputs.flatten(0, 1), torch.cat([y] * len(outputs))).view(-1, len(y)).mean(0)

    return mean
