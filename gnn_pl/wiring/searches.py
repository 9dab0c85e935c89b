"""The searches that choose a single layer's connections from its recorded inputs and gradients.

In `fields` and `psa` each unit reads correlated inputs. The others are standard methods of pruning
before training, which score all layers while they are dense.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd

from gnn_pl.core.errors import InputError, require, require_choice
from gnn_pl.methods.bsnn.search.binary import binarize
from gnn_pl.methods.bsnn.search.information import conditional_information
from gnn_pl.methods.bsnn.search.islands import find_islands
from gnn_pl.methods.bsnn.search.latent_tree import LatentTree
from gnn_pl.methods.bsnn.search.psa import PSA, require_psa_fits
from gnn_pl.methods.bundles.signals import importance, input_signals, standardized
from gnn_pl.methods.group.search.budget import keep_highest
from gnn_pl.methods.group.search.controls import RandomSearch
from gnn_pl.methods.group.search.fields import FieldSearch, draw_seeds

_DIRECTIONS = 10  # The gradients' main directions replace the targets, which are not known here.
_FLOOR = 1e-6
_SYNFLOW_ROUNDS = 100  # As in its paper.


@dataclass(frozen=True, eq=False)
class WatchedLayer:
    """One `nn.Linear` of your model, as `wire` or `Wire` recorded it on some batches.

    A custom search is any callable that takes one and returns an `(out_features, in_features)`
    array: a boolean mask, or scores. The highest scores are kept, at least one for each output.

    Args:
        name: The layer's name in the model.
        weight: Its current weight, `(out_features, in_features)`.
        inputs: Its inputs, `(rows, in_features)`. Each token that is not padding is a row.
        errors: The loss's gradients at its outputs, `(rows, out_features)`, or zeros without a
            loss.
        connections: The number of connections that `density` allows.
        random: A seeded generator.

    >>> def by_gradient(layer):
    ...     return abs(layer.errors.T @ layer.inputs)
    >>> ones, random = np.ones((5, 5)), np.random.default_rng(0)
    >>> by_gradient(WatchedLayer("body.0", ones[:2, :3], ones[:, :3], ones[:, :2], 4, random)).shape
    (2, 3)
    """

    name: str
    weight: np.ndarray
    inputs: np.ndarray
    errors: np.ndarray
    connections: int
    random: np.random.Generator


# A scorer may return scores for only the first layers. The rest are then recorded again.
Scorer = Callable[[Sequence[WatchedLayer]], list[Any]]


def scorer_for(search: Any) -> Scorer:
    """Turn the name, the settings or the function of a search for connections into a `Scorer`."""
    if isinstance(search, str):
        baselines = {"snip": snip, "synflow": synflow, "magnitude": magnitude, "random": random}
        require_choice("search", search, ["units", "refit", "fields", "psa", *baselines])
        return baselines.get(search) or scorer_for({"fields": FieldSearch, "psa": PSA}[search]())
    if isinstance(search, RandomSearch):
        return random
    if isinstance(search, FieldSearch):
        return lambda layers: [fields(search, layers[0])]
    if isinstance(search, PSA):
        return lambda layers: [psa(search, layers[0])]
    rule = "a name, a FieldSearch, PSA or RandomSearch, or a function of one layer"
    require(callable(search) and not isinstance(search, type), "search", search, rule)
    return lambda layers: [search(layers[0])]


def as_mask(scores: Any, layer: WatchedLayer, allowed: np.ndarray) -> np.ndarray:
    """Validate a search's result for one layer, and convert it to a mask within `allowed`."""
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


def fields(search: FieldSearch, layer: WatchedLayer) -> np.ndarray:
    """Return a mask in which each unit reads the inputs most correlated with its own seed input."""
    signals = input_signals(layer.inputs)
    weights = (importance(signals, _gradient_directions(layer)) + _FLOOR) ** search.focus
    seeds = draw_seeds(weights, len(layer.weight), layer.random)
    scores = np.log(np.square(signals[seeds] @ signals.T) + 1 / len(layer.inputs))
    scores += search.jitter * layer.random.gumbel(size=scores.shape) + np.log(weights) / 2
    return _top_scores_per_unit(scores, layer)


def psa(search: PSA, layer: WatchedLayer) -> np.ndarray:
    """Return a mask from one level of PSA. Each latent gets units in proportion to its children."""
    require_psa_fits(layer.inputs)
    x = binarize(layer.inputs)
    tree = LatentTree.link(find_islands(x, search.delta, search.max_island), x)
    tree.refine(x, search.em_steps)
    information = conditional_information(x, tree.complete(x), tree.parents)
    information[tree.parents, np.arange(x.shape[1])] = 1  # Above the maximum of ln 2.
    latents = draw_seeds(np.bincount(tree.parents), len(layer.weight), layer.random)
    ties = _FLOOR * layer.random.random(layer.weight.shape)
    return _top_scores_per_unit(information[latents] + ties, layer)


def _gradient_directions(layer: WatchedLayer) -> np.ndarray | None:
    """Return the gradients' principal components, `(rows, directions)`, or `None` without any."""
    errors = standardized(layer.errors.T.copy()).T
    if not (errors.any() and np.isfinite(errors).all()):
        return None
    basis, sizes, _ = randomized_svd(errors, min(_DIRECTIONS, *errors.shape), random_state=0)
    return basis[:, sizes > 1e-3 * sizes[0]]


def _top_scores_per_unit(scores: np.ndarray, layer: WatchedLayer) -> np.ndarray:
    """Return the mask of each unit's top scores. The units' counts differ by at most one."""
    units = len(scores)
    counts = (layer.connections + layer.random.permutation(units)) // units
    mask = np.zeros(scores.shape, bool)
    for row, unit_scores, count in zip(mask, scores, counts, strict=True):
        row[np.argpartition(unit_scores, -count)[-count:]] = True
    return mask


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
    for step in range(1, _SYNFLOW_ROUNDS + 1):
        arriving = _flows(kept)
        leaving = _flows([weight.T for weight in reversed(kept)])[::-1]
        masks = []
        for layer, weight, before, after in zip(layers, kept, arriving, leaving, strict=True):
            density = (layer.connections / weight.size) ** (step / _SYNFLOW_ROUNDS)
            count = max(round(weight.size * density), layer.connections)
            # Ties at 0 make a partition slow, so pruned weights get distinct negative scores.
            scores = np.where(weight > 0, after[:, None] * weight * before, -np.abs(layer.weight))
            masks.append(keep_highest(scores, np.True_, count))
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
