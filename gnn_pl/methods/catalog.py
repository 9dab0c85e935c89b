"""Building networks and learning rules, and naming them in a checkpoint without an import path."""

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
from gnn_pl.methods.base import all_methods, method_of
from gnn_pl.nn.adapted import Curves
from gnn_pl.nn.edpm import EDPM
from gnn_pl.nn.ensemble import Ensemble
from gnn_pl.nn.rules import BP, Rule

NetworkFactory = Callable[..., nn.Module]
GIVEN_BY_RUN = ("inputs", "task", "structure")

_RULES: dict[str, Callable[..., Rule]] = {"BP": BP, "EDPM": EDPM}
_WITHOUT_CONNECTIONS = (
    *(nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm),
    *(nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d),
    *(nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.PReLU, Curves),
)


def split_factory(factory: NetworkFactory) -> tuple[Any, dict[str, Any]]:
    """Give the class or function, and any keyword arguments that a `partial` has bound to it."""
    return getattr(factory, "func", factory), dict(getattr(factory, "keywords", {}))


def needs_structure(factory: NetworkFactory) -> bool:
    """Tell whether a search must run before this network can be built."""
    return "structure" in inspect.signature(factory).parameters


def build_network(
    factory: NetworkFactory, inputs: Inputs | None, task: Task, structure: Structure | None
) -> nn.Module:
    """Call `factory` with those of `inputs`, `task` and `structure` that it asks for."""
    known = dict(zip(GIVEN_BY_RUN, (inputs, task, structure), strict=True))
    wanted = inspect.signature(factory).parameters
    return factory(**{name: value for name, value in known.items() if name in wanted})


def describe_network(network: nn.Module, given: dict[str, Any]) -> dict[str, Any]:
    """Give the name and the settings from which a checkpoint's network is built again.

    A class that no `Method` lists has no name, and its settings are the `given` ones.
    """
    if isinstance(network, Ensemble):
        return describe_network(network.networks[0], given) | {"ensemble": len(network.networks)}
    if type(network) not in method_of(network).networks:
        stored = {}
        for name, value in given.items():
            with suppress(TypeError):  # The user must then pass this setting again when loading.
                stored[name] = to_stored(value)
        return {"name": None, "settings": stored}
    settings = {k: v for k, v in settings_of(network).items() if k not in GIVEN_BY_RUN}
    return {"name": _stored_name(type(network)), "settings": to_stored(settings)}


def network_named(name: str) -> type[nn.Module]:
    """Find the class that a checkpoint names. No module outside gnn_pl is imported for it."""
    for method in all_methods():
        for kind in method.networks:
            if _stored_name(kind) == name:
                return kind
    raise InputError(
        f'Its network, "{name}", is unknown. If it is your own, import the module of its Method '
        "first, or give a command imports=MODULE."
    )


def _stored_name(kind: type) -> str:
    is_built_in = kind.__module__.startswith("gnn_pl.")
    return kind.__name__ if is_built_in else f"{kind.__module__}.{kind.__name__}"


def describe_rule(rule: Rule) -> dict[str, Any]:
    """Give the name and the settings of a learning rule. A user's own has neither."""
    if type(rule) not in _RULES.values():
        return {"name": None, "settings": {}}
    return {"name": type(rule).__name__, "settings": to_stored(settings_of(rule))}


class _UnknownRule(BP):
    """Stands in for a user's own rule, which a checkpoint cannot name. Only training needs it."""

    def forward(self, *_: Any, **__: Any) -> Any:
        raise InputError(
            "This module was trained with a rule of your own. To continue training, pass a rule to "
            "load_from_checkpoint."
        )


def build_rule(about: dict[str, Any]) -> Rule:
    """Build the learning rule that `describe_rule` described."""
    return _UnknownRule() if about["name"] is None else _RULES[about["name"]](**about["settings"])


def count_connections(network: nn.Module) -> int:
    """Count weights as the papers do: without biases, the scales of norms, or curves."""
    others = (module for module in network.modules() if isinstance(module, _WITHOUT_CONNECTIONS))
    uncounted = {id(parameter) for module in others for parameter in module.parameters()}
    return sum(
        parameter.numel()
        for name, parameter in network.named_parameters()
        if "bias" not in name.rpartition(".")[2] and id(parameter) not in uncounted
    )
