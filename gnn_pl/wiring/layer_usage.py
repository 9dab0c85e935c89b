"""How one step uses each of a model's layers."""

from collections import Counter
from typing import Any, NamedTuple

import torch
from torch import nn

from gnn_pl.core.torch_private import tensor_version
from gnn_pl.wiring.layer_types import mixes_units, output_rows
from gnn_pl.wiring.model_calls import token_masks
from gnn_pl.wiring.recording import ActivationRecorder
from gnn_pl.wiring.snapshot import Snapshot


class LayerUsage(NamedTuple):
    """What one step did with the model's linear layers and convolutions."""

    rows: Counter[nn.Module]  # How many rows each layer read, without padding.
    with_gradients: set[nn.Module]  # The layers that ran with gradients enabled.
    read_only: set[nn.Module]  # The layers that ran, and whose weights the step did not change.


def trace_layer_usage(recorder: ActivationRecorder) -> LayerUsage:
    """Run the first batch to see how it uses the layers, and then restore the model."""
    rows, with_gradients = Counter[nn.Module](), set[nn.Module]()
    token_counts = {mask.shape: int(mask.sum()) for mask in token_masks(recorder.batches[0])}

    def count(layer: nn.Module, _: Any, output: Any) -> None:
        shape = output_rows(layer, output).shape[:-1]
        rows[layer] += token_counts.get(shape, shape.numel())
        with_gradients.update([layer] * (recorder.is_forward_only or torch.is_grad_enabled()))

    snapshot = Snapshot(recorder.model)
    versions = {layer: _weight_versions(layer) for layer in recorder.model.modules()}
    for layer in filter(mixes_units, versions):
        layer.register_forward_hook(count)
    recorder.run(0)
    read_only = {layer for layer in rows if _weight_versions(layer) == versions[layer]}
    snapshot.restore()  # This also removes the hooks, and resets batch norms' statistics.
    return LayerUsage(rows, with_gradients, read_only)


def _weight_versions(layer: nn.Module) -> list[tuple[int, int]]:
    weights = (w for w in layer.parameters(recurse=False) if not nn.parameter.is_lazy(w))
    return [(tensor_version(weight), weight.data_ptr()) for weight in weights]
