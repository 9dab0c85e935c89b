"""The gradients of a group network's weights and inputs, computed from its units' errors.

`passes.py` explains the layout. Each gradient has two kernels. One works on whole blocks, and skips
the errors that ReLU has set to zero. The other, for sparse wiring, visits each connection.
"""

from typing import Any

import numpy as np
from numba import prange, uint64

from gnn_pl.kernels.compiling import kernel, parallel_kernel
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
from gnn_pl.methods.group.kernels.passes import prefetch_run, scatter

Array = np.ndarray
Nonzeros = tuple[Array, Array, Array]  # For each row: the count, indices and values of non-zeros.


@parallel_kernel
def weight_gradient(
    errors: Array, state: Array, starts: Array, offsets: Array, space: Array, gradient: Array
) -> None:
    """Fill the weights' `gradient`. Scratch `space` is `(threads, tiles * LANES + 1, LANES)`."""
    tiles, units, _ = errors.shape
    counts = np.empty(units, np.uint32)
    rows = np.empty((units, tiles * LANES + 1), np.uint32)
    values = np.empty((units, tiles * LANES + 1), np.float32)
    for unit in prange(units):
        counts[unit] = _nonzero(errors[:, unit], rows[unit], values[unit])
    for thread in prange(len(space)):
        # Late blocks have few connections, so the threads take alternate blocks to share the work.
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
            prefetch_run(gradient, offsets, low, unit)
            store(total, 0, _add_product(zeros(), errors, unit, sources))
            for k in range(uint64(low[unit]), uint64(high[unit])):
                gradient[k] = total[offsets[k]]


@parallel_kernel
def input_gradient(
    errors: Array, weight: Array, starts: Array, offsets: Array, space: Array, gradient: Array
) -> None:
    """Fill the inputs' `gradient`, `(rows, first)`.

    The scratch `space` is `(threads, LANES + rows, LANES)`.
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
            prefetch_run(weight, offsets, low, unit)
            dense_row = dense[unit - first]
            store(dense_row, 0, zeros())
            for k in range(uint64(low[unit]), uint64(high[unit])):
                dense_row[offsets[k]] = weight[k]
        for row in range(len(sums)):
            i = first // LANES * len(sums) + row
            store(sums, row, _add_product(load(sums, row), errors, i, dense))
    for row in range(len(sums)):
        store(gradient[row], block, load(sums, row))


@kernel
def _add_product(total: Any, errors: Nonzeros, i: int, matrix: Array) -> Any:
    """Add row `i` of `errors @ matrix` to `total`, skipping the errors that are zero."""
    counts, indices, values = errors
    for k in range(counts[i]):
        total = add_scaled(total, values[uint64(i), k], load(matrix, indices[uint64(i), k]))
    return total


@kernel
def _nonzero(matrix: Array, indices: Array, values: Array) -> int:
    """List the non-zeros of the flattened `matrix`, and return their number."""
    count = 0
    # Writing always, and counting only non-zeros, avoids an unpredictable branch.
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            indices[uint64(count)], values[uint64(count)] = i * matrix.shape[1] + j, matrix[i, j]
            count += matrix[i, j] != 0
    return count


@parallel_kernel
def sparse_weight_gradient(
    errors: Array, state: Array, starts: Array, offsets: Array, threads: int, gradient: Array
) -> None:
    """Fill the weights' `gradient`, one connection at a time."""
    for thread in prange(threads):
        for block in range(thread, len(starts) - 1, threads):
            _products(errors, state, block, starts[block], starts[block + 1], offsets, gradient)


@kernel
def _products(
    errors: Array,
    state: Array,
    block: int,
    low: Array,
    high: Array,
    offsets: Array,
    gradient: Array,
) -> None:
    tiles, units, slots = len(state), len(low), state.shape[1]
    for unit in range(units):
        for k in range(uint64(low[unit]), uint64(high[unit])):
            total, source = zeros(), block * LANES + offsets[k]
            for tile in range(tiles):
                error = load(errors, tile * units + unit)
                total = add_product(total, error, load(state, tile * slots + source))
            gradient[k] = sum_lanes(total)


@parallel_kernel
def sparse_input_gradient(
    errors: Array, weight: Array, starts: Array, offsets: Array, space: Array, gradient: Array
) -> None:
    """Fill the inputs' `gradient`, one connection at a time. Shapes are as in `input_gradient`."""
    blocks, threads = gradient.shape[1] // LANES, len(space)
    for thread in prange(threads):
        for task in range(thread, len(errors) * blocks, threads):
            tile, block = task // blocks, task % blocks
            runs, rows = (starts[block], starts[block + 1], offsets), gradient[tile * LANES :]
            _send_to_inputs(errors[tile], weight, runs, space[thread], block, rows)


@kernel
def _send_to_inputs(
    errors: Array, weight: Array, runs: Any, sums: Array, block: int, gradient: Array
) -> None:
    low, high, offsets = runs
    for source in range(LANES):
        store(sums, source, zeros())
    for unit in range(len(low)):
        scatter(errors[unit], sums, weight, offsets, low[unit], high[unit])
    for row in range(min(LANES, len(gradient))):
        for source in range(LANES):
            gradient[row, block * LANES + source] = sums[source, row]
