"""The bundle kernels as torch operators, which autograd, export and `torch.compile` can follow."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gnn_pl.kernels.compiling import share_threads
from gnn_pl.kernels.simd import as_array
from gnn_pl.methods.bundles import kernels

Tensors = tuple[Tensor, ...]


def _new_transpose(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[::-1])


def _transpose(x: Tensor) -> Tensor:
    share_threads()
    kernels.transpose(as_array(x), (output := _new_transpose(x)).numpy())
    return output


def _new_results(
    x: Tensor, weight: Tensor, bias: Tensor, fields: Tensor, members: Tensor, *_: Any
) -> Tensors:
    output = x.new_empty(members.shape[0] * weight.shape[1], x.shape[1])
    sums = x.new_empty(bias.shape[0], x.shape[1])
    return output, sums, x.new_empty(bias.shape), x.new_empty(bias.shape)


def _layer(*inputs: Any) -> Tensors:
    """Return the pooled activations, the normalised sums, and the mean and variance used.

    If the `mean` and `var` given are `None`, they are computed from the batch.
    """
    x, weight, bias, fields, members = map(as_array, inputs[:5])
    results = _new_results(*inputs)
    output, sums, mean, var = (result.numpy() for result in results)
    if not (measure := inputs[5] is None):
        mean[:], var[:] = map(as_array, inputs[5:])
    kernels.normed_sums(x, fields, weight, bias, (mean, var), measure, sums, share_threads())
    width = weight.shape[1] * x.shape[1]
    kernels.pool(sums.reshape(len(fields), width), members, output.reshape(len(members), width))
    return results


def _new_gradients(
    grad_output: Tensor, needs_grad_x: bool, _: bool, x: Tensor, *saved: Tensor
) -> Tensors:
    return x.new_empty(x.shape if needs_grad_x else 0), *(x.new_empty(t.shape) for t in saved[:2])


def _layer_backward(
    grad_output: Tensor, needs_grad_x: bool, measured: bool, *saved: Tensor
) -> Tensors:
    """Return the gradients of `x`, which is empty unless it is needed, `weight` and `bias`."""
    x, weight, bias, fields, members, sums, var = map(as_array, saved)
    results = _new_gradients(grad_output, needs_grad_x, measured, *saved)
    grad_x, grad_weight, grad_bias = (result.numpy() for result in results)
    order, count = np.argsort(members, None, "stable"), members.shape[1]
    starts = members.ravel()[order].searchsorted(np.arange(len(fields) + 1))
    grad_sums = grad_output.new_empty(sums.shape if needs_grad_x else (0, 0)).numpy()
    given = as_array(grad_output), (starts, order // count, 1 / count), x, fields, bias, var
    kernels.gradients(*given, measured, sums, grad_sums, grad_weight, grad_bias, share_threads())
    if needs_grad_x:
        kernels.send_back(grad_sums, fields, weight, grad_x, share_threads())
    return results


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensors) -> None:
    ctx.save_for_backward(*inputs[:5], output[1], output[3])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.batch_statistics = inputs[5] is None


@once_differentiable
def _backward(ctx: Any, grad_output: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    if grad_output is None:
        return (None,) * 7
    flags = ctx.needs_input_grad[0], ctx.batch_statistics
    grad_x, *others = torch.ops.gnn_pl.bundles_backward(grad_output, *flags, *ctx.saved_tensors)
    return grad_x if flags[0] else None, *others, None, None, None, None


_LAYER = "Tensor x, Tensor weight, Tensor bias, Tensor fields, Tensor members"
_LIBRARY = torch.library.Library("gnn_pl", "FRAGMENT")
for _schema, _real, _fake in (
    ("transpose(Tensor x) -> Tensor", _transpose, _new_transpose),
    (
        f"bundles({_LAYER}, Tensor? mean, Tensor? var) -> (Tensor, Tensor, Tensor, Tensor)",
        _layer,
        _new_results,
    ),
    (
        "bundles_backward(Tensor grad_output, bool needs_grad_x, bool batch_statistics, "
        f"{_LAYER}, Tensor sums, Tensor var) -> (Tensor, Tensor, Tensor)",
        _layer_backward,
        _new_gradients,
    ),
):
    _name = _LIBRARY.define(_schema)
    _LIBRARY.impl(_name, _real, "CPU")
    torch.library.register_fake(f"gnn_pl::{_name}", _fake, lib=_LIBRARY)
transpose, layer = torch.ops.gnn_pl.transpose.default, torch.ops.gnn_pl.bundles.default
torch.library.register_autograd(transpose, lambda _, grad: transpose(grad), lib=_LIBRARY)
torch.library.register_autograd(layer, _backward, setup_context=_save, lib=_LIBRARY)
