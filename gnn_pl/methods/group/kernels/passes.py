"""The group network's forward and backward pass, compiled for the CPU.

Values live in a `state` of shape `(tiles, slots, LANES)`: a tile holds `LANES` rows of the batch,
and a slot is one input or one unit (the neurons, then the outputs). Units start at slot `first`, a
multiple of `LANES`. A connection then costs one vector multiply-add, and an absent one nothing.

Sources are visited in blocks of `LANES` slots, which fit the first-level cache. Weights are in the
mask's row order, so those from one block into one unit are a run,
`starts[block, unit]:starts[block + 1, unit]`, and `offsets` gives each one's source in its block.

A unit's error is the gradient of the loss with respect to its sum, before the activation.
Every sum has a fixed order, so results do not depend on the number of threads.
"""

import numpy as np
from numba import prange, uint64

from gnn_pl.kernels.compiling import kernel, parallel_kernel
from gnn_pl.kernels.simd import LANES, add_scaled, load, prefetch, store, transpose_into, zeros

ACTIVATIONS = ("relu", "tanh", "sigmoid")
_RELU, _TANH, _SIGMOID = range(3)
Array = np.ndarray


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
    """Run the network on `x`, and fill `state` and `output`."""
    tiles, units = len(state), len(bias)
    neurons = units - output.shape[1]
    input_blocks = -(-x.shape[1] // LANES)
    first = input_blocks * LANES
    for task in prange(tiles * input_blocks):
        tile, low = task // input_blocks, task % input_blocks * LANES
        transpose_into(state[tile, low : low + LANES], x, tile * LANES, low)
    # The units' sums over the inputs are independent, so spare threads can share a tile.
    parts = -(-threads // max(tiles, 1))
    for task in prange(tiles * parts):
        tile, part = task // parts, task % parts
        share = range(units * part // parts, units * (part + 1) // parts)
        _read_inputs(state[tile], first, share, weight, bias, starts, offsets)
    for tile in prange(tiles):
        _read_neurons(state[tile], first, neurons, weight, starts, offsets, activation)
        for slot in range(first + units, state.shape[1]):
            store(state[tile], slot, zeros())  # An operator's results must be fully defined.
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
            if low[unit] < high[unit]:
                prefetch_run(weight, offsets, low, unit)
                _gather(tile[first + unit], sources, weight, offsets, low[unit], high[unit])


@kernel
def _gather(
    unit_row: Array, sources: Array, weight: Array, offsets: Array, low: int, high: int
) -> None:
    """Add one run's weighted sources to a unit's sum."""
    if low < high:
        total = load(unit_row, 0)
        for k in range(uint64(low), uint64(high)):
            total = add_scaled(total, weight[k], load(sources, offsets[k]))
        store(unit_row, 0, total)


@kernel
def scatter(
    unit_row: Array, sources: Array, weight: Array, offsets: Array, low: int, high: int
) -> None:
    """Add a unit's weighted error to the errors of one run's sources: `_gather` in reverse."""
    if low < high:
        error = load(unit_row, 0)
        for k in range(uint64(low), uint64(high)):
            store(sources, offsets[k], add_scaled(load(sources, offsets[k]), weight[k], error))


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
            _gather(tile[first + unit], sources, weight, offsets, low[unit], high[unit])
            # A neuron of this block has now summed all its sources, and no unit has read it yet.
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
        _backpropagate(errors[tile], state[tile], neurons, weight, starts, offsets, activation)


@kernel
def _backpropagate(
    errors: Array,
    tile: Array,
    neurons: int,
    weight: Array,
    starts: Array,
    offsets: Array,
    activation: int,
) -> None:
    """Propagate one tile's errors from its last unit to its first."""
    first = (len(starts) - 1 + -neurons // LANES) * LANES
    for base in range((neurons - 1) // LANES * LANES, -1, -LANES):
        block = (first + base) // LANES
        sources, low, high = errors[base:], starts[block], starts[block + 1]
        for unit in range(len(errors) - 1, base - 1, -1):
            if unit < min(base + LANES, neurons):
                _apply_derivative(errors[unit], tile[first + unit], activation)
            scatter(errors[unit], sources, weight, offsets, low[unit], high[unit])


@kernel
def prefetch_run(weight: Array, offsets: Array, low: Array, unit: int) -> None:
    """Prefetch a later unit's run. Runs lie too far apart for the hardware prefetcher."""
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
def _apply_derivative(errors: Array, values: Array, activation: int) -> None:
    if activation == _RELU:
        for i in range(LANES):
            errors[i] = errors[i] if values[i] > 0 else np.float32(0)
    elif activation == _TANH:
        for i in range(LANES):
            errors[i] *= 1 - values[i] * values[i]
    else:
        for i in range(LANES):
            errors[i] *= values[i] * (1 - values[i])
