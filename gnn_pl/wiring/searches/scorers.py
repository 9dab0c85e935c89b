"""Turning `wire`'s `search` argument into masks for the recorded layers."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from gnn_pl.core.errors import InputError, require, require_choice
from gnn_pl.methods.bsnn.search.psa import PSA
from gnn_pl.methods.group.search.budget import keep_highest
from gnn_pl.methods.group.search.controls import RandomSearch
from gnn_pl.methods.group.search.fields import FieldSearch
from gnn_pl.wiring.searches import baselines, correlated
from gnn_pl.wiring.searches.watched_layer import WatchedLayer

# A scorer may return scores for only the first layers. The rest are then recorded again.
Scorer = Callable[[Sequence[WatchedLayer]], list[Any]]
_CONFIGURABLE: dict[str, tuple[type, Callable[..., np.ndarray]]] = {
    "fields": (FieldSearch, correlated.fields),
    "psa": (PSA, correlated.psa),
}
_BASELINES = {name: getattr(baselines, name) for name in ("snip", "synflow", "magnitude", "random")}


def scorer_for(search: Any) -> Scorer:
    """Turn the name, the settings or the function of a search for connections into a `Scorer`."""
    if isinstance(search, str):
        require_choice("search", search, ["units", "refit", *_CONFIGURABLE, *_BASELINES])
        return _BASELINES.get(search) or scorer_for(_CONFIGURABLE[search][0]())
    if isinstance(search, RandomSearch):
        return baselines.random
    for kind, function in _CONFIGURABLE.values():
        if isinstance(search, kind):
            return scorer_for(partial(function, search))
    rule = "a name, a FieldSearch, PSA or RandomSearch, or a function of one layer"
    require(callable(search) and not isinstance(search, type), "search", search, rule)
    return lambda layers: [search(layers[0])]


def next_masks(
    scorer: Scorer, layers: Sequence[WatchedLayer], allowed: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return the masks of the first one or more layers, each within its `allowed` mask."""
    results = zip(layers, scorer(layers), strict=False)
    return {layer.name: _as_mask(scores, layer, allowed[layer.name]) for layer, scores in results}


def _as_mask(scores: Any, layer: WatchedLayer, allowed: np.ndarray) -> np.ndarray:
    scores = scores.numpy(force=True) if isinstance(scores, torch.Tensor) else np.asarray(scores)
    prefix = f'For "{layer.name}", the search'
    if scores.shape != layer.weight.shape:
        raise InputError(f"{prefix} must return {layer.weight.shape}, not {scores.shape}.")
    if scores.dtype == bool and (scores & ~allowed).any():
        scores = scores + abs(layer.weight) / (1 + abs(layer.weight))  # Ties go by magnitude.
    if scores.dtype != bool:
        if np.isnan(scores).any():
            raise InputError(f"{prefix} has scores that are NaN. Check its inputs and the loss.")
        return keep_highest(scores, allowed, layer.connections)
    if not scores.any(1).all():
        raise InputError(f"{prefix} left unit {scores.any(1).argmin()} with no source.")
    return scores
