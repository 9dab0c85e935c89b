"""Finding the linear layers of a user's module, and putting sparse ones in their place."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import torch
from torch import nn

from gnn_pl.core.errors import InputError, suggestion
from gnn_pl.nn.layers import DenseLinear, SparseLinear, weight_of

Module = TypeVar("Module", bound=nn.Module)
LINEAR = (nn.Linear, DenseLinear)


def named(module: nn.Module, patterns: Sequence[str], kinds: tuple[type, ...]) -> dict[str, Any]:
    """The layers that these names or patterns choose, each once. All must be of these `kinds`."""
    # torch.compile puts a level into the names, which users do not write.
    every = {
        name: (name.replace("_orig_mod.", ""), layer)
        for name, layer in module.named_modules(remove_duplicate=False)
    }
    suited = {name: pair for name, pair in every.items() if isinstance(pair[1], kinds)}
    found: dict[nn.Module, str] = {}
    for pattern in patterns:
        names = [
            n for n, (plain, _) in suited.items() if n == pattern or fnmatchcase(plain, pattern)
        ]
        if not names:
            kind = (
                f"is a {type(every[pattern][1]).__name__}" if pattern in every else "names nothing"
            )
            cure = suggestion(pattern, suited) if suited else "This module has none."
            raise InputError(f'"{pattern}" {kind}, and must be a {kinds[0].__name__}. {cure}')
        for name in names:
            found.setdefault(suited[name][1], name)
    return {name: layer for layer, name in found.items()}


def require_plain(module: nn.Module, name: str, linear: Any) -> None:
    """Refuse a layer that a `SparseLinear` could not stand in for."""
    own = dict(linear.named_parameters(recurse=False))
    if type(linear).forward not in (kind.forward for kind in LINEAR) or "weight" not in own:
        raise InputError(
            f'"{name}" has a forward of its own, or a weight that is computed, as by pruning or a '
            "weight norm. Make it a plain nn.Linear, or leave it out of layers."
        )
    if nn.parameter.is_lazy(linear.weight):
        raise InputError(f'"{name}" has no size yet. Call the module once before fitting it.')
    mine = set(map(id, own.values()))
    for other, owner in module.named_modules():
        if owner is not linear and mine & set(map(id, owner.parameters(recurse=False))):
            raise InputError(
                f'The weights of "{name}" are tied to those of "{other}", and wiring it would part '
                "them. Leave it out of layers, or give it weights of its own."
            )


def sparsify(module: nn.Module, linear: Any, mask: Any) -> None:
    """The new layer takes over the parameters themselves, so a list of them stays good."""
    layer = SparseLinear.from_linear(linear, mask)
    # A graph that is still alive remembers the weight's shape, until its type changes.
    linear.weight.grad, linear.weight.data = None, linear.weight.new_empty(0, dtype=torch.cfloat)
    linear.weight.data = layer.weight.data
    layer.weight, layer.bias = linear.weight, linear.bias
    put_in_place(module, linear, layer)


def put_in_place(module: nn.Module, old: nn.Module, new: nn.Module) -> None:
    """Under every name that `old` has, and with its forward and backward hooks."""
    vars(new).update({k: v for k, v in vars(old).items() if fnmatchcase(k, "_*ward_*hook*")})
    for name, layer in list(module.named_modules(remove_duplicate=False)):
        if layer is old:
            module.set_submodule(name, new)
    # In evaluation these have a fused path, which takes their layers' weights for matrices.
    for owner in module.modules():
        if isinstance(owner, nn.TransformerEncoderLayer) and new in owner.children():
            owner.activation_relu_or_gelu = 0
        if isinstance(owner, nn.TransformerEncoder) and new in owner.modules():
            owner.use_nested_tensor = False


def accept_wiring(module: Module) -> Module:
    """Let a module with dense layers load a state in which `Wire` has made some of them sparse.

    Call it in your module's `__init__`, and `load_from_checkpoint` gives the wired model back.

    Args:
        module: Any `nn.Module`. It changes only when it loads such a state.

    Returns:
        The same module.

    >>> wired = nn.Sequential(SparseLinear(torch.eye(3)))
    >>> fresh = accept_wiring(nn.Sequential(nn.Linear(3, 3)))
    >>> _ = fresh.load_state_dict(wired.state_dict())
    >>> fresh[0]
    SparseLinear(in_features=3, out_features=3, connections=3)
    """
    if not accepts_wiring(module):
        module.register_load_state_dict_pre_hook(_follow_state)
        vars(module)["_accepts_wiring"] = True
    return module


def accepts_wiring(module: nn.Module) -> bool:
    return "_accepts_wiring" in vars(module)


def _follow_state(module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for name, layer in list(module.named_modules()):
        if isinstance(layer, LINEAR) and f"{prefix}{name}.places" in state:
            sparsify(module, layer, torch.zeros(weight_of(layer).shape, dtype=torch.bool))
