"""Networks whose output is the mean of several members."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.core.tasks.losses import Energy
from gnn_pl.nn.network import Network


class Ensemble(Network):
    """Averages the outputs of `networks`, which share one structure."""

    def __init__(self, networks: Sequence[nn.Module]) -> None:
        super().__init__()
        self.networks = nn.ModuleList(networks)
        self.structure = getattr(networks[0], "structure", None)

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([network(x) for network in self.networks]).mean(0)

    def each_member(self, x: Tensor) -> Tensor:
        return torch.cat([member_outputs(network, x) for network in self.networks])


class EachMember(nn.Module):
    """Wraps a network so that a learning rule sees each member's outputs, and not their mean."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network.each_member(x)


def members_of(network: nn.Module) -> list[Any]:
    """List the networks of an ensemble. Any other network is its own only member."""
    return list(network.networks) if isinstance(network, Ensemble) else [network]


def member_outputs(network: nn.Module, x: Tensor) -> Tensor:
    """Compute `(members, rows, outputs)` for any network."""
    return network.each_member(x) if isinstance(network, Network) else network(x)[None]


def over_members(energy: Energy) -> Energy:
    """Extend a loss to outputs of `(members, rows, outputs)`, by averaging the members' losses."""

    def mean(outputs: Tensor, y: Tensor) -> Tensor:
        if outputs.ndim != 3:
            return energy(outputs, y)
        return energy(outputs.flatten(0, 1), torch.cat([y] * len(outputs))).view(-1, len(y)).mean(0)

    return mean
