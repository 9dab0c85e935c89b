"""The searches that keep single connections, and leave a `SparseLinear` in each layer's place."""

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
from gnn_pl.wiring.recording import LEAST_ROWS, Watcher, require_called, require_rows
from gnn_pl.wiring.refitting import RowWeights, refitted_bias, residual_moments
from gnn_pl.wiring.searches.scorers import Scorer, next_masks
from gnn_pl.wiring.searches.watched_layer import WatchedLayer


def budget(name: str, layer: nn.Module, density: float) -> int:
    """Count the connections that a layer may keep, and refuse too few."""
    outputs, inputs = widths(layer)
    if (connections := round(density * outputs * inputs)) < outputs:
        raise InputError(
            f'density={density} leaves a unit of "{name}" with no source. It has {inputs} inputs, '
            f"so raise density to 1/{inputs} or more."
        )
    return connections


def refit_connections(watcher: Watcher, layers: Mapping[str, Any], density: float) -> None:
    """Keep the connections that best preserve each layer's outputs, and refit their weights."""
    weights: dict[str, RowWeights] = defaultdict(RowWeights)
    for found in watcher.each_batch(layers, "outputs"):
        for name, rows in found.items():
            weights[name].add(rows)
    require_called([*layers], weights)
    for name, moments in residual_moments(watcher, {n: layers[n] for n in weights}, weights):
        require_rows(name, moments.rows, LEAST_ROWS)
        layer, matrix = layers[name], matrix_of(layers[name]).float()
        allowed, connections = _allowed(layer), budget(name, layer, density)
        best = (matrix + moments.correction()) * allowed
        mask, fitted = sparse_fit(moments.covariance(), best, connections, allowed)
        bias = refitted_bias(layer, moments, fitted - matrix)
        set_states(watcher.model, {name: _sparse_state(layer, mask, fitted, bias)})


def search_connections(
    watcher: Watcher, layers: Mapping[str, Any], density: float, scorer: Scorer, fresh: set[str]
) -> None:
    """Let a search choose each layer's connections. The weights that remain are not refitted.

    Args:
        fresh: The layers that have not been trained. Each of their units is scaled up to the length
            that all of its weights had, or the signal would fade from layer to layer.
    """
    random, left = np.random.default_rng(watcher.seed), dict(layers)
    while left:
        recorded = defaultdict(list)
        for found in watcher.each_batch(left, "loss"):
            for name, rows in found.items():
                recorded[name].append((rows.inputs.cpu(), rows.gradients.cpu()))
        require_called([*left], recorded)
        watched = []
        for name in list(recorded):
            inputs, errors = (
                torch.cat(each).numpy() for each in zip(*recorded.pop(name), strict=True)
            )
            weight = matrix_of(left[name]).float().numpy(force=True).copy()
            connections = budget(name, left[name], density)
            watched.append(WatchedLayer(name, weight, inputs, errors, connections, random))
        allowed = {name: _allowed(layer).cpu().numpy() for name, layer in left.items()}
        for name, found_mask in next_masks(scorer, watched, allowed).items():
            layer = left.pop(name)
            matrix = matrix_of(layer)
            kept = matrix * (mask := torch.as_tensor(found_mask, device=matrix.device))
            if name in fresh:
                kept *= (matrix.norm(dim=1) / kept.norm(dim=1)).nan_to_num(1, 1)[:, None]
            set_states(watcher.model, {name: _sparse_state(layer, mask, kept, None)})


def _allowed(layer: nn.Module) -> Tensor:
    """A layer that is sparse already can only lose connections."""
    if isinstance(layer, SparseLinear):
        return layer.mask.contiguous()
    return torch.ones(widths(layer), dtype=torch.bool, device=matrix_of(layer).device)


def _sparse_state(layer: Any, mask: Tensor, matrix: Tensor, bias: Tensor | None) -> dict[str, Any]:
    places = mask.T.flatten().nonzero()[:, 0]
    parts = {"weight": matrix.T.flatten()[places, None], "places": places}
    return layer.state_dict() | parts | ({} if bias is None else {"bias": bias})
