"""Mutual information between binary variables, in nats, from counts."""

import numpy as np
from numba import prange
from scipy import sparse
from scipy.special import xlogy

from gnn_pl.data.disk import column_counts
from gnn_pl.kernels.compiling import kernel, parallel_kernel, share_threads
from gnn_pl.methods.bsnn.search.binary import products

Array = np.ndarray


def mutual_information(x: sparse.csr_array, subset: Array | None = None) -> Array:
    """Compute the mutual information of each column, or of a `subset`, with every column."""
    share_threads()
    left = x if subset is None else x[:, subset]
    table = products(left, x)
    _counts_to_information(table, column_counts(left), column_counts(x), _n_log_n(x.shape[0]))
    return table


def conditional_information(
    x: sparse.csr_array, latents: sparse.csr_array, parents: Array
) -> Array:
    """Compute I(latent; column | the column's parent latent), as `(latents, columns)`."""
    share_threads()
    with_parent = x.copy()
    rows = np.repeat(np.arange(x.shape[0], dtype=np.int32), np.diff(x.indptr))
    if x.nnz:
        with_parent.data = latents[rows, parents[x.indices]]
        with_parent.eliminate_zeros()
    table = products(latents, x)
    pair_counts = products(latents, with_parent), products(latents, latents)
    counts = column_counts(x), column_counts(with_parent)
    _counts_to_conditional(table, *pair_counts, *counts, parents, _n_log_n(x.shape[0]))
    return table


def soft_information(both: Array, means: Array) -> Array:
    """Compute pairwise mutual information from the joint and marginal probabilities of being 1."""
    first, second = means[:, None], means[None, :]
    cells = both, first - both, second - both, 1 - first - second + both
    entropy = -xlogy(means, means) - xlogy(1 - means, 1 - means)
    return sum((xlogy(p := cell.clip(min=0), p) for cell in cells), entropy[:, None] + entropy)


def _n_log_n(rows: int) -> Array:
    return xlogy(np.arange(rows + 1), np.arange(rows + 1))


@kernel
def _information(both: int, first: int, second: int, total: int, f: Array) -> float:
    """Return `total` times the mutual information of a 2 by 2 table, where `f[n] = n ln n`."""
    cells = f[both] + f[first - both] + f[second - both] + f[total - first - second + both]
    margins = f[first] + f[total - first] + f[second] + f[total - second]
    nats = cells - margins + f[total]
    # Round tiny values to zero, or rounding errors would decide ties.
    return nats if nats > 1e-6 else 0.0


@parallel_kernel
def _counts_to_information(table: Array, left: Array, right: Array, f: Array) -> None:
    rows = len(f) - 1
    for i in prange(len(left)):
        for j in range(len(right)):
            table[i, j] = _information(int(table[i, j]), left[i], right[j], rows, f) / rows


@parallel_kernel
def _counts_to_conditional(
    v_x: Array, v_x_z: Array, v_z: Array, x: Array, x_z: Array, parents: Array, f: Array
) -> None:
    """Overwrite `v_x`. Each name lists which of latent v, column x and its parent z are 1."""
    rows = len(f) - 1
    for i in prange(len(v_x)):
        v = int(v_z[i, i])
        for j in range(len(parents)):
            z, vz, vxz = int(v_z[parents[j], parents[j]]), int(v_z[i, parents[j]]), int(v_x_z[i, j])
            on = _information(vxz, vz, x_z[j], z, f)
            off = _information(int(v_x[i, j]) - vxz, v - vz, x[j] - x_z[j], rows - z, f)
            v_x[i, j] = (on + off) / rows
