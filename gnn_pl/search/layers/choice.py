"""From what a user gives as `search` to the masks of the watched layers."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from gnn_pl.core.errors import InputError, require, require_choice
from gnn_pl.search.bundles.search import BundleSearch
from gnn_pl.search.group.budget import keep_highest
from gnn_pl.search.group.controls import RandomSearch
from gnn_pl.search.group.fields import FieldSearch
from gnn_pl.search.layers import learned, rivals
from gnn_pl.search.layers.watched import WatchedLayer
from gnn_pl.search.tree.psa import PSA

# It may wire only the first few. The others are then watched again, since their inputs changed.
Scorer = Callable[[Sequence[WatchedLayer]], list[Any]]
_OURS: dict[str, tuple[type, Callable[..., np.ndarray]]] = {
    "fields": (FieldSearch, learned.fields),
    "bundles": (BundleSearch, learned.bundles),
    "psa": (PSA, learned.psa),
}
_RIVALS: dict[str, Scorer] = {
    rival.__name__: rival
    for rival in (rivals.snip, rivals.synflow, rivals.magnitude, rivals.random)
}


def scorer_for(search: Any) -> Scorer:
    if isinstance(search, str):
        require_choice("search", search, [*_OURS, *_RIVALS])
        return _RIVALS.get(search) or scorer_for(_OURS[search][0]())
    if isinstance(search, RandomSearch):
        return rivals.random
    for kind, function in _OURS.values():
        if isinstance(search, kind):
            return scorer_for(partial(function, search))
    rule = "a name, a FieldSearch, BundleSearch, PSA or RandomSearch, or a function of one layer"
    require(callable(search) and not isinstance(search, type), "search", search, rule)
    return lambda layers: [search(layers[0])]


def next_masks(scorer: Scorer, layers: Sequence[WatchedLayer]) -> dict[str, np.ndarray]:
    """Of one or more of the layers, from the first on."""
    found = zip(layers, scorer(layers), strict=False)
    return {layer.name: _as_mask(scores, layer) for layer, scores in found}


def _as_mask(found: Any, layer: WatchedLayer) -> np.ndarray:
    found = found.numpy(force=True) if isinstance(found, torch.Tensor) else np.asarray(found)
    start = f'For "{layer.name}", the search'
    if found.shape != layer.weight.shape:
        raise InputError(f"{start} must return {layer.weight.shape}, but returned {found.shape}.")
    if found.dtype != bool:
        if np.isnan(found).any():
            raise InputError(f"{start} has scores that are NaN. Check its inputs and the loss.")
        return keep_highest(found, np.True_, layer.connections)
    if not found.any(1).all():
        raise InputError(f"{start} left unit {found.any(1).argmin()} with no source.")
    return found
