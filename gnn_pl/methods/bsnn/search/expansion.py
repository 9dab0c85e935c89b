"""Expanding a tree, so that each latent also reads informative columns besides its children."""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from gnn_pl.data.disk import column_counts
from gnn_pl.methods.bsnn.search.binary import products
from gnn_pl.methods.bsnn.search.information import conditional_information

_COLUMNS_PER_CHUNK = 2000


def expand(
    x: sparse.csr_array, latents: sparse.csr_array, parents: np.ndarray, sources: int
) -> sparse.csr_array:
    """Return a `(latents, columns)` mask: each latent's children and best others, to `sources`."""
    scores = conditional_information(x, latents, parents)
    scores[parents, np.arange(len(parents))] = np.inf
    counts = np.maximum(np.bincount(parents), sources)
    # Break ties at random, or all uninformative latents would read the same first columns.
    random, chosen = np.random.default_rng(0), []
    for row, count in zip(scores, counts, strict=True):
        lowest = np.partition(row, -count)[-count]
        above, tied = np.flatnonzero(row > lowest), np.flatnonzero(row == lowest)
        chosen.append(np.sort(np.r_[above, random.choice(tied, count - len(above), replace=False)]))
    content = np.ones(counts.sum(), bool), np.concatenate(chosen), np.r_[0, counts.cumsum()]
    return sparse.csr_array(content, shape=scores.shape)


def attach_rare(
    block: sparse.csr_array,
    parents: np.ndarray,
    latents: sparse.csr_array,
    rare: sparse.csr_array,
    is_rare: np.ndarray,
) -> tuple[sparse.csr_array, np.ndarray]:
    """Give each `rare` column a parent, and return the mask and the parents over all columns.

    The parent is the latent with which the column co-occurs most, by the G statistic.
    """
    rates, rare, chosen = (column_counts(latents) + 1) / rare.shape[0], rare.tocsc(), []
    for low in range(0, rare.shape[1], _COLUMNS_PER_CHUNK):
        chunk = rare[:, low : low + _COLUMNS_PER_CHUNK].tocsr()
        both, expected = products(chunk, latents), np.outer(column_counts(chunk), rates)
        # Subtract one, so that a single co-occurrence with a rare latent is ignored.
        both = np.maximum(both - 1, 0)
        chosen.append(xlogy(both, both / expected.clip(min=1e-9)).argmax(1))
    all_parents = np.empty(len(is_rare), parents.dtype)
    all_parents[~is_rare], all_parents[is_rare] = parents, np.concatenate(chosen)
    units, sources = block.nonzero()
    sources = np.r_[np.flatnonzero(~is_rare)[sources], np.flatnonzero(is_rare)]
    content = np.ones(len(sources), bool), (np.r_[units, all_parents[is_rare]], sources)
    return sparse.csr_array(content, shape=(block.shape[0], len(is_rare))), all_parents
