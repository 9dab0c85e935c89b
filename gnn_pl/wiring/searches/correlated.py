"""Our searches, for one layer: every unit reads inputs that go together, and bear on the loss."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from gnn_pl.methods.bsnn.search.binary import binarize
from gnn_pl.methods.bsnn.search.information import conditional_information
from gnn_pl.methods.bsnn.search.islands import find_islands
from gnn_pl.methods.bsnn.search.latent_tree import LatentTree
from gnn_pl.methods.bsnn.search.psa import PSA, require_room
from gnn_pl.methods.bundles.signals import input_signals, standardized, worth
from gnn_pl.methods.group.search.fields import FieldSearch, draw_seeds
from gnn_pl.wiring.searches.watched_layer import WatchedLayer

_DIRECTIONS = 10  # Of the errors. They stand in for the targets, which only the user's loss knows.
_FLOOR = 1e-6


def fields(search: FieldSearch, layer: WatchedLayer) -> np.ndarray:
    """Each unit has a seed among the inputs, and reads those most correlated with it."""
    signals = input_signals(layer.inputs)
    weights = (worth(signals, _blame(layer)) + _FLOOR) ** search.focus
    seeds = draw_seeds(weights, len(layer.weight), layer.random)
    scores = np.log(np.square(signals[seeds] @ signals.T) + 1 / len(layer.inputs))
    scores += search.jitter * layer.random.gumbel(size=scores.shape) + np.log(weights) / 2
    return _equal_shares(scores, layer)


def psa(search: PSA, layer: WatchedLayer) -> np.ndarray:
    """One level of PSA. Its latents share the units, by their numbers of children."""
    require_room(layer.inputs)
    x = binarize(layer.inputs)
    tree = LatentTree.link(find_islands(x, search.delta, search.max_island), x)
    tree.refine(x, search.em_steps)
    information = conditional_information(x, tree.complete(x), tree.parents)
    information[tree.parents, np.arange(x.shape[1])] = 1  # More than a bit can tell.
    latents = draw_seeds(np.bincount(tree.parents), len(layer.weight), layer.random)
    ties = _FLOOR * layer.random.random(layer.weight.shape)
    return _equal_shares(information[latents] + ties, layer)


def _blame(layer: WatchedLayer) -> np.ndarray | None:
    """`(rows, directions)`, centred and orthonormal: the main ways in which the errors vary."""
    errors = standardized(layer.errors.T.copy()).T
    if not (errors.any() and np.isfinite(errors).all()):
        return None
    basis, sizes, _ = randomized_svd(errors, min(_DIRECTIONS, *errors.shape), random_state=0)
    return basis[:, sizes > 1e-3 * sizes[0]]


def _equal_shares(scores: np.ndarray, layer: WatchedLayer) -> np.ndarray:
    """The mask in which each unit keeps as many of its highest scores, give or take one."""
    units = len(scores)
    counts = (layer.connections + layer.random.permutation(units)) // units
    mask = np.zeros(scores.shape, bool)
    for row, own, count in zip(mask, scores, counts, strict=True):
        row[np.argpartition(own, -count)[-count:]] = True
    return mask
