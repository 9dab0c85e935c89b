"""The CPU kernels of an additive network: the columns' embeddings, and the sum of the terms.

Rows come last, and are padded with zeros to whole tiles. `values` is `(columns * members * size of
an embedding, rows)`. Threads share out the members, which have nothing in common.
"""

import numpy as np
from numba import float32, prange

from gnn_pl.kernels.compiling import kernel, parallel_kernel, serial_kernel
from gnn_pl.kernels.product_blocks import BLOCK
from gnn_pl.kernels.products import (
    add_product_to_rows,
    gather_rows,
    multiply,
    multiply_transposed,
    new_panel,
)
from gnn_pl.kernels.simd import store, sum_lanes
from gnn_pl.kernels.vectors import WIDTH, exp, full, get

Array = np.ndarray
# The weights and biases of the bundles' two layers, then the weights from the bundles and from the
# embeddings to the outputs. They have the shapes of `AdditiveNetwork`'s parameters.
Layers = tuple[Array, Array, Array, Array, Array, Array]


@serial_kernel
def add_features(features: Array, columns: Array, weight: Array, values: Array) -> None:
    """Add `weight[i] @ features[i]` to `values[columns[i]]`, for each `i`.

    `features` is `(inputs, pieces, rows)`, and `values` is `(columns, width, rows)`.
    """
    for i, column in enumerate(columns):
        for unit in range(weight.shape[1]):
            for piece in range(weight.shape[2]):
                _add_scaled(values[column, unit], weight[i, unit, piece], features[i, piece])


@serial_kernel
def feature_gradients(features: Array, columns: Array, grad_values: Array, grad: Array) -> None:
    """Fill `grad` with the gradient of the `weight` of `add_features`."""
    pieces = np.arange(features.shape[1])
    for i, column in enumerate(columns):
        multiply_transposed(grad[i], grad_values[column], features[i], pieces, features.shape[2])


@parallel_kernel
def sum_terms(values: Array, sources: Array, owned: Array, layers: Layers, sums: Array) -> None:
    """Add each member's terms to `sums`, `(members, outputs, rows)`.

    `sources` is `(members, fields, sources)`: the rows of `values` that each bundle reads. `owned`
    is `(members, columns * size of an embedding)`: all of each member's rows.
    """
    output_weight, own_weight = layers[4:]
    (members, fields, reads), neurons, width = sources.shape, layers[0].shape[1], values.shape[1]
    for member in prange(members):
        read = new_panel(max(reads, owned.shape[1]), width, values.dtype)
        hidden = _new_panels(3, neurons, width)
        outputs, block = np.arange(sums.shape[1]), new_panel(BLOCK, width, values.dtype)
        gather_rows(read, values, owned[member], width)
        add_product_to_rows(sums[member], outputs, own_weight[member], read, block)
        for field in range(fields):
            gather_rows(read, values, sources[member, field], width)
            _run_bundle(read, layers, member * fields + field, hidden, width, False)
            weight = output_weight[member, :, field * neurons : (field + 1) * neurons]
            add_product_to_rows(sums[member], outputs, weight, hidden[1], block)


@parallel_kernel
def term_gradients(
    values: Array,
    sources: Array,
    owned: Array,
    layers: Layers,
    grad_sums: Array,
    grad_values: Array,
    grads: Layers,
) -> None:
    """Add to `grad_values`, and fill `grads` with the gradients of `layers`."""
    first_weight, _, second_weight, _, output_weight, own_weight = layers
    grad_first, grad_first_bias, grad_second, grad_second_bias, grad_output, grad_own = grads
    (members, fields, reads), neurons, width = sources.shape, first_weight.shape[1], values.shape[1]
    for member in prange(members):
        read, block = new_panel(reads, width, values.dtype), new_panel(BLOCK, width, values.dtype)
        hidden, units, grad = _new_panels(5, neurons, width), np.arange(neurons), grad_sums[member]
        multiply_transposed(grad_own[member], grad, values, owned[member], width)
        add_product_to_rows(grad_values, owned[member], own_weight[member].T, grad, block)
        for field in range(fields):
            bundle, rows, start = member * fields + field, sources[member, field], field * neurons
            gather_rows(read, values, rows, width)
            _run_bundle(read, layers, bundle, hidden, width, True)
            first, second, delta = hidden[0], hidden[1], hidden[4]
            target = grad_output[member, :, start : start + neurons]
            multiply_transposed(target, grad, second, units, width)
            multiply(delta, output_weight[member, :, start : start + neurons].T, grad, width)
            _back_through_silu(delta, hidden[3], grad_second_bias[bundle], width)
            multiply_transposed(grad_second[bundle], delta, first, units, width)
            multiply(second, second_weight[bundle].T, delta, width)
            _back_through_silu(second, hidden[2], grad_first_bias[bundle], width)
            multiply_transposed(grad_first[bundle], second, values, rows, width)
            add_product_to_rows(grad_values, rows, first_weight[bundle].T, second, block)


@serial_kernel
def _new_panels(count: int, height: int, width: int) -> Array:
    return new_panel(count * (height + BLOCK), width, np.float32).reshape(count, height + BLOCK, -1)


@kernel
def _add_scaled(total: Array, scale: float, values: Array) -> None:
    for i in range(len(total) // WIDTH):
        store(total, i, get(total, i) + scale * get(values, i))


@kernel
def _run_bundle(
    read: Array, layers: Layers, bundle: int, hidden: Array, width: int, keep_slopes: bool
) -> None:
    """Put both layers' activations into `hidden[:2]`, and perhaps their slopes into `[2:4]`."""
    for depth in range(2):
        weight, bias = layers[2 * depth][bundle], layers[2 * depth + 1][bundle]
        multiply(hidden[depth], weight, hidden[0] if depth else read, width)
        for neuron in range(len(weight)):
            sums, offset = hidden[depth, neuron], bias[neuron, 0]
            for i in range(width // WIDTH):
                value = get(sums, i) + offset
                sigmoid = 1 / (1 + exp(0 - value))
                store(sums, i, value * sigmoid)
                if keep_slopes:
                    store(hidden[2 + depth, neuron], i, sigmoid * (1 + value * (1 - sigmoid)))


@kernel
def _back_through_silu(grad: Array, slopes: Array, grad_bias: Array, width: int) -> None:
    for neuron in range(len(grad_bias)):
        total = full(0)
        for i in range(width // WIDTH):
            passed = get(grad[neuron], i) * get(slopes[neuron], i)
            store(grad[neuron], i, passed)
            total += passed
        grad_bias[neuron, 0] = float32(sum_lanes(total))
