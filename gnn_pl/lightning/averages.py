"""Running averages of a module's weights, as for EMA and SWA, which must share its wiring."""

from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.optim.swa_utils import AveragedModel


def averages(trainer: Any, module: nn.Module) -> list[nn.Module]:
    """Those that callbacks hold, and each of torch's `AveragedModel`s in the module."""
    held = [value for owner in (module, *trainer.callbacks) for value in vars(owner).values()]
    copies = [value for value in held if type(value) is type(module) and value is not module]
    parts = *held, *module.modules()
    return copies + [part.module for part in parts if isinstance(part, AveragedModel)]


def followers(trainer: Any, module: nn.Module, layer: nn.Module) -> Iterator[tuple[nn.Module, Any]]:
    """Each average that has a copy of the layer, and that copy."""
    for average in averages(trainer, module):
        outline = _outline(average)
        alike = (part for part in module.modules() if _outline(part) == outline)
        for name, part in next(alike, average).named_modules():
            if part is layer and (copy := average.get_submodule(name)) is not layer:
                yield average, copy


def _outline(module: nn.Module) -> tuple[Any, ...]:
    return type(module), [(name, weight.shape) for name, weight in module.named_parameters()]
