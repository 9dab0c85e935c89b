"""A sparse layer's kernels as products that autograd and `torch.compile` can follow."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnn_pl.kernels import sparse_training as kernels
from gnn_pl.kernels.compiling import share_threads
from gnn_pl.kernels.simd import LANES, as_array


class Reads(NamedTuple):
    """Where each sum's terms start, what each term reads, and with which weight."""

    starts: Tensor
    ends: Tensor
    which: Tensor


def reads_of(places: np.ndarray, inputs: int, units: int) -> tuple[Reads, Reads]:
    """Forwards and backwards, for ascending `places` of `source * units + unit`."""
    sources, targets = np.divmod(places, units)

    def reads(owners: np.ndarray, count: int, ends: np.ndarray) -> Reads:
        order = np.argsort(owners, kind="stable")
        starts = np.r_[0, np.bincount(owners, minlength=count).cumsum()]
        parts = starts, ends[order].astype(np.int32), order.astype(np.int32)
        return Reads(*map(torch.from_numpy, parts))

    return reads(targets, units, sources), reads(sources, inputs, targets)


def _arrays(starts: Tensor, *numbers: Tensor) -> tuple[np.ndarray, ...]:
    # numba checks a signed index for wrapping around.
    return starts.numpy(), *(part.numpy().view(np.uint32) for part in numbers)


def _new_tiles(x: Tensor) -> Tensor:
    return x.new_empty((x.shape[0] + LANES - 1) // LANES, x.shape[1], LANES)


def _to_tiles(x: Tensor) -> Tensor:
    share_threads()
    kernels.to_tiles(as_array(x), (tiles := _new_tiles(x)).numpy())
    return tiles


def _new_sums(tiles: Tensor, weight: Tensor, rows: int, starts: Tensor, *_: Tensor) -> Tensor:
    return tiles.new_empty(rows, starts.shape[0] - 1)


def _weighted_sums(tiles: Tensor, weight: Tensor, rows: int, *reads: Tensor) -> Tensor:
    sums = _new_sums(tiles, weight, rows, *reads)
    kernels.weighted_sums(as_array(tiles), as_array(weight), _arrays(*reads), sums.numpy())
    return sums


def _new_gradient(errors: Tensor, tiles: Tensor, starts: Tensor, targets: Tensor) -> Tensor:
    return errors.new_empty(targets.shape)


def _weight_gradient(errors: Tensor, tiles: Tensor, *wiring: Tensor) -> Tensor:
    gradient = _new_gradient(errors, tiles, *wiring)
    kernels.weight_gradient(as_array(errors), as_array(tiles), _arrays(*wiring), gradient.numpy())
    return gradient


# `torch.library.custom_op` would do this, at several times the cost of each call.
_LIBRARY = torch.library.Library("gnn_pl", "FRAGMENT")
for _schema, _real, _shape in (
    ("to_tiles(Tensor x)", _to_tiles, _new_tiles),
    (
        "weighted_sums(Tensor tiles, Tensor weight, SymInt rows, Tensor a, Tensor b, Tensor c)",
        _weighted_sums,
        _new_sums,
    ),
    (
        "weight_gradient(Tensor errors, Tensor tiles, Tensor starts, Tensor targets)",
        _weight_gradient,
        _new_gradient,
    ),
):
    _name = _LIBRARY.define(f"{_schema} -> Tensor")
    _LIBRARY.impl(_name, _real, "CPU")
    torch.library.register_fake(f"gnn_pl::{_name}", _shape, lib=_LIBRARY)
_OPS = torch.ops.gnn_pl


class DenseProduct(torch.autograd.Function):
    """From `(rows, inputs)` to `(rows, units)`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, forwards: Reads, backwards: Reads) -> Tensor:
        tiles = _OPS.to_tiles(x)
        ctx.save_for_backward(x, tiles, weight, *backwards)
        return _OPS.weighted_sums(tiles, weight, x.shape[0], *forwards)

    @staticmethod
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        x, tiles, weight, *backwards = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative will follow, so torch must do it.
            at = torch.repeat_interleave(backwards[0].diff()), backwards[1].long()
            dense = weight.new_zeros(x.shape[1], errors.shape[1]).index_put(at, weight)
            return errors @ dense.T, (x.T @ errors)[at], None, None
        of_x, of_weight, error_tiles = None, None, _OPS.to_tiles(errors)
        if ctx.needs_input_grad[1]:
            of_weight = _OPS.weight_gradient(error_tiles, tiles, *backwards[:2])
        if ctx.needs_input_grad[0]:
            of_x = _OPS.weighted_sums(error_tiles, weight, errors.shape[0], *backwards)
        return of_x, of_weight, None, None


class SparseProduct(torch.autograd.Function):
    """From the entries of a sparse batch to `(rows, units)`."""

    @staticmethod
    def forward(
        ctx: Any,
        starts: Tensor,
        columns: Tensor,
        values: Tensor,
        weight: Tensor,
        units: int,
        backwards: Reads,
    ) -> Tensor:
        share_threads()
        ctx.save_for_backward(starts, columns, values, weight)
        ctx.wiring, x = _arrays(*backwards[:2]), tuple(map(as_array, (starts, columns, values)))
        output = weight.new_zeros(len(starts) - 1, units)
        kernels.sparse_forward(x, as_array(weight), ctx.wiring, output.numpy())
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, errors: Tensor) -> tuple[Tensor | None, ...]:
        starts, columns, values, weight = map(as_array, ctx.saved_tensors)
        of_values, of_weight = errors.new_empty(len(values)), errors.new_zeros(len(weight))
        x, results = (starts, columns, values), (of_values.numpy(), of_weight.numpy())
        kernels.sparse_backward(as_array(errors), x, weight, ctx.wiring, *results)
        return None, None, of_values, of_weight, None, None
