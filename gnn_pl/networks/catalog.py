"""The closed list of networks that a checkpoint may name, and how any network is built."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import nn

from gnn_pl.networks.baselines import CNN, MLP
from gnn_pl.networks.bsnn import BSNN
from gnn_pl.networks.group import GroupNetwork
from gnn_pl.networks.pruned import PrunableMLP, SparseMLP
from gnn_pl.networks.resnet import ResNet
from gnn_pl.schema import Inputs, Task
from gnn_pl.structure import Structure

NetworkFactory = Callable[..., nn.Module]
NETWORKS: dict[str, NetworkFactory] = {
    kind.__name__: kind for kind in (GroupNetwork, BSNN, MLP, PrunableMLP, SparseMLP, CNN, ResNet)
}


def needs_structure(factory: NetworkFactory) -> bool:
    return "structure" in inspect.signature(factory).parameters


def class_attribute(factory: NetworkFactory, name: str) -> Any:
    """What a network's class declares, before one is built. `None` if it does not."""
    return getattr(getattr(factory, "func", factory), name, None)


def build_network(
    factory: NetworkFactory, inputs: Inputs | None, task: Task, structure: Structure | None
) -> nn.Module:
    """Call `factory` with those of `inputs`, `task` and `structure` that it asks for."""
    known = {"inputs": inputs, "task": task, "structure": structure}
    wanted = inspect.signature(factory).parameters
    return factory(**{name: value for name, value in known.items() if name in wanted})


def describe_network(network: nn.Module) -> dict[str, Any] | None:
    """The name and settings that rebuild one of our networks, or `None` for a user's own."""
    if type(network) not in NETWORKS.values():
        return None
    names = inspect.signature(type(network)).parameters.keys() - {"inputs", "task", "structure"}
    settings = {name: getattr(network, name) for name in sorted(names)}
    return {"name": type(network).__name__, "settings": settings}


def count_connections(network: nn.Module) -> int:
    """Weights without biases or the scales of batch norms, as the papers count them."""
    scales = [m.weight for m in network.modules() if isinstance(m, nn.BatchNorm2d) and m.affine]
    weights = [p for name, p in network.named_parameters() if not name.endswith("bias")]
    return sum(p.numel() for p in weights) - sum(p.numel() for p in scales)
