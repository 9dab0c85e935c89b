"""Other libraries' and papers' ways to prune a trained model in one shot."""

from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import Any

import torch
import torch_pruning as tp
from torch import Tensor, nn

Loss = Callable[[nn.Module, Any], Tensor]


def torch_pruning(
    dense: nn.Module,
    example: Any,
    batches: Sequence[Any],
    loss: Loss,
    suffixes: tuple[str, ...],
    keep: float,
) -> Iterator[tuple[str, nn.Module]]:
    """Narrow the outputs of the layers with these names by each of Torch-Pruning's criteria.

    Taylor and Hessian get the labelled `batches`. Every layer keeps the same share of its units.
    """
    criteria = {
        "weight norm": tp.importance.MagnitudeImportance(),
        "FPGM": tp.importance.FPGMImportance(),
        "Taylor": tp.importance.TaylorImportance(),
        "Hessian": tp.importance.HessianImportance(),
    }
    for name, criterion in criteria.items():
        model = deepcopy(dense)
        ignored = [
            layer
            for key, layer in model.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d) and not key.endswith(suffixes)
        ]
        settings = {"pruning_ratio": 1 - keep, "ignored_layers": ignored}
        pruner = tp.pruner.BasePruner(model, example, criterion, **settings)
        for batch in batches if name in ("Taylor", "Hessian") else ():
            loss(model, batch).backward()
            if name == "Hessian":
                criterion.accumulate_grad(model)
                model.zero_grad(set_to_none=False)  # The criterion writes into these.
        pruner.step()
        model.zero_grad()
        yield f"Torch-Pruning, {name}", model


@torch.no_grad()
def wanda(dense: nn.Module, batches: Sequence[Any], part: str, keep: float) -> nn.Module:
    """Prune by Wanda (Sun et al. 2024): keep each unit's largest weights times input norms."""
    model = deepcopy(dense)
    layers = [m for key, m in model.named_modules() if isinstance(m, nn.Linear) and part in key]
    squares = {layer: torch.zeros(layer.in_features) for layer in layers}

    def record(layer: nn.Module, args: tuple[Tensor]) -> None:
        squares[layer] += args[0][batch["attention_mask"].bool()].square().sum(0)

    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    for batch in batches:
        model(**batch)
    for layer, hook in zip(layers, hooks, strict=True):
        hook.remove()
        scores, dropped = (
            layer.weight.abs() * squares[layer].sqrt(),
            round((1 - keep) * layer.in_features),
        )
        layer.weight.scatter_(1, scores.topk(dropped, largest=False).indices, 0)
    return model
