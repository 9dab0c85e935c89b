"""Copies of a layer, as in a running average or a target network, which must share its wiring."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import torch.nn.functional as F
from torch import nn
from torch.optim.swa_utils import AveragedModel

from gnn_pl.wiring.forms import parent_of
from gnn_pl.wiring.initialization import fresh_layers
from gnn_pl.wiring.layer_types import matrix_of, mixes_units

FOLLOWS = "_follows_wiring"  # Marks a layer that has been found to be a copy.
_LEAST_COSINE = 0.9  # Between the weights of a layer and those of its average.


def averages(model: nn.Module, holders: Iterable[Any] = ()) -> list[nn.Module]:
    """Find the copies that `holders`, such as callbacks, keep, and each `AveragedModel`."""
    held = [value for owner in (model, *holders) for value in vars(owner).values()]
    copies = [value for value in held if type(value) is type(model) and value is not model]
    parts = *held, *model.modules()
    return [*dict.fromkeys(copies + [p.module for p in parts if isinstance(p, AveragedModel)])]


def pairs_of_copies(
    model: nn.Module, holders: Iterable[Any], learning: Collection[nn.Module] | None = None
) -> Iterator[tuple[nn.Module, nn.Module]]:
    """Yield each part of the model that has a copy, with that copy.

    A hand-made copy is a part with the same outline and nearly the same weights as another, but
    which does not learn. The blocks of one stack are no copies, even if they start out alike.

    Args:
        holders: As for `averages`.
        learning: The layers that were seen to run with gradients. By default, all that are not
            frozen.
    """
    outlines = {part: _outline(part) for part in model.modules()}

    def learns(part: nn.Module) -> bool:
        return any(
            layer.weight.requires_grad
            and (learning is None or layer in learning)
            and FOLLOWS not in vars(layer)
            for layer in filter(mixes_units, part.modules())
        )

    taken = set[nn.Module]()
    for average in averages(model, holders):
        alike = (p for p, own in outlines.items() if own == _outline(average) and p is not average)
        if (source := next(alike, None)) is not None:
            taken.update(average.modules())
            yield source, average
    sources = [part for part in outlines if learns(part)]
    stacks = [set(p.modules()) for p in outlines if isinstance(p, nn.Sequential | nn.ModuleList)]
    for part, outline in outlines.items():
        if part not in taken and part not in sources and any(map(mixes_units, part.modules())):
            alike = (
                source
                for source in sources
                if outlines[source] == outline
                and _has_its_weights(part, source)
                and not any({part, source} <= stack for stack in stacks)
            )
            if (source := next(alike, None)) is not None:
                taken.update(part.modules())
                yield source, part


def is_teacher(
    model: nn.Module, copy: nn.Module, only_read: Collection[nn.Module], patterns: Sequence[str]
) -> bool:
    """Tell a teacher, which must stay dense, from an average, which must follow the wiring.

    A teacher is a trained part of the model that the step calls and does not change, and that the
    user has not named.

    Args:
        only_read: The layers that the step called, and whose weights it left alone.
        patterns: The user's names of layers.
    """
    name = next((name for name, part in model.named_modules() if part is copy), None)
    if name is None or isinstance(parent_of(model, name), AveragedModel):
        return False
    layers = {n: layer for n, layer in copy.named_modules() if mixes_units(layer)}
    is_named = any(f"{pattern}.".startswith(f"{name}.") for pattern in patterns)
    is_read = any(layer in only_read for layer in layers.values())
    return is_read and not is_named and fresh_layers(copy, layers) != set(layers)


def _outline(module: nn.Module) -> tuple[Any, ...]:
    return type(module), [(name, weight.shape) for name, weight in module.named_parameters()]


def _has_its_weights(copy: nn.Module, source: nn.Module) -> bool:
    layers = (filter(mixes_units, part.modules()) for part in (copy, source))
    for pair in zip(*layers, strict=True):
        first, second = (matrix_of(layer).flatten().float().cpu() for layer in pair)
        if not first.equal(second) and F.cosine_similarity(first, second, dim=0) < _LEAST_COSINE:
            return False
    return True
