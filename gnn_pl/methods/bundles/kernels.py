"""The CPU kernels of a layer of bundles: weighted sums, batch norm, ReLU and pools.

Activations are `(units, rows)`, so that gathering a field copies whole rows. `fields` is `(bundles,
sources)`, and weights are `(bundles, neurons, sources)`. `sums` holds one panel for each bundle,
with its neurons' weighted sums before the norm. `norm` is `(bundles, neurons, 3)`: each neuron's
mean, variance and bias.

Every sum is added up in a fixed order, so results do not depend on the number of threads.
"""

import numpy as np
from numba import float32, prange

from gnn_pl.kernels.compiling import kernel, parallel_kernel
from gnn_pl.kernels.products import multiply, multiply_transposed, new_panel
from gnn_pl.kernels.simd import SQUARE, prefetch, transpose_square

Array = np.ndarray
# Bundle `b` is in the pools `pools[starts[b] : starts[b + 1]]`, each with the weight `share`.
Pools = tuple[Array, Array, float]
EPSILON = 1e-5
_CHUNK = 128  # So many rows of the batch are gathered and multiplied at a time.
_STRIP = 256  # So many columns are transposed at a time.


@parallel_kernel
def weighted_sums(
    x: Array, fields: Array, weight: Array, sums: Array, norm: Array, measure: bool, threads: int
) -> None:
    """Fill `sums`. If `measure`, also put their means and variances into `norm`."""
    (bundles, neurons, sources), rows = weight.shape, x.shape[1]
    for thread in prange(threads):
        panel = new_panel(sources, min(rows, _CHUNK))
        for bundle in range(thread * bundles // threads, (thread + 1) * bundles // threads):
            _multiply_field(sums[bundle], weight[bundle], x, fields[bundle], panel)
            for neuron in range(neurons if measure else 0):
                _measure(sums[bundle, neuron, :rows], norm[bundle, neuron])


@parallel_kernel
def add_to_pools(sums: Array, norm: Array, pooling: Pools, output: Array) -> None:
    """Normalise and activate `sums`, and add them to the `(pools, neurons, rows)` output."""
    starts, pools, share = pooling
    for neuron in prange(output.shape[1]):
        for bundle in range(len(norm)):
            scale, shift = _scale_and_shift(norm[bundle, neuron], float32(share))
            for pool in pools[starts[bundle] : starts[bundle + 1]]:
                _add_activated(output[pool, neuron], sums[bundle, neuron], scale, shift)


@parallel_kernel
def gradients(
    grad_output: Array,
    pooling: Pools,
    x: Array,
    fields: Array,
    weight: Array,
    sums: Array,
    norm: Array,
    measured: bool,
    grad_weight: Array,
    grad_bias: Array,
    grad_fields: Array,
    threads: int,
) -> None:
    """Fill the gradients of the weights, the biases and, unless it is empty, each bundle's field.

    If `sums` is empty, the sums are computed again. `x` is padded with zeros to whole tiles.
    """
    (bundles, neurons, sources), rows = weight.shape, grad_output.shape[2]
    starts, pools, share = pooling
    for thread in prange(threads):
        panel, grad_sums = new_panel(sources, min(rows, _CHUNK)), new_panel(neurons, rows)
        recomputed = new_panel(neurons, rows)
        for bundle in range(thread * bundles // threads, (thread + 1) * bundles // threads):
            if not len(sums):
                _multiply_field(recomputed, weight[bundle], x, fields[bundle], panel)
            _backward_to_sums(
                grad_output,
                pools[starts[bundle] : starts[bundle + 1]],
                float32(share),
                sums[bundle] if len(sums) else recomputed,
                norm[bundle],
                measured,
                grad_sums,
                grad_bias[bundle],
            )
            multiply_transposed(grad_weight[bundle], grad_sums, x, fields[bundle])
            if len(grad_fields):
                multiply(grad_fields[bundle], 0, weight[bundle].T, grad_sums, rows)


@parallel_kernel
def add_to_sources(grad_fields: Array, fields: Array, grad_x: Array, threads: int) -> None:
    """Add each field's gradient to its sources. Fields overlap, so threads divide the sources."""
    for thread in prange(threads):
        for bundle in range(len(fields)):
            for i, source in enumerate(fields[bundle]):
                if source % threads == thread:
                    _add(grad_x[source], grad_fields[bundle, i])


@parallel_kernel
def transpose(x: Array, output: Array) -> None:
    """Fill `output` with `x.T`."""
    height, width = x.shape
    for strip in prange(-(-width // _STRIP)):
        for top in range(0, height, SQUARE):
            for left in range(strip * _STRIP, min((strip + 1) * _STRIP, width), SQUARE):
                if top + SQUARE <= height and left + SQUARE <= width:
                    transpose_square(output[left, top:], height, x[top, left:], width)
                    continue
                for column in range(left, min(left + SQUARE, width)):
                    for row in range(top, min(top + SQUARE, height)):
                        output[column, row] = x[row, column]


@kernel
def _multiply_field(sums: Array, weight: Array, x: Array, field: Array, panel: Array) -> None:
    for start in range(0, x.shape[1], _CHUNK):
        for i in range(len(field)):
            for row in range(start, min(start + _CHUNK, x.shape[1]), 16):
                prefetch(x[field[min(i + 4, len(field) - 1)]], row)
            source, target = x[field[i], start : start + _CHUNK], panel[i]
            for row in range(len(source)):
                target[row] = source[row]
        multiply(sums, start, weight, panel, min(_CHUNK, x.shape[1] - start))


@kernel
def _measure(sums: Array, norm: Array) -> None:
    total = squares = float32(0)
    for row in range(len(sums)):
        total += sums[row]
    mean = total / float32(len(sums))
    for row in range(len(sums)):
        squares += (sums[row] - mean) * (sums[row] - mean)
    norm[0], norm[1] = mean, squares / float32(len(sums))


@kernel
def _scale_and_shift(norm: Array, share: float) -> tuple[float, float]:
    scale = float32(1) / np.sqrt(norm[1] + float32(EPSILON))
    return share * scale, share * (norm[2] - norm[0] * scale)


@kernel
def _add_activated(total: Array, sums: Array, scale: float, shift: float) -> None:
    for row in range(len(total)):
        value = sums[row] * scale + shift
        total[row] += float32(0) if value < 0 else value


@kernel
def _add(total: Array, values: Array) -> None:
    for row in range(len(total)):
        total[row] += values[row]


@kernel
def _backward_to_sums(
    grad_output: Array,
    pools: Array,
    share: float,
    sums: Array,
    norm: Array,
    measured: bool,
    grad_sums: Array,
    grad_bias: Array,
) -> None:
    """Take one bundle's gradient back through its pools, its ReLU and its batch norm."""
    rows = grad_output.shape[2]
    for neuron in range(len(norm)):
        grad, values, mean = grad_sums[neuron, :rows], sums[neuron], norm[neuron, 0]
        grad[:] = 0
        for pool in pools:
            _add(grad, grad_output[pool, neuron])
        scale, shift = _scale_and_shift(norm[neuron], float32(1))
        total = moment = float32(0)
        for row in range(rows):
            grad[row] *= share if values[row] * scale + shift > 0 else float32(0)
            total += grad[row]
            moment += grad[row] * (values[row] - mean)
        grad_bias[neuron], per_row = total, float32(measured) / float32(rows)
        offset, slope = total * per_row, moment * per_row * scale * scale
        for row in range(rows):
            grad[row] = (grad[row] - offset - slope * (values[row] - mean)) * scale
