"""The CPU kernels of a layer of bundles: weighted sums, batch norm, ReLU and pools.

Activations are `(units, rows)`, so that gathering a field copies whole rows, and are padded with
zeros to whole tiles. `fields` is `(bundles, sources)`, and weights are `(bundles, neurons,
sources)`. `sums` holds a panel for each bundle, with its neurons' weighted sums before the norm.
`norm` is `(bundles, neurons, 3)`: each neuron's mean, variance and bias.

A few neurons at a time go through every stage, so that their sums never leave the fastest cache.
Each thread takes a share of the bundles. Since pools and fields overlap, it adds its results to an
array of its own.
"""

import numpy as np
from numba import float32, prange

from gnn_pl.kernels.compiling import kernel, parallel_kernel
from gnn_pl.kernels.product_blocks import BLOCK
from gnn_pl.kernels.products import (
    add_product_to_rows,
    add_row,
    copy_as_words,
    gather_rows,
    multiply,
    multiply_transposed,
    new_panel,
)
from gnn_pl.kernels.simd import SQUARE, store, sum_lanes, transpose_square
from gnn_pl.kernels.vectors import WIDTH, full, get, where_positive

Array = np.ndarray
# Bundles are processed in `order`. Bundle `b` is in `pools[starts[b] : starts[b + 1]]`, and has the
# weight `share` in each. The tuple is `(order, starts, pools, share)`.
Pooling = tuple[Array, Array, Array, float]
EPSILON = 1e-5
_STRIP = 256  # So many columns are transposed at a time.


