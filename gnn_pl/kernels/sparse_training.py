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
Reads = tuple[Array, Array, Array]  # Each unit's start, what it reads, and with which weights.
Entries = tuple[Array, Array, Array]  # Each row's start, and the entries' columns and values.


@parallel_kernel
def sparse_forward(x: Entries, weight: Array, wiring: Wiring, output: Array) -> None:
    """Add to `output`, `(rows, units)`."""
    (row_starts, columns, values), (starts, targets) = x, wiring
    for row in prange(len(output)):
        for entry in range(row_starts[row], row_starts[row + 1]):
            source, value = columns[entry], values[entry]
            for k in range(uint64(starts[source]), uint64(starts[source + 1])):
                output[uint64(row), targets[k]] += value * weight[k]


@serial_kernel
def sparse_backward(
    errors: Array, x: Entries, weight: Array, wiring: Wiring, of_values: Array, of_weight: Array
) -> None:
    """Fill `of_values` and add to `of_weight`. Rows share weights, so this takes one thread."""
    (row_starts, columns, values), (starts, targets) = x, wiring
    for row in range(len(errors)):
        for entry in range(row_starts[row], row_starts[row + 1]):
            source, value, total = columns[entry], values[entry], float32(0)
            for k in range(uint64(starts[source]), uint64(starts[source + 1])):
                error = errors[uint64(row), targets[k]]
                of_weight[k] += value * error
                total += weight[k] * error
            of_values[entry] = total


@parallel_kernel
def to_tiles(x: Array, tiles: Array) -> None:
    """Fill `(tiles, columns, LANES)`, in which each row of `x` has a lane. Spare lanes get 0."""
    for tile in prange(len(tiles)):
        for low in range(0, x.shape[1], LANES):
            transpose_into(tiles[tile, low : low + LANES], x, tile * LANES, low)


@parallel_kernel
def weighted_sums(tiles: Array, weight: Array, reads: Reads, output: Array) -> None:
    """Fill `output`, `(rows, units)`. With the reads reversed, this sends errors back."""
    blocks = -(-output.shape[1] // LANES)
    for task in prange(len(tiles) * blocks):
        tile, low = task // blocks, task % blocks * LANES
        sums = np.empty((min(LANES, output.shape[1] - low), LANES), np.float32)
        _read(tiles[tile], weight, reads, low, sums)
        _write(sums, output[tile * LANES : (tile + 1) * LANES], low)


@kernel
def _read(tile: Array, weight: Array, reads: Reads, low: int, sums: Array) -> None:
    starts, sources, which = reads
    for unit in range(len(sums)):
        total = zeros()
        for k in range(uint64(starts[low + unit]), uint64(starts[low + unit + 1])):
            total = add_scaled(total, weight[which[k]], load(tile, sources[k]))
        store(sums, unit, total)


@kernel
def _write(sums: Array, rows: Array, low: int) -> None:
    for lane in range(len(rows)):
        row = rows[lane, low:]
        for unit in range(len(sums)):
            row[unit] = sums[unit, lane]


@parallel_kernel
def weight_gradient(errors: Array, x: Array, wiring: Wiring, gradient: Array) -> None:
    """Fill `gradient` from the tiles of the units' errors and of the input."""
    starts, targets = wiring
    for source in prange(x.shape[1]):
        for k in range(uint64(starts[source]), uint64(starts[source + 1])):
            total = zeros()
            for tile in range(len(x)):
                error = load(errors, tile * errors.shape[1] + targets[k])
                total = add_product(total, error, load(x, tile * x.shape[1] + source))
            gradient[k] = sum_lanes(total)
