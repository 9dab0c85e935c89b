"""Finding the layers of a user's module by name."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from gnn_pl.core.errors import InputError, require, suggestion


def layer_names(layers: Any) -> list[str]:
    """Make a list of one name, or of any sequence of names, such as a config's."""
    is_sequence = isinstance(layers, Sequence) and not isinstance(layers, str)
    names = list(layers) if is_sequence else [layers]
    plain = all(isinstance(name, str) for name in names)
    require(bool(names) and plain, "layers", layers, 'a list of names, such as ["body.0"]')
    return names


def named(
    module: nn.Module, patterns: Sequence[str], suits: Callable[[nn.Module], bool], kind: str
) -> dict[str, Any]:
    """Find the layers that these names or patterns choose, each under one name.

    Args:
        suits: Whether a layer may be chosen. A pattern passes over the others.
        kind: What such a layer is called in a message.

    Raises:
        InputError: If a pattern chooses no layer.
    """
    # torch.compile puts a level into the names, which users do not write.
    every = {
        name: (name.replace("_orig_mod.", ""), layer)
        for name, layer in module.named_modules(remove_duplicate=False)
    }
    suited = {name: pair for name, pair in every.items() if suits(pair[1])}
    found: dict[nn.Module, str] = {}
    for pattern in patterns:
        names = [
            n for n, (plain, _) in suited.items() if n == pattern or fnmatchcase(plain, pattern)
        ]
        if not names:
            others = [layer for plain, layer in every.values() if fnmatchcase(plain, pattern)]
            problem = f"is a {type(others[0]).__name__}" if others else "names nothing"
            cure = suggestion(pattern, suited) if suited else "This module has none."
            raise InputError(f'"{pattern}" {problem}, and must be a {kind}. {cure}')
        for name in names:
            found.setdefault(suited[name][1], name)
    return {name: layer for layer, name in found.items()}
