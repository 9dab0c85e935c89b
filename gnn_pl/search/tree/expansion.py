"""Widening a tree: each latent also reads what its children's parents leave unexplained."""

import numpy as np
from scipy import sparse

from gnn_pl.search.tree.information import conditional_information


def expand(
    x: sparse.csr_array, latents: sparse.csr_array, parents: np.ndarray, sources: int
) -> sparse.csr_array:
    """`(latents, columns)`: each latent's children, then the best others, up to `sources`."""
    scores = conditional_information(x, latents, parents)
    scores[parents, np.arange(len(parents))] = np.inf
    counts = np.maximum(np.bincount(parents), sources)
    # Without this, all latents that tell nothing would read the same first columns.
    random, chosen = np.random.default_rng(0), []
    for row, count in zip(scores, counts, strict=True):
        lowest = np.partition(row, -count)[-count]
        above, tied = np.flatnonzero(row > lowest), np.flatnonzero(row == lowest)
        chosen.append(np.sort(np.r_[above, random.choice(tied, count - len(above), replace=False)]))
    content = np.ones(counts.sum(), bool), np.concatenate(chosen), np.r_[0, counts.cumsum()]
    return sparse.csr_array(content, shape=scores.shape)
