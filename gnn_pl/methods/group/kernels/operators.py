"""The ways through a group: kernels for the CPU, and plain torch or Triton for other devices."""

import math
from contextlib import AbstractContextManager, nullcontext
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
from gnn_pl.kernels.simd import LANES, as_array, scratch
from gnn_pl.methods.group.kernels import gradients
from gnn_pl.methods.group.kernels import passes as kernels

# Below these, going by connection is quicker than going by block.
_SHORT_RUN, _SPARSE_INPUTS = 16, 0.25


class CompiledPass:
    """The pass for float32 on the CPU. `group_kernels` explains the layout."""

    def __init__(self, mask: sparse.csr_array, in_features: int, activation: str) -> None:
        self.units, neurons = mask.shape[0], mask.shape[1] - in_features
        self.outputs = self.units - neurons
        self.activation = kernels.ACTIVATIONS.index(activation)
        first = _whole_blocks(in_features)
        self.slots = first + _whole_blocks(self.units)
        slot = np.where(
            mask.indices < in_features, mask.indices, mask.indices - in_features + first
        )
        self.offsets = (slot % LANES).astype(np.uint8)
        edges = np.arange(0, first + _whole_blocks(neurons) + 1, LANES)
        runs = [low + np.searchsorted(slot[low:high], edges) for low, high in pairwise(mask.indptr)]
        self.starts = np.stack(runs, axis=1)
        lengths = np.diff(self.starts, axis=0)
        self.short_runs = mask.nnz < _SHORT_RUN * np.count_nonzero(lengths)
        self.sparse_inputs = lengths[: first // LANES].sum() < _SPARSE_INPUTS * first * self.units

    def __call__(self, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return _Pass.apply(x, weight, bias, self)


def _whole_blocks(count: int) -> int:
    return -(-count // LANES) * LANES


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, plan: CompiledPass) -> Tensor:
        state = x.new_empty(_whole_blocks(len(x)) // LANES, plan.slots, LANES)
        output = x.new_empty(len(x), plan.outputs)
        kernels.forward(
            as_array(x),
            as_array(weight),
            as_array(bias),
            plan.starts,
            plan.offsets,
            plan.activation,
            share_threads(),
            state.numpy(),
            output.numpy(),
        )
        ctx.save_for_backward(state, weight)
        ctx.plan, ctx.input_shape = plan, x.shape
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor | None, ...]:
        state, weight = map(as_array, ctx.saved_tensors)
        plan, threads, new = ctx.plan, share_threads(), output_gradient.new_empty
        runs = plan.starts, plan.offsets
        errors = output_gradient.new_zeros(len(state), plan.units, LANES)
        kernels.backward(
            as_array(output_gradient), state, weight, *runs, plan.activation, errors.numpy()
        )
        of_x = of_weight = None
        if ctx.needs_input_grad[0]:
            rows, inputs = ctx.input_shape
            of_x, space = new(rows, _whole_blocks(inputs)), scratch(threads, LANES + rows, LANES)
            fill = (
                gradients.sparse_input_gradient if plan.sparse_inputs else gradients.input_gradient
            )
            fill(errors.numpy(), weight, *runs, space, of_x.numpy())
            of_x = of_x[:, :inputs]
        if ctx.needs_input_grad[1] and plan.short_runs:
            of_weight = new(len(weight))
            gradients.sparse_weight_gradient(
                errors.numpy(), state, *runs, threads, of_weight.numpy()
            )
        elif ctx.needs_input_grad[1]:
            of_weight, space = new(len(weight)), scratch(threads, len(state) * LANES + 1, LANES)
            gradients.weight_gradient(errors.numpy(), state, *runs, space, of_weight.numpy())
        return of_x, of_weight, errors.sum((0, 2)), None


class PortablePass(WithIndices):
    """The pass in torch operations. Neurons of equal depth go together, in one matrix product."""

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
        dense = weight.new_zeros(math.prod(self.shape)).scatter(0, self.places, weight)
        from_inputs, from_neurons = dense.view(self.shape).tensor_split(self.widths[:1], dim=1)
        # Only this product is in mixed precision. The sums would be rounded again at every depth.
        sums = F.linear(x, from_inputs, bias[self.order]).to(weight.dtype)
        if triton:
            from gnn_pl.methods.group.kernels.gpu import Triangle

            return Triangle.apply(sums, from_neurons, self.activation)
        done, widths = 0, self.widths[1:]
        with _without_autocast(x.device.type):
            for width, outgoing in zip(widths, from_neurons.split(widths, dim=1), strict=True):
                done += width
                values = getattr(torch, self.activation)(sums[:, :width])
                sums = torch.addmm(sums[:, width:], values, outgoing[done:].T)
        return sums


def _without_autocast(device: str) -> AbstractContextManager[Any]:
    known = torch.amp.is_autocast_available(device)
    return torch.autocast(device, enabled=False) if known else nullcontext()


def order_by_depth(mask: sparse.csr_array, in_features: int) -> tuple[np.ndarray, list[int]]:
    """The neurons by depth and then the outputs, and each depth's size. The inputs are depth 0."""
    units, neurons = mask.shape[0], mask.shape[1] - in_features
    depth = np.zeros(in_features + neurons, int)
    for neuron, (low, high) in enumerate(pairwise(mask.indptr[: neurons + 1])):
        depth[in_features + neuron] = depth[mask.indices[low:high]].max(initial=0) + 1
    order = np.r_[np.argsort(depth[in_features:], kind="stable"), neurons:units]
    return order, np.bincount(depth).tolist()
