"""Refitting thinned layers, one after another, to the outputs that they had in the dense model."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from gnn_pl.wiring.least_squares import Moments, in_chunks
from gnn_pl.wiring.recording import Rows, Watcher
from gnn_pl.wiring.snapshot import Snapshot

_EVEN_SHARE = 0.2  # Of the rows' weights. Without it, a few rows would decide a whole layer.


class RowWeights(list[Tensor]):
    """For each batch, how much the model's outputs depend on a layer's outputs in each row."""

    _sum, _rows = 0.0, 0

    def add(self, rows: Rows) -> Tensor:
        """Weigh another batch by the size of its gradients, relative to all batches so far."""
        sizes = rows.gradients.norm(dim=1).nan_to_num(0, 0)
        self._sum, self._rows = self._sum + float(sizes.sum()), self._rows + len(sizes)
        relative = sizes * (self._rows / self._sum) if self._sum else torch.ones_like(sizes)
        self.append(_EVEN_SHARE + (1 - _EVEN_SHARE) * relative)
        return self[-1]


def residual_moments(
    watcher: Watcher,
    layers: Mapping[str, Any],
    weights: Mapping[str, RowWeights],
    prepare: Callable[[str], None] = lambda _: None,
) -> Iterator[tuple[str, Moments]]:
    """For each layer in turn, relate what it now reads to what its outputs now lack.

    The caller changes each layer before it asks for the next. So every layer makes up for the
    errors of those before it.

    Args:
        layers: Still dense, and in the order in which they run.
        weights: For each layer, those of each batch in which it runs.
        prepare: Called with a layer's name just before it is watched.
    """
    dense, most_rows = Snapshot(watcher.model), max(sum(map(len, w)) for w in weights.values())
    for chunk in list(in_chunks(watcher.model, layers, most_rows)):
        thinned, targets = Snapshot(watcher.model), defaultdict(list)
        dense.restore()
        for found in watcher.each_batch(chunk):
            for name, rows in found.items():
                targets[name].append(rows.outputs)
        thinned.restore()
        for name, layer in chunk.items():
            prepare(name)
            moments = Moments(has_bias(layer))
            seen = (found[name] for found in watcher.each_batch({name: layer}) if found)
            for rows, target, weight in zip(seen, targets.pop(name), weights[name], strict=True):
                moments.add(rows.inputs, weight, target - rows.outputs)
            yield name, moments


def has_bias(layer: nn.Module) -> bool:
    """Whether the layer adds a bias."""
    return getattr(layer, "bias", None) is not None


def refitted_bias(layer: Any, moments: Moments, change: Tensor) -> Tensor | None:
    """Give the bias that goes with a `change` of `(outputs, features)` in the layer's weights."""
    return layer.bias.detach() + moments.offset(change) if has_bias(layer) else None
