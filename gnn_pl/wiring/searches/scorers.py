"""From what a user gives as `search` to the masks of the watched layers."""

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

# It may wire only the first few. The others are then watched again, since their inputs changed.
Scorer = Callable[[Sequence[WatchedLayer]], list[Any]]
_OURS: dict[str, tuple[type, Callable[..., np.ndarray]]] = {
    "fields": (FieldSearch, correlated.fields),
    "psa": (PSA, correlated.psa),
}
_RIVALS: dict[str, Scorer] = {
    rival.__name__: rival
    for rival in (baselines.snip, baselines.synflow, baselines.magnitude, baselines.random)
}


def scorer_for(search: Any) -> Scorer:
    """Turn the name, the settings or the function of a search for connections into a `Scorer`."""
    if isinstance(search, str):
        require_choice("search", search, ["units", "refit", *_OURS, *_RIVALS])
        return _RIVALS.get(search) or scorer_for(_OURS[search][0]())
    if isinstance(search, RandomSearch):
        return baselines.random
    for kind, function in _OURS.values():
        if isinstance(search, kind):
            return scorer_for(partial(function, search))
    rule = "a name, a FieldSearch, PSA or RandomSearch, or a function of one layer"
    require(callable(search) and not isinstance(search, type), "search", search, rule)
    return lambda layers: [search(layers[0])]


def next_masks(
    scorer: Scorer, layers: Sequence[WatchedLayer], allowed: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Find the masks of one or more layers, from the first on, within what each is `allowed`."""
    found = zip(layers, scorer(layers), strict=False)
    return {layer.name: _as_mask(scores, layer, allowed[layer.name]) for layer, scores in found}


def _as_mask(found: Any, layer: WatchedLayer, allowed: np.ndarray) -> np.ndarray:
    found = found.numpy(force=True) if isinstance(found, torch.Tensor) else np.asarray(found)
    start = f'For "{layer.name}", the search'
    if found.shape != layer.weight.shape:
        raise InputError(f"{start} must return {layer.weight.shape}, but returned {found.shape}.")
    if found.dtype == bool and (found & ~allowed).any():
        found = found + np.abs(layer.weight) / (1 + np.abs(layer.weight))  # Size breaks the ties.
    if found.dtype != bool:
        if np.isnan(found).any():
            raise InputError(f"{start} has scores that are NaN. Check its inputs and the loss.")
        return keep_highest(found, allowed, layer.connections)
    if not found.any(1).all():
        raise InputError(f"{start} left unit {found.any(1).argmin()} with no source.")
    return found
