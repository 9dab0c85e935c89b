"""A sparse layer's forward and backward pass, compiled for the CPU.

Weights are in order of their source: those of source j are `starts[j]:starts[j + 1]`, and
`targets` gives each one's unit. A sparse batch then touches only the weights of its entries.
Every sum has a fixed order, so results do not depend on the number of threads.
"""

import numpy as np
from numba import float32, prange, uint64

from gnn_pl.simd import LANES, add_scaled, kernel, load, parallel_kernel, serial_kernel, store

Array = np.ndarray
Wiring = tuple[Array, Array]  # `starts` and `targets`.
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
def dense_forward(x: Array, weight: Array, wiring: Wiring, output: Array) -> None:
    """Add to `output`. It and `x` are `(tiles, columns, LANES)`, with a row in each lane."""
    starts, targets = wiring
    for tile in prange(len(x)):
        _send(x[tile], weight, starts, targets, output[tile])


@kernel
def _send(x: Array, weight: Array, starts: Array, targets: Array, output: Array) -> None:
    for source in range(len(x)):
        value = load(x, source)
        for k in range(uint64(starts[source]), uint64(starts[source + 1])):
            store(output, targets[k], add_scaled(load(output, targets[k]), weight[k], value))


@parallel_kernel
def dense_backward(
    errors: Array, x: Array, weight: Array, wiring: Wiring, of_x: Array, of_weight: Array
) -> None:
    """Add to `of_x` and `of_weight`. The layout is that of `dense_forward`."""
    starts, targets = wiring
    for source in prange(x.shape[1]):
        _gather(errors, x, source, weight, starts, targets, of_x, of_weight)


@kernel
def _gather(
    errors: Array,
    x: Array,
    source: int,
    weight: Array,
    starts: Array,
    targets: Array,
    of_x: Array,
    of_weight: Array,
) -> None:
    for tile in range(len(x)):
        units, value, total = errors[tile], x[tile, source], load(of_x[tile], source)
        for k in range(uint64(starts[source]), uint64(starts[source + 1])):
            total, dot = add_scaled(total, weight[k], load(units, targets[k])), float32(0)
            for lane in range(LANES):
                dot += units[targets[k], lane] * value[lane]
            of_weight[k] += dot
        store(of_x[tile], source, total)
