"""A sparse layer's product when no gradient is needed, compiled for the CPU.

Here the weights are in order of their unit: those of unit i are `starts[i]:starts[i + 1]`, and
`sources` gives the input that each one reads.
"""

import numpy as np
from numba import float32, prange, uint64

from gnn_pl.kernels.compiling import kernel, parallel_kernel
from gnn_pl.kernels.sparse_training import store, write_transposed
from gnn_pl.kernels.vectors import WIDTH, full, get

Array = np.ndarray
_UNITS = 64  # The units that one parallel task computes.


@parallel_kernel
def one_row(
    x: Array, starts: Array, sources: Array, weights: Array, bias: Array, sums: Array
) -> None:
    """Fill `sums`, `(units,)`, with the layer's output for one row."""
    for unit in prange(len(sums)):
        total = float32(0)
        for k in range(uint64(starts[unit]), uint64(starts[unit + 1])):
            total += weights[k] * x[sources[k]]
        sums[unit] = total + bias[unit]


@parallel_kernel
def many_rows(
    x: Array, starts: Array, sources: Array, weights: Array, bias: Array, tiles: Array, sums: Array
) -> None:
    """Fill `sums`, `(rows, units)`. In `tiles`, one load fetches an input for 16 rows."""
    for tile in prange(len(tiles)):
        _transpose(x[tile * WIDTH : (tile + 1) * WIDTH], tiles[tile])
    blocks = -(-len(bias) // _UNITS)
    for task in prange(len(tiles) * blocks):
        tile, first = task // blocks, task % blocks * _UNITS
        block = np.empty((min(_UNITS, len(bias) - first), WIDTH), np.float32)
        _sum_block(tiles[tile], starts[first:], sources, weights, bias[first:], block)
        write_transposed(block, sums[tile * WIDTH : (tile + 1) * WIDTH], first)


@kernel
def _transpose(rows: Array, tile: Array) -> None:
    for source in range(len(tile)):
        store(tile, source, full(0))
        for lane in range(len(rows)):
            tile[source, lane] = rows[lane, source]


@kernel
def _sum_block(
    tile: Array, starts: Array, sources: Array, weights: Array, bias: Array, block: Array
) -> None:
    for unit in range(len(block)):
        # Four running sums, since each addition must wait for the one before it.
        first, second, third, fourth = full(bias[unit]), full(0), full(0), full(0)
        count = starts[unit + 1] - starts[unit]
        own, read = weights[starts[unit] :], sources[starts[unit] :]
        for k in range(0, count - 3, 4):
            first += own[uint64(k)] * get(tile, read[uint64(k)])
            second += own[uint64(k + 1)] * get(tile, read[uint64(k + 1)])
            third += own[uint64(k + 2)] * get(tile, read[uint64(k + 2)])
            fourth += own[uint64(k + 3)] * get(tile, read[uint64(k + 3)])
        for k in range(count - count % 4, count):
            first += own[k] * get(tile, read[k])
        store(block, unit, (first + second) + (third + fourth))
