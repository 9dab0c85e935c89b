"""Standard methods of pruning before training. Each scores all layers while they are dense."""

from collections.abc import Sequence

import numpy as np

from gnn_pl.core.errors import InputError
from gnn_pl.methods.group.search.budget import keep_highest
from gnn_pl.wiring.searches.watched_layer import WatchedLayer

_ROUNDS = 100  # As in SynFlow's paper.


def random(layers: Sequence[WatchedLayer]) -> list[np.ndarray]:
    """Give each weight a random score."""
    return [layer.random.random(layer.weight.shape) for layer in layers]


def magnitude(layers: Sequence[WatchedLayer]) -> list[np.ndarray]:
    """Score each weight by its absolute value."""
    return [np.abs(layer.weight) for layer in layers]


def snip(layers: Sequence[WatchedLayer]) -> list[np.ndarray]:
    """Score each weight by its first-order effect on the loss (Lee et al. 2019)."""
    if unreached := [layer.name for layer in layers if not layer.errors.any()]:
        raise InputError(
            f'No gradient of a loss reaches "{unreached[0]}". Give a step that returns a loss '
            "which depends on it, or choose another search."
        )
    return [np.abs(layer.weight * (layer.errors.T @ layer.inputs)) for layer in layers]


def synflow(layers: Sequence[WatchedLayer]) -> list[np.ndarray]:
    """Prune gradually by the path products through each weight (Tanaka et al. 2020).

    A layer is taken to feed the next if their widths match.
    """
    kept = [np.abs(layer.weight) for layer in layers]
    for step in range(1, _ROUNDS + 1):
        arriving = _flows(kept)
        leaving = _flows([weight.T for weight in reversed(kept)])[::-1]
        masks = []
        for layer, weight, before, after in zip(layers, kept, arriving, leaving, strict=True):
            count = round(weight.size * (layer.connections / weight.size) ** (step / _ROUNDS))
            # Ties at 0 make a partition slow, so pruned weights get distinct negative scores.
            scores = np.where(weight > 0, after[:, None] * weight * before, -np.abs(layer.weight))
            masks.append(keep_highest(scores, np.True_, max(count, layer.connections)))
            weight *= masks[-1]
    return masks


def _flows(weights: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return the activations at each layer's inputs, when the first layer's are all ones."""
    flows, flow = [], np.ones(0)
    for weight in weights:
        joined = len(flow) == weight.shape[1] and flow.any()
        flows.append(flow / flow.max() if joined else np.ones(weight.shape[1], np.float32))
        flow = weight @ flows[-1]
    return flows
