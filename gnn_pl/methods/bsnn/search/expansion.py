"""Widening a tree: each latent also reads what its children's parents leave unexplained."""

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from gnn_pl.methods.bsnn.search.binary import column_counts, products
from gnn_pl.methods.bsnn.search.information import conditional_information

_ADOPTED_AT_ONCE = 2000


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


def adopt(
    block: sparse.csr_array,
    parents: np.ndarray,
    latents: sparse.csr_array,
    rare: sparse.csr_array,
    is_rare: np.ndarray,
) -> tuple[sparse.csr_array, np.ndarray]:
    """The block and the parents over all columns, with each `rare` one under a latent.

    That is the one beside which it occurs most beyond chance, by the G statistic.
    """
    chances, rare, chosen = (column_counts(latents) + 1) / rare.shape[0], rare.tocsc(), []
    for low in range(0, rare.shape[1], _ADOPTED_AT_ONCE):
        some = rare[:, low : low + _ADOPTED_AT_ONCE].tocsr()
        both, expected = products(some, latents), np.outer(column_counts(some), chances)
        # Less one, so that a single meeting with a rare latent counts for nothing.
        both = np.maximum(both - 1, 0)
        chosen.append(xlogy(both, both / expected.clip(min=1e-9)).argmax(1))
    whole = np.empty(len(is_rare), parents.dtype)
    whole[~is_rare], whole[is_rare] = parents, np.concatenate(chosen)
    units, sources = block.nonzero()
    sources = np.r_[np.flatnonzero(~is_rare)[sources], np.flatnonzero(is_rare)]
    content = np.ones(len(sources), bool), (np.r_[units, whole[is_rare]], sources)
    return sparse.csr_array(content, shape=(block.shape[0], len(is_rare))), whole
