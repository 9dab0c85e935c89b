"""Pruning single connections, which turns each layer into a `SparseLinear`."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gnn_pl.core.errors import InputError
from gnn_pl.nn.layers import SparseLinear
from gnn_pl.wiring.forms import set_states
from gnn_pl.wiring.layer_types import matrix_of, widths
from gnn_pl.wiring.least_squares import sparse_fit
from gnn_pl.wiring.recording import MIN_ROWS, ActivationRecorder, require_called, require_rows
from gnn_pl.wiring.refitting import RowWeights, refitted_bias, residual_moments
from gnn_pl.wiring.searches import Scorer, WatchedLayer, as_mask


def connection_budget(name: str, layer: nn.Module, density: float) -> int:
    """Count the connections that a layer may keep. Raise if some output would have none."""
    outputs, inputs = widths(layer)
    if (connections := round(density * outputs * inputs)) < outputs:
        raise InputError(
            f'density={density} leaves a unit of "{name}" with no source. It has {inputs} inputs, '
            f"so raise density to 1/{inputs} or more."
        )
    return connections


def refit_connections(
    recorder: ActivationRecorder, layers: Mapping[str, Any], density: float
) -> None:
    """Keep the connections that best preserve each layer's outputs, and refit their weights."""
    weights: dict[str, RowWeights] = defaultdict(RowWeights)
    for batch in recorder.each_batch(layers, "outputs"):
        for name, rows in batch.items():
            weights[name].add(rows)
    require_called([*layers], weights)
    for name, moments in residual_moments(recorder, {n: layers[n] for n in weights}, weights):
        require_rows(name, moments.rows, MIN_ROWS)
        layer, matrix = layers[name], matrix_of(layers[name]).float()
        allowed, connections = _allowed_mask(layer), connection_budget(name, layer, density)
        best = (matrix + moments.correction()) * allowed
        mask, fitted = sparse_fit(moments.covariance(), best, connections, allowed)
        bias = refitted_bias(layer, moments, fitted - matrix)
        set_states(recorder.model, {name: _sparse_state(layer, mask, fitted, bias)})


def search_connections(
    recorder: ActivationRecorder,
    layers: Mapping[str, Any],
    density: float,
    scorer: Scorer,
    untrained: set[str],
) -> None:
    """Let a search choose each layer's connections. The weights that remain are not refitted.

    In `untrained` layers each output's weights are scaled back to their original norm, or the
    activations would shrink from layer to layer.
    """
    rng, remaining = np.random.default_rng(recorder.seed), dict(layers)
    while remaining:
        recorded = defaultdict(list)
        for batch in recorder.each_batch(remaining, "loss"):
            for name, rows in batch.items():
                recorded[name].append((rows.inputs.cpu(), rows.gradients.cpu()))
        require_called([*remaining], recorded)
        watched = []
        for name in list(recorded):
            inputs, gradients = (
                torch.cat(each).numpy() for each in zip(*recorded.pop(name), strict=True)
            )
            weight = matrix_of(remaining[name]).float().numpy(force=True).copy()
            connections = connection_budget(name, remaining[name], density)
            watched.append(WatchedLayer(name, weight, inputs, gradients, connections, rng))
        for seen, scores in zip(watched, scorer(watched), strict=False):
            name, layer = seen.name, remaining.pop(seen.name)
            matrix, allowed = matrix_of(layer), _allowed_mask(layer).cpu().numpy()
            mask = torch.as_tensor(as_mask(scores, seen, allowed), device=matrix.device)
            kept = matrix * mask
            if name in untrained:
                kept *= (matrix.norm(dim=1) / kept.norm(dim=1)).nan_to_num(1, 1)[:, None]
            set_states(recorder.model, {name: _sparse_state(layer, mask, kept, None)})


def _allowed_mask(layer: nn.Module) -> Tensor:
    """Return the connections that may be kept. A sparse layer can only lose connections."""
    if isinstance(layer, SparseLinear):
        return layer.mask.contiguous()
    return torch.ones(widths(layer), dtype=torch.bool, device=matrix_of(layer).device)


def _sparse_state(layer: Any, mask: Tensor, matrix: Tensor, bias: Tensor | None) -> dict[str, Any]:
    places = mask.T.flatten().nonzero()[:, 0]
    parts = {"weight": matrix.T.flatten()[places, None], "places": places}
    return layer.state_dict() | parts | ({} if bias is None else {"bias": bias})
