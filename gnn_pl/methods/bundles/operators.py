"""The bundle kernels as torch operators, which autograd, export and `torch.compile` can follow.

Memory is slower than the arithmetic, so bundles are processed in waves whose intermediate results
stay in the cache from one kernel to the next.
"""

from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnn_pl.kernels.compiling import share_threads
from gnn_pl.kernels.products import TILE
from gnn_pl.kernels.registration import operator
from gnn_pl.kernels.simd import as_array, scratch
from gnn_pl.methods.bundles import kernels

Triple = tuple[Tensor, Tensor, Tensor]
_WAVE_FLOATS = 2**20  # For each thread.


def _new_transpose(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[::-1])


@operator(_new_transpose, (lambda ctx, inputs, output: None, lambda _, grad: transpose(grad)))
def transpose(x: Tensor) -> Tensor:
    """Return a contiguous `x.T`."""
    share_threads()
    kernels.transpose(as_array(x), (output := _new_transpose(x)).numpy())
    return output


def _pitch(rows: int) -> int:
    """Round up to an odd number of tiles, as `new_panel` does."""
    return (rows + TILE - 1) // (2 * TILE) * 2 * TILE + TILE


def _waves(bundles: int, floats: int, threads: int) -> list[slice]:
    """Split the bundles, each of which writes `floats` values, into groups that fit the cache."""
    size = threads * max(_WAVE_FLOATS // floats, 1)
    return [slice(start, min(start + size, bundles)) for start in range(0, bundles, size)]


def _pools_of_bundles(members: np.ndarray, bundles: int) -> kernels.Pools:
    order, count = np.argsort(members, None, "stable"), members.shape[1]
    return members.ravel()[order].searchsorted(np.arange(bundles + 1)), order // count, 1 / count


def _new_results(x: Tensor, weight: Tensor, members: Tensor, keep_sums: bool, *_: Any) -> Triple:
    (bundles, neurons), rows = weight.shape[:2], x.shape[1]
    sums = x.new_empty(bundles if keep_sums else 0, neurons, _pitch(rows))
    return x.new_zeros(members.shape[0] * neurons, rows), sums, x.new_empty(bundles, neurons, 3)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Triple) -> None:
    x, weight, members, _, fields, _, mean, _ = inputs
    ctx.save_for_backward(x, weight, members, fields, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.batch_statistics = mean is None


@once_differentiable
def _backward(ctx: Any, grad_output: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad_output is None:
        return (None,) * 8
    (x, weight, *saved), needs_grad_x = ctx.saved_tensors, ctx.needs_input_grad[0]
    grad_x, grad_weight, grad_bias = bundle_layer_backward(
        x, weight, needs_grad_x, ctx.batch_statistics, grad_output, *saved
    )
    return grad_x if needs_grad_x else None, grad_weight, None, None, None, grad_bias, None, None


@operator(_new_results, (_save, _backward))
def bundle_layer(
    x: Tensor,
    weight: Tensor,
    members: Tensor,
    keep_sums: bool,
    fields: Tensor,
    bias: Tensor,
    mean: Tensor | None,
    var: Tensor | None,
) -> Triple:
    """Return the pooled activations, and the kernels' `sums` and `norm` for the backward pass.

    If `mean` and `var` are `None`, the batch's own are used. Without `keep_sums`, `sums` is empty,
    and the backward pass computes them again.
    """
    results, threads = _new_results(x, weight, members, keep_sums), share_threads()
    output, kept, norm = map(as_array, results)
    norm.reshape(-1, 3)[:, 2] = as_array(bias)
    if mean is not None and var is not None:
        norm.reshape(-1, 3).T[:2] = as_array(mean), as_array(var)
    output = output.reshape(len(members), weight.shape[1], x.shape[1])
    starts, pools, share = _pools_of_bundles(as_array(members), len(fields))
    waves = _waves(len(fields), kept.shape[1] * kept.shape[2], threads)
    reused = scratch(0 if keep_sums else waves[0].stop, *kept.shape[1:])
    inputs, indices, weights = map(as_array, (x, fields, weight))
    for wave in waves:
        sums = kept[wave] if keep_sums else reused
        layer = inputs, indices[wave], weights[wave], sums, norm[wave]
        kernels.weighted_sums(*layer, mean is None, threads)
        kernels.add_to_pools(sums, norm[wave], (starts[wave.start :], pools, share), output)
    return results


def _new_gradients(x: Tensor, weight: Tensor, needs_grad_x: bool, *_: Any) -> Triple:
    grad_x = x.new_zeros(x.shape if needs_grad_x else 0)
    return grad_x, x.new_empty(weight.shape), x.new_empty(weight.shape[:2].numel())


@operator(_new_gradients)
def bundle_layer_backward(
    x: Tensor,
    weight: Tensor,
    needs_grad_x: bool,
    batch_statistics: bool,
    grad_output: Tensor,
    members: Tensor,
    fields: Tensor,
    sums: Tensor,
    norm: Tensor,
) -> Triple:
    """Return the gradients of `x`, which is empty unless it is needed, `weight` and the biases."""
    (bundles, neurons, sources), rows = weight.shape, x.shape[1]
    results, threads = _new_gradients(x, weight, needs_grad_x), share_threads()
    grad_x, grad_weight, grad_bias = map(as_array, results)
    grad_pools = as_array(grad_output).reshape(len(members), neurons, rows)
    padded = as_array(F.pad(x, (0, -rows % TILE)) if rows % TILE else x)
    starts, pools, share = _pools_of_bundles(as_array(members), bundles)
    waves = _waves(bundles, sources * _pitch(rows) if needs_grad_x else 1, threads)
    grad_fields = scratch(waves[0].stop if needs_grad_x else 0, sources, _pitch(rows))
    layer = [as_array(tensor) for tensor in (fields, weight, sums, norm)]
    for wave in waves:
        inputs = grad_pools, (starts[wave.start :], pools, share), padded, *(a[wave] for a in layer)
        outputs = grad_weight[wave], grad_bias.reshape(bundles, neurons)[wave], grad_fields
        kernels.gradients(*inputs, batch_statistics, *outputs, threads)
        if needs_grad_x:
            kernels.add_to_sources(grad_fields, layer[0][wave], grad_x, threads)
    return results
