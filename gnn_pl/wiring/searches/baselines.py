"""The usual ways to prune before training. Each scores all layers while they are still dense."""

from collections.abc import Sequence

import numpy as np

from gnn_pl.core.errors import InputError
from gnn_pl.methods.group.search.budget import keep_highest
from gnn_pl.wiring.searches.watched_layer import WatchedLayer

_ROUNDS = 100  # As in SynFlow's paper.


def random(layers: Sequence[WatchedLayer]) -> list[np.ndarray]:
    return [layer.random.random(layer.weight.shape) for layer in layers]


def magnitude(layers: Sequence[WatchedLayer]) -> list[np.ndarray]:
    return [np.abs(layer.weight) for layer in layers]


def snip(layers: Sequence[WatchedLayer]) -> list[np.ndarray]:
    """Lee et al. (2019): how much the loss would change without each weight, to first order."""
    if still := [layer.name for layer in layers if not layer.errors.any()]:
        raise InputError(
            f'No gradient of a loss reaches "{still[0]}". Give a step that returns a loss which '
            "depends on it, or take another search."
        )
    return [np.abs(layer.weight * (layer.errors.T @ layer.inputs)) for layer in layers]


def synflow(layers: Sequence[WatchedLayer]) -> list[np.ndarray]:
    """Tanaka et al. (2020): the paths' products through each weight, pruned a little at a time.

    A layer is taken to feed the next if their widths match.
    """
    kept = [np.abs(layer.weight) for layer in layers]
    for step in range(1, _ROUNDS + 1):
        arriving = _flows(kept)
        leaving = _flows([weight.T for weight in reversed(kept)])[::-1]
        masks = []
        for layer, weight, before, after in zip(layers, kept, arriving, leaving, strict=True):
            count = round(weight.size * (layer.connections / weight.size) ** (step / _ROUNDS))
            # Ties at 0 make a partition slow, so what has gone keeps an order of its own.
            scores = np.where(weight > 0, after[:, None] * weight * before, -np.abs(layer.weight))
            masks.append(keep_highest(scores, np.True_, max(count, layer.connections)))
            weight *= masks[-1]
    return masks


def _flows(weights: Sequence[np.ndarray]) -> list[np.ndarray]:
    """What arrives at each layer's inputs, from ones at the start."""
    flows, flow = [], np.ones(0)
    for weight in weights:
        joined = len(flow) == weight.shape[1] and flow.any()
        flows.append(flow / flow.max() if joined else np.ones(weight.shape[1], np.float32))
        flow = weight @ flows[-1]
    return flows
