"""The sequential part of the group's pass, forward and backward, as Triton kernels.

`sums` is `(rows, units)`, and `weight` is `(units, neurons)` and strictly lower triangular. A
program takes `ROWS` rows through all units, `TILE` units at a time. One matrix product adds what
the finished tiles send to the next tile. Only the connections within a tile go neuron by neuron.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

ROWS, TILE = 16, 32  # `tl.dot` needs sizes of at least 16.


@triton.jit
def forward(
    sums: tl.tensor,
    weight: tl.tensor,
    values: tl.tensor,
    batch: tl.int32,
    stride: tl.int32,
    UNITS: tl.constexpr,
    NEURONS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Fill `values` with the neurons' activations, followed by the outputs."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    lane = tl.arange(0, TILE)
    for base in range(0, UNITS, TILE):
        unit = (base + lane)[None, :]
        inside = (row < batch) & (unit < UNITS)
        total = tl.load(sums + row * UNITS + unit, inside, 0.0)
        for earlier in range(0, base, TILE):
            source = earlier + lane
            finished = tl.load(values + row * UNITS + source[None, :], row < batch, 0.0)
            wired = (unit < UNITS) & (source[:, None] < NEURONS)
            block = tl.load(weight + unit * stride + source[:, None], wired, 0.0)
            total = tl.dot(finished, block, total, input_precision="ieee")
        for j in tl.static_range(TILE - 1):
            value = _activate(_column(total, lane, j), ACTIVATION)
            wired = (unit < UNITS) & (base + j < NEURONS)
            total += value * tl.load(weight + unit * stride + base + j, wired, 0.0)
        total = tl.where(unit < NEURONS, _activate(total, ACTIVATION), total)
        tl.store(values + row * UNITS + unit, total, inside)
        tl.debug_barrier()  # Other threads of this program read what these have stored.


@triton.jit
def backward(
    grad: tl.tensor,
    weight: tl.tensor,
    values: tl.tensor,
    errors: tl.tensor,
    batch: tl.int32,
    stride: tl.int32,
    UNITS: tl.constexpr,
    NEURONS: tl.constexpr,
    ACTIVATION: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Fill `errors` with the gradient at each unit's sum, given `grad` at each unit's value."""
    row = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    lane = tl.arange(0, TILE)
    for done in range(0, UNITS, TILE):
        base = (UNITS - 1) // TILE * TILE - done
        unit = (base + lane)[None, :]
        inside, neuron = (row < batch) & (unit < UNITS), unit < NEURONS
        total = tl.load(grad + row * UNITS + unit, inside, 0.0)
        for later in range(base + TILE, UNITS, TILE):
            reader = later + lane
            in_range = (row < batch) & (reader[None, :] < UNITS)
            finished = tl.load(errors + row * UNITS + reader[None, :], in_range, 0.0)
            wired = (reader[:, None] < UNITS) & neuron
            block = tl.load(weight + reader[:, None] * stride + unit, wired, 0.0)
            total = tl.dot(finished, block, total, input_precision="ieee")
        activations = tl.load(values + row * UNITS + unit, inside, 0.0)
        derivative = tl.where(neuron, _derivative(activations, ACTIVATION), 1.0)
        for j in tl.static_range(TILE - 1, 0, -1):
            wired = unit < tl.where(base + j < UNITS, NEURONS, 0)
            outgoing = tl.load(weight + (base + j) * stride + unit, wired, 0.0)
            total += _column(total * derivative, lane, j) * outgoing
        tl.store(errors + row * UNITS + unit, total * derivative, inside)
        tl.debug_barrier()


@triton.jit
def _column(tile: tl.tensor, lane: tl.tensor, j: tl.constexpr) -> tl.tensor:
    """Select column `j`. Triton cannot index a tile, so this masks the others and sums."""
    return tl.sum(tl.where(lane[None, :] == j, tile, 0.0), 1, keep_dims=True)


@triton.jit
def _activate(sums: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "relu":
        return tl.where(sums < 0, 0.0, sums)
    elif ACTIVATION == "tanh":
        return 2 * tl.sigmoid(2 * sums) - 1
    else:
        return tl.sigmoid(sums)


@triton.jit
def _derivative(values: tl.tensor, ACTIVATION: tl.constexpr) -> tl.tensor:
    if ACTIVATION == "relu":
        return tl.where(values > 0, 1.0, 0.0)
    elif ACTIVATION == "tanh":
        return 1 - values * values
    else:
        return values * (1 - values)


def launch(kernel: Any, activation: str, first: Tensor, weight: Tensor, *others: Tensor) -> Tensor:
    """Run `forward` or `backward` on float32 tensors, and return the tensor that it fills."""
    result, grid = first.new_empty(first.shape), (triton.cdiv(len(first), ROWS),)
    sizes = len(first), weight.stride(0), *weight.shape, activation, ROWS, TILE
    with torch.cuda.device_of(first):
        kernel[grid](first.contiguous(), weight, *others, result, *sizes)
    return result
