"""The group network's kernels as torch operators, and its pass in plain torch for other devices."""

import math
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnn_pl.core.indices import WithIndices
from gnn_pl.kernels.compiling import share_threads
from gnn_pl.kernels.registration import operator
from gnn_pl.kernels.simd import LANES, as_array, scratch
from gnn_pl.methods.group.kernels import gradients, passes

# Below this mean run length, and this density of the input connections, the gradient kernels
# that visit each connection are faster than those that work on whole blocks.
_SHORT_RUN, _SPARSE_INPUTS = 16, 0.25
_ANY_DEVICE = "CompositeExplicitAutograd"  # Triton's interpreter runs on the CPU.


class CompiledPass:
    """The group network's pass for float32 on the CPU. `passes.py` explains the memory layout."""

    def __init__(self, mask: sparse.csr_array, in_features: int, activation: str) -> None:
        units, neurons = mask.shape[0], mask.shape[1] - in_features
        self.outputs, self.activation = units - neurons, passes.ACTIVATIONS.index(activation)
        first = _padded(in_features)
        slot = np.where(
            mask.indices < in_features, mask.indices, mask.indices - in_features + first
        )
        edges = np.arange(0, first + _padded(neurons) + 1, LANES)
        runs = [low + np.searchsorted(slot[low:high], edges) for low, high in pairwise(mask.indptr)]
        starts, offsets = np.stack(runs, axis=1), (slot % LANES).astype(np.uint8)
        self.runs = torch.from_numpy(starts), torch.from_numpy(offsets)
        lengths = np.diff(starts, axis=0)
        self.short_runs = bool(mask.nnz < _SHORT_RUN * np.count_nonzero(lengths))
        self.sparse_inputs = bool(lengths[: first // LANES].sum() < _SPARSE_INPUTS * first * units)

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        settings = self.outputs, self.activation, self.short_runs, self.sparse_inputs
        return group_forward(x, weight, bias, *self.runs, *settings)[0]


def _padded(count: int) -> int:
    return (count + LANES - 1) // LANES * LANES


def _new_output(x: Tensor, weight: Tensor, bias: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    (rows, inputs), outputs = x.shape, others[2]
    # The state is flat, because tracing would treat a batch of one tile as a special case.
    slots = _padded(inputs) + _padded(bias.shape[0])
    return x.new_empty(rows, outputs), x.new_empty(_padded(rows) * slots)


def _save_group(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(output[1], inputs[1], *inputs[3:5])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.in_features, ctx.settings = inputs[0].shape[1], inputs[6:]


@once_differentiable
def _group_gradients(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 9
    needs_x, needs_weight = ctx.needs_input_grad[:2]
    grad_x, grad_weight, grad_bias = group_backward(
        grad, ctx.in_features, needs_x, needs_weight, *ctx.saved_tensors, *ctx.settings
    )
    grad_x = grad_x[:, : ctx.in_features] if needs_x else None
    return grad_x, grad_weight if needs_weight else None, grad_bias, *[None] * 6


@operator(_new_output, (_save_group, _group_gradients))
def group_forward(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    starts: Tensor,
    offsets: Tensor,
    outputs: int,
    activation: int,
    short_runs: bool,
    sparse_inputs: bool,
) -> tuple[Tensor, Tensor]:
    """Compute `(rows, outputs)`, and the state that the backward pass reads. See `CompiledPass`."""
    output, state = _new_output(x, weight, bias, starts, offsets, outputs)
    arrays = as_array(x), as_array(weight), as_array(bias), starts.numpy(), offsets.numpy()
    tiles = state.numpy().reshape(-1, _padded(x.shape[1]) + _padded(bias.shape[0]), LANES)
    passes.forward(*arrays, activation, share_threads(), tiles, output.numpy())
    return output, state


def _new_gradients(
    grad: Tensor, in_features: int, needs_x: bool, needs_weight: bool, *others: Any
) -> tuple[Tensor, Tensor]:
    grad_x = grad.new_empty((grad.shape[0], _padded(in_features)) if needs_x else 0)
    return grad_x, grad.new_empty(others[1].shape[0] * needs_weight)


@operator(lambda *given: (*_new_gradients(*given), given[0].new_empty(given[6].shape[1])))
def group_backward(
    grad: Tensor,
    in_features: int,
    needs_x: bool,
    needs_weight: bool,
    state: Tensor,
    weight: Tensor,
    starts: Tensor,
    offsets: Tensor,
    activation: int,
    short_runs: bool,
    sparse_inputs: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the gradients of `x` (padded), `weight` and `bias`. One not needed is left empty."""
    grad_x, grad_weight = _new_gradients(grad, in_features, needs_x, needs_weight, state, weight)
    threads, units, runs = share_threads(), starts.shape[1], (starts.numpy(), offsets.numpy())
    tiles = as_array(state).reshape(-1, _padded(in_features) + _padded(units), LANES)
    grad_sums, weights = grad.new_zeros(len(tiles), units, LANES), as_array(weight)
    errors = grad_sums.numpy()
    passes.backward(as_array(grad), tiles, weights, *runs, activation, errors)
    if needs_x:
        fill = gradients.sparse_input_gradient if sparse_inputs else gradients.input_gradient
        space = scratch(threads, LANES + grad.shape[0], LANES)
        fill(errors, weights, *runs, space, grad_x.numpy())
    if needs_weight and short_runs:
        gradients.sparse_weight_gradient(errors, tiles, *runs, threads, grad_weight.numpy())
    elif needs_weight:
        space = scratch(threads, len(tiles) * LANES + 1, LANES)
        gradients.weight_gradient(errors, tiles, *runs, space, grad_weight.numpy())
    return grad_x, grad_weight, grad_sums.sum((0, 2))


def _new_values(sums: Tensor, *_: Any) -> Tensor:
    return sums.new_empty(sums.shape)


def _save_triangle(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(output, inputs[1])
    ctx.activation = inputs[2]


@once_differentiable
def _triangle_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    values, weight = ctx.saved_tensors
    errors = triangle_backward(grad, weight, values, ctx.activation)
    with torch.autocast(values.device.type, enabled=False):
        return errors, errors.T @ values[:, : weight.shape[1]], None


@operator(_new_values, (_save_triangle, _triangle_gradients), _ANY_DEVICE)
def triangle_forward(sums: Tensor, weight: Tensor, activation: str) -> Tensor:
    """Compute each unit's value with Triton, from the sums that it receives from the inputs."""
    from gnn_pl.methods.group.kernels import gpu

    return gpu.launch(gpu.forward, activation, sums, weight)


@operator(_new_values, device=_ANY_DEVICE)
def triangle_backward(grad: Tensor, weight: Tensor, values: Tensor, activation: str) -> Tensor:
    """Compute the gradient of `triangle_forward`'s `sums` with Triton."""
    from gnn_pl.methods.group.kernels import gpu

    return gpu.launch(gpu.backward, activation, grad, weight, values)


class PortablePass(WithIndices):
    """The group network's pass in plain torch, with one matrix product for each depth."""

    order: Tensor
    places: Tensor

    def __init__(self, mask: sparse.csr_array, in_features: int, activation: str) -> None:
        super().__init__()
        self.shape, self.activation = mask.shape, activation
        neurons = mask.shape[1] - in_features
        order, self.widths = order_by_depth(mask, in_features)
        row = np.argsort(order)
        column = np.r_[:in_features, in_features + row[:neurons]]
        places = np.repeat(row, np.diff(mask.indptr)) * mask.shape[1] + column[mask.indices]
        self.register_indices("order", torch.from_numpy(order))
        self.register_indices("places", torch.from_numpy(places))

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor, triton: bool = False) -> Tensor:
        """Compute `(rows, outputs)`. With `triton`, one kernel replaces the loop over depths."""
        dense = weight.new_zeros(math.prod(self.shape)).scatter(0, self.places, weight)
        from_inputs, from_neurons = dense.view(self.shape).tensor_split(self.widths[:1], dim=1)
        # Only this product is in mixed precision. The sums would be rounded again at every depth.
        sums = F.linear(x, from_inputs, bias[self.order]).to(weight.dtype)
        if triton:
            values = triangle_forward(sums, from_neurons, self.activation)
            return values[:, from_neurons.shape[1] :].clone()
        done, widths = 0, self.widths[1:]
        with nullcontext() if x.is_meta else torch.autocast(x.device.type, enabled=False):
            for width, outgoing in zip(widths, from_neurons.split(widths, dim=1), strict=True):
                done += width
                values = getattr(torch, self.activation)(sums[:, :width])
                sums = torch.addmm(sums[:, width:], values, outgoing[done:].T)
        return sums


def order_by_depth(mask: sparse.csr_array, in_features: int) -> tuple[np.ndarray, list[int]]:
    """Sort the neurons by the length of their longest path from an input.

    Returns:
        The units' indices, with the outputs last. Then the size of each depth, the inputs' first.
    """
    units, neurons = mask.shape[0], mask.shape[1] - in_features
    depth = np.zeros(in_features + neurons, int)
    for neuron, (low, high) in enumerate(pairwise(mask.indptr[: neurons + 1])):
        depth[in_features + neuron] = depth[mask.indices[low:high]].max(initial=0) + 1
    order = np.r_[np.argsort(depth[in_features:], kind="stable"), neurons:units]
    return order, np.bincount(depth).tolist()
