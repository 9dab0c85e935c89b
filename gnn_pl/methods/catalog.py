"""The closed list of networks that a checkpoint may name, and how any network is built."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch import nn

from gnn_pl.core.errors import InputError
from gnn_pl.core.inputs import Inputs
from gnn_pl.core.serialization import settings_of, to_stored
from gnn_pl.core.structure import Structure
from gnn_pl.core.tasks import Task
from gnn_pl.methods.additive.network import AdditiveNetwork
from gnn_pl.methods.baselines.mlp import CNN, MLP
from gnn_pl.methods.baselines.pruned import PrunableMLP, SparseMLP
from gnn_pl.methods.baselines.resnet import ResNet
from gnn_pl.methods.bsnn.network import BSNN
from gnn_pl.methods.bundles.network import BundleNetwork
from gnn_pl.methods.group.network import GroupNetwork
from gnn_pl.nn.adapted import Curves
from gnn_pl.nn.edpm import EDPM
from gnn_pl.nn.ensemble import Ensemble
from gnn_pl.nn.rules import BP, Rule

NetworkFactory = Callable[..., nn.Module]
NETWORKS: dict[str, NetworkFactory] = {
    kind.__name__: kind
    for kind in (
        *(GroupNetwork, BundleNetwork, BSNN, AdditiveNetwork),
        *(MLP, PrunableMLP, SparseMLP, CNN, ResNet),
    )
}
_RULES: dict[str, Callable[..., Rule]] = {"BP": BP, "EDPM": EDPM}
GIVEN_BY_RUN = ("inputs", "task", "structure")
_NO_WIRES = (
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
    *(nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.PReLU, Curves),
)


def needs_structure(factory: NetworkFactory) -> bool:
    return "structure" in inspect.signature(factory).parameters


def class_attribute(factory: NetworkFactory, name: str) -> Any:
    """What a network's class declares, before one is built. `None` if it does not."""
    return getattr(getattr(factory, "func", factory), name, None)


def build_network(
    factory: NetworkFactory, inputs: Inputs | None, task: Task, structure: Structure | None
) -> nn.Module:
    """Call `factory` with those of `inputs`, `task` and `structure` that it asks for."""
    known = dict(zip(GIVEN_BY_RUN, (inputs, task, structure), strict=True))
    wanted = inspect.signature(factory).parameters
    return factory(**{name: value for name, value in known.items() if name in wanted})


def describe_network(network: nn.Module, given: dict[str, Any]) -> dict[str, Any]:
    """The name and settings that rebuild one of our networks. A user's own has no name."""
    if isinstance(network, Ensemble):
        return describe_network(network.networks[0], given) | {"ensemble": len(network.networks)}
    if type(network) not in NETWORKS.values():
        stored = {}
        for name, value in given.items():
            with suppress(TypeError):  # Its user must then give that one again.
                stored[name] = to_stored(value)
        return {"name": None, "settings": stored}
    settings = {k: v for k, v in settings_of(network).items() if k not in GIVEN_BY_RUN}
    return {"name": type(network).__name__, "settings": to_stored(settings)}


def describe_rule(rule: Rule) -> dict[str, Any]:
    """As `describe_network`."""
    if type(rule) not in _RULES.values():
        return {"name": None, "settings": {}}
    return {"name": type(rule).__name__, "settings": to_stored(settings_of(rule))}


class _UnknownRule(BP):
    """Stands for a user's own rule, which a checkpoint cannot name. Only training needs it."""

    def forward(self, *_: Any, **__: Any) -> Any:
        raise InputError(
            "This module was trained with a rule of your own. To train on, pass that or another as "
            "rule to load_from_checkpoint."
        )


def build_rule(about: dict[str, Any]) -> Rule:
    if about["name"] is None:
        return _UnknownRule()
    return _RULES[about["name"]](**about["settings"])


def count_connections(network: nn.Module) -> int:
    """Weights without biases, norms' scales, slopes or curves, as the papers count them."""
    others = {id(p) for m in network.modules() if isinstance(m, _NO_WIRES) for p in m.parameters()}
    return sum(
        parameter.numel()
        for name, parameter in network.named_parameters()
        if "bias" not in name.rpartition(".")[2] and id(parameter) not in others
    )
