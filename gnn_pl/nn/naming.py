"""Finding the layers of a user's module by name."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from gnn_pl.core.errors import InputError, require, suggestion
from gnn_pl.core.torch_private import uncompiled_name


def layer_names(layers: Any) -> list[str]:
    """Convert one name, or any sequence of names, to a list. Raise `InputError` otherwise."""
    is_sequence = isinstance(layers, Sequence) and not isinstance(layers, str)
    names = list(layers) if is_sequence else [layers]
    are_text = all(isinstance(name, str) for name in names)
    require(bool(names) and are_text, "layers", layers, 'a list of names, such as ["body.0"]')
    return names


def find_layers(
    module: nn.Module, patterns: Sequence[str], is_eligible: Callable[[nn.Module], bool], kind: str
) -> dict[str, Any]:
    """Find the layers that match these names or glob patterns. A shared layer appears once.

    Args:
        is_eligible: Tells whether a layer is eligible. A pattern skips the layers that are not.
        kind: What an error message calls an eligible layer.

    Raises:
        InputError: If a pattern matches no eligible layer.
    """
    layers = dict(module.named_modules(remove_duplicate=False))
    eligible = [name for name, layer in layers.items() if is_eligible(layer)]
    found: dict[nn.Module, str] = {}
    for pattern in patterns:
        matches = [n for n in layers if n == pattern or fnmatchcase(uncompiled_name(n), pattern)]
        if not (names := [name for name in matches if is_eligible(layers[name])]):
            problem = f"is a {type(layers[matches[0]]).__name__}" if matches else "names nothing"
            hint = suggestion(pattern, eligible) if eligible else "This module has none."
            raise InputError(f'"{pattern}" {problem}, and must be a {kind}. {hint}')
        for name in names:
            found.setdefault(layers[name], name)
    return {name: layer for layer, name in found.items()}
