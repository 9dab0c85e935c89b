"""The group network's forward and backward pass, compiled for the CPU.

Values live in a `state` of shape `(tiles, slots, LANES)`: a tile holds `LANES` rows of the batch,
and a slot is one input or one unit (the neurons, then the outputs). Units start at slot `first`, a
multiple of `LANES`. A connection then costs one vector multiply-add, and an absent one nothing.

Sources are visited in blocks of `LANES` slots, which fit the first-level cache. Weights are in the
mask's row order, so those from one block into one unit are a run,
`starts[block, unit]:starts[block + 1, unit]`, and `offsets` gives each one's source in its block.

Every sum has a fixed order, so results do not depend on the number of threads.
"""

from typing import Any

import numpy as np
from numba import prange, uint64

from gnn_pl.simd import (
    LANES,
    add_scaled,
    kernel,
    load,
    parallel_kernel,
    prefetch,
    store,
    transpose_into,
    zeros,
)

ACTIVATIONS = ("relu", "tanh", "sigmoid")
_RELU, _TANH, _SIGMOID = range(3)
Array = np.ndarray
Nonzeros = tuple[Array, Array, Array]  # Each row's count of non-zeros, their places, their values.


@parallel_kernel
def forward(
    x: Array,
    weight: Array,
    bias: Array,
    starts: Array,
    offsets: Array,
    activation: int,
    threads: int,
    state: Array,
    output: Array,
) -> None:
    """Fill `state` and `output` from `x`."""
    tiles, units = len(state), len(bias)
    neurons = units - output.shape[1]
    input_blocks = -(-x.shape[1] // LANES)
    first = input_blocks * LANES
    for task in prange(tiles * input_blocks):
        tile, low = task // input_blocks, task % input_blocks * LANES
        transpose_into(state[tile, low : low + LANES], x, tile * LANES, low)
    # Inputs reach units in any order, so spare threads can share a tile.
    parts = -(-threads // max(tiles, 1))
    for task in prange(tiles * parts):
        tile, part = task // parts, task % parts
        share = range(units * part // parts, units * (part + 1) // parts)
        _read_inputs(state[tile], first, share, weight, bias, starts, offsets)
    for tile in prange(tiles):
        _read_neurons(state[tile], first, neurons, weight, starts, offsets, activation)
        for row in range(tile * LANES, min((tile + 1) * LANES, len(x))):
            for i in range(units - neurons):
                output[row, i] = state[tile, first + neurons + i, row % LANES]


@kernel
def _read_inputs(
    tile: Array, first: int, share: range, weight: Array, bias: Array, starts: Array, offsets: Array
) -> None:
    for unit in share:
        for lane in range(LANES):
            tile[first + unit, lane] = bias[unit]
    for block in range(first // LANES):
        sources, low, high = tile[block * LANES :], starts[block], starts[block + 1]
        for unit in share:
            _prefetch_run(weight, offsets, low, unit)
            total = load(tile, first + unit)
            for k in range(uint64(low[unit]), uint64(high[unit])):
                total = add_scaled(total, weight[k], load(sources, offsets[k]))
            store(tile, first + unit, total)


@kernel
def _read_neurons(
    tile: Array,
    first: int,
    neurons: int,
    weight: Array,
    starts: Array,
    offsets: Array,
    activation: int,
) -> None:
    for base in range(0, neurons, LANES):
        block = (first + base) // LANES
        sources, low, high = tile[first + base :], starts[block], starts[block + 1]
        for unit in range(base, len(low)):
            total = load(tile, first + unit)
            for k in range(uint64(low[unit]), uint64(high[unit])):
                total = add_scaled(total, weight[k], load(sources, offsets[k]))
            store(tile, first + unit, total)
            # A neuron of this block has now read its last source, and no one has read it yet.
            if unit < min(base + LANES, neurons):
                _activate(tile[first + unit], activation)


@parallel_kernel
def backward(
    output_gradient: Array,
    state: Array,
    weight: Array,
    starts: Array,
    offsets: Array,
    activation: int,
    errors: Array,
) -> None:
    """Fill `errors`, `(tiles, units, LANES)` of zeros, with the gradient at each unit's sum."""
    neurons = errors.shape[1] - output_gradient.shape[1]
    for tile in prange(len(state)):
        transpose_into(errors[tile, neurons:], output_gradient, tile * LANES, 0)
        _send_back(errors[tile], state[tile], neurons, weight, starts, offsets, activation)


@kernel
def _send_back(
    errors: Array,
    tile: Array,
    neurons: int,
    weight: Array,
    starts: Array,
    offsets: Array,
    activation: int,
) -> None:
    """`_read_neurons` in reverse."""
    first = (len(starts) - 1 + -neurons // LANES) * LANES
    for base in range((neurons - 1) // LANES * LANES, -1, -LANES):
        block = (first + base) // LANES
        sources, low, high = errors[base:], starts[block], starts[block + 1]
        for unit in range(len(errors) - 1, base - 1, -1):
            if unit < min(base + LANES, neurons):
                _apply_slope(errors[unit], tile[first + unit], activation)
            own = load(errors, unit)
            for k in range(uint64(low[unit]), uint64(high[unit])):
                store(sources, offsets[k], add_scaled(load(sources, offsets[k]), weight[k], own))


@parallel_kernel
def weight_gradient(
    errors: Array, state: Array, starts: Array, offsets: Array, space: Array, gradient: Array
) -> None:
    """Fill `gradient`, given `(threads, tiles * LANES + 1, LANES)` of working `space`."""
    tiles, units, _ = errors.shape
    counts = np.empty(units, np.uint32)
    rows = np.empty((units, tiles * LANES + 1), np.uint32)
    values = np.empty((units, tiles * LANES + 1), np.float32)
    for unit in prange(units):
        counts[unit] = _nonzero(errors[:, unit], rows[unit], values[unit])
    for thread in prange(len(space)):
        # Blocks of late neurons have few readers, so threads take turns instead of halves.
        for block in range(thread, len(starts) - 1, len(space)):
            sources, low, high = space[thread], starts[block], starts[block + 1]
            for tile in range(tiles):
                transpose_into(
                    sources[tile * LANES : (tile + 1) * LANES], state[tile], block * LANES, 0
                )
            _run_gradients(sources, (counts, rows, values), low, high, offsets, gradient)


@kernel
def _run_gradients(
    sources: Array, errors: Nonzeros, low: Array, high: Array, offsets: Array, gradient: Array
) -> None:
    total = sources[-1]
    for unit in range(len(low)):
        if low[unit] < high[unit]:
            _prefetch_run(gradient, offsets, low, unit)
            store(total, 0, _add_product(zeros(), errors, unit, sources))
            for k in range(uint64(low[unit]), uint64(high[unit])):
                gradient[k] = total[offsets[k]]


@parallel_kernel
def input_gradient(
    errors: Array, weight: Array, starts: Array, offsets: Array, space: Array, gradient: Array
) -> None:
    """Fill `gradient`, `(rows, first)`, given `(threads, LANES + rows, LANES)` of working `space`.

    Units are taken `LANES` at a time, so that their weights stay in the first-level cache.
    """
    batch, chunks, threads = len(gradient), -(-errors.shape[1] // LANES), len(space)
    counts = np.empty(chunks * batch, np.uint32)
    active = np.empty((chunks * batch, LANES + 1), np.uint32)
    values = np.empty((chunks * batch, LANES + 1), np.float32)
    for i in prange(chunks * batch):
        _list_active(errors, i // batch * LANES, i % batch, i, (counts, active, values))
    blocks = gradient.shape[1] // LANES
    for thread in prange(threads):
        for block in range(blocks * thread // threads, blocks * (thread + 1) // threads):
            runs = starts[block], starts[block + 1], offsets
            _block_gradients(weight, runs, (counts, active, values), space[thread], block, gradient)


@kernel
def _list_active(errors: Array, first: int, row: int, i: int, into: Nonzeros) -> None:
    chunk = errors[row // LANES, first : first + LANES, row % LANES : row % LANES + 1]
    into[0][i] = _nonzero(chunk, into[1][i], into[2][i])


@kernel
def _block_gradients(
    weight: Array, runs: Any, errors: Nonzeros, space: Array, block: int, gradient: Array
) -> None:
    (low, high, offsets), dense, sums = runs, space[:LANES], space[LANES:]
    for row in range(len(sums)):
        store(sums, row, zeros())
    for first in range(0, len(low), LANES):
        for unit in range(first, min(first + LANES, len(low))):
            _prefetch_run(weight, offsets, low, unit)
            spread = dense[unit - first]
            store(spread, 0, zeros())
            for k in range(uint64(low[unit]), uint64(high[unit])):
                spread[offsets[k]] = weight[k]
        for row in range(len(sums)):
            store(
                sums,
                row,
                _add_product(load(sums, row), errors, first // LANES * len(sums) + row, dense),
            )
    for row in range(len(sums)):
        store(gradient[row], block, load(sums, row))


@kernel
def _add_product(total: Any, errors: Nonzeros, i: int, matrix: Array) -> Any:
    """Add row `i` of `errors @ matrix`. ReLU leaves most errors at zero, and those cost nothing."""
    counts, places, values = errors
    for k in range(counts[i]):
        total = add_scaled(total, values[uint64(i), k], load(matrix, places[uint64(i), k]))
    return total


@kernel
def _nonzero(matrix: Array, places: Array, values: Array) -> int:
    """List the non-zeros of the flattened `matrix`, and return their number."""
    count = 0
    # Writing always, and counting only non-zeros, avoids a branch that nothing could predict.
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            places[uint64(count)], values[uint64(count)] = i * matrix.shape[1] + j, matrix[i, j]
            count += matrix[i, j] != 0
    return count


@kernel
def _prefetch_run(weight: Array, offsets: Array, low: Array, unit: int) -> None:
    """Runs of one block lie a whole row apart, which the processor does not foresee."""
    ahead = low[min(unit + 3, len(low) - 1)]
    prefetch(offsets, ahead)
    prefetch(offsets, ahead + LANES - 1)
    for line in range(0, LANES, 16):
        prefetch(weight, ahead + line)


@kernel
def _activate(values: Array, activation: int) -> None:
    if activation == _RELU:
        for i in range(LANES):
            values[i] = np.float32(0) if values[i] < 0 else values[i]
    elif activation == _TANH:
        for i in range(LANES):
            values[i] = np.tanh(values[i])
    else:
        for i in range(LANES):
            values[i] = 1 / (1 + np.exp(-values[i]))


@kernel
def _apply_slope(errors: Array, values: Array, activation: int) -> None:
    if activation == _RELU:
        for i in range(LANES):
            errors[i] = errors[i] if values[i] > 0 else np.float32(0)
    elif activation == _TANH:
        for i in range(LANES):
            errors[i] *= 1 - values[i] * values[i]
    else:
        for i in range(LANES):
            errors[i] *= values[i] * (1 - values[i])
