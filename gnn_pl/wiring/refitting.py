"""Refitting pruned layers, one after another, to the outputs that they had in the dense model."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from gnn_pl.wiring.least_squares import Moments, memory_chunks
from gnn_pl.wiring.recording import ActivationRecorder, LayerRows
from gnn_pl.wiring.snapshot import Snapshot

_UNIFORM_SHARE = 0.2  # This share of each row's weight is constant, so that no few rows dominate.


class RowWeights(list[Tensor]):
    """Each batch's row weights: how much the model's outputs depend on a layer in that row."""

    _sum, _rows = 0.0, 0

    def add(self, rows: LayerRows) -> Tensor:
        """Append and return a batch's weights: its gradient norms, relative to all so far."""
        norms = rows.gradients.norm(dim=1).nan_to_num(0, 0)
        self._sum, self._rows = self._sum + float(norms.sum()), self._rows + len(norms)
        relative = norms * (self._rows / self._sum) if self._sum else torch.ones_like(norms)
        self.append(_UNIFORM_SHARE + (1 - _UNIFORM_SHARE) * relative)
        return self[-1]


def residual_moments(
    recorder: ActivationRecorder,
    layers: Mapping[str, Any],
    weights: Mapping[str, RowWeights],
    prepare: Callable[[str], None] = lambda _: None,
) -> Iterator[tuple[str, Moments]]:
    """Yield each layer's moments for regressing its output error on its current inputs.

    The caller refits each layer before asking for the next, so every layer corrects the errors of
    those before it.

    Args:
        layers: The layers, still dense, in the order in which they run.
        weights: Each layer's row weights.
        prepare: Called with a layer's name just before the layer is recorded.
    """
    dense, max_rows = Snapshot(recorder.model), max(sum(map(len, w)) for w in weights.values())
    for chunk in list(memory_chunks(recorder.model, layers, max_rows)):
        pruned, targets = Snapshot(recorder.model), defaultdict(list)
        dense.restore()
        for batch in recorder.each_batch(chunk):
            for name, rows in batch.items():
                targets[name].append(rows.outputs)
        pruned.restore()
        for name, layer in chunk.items():
            prepare(name)
            moments = Moments(layer.bias is not None)
            seen = (batch[name] for batch in recorder.each_batch({name: layer}) if batch)
            for rows, target, weight in zip(seen, targets.pop(name), weights[name], strict=True):
                moments.add(rows.inputs, weight, target - rows.outputs)
            yield name, moments


def refitted_bias(layer: Any, moments: Moments, change: Tensor) -> Tensor | None:
    """Return the layer's best bias after a `change` to its weights, or `None` if it has none."""
    return None if layer.bias is None else layer.bias.detach() + moments.offset(change)
