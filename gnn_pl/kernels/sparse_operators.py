"""A sparse layer's kernels as torch operators. All floats are float32, on the CPU."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnn_pl.kernels import sparse_inference, sparse_training
from gnn_pl.kernels.compiling import share_threads
from gnn_pl.kernels.registration import operator
from gnn_pl.kernels.simd import LANES, as_array, scratch
from gnn_pl.kernels.vectors import WIDTH


class Adjacency(NamedTuple):
    """A layer's connections as a CSR matrix, whose rows are either its units or its inputs.

    Attributes:
        starts: `(rows + 1,)`. Row i has the connections `starts[i]:starts[i + 1]`.
        columns: `(connections,)`, the input or unit at each connection's other end.
        weight_index: `(connections,)`, each connection's index in the layer's weight.
    """

    starts: Tensor
    columns: Tensor
    weight_index: Tensor


def adjacencies(places: np.ndarray, inputs: int, units: int) -> tuple[Adjacency, Adjacency]:
    """Group connections by unit and by input. `places` are ascending `source * units + unit`."""
    sources, targets = np.divmod(places, units)

    def grouped(rows: np.ndarray, count: int, columns: np.ndarray) -> Adjacency:
        order = np.argsort(rows, kind="stable")
        starts = np.r_[0, np.bincount(rows, minlength=count).cumsum()]
        parts = starts, columns[order].astype(np.int32), order.astype(np.int32)
        return Adjacency(*map(torch.from_numpy, parts))

    return grouped(targets, units, sources), grouped(sources, inputs, targets)


def _arrays(starts: Tensor, *indices: Tensor) -> tuple[np.ndarray, ...]:
    # The indices become unsigned, because numba checks every signed index for being negative.
    return starts.numpy(), *(part.numpy().view(np.uint32) for part in indices)


def _new_tiles(x: Tensor) -> Tensor:
    return x.new_empty((x.shape[0] + LANES - 1) // LANES, x.shape[1], LANES)


@operator(_new_tiles)
def sparse_tiles(x: Tensor) -> Tensor:
    """Transpose `(rows, columns)` into `(tiles, columns, LANES)`, padded with rows of zeros."""
    share_threads()
    sparse_training.to_tiles(as_array(x), (tiles := _new_tiles(x)).numpy())
    return tiles


def _new_sums(x: Tensor, tiles: Tensor, weight: Tensor, starts: Tensor, *_: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], starts.shape[0] - 1)


def _save_linear(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


def _linear_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, tiles, weight, *both = ctx.saved_tensors
    by_unit, by_input = both[:3], both[3:]
    if torch.is_grad_enabled():  # A second derivative will follow, and the kernels have none.
        places = torch.repeat_interleave(by_input[0].diff()), by_input[1].long()
        dense = weight.new_zeros(x.shape[1], grad.shape[1]).index_put(places, weight)
        return grad @ dense.T, None, (x.T @ grad)[places], *[None] * 6
    grad_x, grad_weight, grad_tiles = None, None, sparse_tiles(grad)
    if ctx.needs_input_grad[0]:
        grad_x = sparse_linear(grad, grad_tiles, weight, *by_input, *by_unit)
    if ctx.needs_input_grad[2]:
        grad_weight = sparse_weight_gradient(grad_tiles, tiles, *by_input[:2])
    return grad_x, None, grad_weight, *[None] * 6


@operator(_new_sums, (_save_linear, _linear_gradients))
def sparse_linear(
    x: Tensor,
    tiles: Tensor,
    weight: Tensor,
    starts: Tensor,
    columns: Tensor,
    weight_index: Tensor,
    transposed_starts: Tensor,
    transposed_columns: Tensor,
    transposed_weight_index: Tensor,
) -> Tensor:
    """Multiply `(rows, inputs)` by a sparse layer, and return `(rows, units)`.

    `tiles` is `sparse_tiles(x.detach())`. After `weight` come the layer's two `adjacencies`.
    """
    sums, by_unit = _new_sums(x, tiles, weight, starts), _arrays(starts, columns, weight_index)
    sparse_training.weighted_sums(as_array(tiles), as_array(weight), by_unit, sums.numpy())
    return sums


@operator(lambda grad, x, starts, units: x.new_empty(units.shape))
def sparse_weight_gradient(grad: Tensor, x: Tensor, starts: Tensor, units: Tensor) -> Tensor:
    """Compute the weight's gradient from the tiles of the output's gradient and of the input."""
    result, by_input = x.new_empty(units.shape), _arrays(starts, units)
    sparse_training.weight_gradient(as_array(grad), as_array(x), by_input, result.numpy())
    return result


@operator(lambda x, bias, *_: x.new_empty(*x.shape[:-1], bias.shape[0]))
def sparse_linear_inference(
    x: Tensor, bias: Tensor, starts: Tensor, sources: Tensor, weight: Tensor
) -> Tensor:
    """Apply a layer whose weights are sorted by unit to `(..., inputs)`. `sources` is uint32."""
    share_threads()
    given, biases = as_array(x), as_array(bias)
    rows = given.reshape(-1, given.shape[-1])
    layer = starts.numpy(), sources.numpy(), weight.numpy(), biases
    sums = np.empty((len(rows), len(biases)), np.float32)
    if len(rows) == 1:
        sparse_inference.one_row(rows[0], *layer, sums[0])
    else:
        tiles = scratch(-(-len(rows) // WIDTH), rows.shape[1], WIDTH)
        sparse_inference.many_rows(rows, *layer, tiles, sums)
    return torch.from_numpy(sums.reshape(*given.shape[:-1], len(biases)))


def _new_batch_sums(weight: Tensor, row_starts: Tensor, *others: Any) -> Tensor:
    return weight.new_zeros(row_starts.shape[0] - 1, others[-1])


def _save_batch(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:-1])


@once_differentiable
def _batch_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_weight, grad_values = sparse_batch_backward(grad, *ctx.saved_tensors)
    return grad_weight, None, None, grad_values, None, None, None


@operator(_new_batch_sums, (_save_batch, _batch_gradients))
def sparse_batch_linear(
    weight: Tensor,
    row_starts: Tensor,
    columns: Tensor,
    values: Tensor,
    starts: Tensor,
    units: Tensor,
    width: int,
) -> Tensor:
    """Multiply a batch in CSR form by a sparse layer, and return `(rows, width)`.

    `starts` and `units` are the layer's connections, grouped by input.
    """
    share_threads()
    x = as_array(row_starts), as_array(columns), as_array(values)
    sums = _new_batch_sums(weight, row_starts, width)
    sparse_training.sparse_forward(x, as_array(weight), _arrays(starts, units), sums.numpy())
    return sums


def _new_batch_gradients(grad: Tensor, weight: Tensor, *batch: Tensor) -> tuple[Tensor, Tensor]:
    return grad.new_zeros(weight.shape), grad.new_empty(batch[2].shape)


@operator(_new_batch_gradients)
def sparse_batch_backward(
    grad: Tensor,
    weight: Tensor,
    row_starts: Tensor,
    columns: Tensor,
    values: Tensor,
    starts: Tensor,
    units: Tensor,
) -> tuple[Tensor, Tensor]:
    """Compute the gradients of `sparse_batch_linear`'s `weight` and `values`."""
    x = as_array(row_starts), as_array(columns), as_array(values)
    grad_weight, grad_values = _new_batch_gradients(grad, weight, row_starts, columns, values)
    layer = as_array(weight), _arrays(starts, units)
    results = grad_values.numpy(), grad_weight.numpy()
    sparse_training.sparse_backward(as_array(grad), x, *layer, *results)
    return grad_weight, grad_values