@parallel_kernel
def forward(
    x: Array,
    rows: int,
    fields: Array,
    weight_words: Array,
    pooling: Pooling,
    measure: bool,
    norm: Array,
    sums: Array,
    outputs: Array,
) -> None:
    """Fill `outputs`, `(threads, pools, neurons, rows)`, whose sum is the pools' activations.

    If `measure`, put the batch's means and variances into `norm`. Fill `sums` unless it is empty.
    """
    (order, starts, pools, share), threads, width = pooling, len(outputs), x.shape[1]
    for thread in prange(threads):
        panel = new_panel(weight_words.shape[2], width, weight_words.dtype)
        reused, output = new_panel(BLOCK, width, x.dtype), outputs[thread]
        _clear(output.reshape(-1))
        for bundle in order[thread * len(order) // threads : (thread + 1) * len(order) // threads]:
            gather_rows(panel, x, fields[bundle], width)
            for top in range(0, norm.shape[1], BLOCK):
                block = sums[bundle, top:] if len(sums) else reused
                multiply(block, weight_words[bundle, top : top + BLOCK], panel, width)
                own_norm = norm[bundle, top : top + BLOCK]
                if measure:
                    _measure(block, rows, own_norm)
                own_pools = pools[starts[bundle] : starts[bundle + 1]]
                _add_to_pools(output, top, own_pools, float32(share), block, own_norm)


@parallel_kernel
def backward(
    grad_output: Array,
    x: Array,
    x_words: Array,
    rows: int,
    fields: Array,
    weight: Array,
    weight_words: Array,
    pooling: Pooling,
    measured: bool,
    norm: Array,
    sums: Array,
    grad_weight: Array,
    grad_bias: Array,
    grad_xs: Array,
) -> None:
    """Fill the gradients. That of `x` is the sum of `grad_xs`, `(threads, units, rows)`.

    With no units in `grad_xs`, it is skipped. If `sums` is empty, the sums are computed again.
    """
    (order, starts, pools, share), threads, width = pooling, len(grad_xs), x.shape[1]
    (neurons, sources), words = weight.shape[1:], weight_words.dtype
    per_word = width // x_words.shape[1]
    for thread in prange(threads):
        panel, grad_x = new_panel(weight_words.shape[2], width, words), grad_xs[thread]
        reused, grads = new_panel(BLOCK, width, x.dtype), new_panel(BLOCK, width, x.dtype)
        grad_words, in_order = new_panel(BLOCK, width // per_word, words), np.arange(neurons)
        grad_panel = new_panel(-(-neurons // per_word), width, words)
        weight_panel = new_panel(len(grad_panel), sources, words)
        _clear(grad_x.reshape(-1))
        for bundle in order[thread * len(order) // threads : (thread + 1) * len(order) // threads]:
            field, own_pools = fields[bundle], pools[starts[bundle] : starts[bundle + 1]]
            if not len(sums):
                gather_rows(panel, x, field, width)
            for top in range(0, neurons, BLOCK):
                block = sums[bundle, top:] if len(sums) else reused
                if not len(sums):
                    multiply(block, weight_words[bundle, top : top + BLOCK], panel, width)
                count = min(BLOCK, neurons - top)
                for i in range(count):
                    grad, own_norm = grads[i, :width], norm[bundle, top + i]
                    _add_up_pools(grad, grad_output, own_pools, top + i)
                    grad_bias[bundle, top + i] = _back_through_norm(
                        grad, float32(share), block[i], own_norm, float32(measured) / float32(rows)
                    )
                    copy_as_words(grad_words[i], grad)
                target = grad_weight[bundle, top : top + BLOCK]
                multiply_transposed(target, grad_words, x_words, field, x_words.shape[1])
                if len(grad_x):
                    gather_rows(grad_panel[top // per_word :], grads, in_order[:count], width)
            if len(grad_x):
                gather_rows(weight_panel, weight[bundle], in_order, sources)
                add_product_to_rows(grad_x, field, weight_panel.T, grad_panel, reused)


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
def _clear(values: Array) -> None:
    for i in range(len(values)):
        values[i] = 0


@kernel
def _measure(block: Array, rows: int, norm: Array) -> None:
    """Put each neuron's mean and variance over the first `rows` of its sums into `norm`."""
    vectors = -(-rows // WIDTH)
    for neuron in range(len(norm)):
        sums, total, squares = block[neuron], full(0), full(0)
        for i in range(vectors):
            total += get(sums, i)
        mean = sum_lanes(total) / float32(rows)
        for row in range(rows, vectors * WIDTH):  # The padding must not add to the variance.
            sums[row] = mean
        for i in range(vectors):
            squares += (get(sums, i) - mean) * (get(sums, i) - mean)
        norm[neuron, 0], norm[neuron, 1] = mean, sum_lanes(squares) / float32(rows)


@kernel
def _scale_and_shift(norm: Array) -> tuple[float, float]:
    scale = float32(1) / np.sqrt(norm[1] + float32(EPSILON))
    return scale, norm[2] - norm[0] * scale


@kernel
def _add_to_pools(
    output: Array, top: int, pools: Array, share: float, block: Array, norm: Array
) -> None:
    """Normalise and activate a block of sums, and add it to each of its bundle's pools."""
    for neuron in range(len(norm)):
        scale, shift = _scale_and_shift(norm[neuron])
        scale, shift = share * scale, share * shift
        for pool in pools:
            total, sums = output[pool, top + neuron], block[neuron]
            for i in range(len(total) // WIDTH):
                store(total, i, get(total, i) + max(0, get(sums, i) * scale + shift))


@kernel
def _add_up_pools(grad: Array, grad_output: Array, pools: Array, neuron: int) -> None:
    for i in range(len(grad) // WIDTH):
        store(grad, i, full(0))
    for pool in pools:
        add_row(grad, grad_output[pool, neuron])


@kernel
def _back_through_norm(
    grad: Array, share: float, sums: Array, norm: Array, per_row: float
) -> float:
    """Take one neuron's gradient back through its ReLU and norm, and return that of its bias.

    `per_row` is each row's weight in the mean and the variance, or 0 if those are constants.
    """
    (scale, shift), mean, totals, moments = _scale_and_shift(norm), norm[0], full(0), full(0)
    for i in range(len(grad) // WIDTH):
        values = get(sums, i)
        passed = where_positive(values * scale + shift, get(grad, i))
        totals, moments = totals + passed, moments + passed * (values - mean)
        store(grad, i, passed)
    total, gain = sum_lanes(totals), scale * share
    slope = gain * sum_lanes(moments) * per_row * scale * scale
    offset = slope * mean - gain * total * per_row
    for i in range(len(grad) // WIDTH):
        store(grad, i, get(grad, i) * gain + offset - get(sums, i) * slope)
    return total * share
