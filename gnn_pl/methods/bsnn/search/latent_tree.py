"""One level's latent tree: islands linked by Chow and Liu's method, and refined by EM."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import expit, logit

from gnn_pl.data.disk import column_counts
from gnn_pl.kernels.compiling import share_threads
from gnn_pl.methods.bsnn import kernels as inference
from gnn_pl.methods.bsnn.search.binary import by_blocks, pattern, products
from gnn_pl.methods.bsnn.search.information import soft_information
from gnn_pl.methods.bsnn.search.islands import Islands

Array = np.ndarray
_TOLERANCE = 1e-3


@dataclass
class LatentTree:
    """Binary latents in a tree, each with observed leaves.

    Args:
        above: `(latents,)`, each latent's parent. The root's is the number of latents.
        order: The latents, with parents before children.
        links: `(latents, 2)`, the probability that each is on, given its parent's state.
        parents, leaves: As in `Islands`.
    """

    above: Array
    order: Array
    links: Array
    parents: Array
    leaves: Array

    @classmethod
    def link(cls, islands: Islands, x: sparse.csr_array) -> "LatentTree":
        """Join the latents whose posteriors share the most information."""
        both, means = posterior_moments(islands, x)
        above, order = spanning_tree(soft_information(both, means).astype(np.float32))
        # The root's parent is a latent that is never on.
        with_parent = np.pad(both, [(0, 0), (0, 1)])[np.arange(len(means)), above]
        parent = np.r_[means, 0][above]
        on, total = np.c_[means - with_parent, with_parent], np.c_[1 - parent, parent]
        links = _smoothed(x.shape[0] * on, x.shape[0] * total)
        return cls(above, order, links, islands.parents, islands.leaves)

    def refine(self, x: sparse.csr_array, steps: int) -> None:
        """Run EM on all probabilities, until they converge or for at most `steps` steps."""
        rows, ones = x.shape[0], column_counts(x)
        for _ in range(steps):
            on, with_parent, with_leaf = self.expected_counts(x)
            parent, latent = np.r_[on, 0][self.above], on[self.parents]
            links = _smoothed(np.c_[on - with_parent, with_parent], np.c_[rows - parent, parent])
            leaves = _smoothed(np.c_[ones - with_leaf, with_leaf], np.c_[rows - latent, latent])
            change = max(np.abs(links - self.links).max(), np.abs(leaves - self.leaves).max())
            self.links, self.leaves = links, leaves
            if change < _TOLERANCE:
                return

    def expected_counts(self, x: sparse.csr_array) -> tuple[Array, Array, Array]:
        """Count how often each latent is on, on with its parent, and on with each of its leaves."""
        share_threads()
        return inference.expected_counts(*pattern(x), self._model())

    def complete(self, x: sparse.csr_array) -> sparse.csr_array:
        """Return each latent's most probable state for each row, as `(rows, latents)`."""
        share_threads()
        (starts, columns), model = pattern(x), self._model()

        def states(rows: slice) -> Array:
            return inference.states(starts[rows.start : rows.stop + 1], columns, model)

        return by_blocks((x.shape[0], len(self.above)), states)

    def _model(self) -> inference.Model:
        absent, present = _log_ratios(self.parents, self.leaves)
        return self.above, self.order, self.links, self.parents, np.exp(absent), np.exp(present)


def posterior_moments(islands: Islands, x: sparse.csr_array) -> tuple[Array, Array]:
    """Return the second moments and means of the latents' posteriors, each given its own island.

    Where none of its members is on, a latent's posterior is a constant. Only the differences from
    that are stored, so sparse data stays sparse.
    """
    absent, present = _log_ratios(islands.parents, islands.leaves)
    odds = logit(islands.priors) + absent
    to_island = sparse.csr_array((present, (np.arange(len(present)), islands.parents)))
    shift, baseline = x @ to_island, expit(odds)
    shift.data = expit(odds[shift.indices] + shift.data) - baseline[shift.indices]
    mean_shift = shift.sum(axis=0) / x.shape[0]
    means = baseline + mean_shift
    both = products(shift, shift) / x.shape[0]
    both += np.outer(means, means) - np.outer(mean_shift, mean_shift)
    return both, means.clip(0, 1)


def spanning_tree(weights: Array) -> tuple[Array, Array]:
    """Find the maximum spanning tree by Prim's method. Return the parents and the nodes' order."""
    size = len(weights)
    above, order = np.full(size, size), np.zeros(size, np.int64)
    best, outside = np.full(size, -np.inf), np.ones(size, bool)
    for step in range(size):
        order[step] = node = best.argmax()
        outside[node], best[node] = False, -np.inf
        closer = outside & (weights[node] > best)
        best[closer], above[closer] = weights[node, closer], node
    return above, order


def _log_ratios(parents: Array, leaves: Array) -> tuple[Array, Array]:
    """Return each latent's log-likelihood ratio with all leaves off, and what each leaf adds."""
    absent = np.log1p(-leaves[:, 1]) - np.log1p(-leaves[:, 0])
    return np.bincount(parents, absent), logit(leaves[:, 1]) - logit(leaves[:, 0])


def _smoothed(on: Array, total: Array) -> Array:
    return (on.clip(0, total) + 1) / (total + 2)
