"""The bundle kernels as torch operators, which autograd, export and `torch.compile` can follow."""

from typing import Any

import numpy as np
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnn_pl.kernels.compiling import share_threads
from gnn_pl.kernels.product_blocks import BLOCK, TILE
from gnn_pl.kernels.products import as_words, padded
from gnn_pl.kernels.registration import operator
from gnn_pl.kernels.simd import as_array
from gnn_pl.methods.bundles import kernels

Triple = tuple[Tensor, Tensor, Tensor]
_MOST_THREADS = 16  # Each thread has its own copy of the result, so more would only fill memory.


def _new_transpose(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[::-1])


@operator(_new_transpose, (lambda ctx, inputs, output: None, lambda _, grad: transpose(grad)))
def transpose(x: Tensor) -> Tensor:
    """Return a contiguous `x.T`."""
    share_threads()
    kernels.transpose(as_array(x), (output := _new_transpose(x)).numpy())
    return output


def _rounded_up(count: int, multiple: int) -> int:
    return (count + multiple - 1) // multiple * multiple


def _pooling(members: np.ndarray, bundles: int) -> kernels.Pooling:
    """List each bundle's pools, and order the bundles so that neighbours use the same memory."""
    entries, count = np.argsort(members, None, "stable"), members.shape[1]
    starts, pools = members.ravel()[entries].searchsorted(np.arange(bundles + 1)), entries // count
    return np.argsort(pools.take(starts[:-1], mode="clip"), kind="stable"), starts, pools, 1 / count


def _array_for_each_thread(x: Tensor, bundles: int, *shape: int) -> Tensor:
    threads = min(share_threads(), bundles, _MOST_THREADS)
    return x.new_empty(threads, *shape, _rounded_up(x.shape[1], TILE))


def _sum_over_threads(parts: Tensor, rows: int) -> Tensor:
    first, *others = parts[..., :rows]
    total = first + others.pop() if others else first.contiguous()
    for part in others:
        total += part
    return total


def _new_results(x: Tensor, weight: Tensor, members: Tensor, keep_sums: bool, *_: Any) -> Triple:
    (bundles, neurons), rows = weight.shape[:2], x.shape[1]
    panel = _rounded_up(neurons, BLOCK), _rounded_up(rows, TILE)
    sums = x.new_empty(bundles if keep_sums else 0, *panel)
    return x.new_empty(members.shape[0] * neurons, rows), sums, x.new_empty(bundles, neurons, 3)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Triple) -> None:
    x, weight, members, _, ctx.bfloat16, fields, _, mean, _ = inputs
    ctx.save_for_backward(x, weight, members, fields, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.batch_statistics = mean is None


@once_differentiable
def _backward(ctx: Any, grad_output: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad_output is None:
        return (None,) * 9
    (x, weight, *saved), needs_grad_x = ctx.saved_tensors, ctx.needs_input_grad[0]
    grad_x, grad_weight, grad_bias = bundle_layer_backward(
        x, weight, needs_grad_x, ctx.batch_statistics, ctx.bfloat16, grad_output, *saved
    )
    return grad_x if needs_grad_x else None, grad_weight, *[None] * 4, grad_bias, None, None


@operator(_new_results, (_save, _backward))
def bundle_layer(
    x: Tensor,
    weight: Tensor,
    members: Tensor,
    keep_sums: bool,
    bfloat16: bool,
    fields: Tensor,
    bias: Tensor,
    mean: Tensor | None,
    var: Tensor | None,
) -> Triple:
    """Return the pooled activations, and the kernels' `sums` and `norm` for the backward pass.

    If `mean` and `var` are `None`, the batch's own are used. Without `keep_sums`, `sums` is empty,
    and the backward pass computes them again. With `bfloat16`, which the CPU must have, the factors
    of each product are rounded to it. All tensors are float32 either way.
    """
    (_, sums, norm), rows = _new_results(x, weight, members, keep_sums), x.shape[1]
    norm.numpy().reshape(-1, 3)[:, 2] = as_array(bias)
    if mean is not None and var is not None:
        norm.numpy().reshape(-1, 3).T[:2] = as_array(mean), as_array(var)
    outputs = _array_for_each_thread(x, len(fields), len(members), weight.shape[1])
    layer = as_array(fields), as_words(weight, bfloat16), _pooling(as_array(members), len(fields))
    results = map(as_array, (norm, sums, outputs))
    kernels.forward(as_array(padded(x)), rows, *layer, mean is None, *results)
    return _sum_over_threads(outputs.flatten(1, 2), rows), sums, norm


def _new_gradients(x: Tensor, weight: Tensor, needs_grad_x: bool, *_: Any) -> Triple:
    grad_x = x.new_empty(len(x) if needs_grad_x else 0, x.shape[1])
    return grad_x, x.new_empty(weight.shape), x.new_empty(weight.shape[:2].numel())


@operator(_new_gradients)
def bundle_layer_backward(
    x: Tensor,
    weight: Tensor,
    needs_grad_x: bool,
    batch_statistics: bool,
    bfloat16: bool,
    grad_output: Tensor,
    members: Tensor,
    fields: Tensor,
    sums: Tensor,
    norm: Tensor,
) -> Triple:
    """Return the gradients of `x`, which is empty unless it is needed, `weight` and the biases."""
    (bundles, neurons, _), rows, inputs = weight.shape, x.shape[1], padded(x)
    _, grad_weight, grad_bias = _new_gradients(x, weight, False)
    grad_xs = _array_for_each_thread(x, bundles, len(x) if needs_grad_x else 0)
    if not rows:
        return _sum_over_threads(grad_xs, rows), grad_weight.zero_(), grad_bias.zero_()
    kernels.backward(
        as_array(padded(grad_output)).reshape(len(members), neurons, -1),
        *(as_array(inputs), as_words(inputs, bfloat16), rows),
        *(as_array(fields), as_array(weight), as_words(weight, bfloat16)),
        *(_pooling(as_array(members), bundles), batch_statistics, as_array(norm), as_array(sums)),
        *map(as_array, (grad_weight, grad_bias.view(bundles, neurons), grad_xs)),
    )
    return _sum_over_threads(grad_xs, rows), grad_weight, grad_bias
