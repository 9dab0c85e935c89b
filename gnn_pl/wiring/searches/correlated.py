"""The `fields` and `psa` searches for one layer, in which each unit reads correlated inputs."""

import numpy as np
from sklearn.utils.extmath import randomized_svd

from gnn_pl.methods.bsnn.search.binary import binarize
from gnn_pl.methods.bsnn.search.information import conditional_information
from gnn_pl.methods.bsnn.search.islands import find_islands
from gnn_pl.methods.bsnn.search.latent_tree import LatentTree
from gnn_pl.methods.bsnn.search.psa import PSA, require_psa_fits
from gnn_pl.methods.bundles.signals import importance, input_signals, standardized
from gnn_pl.methods.group.search.fields import FieldSearch, draw_seeds
from gnn_pl.wiring.searches.watched_layer import WatchedLayer

_DIRECTIONS = 10  # The gradients' main directions replace the targets, which are not known here.
_FLOOR = 1e-6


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
