"""Building AdamW and Muon, with the rates that a network asks for in each of its parts."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.core.errors import require
from gnn_pl.nn.muon import Muon, hidden_matrices
from gnn_pl.nn.network import Network, RateFactors


def new_adamw(module: nn.Module, lr: float, weight_decay: float, fused: bool) -> torch.optim.AdamW:
    """Build AdamW for all parameters of a module."""
    groups = _groups(module.parameters(), _rate_factors(module), lr, weight_decay)
    return torch.optim.AdamW(groups, lr, weight_decay=weight_decay, fused=fused)


def new_muon(
    network: nn.Module, rule: nn.Module, lr: float, weight_decay: float, asks_network: bool
) -> Muon:
    """Build Muon for a network and its training rule.

    Args:
        asks_network: Whether the network's own `hidden_matrices` and `rate_factors` apply.
    """
    factors = _rate_factors(network) if asks_network else {}
    own = network.hidden_matrices() if asks_network and isinstance(network, Network) else None
    matrices = hidden_matrices(network)[0] if own is None else own
    instead = "adamw, since this network has no hidden layer that is a matrix"
    require(bool(matrices), "optimizer.name", "muon", instead)
    chosen = set(matrices)
    others = [w for w in (*network.parameters(), *rule.parameters()) if w not in chosen]
    usual = ([w for w in weights if w not in factors] for weights in (matrices, others))
    muon = Muon(next(usual), next(usual), lr, weight_decay)
    for weights in (matrices, others):
        for group in _groups((w for w in weights if w in factors), factors, lr, weight_decay):
            muon.add_param_group(group | {"matrices": weights is matrices})
    return muon


def _rate_factors(module: nn.Module) -> dict[Tensor, RateFactors]:
    networks = (each for each in module.modules() if isinstance(each, Network))
    return {
        weight: factors
        for network in networks
        for part, factors in network.rate_factors().items()
        for weight in part.parameters()
    }


def _groups(
    weights: Iterable[Tensor], factors: dict[Tensor, RateFactors], lr: float, weight_decay: float
) -> list[dict[str, Any]]:
    """Group the weights by the factors on their learning rate and weight decay."""
    groups = defaultdict(list)
    for weight in weights:
        groups[factors.get(weight, RateFactors())].append(weight)
    return [
        {"params": group, "lr": lr * rate, "weight_decay": weight_decay * decay}
        for (rate, decay), group in groups.items()
    ]
