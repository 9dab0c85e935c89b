"""How one step uses each of a model's layers."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import nn

from gnn_pl.wiring import layer_types
from gnn_pl.wiring.model_calls import token_masks
from gnn_pl.wiring.recording import Watcher
from gnn_pl.wiring.snapshot import Snapshot


class LayerUse(NamedTuple):
    """What a step did with the linear layers and convolutions.

    Args:
        rows: How many rows each layer read, without padding.
        learning: The layers that ran with gradients.
        only_read: The layers that ran, and whose weights the step did not write to.
    """

    rows: Counter[nn.Module]
    learning: set[nn.Module]
    only_read: set[nn.Module]


def layer_use(watcher: Watcher) -> LayerUse:
    """Run the first batch, and then put the model back as it was."""
    rows, learning = Counter[nn.Module](), set[nn.Module]()
    real = {mask.shape: int(mask.sum()) for mask in token_masks(watcher.batches[0])}

    def count(layer: nn.Module, _: Any, output: Any) -> None:
        shape = layer_types.output_rows(layer, output).shape[:-1]
        rows[layer] += real.get(shape, shape.numel())
        learning.update([layer] * (watcher.is_plain_call or torch.is_grad_enabled()))

    untouched = Snapshot(watcher.model)
    versions = {layer: _version(layer) for layer in watcher.model.modules()}
    for layer in filter(layer_types.mixes_units, versions):
        layer.register_forward_hook(count)
    watcher.run(0)
    only_read = {layer for layer in rows if _version(layer) == versions[layer]}
    untouched.restore()  # That takes the hooks away, and any step of a batch norm's statistics.
    return LayerUse(rows, learning, only_read)


def _version(layer: nn.Module) -> list[tuple[int, int]]:
    weights = (w for w in layer.parameters(recurse=False) if not nn.parameter.is_lazy(w))
    return [(weight._version, weight.data_ptr()) for weight in weights]
