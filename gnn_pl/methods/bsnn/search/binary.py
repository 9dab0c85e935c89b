"""Binary data as a sparse matrix of its ones, and counts of co-occurrence."""

from collections.abc import Callable

import numpy as np
import torch
from numba import prange
from scipy import sparse

from gnn_pl.kernels.compiling import parallel_kernel, share_threads

Array = np.ndarray
Pattern = tuple[Array, Array]
_BLOCK_VALUES = 8_000_000
# A multiply-add in a dense product is about this much cheaper than one in a sparse product.
_DENSE_SPEED_UP = 40


def binarize(x: Array | sparse.csr_array) -> sparse.csr_array:
    """Binarise sparse counts as "above 0", and dense values as "above the column's mean"."""
    if isinstance(x, np.ndarray):
        # Rounding can put the mean of a constant column below its value.
        mean = np.maximum(x.mean(axis=0, dtype=np.float64), x.min(axis=0))
        return by_blocks(x.shape, lambda rows: x[rows] > mean)
    return (x > 0).astype(np.float32)


def by_blocks(shape: tuple[int, ...], block: Callable[[slice], Array]) -> sparse.csr_array:
    """Build a sparse matrix from boolean blocks of rows, holding only one block at a time."""
    rows, width = shape
    height = max(_BLOCK_VALUES // width, 1)
    counts, columns = [np.zeros(1, int)], []
    for top in range(0, rows, height):
        values = block(slice(top, min(top + height, rows)))
        row, column = np.divmod(np.flatnonzero(values), width)
        counts.append(np.bincount(row, minlength=len(values)))
        columns.append(column.astype(np.int32))
    indices = np.concatenate(columns)
    indptr = np.concatenate(counts).cumsum(dtype=sparse.get_index_dtype(maxval=len(indices)))
    return sparse.csr_array((np.ones(len(indices), np.float32), indices, indptr), shape=shape)


def products(left: sparse.csr_array, right: sparse.csr_array) -> Array:
    """Compute `left.T @ right` as a dense table: for binary data, the co-occurrence counts."""
    table = np.zeros((left.shape[1], right.shape[1]), left.dtype)
    sparse_work = np.diff(left.indptr).astype(float) @ np.diff(right.indptr)
    if _DENSE_SPEED_UP * sparse_work < left.shape[0] * table.size:
        share_threads()
        by_column = left.tocsc()
        _sparse_products(pattern(by_column), by_column.data, pattern(right), right.data, table)
        return table
    height = max(_BLOCK_VALUES // max(table.shape), 1)
    for top in range(0, left.shape[0], height):
        a, b = (torch.from_numpy(x[top : top + height].toarray()) for x in (left, right))
        torch.from_numpy(table).addmm_(a.T, b)
    return table


def pattern(x: sparse.csr_array) -> Pattern:
    """Return a matrix's `indptr` and `indices` in fixed dtypes, so that kernels compile once."""
    return x.indptr.astype(np.int64), x.indices.astype(np.int32, copy=False)


@parallel_kernel
def _sparse_products(
    left: Pattern, values: Array, right: Pattern, row_values: Array, table: Array
) -> None:
    (starts, rows), (row_starts, columns) = left, right
    # Frequent columns may all come first, so interleave the columns among the threads.
    for turn in prange(64):
        for column in range(turn, len(table), 64):
            sums = table[column]
            for k in range(starts[column], starts[column + 1]):
                for other in range(row_starts[rows[k]], row_starts[rows[k] + 1]):
                    sums[columns[other]] += values[k] * row_values[other]
