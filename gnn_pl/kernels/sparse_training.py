"""A sparse layer's forward and backward pass, compiled for the CPU.

Weights are in order of their source: those of source j are `starts[j]:starts[j + 1]`, and
`targets` gives each one's unit. A sparse batch then touches only the weights of its entries.
Every sum has a fixed order, so results do not depend on the number of threads.
"""

import numpy as np
from numba import float32, prange, uint64

from gnn_pl.kernels.compiling import kernel, parallel_kernel, serial_kernel
from gnn_pl.kernels.simd import (
    LANES,
    add_product,
    add_scaled,
    load,
    store,
    sum_lanes,
    transpose_into,
    zeros,
)

Array = np.ndarray
Wiring = tuple[Array, Array]  # `starts` and `targets`.
Adjacency = tuple[Array, Array, Array]  # As in `sparse_operators.py`.
Entries = tuple[Array, Array, Array]  # Each row's start, and the entries' columns and values.


@parallel_kernel
def sparse_forward(x: Entries, weight: Array, wiring: Wiring, output: Array) -> None:
    """Add the product of a sparse batch and the weights to `output`, `(rows, units)`."""
    (row_starts, columns, values), (starts, targets) = x, wiring
    for row in prange(len(output)):
        for entry in range(row_starts[row], row_starts[row + 1]):
            source, value = columns[entry], values[entry]
            for k in range(uint64(starts[source]), uint64(starts[source + 1])):
                output[uint64(row), targets[k]] += value * weight[k]


@serial_kernel
def sparse_backward(
    grad: Array, x: Entries, weight: Array, wiring: Wiring, grad_values: Array, grad_weight: Array
) -> None:
    """Fill `grad_values` and add to `grad_weight`. Rows share weights, so this uses one thread."""
    (row_starts, columns, values), (starts, targets) = x, wiring
    for row in range(len(grad)):
        for entry in range(row_starts[row], row_starts[row + 1]):
            source, value, total = columns[entry], values[entry], float32(0)
            for k in range(uint64(starts[source]), uint64(starts[source + 1])):
                unit_grad = grad[uint64(row), targets[k]]
                grad_weight[k] += value * unit_grad
                total += weight[k] * unit_grad
            grad_values[entry] = total


@parallel_kernel
def to_tiles(x: Array, tiles: Array) -> None:
    """Transpose `x` into `(tiles, columns, LANES)`, with a lane for each row. Spare lanes get 0."""
    for tile in prange(len(tiles)):
        for low in range(0, x.shape[1], LANES):
            transpose_into(tiles[tile, low : low + LANES], x, tile * LANES, low)


@parallel_kernel
def weighted_sums(tiles: Array, weight: Array, adjacency: Adjacency, output: Array) -> None:
    """Fill `output`, `(rows, units)`, with the product of the tiles and the weights."""
    blocks = -(-output.shape[1] // LANES)
    for task in prange(len(tiles) * blocks):
        tile, low = task // blocks, task % blocks * LANES
        sums = np.empty((min(LANES, output.shape[1] - low), LANES), np.float32)
        _sum_block(tiles[tile], weight, adjacency, low, sums)
        write_transposed(sums, output[tile * LANES : (tile + 1) * LANES], low)


@kernel
def _sum_block(tile: Array, weight: Array, adjacency: Adjacency, low: int, sums: Array) -> None:
    starts, sources, weight_index = adjacency
    for unit in range(len(sums)):
        total = zeros()
        for k in range(uint64(starts[low + unit]), uint64(starts[low + unit + 1])):
            total = add_scaled(total, weight[weight_index[k]], load(tile, sources[k]))
        store(sums, unit, total)


@kernel
def write_transposed(sums: Array, rows: Array, low: int) -> None:
    """Copy `(units, lanes)` of sums, transposed, into the columns of `rows` from `low` on."""
    for lane in range(len(rows)):
        row = rows[lane, low:]
        for unit in range(len(sums)):
            row[unit] = sums[unit, lane]


@parallel_kernel
def weight_gradient(grad: Array, x: Array, wiring: Wiring, gradient: Array) -> None:
    """Fill the weights' `gradient` from the tiles of the output's gradient and of the input."""
    starts, targets = wiring
    for source in prange(x.shape[1]):
        for k in range(uint64(starts[source]), uint64(starts[source + 1])):
            total = zeros()
            for tile in range(len(x)):
                unit_grad = load(grad, tile * grad.shape[1] + targets[k])
                total = add_product(total, unit_grad, load(x, tile * x.shape[1] + source))
            gradient[k] = sum_lanes(total)
