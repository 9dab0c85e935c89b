"""A layer of bundles, compiled for the CPU.

Activations are `(units, rows)`, so that a gather copies whole rows. `fields` is `(bundles,
sources)`, and weights are `(bundles, neurons, sources)`. Memory is slower than the arithmetic, so
a layer writes only its normalised sums in full: the activation is applied as they are pooled.

Work is cut into `parts`, one for each thread. Every sum has a fixed order, so results do not
depend on their number.
"""

import numpy as np
from numba import float32, prange

from gnn_pl.kernels.compiling import kernel, parallel_kernel
from gnn_pl.kernels.products import TILE, add_times, new_panel, times_transposed

Array = np.ndarray
Statistics = tuple[Array, Array]  # Each neuron's mean and variance.
Pools = tuple[Array, Array, float]  # Each bundle's start, the pools that it is in, and its share.
EPSILON = 1e-5


@parallel_kernel
def normed_sums(
    x: Array,
    fields: Array,
    weight: Array,
    bias: Array,
    statistics: Statistics,
    measure: bool,
    sums: Array,
    parts: int,
) -> None:
    """Fill `sums`. With `measure`, fill `statistics` from these rows, and otherwise read them."""
    (bundles, neurons, sources), rows = weight.shape, x.shape[1]
    means, variances = statistics
    for part in prange(parts):
        panel, own = new_panel(sources, rows), new_panel(neurons, rows)
        in_order = np.arange(neurons)
        for bundle in range(part * bundles // parts, (part + 1) * bundles // parts):
            _gather(panel, x, fields[bundle])
            add_times(own, in_order, weight[bundle], panel, rows)
            for neuron in range(neurons):
                unit, values = bundle * neurons + neuron, own[neuron, :rows]
                if measure:
                    means[unit], variances[unit] = _moments(values)
                _move_normed(sums[unit], values, means[unit], _scale(variances[unit]), bias[unit])


@parallel_kernel
def pool(sums: Array, members: Array, output: Array) -> None:
    """`output[i] = relu(sums[members[i]]).mean(0)`, where each row holds a whole bundle."""
    share = float32(1 / members.shape[1])
    for i in prange(len(output)):
        for low in range(0, sums.shape[1], 1024):
            total = output[i, low : low + 1024]
            _clear(total)
            for member in members[i]:
                values = sums[member, low:]
                for column in range(len(total)):
                    total[column] += share * (float32(0) if values[column] < 0 else values[column])


@parallel_kernel
def gradients(
    errors: Array,
    pools: Pools,
    x: Array,
    fields: Array,
    bias: Array,
    variances: Array,
    measured: bool,
    sums: Array,
    of_sums: Array,
    of_weight: Array,
    of_bias: Array,
    parts: int,
) -> None:
    """Fill the gradients of the weights, the biases and, unless it is empty, the raw sums."""
    (bundles, neurons, sources), rows = of_weight.shape, x.shape[1]
    starts, readers, share = pools
    for part in prange(parts):
        panel, own = new_panel(sources, rows), new_panel(neurons, rows)
        for bundle in range(part * bundles // parts, (part + 1) * bundles // parts):
            for neuron in range(neurons):
                unit, error = bundle * neurons + neuron, own[neuron, :rows]
                _clear(error)
                for k in range(starts[bundle], starts[bundle + 1]):
                    _add_active(error, share, errors[readers[k] * neurons + neuron], sums[unit])
                scale = _scale(variances[unit])
                of_bias[unit] = _through_norm(error, sums[unit], bias[unit], scale, measured)
                if len(of_sums):
                    _copy(of_sums[unit], error)
            _gather(panel, x, fields[bundle])
            times_transposed(of_weight[bundle], own, panel, rows)


@parallel_kernel
def send_back(of_sums: Array, fields: Array, weight: Array, of_x: Array, parts: int) -> None:
    """Fill `of_x`. Bundles share sources, so here the threads divide the rows."""
    (bundles, neurons, _), rows = weight.shape, of_x.shape[1]
    width = -(-rows // (parts * TILE)) * TILE
    for part in prange(-(-rows // width)):
        left, right = part * width, min((part + 1) * width, rows)
        total, own = new_panel(len(of_x), width), new_panel(neurons, width)
        for bundle in range(bundles):
            for neuron in range(neurons):
                _copy(own[neuron], of_sums[bundle * neurons + neuron, left:right])
            add_times(total, fields[bundle], weight[bundle].T, own, right - left)
        for source in range(len(of_x)):
            _copy(of_x[source, left:], total[source, : right - left])


@parallel_kernel
def transpose(x: Array, output: Array) -> None:
    """Fill `output` with `x.T`, in squares of one cache line."""
    for block in prange(-(-len(output) // 16)):
        for top in range(0, len(x), 16):
            rows = x[top : top + 16]
            for column in range(16 * block, min(16 * block + 16, len(output))):
                target = output[column, top:]
                for row in range(len(rows)):
                    target[row] = rows[row, np.uint64(column)]


@kernel
def _gather(panel: Array, x: Array, places: Array) -> None:
    for i in range(len(places)):
        _copy(panel[i], x[places[i]])


@kernel
def _copy(target: Array, source: Array) -> None:
    for column in range(len(source)):
        target[column] = source[column]


@kernel
def _clear(values: Array) -> None:
    for column in range(len(values)):
        values[column] = 0


@kernel
def _moments(values: Array) -> tuple[float, float]:
    total = squares = float32(0)
    for row in range(len(values)):
        total += values[row]
    mean = total / float32(len(values))
    for row in range(len(values)):
        squares += (values[row] - mean) * (values[row] - mean)
    return mean, squares / float32(len(values))


@kernel
def _scale(variance: float) -> float:
    return float32(1) / np.sqrt(variance + float32(EPSILON))


@kernel
def _move_normed(target: Array, values: Array, mean: float, scale: float, bias: float) -> None:
    """It leaves zeros in `values`, to which the next bundle's products are added."""
    for row in range(len(values)):
        target[row], values[row] = (values[row] - mean) * scale + bias, 0


@kernel
def _add_active(total: Array, share: float, errors: Array, sums: Array) -> None:
    for row in range(len(total)):
        total[row] += errors[row] * (float32(share) if sums[row] > 0 else float32(0))


@kernel
def _through_norm(errors: Array, sums: Array, bias: float, scale: float, measured: bool) -> float:
    """Turn `errors` into those of the raw sums, and return the gradient of the bias."""
    total = along = float32(0)
    for row in range(len(errors)):
        total += errors[row]
        along += errors[row] * (sums[row] - bias)
    share = float32(measured) / float32(len(errors))
    mean, slope = total * share, along * share
    for row in range(len(errors)):
        errors[row] = (errors[row] - mean - slope * (sums[row] - bias)) * scale
    return total
